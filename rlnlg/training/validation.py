"""Scores a policy on the validation rows, and picks the best checkpoint among those that are not degenerate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rlnlg.config import TASKS, Config
from rlnlg.config.tasks import Tolerance
from rlnlg.data.example import Example
from rlnlg.data.splits import evenly_spaced
from rlnlg.envs import GenerationVectorEnv
from rlnlg.evaluation.degeneracy import judge_checkpoint
from rlnlg.evaluation.measurements import changed_rows
from rlnlg.evaluation.reward_metrics import JudgeMetric
from rlnlg.evaluation.scoring import statistics
from rlnlg.metrics.metric import Array
from rlnlg.models.generation import decode
from rlnlg.models.policy import Policy
from rlnlg.rewards import Mix
from rlnlg.rewards.constraints import Constraint
from rlnlg.rewards.guard import Flag, Guard
from rlnlg.rewards.vector_env import compute_rewards
from rlnlg.runtime.group import ALONE, Group
from rlnlg.training.experiment import Experiment


@dataclass(frozen=True)
class Validation:
    """The result of validating one checkpoint."""

    scores: dict[str, float]
    flags: list[Flag]
    outputs: list[dict[str, str]]

    def beats(self, best: dict[str, float] | None, experiment: Experiment) -> bool:
        """Whether this checkpoint should replace the best so far. A tie goes to the earlier one.

        A degenerate checkpoint never does, however it scores. The exception is one that only repeats itself, and
        less than the best does.
        """
        if best is None:
            return not self.flags
        repeats_less = self.scores.get("repeated", 0) < best.get("repeated", 0)
        if any(flag["kind"] != "repetition" or not repeats_less for flag in self.flags):
            return False
        return experiment.is_better(self.scores, best)

    @property
    def shown(self) -> dict[str, float]:
        """The scores to log. `repeated` only ranks degenerate checkpoints, and `repetition` already shows it."""
        return {name: value for name, value in self.scores.items() if name != "repeated"}

    def held_to(self, constraints: Sequence[Constraint], start: dict[str, float]) -> Validation:
        """The result with a flag for each constraint that it breaks. `start` has the starting model's scores."""
        flags = list(self.flags)
        for constraint in constraints:
            key = f"keep/{constraint.name}"
            if constraint.level is None:
                level = start[key] - constraint.slack * constraint.unit
            else:
                level = constraint.level * constraint.unit
            if (self.scores[key] - level) * constraint.unit < 0:
                message = f"{constraint.name} is {self.scores[key]:.4g}, and must keep to {level:.4g}"
                flags.append(Flag(kind="keep", message=message))
        return replace(self, flags=flags)


def validate(
    policy: Policy, experiment: Experiment, guard: Guard | None, best: dict[str, float] | None, group: Group = ALONE
) -> Validation:
    """Decodes and scores the validation rows across workers. Judges are skipped unless `select` names one.

    `best` has the scores of the best checkpoint so far.
    """
    rows = evenly_spaced(experiment.splits.validation, experiment.config.eval_rows)
    metrics = [
        metric
        for metric in experiment.metrics
        if metric.name == experiment.select or not isinstance(metric, JudgeMetric)
    ]

    signals = ["reward"] if experiment.reward else []
    signals += [f"keep/{kept.name}" for kept in experiment.constraints]

    def measure(share: Sequence[Example]) -> list[tuple[Any, ...]]:
        outputs = decode(policy, share)
        tables = [table for [table] in statistics([outputs], share, metrics)]
        return list(zip(outputs, *tables, *_signals(experiment, share, outputs), strict=True))

    outputs, *columns = zip(*group.map(measure, rows), strict=True)
    tables, rewards = columns[: len(metrics)], columns[len(metrics) :]
    scores = {
        metric.name: float(metric.score(np.sum(table, axis=0))) for metric, table in zip(metrics, tables, strict=True)
    }
    scores |= {name: float(np.mean(values)) for name, values in zip(signals, rewards, strict=True)}
    if experiment.constraints:  # copying is the easiest way to satisfy a judge
        scores["copies"] = 100 - 100 * len(changed_rows(outputs, [row.source for row in rows])) / len(rows)
    flags: list[Flag] = []
    if guard:
        scores["guarded"] = sum(map(bool, guard.severities(outputs, rows))) / len(rows)
        scores["repeated"] = guard.repeated(outputs)
        tolerance = checkpoint_tolerance(experiment.config, guard.cut_off_runs_away)
        flags, mild_statistics = judge_checkpoint(outputs, rows, tolerance, best)
        scores |= mild_statistics
    logged = [
        {"id": row.id, "source": row.source, "output": str(text)} for row, text in zip(rows, outputs, strict=True)
    ]
    return Validation(scores, flags, logged)


def _signals(experiment: Experiment, rows: Sequence[Example], outputs: Sequence[str]) -> Iterator[Array]:
    """Any reward, and then each constraint's signal as it is shown. A judge that is in both reads the outputs once."""

    def pay(mix: Mix) -> tuple[Array, dict[str, Array]]:
        return compute_rewards(GenerationVectorEnv(len(rows), rows, mix), rows, outputs)

    parts: dict[str, Array] = {}
    if experiment.reward:
        rewards, parts = pay(experiment.reward)
        yield rewards
    for constraint in experiment.constraints:
        known = constraint.among(parts)
        yield constraint.unit * (pay(constraint.signal)[0] if known is None else known)


def checkpoint_tolerance(config: Config, cut_off_is_fault: bool = True) -> Tolerance:
    """The task's tolerance in a comparison, widened for the lengths that a user may ask for.

    A reward may ask for short text, and raising `guard_length` allows longer text.
    """
    tolerance = TASKS[config.task].tolerance
    allowance = max(config.guard_length / Config.model_fields["guard_length"].default, 1)
    tolerance = replace(tolerance, length=(0.0, tolerance.length[1] * allowance))
    return tolerance if cut_off_is_fault else replace(tolerance, cut_off=100.0)
