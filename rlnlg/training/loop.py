"""The training loop: steps, validation and checkpoints. Every worker runs it; the leader decides and writes."""

import gc
import math
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from itertools import chain
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from rlnlg.agents.agent import Agent, Feedback
from rlnlg.config import to_yaml
from rlnlg.data.example import Example
from rlnlg.data.splits import evenly_spaced, source_key
from rlnlg.envs import GenerationVectorEnv
from rlnlg.errors import Interrupted, UserError, is_out_of_memory
from rlnlg.models.factory import create_policy
from rlnlg.models.policy import unwrapped
from rlnlg.rewards import Mix, RewardError
from rlnlg.rewards.journal import Journal, TrainerState, mean_figures
from rlnlg.runtime.group import ALONE, Group
from rlnlg.runtime.hardware import device_name
from rlnlg.storage import Folder, Store, open_checkpoint, writing_checkpoint
from rlnlg.storage.checkpoints import AGENT, SOURCES, STANDS_IN
from rlnlg.storage.config_file import write_config
from rlnlg.storage.origins import origins_of
from rlnlg.terminal import duration, progress, say
from rlnlg.training.batches import Batches
from rlnlg.training.data_survey import fit_guard, report_on_data
from rlnlg.training.experiment import Experiment
from rlnlg.training.logs import REASONS, ROLLOUTS, Log
from rlnlg.training.memory import fit_validation, fitting_tokens, pretrained_on_gpu
from rlnlg.training.optimiser import Optimiser
from rlnlg.training.validation import Validation, validate
from rlnlg.training.watching import Watchers

SECONDS_BETWEEN_SAVES = 300
SAMPLES_LOGGED = 8
TIED_STEPS = 10
"""A run says so once every group has tied for this many steps in a row, or for all the steps of a shorter run."""


class Trainer:
    """Trains one stage in its folder, from its last checkpoint if it has one."""

    def __init__(self, experiment: Experiment, store: Store, group: Group = ALONE) -> None:
        self.experiment, self.config, self.store, self.group = experiment, experiment.config, store, group
        self.has_reported_ties = False
        self.start_scores: dict[str, float] = {}
        self.optimiser_type: Callable[..., Optimiser] = Optimiser
        if len(set(group.gather(self._create_policy))) > 1:
            raise UserError(f"model: the workers have different versions of {self.config.model}")
        if self.config.shard and group.is_distributed:
            self._shard()
        self.group.gather(self._load)
        self._fit_memory()

    def _create_policy(self) -> int:
        """Creates the policy as it was before training. Gives the checksum of what it was made from."""
        experiment, last = self.experiment, open_checkpoint(self.store, "last")
        start = create_policy(
            self.config, experiment.model, experiment.splits, last.manifest["start"] if last else None
        )
        self.policy, self.start_record, self.rows = start.policy, start.record, start.rows
        fit_validation(self.policy)
        self.guard = fit_guard(experiment, self.policy)
        return self.start_record["checksum"]

    def _shard(self) -> None:
        from rlnlg.training.sharding import ShardedOptimiser, divided  # FSDP takes a second to import

        policies = []
        self.group.gather(lambda: policies.append(divided(self.policy, self.group)))
        [sharded] = policies
        self.policy, self.group, self.optimiser_type = sharded, sharded.group, ShardedOptimiser
        self.group.gather(partial(sharded.group.together, "gather"))

    def _fit_memory(self) -> None:
        """Sizes the micro-batches, if the config leaves that to the device, and says what the stage runs on."""
        group, config = self.group, self.config
        shares = group.size if group.is_sharded else 1
        is_default = "batch_tokens" not in self.experiment.given_keys  # the command's machine may have had no GPU
        if not config.batch_tokens or (is_default and pretrained_on_gpu(self.policy)):
            fitting = partial(fitting_tokens, self.policy, config, shares, has_moments=self.step > 0)
            self.agent.batch_tokens = min(group.gather(fitting))
        workers = f", on {group.size} {'sharded ' * group.is_sharded}workers" if group.size > 1 else ""
        if not self.experiment.follows:
            say(f"{self.experiment.title} trains on {device_name(self.policy.device)} in {config.precision}{workers}")
        if config.shard and group.size == 1:
            say("one worker holds all the weights, so shard saves no memory")
        is_narrow = getattr(unwrapped(self.policy), "decoding_dtype", None) == torch.bfloat16
        if is_narrow and config.eval_every and config.eval_precision != "bf16":
            say("no worker holds the weights in fp32, so validation is in bf16, and may differ from the checkpoint's")

    def _load(self) -> None:
        experiment, store = self.experiment, self.store
        last, best = open_checkpoint(store, "last"), open_checkpoint(store, "best")
        self.agent = self._create_agent(self.rows)  # takes its KL reference before any restoring
        self.optimiser = self.optimiser_type(self.policy, dict(self.agent.named_parameters()), self.config)
        self.batches = Batches(self.rows, self.config)
        self.best_scores = best.manifest["validation"] if best else None
        self.has_sound_best = bool(best and not best.manifest.get(STANDS_IN))
        self.best_step = best.step if best else None
        self.step = last.step if last else 0
        if last:
            say(f"resuming {store} from step {self.step}")
            self.policy.restore(folder := last.store.local())
            self.agent.restore(load_file(folder / AGENT))
            self.optimiser.restore(folder, last.manifest["files"])
        if self.group.is_leader:
            write_config(store, to_yaml(experiment.key_usage))
            settings = experiment.key_usage.used_settings()
            watchers = Watchers(store, settings, experiment.callbacks, experiment.identity, experiment.follows)
            self.log = Log(store, last, watchers)
            self.saved_at = time.monotonic()
            parent = experiment.model.checkpoint
            self.history = parent.history if parent else []
            self.sources = sorted({*map(source_key, experiment.splits.train), *(parent.sources() if parent else ())})
            if not (last or experiment.follows):
                report_on_data(experiment, self.policy, set(self.sources))

    def _create_agent(self, rows: Sequence[Example]) -> Agent:
        """The agent that runs the experiment's algorithm, with an environment over the training rows."""
        algorithm, reward = self.experiment.algorithm, self.experiment.reward

        def environments(mix: Mix | None) -> Callable[[int], GenerationVectorEnv]:
            return cache(lambda size: GenerationVectorEnv(size, rows, mix or ()))  # MLE never asks for one

        constraints = [(constraint, environments(constraint.signal)) for constraint in self.experiment.constraints]
        feedback = Feedback(environments(reward), self.guard, len(reward.turns) if reward else 1, constraints)
        return resolve_name(algorithm.entry_point)(self.policy, self.config, algorithm, feedback)

    def train(self) -> None:
        """Trains until the stage's budget is spent. A signal or a failed reward saves the stage first."""
        lead = self.group.lead
        with self.group.stop_requests() as stop_signal:
            try:
                lead(partial(self.save_last, finished=self._train_until_stopped(stop_signal)))
            except RewardError as error:  # nothing of the failed step has been applied
                lead(partial(self.save_last, finished=False))
                raise RewardError(f"{error}; the run is saved at step {self.step} in {self.store}") from error
            except FloatingPointError:
                lead(lambda: self.log.flush())
                raise UserError(
                    f"the loss or its gradient is not finite at step {self.step + 1}; try a lower --lr."
                    f" The checkpoints in {self.store} are untouched"
                ) from None
            finally:
                if self.group.is_leader:
                    self.log.close()
            if signal := lead(stop_signal):
                raise Interrupted(f"saved at step {self.step} in {self.store}; the same command resumes", signal)

    def _train_until_stopped(self, stop_signal: Callable[[], int]) -> bool:
        """Trains and validates until the budget runs out or a signal comes. Gives whether it was the budget."""
        config, first_step, seconds = self.config, self.step, self.experiment.seconds
        deadline = time.monotonic() + 60 * (config.minutes or math.inf)

        def next_move() -> str:
            is_spent = self.experiment.is_spent(self.step, self.log.spent["seconds"], self.best_step)
            is_over = (
                is_spent or self.log.watchers.wants_stop or (self.step > first_step and time.monotonic() > deadline)
            )
            is_due = config.eval_every and (is_over or self.step % config.eval_every == 0)
            if stop_signal():
                return "stop"
            if is_due and not self.log.has_validated(self.step):
                return "validate"
            if not is_over and self.step > first_step and self._should_save():
                self.save_last(finished=False)
            return "finish" if is_over else "update"

        title = "control seconds" if seconds else config.agent
        started, timed_from = time.monotonic(), first_step
        with progress(title, math.ceil(seconds or config.steps), self.step) as show:
            while (move := self.group.lead(next_move)) not in ("stop", "finish"):
                if move == "validate":
                    with self.optimiser.averaged():
                        self.group.lead(partial(self._record, self._validate()))
                    if self.step == timed_from:  # the first steps would each seem to take a whole validation
                        started = time.monotonic()
                    continue
                figures = self.train_step()
                if self.group.is_leader:
                    note = _note(figures) + self._time_left((time.monotonic() - started) / (self.step - timed_from))
                    show(int(min(self.log.spent["seconds"], seconds)) if seconds else self.step, note)
                if self.step == self.experiment.encoding_steps:
                    started, timed_from = time.monotonic(), self.step
        if self.group.is_leader and first_step < self.step == self.log.tied_steps(TIED_STEPS) < TIED_STEPS:
            self._report_ties(self.step)
        if self.group.is_leader and move == "finish" and self.experiment.has_stalled(self.step, self.best_step):
            say(f"{config.agent} stops at step {self.step}, as validation has not improved since step {self.best_step}")
        return move == "finish"

    def _time_left(self, seconds_a_step: float) -> str:
        """A rough figure for the rest of the run's training, from the steps so far with their validations."""
        experiment = self.experiment
        if self.step <= experiment.encoding_steps:
            seconds = (experiment.encoding_steps - self.step) * seconds_a_step
            return f"  about {duration(seconds)} left of the first pass" if seconds else ""
        steps: float = self.config.steps - self.step
        if experiment.seconds is not None:
            steps = self.step * (experiment.seconds / self.log.spent["seconds"] - 1)
        return f"  about {duration(max(steps + experiment.later_steps, 0) * seconds_a_step)} of training left"

    def train_step(self) -> dict[str, float]:
        """Trains on one batch. Every worker ends with the same weights, or raises the same error."""
        started = time.perf_counter()
        figures, journal = self._updates_within_memory()
        journals = self.group.gather(lambda: (journal.figures, journal.notes, journal.rollouts))
        logged, notes, rollouts = zip(*journals, strict=True)
        figures |= mean_figures(logged)
        self.step += 1
        if self.group.is_leader:
            self.log.add_notes(REASONS, self.step, chain.from_iterable(notes))
            self.log.add_notes(ROLLOUTS, self.step, chain.from_iterable(rollouts))
            self.log.add(self.step, {**figures, "seconds": time.perf_counter() - started})
            if not self.has_reported_ties and self.log.tied_steps(TIED_STEPS) == TIED_STEPS:
                self._report_ties(TIED_STEPS)
        return figures

    def _updates_within_memory(self) -> tuple[dict[str, float], Journal]:
        """Applies the batch's updates. If the memory runs out before the first, it halves the micro-batches."""
        statistics = {name: value.clone() for name, value in self.agent.statistics_state().items()}
        while True:
            figures: dict[str, float] = {}
            try:
                return figures, self._updates(figures)
            except (RuntimeError, MemoryError) as error:
                if figures or not is_out_of_memory(error):
                    raise
                if not (largest := max(self.group.gather(lambda: self.agent.largest_divisible))):
                    raise
            self.optimiser.adam.zero_grad()
            self.agent.load_state_dict(statistics, strict=False)
            self.agent.batch_tokens = min(largest, self.agent.batch_tokens) // 2
            gc.collect()
            say(f"out of memory, so micro-batches now hold {self.agent.batch_tokens} tokens")

    def _updates(self, figures: dict[str, float]) -> Journal:
        """Applies the batch's updates, and adds the figures of each as it goes."""
        dropout_seed = np.random.SeedSequence((self.config.seed, self.step, self.group.rank))
        batch = self.batches.at(self.experiment.earlier_steps + self.step)
        passes = self.step * self.config.batch_size / len(self.experiment.splits.train)
        journal = Journal(TrainerState(self.step, self.config.steps, passes, self.group.is_leader), batch.examples[0])
        devices = [self.policy.device] if self.policy.device.type == "cuda" else []
        with torch.random.fork_rng(devices=devices), journal.kept():
            torch.manual_seed(dropout_seed.generate_state(1)[0])
            for update in self.agent.updates(batch, self.group):
                if not math.isfinite(update["loss"]):
                    raise FloatingPointError
                figures |= update | figures
                self.group.sum_gradients(self.optimiser.named)
                figures |= self.optimiser.update(self.step + 1) | figures
        return journal

    def _report_ties(self, steps: int) -> None:
        self.has_reported_ties = True
        say(
            f"every group of samples tied in steps {self.step - steps + 1} to {self.step}, so the reward taught nothing"
            " in them; try it with `rlnlg check-reward`"
        )

    def _should_save(self) -> bool:
        if self.config.save_every:
            return self.step % self.config.save_every == 0
        return time.monotonic() - self.saved_at > SECONDS_BETWEEN_SAVES

    def _validate(self) -> Validation:
        """Validates the policy, and holds it to the constraints. A resumed run measures its starting model again."""
        experiment = self.experiment
        validation = validate(self.policy, experiment, self.guard, self.best_scores, self.group)
        if not experiment.constraints:
            return validation
        if not self.start_scores:
            self.start_scores = validation.scores
            if self.step and (reference := self.agent.reference):
                with self.group.using(reference):
                    self.start_scores = validate(reference, experiment, None, None, self.group).scores
        return validation.held_to(experiment.constraints, self.start_scores)

    def _record(self, validation: Validation) -> None:
        """Logs a validation, and saves the `best` checkpoint if it beats the best so far.

        Under constraints, a degenerate start stands in until a checkpoint passes, or beats it and repeats less. The
        stage would otherwise stand for its last checkpoint, which may break them.
        """
        is_best = validation.beats(self.best_scores if self.has_sound_best else None, self.experiment)
        if self.best_scores is None:
            is_kept = self.experiment.constraints and all(flag["kind"] != "keep" for flag in validation.flags)
            may_stand_in = bool(is_kept) and not self.step
        else:
            may_stand_in = validation.beats(self.best_scores, self.experiment)
        if is_best or may_stand_in:
            self.has_sound_best = is_best
            with self._checkpoint("best", validation=validation.scores, **{STANDS_IN: not is_best}) as files:
                files.write_rows(
                    "outputs.jsonl", ({"id": row["id"], "output": row["output"]} for row in validation.outputs)
                )
            self.best_scores, self.best_step = validation.scores, self.step
        figures = {f"validation/{name}": value for name, value in validation.shown.items()}
        self.log.add(self.step, {**figures, "flags": [flag["kind"] for flag in validation.flags]})
        self.log.add_samples(self.step, evenly_spaced(validation.outputs, SAMPLES_LOGGED))
        verdict = "; ".join(
            [*(["best"] if is_best else []), *(f"flagged: {flag['message']}" for flag in validation.flags)]
        )
        scores = "  ".join(f"{name} {value:.4g}" for name, value in validation.shown.items())
        say(f"{self.experiment.title} step {self.step}: {scores}" + (f"  [{verdict}]" if verdict else ""))
        turn = zlib.crc32(self.experiment.title.encode()) + self.log.validations()  # each stage has other examples
        example = validation.outputs[turn % len(validation.outputs)]
        say(f"< {example['source'][:300]}")
        say(f"> {example['output'][:300]}")

    def save_last(self, finished: bool) -> None:
        self.log.flush()  # first, as nothing would write it again once the checkpoint says that the stage has finished
        stopped = self.experiment.budget if self.log.watchers.wants_stop else None
        with self._checkpoint("last", finished=finished, budget_when_stopped=stopped) as files:
            save_file(self.agent.state_dict(), files.root / AGENT)
            self.optimiser.save(files.root)
            self.log.write(files)
        self.saved_at = time.monotonic()

    @contextmanager
    def _checkpoint(self, name: str, **more: Any) -> Iterator[Folder]:
        config, identity = self.config.model_dump(mode="json"), self.experiment.identity
        rewards = [reward.name for _, reward in self.experiment.reward.terms] if self.experiment.reward else []
        stage = {"agent": self.config.agent, "rewards": rewards, "steps": self.step, **self.log.spent}
        manifest = {"step": self.step, "config": config, "identity": identity, "start": self.start_record}
        manifest |= {"predates": self.experiment.predates, "origins": origins_of(config)}
        with writing_checkpoint(self.store, name, {**manifest, "history": [*self.history, stage], **more}) as files:
            self.policy.save(files.root)
            files.write_json(SOURCES, self.sources)
            yield files


def _note(figures: dict[str, float]) -> str:
    """The figures of a step that the progress bar shows. A reward of several parts shows each."""
    parts = [name for name in figures if name.startswith("reward/") and not name.endswith("/abstained")]
    names = ["loss", "reward", *(parts if len(parts) > 1 else ()), "guarded"]
    return "  ".join(f"{name} {figures[name]:.3f}" for name in names if name in figures)
