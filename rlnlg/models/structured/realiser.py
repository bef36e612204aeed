"""Realising a text plan a sentence at a time, and making the training rows that teach a model to do so."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from torch import Tensor

from rlnlg.data.completion import Completion
from rlnlg.data.example import Example
from rlnlg.errors import UserError
from rlnlg.models.policy import Policy, PolicyWrapper
from rlnlg.models.structured.planner import Planner
from rlnlg.models.structured.plans import followed_plan, sentence_sources, triples_of


class PlannedPolicy(PolicyWrapper):
    """Plans each record's sentences, and has the inner policy write each sentence alone.

    Only `generate` plans. Training sees the rows of single sentences that `learn_plans` gives.
    """

    def __init__(self, inner: Policy, planner: Planner) -> None:
        super().__init__(inner)
        self.planner = planner

    def _sentences(self, example: Example) -> list[Example]:
        return [replace(example, source=source) for source in sentence_sources(*self.planner.plan(example))]

    def is_cut(self, example: Example) -> bool:
        return self.inner.is_cut(example) and any(map(self.inner.is_cut, self._sentences(example)))

    def generation_size(self, example: Example) -> int:
        return sum(map(self.inner.generation_size, self._sentences(example)))

    def generate(self, examples: Sequence[Example]) -> list[Completion]:
        groups = [self._sentences(example) for example in examples]
        sentences = iter(self.inner.generate([row for group in groups for row in group]))
        return [_joined(list(islice(sentences, len(group)))) for group in groups]

    def frozen(self, weights: Mapping[str, Tensor] | None = None) -> Policy:
        return PlannedPolicy(self.inner.frozen(weights), self.planner)

    def save(self, folder: Path) -> None:
        self.inner.save(folder)
        self.planner.save(folder)


def _joined(sentences: Sequence[Completion]) -> Completion:
    ids = [token for sentence in sentences for token in sentence.ids]
    return Completion(" ".join(sentences), ids, any(sentence.cut_off for sentence in sentences))


def learn_plans(examples: Sequence[Example], earlier: Planner) -> tuple[Planner, list[Example]]:
    """Fits a planner to the references, and makes a training row for each distinct plan of a sentence.

    An earlier planner that has counts is kept. A sentence that leaves an entity to a pronoun is not learnt from, since
    the realiser sees nothing before it.
    """
    followed = []
    for example in examples:
        facts = triples_of(example)
        for reference in example.references:
            if plan_and_sentences := followed_plan(facts, reference):
                followed.append((example, facts, *plan_and_sentences))
    planner = earlier if earlier.counts else Planner.fit((facts, plan) for _, facts, plan, _ in followed)
    rows: dict[str, tuple[Example, list[str]]] = {}  # for each source, its first example and its references
    for example, facts, plan, sentences in followed:
        for source, sentence in zip(sentence_sources(facts, plan), sentences, strict=True):
            if sentence:
                _, references = rows.setdefault(source, (example, []))
                references.append(sentence)
    for example in examples:
        if not example.references:
            for source in sentence_sources(*planner.plan(example)):
                rows.setdefault(source, (example, []))
    if not rows:
        raise UserError("plan: no training reference names all of its triples' entities, so none shows a plan")
    return planner, [replace(row, source=source, references=tuple(texts)) for source, (row, texts) in rows.items()]
