"""What a reward is, and the metrics as rewards."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from rlnlg.data.example import Example
from rlnlg.data.layout import unfinished_lines, without_breaks_in_sentences
from rlnlg.data.markers import without_markers
from rlnlg.data.words import words
from rlnlg.errors import UserError
from rlnlg.metrics.metric import Array, Metric

SHORTEST_LINES = 0.5
"""How short an output's lines may be, as a share of those of a reference that is a list."""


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
        outputs = list(map(_as_scored, outputs, examples, strict=True))
        scores = self.metric.sentence_scores(outputs, examples) / self.scale
        # An empty output gets the worst value: SARI would give it about 20 points for its deletions, and FKGL grade 0.
        has_words = [bool(words(output)) for output in outputs]
        return np.where(has_words, scores.clip(max=1), 1.0) if self.is_cost else np.where(has_words, scores, 0.0)


def _as_scored(output: str, example: Example) -> str:
    """The output without its markers, and without line breaks within sentences unless a reference is laid out so."""
    output = without_markers(output, (example.source, *example.references))
    joined = without_breaks_in_sentences(output, example.source)
    lists = filter(unfinished_lines, example.references) if joined != output else ()
    is_like_a_list = any(_words_a_line(output) >= SHORTEST_LINES * _words_a_line(text) for text in lists)
    return output if is_like_a_list else joined


def _words_a_line(text: str) -> float:
    return len(words(text)) / len(list(filter(str.strip, text.splitlines())))
