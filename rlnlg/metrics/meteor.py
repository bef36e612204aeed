"""METEOR (Lavie and Agarwal, 2007), with the matching and the parameters of NLTK's `meteor_score`."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any, ClassVar

from rlnlg.data.sentences import sentences_in_lines
from rlnlg.metrics import wordnet
from rlnlg.metrics.counting import RatioMetric
from rlnlg.metrics.rouge import porter_stem

ALPHA, BETA, GAMMA = 0.9, 3.0, 0.5

Tokens = tuple[tuple[str, str], ...]
"""A text's words, each as (its lower-case form, its stem)."""


@dataclass(frozen=True)
class Meteor(RatioMetric):
    """The mean over outputs of METEOR against the best reference. Statistics: that score, and 1."""

    name: str
    english_only: ClassVar[bool] = True

    def _measure(self, output: str, source: str, references: tuple[str, ...]) -> Sequence[float]:
        return max(_score(_tokens(output), _tokens(reference)) for reference in references), 1

    def _settings(self) -> str:
        return f"case:lc|tok:treebank|stem:porter|syn:wordnet-{wordnet.VERSION}|as:nltk|version:2"


@lru_cache(maxsize=2**12)
def _tokens(text: str) -> Tokens:
    tokens = (token.lower() for sentence in sentences_in_lines(text) for token in _treebank().tokenize(sentence))
    return tuple((token, porter_stem(token)) for token in tokens)


@cache
def _treebank() -> Any:
    from nltk.tokenize import NLTKWordTokenizer  # slow to import

    return NLTKWordTokenizer()


def _score(output: Tokens, reference: Tokens) -> float:
    matches = _align(output, reference)
    if not matches:
        return 0.0
    precision, recall = len(matches) / len(output), len(matches) / len(reference)
    f_mean = precision * recall / (ALPHA * precision + (1 - ALPHA) * recall)
    neighbours = pairwise(sorted(matches.items()))
    chunks = 1 + sum(after != (before[0] + 1, before[1] + 1) for before, after in neighbours)
    return f_mean * (1 - GAMMA * (chunks / len(matches)) ** BETA)


def _align(output: Tokens, reference: Tokens) -> dict[int, int]:
    """The reference position of each matched output position: by word, then by stem, then by the stem's synonyms.

    Each stage goes from the last word to the first, and takes the last position that is still free.
    """
    matches: dict[int, int] = {}
    stages: list[tuple[int, Callable[[str], Iterable[str]]]] = [(0, _itself), (1, _itself), (1, wordnet.synonyms)]
    for form, equivalents in stages:
        taken = set(matches.values())
        free = defaultdict(list)
        for position, token in enumerate(reference):
            if position not in taken:
                free[token[form]].append(position)
        for position in reversed(range(len(output))):
            if position in matches:
                continue
            if candidates := [free[word] for word in equivalents(output[position][form]) if free.get(word)]:
                matches[position] = max(candidates, key=lambda positions: positions[-1]).pop()
    return matches


def _itself(word: str) -> tuple[str]:
    return (word,)
