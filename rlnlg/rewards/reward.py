"""What a reward is, and the metrics as rewards."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from rlnlg.data.example import Example
from rlnlg.data.layout import without_breaks_in_sentences
from rlnlg.data.markers import without_markers
from rlnlg.data.words import words
from rlnlg.errors import UserError
from rlnlg.metrics.metric import Array, Metric


class RewardError(UserError):
    """A reward raised, or gave something other than one finite number for each output."""


class Reward(Protocol):
    """Gives each output a number, given the example that it was written for."""

    name: str
    needs_references: bool
    needs_ids: bool
    is_cost: bool
    """Whether less is better, so that a mix subtracts it."""
    scale: float
    """What its mean is multiplied by when it is shown as a metric."""

    @property
    def fingerprint(self) -> str:
        """A text that changes when the reward's definition does."""

    def __call__(self, outputs: Sequence[str], examples: Sequence[Example]) -> Array: ...


class MetricReward:
    """A metric's score for each output alone, from 0 to 1 where the metric runs from 0 to 100."""

    needs_ids = False

    def __init__(self, metric: Metric) -> None:
        self.metric = metric
        self.name = metric.name
        self.fingerprint = metric.name
        self.needs_references = metric.needs_references
        self.scale = metric.scale
        self.is_cost = metric.higher_is_better is False

    def __call__(self, outputs: Sequence[str], examples: Sequence[Example]) -> Array:
        outputs = [
            without_breaks_in_sentences(without_markers(output, (example.source, *example.references)), example)
            for output, example in zip(outputs, examples, strict=True)
        ]
        scores = self.metric.sentence_scores(outputs, examples) / self.scale
        # An empty output gets the worst value: SARI would give it about 20 points for its deletions, and FKGL grade 0.
        has_words = [bool(words(output)) for output in outputs]
        return np.where(has_words, scores.clip(max=1), 1.0) if self.is_cost else np.where(has_words, scores, 0.0)
