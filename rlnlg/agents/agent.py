"""The interface between the training loop and an agent: a batch goes in, and gradients and figures come out."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from gymnasium.vector import VectorEnv
from torch import Tensor, nn

from rlnlg.agents.algorithms import Algorithm
from rlnlg.config import Config
from rlnlg.config.migration import upgraded_agent_state
from rlnlg.data.example import Example
from rlnlg.models.policy import Policy
from rlnlg.rewards.constraints import Constraint
from rlnlg.rewards.guard import Guard
from rlnlg.runtime.group import ALONE, Group

ABSTAINED = "/abstained"


@dataclass(frozen=True)
class Batch:
    """The examples of one training step, or a part of them."""

    step: int
    epoch: int
    """Passes over the training split that came before."""
    indices: Sequence[int]
    """Each example's position in the training split."""
    examples: Sequence[Example]

    @property
    def references(self) -> list[str]:
        """One reference for each example. Successive epochs take an example's references in turn."""
        pairs = zip(self.indices, self.examples, strict=True)
        return [example.references[(index + self.epoch) % len(example.references)] for index, example in pairs]

    def share(self, group: Group) -> Batch:
        """This worker's part of the batch."""
        return replace(self, indices=group.share(self.indices), examples=group.share(self.examples))

    def micro_batches(self, costs: Sequence[int], budget: int) -> Iterator[Batch]:
        """Splits the batch into the fewest parts, of about equal size, that keep within the budget once padded."""
        most = max(budget // max(costs, default=1), 1)
        count = -(-len(costs) // most)
        order = sorted(range(len(costs)), key=costs.__getitem__) if count > 1 else range(len(costs))
        for part in range(count):
            rows = order[part * len(costs) // count : (part + 1) * len(costs) // count]
            yield replace(self, indices=[self.indices[i] for i in rows], examples=[self.examples[i] for i in rows])


@dataclass(frozen=True)
class Feedback:
    """What judges an RL agent's samples: the environment that pays them, and the guard against degenerate text."""

    environment: Callable[[int], VectorEnv]
    """Gives a vector environment of the given size."""
    guard: Guard | None = None
    turns: int = 1
    """How many rewards take turns by step."""
    constraints: Sequence[tuple[Constraint, Callable[[int], VectorEnv]]] = ()
    """What RL may not make worse, each with the environment that measures it."""


class StepMetrics(dict[str, float]):
    """The figures that a step logs, summed over its micro-batches."""

    def add(self, name: str, amounts: Tensor, divisor: float = 1) -> None:
        self[name] = self.get(name, 0.0) + float(amounts.detach().sum()) / divisor

    def add_scored(self, name: str, values: Tensor, samples: int) -> None:
        """Adds to a mean over samples, of which a reward may have abstained on some by giving NaN."""
        abstained = values.isnan()
        self.add(name, values.masked_fill(abstained, 0), samples)
        if abstained.any():
            self.add(name + ABSTAINED, abstained, samples)


def without_abstentions(figures: dict[str, float]) -> dict[str, float]:
    """Makes each reward's mean one over the samples that it scored. If it scored none, it has no mean."""
    for key in [key for key in figures if key.endswith(ABSTAINED)]:
        name, scored = key.removesuffix(ABSTAINED), 1 - figures[key]
        mean = figures.pop(name)
        if scored > 1e-9:
            figures[name] = mean / scored
    return figures


def summed(shares: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """Adds up the figures of all workers."""
    figures = defaultdict[str, float](float)
    for share in shares:
        for name, value in share.items():
            figures[name] += value
    return {**figures, "tokens": round(figures["tokens"])}


class Agent(nn.Module):
    """Computes the gradients of a policy. Its own parameters and buffers are trained and saved beside the policy's."""

    reference: Policy | None = None
    """The policy before training, if the agent needs it."""

    def __init__(self, policy: Policy, config: Config, algorithm: Algorithm, feedback: Feedback) -> None:
        super().__init__()
        self.policy, self.config, self.algorithm, self.feedback = policy, config, algorithm, feedback
        self.batch_tokens = config.batch_tokens
        self.largest_divisible = 0
        """The padded tokens of the latest batch's largest micro-batch that has several sources."""

    def micro_batches(self, batch: Batch, costs: Sequence[int]) -> list[Batch]:
        """The batch in parts of at most `batch_tokens`, given what each of its examples costs."""
        parts = list(batch.micro_batches(costs, self.batch_tokens))
        most = max((len(part.examples) for part in parts), default=0)
        self.largest_divisible = most * max(costs) if most > 1 else 0
        return parts

    def updates(self, batch: Batch, group: Group = ALONE) -> Iterator[dict[str, float]]:
        """Yields the figures of each update on the batch, once its gradient is ready for the optimiser.

        Each worker adds the gradient of its own share. Losses are divided by the size of the whole batch, so the
        workers' gradients add up to the batch's.
        """
        raise NotImplementedError

    def statistics_state(self) -> dict[str, Tensor]:
        """The running statistics, which a step that fails part of the way may have changed."""
        return {name: value for name, value in self.state_dict().items() if value.numel() == 1}

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        """Loads a saved state. A statistic that an earlier version did not keep starts afresh."""
        saved = upgraded_agent_state(tensors)
        self.load_state_dict({name: saved.get(name, fresh) for name, fresh in self.state_dict().items()})
