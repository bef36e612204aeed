"""The decoder's attention functions: additive, bilinear, intra-temporal and graph-based."""

from typing import Any

import torch
from torch import Tensor, nn

from rlnlg.models.parts.reuse import PendingGradient, Reused, times

DAMPING = 0.9


def masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    """A softmax over the places that the mask allows. It is all zero where none is allowed."""
    return torch.where(mask, scores, torch.finfo(scores.dtype).min).softmax(-1) * mask


def weighted_sum(weights: Tensor, values: Tensor) -> Tensor:
    """Sums values (rows, length, width) by weights (rows, length), giving (rows, width)."""
    return torch.bmm(weights.unsqueeze(1), values).squeeze(1)


class Attention(nn.Module):
    """Additive (Bahdanau et al., 2015) or bilinear (Luong et al., 2015) attention scores, with optional coverage.

    The caller applies `keys` to a source once, and passes the result at every step.
    """

    def __init__(self, kind: str, query: int, width: int, coverage: bool = False, scaled: bool = False) -> None:
        super().__init__()
        self.is_additive = kind == "additive"
        self.scale = query**-0.5 if scaled else 1.0
        self.keys = nn.Linear(width, query, bias=False)
        if self.is_additive:
            self.query = nn.Linear(query, query)
            self.score = nn.Linear(query, 1, bias=False)
        if coverage:
            self.coverage = nn.Parameter(torch.randn(query) * 0.1 if self.is_additive else -torch.ones(1))

    def forward(self, query: Tensor, keys: Tensor | Reused, coverage: Tensor | None = None) -> Tensor:
        if not self.is_additive:
            scores = times(query.unsqueeze(1) * self.scale, keys, transposed=True).squeeze(1)
            return scores if coverage is None else scores + coverage * self.coverage
        keys = keys if isinstance(keys, Reused) else Reused(keys)
        shifts = self.query(query).unsqueeze(1)
        amounts = shifts.new_ones(*keys.values.shape[:2], 1)
        if coverage is not None:
            shifts = torch.cat([shifts, self.coverage.expand_as(shifts)], dim=1)
            amounts = torch.cat([amounts, coverage.unsqueeze(2)], dim=2)
        weight = self.score.weight.squeeze(0)
        return _AdditiveScores.apply(amounts, shifts, weight, keys.link, keys.values, keys.pending)


class _AdditiveScores(torch.autograd.Function):
    """`tanh(keys + amounts @ shifts) @ weight`, in few passes over the keys.

    It computes tanh(x) as 2 sigmoid(2x) - 1, which a CPU does three times as fast.
    """

    @staticmethod
    def forward(
        ctx: Any,
        amounts: Tensor,  # (rows, length, terms)
        shifts: Tensor,  # (rows, terms, width)
        weight: Tensor,  # (width,)
        link: Tensor,
        keys: Tensor,  # (rows, length, width)
        pending: PendingGradient,
    ) -> Tensor:
        sigmoids = torch.add(2 * shifts[:, :1], keys, alpha=2)  # the first amount is always 1
        if shifts.shape[1] > 1:
            sigmoids.baddbmm_(amounts[..., 1:].contiguous(), shifts[:, 1:], alpha=2)
        ctx.save_for_backward(amounts, shifts, weight, sigmoids.sigmoid_())
        ctx.pending = pending
        return sigmoids @ (2 * weight) - weight.sum()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (amounts, shifts, weight, sigmoids), gradient = ctx.saved_tensors, gradients[0]
        slopes = torch.ops.aten.sigmoid_backward(gradient[..., None].expand_as(sigmoids), sigmoids)
        scale = 4 * weight  # the gradient of tanh's input is slopes * scale
        if ctx.needs_input_grad[3]:
            ctx.pending.add(slopes, scale)
        return (
            slopes @ (shifts * scale).mT if ctx.needs_input_grad[0] else None,
            amounts.mT @ slopes * scale,
            2 * (gradient.flatten() @ sigmoids.flatten(0, 1)) - gradient.sum(),
            None,
            None,
            None,
        )


def intra_temporal_scores(scores: Tensor, past: Tensor | None) -> tuple[Tensor, Tensor]:
    """Divides each attention score by the sum of its earlier ones (Paulus et al., 2018).

    All values are logarithms. The second result is the new sum, which is `past` at the next step.
    """
    return (scores, scores) if past is None else (scores - past, torch.logaddexp(past, scores))


def pagerank(affinities: Tensor, present: Tensor) -> Tensor:
    """Each node's PageRank in a walk that restarts from node 0. Edges weigh exp(affinity), and there are no loops."""
    eye = torch.eye(present.shape[1], device=present.device, dtype=affinities.dtype)
    moves = masked_softmax(affinities.mT, present[:, None] & (eye == 0)).mT  # each column sums to 1
    restart = (1 - DAMPING) * eye[:, :1].expand(len(moves), -1, 1)
    return torch.linalg.solve(eye - DAMPING * moves, restart)[..., 0]


def rank_gains(ranks: Tensor, before: Tensor) -> Tensor:
    """Attention over sentences, by how much each one's rank has risen (Tan et al., 2017), or by rank if none has."""
    risen = (ranks - before).relu()
    risen = torch.where(risen.sum(-1, keepdim=True) > 1e-6, risen, ranks)
    return risen / risen.sum(-1, keepdim=True)


class GraphAttention(nn.Module):
    """Ranks the source's sentences by PageRank over a graph of their affinities (Tan et al., 2017).

    The decoder's state joins the sentences as node 0. Their ranks are scaled to sum to 1 without it.
    """

    def __init__(self, query: int, width: int) -> None:
        super().__init__()
        self.node = nn.Linear(query, width)
        self.keys = nn.Linear(width, width, bias=False)

    def forward(self, query: Tensor, sentences: Tensor, keys: Tensor, present: Tensor) -> Tensor:
        node = self.node(query)[:, None]
        affinities = torch.cat([node, sentences], dim=1) @ torch.cat([self.keys(node), keys], dim=1).mT
        ranks = pagerank(affinities, nn.functional.pad(present, (1, 0), value=True))[:, 1:] * present
        return ranks / ranks.sum(1, keepdim=True)
