"""AdamW with clipping, a schedule and a running average of the weights, and its state as plain tensors."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from rlnlg.config import Config
from rlnlg.models.policy import Policy
from rlnlg.storage.checkpoints import OPTIMISER, OPTIMISERS

AGENT_LR = 0.02
"""The learning rate of an agent's own parameters. The learned baseline works in standard units."""
FLOOR = 0.1
"""The share of the peak rate at which the linear and cosine schedules end."""
SECOND_BETA = 0.999
RECENCY = 2
"""A step's share of the average grows as about this power of its number (Shamir and Zhang, 2013)."""
AVERAGE = "average"


def learning_rate(config: Config, step: int) -> float:
    """The learning rate of a step, counted from 1. It ignores `steps`, so raising that does not change a run."""
    done = min(step / config.decay_steps, 1.0)
    decay = {
        "constant": 1.0,
        "linear": 1 - (1 - FLOOR) * done,
        "cosine": FLOOR + (1 - FLOOR) * (1 + math.cos(math.pi * done)) / 2,
        "inverse-sqrt": min(math.sqrt(config.decay_steps / step), 1.0),
    }
    return config.lr * min(step / max(config.warmup, 1), 1.0) * decay[config.schedule]


class Optimiser:
    """Updates the parameters of a policy and of its agent."""

    def __init__(self, policy: Policy, agent: Mapping[str, nn.Parameter], config: Config) -> None:
        self.config, self.clipped = config, list(policy.trainable().values())
        self.named = {**policy.trainable(), **{f"agent.{name}": weight for name, weight in agent.items()}}
        betas = config.momentum, SECOND_BETA
        encoder = {name for name in policy.trainable() if config.tune_encoder and name.startswith("encoder.")}
        groups = [
            {"params": [weight for name, weight in policy.trainable().items() if (name in encoder) == is_encoder]}
            for is_encoder in (False, True)
        ]
        self.adam = torch.optim.AdamW(groups, betas=betas, weight_decay=config.weight_decay, fused=True)
        self.adam.add_param_group({"params": list(agent.values()), "lr": AGENT_LR, "weight_decay": 0.0})

    def update(self, step: int) -> dict[str, float]:
        """Applies and clears the gradients; raises FloatingPointError, changing nothing, if they are not finite."""
        gradients = [weight.grad for weight in self.clipped if weight.grad is not None]
        norm = self._whole(nn.utils.get_total_norm(gradients, foreach=True))
        if not norm.isfinite():
            raise FloatingPointError
        if norm > self.config.clip:
            nn.utils.clip_grads_with_norm_(self.clipped, self.config.clip, norm)
        self.adam.param_groups[0]["lr"] = rate = learning_rate(self.config, step)
        self.adam.param_groups[1]["lr"] = rate * self.config.encoder_lr_factor
        self.adam.step()
        self.adam.zero_grad()
        if self.config.average:
            self._add_to_average(step)
        return {"gradient_norm": float(norm), "lr": rate}

    @torch.no_grad()
    def _add_to_average(self, step: int) -> None:
        """The average is kept with Adam's moments, so it is saved, restored and divided as they are."""
        for weight in self.clipped:
            if state := self.adam.state.get(weight):
                if AVERAGE not in state:
                    state[AVERAGE] = weight.clone()
                state[AVERAGE].lerp_(weight, (RECENCY + 1) / (RECENCY + step))

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Gives the policy its average weights for a while, if it has any."""
        self._swap_with_average()
        try:
            yield
        finally:
            self._swap_with_average()

    @torch.no_grad()
    def _swap_with_average(self) -> None:
        for weight, state in self.adam.state.items():
            if AVERAGE in state:
                other, state[AVERAGE] = state[AVERAGE], weight.clone()
                weight.copy_(other)

    def state(self) -> dict[str, Tensor]:
        states = {name: self.adam.state.get(weight, {}) for name, weight in self.named.items()}
        return {f"{name}/{key}": value for name, state in states.items() for key, value in state.items()}

    def save(self, folder: Path) -> None:
        save_file(self.state(), folder / OPTIMISER)

    def restore(self, folder: Path, files: Iterable[str]) -> None:
        """Loads the state from those of a checkpoint's files that hold it."""
        saved = (load_file(folder / name).items() for name in files if Path(name).match(OPTIMISERS))
        for entry, value in chain.from_iterable(saved):
            name, _, key = entry.rpartition("/")
            if (weight := self.named.get(name)) is None:
                continue  # an earlier version may have trained weights that are now fixed
            if key == AVERAGE and not self.config.average:
                continue  # a stage may go on without validation, and the average would then go stale
            placed = value.to(weight.device, copy=True) if key == "step" else self._placed(value, weight)
            self.adam.state[weight][key] = placed

    def _whole(self, tensor: Tensor) -> Tensor:
        return tensor

    def _placed(self, value: Tensor, weight: Tensor) -> Tensor:
        return value.to(weight.device, weight.dtype, copy=True)
