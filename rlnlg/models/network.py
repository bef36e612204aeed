"""The interfaces for encoding, decoding and scoring, which the fast path and the general path both implement."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from torch import Tensor

from rlnlg.models.policy import Actions, Scores

Overrides = Callable[[], Mapping[Tensor, Tensor]]
"""Gives tensors to use in place of some of a model's parameters: a frozen copy, or matrices with LoRA merged in.

LoRA's own parameters are only ever overridden with zeros, so a network may skip an update that is overridden.
"""


class Decoder(Protocol):
    """Decodes a batch of outputs a token at a time. Each output is a row, and rows are grouped by source."""

    fixed_rows: bool
    """Whether dropping finished rows would cost more than it saves."""

    def step(self, tokens: Tensor) -> Tensor:
        """Feeds each row a token and gives the next logits (rows, vocabulary), which the caller may overwrite."""

    def keep(self, rows: Tensor) -> None:
        """Continues decoding with these rows only. They may repeat, and stay in the order of their sources."""


class Decodable(Protocol):
    """Encoded sources from which outputs can be decoded."""

    sources: int

    def decoder(self, samples: int, positions: int) -> Decoder:
        """Starts `samples` outputs for each source, with room for `positions` tokens in each."""


class Encoding(Decodable, Protocol):
    """Encoded sources from which outputs can be both decoded and scored."""

    def score(self, actions: Actions, temperature: float, eos_banned: Tensor, entropy: bool, states: bool) -> Scores:
        """Scores the actions in one teacher-forced pass.

        `eos_banned`, in the shape of the ids, marks where the end token is banned.
        """


class Network(Protocol):
    """A way to run a pretrained model on token ids."""

    def encode(self, sources: Sequence[Sequence[int]], dropout: bool) -> Encoding: ...
