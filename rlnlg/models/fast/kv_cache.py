"""The fast path's decoder for a CPU, which keeps a preallocated key-value cache and drops rows as they finish."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rlnlg.models.drafting import LONG_SOURCE
from rlnlg.models.fast.packing import Grid, end_to_end
from rlnlg.models.fast.transformer import Attend, Stack, Transformer


@dataclass(frozen=True)
class CrossAttentionCache:
    """Cross-attention keys and values, held once for each source and shared by all of its samples."""

    layers: Sequence[tuple[Tensor, ...]]  # keys and values, each (sources, heads, length, head width)
    padding: Tensor | None  # (sources, 1, 1, length), added to the scores

    @property
    def sources(self) -> int:
        return len(self.layers[0][0])

    def attend(self, stack: Stack, layer: int, queries: Tensor, dropout: float = 0.0) -> Tensor:
        """One layer's cross-attention: (sources, queries, width) -> the same shape"""
        key, value = self.layers[layer]
        return stack.attention(stack.split_heads(queries, 1)[0], key, value, self.padding, dropout)


class _SourceCache:
    """A decoder's own copy of the cross-attention cache, laid out for few queries. Finished sources leave it."""

    def __init__(self, cache: CrossAttentionCache) -> None:
        like = cache.layers[0][0]
        sources, heads, length, head_width = like.shape
        # With the queries on the right of both products, MKL reads the cache a third faster than the fused kernel.
        self.is_transposed = like.dtype == torch.float32 and length >= LONG_SOURCE
        self.keys = like.new_empty(len(cache.layers), *like.shape)
        self.values = torch.empty_like(self.keys)
        if self.is_transposed:
            self.values = self.values.view(-1, sources, heads, head_width, length).mT
        for layer, (keys, values) in enumerate(cache.layers):
            self.keys[layer], self.values[layer] = keys, values
        self.padding = None if cache.padding is None else cache.padding.clone()

    def attend(self, stack: Stack, layer: int, queries: Tensor) -> Tensor:
        """One layer's cross-attention: (sources, queries, width) -> the same shape"""
        [query], keys, values = stack.split_heads(queries, 1), self.keys[layer], self.values[layer]
        if not self.is_transposed:
            return stack.attention(query, keys, values, self.padding)
        scores = (keys @ (query * stack.attention_scale).contiguous().mT).mT
        weights = (scores if self.padding is None else scores + self.padding).softmax(-1)
        return (values.mT @ weights.mT).permute(0, 3, 1, 2).flatten(2)

    def keep(self, sources: list[int]) -> list[int]:
        """Keeps the sources in these places, and gives their new places."""
        places = compacted(sources)
        for old, new in zip(sources, places, strict=True):
            if old != new:
                self.keys[:, new], self.values[:, new] = self.keys[:, old], self.values[:, old]
                if self.padding is not None:
                    self.padding[new] = self.padding[old]
        self.keys, self.values = self.keys[:, : len(sources)], self.values[:, : len(sources)]
        self.padding = None if self.padding is None else self.padding[: len(sources)]
        return places


def compacted(places: Sequence[int]) -> list[int]:
    """New places, from 0 and with no gaps, for copies of the rows in these places. As many as can stay do so."""
    staying = {place: index for index, place in enumerate(places) if place < len(places)}
    free = (place for place in range(len(places)) if place not in staying)
    return [place if staying.get(place) == index else next(free) for index, place in enumerate(places)]


class FastDecoder:
    """Decodes a token at a time, or checks several. A row stays in its place in the cache for as long as it can."""

    fixed_rows = False

    def __init__(
        self, transformer: Transformer, cross_cache: CrossAttentionCache, samples: int, positions: int
    ) -> None:
        like = cross_cache.layers[0][0]
        sources, heads, _, head_width = like.shape
        self.device = like.device
        self.source_cache = _SourceCache(cross_cache)
        self.transformer = transformer
        # Self-attention's keys and values: (layers, 2, rows, heads, positions, head width)
        self.cache = like.new_empty(len(cross_cache.layers), 2, sources * samples, heads, positions, head_width)
        self.bias = transformer.decoder.causal_bias(positions, like)
        self.filled = 0
        self._place(list(range(sources * samples)), [row // samples for row in range(sources * samples)])

    def _place(self, places: list[int], source_places: list[int]) -> None:
        """Records where each row, and its source, is in the caches."""
        self.places, self.source_places = places, source_places
        self.by_row, self.by_source = Grid(places, self.device), Grid(source_places, self.device)

    def step(self, tokens: Tensor) -> Tensor:
        now = self.filled
        self.filled += 1
        bias = self.bias[:, :, now : now + 1, : now + 1].contiguous()
        seen = self.cache[..., : now + 1, :]

        def attend(layer: int, projected: Tensor) -> Tensor:
            stack = self.transformer.decoder
            query, key, value = stack.split_heads(self.by_row.pad(projected), 3)
            keys, values = seen[layer]
            keys[:, :, now:], values[:, :, now:] = key, value
            return self.by_row.pack(stack.attention(query, keys, values, bias))

        return self._logits(tokens, tokens.new_full((1,), now), attend, self.by_source)

    def feed(self, tokens: Sequence[Sequence[int]], starts: Sequence[int]) -> Tensor:
        ids, rows, numbers = end_to_end(tokens, starts, self.device)
        by_row = Grid([self.places[row] for row in rows], self.device)
        positions = torch.tensor(numbers, device=self.device)
        places = by_row.cells // by_row.width
        self.cache[..., self.filled : max(numbers) + 1, :] = 0  # it is masked, not cut away, so it must hold no NaN
        self.filled = max(self.filled, max(numbers) + 1)
        seen = self.cache[..., : max(numbers) + 1, :]
        bias = self.bias[0, :, by_row.pad(positions), : seen.shape[-2]].transpose(0, 1).contiguous()

        def attend(layer: int, projected: Tensor) -> Tensor:
            stack = self.transformer.decoder
            query, key, value = projected.unflatten(1, (3, stack.heads, -1)).unbind(1)
            keys, values = seen[layer]
            keys[places, :, positions], values[places, :, positions] = key, value
            return by_row.pack(stack.attention(by_row.pad(query).transpose(1, 2), keys, values, bias))

        return self._logits(ids, positions, attend, Grid([self.source_places[row] for row in rows], self.device))

    def _logits(self, tokens: Tensor, positions: Tensor, attend: Attend, by_source: Grid) -> Tensor:
        def cross_attend(layer: int, projected: Tensor) -> Tensor:
            return by_source.pack(self.source_cache.attend(self.transformer.decoder, layer, by_source.pad(projected)))

        return self.transformer.logits(tokens, positions, attend, cross_attend)

    def keep(self, rows: Tensor) -> None:
        kept = rows.tolist()
        parents = [self.places[row] for row in kept]
        places = compacted(parents)
        for old, new in zip(parents, places, strict=True):
            if old != new:
                self.cache[:, :, new, :, : self.filled] = self.cache[:, :, old, :, : self.filled]
        self.cache = self.cache[:, :, : len(kept)]
        sources = list(dict.fromkeys(self.source_places[row] for row in kept))
        moved = dict(zip(sources, self.source_cache.keep(sources), strict=True))
        self._place(places, [moved[self.source_places[row]] for row in kept])
