"""Wraps a policy for its task: linearises records, restores delexicalised values, and may rerank or plan."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from rlnlg.config import Generation
from rlnlg.data.completion import Completion
from rlnlg.data.example import Example
from rlnlg.models.policy import Actions, Policy, PolicyWrapper
from rlnlg.models.structured.linearise import LINEARISED_TASKS, linearised_example, placeholders_of
from rlnlg.models.structured.planner import Planner
from rlnlg.models.structured.realiser import PlannedPolicy
from rlnlg.models.structured.reranker import reranked


def wrap_for_task(policy: Policy, settings: Generation, planner: Planner | None = None) -> Policy:
    """Puts around a policy the wrappers that its task needs: for records or mentions, and for plans."""
    if settings.task in LINEARISED_TASKS:
        policy = StructuredPolicy(policy, settings)
    return PlannedPolicy(policy, planner) if planner else policy


class StructuredPolicy(PolicyWrapper):
    """Linearises each source for the inner policy, and restores the delexicalised values in its outputs.

    Rewards, the guard and the user see only the original sources and the restored outputs.
    """

    def __init__(self, inner: Policy, settings: Generation) -> None:
        super().__init__(inner)
        self.settings = settings

    def _linearised(self, examples: Sequence[Example]) -> list[Example]:
        return [linearised_example(replace(example, references=()), self.settings) for example in examples]

    def _restored(self, examples: Sequence[Example], outputs: Sequence[Completion]) -> list[Completion]:
        """The outputs, which are in equal groups for each example, with their values in place of placeholders."""
        masks = [
            placeholders_of(example, self.settings)
            for example in examples
            for _ in range(len(outputs) // len(examples))
        ]
        pairs = zip(masks, outputs, strict=True)
        return [Completion(mask.restore(output), output.ids, output.cut_off) for mask, output in pairs]

    def source_size(self, example: Example) -> int:
        return self.inner.source_size(*self._linearised([example]))

    def is_cut(self, example: Example) -> bool:
        return self.inner.is_cut(*self._linearised([example]))

    def lost_characters(self, example: Example) -> int:
        return self.inner.lost_characters(*self._linearised([example]))

    def generation_size(self, example: Example) -> int:
        return self.inner.generation_size(*self._linearised([example])) * (1 + self.settings.overgenerate)

    def encode(self, examples: Sequence[Example], dropout: bool = False) -> Any:
        return self.inner.encode(self._linearised(examples), dropout)

    def generate(self, examples: Sequence[Example]) -> list[Completion]:
        if self.settings.overgenerate and self.settings.task == "data-to-text":
            return reranked(self, examples, self.settings)
        return self._restored(examples, self.inner.generate(self._linearised(examples)))

    def targets(self, examples: Sequence[Example], references: Sequence[str]) -> Actions:
        hidden = [
            placeholders_of(row, self.settings).hide(text) for row, text in zip(examples, references, strict=True)
        ]
        return self.inner.targets(self._linearised(examples), hidden)

    def texts(self, examples: Sequence[Example], actions: Actions) -> list[Completion]:
        return self._restored(examples, self.inner.texts(self._linearised(examples), actions))

    def frozen(self, weights: Mapping[str, Tensor] | None = None) -> Policy:
        return StructuredPolicy(self.inner.frozen(weights), self.settings)
