"""A source as sentences for an extractor to choose from, and the limits on an extract."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from rlnlg.config import Generation
from rlnlg.data.coverage import Coverage
from rlnlg.data.layout import Breaks, document_sentences
from rlnlg.data.salience import surface_features
from rlnlg.data.sentences import ends_in_stop
from rlnlg.data.words import approximate_words, words
from rlnlg.errors import UserError

USUAL_SENTENCES = 3
DOCUMENTS_KEPT = 16384
LONGEST_SENTENCE = 150
"""The most words in a document that is one sentence. A longer one means that splitting has failed."""
LONGEST_WITHOUT_STOP = 40
"""The same limit for a document that does not end in a stop."""


@dataclass(frozen=True)
class Rules:
    """The limits on an extract, and how a document's line breaks are read."""

    sentences: int
    words: int | None = None
    block_trigrams: bool = False
    breaks: Breaks = "auto"

    @classmethod
    def of(cls, settings: Generation) -> Self:
        count = settings.sentences or settings.words or USUAL_SENTENCES  # a sentence has at least a word
        return cls(count, settings.words, settings.block_trigrams, settings.sentence_breaks)


class Document:
    """A source split into sentences, which knows the extracts that the rules allow."""

    def __init__(self, source: str, rules: Rules) -> None:
        self.sentences = document_sentences(source, rules.breaks)
        self.rules = rules
        self.lengths = np.array([len(words(sentence)) for sentence in self.sentences])
        if len(self.sentences) == 1 and rules.breaks != "lines":
            _check_is_one_sentence(self.sentences[0])

    def __len__(self) -> int:
        return len(self.sentences)

    def allowed(self, chosen: Sequence[int]) -> NDArray[np.bool_]:
        """A mask of the sentences that can join those chosen. An empty extract always allows at least one."""
        if len(chosen) >= self.rules.sentences:
            return np.zeros(len(self), dtype=bool)
        excluded = 0
        for index in chosen:
            excluded |= self._clashes[index]
        bits = np.frombuffer(excluded.to_bytes(len(self) // 8 + 1, "little"), np.uint8)
        free = np.unpackbits(bits, count=len(self), bitorder="little") == 0
        fits = self.lengths > 0
        if self.rules.words:
            fits &= self.lengths <= self.rules.words - self.lengths[list(chosen)].sum()
        if len(chosen) or fits.any():
            return free & fits
        return self.lengths >= self.lengths.max().clip(max=1)  # nothing fits, so `text` will cut the sentence

    def fill(self, preferred: Sequence[int]) -> list[int]:
        """The extract made by taking each of these sentences in turn, if it is allowed."""
        chosen: list[int] = []
        allowed = self.allowed(chosen)
        for index in preferred:
            if allowed[index]:
                chosen.append(index)
                allowed = self.allowed(chosen)
        return chosen

    def text(self, chosen: Sequence[int]) -> str:
        """The extract's text: a sentence a line, in the document's order, cut to the word budget if it is over."""
        text = "\n".join(self.sentences[index] for index in sorted(chosen))
        budget = self.rules.words
        if budget is None or self.lengths[list(chosen)].sum() <= budget:
            return text
        cut = bisect_right(range(len(text)), budget, key=lambda end: len(words(text[: end + 1])))
        return text[:cut].rstrip()

    @cached_property
    def features(self) -> NDArray[np.float32]:
        return surface_features(self.sentences)

    @cached_property
    def coverage(self) -> Coverage:
        return Coverage(self.sentences)

    @cached_property
    def _clashes(self) -> list[int]:
        """For each sentence, a bit set of the sentences that choosing it rules out.

        They are itself, its copies and, with trigram blocking, those that share a trigram with it.
        """
        sentences_with: defaultdict[Hashable, list[int]] = defaultdict(list)
        for index, sentence in enumerate(self.sentences):
            tokens = tuple(words(sentence))
            trigrams = zip(tokens, tokens[1:], tokens[2:], strict=False) if self.rules.block_trigrams else ()
            for key in {tokens, *trigrams}:
                sentences_with[key].append(index)
        clashes = [0] * len(self)
        for indices in set(map(tuple, sentences_with.values())):
            bits = sum(1 << index for index in indices)
            for index in indices:
                clashes[index] |= bits
        return clashes


def _check_is_one_sentence(text: str) -> None:
    if approximate_words(text) > (LONGEST_SENTENCE if ends_in_stop(text) else LONGEST_WITHOUT_STOP):
        raise UserError(
            f"cannot find the sentences of the document that starts {text[:40]!r};"
            " put each on a line, and set --sentence-breaks lines"
        )


read_document = lru_cache(maxsize=DOCUMENTS_KEPT)(Document)
