"""The guard, which tells a degenerate sample from a sound one by limits taken from a corpus."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, pairwise, starmap
from typing import NamedTuple, Self, TypedDict

import numpy as np

from rlnlg.data.completion import is_cut_off
from rlnlg.data.example import Example
from rlnlg.data.records import relation_name
from rlnlg.data.splits import evenly_spaced
from rlnlg.data.words import repeated_trigrams, tokens, words

MOST_ROWS = 4000
SLACK_CHARACTERS = 20
"""Added to both lengths of a ratio, so that a short source does not make it extreme."""
LOOP = re.compile(r"(.{1,10}?)\1{9,}", re.DOTALL)
"""A few characters, ten times running. Within a word or between two, no count of tokens sees it."""
INDENTATION = re.compile(r"(?<=\n)[ \t]+")
OPEN_REPETITION = 0.3
"""The least limit on repeated phrases where no text shows what an answer is like. Long news articles reach it."""


class Flag(TypedDict):
    """A fault of a whole system."""

    kind: str
    message: str


class Measures(NamedTuple):
    """The measures of one text that the guard limits."""

    repeated_ngrams: float  # share of word bigrams and trigrams that recur, and more often than in the source
    repeated_token: float  # share of tokens that are the commonest token, past its third use
    looped: float  # share of characters in loops that the source lacks, indentation aside
    characters: float
    ratio: float  # of the text's characters to its source's

    @classmethod
    def of(cls, text: str, source: str) -> Self:
        counts = Counter(tokens(text))
        repeated_token = max(max(counts.values(), default=0) - 3, 0) / max(counts.total(), 1)
        ratio = (len(text) + SLACK_CHARACTERS) / (len(source) + SLACK_CHARACTERS)
        loops = (loop[0] for loop in LOOP.finditer(INDENTATION.sub("", text)))
        looped = sum(len(loop) for loop in loops if loop not in source) / max(len(text), 1)
        return cls(_repeated_ngrams(text, source), repeated_token, looped, len(text), ratio)


QUANTILES = Measures(repeated_ngrams=0.991, repeated_token=0.998, looped=0.998, characters=0.996, ratio=0.996)
"""The corpus's quantiles that become limits. Repetition's is the strictest, as RL settles just under any limit."""


@dataclass(frozen=True)
class Guard:
    """The limits of sound text."""

    limits: Measures
    cut_off_runs_away: bool

    @classmethod
    def fit(
        cls,
        examples: Sequence[Example],
        length_margin: float = 1.5,
        cut_off_runs_away: bool = True,
        is_open: bool = False,
    ) -> Self:
        """Takes the limits from the references, or from the sources if there are none. Nothing is too short.

        With `is_open`, a source says nothing of its output's length, so without references nothing is too long.
        """
        rows = evenly_spaced(examples, MOST_ROWS)
        texts = [text for row in rows for text in row.references] or [row.source for row in rows]
        measured = [Measures.of(text, row.source) for row in rows for text in row.references]
        measured = measured or [Measures.of(text, "")._replace(ratio=1.0) for text in texts]
        columns = zip(np.transpose(measured), QUANTILES, strict=True)
        usual = Measures(*(float(np.quantile(column, level, method="higher")) for column, level in columns))
        limits = Measures(
            repeated_ngrams=max(usual.repeated_ngrams, 0.04),
            repeated_token=max(usual.repeated_token, 0.15),
            looped=max(usual.looped, 0.15),
            characters=usual.characters * length_margin,
            ratio=max(usual.ratio, 1.0) * length_margin,
        )
        if is_open and not any(row.references for row in rows):
            repeated = max(limits.repeated_ngrams, OPEN_REPETITION)
            return cls(limits._replace(repeated_ngrams=repeated, characters=math.inf, ratio=math.inf), False)
        return cls(limits, cut_off_runs_away)

    def faults(self, output: str, source: str) -> dict[str, float]:
        """Each kind of fault that the output has, with a severity in (0, 1]."""
        if not words(output):
            return {"empty": 1.0}
        measures = zip(Measures.of(output, source), self.limits, strict=True)
        excess = Measures(*starmap(_excess, measures))
        cut_off = 0.5 if self.cut_off_runs_away and is_cut_off(output) else 0.0
        faults = {
            "repetition": max(excess.repeated_ngrams, excess.repeated_token, excess.looped),
            "length": max(excess.characters, excess.ratio, cut_off),
        }
        return {kind: severity for kind, severity in faults.items() if severity}

    def severities(self, outputs: Sequence[str], examples: Sequence[Example]) -> list[float]:
        """0 for a sound output, and up to 2 for a degenerate one."""
        pairs = zip(outputs, examples, strict=True)
        return [sum(self.faults(output, example.source).values(), 0.0) for output, example in pairs]

    def repeated(self, outputs: Sequence[str]) -> float:
        """How much of a system's text is repetition: of trigrams, and of one token where that passes its limit."""
        repeated_tokens = np.array([Measures.of(output, "").repeated_token for output in outputs])
        return _repetition(outputs) + float(np.mean(repeated_tokens * (repeated_tokens > self.limits.repeated_token)))


def _excess(value: float, limit: float) -> float:
    return 1 - limit / value if value > limit else 0.0


def _phrases(text: str) -> Counter[tuple[str, ...]]:
    written = words(text)
    return Counter(chain(pairwise(written), zip(written, written[1:], written[2:], strict=False)))


@lru_cache(maxsize=64)
def _source_phrases(source: str) -> Counter[tuple[str, ...]]:
    """A source's phrases, with those of a relation such as isPartOf."""
    return _phrases(source) | _phrases(relation_name(source))


def _repeated_ngrams(text: str, source: str) -> float:
    phrases = _phrases(text)
    recurring = [(phrase, count) for phrase, count in phrases.items() if count > 1]
    excess = sum(max(count - max(_source_phrases(source)[phrase], 1), 0) for phrase, count in recurring)
    return excess / max(phrases.total(), 1)


def _repetition(texts: Iterable[str]) -> float:
    repeats, trigrams = np.sum([repeated_trigrams(words(text)) for text in texts], axis=0)
    return int(repeats) / max(int(trigrams), 1)
