"""Builds the fast path's Transformer from the modules of each supported model family.

Parity tests hold each family to transformers' own forward pass.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from rlnlg.models.fast.norm import rms_norm
from rlnlg.models.fast.transformer import Block, Dropout, Function, Layer, Linear, Stack, Transformer
from rlnlg.models.lora import LowRank, NewRows, is_transposed, low_rank_of, new_rows_of


@dataclass(frozen=True)
class WeightReader:
    """Reads a model's parameters, or their overrides, into the fast path's layers.

    Matrices are cast to `dtype` here, once for a whole rollout and its update.
    """

    overrides: Mapping[Tensor, Tensor]
    dtype: torch.dtype
    cast: dict[Tensor, Tensor] = field(default_factory=dict)

    def __call__(self, parameter: Tensor) -> Tensor:
        return self.overrides.get(parameter, parameter)

    def linear(self, *modules: Any) -> Linear:
        """Fuses linear layers that read the same input into one."""
        bias = None if modules[0].bias is None else self._joined([module.bias for module in modules])
        weight = self._joined([module.weight for module in modules])
        return Linear(weight.T if is_transposed(modules[0]) else weight, bias, self._low_rank(modules))

    def head(self, module: Any) -> Linear:
        """The projection to the vocabulary, with LoRA's rows for added tokens."""
        added = self._new_rows(module)
        return replace(self.linear(module), adapter=added and replace(added, rows=added.rows.to(self.dtype)))

    def embedding(self, module: Any) -> Function:
        """The lookup from token ids to embeddings, with LoRA's rows for added tokens. It stays in full precision."""
        lookup = partial(F.embedding, weight=self(module.weight), padding_idx=module.padding_idx)
        added = self._new_rows(module)
        return lookup if added is None else lambda ids: lookup(ids) + added.embed(ids)

    def _low_rank(self, modules: Sequence[Any]) -> LowRank | None:
        """The layers' LoRA updates as one: their down matrices stacked, and their up matrices on a diagonal."""
        updates = [update for update in map(low_rank_of, modules) if update and update.up not in self.overrides]
        if not updates:
            return None
        down = self._joined([update.down for update in updates])
        up = torch.block_diag(*(update.up for update in updates))
        return LowRank(down, up.to(self.dtype))

    def _new_rows(self, module: Any) -> NewRows | None:
        added = new_rows_of(module)
        return added if added and added.rows not in self.overrides else None

    def _joined(self, parameters: list[Tensor]) -> Tensor:
        if len(parameters) > 1:
            return torch.cat([self(parameter).to(self.dtype) for parameter in parameters])
        if parameters[0] not in self.cast:
            self.cast[parameters[0]] = self(parameters[0]).to(self.dtype)
        return self.cast[parameters[0]]


def _identity(values: Tensor) -> Tensor:
    return values


def _t5(model: Any, weights: WeightReader) -> Transformer:
    config = model.config
    rate = config.dropout_rate
    return Transformer(
        encoder=_t5_stack(model.encoder, weights),
        decoder=_t5_stack(model.decoder, weights),
        head=weights.head(model.lm_head),
        head_scale=config.d_model**-0.5 if config.model_type == "t5" and config.scale_decoder_outputs else 1.0,
        dropout=Dropout(rate, rate, rate, rate),
    )


def _t5_stack(stack: Any, weights: WeightReader) -> Stack:
    config = stack.config
    linear = weights.linear

    def norm(module: Any) -> Function:
        return partial(rms_norm, weight=weights(module.weight), eps=config.layer_norm_epsilon)

    def layer(sublayers: Any) -> Layer:
        """The sublayers are self-attention, then cross-attention in a decoder, then the feed-forward network."""
        self_attention = sublayers[0].SelfAttention
        dense = sublayers[-1].DenseReluDense
        up = linear(dense.wi_0, dense.wi_1) if config.is_gated_act else linear(dense.wi)
        projections = linear(self_attention.q, self_attention.k, self_attention.v)
        attention = Block(norm(sublayers[0].layer_norm), projections, linear(self_attention.o))
        feed_forward = Block(norm(sublayers[-1].layer_norm), up, linear(dense.wo))
        if not config.is_decoder:
            return Layer(attention, feed_forward)
        cross = sublayers[1].EncDecAttention
        cross_attention = Block(norm(sublayers[1].layer_norm), linear(cross.q), linear(cross.o))
        return Layer(attention, feed_forward, cross_attention, linear(cross.k, cross.v))

    first_attention = stack.block[0].layer[0].SelfAttention
    table = weights(first_attention.relative_attention_bias.weight)
    embed_tokens = weights.embedding(stack.embed_tokens)

    def position_bias(length: int) -> Tensor:
        distances = torch.arange(1 - length, length, device=table.device)
        buckets = first_attention._relative_position_bucket(
            distances, not config.is_decoder, len(table), config.relative_attention_max_distance
        )
        by_distance = F.embedding(buckets, table).T.contiguous()  # (heads, 2 * length - 1)
        return by_distance.unfold(1, length, 1).flip(1).to(weights.dtype).contiguous()[None]

    act = stack.block[0].layer[-1].DenseReluDense.act
    act = partial(F.gelu, approximate="tanh") if config.dense_act_fn == "gelu_new" else act

    def gated(inner: Tensor) -> Tensor:
        gate, value = inner.chunk(2, dim=-1)
        return act(gate.contiguous()) * value

    return Stack(
        embed=lambda ids, _: embed_tokens(ids),
        layers=[layer(block.layer) for block in stack.block],
        final_norm=norm(stack.final_layer_norm),
        position_bias=position_bias,
        heads=config.num_heads,
        attention_scale=1.0,
        activation=gated if config.is_gated_act else act,
        norm_first=True,
    )


def _bart(model: Any, weights: WeightReader, norm_first: bool) -> Transformer:
    config = model.config
    bias = model.final_logits_bias[0]
    return Transformer(
        encoder=_bart_stack(model.model.encoder, weights, norm_first),
        decoder=_bart_stack(model.model.decoder, weights, norm_first),
        head=replace(weights.head(model.lm_head), bias=bias.to(weights.dtype)),
        head_scale=1.0,
        dropout=Dropout(config.dropout, config.attention_dropout, config.activation_dropout),
    )


def _bart_stack(stack: Any, weights: WeightReader, norm_first: bool) -> Stack:
    config = stack.config
    linear = weights.linear

    def norm(module: Any) -> Function:
        if module is None:
            return _identity
        scale, shift = weights(module.weight), weights(module.bias)
        return partial(F.layer_norm, normalized_shape=scale.shape, weight=scale, bias=shift, eps=module.eps)

    def layer(module: Any) -> Layer:
        self_attention = module.self_attn
        projections = linear(self_attention.q_proj, self_attention.k_proj, self_attention.v_proj)
        attention = Block(norm(module.self_attn_layer_norm), projections, linear(self_attention.out_proj))
        feed_forward = Block(norm(module.final_layer_norm), linear(module.fc1), linear(module.fc2))
        if not hasattr(module, "encoder_attn"):
            return Layer(attention, feed_forward)
        cross = module.encoder_attn
        cross_attention = Block(norm(module.encoder_attn_layer_norm), linear(cross.q_proj), linear(cross.out_proj))
        return Layer(attention, feed_forward, cross_attention, linear(cross.k_proj, cross.v_proj))

    embed_tokens = weights.embedding(stack.embed_tokens)
    position_table = weights(stack.embed_positions.weight)
    scale = config.d_model**0.5 if config.scale_embedding else 1.0
    offset = getattr(stack.embed_positions, "offset", 0)
    embedding_norm = norm(getattr(stack, "layernorm_embedding", None))

    def embed(ids: Tensor, positions: Tensor) -> Tensor:
        return embedding_norm(embed_tokens(ids) * scale + F.embedding(positions + offset, position_table))

    first = stack.layers[0]
    return Stack(
        embed=embed,
        layers=[layer(module) for module in stack.layers],
        final_norm=norm(getattr(stack, "layer_norm", None)),
        position_bias=None,
        heads=first.self_attn.num_heads,
        attention_scale=first.self_attn.scaling,
        activation=first.activation_fn,
        norm_first=norm_first,
    )


FAMILIES: dict[str, Callable[[Any, WeightReader], Transformer]] = {
    "t5": _t5,
    "mt5": _t5,
    "bart": partial(_bart, norm_first=False),
    "marian": partial(_bart, norm_first=False),
    "mbart": partial(_bart, norm_first=True),
    "pegasus": partial(_bart, norm_first=True),
}
"""The builder for each `model_type` that has a fast path."""
