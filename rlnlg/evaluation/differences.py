"""Each entry's score under each metric, and its paired difference from another entry's."""

from collections.abc import Sequence

import numpy as np

from rlnlg.evaluation.measurements import Measurements
from rlnlg.evaluation.results import Score
from rlnlg.evaluation.reward_metrics import JudgeMetric
from rlnlg.evaluation.significance import Difference, Estimate, difference, estimates, holm, source_numbers


class Differences:
    """The estimates of a set of measurements, all from the same resamples. Entries are named by their places."""

    def __init__(self, measured: Measurements) -> None:
        self.measured = measured
        self.directions = {metric.name: metric.higher_is_better for metric in measured.metrics}
        self.sources = source_numbers(measured.examples)
        tables = {
            (metric.name, index): (metric.score, runs)
            for metric in measured.metrics
            for index, runs in enumerate(measured.tables[metric.name])
        }
        first_tables = {}
        for judge in (metric for metric in measured.metrics if isinstance(metric, JudgeMetric)):
            first, *others = measured.tables[judge.name]
            for index, runs in enumerate(others, 1):
                if not np.array_equal(is_judged := runs[0][:, 1:2], first[0][:, 1:2]):
                    first_tables[judge.name, index] = (judge.score, [table * is_judged for table in first])
        in_order = estimates([*tables.values(), *first_tables.values()], self.sources)
        self.estimates: dict[tuple[str, int], Estimate] = dict(zip(tables, in_order, strict=False))
        self.first_on_same_rows = dict(zip(first_tables, in_order[len(tables) :], strict=True))
        """For a judge that read fewer rows of an entry, the first entry's estimate on those rows."""

    def score(self, metric: str, index: int) -> float:
        return self.estimates[metric, index].score

    def between(self, metric: str, index: int, against: int = 0, across_seeds: bool = True) -> Difference:
        """One entry's score less another's. Without `across_seeds`, it is about these runs and no others."""
        other = self.estimates[metric, against]
        if against == 0:
            other = self.first_on_same_rows.get((metric, index), other)
        return difference(self.estimates[metric, index], other, across_seeds)

    def scores(self, metric: str, against: int = 0) -> list[Score]:
        """Each entry's score under a metric, with its difference from one entry's."""
        changes = [self.between(metric, index, against) for index in range(len(self.measured.entries))]
        corrected = self._holm_corrected([change["p"] for change in changes])
        scores = []
        for index, (change, p_holm) in enumerate(zip(changes, corrected, strict=True)):
            estimate = self.estimates[metric, index]
            score = Score(score=estimate.score, signature=self.measured.signatures[metric], **change, p_holm=p_holm)
            score["higher_is_better"] = self.directions[metric]
            if len(estimate.seeds) > 1:
                score["seeds"] = estimate.seeds.tolist()
            scores.append(score)
        return scores

    def ignoring_seed_variation(self, index: int, against: int = 0) -> dict[str, Score]:
        """An entry's score and difference under each metric, for its flags.

        These leave out the variation between seeds, or seeds that are damaged unequally would escape a flag.
        """
        return {
            metric: Score(
                score=self.score(metric, index),
                signature=signature,
                **self.between(metric, index, against, across_seeds=False),
            )
            for metric, signature in self.measured.signatures.items()
        }

    def _holm_corrected(self, p_values: Sequence[float]) -> list[float]:
        """Each entry's p-value after Holm's correction, which is over the systems and not baselines or the control."""
        family = [index for index, entry in enumerate(self.measured.entries) if index > 0 and entry.role == "system"]
        corrected = dict(zip(family, holm([p_values[index] for index in family]), strict=True))
        return [corrected.get(index, p) for index, p in enumerate(p_values)]
