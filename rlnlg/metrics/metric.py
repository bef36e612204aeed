"""The base class of every metric."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from rlnlg.data.example import Example
from rlnlg.data.markers import without_markers, without_sentence_markers
from rlnlg.data.scripts import is_latin
from rlnlg.errors import UserError

Array = NDArray[np.float64]

_nfc = partial(unicodedata.normalize, "NFC")


@lru_cache(maxsize=256)  # a source comes again with each of its outputs, and may be long
def _prepared(text: str) -> str:
    return _nfc(without_sentence_markers(text))


class Metric(ABC):
    """A corpus metric: statistics that add up over examples, and a score computed from their sum.

    That makes resampling cheap.
    """

    name: str
    needs_references: ClassVar[bool] = True
    needs_sources: ClassVar[bool] = False
    higher_is_better: ClassVar[bool | None] = True
    """Whether a higher score is better. None when the metric only describes the outputs."""
    scale: ClassVar[float] = 100
    """The score that a reward of 1 stands for."""
    english_only: ClassVar[bool] = False
    _statistic_count: ClassVar[int]

    def statistics(self, outputs: Sequence[str], examples: Sequence[Example]) -> Array:
        """The statistics of each output, of shape (outputs, statistics)."""
        if len(outputs) != len(examples):
            raise UserError(f"{self.name} got {len(outputs)} outputs for {len(examples)} examples")
        rows = []
        for output, example in zip(outputs, examples, strict=True):
            source = _prepared(example.source)
            references = self._references(example)
            output = _nfc(without_markers(output, (source, *references)))
            rows.append(self._measure(output, source, references))
        return np.array(rows, dtype=np.float64).reshape(len(rows), self._statistic_count)

    @abstractmethod
    def score(self, totals: Array) -> Array:
        """The corpus score from summed statistics: (..., statistics) -> (...)."""

    def sentence_scores(self, outputs: Sequence[str], examples: Sequence[Example]) -> Array:
        """The score of each output by itself."""
        return self.score(self.statistics(outputs, examples))

    def signature(self, examples: Sequence[Example]) -> str:
        """All that affects the score, in sacreBLEU's format. Scores are comparable when their signatures are equal."""
        if not self.needs_references:
            return self._settings()
        counts = {len(self._references(example)) for example in examples}
        reference_count = counts.pop() if len(counts) == 1 else "var"
        return f"nrefs:{reference_count}|{self._settings()}"

    def check_language(self, texts: Sequence[str]) -> None:
        """Refuses a sample of a corpus whose script shows that this metric would misread it."""
        if self.english_only and not is_latin(texts):
            raise UserError(
                f"{self.name} is English-only, and the data is not English; set --language and choose other --metrics"
            )

    @abstractmethod
    def _measure(self, output: str, source: str, references: tuple[str, ...]) -> Sequence[float]:
        """The statistics of one output."""

    @abstractmethod
    def _settings(self) -> str:
        """The part of the signature that does not depend on the data."""

    def _references(self, example: Example) -> tuple[str, ...]:
        """The example's references, less the blank ones.

        Those are padding: BLEU would take one as the closest in length and waive its brevity penalty.
        """
        references = tuple(filter(str.strip, map(_prepared, example.references)))
        if self.needs_references and not references:
            raise UserError(f'{self.name} needs references, but example "{example.id}" has none')
        return references
