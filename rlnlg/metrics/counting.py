"""The n-grams and ratios that overlap metrics are made of."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlnlg.metrics.metric import Array, Metric

Ngram = tuple[str, ...]


def ngrams(tokens: Sequence[str], order: int) -> Iterator[Ngram]:
    return zip(*[tokens[start:] for start in range(order)], strict=False)


def overlap(items: Iterable[Any], counts: Mapping[Any, int]) -> int:
    """The clipped count: how many of the items match, if each can match only as often as `counts` has it."""
    unmatched = dict(counts)
    matched = 0
    for item in filter(unmatched.get, items):
        unmatched[item] -= 1
        matched += 1
    return matched


def ratio(numerator: Array, denominator: NDArray[np.number]) -> Array:
    """The quotient, or 0 where there is nothing to divide by."""
    return np.divide(numerator, denominator, out=np.zeros(np.shape(numerator)), where=denominator != 0)


class RatioMetric(Metric):
    """A metric with two statistics, whose score is `scale` times the sum of the first over that of the second."""

    _statistic_count = 2

    def score(self, totals: Array) -> Array:
        return self.scale * ratio(totals[..., 0], totals[..., 1])


def f_score(precision: Array, recall: Array, beta: float = 1.0) -> Array:
    """The harmonic mean of precision and recall, with recall weighted `beta` times as much. 0 if both are 0."""
    return ratio((1 + beta**2) * precision * recall, beta**2 * precision + recall)
