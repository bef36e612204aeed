"""Planning a run without making it: what it would do, and what it would cost, from a few real steps."""

import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Any, TypedDict

import torch

from rlnlg.config import TASKS
from rlnlg.config.generation import is_pretrained_generator
from rlnlg.data.conversations import prompt_of
from rlnlg.data.example import Example
from rlnlg.data.splits import evenly_spaced, source_key
from rlnlg.data.words import approximate_words
from rlnlg.errors import UserError
from rlnlg.evaluation.reward_metrics import MINOR_ROWS, JudgeMetric, Scorer, default_judges, load_metrics
from rlnlg.models.factory import create_policy
from rlnlg.models.generation import decode
from rlnlg.models.policy import Policy, unwrapped
from rlnlg.models.pretrained import PretrainedPolicy
from rlnlg.models.structured.linearise import linearised_example
from rlnlg.rewards import Context
from rlnlg.rewards.reward_check import RewardCheck, check
from rlnlg.runtime.hardware import fastest_precision
from rlnlg.storage import Folder
from rlnlg.terminal import collecting, console, say
from rlnlg.training.data_defaults import WORDS_A_TOKEN
from rlnlg.training.data_survey import fit_guard, report_on_data
from rlnlg.training.experiment import Experiment
from rlnlg.training.loop import Trainer
from rlnlg.training.validation import validate

SECONDS_A_STAGE, MOST_STEPS = 10, 12
DECODED_TOKENS, MOST_DECODED_ROWS = 4000, 48
JUDGED_ROWS, CHECKED_ROWS, SURVEYED_ROWS = 6, 16, 500
BEAM_COST = 2.5
"""How many times as long as greedy decoding it takes with four beams."""


class Plan(TypedDict):
    """What `run` and `train` return for a dry run."""

    config: dict[str, Any]
    """The settings in force. In a run, those that differ by stage are under `mle` and `rl`."""
    seconds: float
    seconds_by_part: dict[str, float]
    seconds_a_step: dict[str, float]
    memory_bytes: int
    disk_bytes: int
    """At its largest, which is before a finished run is pruned."""
    reward_calls: int
    """The outputs that the reward would score."""
    warnings: list[str]
    columns: str
    example: str
    """A training row as the model would read it."""
    cut_sources: float
    """The share of the training sources that are truncated."""
    reward_check: RewardCheck | None


@dataclass
class _Trial:
    """What a few steps of one stage showed."""

    experiment: Experiment
    load_seconds: float
    step_seconds: float
    first_pass_seconds: float
    """What a row costs only the first time, as for an extractor's sentence vectors."""
    row_seconds: float
    """To validate one row."""
    decode_seconds: float
    save_seconds: float
    model_bytes: int
    last_bytes: int
    outputs: Sequence[str]
    example: str
    cut: float

    @property
    def validation_rows(self) -> int:
        return min(self.experiment.config.eval_rows, len(self.experiment.splits.validation))

    def validations(self, steps: float) -> int:
        every = self.experiment.config.eval_every
        return 1 + int(-(-steps // every)) if every else 0

    def seconds(self, steps: float) -> float:
        validating = self.validations(steps) * (self.validation_rows * self.row_seconds + self.save_seconds / 4)
        return self.load_seconds + steps * self.step_seconds + validating + self.save_seconds


def plan(stages: Sequence[Experiment], settings: dict[str, Any], is_run: bool) -> Plan:
    """Tries each stage in a temporary folder, with a temporary cache."""
    with tempfile.TemporaryDirectory(prefix="rlnlg-") as scratch, _cache_in(scratch), collecting() as notices:
        say(f"trying a few steps of {' and '.join(stage.config.agent for stage in stages)}")
        _survey(_on_this_device(stages[0]))
        lengths = _learnt_lengths(stages[0])
        trials = [_try_stage(stage, Folder(scratch) / stage.stage, lengths) for stage in stages]
        last, splits = stages[-1], stages[-1].splits
        reward_check = check(last.reward, evenly_spaced(splits.train, CHECKED_ROWS)) if last.reward else None
        seconds, calls, disk = _costs(trials, is_run)
    warnings = list(dict.fromkeys(notices[1:]))
    if reward_check:
        warnings += [f"reward: {line}" for line in (*reward_check["errors"], *reward_check["warnings"])]
    if any(stage.config.patience for stage in stages):
        warnings.append("a stage stops early if validation stalls, and the estimate is for all of its steps")
    for stage in (stage for stage in stages if stage.config.steps <= stage.config.warmup):
        warnings.append(f"{stage.stage} ends before its learning rate has warmed up; lower --warmup")
    if last.config.workers > 1:
        warnings.append("the steps were tried in one process; the time assumes that each worker is as fast as it")
    return Plan(
        config=settings,
        seconds=sum(seconds.values()),
        seconds_by_part=seconds,
        seconds_a_step={trial.experiment.stage: trial.step_seconds for trial in trials},
        memory_bytes=_peak_memory(),
        disk_bytes=disk,
        reward_calls=calls,
        warnings=warnings,
        columns=splits.train[0].origin.description if splits.train[0].origin else "",
        example=trials[0].example,
        cut_sources=trials[0].cut,
        reward_check=reward_check,
    )


@contextmanager
def _cache_in(folder: str) -> Iterator[None]:
    usual = os.environ.get("RLNLG_CACHE")
    os.environ["RLNLG_CACHE"] = f"{folder}/cache"
    try:
        yield
    finally:
        os.environ.pop("RLNLG_CACHE")
        os.environ.update({} if usual is None else {"RLNLG_CACHE": usual})


def _timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def _on_this_device(experiment: Experiment) -> Experiment:
    is_open = experiment.config.precision == "auto"
    return experiment.with_settings(precision=fastest_precision()) if is_open else experiment


def _survey(experiment: Experiment) -> None:
    """Says what a run would say of the data. The trials cannot, as they have other limits on length."""
    policy = create_policy(experiment.config, experiment.model, experiment.splits, None).policy
    fit_guard(experiment, policy)
    report_on_data(experiment, policy, set(map(source_key, experiment.splits.train)))


def _try_stage(experiment: Experiment, store: Folder, lengths: Mapping[str, int]) -> _Trial:
    tried = replace(_on_this_device(experiment).with_settings(**lengths, report_to=()), follows=True)
    with store.claimed("train"):
        load_seconds, trainer = _timed(partial(Trainer, tried, store))
        step_seconds, first_pass = _time_steps(trainer)
        save_seconds, _ = _timed(partial(trainer.save_last, finished=False))
        trainer.log.close()
    policy, splits = trainer.policy, experiment.splits
    size = fmean(map(policy.source_size, evenly_spaced(splits.train, MOST_DECODED_ROWS)))
    count = min(max(int(DECODED_TOKENS // size), 1), MOST_DECODED_ROWS, experiment.config.eval_rows)
    rows = evenly_spaced(splits.validation or splits.train, count)
    if first_pass:
        decode(policy, rows, quietly=True)
    decode_seconds, outputs = _timed(partial(decode, policy, rows, True))
    row_seconds = decode_seconds
    if experiment.reward and splits.validation:
        few = tried.with_settings(eval_rows=len(rows))
        row_seconds, _ = _timed(partial(validate, policy, few, trainer.guard, None))
    sizes = (store / "last").sizes()
    surveyed = evenly_spaced(splits.train, SURVEYED_ROWS)
    return _Trial(
        experiment,
        load_seconds,
        step_seconds,
        first_pass,
        row_seconds / len(rows),
        decode_seconds / len(rows),
        save_seconds,
        model_bytes=sum(size for name, size in sizes.items() if not name.startswith(("optimiser", "agent"))),
        last_bytes=sum(sizes.values()),
        outputs=outputs,
        example=_as_read(splits.train[0], policy, experiment),
        cut=fmean(map(policy.is_cut, surveyed)),
    )


def _learnt_lengths(first: Experiment) -> dict[str, int]:
    """Limits that make a model's outputs about as long, and so as costly, as MLE will teach it to make them."""
    config, rows = first.config, evenly_spaced(first.splits.train, SURVEYED_ROWS)
    if config.task == "extract" or not (first.stage == "mle" or first.model.is_architecture):
        return {}
    length = len if config.vocabulary == "character" else approximate_words
    usual = fmean(length(row.references[0] if row.references else row.source) for row in rows)
    usual /= WORDS_A_TOKEN if is_pretrained_generator(config) else 1
    most = max(min(config.max_output_tokens, round(1.3 * usual)), config.min_output_tokens + 1)
    return {"min_output_tokens": max(round(0.6 * most), config.min_output_tokens), "max_output_tokens": most}


def _time_steps(trainer: Trainer) -> tuple[float, float]:
    """The seconds of a step of mean size, and what each row adds the first time that it is read."""
    config, started = trainer.config, time.perf_counter()

    def size(step: int) -> int:
        return sum(len(example.source) for example in trainer.batches.at(step).examples)

    steps = range(max(min(config.steps, 200), 1))
    usual = fmean(map(size, steps))
    typical, times = sorted(steps, key=lambda step: abs(size(step) - usual)), []
    for step in typical[:MOST_STEPS]:
        trainer.step = step
        times.append(_timed(trainer.train_step)[0])
        if time.perf_counter() - started > SECONDS_A_STAGE * (1 if len(times) > 1 else 3):  # the first warms up
            break
    seconds = fmean(times[1:] or times)
    if config.task != "extract":
        return seconds, 0.0
    trainer.step = step
    again = _timed(trainer.train_step)[0]
    return again, max(seconds - again, 0) / config.batch_size


def _as_read(example: Example, policy: Policy, experiment: Experiment) -> str:
    example, inner = linearised_example(example, experiment.config), unwrapped(policy)
    if not (isinstance(inner, PretrainedPolicy) and is_pretrained_generator(experiment.config)):
        return example.source
    return inner.tokens.text(prompt_of(example, experiment.config))


def _costs(trials: Sequence[_Trial], is_run: bool) -> tuple[dict[str, float], int, int]:
    """The seconds of each part of the work, the reward's calls, and the bytes on disk."""
    first, last = trials[0], trials[-1]
    config, splits = last.experiment.config, last.experiment.splits
    parts: dict[str, float] = {trial.experiment.stage: trial.seconds(trial.experiment.config.steps) for trial in trials}
    rows = sum(trial.experiment.config.steps * trial.experiment.config.batch_size for trial in trials)
    new_rows = min(rows, len(splits.train)) + last.validation_rows + len(splits.test) * is_run
    if first.first_pass_seconds:
        parts["first reading"] = new_rows * first.first_pass_seconds
    disk = sum(trial.last_bytes + trial.model_bytes * bool(trial.experiment.config.eval_every) for trial in trials)
    samples = config.samples + last.experiment.algorithm.greedy
    sources = config.steps * min(config.batch_size, len(splits.train))
    calls = sources * samples + last.validations(config.steps) * last.validation_rows
    systems = 2 + config.control * len(trials)
    if is_run and config.control:
        parts["control"] = first.seconds(config.steps * last.step_seconds / first.step_seconds)
        disk += first.last_bytes + first.model_bytes
    if is_run:
        is_tuned = config.tune_decoding and not last.experiment.key_usage.why_unused("tune_decoding")
        decoding = fmean(trial.decode_seconds for trial in trials)
        if is_tuned:
            scoring = 3 * (last.row_seconds - last.decode_seconds)
            a_row = systems * decoding * (1 + 2 * BEAM_COST) + scoring
            parts["choice of decoding"] = last.validation_rows * a_row + 3 * systems * first.load_seconds / 2
        parts["comparison"] = systems * (len(splits.test) * decoding + first.load_seconds / 2) + _judging(last, systems)
        calls += 3 * last.validation_rows * is_tuned + (systems + 1) * len(splits.test)
    parts = {name: value / config.workers for name, value in parts.items()}
    if config.minutes:
        training = sum(parts.pop(name, 0.0) for name in ("mle", "rl", "control", "first reading"))
        parts = {"training": min(training, 60 * config.minutes), **parts}
    return parts, calls if last.experiment.reward else 0, disk + last.model_bytes  # a save is beside the one before


def _judging(trial: _Trial, systems: int) -> float:
    """The seconds that the verdict's judges would take, from a few rows once their models are loaded."""
    config, test = trial.experiment.config, trial.experiment.splits.test
    context = Context(config, lambda: trial.experiment.splits.train)
    named = load_metrics([one.name for one in trial.experiment.metrics if isinstance(one, JudgeMetric)], context)
    defaults = default_judges(named, context, config.metrics == TASKS[config.task].generation["metrics"]).metrics
    rows = evenly_spaced(test, JUDGED_ROWS + 1)

    def judge(judges: Sequence[Scorer], chosen: Sequence[Example]) -> None:
        for metric in judges:
            metric.statistics([row.references[0] if row.references else row.source for row in chosen], chosen)

    def load() -> list[Scorer]:
        judge(named, rows[:1])
        try:
            for metric in defaults:
                metric.judge.check(test)
            judge(defaults, rows[:1])
        except UserError:  # the comparison goes without a default judge that it cannot use
            return named
        return [*named, *defaults]

    with console.capture():
        loading, usable = _timed(load)
        seconds, _ = _timed(partial(judge, usable, rows[1:] or rows))
    rivals = min(systems, 3)  # the starting model is usually beaten, and then judged as briefly as the baseline
    read = rivals * min(len(test), JudgeMetric.most_rows or len(test))
    read += (systems - rivals + 1) * min(len(test), MINOR_ROWS)
    return loading + seconds / JUDGED_ROWS * read


def _peak_memory() -> int:
    """Of the GPU if there is one, and otherwise of this process."""
    if torch.cuda.is_available():
        return torch.cuda.max_memory_allocated()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
