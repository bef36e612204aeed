"""Reading `keep`: the rewards that RL may not make worse, each with its level."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rlnlg.config.keys import split_on_commas
from rlnlg.errors import UserError
from rlnlg.redaction import redact
from rlnlg.rewards.builtin import Context
from rlnlg.rewards.judges import as_judge
from rlnlg.rewards.mix import Mix, load_reward
from rlnlg.rewards.syntax import name_of

NOTHING = "none"
JUDGE_SLACK = 0.01
"""How far under its start a judge may be on validation. A mean over a few hundred rows is this noisy."""
_LEVEL = re.compile(r"(?P<reward>.+?)\s*(?P<relation>[<>])=\s*(?P<level>[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)")


@dataclass(frozen=True)
class Constraint:
    """A signal that RL must keep at or above a level. A cost is negated, so more is always better."""

    name: str
    signal: Mix
    unit: float
    """What the signal is multiplied by to be shown as `evaluate` shows it. It is negative for a cost."""
    level: float | None = None
    """The least mean of the signal. None stands for the starting model's."""

    @property
    def slack(self) -> float:
        """How far under the starting model's level the signal may be on validation."""
        return JUDGE_SLACK if as_judge(self.signal.terms[0][1]) else 0.0

    def among(self, parts: Mapping[str, Any]) -> Any:
        """The signal's values, if it is a judge whose scores are among a reward's parts. Otherwise None.

        Rewards other than judges may merely share a name.
        """
        [(sign, term)] = self.signal.terms
        return sign * parts[term.name] if as_judge(term) and term.name in parts else None

    @property
    def fingerprint(self) -> str:
        return f"{self.signal.fingerprint}>={self.level}"


def constraint_names(spec: Any) -> str:
    """How a config records `keep`."""
    return ",".join(map(name_of, entries_of(spec))) or NOTHING


def load_constraints(spec: Any, context: Context) -> tuple[Constraint, ...]:
    """The constraints in comma-separated text, or in a list of texts and callables."""
    constraints = tuple(_load(entry, context) for entry in entries_of(spec))
    names = [constraint.name for constraint in constraints]
    for name in names:
        if names.count(name) > 1:
            raise UserError(f"keep: {name} is named twice")
    return constraints


def entries_of(spec: Any) -> list[Any]:
    """Each constraint as the user gave it."""
    entries = split_on_commas(spec) if isinstance(spec, str) else spec if isinstance(spec, list | tuple) else [spec]
    return [] if list(entries) == [NOTHING] else list(entries)


def reward_of(entry: Any) -> Any:
    """A constraint's reward, without its level."""
    bound = _bound(entry)
    return bound["reward"] if bound else entry


def _bound(entry: Any) -> re.Match[str] | None:
    return _LEVEL.fullmatch(entry) if isinstance(entry, str) else None


def _load(entry: Any, context: Context) -> Constraint:
    bound, reward = _bound(entry), reward_of(entry)
    signal = load_reward(reward, context)
    name = redact(name_of(reward))
    if len(signal.terms) > 1 or abs(signal.terms[0][0]) != 1:
        raise UserError(f"keep: {name} is a mix or has a weight; list single rewards, with commas between them")
    [(sign, term)] = signal.terms
    unit = sign * term.scale
    if bound is None:
        return Constraint(name, signal, unit)
    if (bound["relation"] == "<") != (sign < 0):
        advice = f"{name}<=LEVEL" if sign < 0 else f"{name}>=LEVEL, or -{name}<=LEVEL if less of it is better"
        raise UserError(f"keep: {name} is kept from {'rising' if sign < 0 else 'falling'}, so write {advice}")
    return Constraint(name, signal, unit, float(bound["level"]) / unit)
