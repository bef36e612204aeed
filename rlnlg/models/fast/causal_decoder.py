"""Decoding after prompts that have been read. Each output has a cache of its own, and reads its prompt's in place."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

import torch
from torch import Tensor

from rlnlg.models.fast.causal_model import AttentionInputs, CausalModel
from rlnlg.models.fast.packing import Grid, end_to_end
from rlnlg.models.fast.replay import Tape

NEVER = 2**30
"""The position of a key that no query may read."""
CACHE_GROWTH = 16
"""Positions by which a decoder's cache grows. Few shapes mean few kernels to build."""


@dataclass
class KvCache:
    """The keys and values of some rows of tokens."""

    positions: Tensor  # (rows, length)
    layers: list[Tensor] = field(default_factory=list)  # each (2, rows, key heads, length, head width)

    def select(self, rows: Tensor) -> KvCache:
        return KvCache(self.positions[rows], [layer.index_select(1, rows) for layer in self.layers])


def causal_bias(queries: Tensor, keys: Tensor, window: int | None, dtype: torch.dtype) -> Tensor:
    """What is added to attention's scores, from positions: (rows, queries), (rows, keys) -> (rows, 1, queries, keys)"""
    distances = queries[:, None, :, None] - keys[:, None, None]
    is_visible = (distances >= 0) & (distances < (window or NEVER))
    return torch.where(is_visible, 0.0, -torch.inf).to(dtype)


class CausalStep:
    """Runs tokens of the outputs through the model. Given room for every position, it is a `StaticStep`."""

    def __init__(
        self, model: CausalModel, prompts: KvCache, last_tokens: Tensor, starts: Tensor, samples: int, room: int
    ) -> None:
        """Each output begins by reading its prompt's last token, which is at the position `starts`."""
        self.model, self.prompts, self.device = model, prompts, starts.device
        self.first_tokens, self.starts = last_tokens.repeat_interleave(samples), starts.repeat_interleave(samples)
        self.cache = [
            layer.new_zeros(2, len(self.starts), layer.shape[2], room, layer.shape[4]) for layer in prompts.layers
        ]
        self._place([row // samples for row in range(len(self.starts))])

    def _place(self, row_sources: list[int]) -> None:
        self.row_sources = row_sources
        self.by_row, self.by_source = Grid(range(len(row_sources)), self.device), Grid(row_sources, self.device)

    def logits(self, tokens: Tensor, position: Tensor) -> Tensor:
        tokens = tokens.where(position > 0, self.first_tokens)
        return self._logits(tokens, position.expand(len(tokens)), self.by_row, self.by_source)

    def reorder(self, parents: Tensor, filled: int) -> None:
        for layer in self.cache:
            layer[:, :, :, :filled] = layer[:, parents, :, :filled]

    def _logits(self, tokens: Tensor, offsets: Tensor, by_row: Grid, by_source: Grid) -> Tensor:
        """The logits after each token. Its offset is its position within its output."""
        rows = by_row.cells // by_row.width
        starts = self.starts[rows]
        positions = starts + offsets
        own_positions = starts[:, None] + torch.arange(self.cache[0].shape[3], device=self.device)
        key_positions = torch.cat([self.prompts.positions[by_source.cells // by_source.width], own_positions], dim=1)
        bias = cache(lambda window: causal_bias(positions[:, None], key_positions, window, self.cache[0].dtype))

        def attend(inputs: AttentionInputs) -> Tensor:
            keys, values = self.cache[inputs.layer]
            prompt_keys, prompt_values = self.prompts.layers[inputs.layer]
            keys[rows, :, offsets], values[rows, :, offsets] = inputs.key, inputs.value
            query = inputs.query
            if query.dtype == torch.bfloat16 and not self.model.can_round_scores:
                query, keys, prompt_keys = query.float(), keys.float(), prompt_keys.float()
            query = (query * inputs.scale).unflatten(1, (keys.shape[1], -1))  # (tokens, key heads, group, width)
            scores = torch.cat([_times(by_source, query, prompt_keys.mT), _times(by_row, query, keys.mT)], dim=-1)
            weights = scores.add_(bias(inputs.window)).softmax(-1).to(values.dtype)
            on_prompt, on_output = weights.split([prompt_keys.shape[2], keys.shape[2]], dim=-1)
            return _times(by_source, on_prompt, prompt_values) + _times(by_row, on_output, values)

        return self.model.head(self.model(tokens, positions, attend))


def _times(layout: Grid, tokens: Tensor, matrices: Tensor) -> Tensor:
    """Multiplies each token by the matrices of its row in the layout: (tokens, heads, group, m), (rows, heads, m, n)"""
    if layout.is_in_order and layout.width == 1:
        return tokens @ matrices
    grid = layout.pad(tokens).transpose(1, 2)  # (rows, heads, width, group, m)
    product = (grid.flatten(2, 3) @ matrices).unflatten(2, grid.shape[2:4])
    return layout.pack(product.transpose(1, 2))


class CausalDecoder(CausalStep):
    """Decodes a token at a time, or checks several, in a cache that grows. Finished rows can leave it."""

    fixed_rows = False
    tape: Tape | None = None
    position = 0

    def _make_room(self, position: int) -> None:
        while position >= self.cache[0].shape[3]:
            self.cache = [torch.nn.functional.pad(layer, (0, 0, 0, CACHE_GROWTH)) for layer in self.cache]

    def step(self, tokens: Tensor) -> Tensor:
        now = self.position
        self.position += 1
        self._make_room(now)
        if self.tape:
            self.tape.begin_step(tokens if now else self.first_tokens)
        return self.logits(tokens, tokens.new_full((1,), now))

    def feed(self, tokens: Sequence[Sequence[int]], starts: Sequence[int]) -> Tensor:
        ids, rows, numbers = end_to_end(tokens, starts, self.device)
        self._make_room(max(numbers))
        offsets = torch.tensor(numbers, device=self.device)
        by_source = Grid([self.row_sources[row] for row in rows], self.device)
        ids = ids.where(offsets > 0, self.first_tokens[rows])
        return self._logits(ids, offsets, Grid(rows, self.device), by_source)

    def keep(self, rows: Tensor) -> None:
        self.cache = [layer.index_select(1, rows) for layer in self.cache]
        self.starts, self.first_tokens = self.starts[rows], self.first_tokens[rows]
        if self.tape:
            self.tape.rows = self.tape.rows[rows]
        sources, row_sources = torch.tensor(self.row_sources)[rows.cpu()].unique(return_inverse=True)
        if len(sources) < len(self.prompts.positions):
            self.prompts = self.prompts.select(sources.to(self.device))
        self._place(row_sources.tolist())
