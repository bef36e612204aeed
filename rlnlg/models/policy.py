"""The `Policy` protocol, through which agents, the training loop and evaluation use any model, and its types."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol, Self

import torch
from torch import Tensor, nn

from rlnlg.data.completion import Completion
from rlnlg.data.example import Example


@dataclass(frozen=True)
class Actions:
    """A group of outputs for each source, as ids on the CPU.

    Which ids the policy chose is told by their position, never by their value.
    """

    ids: Tensor  # (sources, samples, positions)
    forced: Tensor  # (sources, samples): how many leading positions were given, not chosen
    lengths: Tensor  # (sources, samples): where the padding starts
    cut_off: Tensor  # (sources, samples): stopped by the length limit
    excluded: Tensor | None = field(default=None, kw_only=True)
    """(sources, samples, positions, bytes): a bit for each token that NLPO's mask left out of the choice"""

    @property
    def mask(self) -> Tensor:
        """Where the policy acted, in the shape of `ids`."""
        positions = torch.arange(self.ids.shape[-1])
        return (positions >= self.forced[..., None]) & (positions < self.lengths[..., None])

    def columns(self, samples: slice) -> Actions:
        """These samples of each source."""
        return Actions(**{name: values[:, samples] for name, values in vars(self).items() if values is not None})

    def truncated(self, tokens: int) -> Self:
        """The same outputs, with at most so many actions each."""
        lengths = self.lengths.minimum(self.forced + tokens)
        return replace(self, ids=self.ids[..., : int(lengths.max())], lengths=lengths)


@dataclass(frozen=True)
class Sampling:
    """The settings of the distribution that outputs are both sampled from and scored under."""

    temperature: float = 1.0
    min_tokens: int = 0
    within: Any = None
    """Another policy's encoding of the sources. Tokens are then drawn from within its nucleus, as in NLPO."""


@dataclass(frozen=True)
class Scores:
    """A policy's values for each action, in the shape of `Actions.ids` and zero outside its mask."""

    log_probs: Tensor
    entropy: Tensor | None = None
    states: Tensor | None = None  # (sources, samples, positions, width): the state before each action, detached


class Policy(Protocol):
    """A model that can sample outputs, score them and be trained: all that agents, the loop and evaluation use.

    An action is a token, or for an extractor a sentence. What `encode` returns is opaque to its caller.
    """

    @property
    def device(self) -> torch.device:
        """The device that holds the weights and the scores."""

    @property
    def max_actions(self) -> int:
        """The most actions that one output can have."""

    @property
    def state_width(self) -> int:
        """The width of the hidden states that `score` can return, which a learned baseline reads."""

    def trainable(self) -> dict[str, nn.Parameter]:
        """The parameters that training updates, by name."""

    def source_size(self, example: Example) -> int:
        """What encoding the example costs, in tokens."""

    def is_cut(self, example: Example) -> bool:
        """Whether the source is truncated, so that its end goes unread."""

    def lost_characters(self, example: Example) -> int:
        """How many characters of the source the model has no token for."""

    def generation_size(self, example: Example) -> int:
        """The most that `generate` can spend on the example, in tokens."""

    def encode(self, examples: Sequence[Example], dropout: bool = False) -> Any:
        """Runs the encoder over the examples' sources.

        Sampling and scoring share the result, and gradients flow through it.
        """

    def sample(self, encoding: Any, noise: Tensor, sampling: Sampling, prefix: Actions | None = None) -> Actions:
        """Samples outputs for the encoded sources, from uniform noise of shape (sources, samples, max_actions).

        Negative noise takes the likeliest action. With a prefix, which has one row a source, every sample continues it.
        """

    def generate(self, examples: Sequence[Example]) -> list[Completion]:
        """Decodes the one output for each source that a user of the model gets, as by greedy or beam search."""

    def score(
        self, encoding: Any, actions: Actions, sampling: Sampling, *, entropy: bool = False, states: bool = False
    ) -> Scores:
        """Computes the log-probability of each action by teacher forcing, with gradients.

        On request it also gives the entropy of each action's distribution, and the hidden state before it.
        """

    def supervised_loss(self, encoding: Any, targets: Actions, step: int) -> Tensor:
        """The targets' cross-entropy plus any auxiliary losses of the model, summed over their tokens.

        `step` is the training step, for losses that follow a schedule.
        """

    def targets(self, examples: Sequence[Example], references: Sequence[str]) -> Actions:
        """Turns one reference for each example into the actions that would write it."""

    def texts(self, examples: Sequence[Example], actions: Actions) -> list[Completion]:
        """Turns actions into output texts: all of the first source's samples, then the second's, and so on."""

    def frozen(self, weights: Mapping[str, Tensor] | None = None) -> Policy:
        """A policy that updates leave alone: this one as it is before training, or with these `trainable` weights."""

    def save(self, folder: Path) -> None:
        """Writes the model into a checkpoint's folder, from which it can be loaded or restored."""

    def restore(self, folder: Path) -> None:
        """Loads the trainable weights back from a folder that `save` wrote."""


class PolicyWrapper:
    """A policy that passes every call on to an inner one. A subclass overrides the methods that it changes."""

    def __init__(self, inner: Policy) -> None:
        self.inner = inner

    @property
    def device(self) -> torch.device:
        return self.inner.device

    @property
    def max_actions(self) -> int:
        return self.inner.max_actions

    @property
    def state_width(self) -> int:
        return self.inner.state_width

    def trainable(self) -> dict[str, nn.Parameter]:
        return self.inner.trainable()

    def source_size(self, example: Example) -> int:
        return self.inner.source_size(example)

    def is_cut(self, example: Example) -> bool:
        return self.inner.is_cut(example)

    def lost_characters(self, example: Example) -> int:
        return self.inner.lost_characters(example)

    def generation_size(self, example: Example) -> int:
        return self.inner.generation_size(example)

    def encode(self, examples: Sequence[Example], dropout: bool = False) -> Any:
        return self.inner.encode(examples, dropout)

    def sample(self, encoding: Any, noise: Tensor, sampling: Sampling, prefix: Actions | None = None) -> Actions:
        return self.inner.sample(encoding, noise, sampling, prefix)

    def generate(self, examples: Sequence[Example]) -> list[Completion]:
        return self.inner.generate(examples)

    def score(
        self, encoding: Any, actions: Actions, sampling: Sampling, *, entropy: bool = False, states: bool = False
    ) -> Scores:
        return self.inner.score(encoding, actions, sampling, entropy=entropy, states=states)

    def supervised_loss(self, encoding: Any, targets: Actions, step: int) -> Tensor:
        return self.inner.supervised_loss(encoding, targets, step)

    def targets(self, examples: Sequence[Example], references: Sequence[str]) -> Actions:
        return self.inner.targets(examples, references)

    def texts(self, examples: Sequence[Example], actions: Actions) -> list[Completion]:
        return self.inner.texts(examples, actions)

    def frozen(self, weights: Mapping[str, Tensor] | None = None) -> Policy:
        """The inner policy's reference, unwrapped. A subclass that changes what is scored must wrap it again."""
        return self.inner.frozen(weights)

    def save(self, folder: Path) -> None:
        self.inner.save(folder)

    def restore(self, folder: Path) -> None:
        self.inner.restore(folder)


def unwrapped(policy: Policy) -> Policy:
    """The policy inside any wrappers."""
    return unwrapped(policy.inner) if isinstance(policy, PolicyWrapper) else policy
