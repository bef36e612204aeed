"""The maximum-likelihood agent: cross-entropy on a reference, averaged over the batch's tokens."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor

from rlnlg.agents.agent import Agent, Batch, StepMetrics, summed
from rlnlg.models.policy import Policy
from rlnlg.runtime.group import ALONE, Group


def reference_loss(policy: Policy, encoding: Any, batch: Batch) -> Tensor:
    """The policy's supervised loss on the batch's references, summed over their tokens."""
    return policy.supervised_loss(encoding, policy.targets(batch.examples, batch.references), batch.step)


class Mle(Agent):
    """Trains on the references alone. It never samples, and uses no reward."""

    def updates(self, batch: Batch, group: Group = ALONE) -> Iterator[dict[str, float]]:
        share = batch.share(group)
        lengths = group.gather(lambda: self._reference_lengths(share))
        tokens = sum(map(sum, lengths))
        yield summed(group.gather(lambda: self._backpropagate(share, lengths[group.rank], tokens, group)))

    def _reference_lengths(self, batch: Batch) -> list[int]:
        return self.policy.targets(batch.examples, batch.references).mask.sum((1, 2)).tolist() if batch.examples else []

    def _backpropagate(self, batch: Batch, lengths: list[int], tokens: int, group: Group) -> StepMetrics:
        policy = self.policy
        figures = StepMetrics(loss=0.0, tokens=sum(lengths))
        costs = [policy.source_size(example) + length for example, length in zip(batch.examples, lengths, strict=True)]
        for part in self.micro_batches(batch, costs):
            loss = reference_loss(policy, policy.encode(part.examples, self.config.dropout), part) / tokens
            group.backward(loss)
            figures.add("loss", loss)
        return figures
