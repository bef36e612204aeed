"""What passes between a step of training and the user's rewards, apart from their values.

A reward may read the trainer's state, and may log figures, columns and reasons.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from rlnlg.data.example import Example
from rlnlg.redaction import masked


@dataclass(frozen=True)
class TrainerState:
    """The fields of transformers' `TrainerState` that rewards read.

    The defaults are what a reward sees outside a step: the end of a run, so that checkpoints are scored alike.
    """

    global_step: int = 1000
    max_steps: int = 1000
    epoch: float = 1.0
    is_world_process_zero: bool = True


@dataclass
class Journal:
    """One worker's record of one step. It keeps the notes on the samples of a single example."""

    state: TrainerState = field(default_factory=TrainerState)
    followed: Example | None = None
    figures: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    notes: list[dict[str, Any]] = field(default_factory=list)
    rollouts: list[dict[str, Any]] = field(default_factory=list)

    def log_metric(self, name: str, value: float) -> None:
        self.figures[str(name)].append(float(value))

    def add_notes(
        self, reward: str, outputs: Sequence[str], examples: Sequence[Example], columns: Mapping[str, Sequence[Any]]
    ) -> None:
        """Keeps what a reward said about these outputs. Each column has a value for each output."""
        for index, (output, example) in enumerate(zip(outputs, examples, strict=True)):
            if self.followed and example.id == self.followed.id:
                said = {name: _plain(values[index]) for name, values in columns.items() if index < len(values)}
                self.notes.append({"id": example.id, "output": str(output), "reward": reward, **said})

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Makes this the journal that rewards use."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


_current: ContextVar[Journal | None] = ContextVar("journal", default=None)


def current_journal() -> Journal:
    """The step's journal or, outside a step, one that nothing reads."""
    return _current.get() or Journal()


def mean_figures(shares: Iterable[Mapping[str, list[float]]]) -> dict[str, float]:
    """The mean of each logged figure's finite values, over all workers."""
    finite: dict[str, list[float]] = defaultdict(list)
    for share in shares:
        for name, values in share.items():
            finite[f"logged/{name}"] += filter(math.isfinite, values)
    return {name: math.fsum(values) / len(values) for name, values in finite.items() if values}


def _plain(value: Any) -> Any:
    """A value that JSON can hold."""
    value = value.item() if getattr(value, "ndim", None) == 0 else value
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if isinstance(value, int | float | None) else masked(str(value))
