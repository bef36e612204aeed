"""The fast path of decoder-only models: each prompt is read once for all its samples, and padding is left out.

An output's first position holds no token of its own. There it reads its prompt's last token, and so predicts its first.
"""

from collections.abc import Sequence
from functools import cache
from itertools import chain, takewhile
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from rlnlg.models.decoding import OutputFormat
from rlnlg.models.fast.causal_decoder import NEVER, CausalDecoder, CausalStep, KvCache, causal_bias
from rlnlg.models.fast.causal_model import AttentionInputs, CausalModel, has_fixed_rotation
from rlnlg.models.fast.cuda_graph import StaticDecoder
from rlnlg.models.fast.families import WeightReader
from rlnlg.models.fast.packing import Packing
from rlnlg.models.fast.replay import Tape
from rlnlg.models.fast.scoring import PackedScoring
from rlnlg.models.fast.transformer import Prepacking, attention
from rlnlg.models.network import Decoder, Overrides

LEAST_SAVED_TOKENS = 128
"""Tokens that the prompts' common start must save to be worth a pass of its own."""


def _common_start(rows: Sequence[Sequence[int]]) -> int:
    """How many leading tokens all the rows have in common."""
    return len(list(takewhile(lambda tokens: len(set(tokens)) == 1, zip(*rows, strict=False))))


class CausalNetwork:
    """Runs a decoder-only model on the fast path.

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
        checkpointed: bool,
    ) -> None:
        self.checkpointed = checkpointed
        self.model, self.overrides, self.output_format, self.dtype = model, overrides, output_format, dtype
        self.frozen_weights = WeightReader(overrides(), dtype) if frozen else None

    def encode(self, sources: Sequence[Sequence[int]], dropout: bool) -> CausalEncoding:
        weights = self.frozen_weights or WeightReader(self.overrides(), self.dtype)
        return CausalEncoding(self, weights, sources, dropout)


class CausalEncoding(PackedScoring):
    """Prompts as keys and values, which all the samples of a prompt share."""

    def __init__(
        self, network: CausalNetwork, weights: WeightReader, prompts: Sequence[Sequence[int]], dropout: bool
    ) -> None:
        self.network, self.weights = network, weights
        self.model = CausalModel(network.model, weights, dropout, checkpointed=network.checkpointed)
        super().__init__(self.model.head, 1.0, network.output_format)
        self.device = self.head.weight.device
        self.sources = len(prompts)
        self.is_for_update = torch.is_grad_enabled() and not dropout and not network.checkpointed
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
            if keeps_cache and inputs.layer == len(kept.layers):  # a checkpointed layer runs twice
                kept.layers.append(keys_and_values)
            key, value = keys_and_values.repeat_interleave(query.shape[1] // key.shape[1], dim=2)
            options = bias(inputs.window), inputs.scale, inputs.dropout, model.can_round_scores
            return packing.pack(attention(query, key, value, *options))

        def attend_twice(inputs: AttentionInputs) -> Tensor:
            """Attends again in the backward pass, in place of holding a copy of each prompt for every sample."""
            return checkpoint(attend, inputs, use_reentrant=False)

        is_recomputed = torch.is_grad_enabled() and not (keeps_cache or model.checkpointed)
        token_positions = positions.flatten()[packing.cells]
        return model(packing.extend(ids), token_positions, attend_twice if is_recomputed else attend), kept

    def decoder(self, samples: int, positions: int) -> Decoder:
        is_static = self.device.type == "cuda" and has_fixed_rotation(self.network.model.config)
        has_tape = self.is_for_update and self.device.type == "cpu"
        self.tape = Tape(self.sources, samples, positions, self.device) if has_tape else None
        wrap = self.tape.recording if self.tape else None
        layout = Prepacking(self.sources * samples, self.network.prepacked)
        model = CausalModel(self.network.model, self.weights, False, layout, wrap)
        after_prompts = model, self.prompts, self.last_tokens, self.last_positions, samples
        if is_static:
            return StaticDecoder(CausalStep(*after_prompts, positions), self.sources, samples, self.device)
        decoder = CausalDecoder(*after_prompts, 0)
        decoder.tape = self.tape
        return decoder
