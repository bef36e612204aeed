"""The attention's hand-written gradients against autograd's."""

import pytest
import torch

from rlnlg.models.parts.attention import Attention
from rlnlg.models.parts.reuse import Reused, times


@pytest.mark.parametrize("kind", ["additive", "bilinear"])
@pytest.mark.parametrize("has_coverage", [False, True])
def test_steps_over_fewer_and_fewer_rows_have_the_gradients_of_the_plain_formula(kind, has_coverage):
    torch.manual_seed(0)
    attention = Attention(kind, 5, 5, has_coverage).double()
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((4, 6, 5), (4, 6, 5), (4, 5))]

    def formula(query, keys, coverage):
        if kind == "bilinear":
            return (keys @ query[..., None])[..., 0] + (coverage * attention.coverage if has_coverage else 0)
        sums = (
            keys + attention.query(query)[:, None] + (coverage[..., None] * attention.coverage if has_coverage else 0)
        )
        return attention.score(sums.tanh())[..., 0]

    def unrolled(score, wrap):
        keys, states, query = wrap(inputs[0]), wrap(inputs[1]), inputs[2]
        coverage, total = query.new_zeros(4, 6), 0
        for rows in map(slice, (4, 4, 3, 1)):
            scores = score(query[rows], keys[rows], coverage[rows] if has_coverage else None)
            coverage, query = (
                coverage[rows] + scores.softmax(-1),
                times(scores.softmax(-1)[:, None], states[rows])[:, 0],
            )
            total = total + query.square().sum() + scores.sum()
        return total, torch.autograd.grad(total, [*inputs, *attention.parameters()], materialize_grads=True)

    torch.testing.assert_close(unrolled(attention, Reused), unrolled(formula, lambda matrices: matrices))
