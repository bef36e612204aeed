"""Fitting a pretrained generator's training to the memory that its GPU has left."""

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


def pretrained_on_gpu(policy: Policy) -> PretrainedPolicy | None:
    inner = unwrapped(policy)
    return inner if isinstance(inner, PretrainedPolicy) and policy.device.type == "cuda" else None


def _weights(pretrained: PretrainedPolicy) -> int:
    return sum(weight.numel() for weight in pretrained.model.parameters())


def fit_validation(policy: Policy) -> None:
    """Makes a bf16 LoRA policy validate as it trains, if there is no room for an exact copy with the adapter merged."""
    pretrained = pretrained_on_gpu(policy)
    if pretrained and pretrained.lora and 4 * _weights(pretrained) > free_gpu_bytes() * USED_SHARE:
        pretrained.decoding_dtype = pretrained.dtype


def fitting_tokens(policy: Policy, config: Config, shares: int, has_moments: bool) -> int:
    """The tokens of a micro-batch. The gradients, and Adam's moments, are divided into `shares`."""
    if (pretrained := pretrained_on_gpu(policy)) is None:
        return CPU_TOKENS
    weights, trained = _weights(pretrained), sum(weight.numel() for weight in policy.trainable().values())
    is_cast = pretrained.dtype == torch.bfloat16 and not (config.lora or shares > 1)
    bytes_to_come = (4 if has_moments else 12 + 4 * config.average) * trained / shares + 2 * weights * is_cast
    token_bytes = ACTIVATIONS_A_WEIGHT * pretrained.dtype.itemsize * weights / policy.state_width
    token_bytes *= CHECKPOINTED_SHARE if config.activation_checkpointing else 1
    return max(int((free_gpu_bytes() - bytes_to_come) * USED_SHARE / token_bytes), 1)
