"""An experiment: one stage's config with its model, data, algorithm, reward and metrics, and what identifies it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from rlnlg.agents.algorithms import Algorithm
from rlnlg.agents.loading import LoadedAlgorithm, load_algorithm
from rlnlg.config import Config, Layer, Scope, Stage
from rlnlg.config.defaults import BUDGET_KEYS
from rlnlg.config.migration import (
    CHANGED_DEFAULTS,
    EARLIER_AGENT,
    EARLIER_REWARDS,
    earlier_values,
    is_first_version,
    upgraded,
)
from rlnlg.config.usage import KeyUsage
from rlnlg.data.splits import Splits, fingerprint
from rlnlg.evaluation.reward_metrics import Scorer
from rlnlg.models.location import ModelLocation
from rlnlg.redaction import redact
from rlnlg.rewards import Mix, load_reward
from rlnlg.rewards.constraints import NOTHING, Constraint
from rlnlg.rewards.picklable import Picklable
from rlnlg.storage import Store
from rlnlg.storage.cache import digest_files

WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin", "encoder/model*.safetensors", "adapter_model.*")


@dataclass(frozen=True)
class Experiment:
    """All that one stage of training needs, checked but with no model loaded. It is what workers are sent."""

    config: Config
    model: ModelLocation
    splits: Splits
    agent: Picklable[LoadedAlgorithm]
    reward: Mix | None
    metrics: list[Scorer]
    """The metrics of validation: the config's, less any that need references which the data lacks."""
    constraints: tuple[Constraint, ...] = ()
    seconds: float | None = None
    """A budget of training time, which then counts in place of the steps."""
    earlier_steps: int = 0
    """The steps of the stage that it continues. Its batches follow that stage's, with the next references in turn."""
    given_keys: frozenset[str] = frozenset()
    """The keys that no default may replace: those that the user gave for this stage, or that its checkpoint holds."""
    predates: tuple[str, ...] = ()
    """The keys that did not exist when its run began."""
    callbacks: Sequence[Callable[[dict[str, Any]], Any]] = ()
    follows: bool = False
    """Whether an earlier stage of its run has said what there is to say about the data."""
    later_steps: float = 0
    """About how many of its own steps the run's later stages will take as long as."""

    @property
    def algorithm(self) -> Algorithm:
        return self.agent.built.algorithm.configured(self.config)

    @property
    def stage(self) -> Stage:
        return self.algorithm.stage

    @property
    def key_usage(self) -> KeyUsage:
        return KeyUsage(self.config, self.algorithm)

    @property
    def title(self) -> str:
        """What messages call the stage."""
        return self.config.agent if self.seconds is None else "control"

    @property
    def budget(self) -> float:
        """Its steps, or its seconds if it trains for a time."""
        return self.config.steps if self.seconds is None else self.seconds

    @property
    def encoding_steps(self) -> int:
        """The first steps, in which a frozen encoder computes the sentence vectors that later passes reuse.

        It is 0 for a stage that has no later pass.
        """
        config = self.config
        is_frozen = config.task == "extract" and not (self.model.is_architecture or config.tune_encoder)
        is_first = not (self.follows or self.model.checkpoint)
        steps = math.ceil(len(self.splits.train) / config.batch_size)
        return steps if is_frozen and is_first and steps < config.steps else 0

    @property
    def select(self) -> str:
        """The name of the validation score that picks the best checkpoint."""
        return redact(selection_metric(self.config))

    def lower_is_better(self, score: str) -> bool:
        """Whether less of this validation score is better."""
        return any(metric.name == score and not metric.higher_is_better for metric in self.metrics)

    def is_better(self, scores: dict[str, float], others: dict[str, float]) -> bool:
        """Whether one set of validation scores is strictly better than another, by `select`."""
        gain = scores[self.select] - others[self.select]
        return gain < 0 if self.lower_is_better(self.select) else gain > 0

    def with_settings(self, **settings: Any) -> Experiment:
        return replace(self, config=self.config.model_copy(update=settings))

    def starting_from(self, stage: Store) -> Experiment:
        """The experiment, starting from an earlier stage's best checkpoint."""
        return replace(self.with_settings(model=str(stage)), model=ModelLocation.find(str(stage)))

    def resuming(self, manifest: Layer) -> Experiment:
        """The experiment as it goes on from a checkpoint.

        `auto` precision and sizes are decided once, so that a run can go on elsewhere. A run that an earlier version
        began keeps that version's defaults, except for the keys that the user gives.
        """
        stored = upgraded(manifest["config"])
        predates = {*manifest.get("predates", ()), *(earlier_values(stored).keys() - manifest["config"].keys())}
        kept = {*predates, *(CHANGED_DEFAULTS if is_first_version(predates) else ())}
        if is_first_version(predates) and (stored["task"], stored["reward"]) in EARLIER_REWARDS:
            kept.add("reward")
        if predates and self.stage == "rl" and stored["agent"] == EARLIER_AGENT:
            kept.add("agent")
        kept -= self.given_keys
        stored.setdefault("sized_for", "cpu")
        if self.config.sized_for not in ("auto", stored["sized_for"]) and "sized_for" not in self.given_keys:
            kept |= {"sized_for", "batch_size", *BUDGET_KEYS} - self.given_keys
        if self.config.precision == "auto":
            kept.add("precision")
        return replace(
            self.with_settings(**{key: stored[key] for key in kept}),
            agent=load_algorithm(EARLIER_AGENT) if "agent" in kept else self.agent,
            reward=load_reward(stored["reward"], self.config.generation) if "reward" in kept else self.reward,
            constraints=() if "keep" in kept and stored["keep"] == NOTHING else self.constraints,
            given_keys=self.given_keys | kept,
            predates=tuple(sorted(predates)),
        )

    def differences(self, manifest: Layer) -> dict[str, tuple[Any, Any]]:
        """The keys that stop it from resuming a checkpoint, each with its value then and now.

        A key does not count if the stage ignores it, or if only one of the two versions has it.
        """
        before = upgraded(manifest["identity"])
        now = self.resuming(manifest).identity
        before["select"] = redact(before["select"])
        if self.reward and before["reward"] == self.reward.fingerprint_with_secrets:
            before["reward"] = now["reward"]
        ignored = self.key_usage.unused_keys()
        if self.model.is_ranker:
            ignored.update(Config.keys_in(Scope.EXTRACTOR_SHAPE))
        compared = [key for key in now if key in before and key not in ignored]
        return {key: (before[key], now[key]) for key in compared if before[key] != now[key]}

    def is_spent(self, steps: int, seconds: float, best_step: int | None) -> bool:
        """Whether the stage is over after so much training: its budget is used up, or validation has stalled."""
        if self.seconds is not None:
            return seconds >= self.seconds
        return steps >= self.config.steps or self.has_stalled(steps, best_step)

    def has_stalled(self, steps: int, best_step: int | None) -> bool:
        """Whether the stage has steps left, but its patience has run out since its best checkpoint."""
        wait = self.config.patience * self.config.eval_every
        return bool(wait) and best_step is not None and best_step + wait <= steps < self.config.steps

    @cached_property
    def identity(self) -> dict[str, Any]:
        """What must stay the same for a run to resume. Files count by content, so they may move."""
        return {
            **self.config.model_dump(mode="json", exclude=set(Config.keys_in(Scope.RESUMABLE))),
            "select": self.select,
            "data": fingerprint(self.splits.train),
            "validation": fingerprint(self.splits.validation),
            "model": model_fingerprint(self.model),
            "agent": self.agent.fingerprint,
            "keep": ",".join(constraint.fingerprint for constraint in self.constraints) or NOTHING,
            "reward": self.reward.fingerprint if self.reward else None,
        }


def selection_metric(config: Config) -> str:
    """The config's `select`, or else the reward, or in a stage with no reward the primary metric."""
    if config.select not in (None, "reward"):
        return str(config.select)
    return "reward" if config.reward else config.metrics[0]


def model_fingerprint(model: ModelLocation) -> str:
    """A hub model's name, or a digest of a folder's weights."""
    folder = Path(model.local())
    if model.is_architecture or not folder.is_dir():
        return model.place
    return digest_files(sorted(path for pattern in WEIGHT_FILES for path in folder.glob(pattern)))
