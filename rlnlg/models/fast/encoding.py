"""The fast path's encoder and teacher-forced scoring. Each source is encoded once, and padding is left out."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from rlnlg.models.decoding import OutputFormat
from rlnlg.models.fast.cuda_graph import StaticDecoder
from rlnlg.models.fast.families import FAMILIES, WeightReader
from rlnlg.models.fast.kv_cache import CrossAttentionCache, FastDecoder
from rlnlg.models.fast.packing import Packing
from rlnlg.models.fast.scoring import PackedScoring
from rlnlg.models.fast.static_step import EncoderDecoderStep
from rlnlg.models.fast.transformer import Dropout, Prepacking, Transformer
from rlnlg.models.network import Decoder, Overrides

ENCODED_AT_ONCE = 1000
"""Tokens that a CPU encodes at a time when it needs no gradients, so that they stay in its cache."""


class FastNetwork:
    """Runs a T5 or BART model on the fast path.

    The weights are read and cast again for each encoding, to follow training, or only once if `frozen`.
    """

    prepacked: dict[Any, Tensor] | None = None
    """Where to keep the weights in the layout of decoding, if they never change."""

    def __init__(
        self,
        model: Any,
        overrides: Overrides,
        output_format: OutputFormat,
        dtype: torch.dtype,
        frozen: bool,
        compiled: bool,
        checkpointed: bool,
    ) -> None:
        self.model = model
        self.overrides = overrides
        self.output_format = output_format
        self.dtype = dtype
        self.compiled = compiled
        self.checkpointed = checkpointed
        self.frozen_transformer = self._read_weights() if frozen else None

    def _read_weights(self) -> Transformer:
        build = FAMILIES[self.model.config.model_type]
        return build(self.model, WeightReader(self.overrides(), self.dtype))

    def encode(self, sources: Sequence[Sequence[int]], dropout: bool) -> FastEncoding:
        transformer = self.frozen_transformer or self._read_weights()
        return FastEncoding(self, transformer, sources, transformer.dropout if dropout else Dropout())


class FastEncoding(PackedScoring):
    """Encoded sources as cross-attention keys and values, which all the samples of a source share."""

    def __init__(
        self, network: FastNetwork, transformer: Transformer, sources: Sequence[Sequence[int]], dropout: Dropout
    ) -> None:
        super().__init__(transformer.head, transformer.head_scale, network.output_format)
        self.network = network
        self.transformer = transformer
        self.sources = len(sources)
        self.dropout = dropout
        self.checkpointed = network.checkpointed and torch.is_grad_enabled()
        like = transformer.head.weight  # for its device and precision
        packing, padding = self._layout(sources)
        size = max(ENCODED_AT_ONCE // packing.width, 1)
        if like.is_cpu and not torch.is_grad_enabled() and size < len(sources):
            parts = [sources[start : start + size] for start in range(0, len(sources), size)]
            states = [self._encode(part, *self._layout(part))[: sum(map(len, part))] for part in parts]
            encoded = packing.extend(torch.cat(states))
        else:
            encoded = self._encode(sources, packing, padding)
        projections = (layer.source_kv(encoded) for layer in transformer.decoder.layers if layer.source_kv)
        keys_and_values = [transformer.decoder.split_heads(packing.pad(projected), 2) for projected in projections]
        self.cross_cache = CrossAttentionCache(keys_and_values, padding)

    def _layout(self, sources: Sequence[Sequence[int]]) -> tuple[Packing, Tensor | None]:
        """The sources' packing, and the bias (sources, 1, 1, length) that hides any padding from attention."""
        like = self.head.weight
        packing = Packing(torch.tensor([len(source) for source in sources]), like.device, self.rounded)
        if packing.filled.all():
            return packing, None
        return packing, torch.where(packing.filled, 0.0, -torch.inf)[:, None, None].to(like)

    def _encode(self, sources: Sequence[Sequence[int]], packing: Packing, padding: Tensor | None) -> Tensor:
        """The encoder's last hidden states, as (tokens, width)."""
        stack, like, rate = self.transformer.encoder, self.head.weight, self.dropout.attention
        bias = padding
        if stack.position_bias is not None:
            bias = stack.position_bias(packing.width)
            bias = bias if padding is None else bias + padding

        def attend(_: int, projected: Tensor) -> Tensor:
            query, key, value = stack.split_heads(packing.pad(projected), 3)
            return packing.pack(stack.attention(query, key, value, bias, rate))

        ids = packing.extend(torch.tensor(list(chain.from_iterable(sources)))).to(like.device)
        return stack(ids, packing.positions, attend, None, self.dropout, self.checkpointed).to(like.dtype)

    def decoder(self, samples: int, positions: int) -> Decoder:
        device, compiled = self.head.weight.device, self.network.compiled
        if device.type == "cpu" and not compiled:
            transformer = self.transformer.for_decoding(Prepacking(self.sources * samples, self.network.prepacked))
            return FastDecoder(transformer, self.cross_cache, samples, positions)
        static = EncoderDecoderStep(self.transformer, self.cross_cache, samples, positions, compiled)
        return StaticDecoder(static, self.sources, samples, device)

    def output_states(self, ids: Tensor, lengths: Tensor) -> Tensor:
        stack = self.transformer.decoder
        rate = self.dropout.attention
        by_output = Packing(lengths.flatten(), ids.device, self.rounded)  # for self-attention
        by_source = Packing(lengths.sum(1), ids.device, self.rounded)  # for cross-attention
        bias = stack.causal_bias(by_output.width, self.transformer.head.weight)

        def attend(_: int, projected: Tensor) -> Tensor:
            query, key, value = stack.split_heads(by_output.pad(projected), 3)
            return by_output.pack(stack.attention(query, key, value, bias, rate))

        def cross_attend(layer: int, projected: Tensor) -> Tensor:
            return by_source.pack(self.cross_cache.attend(stack, layer, by_source.pad(projected), rate))

        return stack(by_output.extend(ids), by_output.positions, attend, cross_attend, self.dropout, self.checkpointed)
