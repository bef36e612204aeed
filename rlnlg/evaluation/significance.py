"""The paired bootstrap (Koehn, 2004) over each source's statistics, with seeds as a second source of chance."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from rlnlg.data.example import Example
from rlnlg.data.splits import source_key
from rlnlg.metrics.metric import Array

RESAMPLES = 10_000
WEIGHTS_AT_A_TIME = 2**20
SIGNIFICANCE = 0.05
SMALLEST_P = 2 / (RESAMPLES + 1)
"""What p is when no resample goes against a difference. The true value may be smaller."""
FEW_SOURCES = 100
"""With fewer sources than this, a percentile interval is too narrow to keep its level."""
FEW_CHANGES = 40
"""Where two systems differ on fewer sources than this, the bootstrap finds too many differences significant."""


class Difference(TypedDict):
    """One score less another, with its 95% confidence interval and p-value."""

    delta: float
    ci: list[float]
    p: float


@dataclass(frozen=True)
class Estimate:
    """A system's score under one metric."""

    seeds: Array  # the score of each of its runs
    draws: Array  # their mean, in each resample of the sources
    statistics: Array  # (sources, statistics): each source's totals, as a mean over the runs
    scoring: Callable[[Array], Array]

    @property
    def score(self) -> float:
        return float(self.seeds.mean())


def source_numbers(examples: Sequence[Example]) -> NDArray[np.int64]:
    """For each example, the number of its source. Rows of one source are not independent, so they are drawn as one."""
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(source_key(example), len(numbers)) for example in examples])


def estimates(
    systems: Sequence[tuple[Callable[[Array], Array], Sequence[Array]]], sources: NDArray[np.int64]
) -> list[Estimate]:
    """An estimate for each pair of a metric's scoring function and the tables of a system's runs."""
    by_source = [[_by_source(table, sources) for table in tables] for _, tables in systems]
    totals = iter(resampled_totals(list(chain.from_iterable(by_source))))
    return [
        Estimate(
            seeds=np.array([score(table.sum(0)) for table in tables]),
            draws=np.mean([score(resampled) for resampled in islice(totals, len(tables))], axis=0),
            statistics=np.mean(statistics, axis=0),
            scoring=score,
        )
        for (score, tables), statistics in zip(systems, by_source, strict=True)
    ]


def _by_source(table: Array, sources: NDArray[np.int64]) -> Array:
    totals = np.zeros((sources.max() + 1, table.shape[1]))
    np.add.at(totals, sources, table)
    return totals


def resampled_totals(tables: Sequence[Array]) -> list[Array]:
    """Each table (sources, statistics) summed over the same seeded resamples of the sources."""
    joined = np.hstack(tables)
    random = np.random.default_rng(0)
    size = len(joined)
    rows = max(WEIGHTS_AT_A_TIME // size, 1)
    totals = []
    for done in range(0, RESAMPLES, rows):
        draws = random.integers(size, size=(min(rows, RESAMPLES - done), size))
        times_drawn = np.array([np.bincount(resample, minlength=size) for resample in draws], dtype=float)
        totals.append(times_drawn @ joined)
    table_ends = np.cumsum([table.shape[1] for table in tables])
    return np.split(np.vstack(totals), table_ends[:-1], axis=1)


def difference(system: Estimate, other: Estimate, across_seeds: bool = True) -> Difference:
    """A system's score less another's, with a 95% percentile interval and a two-sided p-value.

    Ties count against the difference. With `across_seeds`, the variation between each one's seeds counts too.
    """
    sources = len(system.statistics)
    delta = system.score - other.score
    plain = system.draws - other.draws
    # With few sources the more cautious of two counts: widening is right for smooth scores, but would break up ties.
    widened = [delta + (plain - delta) * _student_widening(sources)] if 1 < sources < FEW_SOURCES else []
    deltas = np.array([plain, *widened])  # (1 or 2, resamples)
    if across_seeds and system is not other:
        deltas = deltas + _seed_variation([system.seeds, other.seeds])
    deltas = deltas.round(9)  # equal totals can differ in their last bits
    contrary = int(np.minimum((deltas <= 0).sum(1), (deltas >= 0).sum(1)).max())
    p = min(max((contrary + 1) * SMALLEST_P, _least_p(system, other)), 1.0)
    lows, highs = np.quantile(deltas, [0.025, 0.975], axis=1)
    return Difference(delta=delta, ci=[float(lows.min()), float(highs.max())], p=float(p))


def _least_p(system: Estimate, other: Estimate) -> float:
    """The p-value of a randomisation test, where the two differ on so few sources that the bootstrap's is too small.

    It is the share of the ways to swap those sources between the two that leave them at least as far apart.
    """
    changes = system.statistics - other.statistics
    changes = changes[changes.round(9).any(axis=1)]
    if not 0 < len(changes) < FEW_CHANGES:
        return 0.0
    moved = _swaps(len(changes)) @ changes
    ours, theirs = system.statistics.sum(0), other.statistics.sum(0)
    gaps = abs(system.scoring(ours - moved) - system.scoring(theirs + moved))
    return float(np.mean((gaps - gaps[0]).round(9) >= 0))


@lru_cache(maxsize=8)
def _swaps(sources: int) -> Array:
    """Ways to choose among the sources, as rows of 0 and 1: all of them, or a seeded sample. The first chooses none."""
    if 2**sources <= RESAMPLES:
        return (np.arange(2**sources)[:, None] >> np.arange(sources) & 1).astype(float)
    swaps = np.random.default_rng(3).integers(2, size=(RESAMPLES, sources)).astype(float)
    swaps[0] = 0
    return swaps


def _student_widening(sources: int) -> Array:
    """Factors that turn the resamples' normal spread into Student's t, since that spread is itself an estimate."""
    return np.sqrt(sources / np.random.default_rng(2).chisquare(sources - 1, RESAMPLES))


def _seed_variation(groups: Sequence[Array]) -> Array | float:
    """How other seeds would move the difference, drawn from Welch's t distribution.

    Drawing the seeds themselves with replacement makes the interval far too narrow when there are only a few.
    """
    variances = [(group.var(ddof=1) / len(group), len(group) - 1) for group in groups if np.ptp(group) > 0]
    if not variances:
        return 0.0
    total = sum(variance for variance, _ in variances)
    freedom = 1 / sum((variance / total) ** 2 / degrees for variance, degrees in variances)
    return np.sqrt(total) * np.random.default_rng(1).standard_t(freedom, RESAMPLES)


def holm(ps: Sequence[float]) -> list[float]:
    """P-values adjusted so that the chance of any false finding among them is the level (Holm, 1979)."""
    adjusted = [1.0] * len(ps)
    highest = 0.0
    for rank, index in enumerate(sorted(range(len(ps)), key=ps.__getitem__)):
        highest = min(max(highest, (len(ps) - rank) * ps[index]), 1.0)
        adjusted[index] = highest
    return adjusted


def p_relation(change: Mapping[str, Any]) -> tuple[str, str]:
    """A p-value as "=" and its digits, or as "<" and a bound where no resample went against the difference."""
    relation = "<" if change["p"] <= SMALLEST_P else "="
    return relation, f"{change.get('p_holm', change['p']):.2g}"
