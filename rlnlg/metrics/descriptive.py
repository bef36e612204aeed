"""Measures of the outputs that need no references."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from rlnlg.data.words import repeated_trigrams, words
from rlnlg.metrics.counting import RatioMetric


@dataclass(frozen=True)
class LengthRatio(RatioMetric):
    """The outputs' length over the sources'. Statistics: the words of the output, and of the source."""

    name: str
    needs_sources = True
    needs_references = False
    higher_is_better = None
    scale = 1

    def _measure(self, output: str, source: str, references: tuple[str, ...]) -> Sequence[float]:
        return len(words(output)), _source_length(source)

    def _settings(self) -> str:
        return "tok:words|version:1"


@dataclass(frozen=True)
class Compression(RatioMetric):
    """The mean share by which an output has fewer characters than its source. Statistics: that share, and 1."""

    needs_sources = True
    name: str
    needs_references = False
    higher_is_better = None

    def _measure(self, output: str, source: str, references: tuple[str, ...]) -> Sequence[float]:
        return max(1 - len(output) / max(len(source), 1), 0), 1

    def _settings(self) -> str:
        return "unit:characters|version:1"


@dataclass(frozen=True)
class Repetition(RatioMetric):
    """The share of word trigrams that repeat an earlier one in the same output.

    Statistics: the repeated trigrams, and all of them.
    """

    name: str
    needs_references = False
    higher_is_better = False

    def _measure(self, output: str, source: str, references: tuple[str, ...]) -> Sequence[float]:
        return repeated_trigrams(words(output))

    def _settings(self) -> str:
        return "case:lc|tok:words|order:3|version:1"


@lru_cache(maxsize=256)
def _source_length(source: str) -> int:
    return len(words(source))
