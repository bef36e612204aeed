"""Two ways to keep a policy near what it was: a KL penalty that follows a target, and NLPO's delayed copy."""

import torch
from torch import Tensor, nn

from rlnlg.models.policy import Policy

KL_GAIN = 0.1
KL_ERROR_LIMIT = 0.2
REFRESH_STEPS = 30


class KlController(nn.Module):
    """Raises the KL penalty's weight while the divergence is above its target, and lowers it while below.

    The rule is that of Ziegler et al. (2019).
    """

    weight: Tensor

    def __init__(self, first_weight: float, target: float) -> None:
        super().__init__()
        self.target = target
        self.register_buffer("weight", torch.tensor(first_weight, dtype=torch.float64))

    def update(self, divergence: float) -> None:
        error = min(max(divergence / self.target - 1, -KL_ERROR_LIMIT), KL_ERROR_LIMIT)
        self.weight = self.weight * (1 + KL_GAIN * error)


class DelayedPolicy(nn.Module):
    """A copy of the policy that catches up every `REFRESH_STEPS` steps. Its weights are saved with the agent."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy
        self.copy: Policy | None = None
        for index, weight in enumerate(policy.trainable().values()):
            self.register_buffer(str(index), weight.detach().clone())

    @torch.no_grad()
    def at(self, step: int) -> Policy:
        """The copy to use at this step. Call it once a step, before any update."""
        trainable = self.policy.trainable()
        if step % REFRESH_STEPS == 0:
            self.copy = None
            for saved, weight in zip(self.buffers(), trainable.values(), strict=True):
                saved.copy_(weight)
        if self.copy is None:
            self.copy = self.policy.frozen(dict(zip(trainable, self.buffers(), strict=True)))
        return self.copy
