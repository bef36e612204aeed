"""The fast path's Transformer, which covers both the T5 and the BART families.

Tokens are the rows of a matrix, and the caller supplies attention, so the same layers serve scoring and decoding.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from rlnlg.models.dropout import drop
from rlnlg.models.lora import LowRank, NewRows
from rlnlg.runtime.hardware import can_prepack, least_matmul_rows
from rlnlg.runtime.matmul import linear

Function = Callable[[Tensor], Tensor]
Attend = Callable[[int, Tensor], Tensor]
"""Attention, as the caller supplies it: (layer index, projected tokens) -> each token's output"""


@dataclass(frozen=True)
class Prepacking:
    """Lays matrices out as oneDNN needs them for products with about so many rows."""

    rows: int
    kept: dict[Any, Tensor] | None = None
    """Layouts to use again, for matrices that never change. Those for other numbers of rows are dropped."""

    def __call__(self, weight: Tensor, least_rows: int) -> Tensor:
        kept = {} if self.kept is None else self.kept
        if kept and next(iter(kept))[0] != self.rows:
            kept.clear()
        if (key := (self.rows, weight.data_ptr(), weight.shape)) not in kept:
            rows = max(self.rows, least_rows)
            kept[key] = torch.ops.mkldnn._reorder_linear_weight(weight.detach().contiguous(), rows)
        return kept[key]


@dataclass(frozen=True)
class Linear:
    """A linear layer that computes in its weight's precision, with any LoRA update kept apart from the weight."""

    weight: Tensor
    bias: Tensor | None
    adapter: LowRank | NewRows | None

    def __call__(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(self.weight.dtype)
        outputs = self._product(inputs)
        return outputs if self.adapter is None else self.adapter.add_to(outputs, inputs)

    def _product(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight, self.bias)

    def prepacked(self, layout: Prepacking) -> Linear:
        """The same layer, laid out for repeated products, and without gradients."""
        least_rows = least_matmul_rows(self.weight.dtype)
        padded = self.weight.new_zeros(least_rows, self.weight.shape[1])
        return PrepackedLinear(layout(self.weight, least_rows), self.bias, self.adapter, padded)


@dataclass(frozen=True)
class PrepackedLinear(Linear):
    """A linear layer with its weight in oneDNN's layout, into which it would otherwise be copied for every token."""

    padded: Tensor
    """A buffer that pads small inputs to a number of rows that multiplies faster."""

    def _product(self, inputs: Tensor) -> Tensor:
        rows = len(inputs)
        if rows < len(self.padded):
            self.padded[:rows] = inputs
            inputs = self.padded
        return torch.ops.mkldnn._linear_pointwise(inputs, self.weight, self.bias, "none", [], "")[:rows]


@dataclass(frozen=True)
class Block:
    """A residual branch: norm, projection, attention or an activation, projection back."""

    norm: Function
    up: Linear
    down: Linear

    def prepacked(self, layout: Prepacking) -> Block:
        return Block(self.norm, self.up.prepacked(layout), self.down.prepacked(layout))


@dataclass(frozen=True)
class Layer:
    """One layer of an encoder or, with its cross-attention, of a decoder."""

    attention: Block  # up gives queries, keys and values
    feed_forward: Block
    cross_attention: Block | None = None  # up gives queries
    source_kv: Linear | None = None  # gives the source's keys and values

    def prepacked(self, layout: Prepacking) -> Layer:
        cross_attention = self.cross_attention and self.cross_attention.prepacked(layout)
        return Layer(self.attention.prepacked(layout), self.feed_forward.prepacked(layout), cross_attention)


@dataclass(frozen=True)
class Dropout:
    """The rates of dropout at each place in a stack. The default is none."""

    residual: float = 0.0
    attention: float = 0.0
    activation: float = 0.0
    output: float = 0.0


@dataclass(frozen=True)
class Stack:
    """An encoder or a decoder: embeddings, layers and a final norm."""

    embed: Callable[[Tensor, Tensor], Tensor]  # (ids, positions) -> tokens
    layers: list[Layer]
    final_norm: Function
    position_bias: Callable[[int], Tensor] | None  # length -> (1, heads, length, length)
    heads: int
    attention_scale: float
    activation: Function
    norm_first: bool

    def __call__(
        self,
        ids: Tensor,
        positions: Tensor,
        attend: Attend,
        cross_attend: Attend | None,
        dropout: Dropout,
        checkpointed: bool = False,
    ) -> Tensor:
        """Runs every layer: ids and positions (tokens,) -> hidden states (tokens, width)

        If `checkpointed`, each layer keeps only its input, and runs again in the backward pass.
        """

        def activate(_: int, inner: Tensor) -> Tensor:
            return drop(self.activation(inner), dropout.activation)

        def run_layer(index: int, hidden: Tensor) -> Tensor:
            layer = self.layers[index]
            branches = (layer.attention, attend), (layer.cross_attention, cross_attend), (layer.feed_forward, activate)
            for block, mix in branches:
                if block is None or mix is None:
                    continue
                branch = block.norm(hidden) if self.norm_first else hidden
                branch = block.up(branch)
                branch = mix(index, branch)
                branch = block.down(branch)
                hidden = hidden + drop(branch, dropout.residual)
                if not self.norm_first:
                    hidden = block.norm(hidden)
            return hidden

        run = partial(checkpoint, run_layer, use_reentrant=False) if checkpointed else run_layer
        hidden = drop(self.embed(ids, positions), dropout.residual)  # stays in full precision
        for index in range(len(self.layers)):
            hidden = run(index, hidden)
        return drop(self.final_norm(hidden), dropout.output)

    def split_heads(self, grid: Tensor, parts: int) -> tuple[Tensor, ...]:
        """Splits a fused projection: (rows, length, parts * width) -> each as (rows, heads, length, head width)"""
        return tuple(part.transpose(1, 2) for part in grid.unflatten(-1, (parts, self.heads, -1)).unbind(2))

    def attention(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, dropout: float = 0.0) -> Tensor:
        return attention(query, key, value, bias, self.attention_scale, dropout)

    def causal_bias(self, length: int, like: Tensor) -> Tensor:
        """The mask of later positions plus any position bias, to add to attention's scores."""
        future = like.new_full((1, 1, length, length), -torch.inf).triu(1)
        return future if self.position_bias is None else (self.position_bias(length) + future).contiguous()


@dataclass(frozen=True)
class Transformer:
    """An encoder-decoder with its output head."""

    encoder: Stack
    decoder: Stack
    head: Linear
    head_scale: float
    dropout: Dropout

    def logits(self, tokens: Tensor, positions: Tensor, attend: Attend, cross_attend: Attend) -> Tensor:
        """Runs the decoder and the head, without dropout."""
        return self.head(self.decoder(tokens, positions, attend, cross_attend, Dropout()) * self.head_scale)

    def for_decoding(self, layout: Prepacking) -> Transformer:
        """The same model, laid out for many products with few rows, and without gradients."""
        if not can_prepack(self.head.weight):
            return self
        decoder = replace(self.decoder, layers=[layer.prepacked(layout) for layer in self.decoder.layers])
        return replace(self, decoder=decoder, head=self.head.prepacked(layout))


def attention(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, scale: float, dropout: float, rounds: bool = True
) -> Tensor:
    """Scaled dot-product attention: (rows, heads, length, head width) each -> (rows, length, width)

    Unless it `rounds`, the scores of bf16 inputs are kept in fp32.
    """
    is_trained = torch.is_grad_enabled() and query.requires_grad
    trains_bias = is_trained and bias is not None and bias.requires_grad
    if query.is_cpu and (dropout or trains_bias or (is_trained and query.dtype == torch.bfloat16)):
        # The CPU's fused kernel takes no dropout or trained bias, and its bf16 gradient is slower than this.
        if query.dtype == torch.bfloat16 and not rounds:
            query, key = query.float(), key.float()
        if scale != 1:
            query = query * scale
        scores = query @ key.mT
        if bias is not None:
            scores.add_(bias)
        attended = drop(scores.softmax(-1).to(value.dtype), dropout) @ value
    else:
        attended = F.scaled_dot_product_attention(query, key, value, bias, dropout, scale=scale)
    return attended.transpose(1, 2).flatten(2)
