"""The training algorithms: advantage estimators, and the table that joins them to objectives and names them.

Nothing here imports torch, so a config can be checked against its algorithm at once.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from rlnlg.agents.objectives import clipped_ratio, minimum_risk, preference, reinforce
from rlnlg.config import Config, Stage
from rlnlg.errors import UserError

if TYPE_CHECKING:
    from torch import Tensor


NEAR_TIE = 1e-6
POLICY_GRADIENT = "rlnlg.agents.policy_gradient:PolicyGradient"


def leave_one_out(rewards: Tensor) -> Tensor:
    """Each sample's reward above the mean of the other samples of its source (Kool et al., 2019)."""
    samples = rewards.shape[1]  # rewards: (sources, samples)
    return _centred(rewards) * samples / (samples - 1)


def group_relative(rewards: Tensor) -> Tensor:
    """Each reward in standard deviations from its source's mean (Shao et al., 2024).

    A group that nearly ties counts as a tie, so that rounding is not magnified.
    """
    centred = _centred(rewards)
    size = centred.abs().amax(dim=1, keepdim=True).clamp(min=1)  # the squares of extreme rewards would overflow
    deviation = (centred / size).std(dim=1, keepdim=True) * size
    return (centred / deviation).where(deviation > NEAR_TIE, 0.0)


def self_critical(rewards: Tensor) -> Tensor:
    """Each reward above that of the greedy output, which is the last column (Rennie et al., 2017)."""
    return rewards - rewards[:, -1:]


def best_only(rewards: Tensor) -> Tensor:
    """Gives each source's best sample the weight of all of them, so that it is imitated (Dong et al., 2023).

    Equally good samples share that weight. If all are equal, none gets any.
    """
    is_best = (rewards >= rewards.amax(dim=1, keepdim=True) - NEAR_TIE).to(rewards.dtype)
    share = is_best.mean(dim=1, keepdim=True)
    return is_best / share * (share < 1)


def unchanged(rewards: Tensor) -> Tensor:
    """The rewards as they are, for an algorithm whose baseline comes from earlier steps."""
    return rewards


def _centred(rewards: Tensor) -> Tensor:
    shifted = rewards - rewards[:, :1]  # equal rewards give exactly zero, whatever their size
    return shifted - shifted.mean(dim=1, keepdim=True)


@dataclass(frozen=True)
class Algorithm:
    """A way to turn samples and their rewards into updates. With no arguments it is RLOO."""

    estimate: Callable[[Tensor], Tensor] = leave_one_out
    """From rewards (sources, samples) to advantages of the same shape."""
    objective: Callable[..., Tensor] = reinforce
    """From (scores, experience, advantages) to losses whose first dimension is the sources.

    The agent sums them, and divides by the batch's samples.
    """
    epochs: int = 1
    """Updates on each batch of samples."""
    least_samples: int = 2
    greedy: bool = False
    """Whether each source's greedy output is added as a last sample."""
    standardised: bool = False
    """Whether advantages are in standard deviations. The KL and entropy terms are then added after the estimate."""
    baseline: Literal["average", "learned"] | None = None
    """A baseline from earlier steps, which is subtracted from the rewards."""
    gae: bool = False
    """Whether a value head spreads each output's advantage over its actions, by generalised advantage estimation."""
    masked: bool = False
    """Whether tokens are drawn from the nucleus of a delayed copy of the policy (Ramamurthy et al., 2023)."""
    needs_reference: bool = False
    """Whether the objective reads the starting model's log-probabilities, even with no KL penalty."""
    defaults: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """Config keys for which it has other defaults than the task's."""
    reference_prefix: bool = False
    """Whether samples begin with the reference's first tokens, under cross-entropy (Ranzato et al., 2016)."""
    keys: tuple[str, ...] = ()
    """The config keys that this algorithm alone reads."""
    task: str | None = None
    """The only task that it works for."""
    stage: Stage = "rl"
    entry_point: str = POLICY_GRADIENT
    """The class of the agent that runs it."""

    @property
    def __name__(self) -> str:
        """A name for messages and for a sweep's folders."""
        functions = (self.estimate, self.objective)
        names = [getattr(function, "__name__", type(function).__name__) for function in functions]
        return "-".join([*names, str(self.epochs)])

    @property
    def is_policy_gradient(self) -> bool:
        return self.entry_point == POLICY_GRADIENT

    @property
    def implied_settings(self) -> dict[str, Any]:
        """The defaults that naming this algorithm sets."""
        return {**self.defaults, "task": self.task} if self.task else dict(self.defaults)

    def has_cross_entropy(self, config: Config) -> bool:
        """Whether the loss has a term on the references."""
        return self.stage != "rl" or self.reference_prefix or config.mle_weight > 0

    def configured(self, config: Config) -> Algorithm:
        """Applies the config's keys. With several epochs, PPO's clipped loss replaces REINFORCE."""
        epochs = config.epochs or self.epochs
        objective = clipped_ratio if epochs > 1 and self.objective is reinforce else self.objective
        if objective is minimum_risk:
            objective = partial(minimum_risk, alpha=config.mrt_alpha)
        if objective is preference:
            objective = partial(preference, beta=config.dpo_beta)
        baseline = config.baseline if "baseline" in self.keys else self.baseline
        return replace(self, epochs=epochs, objective=objective, baseline=baseline)

    def check(self, config: Config) -> None:
        """Refuses a config that the algorithm cannot train with."""
        name = config.agent
        if self.epochs < 1:
            raise UserError(f"agent: {name} has {self.epochs} epochs, and needs at least 1")
        if self.is_policy_gradient and config.samples < self.least_samples:
            raise UserError(
                f"samples: {name} compares the samples of a source, so it needs at least {self.least_samples}"
            )
        if self.task not in (None, config.task):
            raise UserError(f"agent: {name} needs --task {self.task}")
        if config.intermediate and not self.is_policy_gradient:
            raise UserError(f"intermediate: the {name} agent pays whole extracts")
        if config.intermediate and self.objective in (minimum_risk, preference):
            raise UserError(f"intermediate: the {name} agent compares whole outputs")
        if self.masked and config.task == "extract":
            raise UserError(f"agent: {name} masks a vocabulary, which an extractor does not have; use ppo")
        if self.reference_prefix and config.task == "extract":
            raise UserError(f"agent: {name} continues a reference's tokens, which an extract does not have")


MLE = Algorithm(stage="mle", entry_point="rlnlg.agents.mle:Mle")
PPO = Algorithm(leave_one_out, clipped_ratio, epochs=4, standardised=True, gae=True, defaults={"kl_target": 0.2})
ALGORITHMS = {
    "mle": MLE,
    "rloo": Algorithm(leave_one_out),
    "grpo": Algorithm(group_relative, standardised=True),
    "scst": Algorithm(self_critical, greedy=True, least_samples=1),
    "reinforce": Algorithm(unchanged, baseline="average", keys=("baseline",), least_samples=1),
    "mixer": Algorithm(unchanged, baseline="learned", reference_prefix=True, least_samples=1),
    "ppo": PPO,
    "nlpo": replace(PPO, masked=True),
    "dpo": Algorithm(objective=preference, needs_reference=True, keys=("dpo_beta",), defaults={"kl": 0.0}),
    "mrt": Algorithm(objective=minimum_risk, keys=("mrt_alpha",)),
    "best-of-n": Algorithm(best_only, standardised=True),  # so that the KL penalty breaks no tie
    "refresh": Algorithm(
        task="extract",
        keys=("candidates",),
        defaults={"rl_lr": 2e-4},  # the task's rate was chosen for the agents that sample
        entry_point="rlnlg.agents.refresh:Refresh",
    ),
}
