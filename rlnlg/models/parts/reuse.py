"""Matrices that every step of the decoder reads, and whose gradient is formed once, after the last of them.

Autograd would build a whole gradient at each step and add them up, which is half of a long output's backward pass.
"""

import copy
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass
class PendingGradient:
    """What the steps have given so far toward the matrices' gradient. A later step may have fewer rows."""

    shape: torch.Size  # (rows, m, n)
    factors: list[tuple[Tensor, Tensor]] = field(default_factory=list)  # (rows, k, m) and (rows, k, n)
    total: Tensor | None = None

    def add(self, values: Tensor, scale: Tensor) -> None:
        if self.total is None:
            self.total = values.new_zeros(self.shape)
        self.total[: len(values)].addcmul_(values, scale)

    def take(self) -> Tensor | None:
        gradient, factors = self.total, self.factors
        self.total, self.factors = None, []
        if not factors:
            return gradient
        left, right = (torch.cat(list(map(self._with_all_rows, side)), dim=1) for side in zip(*factors, strict=True))
        return left.mT @ right if gradient is None else gradient.baddbmm_(left.mT, right)

    def _with_all_rows(self, factor: Tensor) -> Tensor:
        missing = self.shape[0] - len(factor)
        return F.pad(factor, (0, 0, 0, 0, 0, missing)) if missing else factor


class Reused:
    """A matrix for each row, as (rows, m, n). Indexing it with `slice(rows)` keeps the leading rows."""

    def __init__(self, matrices: Tensor) -> None:
        self.values = matrices.detach()
        self.pending = PendingGradient(matrices.shape)
        self.link = _Collect.apply(matrices, self.pending)  # each use takes it, so that it waits for them all

    def __getitem__(self, rows: slice) -> Reused:
        fewer = copy.copy(self)
        fewer.values = self.values[rows]
        return fewer


def times(vectors: Tensor, matrices: Tensor | Reused, transposed: bool = False) -> Tensor:
    """Multiplies vectors (rows, k, m) by their row's matrix, or by its transpose."""
    if isinstance(matrices, Reused):
        return _Product.apply(vectors, matrices.link, matrices.values, matrices.pending, transposed)
    return torch.bmm(vectors, matrices.mT if transposed else matrices)


class _Collect(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrices: Tensor, pending: PendingGradient) -> Tensor:
        ctx.pending = pending
        ctx.set_materialize_grads(False)
        return matrices.new_zeros(())

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> tuple[Tensor | None, None]:
        return ctx.pending.take(), None


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, vectors: Tensor, link: Tensor, matrices: Tensor, pending: PendingGradient, transposed: bool
    ) -> Tensor:
        ctx.save_for_backward(vectors, matrices)
        ctx.pending, ctx.transposed = pending, transposed
        return times(vectors, matrices, transposed)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (vectors, matrices), gradient = ctx.saved_tensors, gradients[0].contiguous()
        if ctx.needs_input_grad[1]:
            ctx.pending.factors.append((gradient, vectors) if ctx.transposed else (vectors, gradient))
        return times(gradient, matrices, not ctx.transposed), None, None, None, None
