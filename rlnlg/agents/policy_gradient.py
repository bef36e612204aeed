"""The policy-gradient agent. For each batch it collects, shapes, estimates advantages, and minimises an objective."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn

from rlnlg.agents.agent import Agent, Batch, Feedback, StepMetrics, summed, without_abstentions
from rlnlg.agents.algorithms import Algorithm, leave_one_out
from rlnlg.agents.constraints import Multiplier, constrained
from rlnlg.agents.critic import ValueHead, generalised_advantages, on_last_actions, sentence_shares
from rlnlg.agents.experience import (
    Experience,
    Rollout,
    SentenceCredit,
    Signals,
    described,
    noise,
    prefix_length,
    roll_out,
)
from rlnlg.agents.mle import reference_loss
from rlnlg.agents.shaping import Outcomes, RewardStatistics, shape
from rlnlg.agents.trust import DelayedPolicy, KlController
from rlnlg.config import Config
from rlnlg.data.completion import Completion
from rlnlg.models.policy import Actions, Policy, Sampling, Scores
from rlnlg.rewards.journal import current_journal
from rlnlg.runtime.group import ALONE, Group


@dataclass(frozen=True)
class MicroBatch:
    """A part of the batch with its experience, which is kept for later epochs."""

    batch: Batch
    experience: Experience
    advantages: Tensor  # (sources, samples, positions)
    value_targets: Tensor | None


@dataclass
class Sampled:
    """A part of the batch with its rollout, to which the reference's view of it is then added."""

    batch: Batch
    rollout: Rollout
    actions: Actions
    """The rollout's actions, and then each source's greedy output if a constraint needs it."""
    reference_log_probs: Tensor | None = None


class PolicyGradient(Agent):
    """Runs any `Algorithm` that learns from the policy's own samples.

    The loss is a mean over samples, never over tokens, so its gradient is that of the expected reward.
    """

    def __init__(self, policy: Policy, config: Config, algorithm: Algorithm, feedback: Feedback) -> None:
        super().__init__(policy, config, algorithm, feedback)
        self.scores_reference = bool(config.kl) or algorithm.needs_reference
        self.reference = policy.frozen() if self.scores_reference or feedback.constraints else None
        self.kl_controller = KlController(config.kl, config.kl_target) if config.kl and config.kl_target else None
        self.delayed = DelayedPolicy(policy) if algorithm.masked else None
        self.masker: Policy | None = None
        self.sampling = Sampling(config.temperature, config.min_output_tokens)
        self.columns = config.samples + algorithm.greedy
        self.statistics = nn.ModuleList(RewardStatistics(config) for _ in range(feedback.turns))
        self.multipliers = nn.ModuleList(Multiplier(*constraint) for constraint in feedback.constraints)
        self.critic = ValueHead(policy.state_width) if algorithm.baseline == "learned" or algorithm.gae else None
        self.to(policy.device, torch.float64 if config.precision == "fp64" else None)

    def statistics_at(self, step: int) -> RewardStatistics:
        """The running statistics of this step's reward. Rewards that alternate by step each have their own."""
        return cast(RewardStatistics, self.statistics[step % len(self.statistics)])

    @property
    def _multipliers(self) -> Sequence[Multiplier]:
        return cast(Sequence[Multiplier], self.multipliers)

    @property
    def kl_weight(self) -> float:
        return float(self.kl_controller.weight) if self.kl_controller else self.config.kl

    def updates(self, batch: Batch, group: Group = ALONE) -> Iterator[dict[str, float]]:
        statistics, sources = self.statistics_at(batch.step), len(batch.examples)
        share = batch.share(group)
        self.masker = self.delayed.at(batch.step) if self.delayed else None
        early: list[Sampled] = []
        scale_figures = {}
        # Rewards are rescaled by what earlier steps measured. Until there is a measure, a step takes its own.
        lacks_scale = not statistics.scale.raw_spread and (self.config.reward_spread or self.algorithm.standardised)
        if lacks_scale or (group.is_sharded and self.reference):
            rewards, severity = self._joined(group.gather(partial(self._collect_early, share, early)))
            scale_figures = statistics.scale.update(rewards, severity == 0) if lacks_scale else {}
        if (lacks_scale or group.is_sharded) and self.reference:
            with group.using(self.reference):
                group.gather(lambda: self._consult_reference(*early))

        kept: list[MicroBatch] = []
        figures, rows = zip(*group.gather(partial(self._first_epoch, share, early, sources, kept, group)), strict=True)
        outcomes = Outcomes(*self._joined(rows))
        statistics.update_baselines(outcomes)
        scale_figures = scale_figures or statistics.scale.update(outcomes.rewards, outcomes.severity == 0)
        totals = without_abstentions(summed(figures))
        if self.kl_controller:
            totals["kl_weight"] = self.kl_weight
            self.kl_controller.update(totals["kl"] / max(totals["length"], 1))
        yield totals | scale_figures | self._update_multipliers(kept, outcomes.severity == 0, group)

        for _ in range(self.algorithm.epochs - 1):
            yield summed(group.gather(partial(self._later_epoch, kept, sources, group)))

    def _first_epoch(
        self, share: Batch, early: list[Sampled], sources: int, kept: list[MicroBatch], group: Group
    ) -> tuple[StepMetrics, list[Any]]:
        """Samples and backpropagates each micro-batch, over one encoding of its sources. It fills `kept`."""
        figures, outcomes = StepMetrics(), []
        samples = sources * self.config.samples
        for batch in self._micro_batches(share):
            encoding = self.policy.encode(batch.examples)
            if early:
                sampled = early.pop(0)
            else:
                self._consult_reference(sampled := self.collect(batch, encoding))
            rollout, reference_log_probs = sampled.rollout, sampled.reference_log_probs
            scores = self._score(encoding, rollout.actions)
            if reference_log_probs is not None and self.masker:  # the KL is measured without the mask
                reference_log_probs += scores.log_probs.detach() - self._unmasked(self.policy, encoding, rollout)

            statistics = self.statistics_at(batch.step)
            add_signals = partial(constrained, self._multipliers, rollout.signals, statistics.scale.spread)
            experience = shape(
                rollout, scores, reference_log_probs, statistics, self.algorithm, self.kl_weight, add_signals
            )
            advantages, value_targets = self.estimate(experience, scores, statistics)
            advantages = advantages * rollout.actions.mask.to(advantages.device)
            kept.append(MicroBatch(batch, experience, advantages, value_targets))
            loss = self.loss(kept[-1], encoding, scores, sources, figures)
            group.backward(loss + self._value_loss(kept[-1], scores, samples, figures))

            self._log_samples(experience, samples, figures)
            if (journal := current_journal()).followed in batch.examples:
                source = batch.examples.index(journal.followed)
                journal.rollouts.append(described(experience, source, advantages, self.feedback.guard))
            outcomes += _as_rows(Outcomes.of(experience))
        return figures, outcomes

    def _later_epoch(self, kept: list[MicroBatch], sources: int, group: Group) -> StepMetrics:
        """Backpropagates the same samples and advantages again, under the updated policy."""
        figures = StepMetrics()
        for part in kept:
            encoding = self.policy.encode(part.batch.examples)
            scores = self._score(encoding, part.experience.actions)
            loss = self.loss(part, encoding, scores, sources, figures)
            if self.algorithm.gae:
                loss = loss + self._value_loss(part, scores, sources * self.config.samples, figures)
            group.backward(loss)
            log_ratio = (scores.log_probs - part.experience.log_probs)[:, : self.config.samples]
            figures.add("approx_kl", log_ratio.expm1() - log_ratio, sources * self.config.samples)
        return figures

    def collect(self, batch: Batch, encoding: Any) -> Sampled:
        """Samples outputs for each source, and has them paid."""
        prefix = self._prefix(batch)
        columns = self.columns + bool(self.multipliers)  # constraints also need each source's greedy output
        uniform = noise(batch, self.config, columns, self.policy.max_actions)
        with torch.no_grad():
            within = self.masker.encode(batch.examples) if self.masker else None
        actions = self.policy.sample(encoding, uniform, replace(self.sampling, within=within), prefix)
        drawn = actions.columns(slice(self.columns)) if self.multipliers else actions
        return Sampled(batch, roll_out(self.feedback, self.policy, batch, drawn, self.config.intermediate), actions)

    @torch.no_grad()
    def _consult_reference(self, *parts: Sampled) -> None:
        """Adds to each part the reference's log-probabilities and the constraints' signals, where they are needed."""
        for part in parts:
            encoding = None
            if self.reference and (self.scores_reference or self._needs_starting_outputs):
                encoding = self.reference.encode(part.batch.examples)
            if self.reference and self.scores_reference:
                part.reference_log_probs = self._unmasked(self.reference, encoding, part.rollout)
            if self.multipliers:
                outputs = self._with_starting_outputs(part.batch, part.actions, encoding)
                signals = [multiplier.measure(part.rollout, outputs) for multiplier in self._multipliers]
                part.rollout = replace(part.rollout, signals=signals)

    @property
    def _needs_starting_outputs(self) -> bool:
        return any(multiplier.constraint.level is None for multiplier in self._multipliers)

    def _with_starting_outputs(self, batch: Batch, actions: Actions, encoding: Any) -> list[list[Completion]]:
        """Each source's outputs as text, followed by the starting model's greedy output if a constraint needs it."""
        texts, columns = self.policy.texts(batch.examples, actions), actions.ids.shape[1]
        outputs = [texts[start : start + columns] for start in range(0, len(texts), columns)]
        if self.reference is None or not self._needs_starting_outputs:
            return outputs
        greedy = torch.full((len(outputs), 1, self.policy.max_actions), -1, dtype=torch.float64)
        starting = self.reference.sample(encoding, greedy, self.sampling, self._prefix(batch))
        return [[*row, last] for row, last in zip(outputs, self.policy.texts(batch.examples, starting), strict=True)]

    def _update_multipliers(self, kept: list[MicroBatch], is_sound: Tensor, group: Group) -> dict[str, float]:
        """Gives each constraint what all workers measured in this step."""

        def rows(index: int) -> list[Any]:
            measured = [part.experience.signals[index] for part in kept]
            return [
                row
                for samples, greedy, levels in measured
                for row in _as_rows(torch.broadcast_tensors(samples, greedy[:, None], levels[:, None]))
            ]

        metrics: dict[str, float] = {}
        for index, multiplier in enumerate(self._multipliers):
            samples, greedy, levels = self._joined(group.gather(partial(rows, index)))
            metrics |= multiplier.update(Signals(samples, greedy[:, 0], levels[:, 0]), is_sound)
        return metrics

    def estimate(
        self, experience: Experience, scores: Scores, statistics: RewardStatistics
    ) -> tuple[Tensor, Tensor | None]:
        """The advantages of the actions, and what any value head should have predicted for them."""
        advantages = self._sentence_advantages(experience, statistics)  # (sources, samples, sentences)
        is_degenerate = experience.severity[..., None] > 0
        spread = statistics.average.spread.clamp(min=self.config.reward_spread)
        value_targets = None
        if self.critic and self.algorithm.gae:
            values, mask = self.critic(scores.states).detach(), experience.actions.mask.to(advantages.device)
            penalties = experience.action_penalties / self._advantage_unit(statistics)
            rewards = on_last_actions(sentence_shares(advantages, experience.sentences), experience)
            advantages = generalised_advantages(rewards - penalties, values, mask)
            value_targets = advantages + values
        else:
            if experience.credit:
                advantages = _by_action(advantages, experience, experience.credit)
            if self.critic and spread > 0:
                value_targets = advantages / spread
                advantages = (value_targets - self.critic(scores.states).detach()) * spread
        advantages = torch.where(is_degenerate, advantages.clamp(max=0), advantages)
        advantages[:, self.config.samples :] = 0  # the greedy output is only a baseline
        return advantages, value_targets

    def _sentence_advantages(self, experience: Experience, statistics: RewardStatistics) -> Tensor:
        """Calls the algorithm's estimator, with a row for each source and sentence."""
        unit = self._advantage_unit(statistics)
        rewards = experience.shaped / unit
        if self.algorithm.baseline:
            rewards = rewards - statistics.mean_return(experience) / unit
        by_sentence = rewards.transpose(1, 2)  # (sources, sentences, samples)
        advantages = self.algorithm.estimate(by_sentence.flatten(0, 1)).reshape(by_sentence.shape).transpose(1, 2)
        if self.algorithm.standardised and not self.algorithm.gae:
            # A penalty that was standardised with the reward would lose its weight.
            return advantages - leave_one_out(experience.penalties) / unit
        return advantages

    def loss(self, part: MicroBatch, encoding: Any, scores: Scores, sources: int, figures: StepMetrics) -> Tensor:
        """The algorithm's objective, the entropy bonus and any cross-entropy, as a share of the whole batch's loss."""
        policy, config, batch = self.policy, self.config, part.batch
        loss = self.algorithm.objective(scores, part.experience, part.advantages).sum()
        if scores.entropy is not None:
            unit = self._advantage_unit(self.statistics_at(batch.step))
            loss = loss - config.entropy * scores.entropy[:, : config.samples].sum() / unit
        loss = loss / (sources * config.samples)
        if prefix := self._prefix(batch):
            loss = loss + policy.supervised_loss(encoding, prefix, batch.step) / sources
            figures.add("given", prefix.mask, sources)
        if config.mle_weight:
            cross_entropy = reference_loss(policy, encoding, batch) / sources
            # Not `_advantage_unit`: with `reward_spread` at 0, as in version 0.1's runs, the weight is left as given.
            unit = (config.reward_spread or 1.0) if self.algorithm.standardised else 1.0
            loss = (1 - config.mle_weight) * loss + config.mle_weight * cross_entropy / unit
            figures.add("mle_loss", cross_entropy)
        figures.add("loss", loss)
        return loss

    def _value_loss(self, part: MicroBatch, scores: Scores, samples: int, figures: StepMetrics) -> Tensor | float:
        """The value head's share of the whole batch's loss. Its gradient does not reach the policy."""
        if self.critic is None:
            return 0.0
        loss = part.advantages.new_zeros(())
        if part.value_targets is not None and scores.states is not None:
            loss = self.critic.loss(scores.states, part.value_targets, part.experience.actions.mask) / samples
        figures.add("baseline_loss", loss)
        return loss

    def _advantage_unit(self, statistics: RewardStatistics) -> float:
        """The divisor that puts rewards and penalties in standard deviations, as for GRPO. Otherwise it is 1."""
        return (statistics.scale.spread or 1.0) if self.algorithm.standardised else 1.0

    def _micro_batches(self, batch: Batch) -> list[Batch]:
        output_cost = (self.columns + bool(self.config.mle_weight)) * self.policy.max_actions
        costs = [self.policy.source_size(example) + output_cost for example in batch.examples]
        return self.micro_batches(batch, costs)

    def _prefix(self, batch: Batch) -> Actions | None:
        """The start of each reference, which MIXER's samples continue. Other algorithms have none."""
        tokens = prefix_length(self.config, batch.step) if self.algorithm.reference_prefix else 0
        return self.policy.targets(batch.examples, batch.references).truncated(tokens) if tokens else None

    def _score(self, encoding: Any, actions: Actions) -> Scores:
        states = self.critic is not None
        return self.policy.score(encoding, actions, self.sampling, entropy=self.config.entropy > 0, states=states)

    @torch.no_grad()
    def _unmasked(self, policy: Policy, encoding: Any, rollout: Rollout) -> Tensor:
        """The samples' log-probabilities over the whole vocabulary."""
        return policy.score(encoding, replace(rollout.actions, excluded=None), self.sampling).log_probs

    @torch.no_grad()
    def _collect_early(self, share: Batch, early: list[Sampled]) -> list[Any]:
        """Samples ahead of the update, which reuses what this puts in `early`. Gives the rewards and the severities."""
        early += [self.collect(batch, self.policy.encode(batch.examples)) for batch in self._micro_batches(share)]
        return [row for part in early for row in _as_rows((part.rollout.rewards, part.rollout.severity))]

    def _log_samples(self, experience: Experience, samples: int, figures: StepMetrics) -> None:
        drawn = slice(self.config.samples)
        figures.add("tokens", experience.actions.mask[:, drawn])
        figures.add("entropy", -experience.log_probs[:, drawn], samples)
        if experience.reference_log_probs is not None:
            figures.add("kl", (experience.log_probs - experience.reference_log_probs)[:, drawn], samples)
        for name, values in experience.figures().items():
            figures.add_scored(name, values[:, drawn], samples)

    def _joined(self, shares: Sequence[list[Any]]) -> tuple[Tensor, ...]:
        """Turns every worker's rows back into tensors over the whole batch."""
        rows = [row for share in shares for row in share]
        return torch.tensor(rows, dtype=torch.float64, device=self.policy.device).unbind(-1)


def _by_action(advantages: Tensor, experience: Experience, credit: SentenceCredit) -> Tensor:
    """Gives each action its sentence's advantage. Every action of a degenerate output gets that output's lowest."""
    numbers = torch.arange(advantages.shape[-1], device=advantages.device)
    is_padding = numbers >= experience.sentences.amax(1)[:, None, None]
    lowest = advantages.masked_fill(is_padding, torch.inf).amin(-1, keepdim=True)
    return torch.where(experience.severity[..., None] > 0, lowest, credit.by_action(advantages))


def _as_rows(tensors: Sequence[Tensor]) -> list[Any]:
    """Turns tensors (sources, samples) into a list for each source, to send to the other workers."""
    return torch.stack([tensor.double() for tensor in tensors], dim=-1).tolist()
