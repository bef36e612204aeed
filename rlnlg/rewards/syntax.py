"""Reading a reward as it is written: `0.7*rougeL + 0.3*my.py:Judge(strict=True) | entailment`."""

import ast
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from rlnlg.errors import UserError, check_distinct
from rlnlg.redaction import HIDDEN, VARIABLE, mask, mask_secrets_in, redact
from rlnlg.rewards.vector_env import is_vector_env

if TYPE_CHECKING:
    from gymnasium.vector import VectorEnv

type Part = str | Callable[..., Any] | VectorEnv[Any, Any, Any]
RewardSpec = Part | Sequence[Part] | Mapping[Part, float]
"""Text, a callable, a vector environment, a list to add up, or a mapping to weights."""

_QUOTED = r""""[^"]*"|'[^']*'"""
_OPTIONS = rf"\((?P<options>(?:{_QUOTED}|[^()])*+)\)"
_OPTION = re.compile(rf"\s*(\w+)\s*=\s*({_QUOTED}|\[[^\]]*\]|\{{[^}}]*\}}(?=\s*(?:,|$))|[^,]*?)\s*(?:,|$)")
_WEIGHT = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?\s*\*"
# After a metric's name a bare hyphen belongs to a file name, as in rouge-bonus.py:score.
_NAME = rf"\w+(?=\s*(?:$|[+|]|-\s*{_WEIGHT})|\(\s*(?:\w+\s*=|\))|\s+-|-\w+\s*(?:$|[+|(]))"
_PLUGIN = r"[^*|]+?:[^\W\d]\w*(?=\s*(?:$|[+|(-]))"
_TERM = re.compile(
    rf"\s*(?P<sign>[+-]?)\s*(?P<weight>{_WEIGHT})?\s*"
    rf"(?P<name>(?P<target>{_NAME}|{_PLUGIN})(?:{_OPTIONS})?)\s*(?P<bar>\|(?!\s*$))?"
)


@dataclass(frozen=True)
class Variable:
    """An option that is read from the environment."""

    name: str


@dataclass(frozen=True)
class Term:
    weight: float
    written: str
    target: Part
    options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """The term as it was written, without its secrets."""
        return redact(self.written)

    def resolved(self) -> Term:
        """The term with its variables read from the environment."""
        return replace(self, options={key: self._value(key, value) for key, value in self.options.items()})

    def _value(self, key: str, value: Any) -> Any:
        if HIDDEN in str(value):
            raise UserError(
                f"{self.name}: the secret in {key} was not saved with the run;"
                f" give --reward, --metrics or --select again with its value, or with {key}=$NAME to read a variable"
            )
        if not isinstance(value, Variable):
            return value
        if value.name not in os.environ:
            raise UserError(f"{self.name}: {value.name} is not set; export it, and forward it to a job with --env")
        mask(os.environ[value.name], f"${value.name}")
        return os.environ[value.name]

    def mask_secrets(self) -> None:
        for key, value in self.options.items():
            mask_secrets_in(_as_option(key, value))


def public_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options with their secrets redacted. A new key or password leaves these unchanged."""
    public = dict(options)
    for key, value in options.items():
        if (redacted := redact(written := _as_option(key, value))) != written:
            public[key] = redacted
    return public


def _as_option(key: str, value: Any) -> str:
    return f"({key}={value!r})"


def read_turns(spec: RewardSpec) -> list[list[Term]]:
    """The sums that take turns. There is one, unless the text has a `|`."""
    weighted = list(spec.items() if isinstance(spec, Mapping) else [(part, 1.0) for part in _listed(spec)])
    turns: list[list[Term]] = [[]]
    names: list[str] = []
    for part, written in weighted:
        scale = _number(written, part)
        if isinstance(part, str):
            added = _parse(part, scale)
        elif callable(part) or is_vector_env(part):
            mask_secrets_in(repr(part) if isinstance(part, partial) else "")
            name = getattr(part, "__name__", type(part).__name__)
            names.append(name)
            added = [[Term(scale, name if names.count(name) == 1 else f"{name}{names.count(name)}", part)]]
        else:
            raise UserError(
                f"reward: expected a name, a callable or a vector environment, got {redact(repr(part)):.60}"
            )
        if len(added) > 1 and len(turns) > 1:
            raise UserError("reward: only one of the parts can alternate")
        turns = [earlier + later for earlier in turns for later in added]
    if not all(turns):
        raise UserError("reward: it is empty")
    check_distinct("reward", (term.written for turn in turns for term in turn))
    return turns


def name_of(spec: RewardSpec) -> str:
    """How a config records a reward."""
    if isinstance(spec, str):
        return spec
    return "|".join(
        "+".join(term.name if term.weight == 1 else f"{term.weight}*{term.name}" for term in turn)
        for turn in read_turns(spec)
    )


def _listed(spec: Any) -> Sequence[Any]:
    return spec if isinstance(spec, list | tuple) else [spec]


def _number(written: Any, part: Any) -> float:
    try:
        if math.isfinite(weight := float(written)):
            return weight
    except TypeError, ValueError:
        pass
    raise UserError(f"reward: the weight of {part} is {written!r}, not a finite number")


def _parse(text: str, scale: float) -> list[list[Term]]:
    turns: list[list[Term]] = [[]]
    position = 0
    while position < len(text):
        if (term := _TERM.match(text, position)) is None:
            raise UserError(
                f"reward: cannot read {_unread(text, position)}; write it as in 0.7*rougeL+0.3*my.py:brevity"
            )
        weight = scale * (_number(term["weight"].rstrip("*"), term["target"]) if term["weight"] else 1.0)
        options = dict(read_options((term["options"] or "").strip(), term["target"]))
        turns[-1].append(Term(-weight if term["sign"] == "-" else weight, term["name"], term["target"], options))
        turns += [[]] if term["bar"] else []
        position = term.end()
    return turns


def _unread(text: str, position: int) -> str:
    """The part of a reward to quote in an error. Options that could not be read may hold a secret anywhere."""
    before_options, bracket, _ = text.partition("(")
    return repr(f"{before_options}(...)" if bracket else text[position:])


def read_options(text: str, target: str) -> Iterator[tuple[str, Any]]:
    """A value is a variable or a Python literal where it can be read as one, and otherwise text."""
    position = 0
    while position < len(text):
        if (option := _OPTION.match(text, position)) is None:
            raise UserError(f"reward: cannot read the options of {target}; write them as in (key=value, n=2)")
        try:
            value = ast.literal_eval({"true": "True", "false": "False"}.get(option[2], option[2]))
        except ValueError, SyntaxError:
            variable = VARIABLE.fullmatch(option[2])
            value = Variable(variable[1]) if variable else option[2]
        yield option[1], value
        position = option.end()
