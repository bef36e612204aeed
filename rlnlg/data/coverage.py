"""How much of each sentence of a document an extract already says."""

from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import chain, pairwise

import numpy as np
from numpy.typing import NDArray

from rlnlg.data.words import words

COVERAGE_FEATURES = ("covered_words", "covered_bigrams", "covered_weight", "added_weight")

Array = NDArray[np.float64]


class Coverage:
    """Measures sentences against extracts, by their words and bigrams."""

    def __init__(self, sentences: Sequence[str]) -> None:
        tokenised = [words(sentence) for sentence in sentences]
        self.words = RecurringTerms(tokenised)
        self.bigrams = RecurringTerms([list(pairwise(sentence)) for sentence in tokenised])
        frequency = np.bincount(self.words.terms)
        weights = np.log(frequency) * np.log((len(sentences) + 1) / frequency)  # high for the document's topic words
        totals = self.words.sum_by_sentence(weights[None])
        self.weights, self.total_weights = (values / totals.max(initial=1e-9) for values in (weights, totals))

    def features(self, chosen: NDArray[np.bool_]) -> Array:
        """From extracts (extracts, sentences), each sentence's `COVERAGE_FEATURES` in a new last dimension."""
        covered = self.words.covered(chosen)
        covered_weight = self.words.sum_by_sentence(covered * self.weights)
        features = (
            2 * self.words.sum_by_sentence(covered) / self.words.sizes,
            8 * self.bigrams.sum_by_sentence(self.bigrams.covered(chosen)) / self.bigrams.sizes,
            4 * covered_weight,
            2 * (self.total_weights - covered_weight) - 1,
        )
        return np.stack(features, axis=-1)


class RecurringTerms:
    """Where each term occurs that is in several sentences. No other term can be covered by another sentence."""

    def __init__(self, sentences: Sequence[Sequence[Hashable]]) -> None:
        distinct = [dict.fromkeys(sentence) for sentence in sentences]
        recurring = (term for term, count in Counter(chain.from_iterable(distinct)).items() if count > 1)
        numbers = {term: number for number, term in enumerate(recurring)}
        rows = [[numbers[term] for term in sentence if term in numbers] for sentence in distinct]
        self.count = len(numbers)
        self.sizes = np.array([max(len(sentence), 1) for sentence in distinct])
        self.terms = np.fromiter(chain.from_iterable(rows), np.int32)  # one for each occurrence, by sentence
        self.bounds = np.cumsum([0, *map(len, rows)])

    def covered(self, chosen: NDArray[np.bool_]) -> Array:
        """A 1 for each term that an extract holds, as (extracts, terms)."""
        extracts, occurrences = chosen.repeat(np.diff(self.bounds), axis=1).nonzero()
        covered = np.zeros((len(chosen), self.count))
        covered[extracts, self.terms[occurrences]] = 1
        return covered

    def sum_by_sentence(self, values: Array) -> Array:
        """From values (extracts, terms), the sum over each sentence's terms, as (extracts, sentences)."""
        running = np.zeros((len(values), len(self.terms) + 1))
        np.cumsum(values[:, self.terms], axis=1, out=running[:, 1:])
        return np.diff(running[:, self.bounds], axis=1)
