"""An encoder-decoder's decoding step with fixed shapes, which a CUDA graph or `torch.compile` can take."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from rlnlg.models.fast.kv_cache import CrossAttentionCache
from rlnlg.models.fast.transformer import Transformer

ALIGNMENT = 16
"""Fused attention copies a bias whose rows are not a multiple of this long."""


class EncoderDecoderStep:
    """Attends over the whole cache, with later positions masked."""

    def __init__(
        self, transformer: Transformer, cross_cache: CrossAttentionCache, samples: int, positions: int, compiled: bool
    ) -> None:
        like = cross_cache.layers[0][0]
        sources, heads, _, head_width = like.shape
        positions += -positions % ALIGNMENT
        self.transformer, self.cross_cache = transformer, cross_cache
        # Each layer's keys and values: (rows, positions, 2, heads, head width)
        self.cache = like.new_zeros(len(cross_cache.layers), sources * samples, positions, 2, heads, head_width)
        self.bias = transformer.decoder.causal_bias(positions, like)
        self.function = compiled_step() if compiled else static_step

    def logits(self, tokens: Tensor, position: Tensor) -> Tensor:
        return self.function(self.transformer, self.cross_cache, self.cache, self.bias, tokens, position)

    def reorder(self, parents: Tensor, filled: int) -> None:
        self.cache[:, :, :filled] = self.cache[:, parents, :filled]


def static_step(
    transformer: Transformer,
    cross_cache: CrossAttentionCache,
    cache: Tensor,
    bias: Tensor,
    tokens: Tensor,
    position: Tensor,
) -> Tensor:
    """Feeds each row a token, and gives the next logits."""
    stack = transformer.decoder
    bias = bias.index_select(2, position)

    def attend(layer: int, projected: Tensor) -> Tensor:
        parts = projected.view(len(tokens), 1, 3, stack.heads, -1)
        keys, values = cache[layer].index_copy_(1, position, parts[:, :, 1:]).permute(2, 0, 3, 1, 4)
        return stack.attention(parts[:, :, 0].transpose(1, 2), keys, values, bias)[:, 0]

    def cross_attend(layer: int, projected: Tensor) -> Tensor:
        return cross_cache.attend(stack, layer, projected.unflatten(0, (cross_cache.sources, -1))).flatten(0, 1)

    return transformer.logits(tokens, position, attend, cross_attend)


@cache
def compiled_step() -> Callable[..., Tensor]:
    """`static_step` under `torch.compile`, which is set up only when first needed."""
    return torch.compile(static_step)
