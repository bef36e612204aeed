"""REFRESH (Narayan et al., 2018): REINFORCE on an extract drawn from the best candidates, not from the policy."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice

import numpy as np
import torch
from torch.distributions import Bernoulli, kl_divergence

from rlnlg.agents.agent import Agent, Batch, Feedback, StepMetrics, summed
from rlnlg.agents.algorithms import Algorithm
from rlnlg.agents.mle import reference_loss
from rlnlg.agents.shaping import deviation
from rlnlg.config import Config
from rlnlg.data.completion import Completion
from rlnlg.data.example import Example
from rlnlg.models.extractive.policy import ExtractivePolicy
from rlnlg.rewards.vector_env import compute_rewards
from rlnlg.runtime.group import ALONE, Group

BEST_SENTENCES = 10

Candidate = tuple[Sequence[int], float, float]
"""An extract, its reward, and the weight of its log-probability."""


class Refresh(Agent):
    """Trains an extractor on the labels of one of each document's best extracts, weighted by its reward."""

    policy: ExtractivePolicy
    reference: ExtractivePolicy | None

    def __init__(self, policy: ExtractivePolicy, config: Config, algorithm: Algorithm, feedback: Feedback) -> None:
        super().__init__(policy, config, algorithm, feedback)
        self.reference = policy.frozen() if config.kl else None
        # Each is keyed by the example's index and the reward's turn.
        self.candidates: dict[tuple[int, int], list[Candidate]] = {}
        self.is_tied: dict[tuple[int, int], bool] = {}

    def updates(self, batch: Batch, group: Group = ALONE) -> Iterator[dict[str, float]]:
        def backpropagate() -> StepMetrics:
            figures, share = StepMetrics(), batch.share(group)
            costs = [self.policy.source_size(example) for example in share.examples]
            for part in self.micro_batches(share, costs):
                self._backpropagate(part, len(batch.examples), figures)
            return figures

        yield summed(group.gather(backpropagate))

    def _backpropagate(self, batch: Batch, sources: int, figures: StepMetrics) -> None:
        policy, config = self.policy, self.config
        extracts, rewards, weights = zip(*self.draw(batch), strict=True)
        encoding = policy.encode(batch.examples)
        labels = policy.labels(batch.examples, extracts)
        mask = labels.mask.to(policy.device)
        predicted = Bernoulli(logits=policy.label_logits(encoding, labels), validate_args=False)
        log_probs = predicted.log_prob(labels.ids.to(predicted.logits))
        objective = log_probs.new_tensor(weights)[:, None, None] * log_probs + config.entropy * predicted.entropy()
        if self.reference:
            with torch.no_grad():
                start = self.reference.label_logits(self.reference.encode(batch.examples), labels)
            divergence = kl_divergence(predicted, Bernoulli(logits=start, validate_args=False))
            objective = objective - config.kl * divergence
            figures.add("kl", divergence * mask, sources)
        loss = -(objective * mask).sum() / sources
        if config.mle_weight:
            loss = loss.lerp(reference_loss(policy, encoding, batch) / sources, config.mle_weight)
        loss.backward()
        figures.add("loss", loss)
        figures.add("tokens", mask)
        figures.add("reward", torch.tensor(rewards), sources)
        ties = [self.is_tied[index, batch.step % self.feedback.turns] for index in batch.indices]
        figures.add("tied", torch.tensor(ties), sources)

    def draw(self, batch: Batch) -> Iterator[Candidate]:
        """Draws one of each example's best extracts, all with equal chance."""
        for index, example in zip(batch.indices, batch.examples, strict=True):
            key = index, batch.step % self.feedback.turns
            if key not in self.candidates:
                self.candidates[key] = self._best_extracts(example, *key)
            best = self.candidates[key]
            yield best[np.random.default_rng((self.config.seed, batch.step, index)).integers(len(best))]

    def _best_extracts(self, example: Example, index: int, turn: int) -> list[Candidate]:
        """The best combinations of the best single sentences.

        A weight is the reward above the document's lowest, rescaled by the spread of the document's rewards.
        A reward that keeps its own units is the weight itself, unless some are negative: with no baseline, a negative
        weight would push the best extracts down.
        """
        document = self.policy.document(example)
        singles = [[int(number)] for number in document.allowed([]).nonzero()[0]]
        alone = self._rewards(example, turn, singles)
        pool = sorted(singles[place][0] for place in np.argsort(-alone, kind="stable")[:BEST_SENTENCES])
        sizes = range(1, min(document.rules.sentences, len(pool)) + 1)
        extracts = [
            chosen for size in sizes for chosen in combinations(pool, size) if len(document.fill(chosen)) == size
        ]
        rewards = self._rewards(example, turn, extracts)
        paid = np.concatenate([rewards, alone])
        spread = deviation(torch.from_numpy(paid))
        self.is_tied[index, turn] = not spread
        if not self.config.reward_spread:
            weights = rewards - min(paid.min(), 0.0)
        elif spread:
            weights = (rewards - paid.min()) / spread * self.config.reward_spread
        else:
            weights = np.zeros_like(rewards)
        best = islice(np.argsort(-rewards, kind="stable"), self.config.candidates)
        return [(extracts[place], float(rewards[place]), float(weights[place])) for place in best]

    def _rewards(self, example: Example, turn: int, extracts: Sequence[Sequence[int]]) -> np.ndarray:
        document = self.policy.document(example)
        outputs = [Completion(document.text(extract), extract) for extract in extracts]
        return compute_rewards(self.feedback.environment(len(outputs)), [example] * len(outputs), outputs, turn)[0]
