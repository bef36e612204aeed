"""Sequence packing: moves tokens between a matrix with no padding and the padded grid that attention needs."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, count
from typing import Any

import torch
from torch import Tensor


def round_up(size: int, sizes_per_doubling: int, least_step: int) -> int:
    """Rounds a size up to one of a few values in each doubling, so that shapes recur.

    A CPU generates a bf16 kernel for each new shape, which takes longer than running it.
    """
    power_of_two = 2 ** size.bit_length() // 2  # the largest that is not above the size
    step = max(power_of_two // sizes_per_doubling, least_step)
    return size + -size % step


class Packing:
    """The layout of sequences of different lengths laid end to end, and of the padded grid that holds the same.

    If `rounded`, spare tokens that nothing reads follow the `count` real ones, up to a round `size`.
    """

    def __init__(self, lengths: Tensor, device: torch.device, rounded: bool) -> None:
        self.rows = len(lengths)
        self.count = int(lengths.sum())
        self.size = round_up(self.count, 8, 64) if rounded else self.count
        longest = int(lengths.max())
        self.width = round_up(longest, 4, 8) if rounded else longest
        self.filled = torch.arange(self.width) < lengths[:, None]  # (rows, width), on the CPU
        self.is_full = self.count == self.size == self.rows * self.width
        filled = self.filled.flatten()
        self.cells = self.extend(filled.nonzero()[:, 0]).to(device)  # each token's cell in the flattened grid
        self.tokens = (filled.cumsum(0) - 1).clamp(min=0).to(device)  # each cell's token
        self.empty_cells = (~filled).nonzero()[:, 0].to(device)
        self.spare_tokens = torch.arange(self.count, self.size, device=device)

    @property
    def positions(self) -> Tensor:
        """Each token's position in its sequence."""
        return self.cells % self.width

    def extend(self, values: Tensor) -> Tensor:
        """Appends a zero for each spare token: (count, ...) -> (size, ...)"""
        return torch.cat([values, values.new_zeros(self.size - self.count, *values.shape[1:])])

    def pad(self, tokens: Tensor) -> Tensor:
        """Spreads packed tokens over the grid: (size, features) -> (rows, width, features)

        Empty cells hold other tokens, so attention must mask them.
        """
        grid = tokens if self.is_full else _move(tokens, self.tokens, self.cells, self.spare_tokens)
        return grid.unflatten(0, (self.rows, self.width))

    def pack(self, grid: Tensor) -> Tensor:
        """Takes the tokens out of the grid: (rows, width, features) -> (size, features)"""
        grid = grid.flatten(0, 1)
        return grid if self.is_full else _move(grid, self.cells, self.tokens, self.empty_cells)


class Grid:
    """The layout of tokens, in any order, that each belong to a row of a padded grid. It is for decoding."""

    def __init__(self, rows: Sequence[int], device: torch.device) -> None:
        counts = Counter(rows)
        self.rows, self.width = max(rows) + 1, max(counts.values())
        next_cell = [count(row * self.width) for row in range(self.rows)]
        cells = [next(next_cell[row]) for row in rows]
        tokens = [0] * (self.rows * self.width)
        for token, cell in enumerate(cells):
            tokens[cell] = token
        self.is_in_order = cells == list(range(len(tokens)))
        self.cells, self.tokens = torch.tensor(cells, device=device), torch.tensor(tokens, device=device)

    def pad(self, tokens: Tensor) -> Tensor:
        """(tokens, ...) -> (rows, width, ...). Empty cells hold the first token."""
        grid = tokens if self.is_in_order else tokens.index_select(0, self.tokens)
        return grid.unflatten(0, (self.rows, self.width))

    def pack(self, grid: Tensor) -> Tensor:
        """(rows, width, ...) -> (tokens, ...)"""
        return grid.flatten(0, 1) if self.is_in_order else grid.flatten(0, 1).index_select(0, self.cells)


def end_to_end(
    tokens: Sequence[Sequence[int]], starts: Sequence[int], device: torch.device
) -> tuple[Tensor, list[int], list[int]]:
    """Joins rows of tokens that begin at the positions `starts`. Gives the tokens, with each one's row and position."""
    rows = [row for row, ids in enumerate(tokens) for _ in ids]
    positions = [start + index for start, ids in zip(starts, tokens, strict=True) for index in range(len(ids))]
    return torch.tensor(list(chain.from_iterable(tokens)), device=device), rows, positions


def _move(rows: Tensor, index: Tensor, inverse: Tensor, unused: Tensor) -> Tensor:
    return _Move.apply(rows, index, inverse, unused) if torch.is_grad_enabled() else rows.index_select(0, index)


class _Move(torch.autograd.Function):
    """Selects rows where only one copy of each matters, so that the gradient is a selection and not a slow scatter."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, index: Tensor, inverse: Tensor, unused: Tensor) -> Tensor:
        ctx.save_for_backward(inverse, unused)
        return rows.index_select(0, index)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        inverse, unused = ctx.saved_tensors
        return gradients[0].contiguous().index_select(0, inverse).index_fill_(0, unused, 0), None, None, None
