"""Metrics with the roles of output, source and references exchanged, as DRESS has them (Zhang and Lapata, 2017)."""

from collections.abc import Sequence
from dataclasses import dataclass

from rlnlg.data.example import Example
from rlnlg.metrics.counting import ratio
from rlnlg.metrics.metric import Array, Metric


@dataclass(frozen=True)
class _Exchanged(Metric):
    """Another metric, applied with some other text as its only reference.

    Statistics: the mean of the inner metric's sentence scores, and 1.
    """

    needs_sources = True
    name: str
    inner: Metric
    _statistic_count = 2

    def score(self, totals: Array) -> Array:
        return ratio(totals[..., 0], totals[..., 1])

    def check_language(self, texts: Sequence[str]) -> None:
        self.inner.check_language(texts)

    def _mean(self, texts: Sequence[str], source: str, reference: str) -> Sequence[float]:
        if not reference.strip():
            return 0, 1
        example = Example("", source, (reference,))
        return self.inner.sentence_scores(texts, [example] * len(texts)).mean(), 1

    def _settings(self) -> str:
        return f"level:sentence|{self.inner._settings()}"


class Reversed(_Exchanged):
    """Scores each reference as if the output were the only reference."""

    def _measure(self, output: str, source: str, references: tuple[str, ...]) -> Sequence[float]:
        return self._mean(references, source, output)


class AgainstSource(_Exchanged):
    """Scores the output as if the source were the only reference."""

    needs_references = False
    higher_is_better = None

    def _measure(self, output: str, source: str, references: tuple[str, ...]) -> Sequence[float]:
        return self._mean([output], source, source)
