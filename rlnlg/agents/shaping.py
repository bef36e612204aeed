"""Reward shaping: rescaling, the KL and entropy terms, and ranking degenerate samples last.

Its running statistics come from earlier steps, so they add no bias. Until a spread is measured, a step uses its own.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from rlnlg.agents.algorithms import Algorithm
from rlnlg.agents.experience import Experience, Rollout
from rlnlg.config import Config
from rlnlg.models.policy import Scores

DECAY = 0.9
ROUNDING = 1e-12
"""Rewards that differ by less than this share of their size are equal."""


def shape(
    rollout: Rollout,
    scores: Scores,
    reference_log_probs: Tensor | None,
    statistics: RewardStatistics,
    algorithm: Algorithm,
    kl_weight: float,
    add_signals: Callable[[Tensor], Tensor] | None = None,
) -> Experience:
    """Turns the rewards that the environment paid into those that the algorithm learns from.

    `add_signals` adds the constraints' terms to the rescaled rewards.
    """
    config, log_probs = statistics.config, scores.log_probs.detach()
    penalties = torch.zeros_like(log_probs)
    if reference_log_probs is not None:
        penalties = kl_weight * (log_probs - reference_log_probs)
    if scores.entropy is not None:  # as a reward, it credits an action with the entropy that it leads to
        penalties = penalties - config.entropy * scores.entropy.detach()
    action_penalties = penalties
    penalties = rollout.by_sentence(penalties)  # (sources, samples, sentences)
    rescaled = statistics.scale(rollout.sentence_rewards)
    if add_signals:
        rescaled = add_signals(rescaled)
    returns = rescaled - penalties

    severity = rollout.severity[..., None]
    shaped = demote(
        to_go(rescaled if algorithm.standardised else returns),
        severity,
        mean_return=statistics.mean_return(rollout),
        usual_spread=config.reward_spread or statistics.average.spread,
        least_spread=config.reward_spread,
    )
    penalties = to_go(penalties)
    worst_penalty = penalties.amax(1, keepdim=True)
    return Experience(
        **vars(rollout),
        log_probs=log_probs,
        reference_log_probs=reference_log_probs,
        returns=returns,
        shaped=shaped,
        penalties=torch.where(severity > 0, worst_penalty, penalties),
        action_penalties=action_penalties,
    )


def to_go(values: Tensor) -> Tensor:
    """The reward-to-go: each sentence's value plus those of the later ones.

    If a sentence were credited with its own value alone, a policy would gain by joining its sentences.
    """
    return values.flip(-1).cumsum(-1).flip(-1)


def demote(
    rewards: Tensor, severity: Tensor, mean_return: Tensor, usual_spread: Tensor | float, least_spread: float = 0.0
) -> Tensor:
    """Ranks each degenerate sample below every sound one of its source, and further below the worse it is.

    The margin is in units of the rewards' own spread, so the result shifts and scales with the reward. A
    degenerate sample's own reward is ignored, unless all the samples of its source are degenerate.
    """
    is_sound = severity == 0
    worst = rewards.masked_fill(~is_sound, torch.inf).amin(dim=1, keepdim=True)
    best = rewards.masked_fill(~is_sound, -torch.inf).amax(dim=1, keepdim=True)
    floor = torch.where(worst.isfinite(), worst, rewards.amin(dim=1, keepdim=True).minimum(mean_return))
    spread = torch.where(best > worst, (best - worst) / 2, usual_spread).clamp(min=least_spread)
    return torch.where(is_sound, rewards, floor - spread * (0.5 + severity))


def deviation(rewards: Tensor) -> float:
    """The standard deviation of some rewards, or 0 if they differ only by rounding."""
    if len(rewards) < 2 or not rewards.any():
        return 0.0
    size = rewards.abs().max()
    relative = (rewards / size).std()  # the squares of the rewards themselves could overflow
    return float(relative * size) if relative > ROUNDING else 0.0


class RewardScale(nn.Module):
    """Measures how much the rewards of one source's samples differ, and rescales them to differ by `target`.

    The measure is the median over a step's sources, and then the geometric mean over all steps so far. It settles as
    the run goes on, and an extreme reward hardly moves it. A target of 0 leaves rewards as they are.
    """

    origin: Tensor  # the reward that is rescaled to 0
    latest: Tensor  # the median reward of the latest step, once there has been one
    has_latest: Tensor
    log_spread: Tensor
    steps: Tensor  # those in which some rewards differed

    def __init__(self, target: float) -> None:
        super().__init__()
        self.target = target
        for name in ("origin", "latest", "has_latest", "log_spread", "steps"):
            self.register_buffer(name, torch.zeros((), dtype=torch.float64))

    @property
    def raw_spread(self) -> float:
        """The spread in the reward's own units, or 0 while every group has tied."""
        return float(self.log_spread.exp()) if self.steps else 0.0

    @property
    def spread(self) -> float:
        """The spread of the rescaled rewards."""
        return self.target or self.raw_spread

    def forward(self, rewards: Tensor) -> Tensor:
        """Rescales rewards (sources, samples, sentences). `origin` is subtracted from the first sentence only."""
        if not self.target:
            return rewards
        if not self.steps:
            return torch.zeros_like(rewards)
        shifted = torch.cat([rewards[..., :1] - self.origin, rewards[..., 1:]], dim=-1)
        return shifted / self.raw_spread * self.target

    def update(self, rewards: Tensor, is_sound: Tensor) -> dict[str, float]:
        """Measures a whole step's rewards (sources, samples), and gives the figures to log.

        Degenerate samples and groups that tie are left out of the spread.
        """
        spreads = rewards.new_tensor(self._deviations(rewards, is_sound))
        ties = [not spread for spread in self._deviations(rewards, torch.ones_like(is_sound))]
        if is_sound.any():
            self.latest.copy_(rewards[is_sound].median())
            self.has_latest.fill_(1)
        if spreads.any():
            if not self.steps:
                self.origin.copy_(self.latest)
            self.steps += 1
            self.log_spread += (spreads[spreads > 0].quantile(0.5).log() - self.log_spread) / self.steps
        return {"tied": sum(ties) / len(ties), "spread": self.raw_spread}

    def _deviations(self, rewards: Tensor, counted: Tensor) -> list[float]:
        """Each group's standard deviation. With one sample a source, the group is the batch and the last step."""
        if rewards.shape[1] > 1:
            return [deviation(group[kept]) for group, kept in zip(rewards, counted, strict=True)]
        earlier = [self.latest[None]] if self.has_latest else []
        return [deviation(torch.cat([rewards[counted], *earlier]))]


class MovingAverage(nn.Module):
    """The mean and standard deviation of recent rewards. Both start at 0."""

    mean: Tensor
    spread: Tensor
    weight: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("mean", "spread", "weight"):
            self.register_buffer(name, torch.zeros((), dtype=torch.float64))

    def update(self, rewards: Tensor) -> None:
        if not rewards.numel():
            return
        self.weight = DECAY * self.weight + 1
        self.mean = self.mean + (rewards.mean() - self.mean) / self.weight
        self.spread = self.spread + ((rewards - self.mean).square().mean().sqrt() - self.spread) / self.weight


class Outcomes(NamedTuple):
    """What the running statistics take from a step's samples. Each tensor is (sources, samples)."""

    rewards: Tensor  # in their own units
    severity: Tensor
    returns: Tensor  # rescaled, and less the penalties
    first_returns: Tensor  # the first sentence's share of those
    sentences: Tensor

    @classmethod
    def of(cls, experience: Experience) -> Self:
        returns = experience.returns
        return cls(experience.rewards, experience.severity, returns.sum(-1), returns[..., 0], experience.sentences)


class RewardStatistics(nn.Module):
    """One reward's running statistics: its scale, and the moving averages that serve as baselines.

    Later sentences have an average of their own, because a reward's offset falls wholly on the first.
    """

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.scale = RewardScale(config.reward_spread)
        self.average = MovingAverage()
        self.later_sentences = MovingAverage()

    def mean_return(self, rollout: Rollout) -> Tensor:
        """The recent mean return: of an output, and with credit by sentence also of a sentence after the first."""
        if rollout.credit is None:
            return self.average.mean
        later = rollout.credit.rewards.shape[-1] - 1
        return torch.stack([self.average.mean, *[self.later_sentences.mean] * later])

    def update_baselines(self, outcomes: Outcomes) -> None:
        """Adds a step's returns to the moving averages.

        Degenerate samples are left out, unless rewards keep their own units, where they set the guard's margin.
        """
        counted = (outcomes.severity == 0) | (not self.config.reward_spread)
        counted[:, self.config.samples :] = False
        returns = outcomes.returns[counted]
        self.average.update(returns)
        if self.config.intermediate:
            firsts, sentences = outcomes.first_returns[counted], outcomes.sentences[counted]
            self.later_sentences.update(((returns - firsts) / (sentences - 1))[sentences > 1])
