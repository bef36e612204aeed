"""Deciding which of a row's columns are its id, its source and its references."""

import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, NamedTuple

from rlnlg.config import Columns
from rlnlg.config.reading import PromptColumns, TranslationColumns
from rlnlg.errors import UserError

SOURCES = r"source|src|article|document|dialogue|complex|original|orig|mr|meaning_representation|source_text"
GENERAL_SOURCES = r"input|input_text|text|sentence|prompt|messages"
STRUCTURES = ("triples", "fields")
"""Columns of structured data, which stand in for a source."""
INSTRUCTION = r"instructions?"
"""Columns that may be part of the source, or may be meant for a reward."""

_NUMBERED = r"_?\d*"
REFERENCES = (
    r"(references?|refs?|targets?|tgt|highlights|summary|summaries|simple|simp|simplifications?|human_reference"
    rf"|target_text|reference_text|abstract){_NUMBERED}"
)
OUTPUTS = rf"(output|output_text|completion){_NUMBERED}"
"""Columns that are references beside `input` or `prompt`.

Beside `source` and a column of references, they are a system's outputs.
"""
SUMMARIES = r"abstract|summary|highlights"
"""Columns of summaries. Beside one of these, `references` may be a bibliography."""

TAKEN = "taken_columns"
"""Where a written row keeps the columns that became its source and references."""
MISTYPED = 0.9
"""How alike a name must be to a column's to be taken for a slip."""
WRITTEN_ORDER = ("id", "source", "references")
"""The first columns of every row that rlnlg writes."""


class Column(NamedTuple):
    """A column of a row, or a field nested inside one."""

    key: Any
    """The column's name in the row."""
    nested: tuple[str, ...] = ()
    """The path to a field inside the column."""

    def __str__(self) -> str:
        return ".".join([str(self.key), *self.nested])

    def read(self, row: Mapping[Any, Any]) -> Any:
        """The column's value. A field of a list of objects is the list of that field's values."""
        value = row[self.key]
        for name in self.nested:
            value = self._field(value, name)
        return value

    def _field(self, value: Any, name: str) -> Any:
        if value is None:
            return None
        if isinstance(value, Mapping):
            if keys := _named(value, name):
                return value[keys[0]]
            raise UserError(f"no {self}: the fields there are {_listing(value)}")
        if isinstance(value, str) or not isinstance(value, Iterable):
            raise UserError(f"no {self}: there are no fields where {name} should be")
        return [self._field(item, name) for item in value]


class Roles(NamedTuple):
    """The columns that hold a row's id, its source and its references."""

    id: str | None
    sources: tuple[Column, ...]
    """The source's columns. Several are joined, a line each."""
    references: tuple[Column, ...]

    def __str__(self) -> str:
        references = f"references from {_listing(self.references)}" if self.references else "no references"
        noun = "columns" if len(self.sources) > 1 else "column"
        return f"source from {noun} {_listing(self.sources)}; {references}"


@lru_cache(maxsize=1024, typed=True)
def normalised_name(name: object) -> str:
    """A column's name in lower case, with an underscore for spaces, dots and hyphens."""
    return re.sub(r"[\s.-]+", "_", str(name).strip().lower())


def asked_names(columns: Columns) -> list[str]:
    """Every column that the user named or numbered."""
    sources = columns.source_column.split(",") if columns.source_column else []
    return [name.strip() for name in (*sources, *columns.reference_column)]


def count_known_names(names: Sequence[str], columns: Columns) -> int:
    """How many of a line's cells are known column names, as a sign that it is a header. 0 if none is a source's."""
    asked = [name for name in (columns.source_column, *asked_names(columns), *languages_of(columns)) if name]
    asked += [name.partition(".")[0] for name in asked]  # the column that holds a nested field
    asked_patterns = [re.escape(normalised_name(name)) for name in asked]
    sources = "|".join([SOURCES, GENERAL_SOURCES, *STRUCTURES, *asked_patterns])
    if not _matching(names, sources):
        return 0
    return len(_matching(names, f"{sources}|id|{REFERENCES}|{OUTPUTS}"))


@lru_cache(maxsize=256)
def roles_of(names: tuple[Any, ...], columns: Columns, is_converted: bool = False) -> Roles:
    """Gives each role to the columns that the user named, or else to those with the usual names.

    A row that rlnlg has converted or written has had its columns renamed, so those that the user named may be absent.
    """
    is_renamed = is_converted or names[:3] == WRITTEN_ORDER
    has_standard_names = {"source", "references"} <= set(names)
    source_names = [columns.source_column] if columns.source_column else []
    if source_names and not _named(names, source_names[0]):
        source_names = source_names[0].split(",")
    if isinstance(columns, PromptColumns) and not is_renamed:
        for name in (name for name in source_names if find_column(names, name, by_number=False) is None):
            raise UserError(f"prompt: nothing fills {{{name}}}; the columns are {_listing(names)}")
    sources = _asked_columns(names, source_names, is_renamed)
    references = _asked_columns(names, columns.reference_column, is_renamed)
    if not (sources or references or is_renamed) and (pair := _by_language(names, columns)):
        sources, references = pair[:1], pair[1:]
    unused = [name for name in names if Column(name) not in (*sources, *references)]
    if not sources:
        source = "source" if has_standard_names and "source" in unused else _usual_source(unused)
        sources = (Column(source),)
    unused = [name for name in unused if Column(name) not in sources]
    if not references:
        references = tuple(map(Column, _usual_references(unused, sources[0])))
    ids = _matching(unused, "id")
    return Roles(ids[0] if ids else None, sources, references)


def _by_language(names: Sequence[Any], columns: Columns) -> tuple[Column, ...]:
    """The source's and the reference's columns, where they or the fields of `translation` are named by language."""
    languages = languages_of(columns)
    if languages and (keys := _matching(names, "translation")) and not _matching(names, SOURCES):
        return tuple(Column(keys[0], (language,)) for language in languages)
    pair = tuple(Column(key) for language in languages for key in _named(names, language)[:1])
    return pair if pair and _named(names, languages[0]) else ()


def languages_of(columns: Columns) -> tuple[str, ...]:
    """The codes of the sources' and the outputs' languages, if the task is translation."""
    return columns.languages if isinstance(columns, TranslationColumns) else ()


def _asked_columns(names: Sequence[Any], asked: Sequence[str], is_renamed: bool) -> tuple[Column, ...]:
    columns = {name: find_column(names, name.strip(), by_number=not is_renamed) for name in asked}
    if absent := [name for name, column in columns.items() if column is None]:
        others = [str(name) for name in names if name not in WRITTEN_ORDER]
        is_mistyped = TAKEN not in names and get_close_matches(absent[0], others, cutoff=MISTYPED)
        if is_renamed and not is_mistyped:
            return ()
        raise UserError(f"no {absent[0]} among the columns {_listing(names)}")
    return tuple(filter(None, columns.values()))


def find_column(names: Sequence[Any], asked: str, by_number: bool) -> Column | None:
    """The column of that name, or the nested field `a.b`, or the column at that number, from 1."""
    first, *nested = asked.split(".")
    if keys := _named(names, asked):
        return Column(keys[0])
    if keys := _named(names, first):
        return Column(keys[0], tuple(nested))
    if by_number and asked.isdecimal() and 1 <= int(asked) <= len(names):
        return Column(names[int(asked) - 1])
    return None


def _usual_source(names: Sequence[Any]) -> Any:
    if _matching(names, "messages"):  # chat sets often repeat the first message as `prompt`
        names = [name for name in names if normalised_name(name) != "prompt"]
    candidates = _matching(names, SOURCES) or _matching(names, "|".join(STRUCTURES))
    if len(candidates) != 1 or normalised_name(candidates[0]) not in STRUCTURES:
        candidates += _matching(names, GENERAL_SOURCES)
    if not candidates:
        advice = ", or give --task translate and --source-language" if _matching(names, "translation") else ""
        raise UserError(f"no source among the columns {_listing(names)}; name it with --source-column{advice}")
    if len(candidates) > 1:
        raise UserError(f"{_listing(candidates, ' and ')} could each be the source; set --source-column")
    if instruction := _matching(names, INSTRUCTION):
        both = f"{instruction[0]},{candidates[0]}"
        raise UserError(
            f"{instruction[0]} may be part of the source; set --source-column {both}, or {candidates[0]} alone"
        )
    return candidates[0]


def _usual_references(names: Sequence[Any], source: Column) -> list[Any]:
    candidates = _matching(names, REFERENCES)
    if references := _matching(names, "references"):
        candidates = references if source.key == "source" else references + _matching(names, SUMMARIES)
    elif not candidates or _matching([source.key], GENERAL_SOURCES):
        candidates += _matching(names, OUTPUTS)
    if len({normalised_name(name).rstrip("_0123456789") for name in candidates}) > 1:
        raise UserError(f"{_listing(candidates, ' and ')} could each be the references; set --reference-column")
    return candidates


def _matching(names: Iterable[Any], pattern: str) -> list[Any]:
    return [name for name in names if re.fullmatch(pattern, normalised_name(name))]


def _named(names: Iterable[Any], asked: str) -> list[Any]:
    """The names that match whatever their case and spacing, with an exact match first."""
    matches = [name for name in names if normalised_name(name) == normalised_name(asked)]
    return sorted(matches, key=lambda name: name != asked)


def _listing(names: Iterable[Any], separator: str = ", ") -> str:
    return separator.join(text if len(text) <= 40 else f"{text[:37]}..." for text in map(str, names))
