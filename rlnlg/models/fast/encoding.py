"""The fast path's encoder and teacher-forced scoring. Each source is encoded once, and padding is left out."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from rlnlg.models.decoding import OutputFormat
from rlnlg.models.fast.families import FAMILIES, WeightReader
from rlnlg.models.fast.kv_cache import CompiledDecoder, CrossAttentionCache, FastDecoder
from rlnlg.models.fast.packing import Packing
from rlnlg.models.fast.scoring import PackedScoring
from rlnlg.models.fast.transformer import Dropout, Transformer
from rlnlg.models.network import Decoder, Overrides


class FastNetwork:
    """Runs a T5 or BART model on the fast path.

    The weights are read and cast again for each encoding, to follow training, or only once if `frozen`.
    """

    def __init__(
        self,
        model: Any,
        overrides: Overrides,
        output_format: OutputFormat,
        dtype: torch.dtype,
        frozen: bool,
        compiled: bool,
    ) -> None:
        self.model = model
        self.overrides = overrides
        self.output_format = output_format
        self.dtype = dtype
        self.compiled = compiled
        self.frozen_transformer = self._read_weights() if frozen else None

    def _read_weights(self) -> Transformer:
        build = FAMILIES[self.model.config.model_type]
        return build(self.model, WeightReader(self.overrides(), self.dtype))

    def encode(self, sources: Sequence[Sequence[int]], dropout: bool) -> "FastEncoding":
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
        stack = transformer.encoder
        like = transformer.head.weight  # for its device and precision
        packing = Packing(torch.tensor([len(source) for source in sources]), like.device, self.rounded)
        padding = None
        if not packing.filled.all():
            padding = torch.where(packing.filled, 0.0, -torch.inf)[:, None, None].to(like)  # (sources, 1, 1, length)
        bias = padding
        if stack.position_bias is not None:
            bias = stack.position_bias(packing.width)
            bias = bias if padding is None else bias + padding

        def attend(_: int, projected: Tensor) -> Tensor:
            query, key, value = stack.split_heads(packing.pad(projected), 3)
            return packing.pack(stack.attention(query, key, value, bias, dropout.attention))

        ids = packing.extend(torch.tensor(list(chain.from_iterable(sources)))).to(like.device)
        encoded = stack(ids, packing.positions, attend, None, dropout).to(like.dtype)
        projections = [layer.source_kv(encoded) for layer in transformer.decoder.layers if layer.source_kv]
        keys_and_values = [transformer.decoder.split_heads(packing.pad(projected), 2) for projected in projections]
        self.cross_cache = CrossAttentionCache(keys_and_values, padding)

    def decoder(self, samples: int, positions: int) -> Decoder:
        kind = CompiledDecoder if self.network.compiled else FastDecoder
        return kind(self.transformer, self.cross_cache, samples, positions)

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

        return stack(by_output.extend(ids), by_output.positions, attend, cross_attend, self.dropout)
