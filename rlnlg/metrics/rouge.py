"""ROUGE F1 (Lin, 2004), equal to the rouge-score package on ASCII text and defined for every script."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import chain, pairwise

from rlnlg.data.sentences import split_sentences
from rlnlg.data.words import words
from rlnlg.errors import UserError
from rlnlg.metrics.counting import Ngram, RatioMetric, overlap
from rlnlg.metrics.subsequence import SubsequenceMatcher

_SHORTEST_STEMMED_WORD = 4
_SENTENCES_KEPT_A_REFERENCE = 128
MOST_WORD_PAIRS = 4 * 10**9
"""The limit on an output's words times its reference's, for the variants that align them."""


@dataclass(frozen=True)
class Rouge(RatioMetric):
    """The mean over `variants` of the F1 against the best reference. Statistics: that value, and 1."""

    name: str
    variants: tuple[str, ...]
    stem: bool

    def _measure(self, output: str, source: str, references: tuple[str, ...]) -> Sequence[float]:
        best = [_best_f1(variant, output, references, self.stem) for variant in self.variants]
        return sum(best) / len(best), 1

    def _settings(self) -> str:
        splitting = "|split:lines-or-rules" if "Lsum" in self.variants else ""
        stemmer = "porter" if self.stem else "no"
        return f"case:lc|tok:words|stem:{stemmer}|variant:{'+'.join(self.variants)}{splitting}|multi:best|version:1"


class _TokenisedText:
    """A tokenised text. As a reference, it builds what each variant needs on first use."""

    def __init__(self, sentences: list[_TokenisedSentence]) -> None:
        self.sentences = sentences
        self.words = list(chain.from_iterable([sentence.words for sentence in sentences]))
        self._covered: dict[_TokenisedSentence, int] = {}

    @cached_property
    def unigrams(self) -> Counter[str]:
        return Counter(self.words)

    @cached_property
    def bigrams(self) -> Counter[Ngram]:
        return Counter(pairwise(self.words))

    @cached_property
    def matcher(self) -> SubsequenceMatcher:
        return SubsequenceMatcher([self.words])

    @cached_property
    def sentence_matcher(self) -> SubsequenceMatcher:
        return SubsequenceMatcher(sentence.words for sentence in self.sentences)

    def covered_by(self, other: _TokenisedSentence) -> int:
        """The bit set of this text's words in each sentence's longest common subsequence with `other`."""
        if (bits := self._covered.get(other)) is None:
            bits = self.sentence_matcher.positions(other.words)
            if len(self._covered) < _SENTENCES_KEPT_A_REFERENCE:
                self._covered[other] = bits
        return bits


class _TokenisedSentence:
    """A sentence's words. Extracts of one document share sentences, so each is tokenised and matched once."""

    def __init__(self, text: str, stem: bool) -> None:
        self.words = list(map(stemmed, words(text))) if stem else words(text)


@lru_cache(maxsize=1024)  # the mean of three variants is usually asked for beside each of them
def _best_f1(variant: str, output: str, references: tuple[str, ...], stem: bool) -> float:
    return max([_VARIANTS[variant](_analyse(output, stem), _analyse(reference, stem)) for reference in references])


_sentence = lru_cache(maxsize=8192)(_TokenisedSentence)


@lru_cache(maxsize=1024)
def _analyse(text: str, stem: bool) -> _TokenisedText:
    return _TokenisedText([_sentence(sentence, stem) for sentence in split_sentences(text)])


@lru_cache(maxsize=2**16)
def stemmed(word: str) -> str:
    """The word's Porter stem, except that short words and those outside ASCII stay as they are."""
    return porter_stem(word) if len(word) >= _SHORTEST_STEMMED_WORD and word.isascii() else word


@lru_cache(maxsize=2**16)
def porter_stem(word: str) -> str:
    return _porter()(word)


@cache
def _porter() -> Callable[[str], str]:
    from nltk.stem.porter import PorterStemmer  # slow to import

    return PorterStemmer().stem


def _unigram_f1(output: _TokenisedText, reference: _TokenisedText) -> float:
    return _f1(overlap(output.words, reference.unigrams), len(output.words), len(reference.words))


def _bigram_f1(output: _TokenisedText, reference: _TokenisedText) -> float:
    return _f1(overlap(pairwise(output.words), reference.bigrams), len(output.words) - 1, len(reference.words) - 1)


def _subsequence_f1(output: _TokenisedText, reference: _TokenisedText) -> float:
    _check_size(output, reference)
    return _f1(reference.matcher.length(output.words), len(output.words), len(reference.words))


def _summary_subsequence_f1(output: _TokenisedText, reference: _TokenisedText) -> float:
    """ROUGE-Lsum's F1, from the union of the longest common subsequences of each pair of sentences.

    A reference word counts if any output sentence's subsequence has it, but no more often than the output does.
    """
    _check_size(output, reference)
    union = 0
    for sentence in output.sentences:
        union |= reference.covered_by(sentence)
    covered = Counter(reference.sentence_matcher.words_at(union))
    return _f1(overlap(output.words, covered), len(output.words), len(reference.words))


def _check_size(output: _TokenisedText, reference: _TokenisedText) -> None:
    if len(output.words) * len(reference.words) > MOST_WORD_PAIRS:
        raise UserError(
            f"ROUGE-L aligns up to {MOST_WORD_PAIRS:,} pairs of words, and an output of {len(output.words):,} words has"
            f" a reference of {len(reference.words):,}; score shorter passages, or set --metrics rouge1,rouge2"
        )


def _f1(matches: int, output_size: int, reference_size: int) -> float:
    return 2 * matches / (output_size + reference_size) if matches else 0.0


_VARIANTS = {"1": _unigram_f1, "2": _bigram_f1, "L": _subsequence_f1, "Lsum": _summary_subsequence_f1}
