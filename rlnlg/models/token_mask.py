"""NLPO's mask of tokens: the nucleus of another model's distribution, stored with a bit for each token."""

import torch
import torch.nn.functional as F
from torch import Tensor

NUCLEUS_MASS = 0.9
LEAST_TOKENS = 100


def nucleus(logits: Tensor) -> Tensor:
    """Marks each row's likeliest tokens: the fewest that hold `NUCLEUS_MASS`, and at least `LEAST_TOKENS`."""
    probs = logits.softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))  # (rows, vocabulary)
    likeliest = probs.topk(min(LEAST_TOKENS, probs.shape[1])).values
    thresholds = likeliest[:, -1].clone()
    is_flat = likeliest.sum(-1) < NUCLEUS_MASS  # only these rows need a whole sort
    ordered = probs[is_flat].sort(descending=True).values
    last = (ordered.cumsum(-1)[:, :-1] < NUCLEUS_MASS).sum(-1, keepdim=True)
    thresholds[is_flat] = ordered.gather(1, last)[:, 0]
    return probs >= thresholds[:, None]


def pack_bits(mask: Tensor) -> Tensor:
    """(..., vocabulary) booleans -> (..., vocabulary / 8) bytes"""
    octets = F.pad(mask, (0, -mask.shape[-1] % 8)).unflatten(-1, (-1, 8))
    return (octets * _bit_values(mask.device)).sum(-1, dtype=torch.uint8)


def exclude(logits: Tensor, bits: Tensor, value: float = -torch.inf) -> Tensor:
    """The logits, with `value` for each token whose bit is set."""
    bits = bits.to(logits.device)
    mask = (bits[..., None] & _bit_values(bits.device)).bool().flatten(-2)
    return logits.masked_fill(mask[..., : logits.shape[-1]], value)


def _bit_values(device: torch.device) -> Tensor:
    return 2 ** torch.arange(8, dtype=torch.uint8, device=device)
