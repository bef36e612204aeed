"""A value head, and generalised advantage estimation (GAE) over its values."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rlnlg.agents.experience import Experience

DISCOUNT = 0.99
TRACE_DECAY = 0.95
"""GAE's lambda."""


class ValueHead(nn.Module):
    """Predicts the return from the decoder's state before each action (Ranzato et al., 2016).

    It predicts in standard deviations from a baseline, so one learning rate suits every reward.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(width))

    def forward(self, states: Tensor) -> Tensor:
        width = len(self.weight)
        return F.layer_norm(states.to(self.weight.dtype), (width,)) @ self.weight / width**0.5

    def loss(self, states: Tensor, targets: Tensor, mask: Tensor) -> Tensor:
        """The mean squared error over each output's actions, summed over the outputs."""
        errors = targets - self(states)  # (sources, samples, positions)
        mask = mask.to(errors.device)
        return ((errors.square() * mask).sum(-1) / mask.sum(-1).clamp(min=1)).sum()


def sentence_shares(to_go: Tensor, sentences: Tensor) -> Tensor:
    """What each sentence adds, from values (sources, samples, sentences) that each include the later sentences'."""
    is_written = torch.arange(to_go.shape[-1], device=to_go.device) < sentences[..., None]
    return to_go - F.pad((to_go * is_written)[..., 1:], (0, 1))


def on_last_actions(rewards: Tensor, experience: Experience) -> Tensor:
    """Puts each reward (sources, samples, sentences) on the last action of its sentence, with zeros elsewhere."""
    mask = experience.actions.mask.to(rewards.device)
    sentence = experience.credit.sentence if experience.credit else torch.zeros_like(mask, dtype=torch.long)
    sentence = sentence.where(mask, -1)
    is_last = mask & (sentence != F.pad(sentence[..., 1:], (0, 1), value=-1))
    return rewards.gather(-1, sentence.clamp(min=0)) * is_last


def generalised_advantages(
    rewards: Tensor, values: Tensor, mask: Tensor, discount: float = DISCOUNT, trace_decay: float = TRACE_DECAY
) -> Tensor:
    """GAE (Schulman et al., 2016), from a reward and a value for each action. The value after an output's end is 0."""
    values = values * mask
    errors = (rewards + discount * F.pad(values[..., 1:], (0, 1)) - values) * mask
    positions = torch.arange(errors.shape[-1], device=errors.device)
    delays = (positions[:, None] - positions).to(errors)  # (later, earlier)
    return errors @ ((discount * trace_decay) ** delays.clamp(min=0)).tril() * mask
