"""The losses that the algorithms minimise. Each gives a loss for every source, sample or action.

Nothing here imports torch, so a config can be checked against its algorithm at once.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

    from rlnlg.agents.experience import Experience
    from rlnlg.models.policy import Scores

CLIP_RANGE = 0.2


def reinforce(scores: Scores, experience: Experience, advantages: Tensor) -> Tensor:
    """The REINFORCE loss of each action: its log-probability, weighted by its advantage (Williams, 1992)."""
    return -advantages * scores.log_probs  # (sources, samples, positions)


def clipped_ratio(scores: Scores, experience: Experience, advantages: Tensor) -> Tensor:
    """PPO's clipped loss of each action (Schulman et al., 2017). Its first gradient is that of REINFORCE."""
    ratio = (scores.log_probs - experience.log_probs).exp()
    clipped = ratio.clamp(1 - CLIP_RANGE, 1 + CLIP_RANGE)
    return -(advantages * ratio).minimum(advantages * clipped)


def minimum_risk(scores: Scores, experience: Experience, advantages: Tensor, alpha: float) -> Tensor:
    """The negative expected reward over each source's distinct samples (Shen et al., 2016).

    Their probabilities are raised to the power alpha and normalised. The loss is divided by alpha, and multiplied by
    the number of samples, so that its gradient has the size of REINFORCE's. No degenerate sample is made likelier.
    """
    ids, rewards = experience.actions.ids, experience.shaped_rewards  # rewards: (sources, samples)
    is_same = (ids[:, :, None] == ids[:, None]).all(-1)  # (sources, samples, samples)
    is_repeat = is_same.tril(-1).any(-1).to(rewards.device)
    logits = (alpha * scores.log_probs.sum(-1)).masked_fill(is_repeat, -float("inf"))
    centred = rewards - rewards.mean(dim=1, keepdim=True)
    is_raised = centred > (logits.softmax(-1) * centred).sum(-1, keepdim=True)
    weights = logits.where(~is_raised | (experience.severity == 0), logits.detach()).softmax(-1)
    return -(weights * centred).sum(-1) * rewards.shape[1] / alpha


def preference(scores: Scores, experience: Experience, advantages: Tensor, beta: float) -> Tensor:
    """DPO's loss (Rafailov et al., 2023), as a mean over all pairs of a source's samples.

    A tie counts as zero. A degenerate sample that beats a worse one is not made likelier.
    """
    assert experience.reference_log_probs is not None
    rewards = experience.shaped_rewards  # (sources, samples)
    implicit = beta * (scores.log_probs - experience.reference_log_probs).sum(-1)
    winners = implicit.where(experience.severity == 0, implicit.detach())
    margins = winners[:, :, None] - implicit[:, None]  # (sources, winner, loser)
    losses = (-margins).logaddexp(margins.new_zeros(()))  # -log sigmoid(margin)
    wins = rewards[:, :, None] > rewards[:, None]
    return (losses * wins).sum(-1) * 2 / (rewards.shape[1] - 1)
