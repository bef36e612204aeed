"""What a key can say about itself: its type, its scope, and what it needs in order to have an effect.

The lists of keys, the refusal of unused keys, `--help` and the manual's tables all come from these marks.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Flag, auto
from functools import cache
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, SerializerFunctionWrapHandler, field_serializer

from rlnlg.redaction import redact_all

Count = Annotated[int, Field(ge=0)]
PositiveCount = Annotated[int, Field(ge=1)]
Weight = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]


class Scope(Flag):
    """Where a key applies, and when it may change."""

    COMMON = auto()
    """Most people need it, so `--help` opens with it."""
    PER_STAGE = auto()
    """It can be set for one stage of a run, as `rl_lr` or as `lr` in an `rl` section."""
    RL_ONLY = auto()
    """An MLE stage ignores it."""
    RUN_ONLY = auto()
    """It is about the comparison that ends a run, so a single stage and a sweep ignore it."""
    RESUMABLE = auto()
    """It may change when a run resumes."""
    SPLIT = auto()
    """It gives rows of data."""
    PATH = auto()
    """It may name a file or a folder, which a job uploads."""
    CODE = auto()
    """It may name the user's code, which a job uploads."""
    REDACTED = auto()
    """It may hold a secret, which is never written."""
    INPUT_FORMAT = auto()
    """It sets how a model reads a source, so a checkpoint keeps it under another task."""
    DECODING = auto()
    """It sets how outputs are searched for. A comparison says where its models differ in it."""
    SCORING = auto()
    """It changes scores and no output."""
    NEEDS_MODEL = auto()
    """It means nothing to a baseline, or to outputs that are already written."""
    ADJUSTABLE = auto()
    """A later stage may change it, although it belongs to an architecture."""
    EXTRACTOR_SHAPE = auto()
    """It is fixed when an extractor is built."""


@dataclass(frozen=True)
class Needs:
    """A condition on the config without which a key has no effect."""

    holds: Callable[[Any], object]
    reason: str
    """Why the key is otherwise ignored, with the option to set."""


@dataclass(frozen=True)
class NeedsAgent:
    """A condition on the stage's algorithm and config without which a key has no effect."""

    holds: Callable[[Any, Any], object]
    reason: str


@dataclass(frozen=True)
class Off:
    """The value that asks for nothing. It is accepted even where the key has no effect."""

    value: object


class Keys(BaseModel):
    """A set of keys. A subclass with a `title` is a section of `--help` and of the manual."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )
    title: ClassVar[str]
    is_architectural: ClassVar[bool] = False
    """Whether only `--help-all` shows the section."""

    @classmethod
    @cache
    def keys_in(cls, scope: Scope) -> tuple[str, ...]:
        """The keys that have any of these scopes."""
        return tuple(key for key in cls.model_fields if any(mark & scope for mark in cls.marks(key, Scope)))

    @classmethod
    def marks[Mark](cls, key: str, kind: type[Mark]) -> list[Mark]:
        return [mark for mark in cls.model_fields[key].metadata if isinstance(mark, kind)]

    @classmethod
    def sections(cls) -> list[type[Keys]]:
        return [base for base in reversed(cls.__mro__) if issubclass(base, Keys) and "title" in vars(base)]

    @field_serializer("*", mode="wrap", when_used="json")
    def _without_secrets(self, value: Any, serialise: SerializerFunctionWrapHandler, info: Any) -> Any:
        return redact_all(serialise(value)) if info.field_name in self.keys_in(Scope.REDACTED) else serialise(value)


def split_on_commas(text: str) -> list[str]:
    """Splits a list on its commas, except those between a reward's options."""
    return [part.strip() for part in re.split(r",(?![^()]*\))", text)]
