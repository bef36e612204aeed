"""The vocabulary projection, fused with the log-probabilities that training needs from it."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from rlnlg.models.fast.transformer import Linear
from rlnlg.models.lora import NewRows
from rlnlg.models.token_mask import exclude
from rlnlg.runtime.matmul import linear

CHUNK_ELEMENTS = {"cpu": 2**19, "cuda": 2**27}
"""Logits handled at a time: on a CPU, few enough to stay in its cache."""


class Ban(NamedTuple):
    """The tokens that each row could not choose."""

    eos_ids: tuple[int, ...]
    is_early: Tensor  # (rows,): too soon for those end tokens
    excluded: Tensor | None  # (rows, bytes): NLPO's mask


def chosen_log_probs(
    head: Linear, hidden: Tensor, targets: Tensor, temperature: float, ban: Ban, with_entropy: bool
) -> tuple[Tensor, Tensor]:
    """Each row's log-probability of its target under the head, and its entropy (zero unless asked for)."""

    def tracked(weight: Tensor) -> Tensor:
        """A Function is told that a parameter needs its gradient even under `no_grad`."""
        return weight if torch.is_grad_enabled() else weight.detach()

    new_rows = new_tokens = None
    if isinstance(head.adapter, NewRows):
        new_rows, new_tokens = tracked(head.adapter.rows), head.adapter.tokens
    return _ChosenLogProbs.apply(
        hidden, tracked(head.weight), new_rows, new_tokens, head.bias, targets, temperature, ban, with_entropy
    )


class _ChosenLogProbs(torch.autograd.Function):
    """The head's product, log-softmax and choice of the targets as one operation, to save memory.

    Autograd would hold the logits, their log-softmax and both gradients, mostly in fp32. This holds one matrix,
    `softmax - one_hot(target)` in the weights' precision, from which the backward pass is two products.
    """

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,  # (rows, width)
        weight: Tensor,  # (vocabulary, width)
        new_rows: Tensor | None,  # (added tokens, width): LoRA's update to these tokens' rows of the weight
        new_tokens: Tensor | None,  # (added tokens,)
        bias: Tensor | None,  # a buffer, never trained
        targets: Tensor,  # (rows,)
        temperature: float,
        ban: Ban,
        with_entropy: bool,
    ) -> tuple[Tensor, Tensor]:
        precise = torch.promote_types(weight.dtype, torch.float32)
        log_probs, entropy = hidden.new_zeros(2, len(hidden), dtype=precise).unbind()
        size = max(CHUNK_ELEMENTS[weight.device.type] // len(weight), 4)
        chunks = [slice(start, start + size) for start in range(0, len(hidden), size)]
        errors = linear(hidden, weight, bias)  # logits, overwritten a chunk at a time
        if new_rows is not None and new_tokens is not None:
            errors.index_add_(1, new_tokens, linear(hidden, new_rows))
        entropy_slopes = torch.empty_like(errors) if with_entropy and any(ctx.needs_input_grad) else None
        for rows in chunks:
            logits = errors[rows] if temperature == 1 else errors[rows].to(precise) / temperature
            for token in ban.eos_ids:
                logits[:, token].masked_fill_(ban.is_early[rows], -torch.inf)
            if ban.excluded is not None:
                logits = exclude(logits, ban.excluded[rows])
            chunk = logits.log_softmax(-1, dtype=precise)
            chosen = targets[rows, None]
            log_probs[rows] = chunk.gather(1, chosen)[:, 0]
            if with_entropy:
                probs = chunk.exp()
                entropy[rows] = -(probs * chunk.clamp(min=-1e4)).sum(-1)
                if entropy_slopes is not None:
                    entropy_slopes[rows] = probs * (chunk.clamp(min=-1e4) + entropy[rows, None])
            if any(ctx.needs_input_grad):
                errors[rows] = chunk.exp_().scatter_(1, chosen, log_probs[rows, None].expm1())
        ctx.save_for_backward(hidden, weight, new_rows, new_tokens, errors, entropy_slopes)
        ctx.temperature = temperature
        return log_probs.clone(), entropy.clone()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight, new_rows, new_tokens, errors, entropy_slopes = ctx.saved_tensors
        scale, entropy_scale = (gradient[:, None] / -ctx.temperature for gradient in gradients)
        if entropy_slopes is not None:
            errors = (errors * scale.to(errors.dtype)).addcmul_(entropy_slopes, entropy_scale.to(errors.dtype))
            scale = torch.ones_like(scale)
        scaled_hidden = (hidden * scale).to(hidden.dtype)
        hidden_gradient = linear(errors, weight.T)
        weight_gradient = linear(errors.T, scaled_hidden.T) if ctx.needs_input_grad[1] else None
        rows_gradient = None
        if new_rows is not None:
            new_errors = errors.index_select(1, new_tokens)  # (rows, added tokens)
            hidden_gradient.addmm_(new_errors, new_rows)
            rows_gradient = new_errors.T @ scaled_hidden
        hidden_gradient = (hidden_gradient * scale).to(hidden.dtype)
        return hidden_gradient, weight_gradient, rows_gradient, None, None, None, None, None, None
