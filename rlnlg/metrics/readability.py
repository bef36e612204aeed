"""The Flesch-Kincaid grade level (Kincaid et al., 1975), of English text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from rlnlg.data.sentences import sentences_in_lines
from rlnlg.metrics.counting import ratio
from rlnlg.metrics.metric import Array, Metric
from rlnlg.metrics.sacrebleu_scorers import tokenise

_VOWELS = re.compile(r"[aeiouy]+")
_SILENT = re.compile(r"(?:[^aeiouyl]|[aeiouyl]l)e$|[^aeiouytdl]ed$|[^aeiouyscxzghl]es$|[aeiouyl]le[ds]$")
_TWO_SOUNDS = re.compile(r"[^cst]i[aou]|[^aeiouy]ua(?!r)|[aeiouy]ing$|ism$")


@dataclass(frozen=True)
class Fkgl(Metric):
    """The Flesch-Kincaid grade level of the outputs. As in EASSE, a punctuation mark is a word of no syllables.

    Statistics: sentences, words, syllables.
    """

    name: str
    needs_references = False
    higher_is_better = False
    english_only = True
    scale = 20
    _statistic_count = 3

    def score(self, totals: Array) -> Array:
        sentences, words, syllables = np.moveaxis(totals, -1, 0)
        return np.maximum(0.39 * ratio(words, sentences) + 11.8 * ratio(syllables, words) - 15.59, 0)

    def _measure(self, output: str, source: str, references: tuple[str, ...]) -> Sequence[float]:
        tokens = tokenise(output.lower(), "13a")
        return len(sentences_in_lines(output)), len(tokens), sum(map(syllables, tokens))

    def _settings(self) -> str:
        return "case:lc|tok:13a|syllables:rules|version:2"


@lru_cache(maxsize=2**16)
def syllables(word: str) -> int:
    """Estimates a word's syllables: its runs of vowels, less a silent e in the ending, plus the runs said as two."""
    runs = len(_VOWELS.findall(word))
    if runs > 1 and _SILENT.search(word):
        runs -= 1
    return runs + len(_TWO_SOUNDS.findall(word))
