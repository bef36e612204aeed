"""SARI (Xu et al., 2016): how well an output adds, keeps and deletes the n-grams of its source."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain

from rlnlg.metrics.counting import Ngram, f_score, ngrams, ratio
from rlnlg.metrics.metric import Array, Metric
from rlnlg.metrics.sacrebleu_scorers import check_tokeniser, tokenise

_ORDERS = (1, 2, 3, 4)
_OPERATIONS = ("add", "keep", "delete")


@dataclass(frozen=True)
class Sari(Metric):
    """SARI: the mean score of the chosen operations, over n-grams of up to four tokens.

    Statistics, for each order and operation: n-grams so treated by both, by the output, and by the references.
    """

    needs_sources = True
    name: str
    tokeniser: str
    operations: tuple[str, ...] = _OPERATIONS
    legacy: bool = False
    """Keep case, and split the source on white space alone, as the original script does."""
    deletion_precision: bool = False
    """Score deletion by precision instead of F1."""
    average_first: bool = False
    """Take the F1 of the mean precision and recall over orders, as the paper does, instead of the mean F1."""
    _statistic_count = len(_ORDERS) * len(_OPERATIONS) * 3

    def score(self, totals: Array) -> Array:
        counts = totals.reshape(*totals.shape[:-1], len(_ORDERS), len(_OPERATIONS), 3)
        precision, recall = ratio(counts[..., 0], counts[..., 1]), ratio(counts[..., 0], counts[..., 2])
        if self.average_first:
            precision, recall = precision.mean(axis=-2, keepdims=True), recall.mean(axis=-2, keepdims=True)
        scores = f_score(precision, recall)  # (..., orders, operations)
        if self.deletion_precision:
            scores[..., -1] = precision[..., -1]
        chosen = [_OPERATIONS.index(operation) for operation in self.operations]
        return 100 * scores[..., chosen].mean(axis=(-2, -1))

    def check_language(self, texts: Sequence[str]) -> None:
        check_tokeniser(self.name, self.tokeniser, texts)

    def _measure(self, output: str, source: str, references: tuple[str, ...]) -> Sequence[float]:
        tokens = _tokens(output, self.tokeniser, self.legacy)
        edits = _reference_edits(source, references, self.tokeniser, self.legacy)
        return [count for edit in edits for count in edit.compare(tokens)]

    def _settings(self) -> str:
        return (
            f"case:{'mixed' if self.legacy else 'lc'}|tok:{self.tokeniser}"
            f"|srctok:{'none' if self.legacy else self.tokeniser}|ops:{'+'.join(self.operations)}"
            f"|del:{'precision' if self.deletion_precision else 'f1'}"
            f"|avg:{'precision-recall' if self.average_first else 'f1'}|version:1"
        )


class _ReferenceEdits:
    """What the references of one example do to its source's n-grams of one order.

    An n-gram is kept to the degree of its mean count in the references, so that an example weighs the same however
    many references it has. An addition counts once, however many references make it.
    """

    def __init__(self, source: list[str], references: list[list[str]], order: int) -> None:
        self._order = order
        self._source = Counter(ngrams(source, order))
        pooled = Counter(chain.from_iterable(ngrams(reference, order) for reference in references))
        self._added: set[Ngram] = pooled.keys() - self._source.keys()
        self._kept = {ngram: min(count, pooled[ngram] / len(references)) for ngram, count in self._source.items()}
        self._source_total = self._source.total()
        self._kept_total = sum(self._kept.values())

    def compare(self, output: list[str]) -> tuple[float, ...]:
        """For adding, keeping and deleting: the counts of both, of the output, and of the references."""
        added = added_by_both = kept = 0
        kept_by_both = 0.0
        for ngram, count in Counter(ngrams(output, self._order)).items():
            if in_source := self._source.get(ngram):
                kept += min(count, in_source)
                kept_by_both += min(count, self._kept[ngram])
            else:
                added += 1
                added_by_both += ngram in self._added
        deleted = self._source_total - kept
        deleted_by_references = self._source_total - self._kept_total
        deleted_by_both = max(0.0, deleted_by_references - (kept - kept_by_both))
        return (
            *(added_by_both, added, len(self._added)),
            *(kept_by_both, kept, self._kept_total),
            *(deleted_by_both, deleted, deleted_by_references),
        )


@lru_cache(maxsize=512)
def _reference_edits(source: str, references: tuple[str, ...], tokeniser: str, legacy: bool) -> list[_ReferenceEdits]:
    source_tokens = source.split() if legacy else _tokens(source, tokeniser, legacy)
    reference_tokens = [_tokens(reference, tokeniser, legacy) for reference in references]
    return [_ReferenceEdits(source_tokens, reference_tokens, order) for order in _ORDERS]


def _tokens(text: str, tokeniser: str, legacy: bool) -> list[str]:
    return tokenise(text if legacy else text.lower(), tokeniser)
