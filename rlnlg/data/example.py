"""The row of data that every other part passes around."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any


def packed(text: str) -> bytes:
    """Compresses a source to less than half its memory, for the rows of a large data set."""
    return zlib.compress(text.encode(errors="surrogatepass"), 1)


@lru_cache(maxsize=256)
def _unpacked(content: bytes) -> str:
    return zlib.decompress(content).decode(errors="surrogatepass")


class _PackableText:
    """A descriptor for `Example.source`, which is set to a text or a packed one, and always reads as text."""

    def __get__(self, example: Any, _: type | None = None) -> str:
        stored = example._source
        return stored if isinstance(stored, str) else _unpacked(stored)

    def __set__(self, example: Any, value: str | bytes) -> None:
        object.__setattr__(example, "_source", value)


@dataclass(frozen=True)
class Origin:
    """Where a row's source and references were taken from."""

    description: str = ""
    reference_files: tuple[Path, ...] = ()
    """Files that give the references when they are read as a system's outputs."""
    guessed_source: str = ""
    """The source's column, if it was taken for its name alone."""
    guessed_reference: str = ""
    """The references' columns, if they were taken for their names alone."""


@dataclass(frozen=True)
class Example:
    """One row of data: a source, its references if it has any, and its other columns."""

    id: str
    source: _PackableText = _PackableText()
    references: tuple[str, ...] = ()
    columns: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """The row's other columns, which a reward can ask for by name."""
    place: str = field(default="", compare=False)
    """The row's file and line, for messages."""
    taken: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """The columns that became the id, the source and the references, under their own names. A text may be packed."""
    origin: Origin | None = field(default=None, compare=False, repr=False)

    def taken_columns(self) -> dict[str, Any]:
        """The columns in `taken`, with their texts unpacked."""
        return {name: _unpacked(value) if isinstance(value, bytes) else value for name, value in self.taken.items()}

    def with_packed_source(self) -> Example:
        """A copy that holds its source compressed."""
        source = self.source
        content = packed(source)
        taken = {
            name: content if isinstance(text, str) and text == source else text for name, text in self.taken.items()
        }
        return replace(self, source=content, taken=taken)
