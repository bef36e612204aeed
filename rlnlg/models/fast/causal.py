"""The fast path of decoder-only models: each prompt is read once for all its samples, and padding is left out.

An output's first position holds no token of its own. There it reads its prompt's last token, and so predicts its first.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, takewhile
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from rlnlg.models.decoding import OutputFormat
from rlnlg.models.fast.causal_model import AttentionInputs, CausalModel
from rlnlg.models.fast.families import WeightReader
from rlnlg.models.fast.packing import Packing
from rlnlg.models.fast.replay import Tape
from rlnlg.models.fast.scoring import PackedScoring
from rlnlg.models.fast.transformer import attention
from rlnlg.models.network import Overrides

NEVER = 2**30
"""The position of a key that no query may read."""
LEAST_SAVED_TOKENS = 128
"""Tokens that the prompts' common start must save to be worth a pass of its own."""
CACHE_GROWTH = 16
"""Positions by which a decoder's cache grows. Few shapes mean few kernels to build."""


@dataclass
class KvCache:
    """The keys and values of some rows of tokens."""

    positions: Tensor  # (rows, length)
    layers: list[Tensor] = field(default_factory=list)  # each (2, rows, key heads, length, head width)

    def select(self, rows: Tensor) -> "KvCache":
        return KvCache(self.positions[rows], [layer.index_select(1, rows) for layer in self.layers])


def causal_bias(queries: Tensor, keys: Tensor, window: int | None, dtype: torch.dtype) -> Tensor:
    """What is added to attention's scores, from positions: (rows, queries), (rows, keys) -> (rows, 1, queries, keys)"""
    distances = queries[:, None, :, None] - keys[:, None, None]
    is_visible = (distances >= 0) & (distances < (window or NEVER))
    return torch.where(is_visible, 0.0, -torch.inf).to(dtype)


def _common_start(rows: Sequence[Sequence[int]]) -> int:
    """How many leading tokens all the rows have in common."""
    return len(list(takewhile(lambda tokens: len(set(tokens)) == 1, zip(*rows, strict=False))))


class CausalNetwork:
    """Runs a decoder-only model on the fast path.

    The weights are read and cast again for each encoding, to follow training, or only once if `frozen`.
    """

    def __init__(
        self, model: Any, overrides: Overrides, output_format: OutputFormat, dtype: torch.dtype, frozen: bool
    ) -> None:
        self.model, self.overrides, self.output_format, self.dtype = model, overrides, output_format, dtype
        self.frozen_weights = WeightReader(overrides(), dtype) if frozen else None

    def encode(self, sources: Sequence[Sequence[int]], dropout: bool) -> "CausalEncoding":
        weights = self.frozen_weights or WeightReader(self.overrides(), self.dtype)
        return CausalEncoding(self, weights, sources, dropout)


class CausalEncoding(PackedScoring):
    """Prompts as keys and values, which all the samples of a prompt share."""

    def __init__(
        self, network: CausalNetwork, weights: WeightReader, prompts: Sequence[Sequence[int]], dropout: bool
    ) -> None:
        self.network, self.weights = network, weights
        self.model = CausalModel(network.model, weights, dropout)
        super().__init__(self.model.head, 1.0, network.output_format)
        self.device = self.head.weight.device
        self.sources = len(prompts)
        self.is_for_update = torch.is_grad_enabled() and not dropout
        self.tape: Tape | None = None
        self.last_tokens = torch.tensor([prompt[-1] for prompt in prompts], device=self.device)
        self.last_positions = torch.tensor([len(prompt) - 1 for prompt in prompts], device=self.device)

        shared = _common_start([prompt[:-1] for prompt in prompts])  # a chat template and an instruction
        if shared * (self.sources - 1) < LEAST_SAVED_TOKENS:
            shared = 0
        self.prompts = self._read(prompts, shared, self._read([prompts[0][:shared]], 0, None) if shared else None)
        is_read = self.prompts.positions < self.last_positions[:, None]
        self.prompts.positions = self.prompts.positions.where(is_read, NEVER)

    def _read(self, rows: Sequence[Sequence[int]], start: int, past: KvCache | None) -> KvCache:
        """The cache of whole rows. `past` is that of their first `start` tokens, which are the same in all."""
        ids = torch.tensor(list(chain.from_iterable(row[start:] for row in rows)), device=self.device)
        packing = Packing(torch.tensor([len(row) - start for row in rows]), self.device, self.rounded)
        zeros = torch.zeros(len(rows), dtype=torch.long, device=self.device)
        return self._forward(self.model, ids, packing, zeros + start, past, zeros, keeps_cache=True)[1]

    def output_states(self, ids: Tensor, lengths: Tensor) -> Tensor:
        samples, lengths = lengths.shape[1], lengths.flatten()
        owners = torch.arange(self.sources, device=self.device).repeat_interleave(samples)
        packing = Packing(lengths, self.device, self.rounded)
        ids = ids.index_copy(0, (lengths.cumsum(0) - lengths).to(self.device), self.last_tokens[owners])
        model = self.model
        if self.tape and torch.is_grad_enabled() and self.tape.holds(ids, samples, packing):
            model = CausalModel(self.network.model, self.weights, dropout=False, wrap=self.tape.replaying)
            self.tape = None
        starts = self.last_positions[owners]
        return self._forward(model, ids, packing, starts, self.prompts, owners, keeps_cache=False)[0]

    def _forward(
        self,
        model: CausalModel,
        ids: Tensor,
        packing: Packing,
        starts: Tensor,
        past: KvCache | None,
        owners: Tensor,
        keeps_cache: bool,
    ) -> tuple[Tensor, KvCache]:
        """Runs rows of packed tokens that begin at the positions `starts`. Each continues its owner's row of `past`."""
        filled = packing.filled.to(self.device)
        positions = starts[:, None] + torch.arange(packing.width, device=self.device)  # (rows, width)
        key_positions = positions.where(filled, NEVER)
        if past:
            key_positions = torch.cat([past.positions[owners], key_positions], dim=1)
        kept = KvCache(key_positions)

        @cache
        def bias(window: int | None) -> Tensor:
            # Padding asks from its row's last position, so that it has a key to read.
            queries = positions.minimum(starts[:, None] + filled.sum(1, keepdim=True) - 1)
            return causal_bias(queries, key_positions, window, self.weights.dtype)

        def attend(inputs: AttentionInputs) -> Tensor:
            query, key, value = (packing.pad(part).transpose(1, 2) for part in (inputs.query, inputs.key, inputs.value))
            keys_and_values = torch.stack([key, value])
            if past:
                earlier = past.layers[inputs.layer].index_select(1, owners)
                keys_and_values = torch.cat([earlier, keys_and_values], dim=3)
            if keeps_cache:
                kept.layers.append(keys_and_values)
            key, value = keys_and_values.repeat_interleave(query.shape[1] // key.shape[1], dim=2)
            return packing.pack(attention(query, key, value, bias(inputs.window), inputs.scale, inputs.dropout))

        def attend_twice(inputs: AttentionInputs) -> Tensor:
            """Attends again in the backward pass, in place of holding a copy of each prompt for every sample."""
            return checkpoint(attend, inputs, use_reentrant=False)

        is_recomputed = torch.is_grad_enabled() and not keeps_cache
        token_positions = positions.flatten()[packing.cells]
        return model(packing.extend(ids), token_positions, attend_twice if is_recomputed else attend), kept

    def decoder(self, samples: int, positions: int) -> "CausalDecoder":
        self.tape = Tape(self.sources, samples, positions, self.device) if self.is_for_update else None
        wrap = self.tape.recording if self.tape else None
        model = CausalModel(self.network.model, self.weights, False, self.sources * samples, wrap)
        return CausalDecoder(model, self, samples)


class CausalDecoder:
    """Decodes a token at a time. Each row has a cache of its own output, and reads its prompt's in place."""

    fixed_rows = False

    def __init__(self, model: CausalModel, encoding: CausalEncoding, samples: int) -> None:
        self.model, self.prompts, self.tape = model, encoding.prompts, encoding.tape
        self.row_sources = torch.arange(encoding.sources).repeat_interleave(samples)
        self.by_source = Packing(torch.full((encoding.sources,), samples), encoding.device, rounded=False)
        self.first_tokens = encoding.last_tokens.repeat_interleave(samples)
        self.starts = encoding.last_positions.repeat_interleave(samples)
        self.cache = [
            layer.new_zeros(2, len(self.starts), layer.shape[2], 0, layer.shape[4]) for layer in self.prompts.layers
        ]
        self.position = 0

    def step(self, tokens: Tensor) -> Tensor:
        now, device = self.position, tokens.device
        self.position += 1
        if now % CACHE_GROWTH == 0:
            self.cache = [torch.nn.functional.pad(layer, (0, 0, 0, CACHE_GROWTH)) for layer in self.cache]
        positions = self.starts + now
        own_positions = self.starts[:, None] + torch.arange(self.cache[0].shape[3], device=device)
        key_positions = torch.cat([self.prompts.positions[self.row_sources.to(device)], own_positions], dim=1)
        bias = cache(lambda window: causal_bias(positions[:, None], key_positions, window, self.cache[0].dtype))

        def attend(inputs: AttentionInputs) -> Tensor:
            keys, values = self.cache[inputs.layer]
            prompt_keys, prompt_values = self.prompts.layers[inputs.layer]
            keys[:, :, now], values[:, :, now] = inputs.key, inputs.value
            query = (inputs.query * inputs.scale).unflatten(1, (keys.shape[1], -1))  # (rows, key heads, group, width)
            scores = torch.cat([self._times_prompt(query, prompt_keys.mT), query @ keys.mT], dim=-1)
            weights = scores.add_(bias(inputs.window)).softmax(-1)
            on_prompt, on_output = weights.split([prompt_keys.shape[2], keys.shape[2]], dim=-1)
            return self._times_prompt(on_prompt, prompt_values) + on_output @ values

        tokens = tokens if now else self.first_tokens
        if self.tape:
            self.tape.begin_step(tokens)
        return self.model.head(self.model(tokens, positions, attend))

    def _times_prompt(self, rows: Tensor, matrices: Tensor) -> Tensor:
        """Multiplies each row by its source's matrices: (rows, heads, group, m), (sources, heads, m, n)"""
        grid = self.by_source.pad(rows).transpose(1, 2)  # (sources, heads, samples, group, m)
        product = (grid.flatten(2, 3) @ matrices).unflatten(2, grid.shape[2:4])
        return self.by_source.pack(product.transpose(1, 2))

    def keep(self, rows: Tensor) -> None:
        self.cache = [layer.index_select(1, rows) for layer in self.cache]
        self.starts = self.starts[rows]
        if self.tape:
            self.tape.rows = self.tape.rows[rows]
        sources, self.row_sources, counts = self.row_sources[rows.cpu()].unique(return_inverse=True, return_counts=True)
        if len(sources) < len(self.prompts.positions):
            self.prompts = self.prompts.select(sources.to(rows.device))
        self.by_source = Packing(counts, rows.device, rounded=False)
