"""How many tokens a micro-batch may hold, from the memory that the device has left."""

import torch

from rlnlg.config import Config
from rlnlg.models.policy import Policy, unwrapped
from rlnlg.models.pretrained import PretrainedPolicy
from rlnlg.runtime.hardware import free_gpu_bytes

CPU_TOKENS: int = Config.model_fields["batch_tokens"].default
"""A CPU gains no speed from more."""
ACTIVATIONS_A_WEIGHT = 2.5
"""The numbers that a token keeps for the backward pass, over the model's weights divided by its width."""
CHECKPOINTED_SHARE = 0.4
USED_SHARE = 0.7
"""Of the free memory. The rest is for fragmentation, the rewards' models and long sources."""


def fitting_tokens(policy: Policy, config: Config, shares: int) -> int:
    """The budget for a pretrained policy whose gradients are not yet allocated, and are divided into `shares`."""
    if policy.device.type != "cuda":
        return CPU_TOKENS
    pretrained = unwrapped(policy)
    assert isinstance(pretrained, PretrainedPolicy)
    weights = sum(weight.numel() for weight in pretrained.model.parameters())
    trained = sum(weight.numel() for weight in policy.trainable().values())
    to_come = 12 * trained / shares + 2 * weights * (pretrained.dtype == torch.bfloat16)  # gradients, Adam, a cast
    token_bytes = ACTIVATIONS_A_WEIGHT * pretrained.dtype.itemsize * weights / policy.state_width
    token_bytes *= CHECKPOINTED_SHARE if config.activation_checkpointing else 1
    return max(int((free_gpu_bytes() - to_come) * USED_SHARE / token_bytes), 1)
