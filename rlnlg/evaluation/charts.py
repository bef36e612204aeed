"""The report's charts: what each run's log recorded, against the step."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rlnlg.evaluation.entries import Entry, checkpoints
from rlnlg.metrics.metric import Array

MOST_POINTS = 60
TICKS = 4
RL_CURVES = {"kl": "KL from the starting model, nats", "length": "Length, actions"}


class Line(NamedTuple):
    entry: int
    points: Array  # (step, value)
    is_validation: bool


@dataclass(frozen=True)
class Chart:
    """One quantity against the training step. Each run has a line for its samples, and one for its validations."""

    title: str
    lines: list[Line]

    def ticks(self, axis: int) -> list[float]:
        """Round values that span an axis: 0 for the steps, or 1 for the quantity."""
        values = np.concatenate([line.points[:, axis] for line in self.lines])
        low, high = (float(values.min()) if axis else 0.0), float(values.max())
        rough = max((high - low) / TICKS, abs(high) / 1000, 0 if axis else 1) or 1.0
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * multiple for multiple in (1, 2, 5, 10) if power * multiple >= rough)
        first = math.floor(low / step)
        return [number * step for number in range(first, max(math.ceil(high / step), first + 1) + 1)]

    def place(self, value: float, axis: int) -> float:
        """A value's share of the way along an axis."""
        first, *_, last = self.ticks(axis)
        return (value - first) / (last - first)


def charts(entries: Sequence[Entry], primary: str) -> Iterator[Chart]:
    """The primary metric on validation, the reward with its parts, each constraint, the KL and the length."""
    logs = [(index, checkpoint.log()) for index, entry in enumerate(entries) for checkpoint in checkpoints(entry)]
    keys = sorted({key for _, rows in logs for row in rows for key in row})
    parts = [key for key in keys if key.startswith("reward/") and not key.endswith("/abstained")]
    titles = {primary: f"Validation {primary}", "reward": "Reward"}
    titles |= {key: key.replace("reward/", "Reward: ", 1) for key in parts if len(parts) > 1}
    for key in (key for key in keys if key.startswith("keep/") and f"{key}/weight" in keys):
        name = key.removeprefix("keep/")
        titles |= {key: f"Kept: {name}", f"{key}/weight": f"Weight of {name}"}
    for key, title in (titles | RL_CURVES).items():
        lines = []
        for index, rows in logs:
            if len(trained := _points(rows, key)):
                lines.append(Line(index, _smoothed(trained), False))
            if len(validated := _points(rows, f"validation/{key}")):
                lines.append(Line(index, validated, True))
        if lines:
            yield Chart(title, lines)


def _points(rows: Sequence[dict[str, Any]], key: str) -> Array:
    return np.array([(row["step"], row[key]) for row in rows if key in row and math.isfinite(row[key])])


def _smoothed(points: Array) -> Array:
    """Fewer points (step, value), each the mean over the steps since the one before."""
    count = min(max(len(points) // 8, 2), MOST_POINTS, len(points))
    return np.array([(window[-1, 0], window[:, 1].mean()) for window in np.array_split(points, count)])
