"""Constrained RL for `keep`: each kept signal joins the reward, with a Lagrange multiplier that sets itself.

A constraint is about the outputs that users get. So its shortfall is measured on greedy outputs, against the starting
model's greedy outputs for the same sources. The samples only show which way raises the signal.
"""

from collections.abc import Callable, Sequence

import torch
from gymnasium.vector import VectorEnv
from torch import Tensor, nn

from rlnlg.agents.experience import Rollout, Signals
from rlnlg.agents.shaping import RewardScale
from rlnlg.data.completion import Completion
from rlnlg.rewards.constraints import Constraint
from rlnlg.rewards.vector_env import compute_rewards

FIRST_WEIGHT = 0.5
"""From a higher one, a policy settles on copying before the weight has fallen, and then explores too little."""
MOST_WEIGHT = 5.0
INTEGRAL_GAIN = 0.05
PROPORTIONAL_GAIN = 1.0
SMOOTHING = 0.7
"""A policy follows a weight about ten steps late. More lag or more integral gain makes the two oscillate."""
MARGIN = 0.1
"""How far above its level a signal is held, so that most checkpoints pass validation.

It is in standard deviations of the sources' shortfalls, so it vanishes for a signal that is at its ceiling.
"""


class Multiplier(nn.Module):
    """One constraint's weight against the reward, where both have the same spread. A PI controller sets it."""

    integral: Tensor
    shortfall: Tensor  # smoothed, in the signal's spreads

    def __init__(self, constraint: Constraint, environment: Callable[[int], VectorEnv]) -> None:
        super().__init__()
        self.constraint, self.environment = constraint, environment
        self.scale = RewardScale(1.0)
        self.register_buffer("integral", torch.tensor(FIRST_WEIGHT, dtype=torch.float64))
        self.register_buffer("shortfall", torch.zeros((), dtype=torch.float64))

    @property
    def weight(self) -> float:
        return float((self.integral + PROPORTIONAL_GAIN * self.shortfall).clamp(0, MOST_WEIGHT))

    def measure(self, rollout: Rollout, outputs: Sequence[Sequence[Completion]]) -> Signals:
        """Scores each source's outputs: its samples, its greedy output, and any of the starting model.

        The samples are not scored if the reward has already done so, or while a weight of 0 would ignore the result.
        """
        level, samples = self.constraint.level, rollout.rewards.shape[1]
        known = self.constraint.among(rollout.parts) if self.weight else torch.zeros_like(rollout.rewards)
        skipped = 0 if known is None else samples
        scored = [texts[skipped : samples + (2 if level is None else 1)] for texts in outputs]
        owners = [example for example, texts in zip(rollout.examples, scored, strict=True) for _ in texts]
        flat = [text for texts in scored for text in texts]
        values, _ = compute_rewards(self.environment(len(flat)), owners, flat)
        table = rollout.rewards.new_tensor(values).view(len(scored), -1)
        greedy = table[:, samples - skipped]
        levels = table[:, -1] if level is None else torch.full_like(greedy, level)
        return Signals(table[:, :samples] if known is None else known, greedy, levels)

    def update(self, signals: Signals, is_sound: Tensor) -> dict[str, float]:
        """Moves the weight after a whole step. Gives the step's metrics, in the units that `evaluate` shows."""
        name, unit = f"keep/{self.constraint.name}", self.constraint.unit
        shortfalls = signals.levels - signals.greedy
        metrics = {
            name: float(signals.greedy.mean()) * unit,
            f"{name}/shortfall": float(shortfalls.mean()) * abs(unit),
            f"{name}/weight": self.weight,
        }
        if self.weight:
            self.scale.update(signals.samples, is_sound)
        if self.scale.raw_spread:
            shortfalls = shortfalls / self.scale.raw_spread
            shortfall = (shortfalls.mean() + MARGIN * shortfalls.std(correction=0)).clamp(-1, 1)
            self.integral = (self.integral + INTEGRAL_GAIN * shortfall).clamp(0, MOST_WEIGHT)
            self.shortfall = SMOOTHING * self.shortfall + (1 - SMOOTHING) * shortfall
        return metrics


def constrained(
    multipliers: Sequence[Multiplier], signals: Sequence[Signals], spread: float, rewards: Tensor
) -> Tensor:
    """Adds the weighted signals to rescaled rewards (sources, samples, sentences) that have this spread.

    The sum is shrunk back to about that spread, so that the KL penalty keeps its weight.
    """
    for multiplier, signal in zip(multipliers, signals, strict=True):
        rewards = rewards + multiplier.weight * spread * multiplier.scale(signal.samples[..., None])
    return rewards / (1 + sum(multiplier.weight**2 for multiplier in multipliers)) ** 0.5
