"""PARENT (Dhingra et al., 2019): n-gram precision and recall against a reference and its record together."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from rlnlg.data.words import tokens
from rlnlg.metrics.counting import Ngram, RatioMetric, ngrams
from rlnlg.metrics.slots import record_of
from rlnlg.metrics.subsequence import SubsequenceMatcher

ORDERS = range(1, 5)
SMOOTHING = 1e-5
TABLE_WEIGHT = 0.5


@dataclass(frozen=True)
class Parent(RatioMetric):
    """PARENT with the word-overlap model of entailment. Statistics: the F-score against the best reference, and 1."""

    needs_sources = True
    name: str

    def _measure(self, output: str, source: str, references: tuple[str, ...]) -> Sequence[float]:
        values = [tokens(f"{fact.subject} {fact.value}") for fact in record_of(source, self.name).facts]
        table_tokens = {token for value in values for token in value}
        output_tokens = tokens(output)
        shares = [SubsequenceMatcher([value]).length(output_tokens) / len(value) for value in values if value]
        table_recall = (sum(shares) / len(shares) or SMOOTHING) if shares else 1.0
        scores = [_f_score(output_tokens, tokens(reference), table_tokens, table_recall) for reference in references]
        return max(scores), 1

    def _settings(self) -> str:
        return f"case:lower|entailment:overlap|lambda:{TABLE_WEIGHT}"


def _f_score(output: Sequence[str], reference: Sequence[str], table_tokens: set[str], table_recall: float) -> float:
    def entailed(ngram: Ngram) -> float:
        return sum(token in table_tokens for token in ngram) / len(ngram)

    precisions, recalls = [], []
    for order in ORDERS:
        in_output = Counter(ngrams(output, order))
        in_reference = Counter(ngrams(reference, order))
        shared = in_output & in_reference
        correct = sum(shared[ngram] + (count - shared[ngram]) * entailed(ngram) for ngram, count in in_output.items())
        recalled = sum(count * entailed(ngram) for ngram, count in shared.items())
        recallable = sum(count * entailed(ngram) for ngram, count in in_reference.items())
        floor = SMOOTHING if order > 1 else 0.0
        precisions.append(correct / max(in_output.total(), 1) or floor)
        recalls.append((recalled / recallable if recallable else 1.0) or floor)
    precision = math.prod(precisions) ** (1 / len(ORDERS))
    reference_recall = math.prod(recalls) ** (1 / len(ORDERS))
    recall = (reference_recall or SMOOTHING) ** (1 - TABLE_WEIGHT) * table_recall**TABLE_WEIGHT
    return 2 * precision * recall / (precision + recall)
