"""Collecting rollouts: sampled outputs with their rewards, per-sentence credit, and how degenerate each one is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from rlnlg.agents.agent import Batch, Feedback
from rlnlg.config import Config
from rlnlg.data.example import Example
from rlnlg.data.sentences import split_sentences
from rlnlg.models.policy import Actions, Policy
from rlnlg.rewards.guard import Guard
from rlnlg.rewards.vector_env import compute_rewards

LOGGED_CHARACTERS = 500


@dataclass(frozen=True)
class SentenceCredit:
    """Intermediate rewards: a sentence earns what it adds to the reward of those before (Celikyilmaz et al., 2018)."""

    rewards: Tensor  # (sources, samples, sentences): they add up to the output's, and are 0 past its last sentence
    sentence: Tensor  # (sources, samples, positions): the sentence that each action belongs to

    def by_sentence(self, values: Tensor) -> Tensor:
        """Sums a value for each action over the actions of each sentence."""
        return torch.zeros_like(self.rewards).scatter_add(-1, self.sentence, values.to(self.rewards))

    def by_action(self, values: Tensor) -> Tensor:
        """Gives each action the value of the sentence that was open before it.

        A sentence's first token therefore gets the earlier one's. A baseline must not depend on the action.
        """
        return values.gather(-1, F.pad(self.sentence[..., :-1], (1, 0)))


class Signals(NamedTuple):
    """What one constraint measured."""

    samples: Tensor  # (sources, samples)
    greedy: Tensor  # (sources,)
    levels: Tensor  # (sources,): what the greedy output should reach


@dataclass(frozen=True)
class Rollout:
    """The samples of some sources, and what they earned. Each tensor is (sources, samples)."""

    examples: Sequence[Example]
    actions: Actions
    rewards: Tensor  # in their own units
    parts: dict[str, Tensor]  # each reward of a mix, unweighted
    severity: Tensor  # how degenerate the guard finds each sample; 0 for a sound one
    credit: SentenceCredit | None
    outputs: Sequence[str] = field(default=(), kw_only=True)  # each source's in turn
    signals: Sequence[Signals] = field(default=(), kw_only=True)  # one for each constraint

    @property
    def sentence_rewards(self) -> Tensor:
        """The rewards as (sources, samples, sentences). Without credit by sentence, an output is one sentence."""
        return self.credit.rewards if self.credit else self.rewards[..., None]

    @property
    def sentences(self) -> Tensor:
        """How many credited sentences each output has."""
        return self.credit.sentence.amax(-1) + 1 if self.credit else torch.ones_like(self.rewards)

    def by_sentence(self, values: Tensor) -> Tensor:
        """Sums a value for each action into the shape of `sentence_rewards`."""
        return self.credit.by_sentence(values) if self.credit else values.sum(-1, keepdim=True)

    def figures(self) -> dict[str, Tensor]:
        """What is logged about each sample."""
        return {
            "reward": self.rewards,
            **{f"reward/{name}": values for name, values in self.parts.items()},
            "guarded": self.severity > 0,
            "cut_off": self.actions.cut_off,
            "length": self.actions.mask.sum(-1),
            **({"sentences": self.sentences} if self.credit else {}),
        }


@dataclass(frozen=True)
class Experience(Rollout):
    """A rollout with its log-probabilities and its shaped rewards. An objective is given this."""

    log_probs: Tensor  # (sources, samples, positions): under the policy that sampled, with no gradient
    reference_log_probs: Tensor | None  # under the starting model, if the KL penalty or the objective needs it
    returns: Tensor  # (sources, samples, sentences): the rescaled rewards less the KL and entropy terms
    shaped: Tensor  # the same shape: the returns from each sentence on, with degenerate samples ranked last
    penalties: Tensor  # the same shape: the KL and entropy terms from each sentence on
    action_penalties: Tensor  # (sources, samples, positions): those terms for each action

    @property
    def shaped_rewards(self) -> Tensor:
        """Each sample's reward after rescaling, the penalties and the guard, as (sources, samples)."""
        return self.shaped[..., 0]


def described(experience: Experience, source: int, advantages: Tensor, guard: Guard | None) -> dict[str, Any]:
    """One source's samples as a row of `rollouts.jsonl`. An advantage is the mean over the sample's actions."""
    example, mask = experience.examples[source], experience.actions.mask[source].to(advantages.device)
    means = ((advantages[source] * mask).sum(-1) / mask.sum(-1).clamp(min=1)).tolist()
    parts = {name: values[source].tolist() for name, values in experience.parts.items()}
    outputs = experience.outputs[source * len(means) : (source + 1) * len(means)]
    samples = [
        {
            "output": str(output),
            "reward": reward,
            "parts": {name: None if math.isnan(values[column]) else values[column] for name, values in parts.items()},
            "advantage": means[column],
            "faults": list(guard.faults(output, example.source)) if guard else [],
        }
        for column, (output, reward) in enumerate(zip(outputs, experience.rewards[source].tolist(), strict=True))
    ]
    return {"id": example.id, "source": example.source[:LOGGED_CHARACTERS], "samples": samples}


def noise(batch: Batch, config: Config, columns: int, max_actions: int) -> Tensor:
    """Uniform noise to sample with. Columns past `config.samples` are negative, which asks for the greedy output.

    It is keyed by seed, step, example and sample, so a sample does not depend on what it is batched with.
    """
    keys = [(config.seed, batch.step, index) for index in batch.indices]
    uniform = torch.from_numpy(np.stack([np.random.default_rng(key).random((columns, max_actions)) for key in keys]))
    uniform[:, config.samples :] = -1
    return uniform


def prefix_length(config: Config, step: int) -> int:
    """How many tokens of the reference MIXER's samples begin with at this step."""
    return max(config.mixer_tokens - config.mixer_shift * (step // config.mixer_every), 0)


def roll_out(feedback: Feedback, policy: Policy, batch: Batch, actions: Actions, by_sentence: bool) -> Rollout:
    """Takes the sampled actions, as text, to the environment and to the guard."""
    sources, samples, _ = actions.ids.shape
    outputs = policy.texts(batch.examples, actions)
    owners = [example for example in batch.examples for _ in range(samples)]
    rewards, parts = compute_rewards(feedback.environment(len(outputs)), owners, outputs, batch.step)
    severity = feedback.guard.severities(outputs, owners) if feedback.guard else [0.0] * len(outputs)

    def grouped(values: Any) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float64, device=policy.device).view(sources, samples)

    return Rollout(
        examples=batch.examples,
        actions=actions,
        outputs=outputs,
        rewards=grouped(rewards),
        parts={name: grouped(values) for name, values in parts.items()},
        severity=grouped(severity),
        credit=_credit_by_sentence(feedback, policy, batch, actions, grouped(rewards)) if by_sentence else None,
    )


def _credit_by_sentence(
    feedback: Feedback, policy: Policy, batch: Batch, actions: Actions, rewards: Tensor
) -> SentenceCredit:
    """Has the environment pay each output as it stood after each of its sentences."""
    sources, samples, positions = actions.ids.shape
    never = torch.zeros_like(actions.cut_off)
    prefixes = [
        policy.texts(batch.examples, replace(actions, lengths=actions.lengths.clamp(max=end), cut_off=never))
        for end in range(1, positions + 1)
    ]
    counts = torch.tensor([[len(split_sentences(text)) for text in texts] for texts in prefixes]).T
    reached = counts.clamp(min=1).cummax(dim=1).values  # (outputs, positions)
    opens_sentence = F.pad(reached[:, 1:] > reached[:, :-1], (1, 0))
    sentence = opens_sentence.cumsum(1)

    so_far = rewards.flatten().cpu()[:, None].repeat(1, int(sentence.max()) + 1)  # the reward after each sentence
    rows, starts = opens_sentence.nonzero().T.tolist()
    if rows:
        texts = [prefixes[start - 1][row] for row, start in zip(rows, starts, strict=True)]
        owners = [batch.examples[row // samples] for row in rows]
        paid, _ = compute_rewards(feedback.environment(len(texts)), owners, texts, batch.step)
        so_far[rows, sentence[rows, starts] - 1] = so_far.new_tensor(paid)
    earned = so_far.diff(prepend=torch.zeros_like(so_far[:, :1]))
    return SentenceCredit(*(values.view(sources, samples, -1).to(rewards.device) for values in (earned, sentence)))
