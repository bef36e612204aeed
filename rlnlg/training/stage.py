"""Starts or resumes one training stage (MLE or RL) in its folder, and refuses if its settings have changed."""

import socket
import time
from collections.abc import Callable
from functools import partial
from typing import TypedDict

from rlnlg.cluster.workers import HERE, Workers
from rlnlg.data.readers import as_row
from rlnlg.errors import UserError, explaining_exhaustion
from rlnlg.runtime.group import Group
from rlnlg.storage import Checkpoint, Store, open_checkpoint
from rlnlg.storage.checkpoints import MANIFEST, PRUNED, publish_pending
from rlnlg.terminal import say
from rlnlg.training.experiment import Experiment

CONTENT_KEYS = {
    "data": "data (the training rows)",
    "validation": "validation (its rows)",
    "model": "model (the starting weights)",
    "reward": "reward (its weights or its source)",
    "keep": "keep (its rewards, their source or their levels)",
}


class StageResult(TypedDict):
    """What `train` returns."""

    out: str
    step: int
    best_step: int | None
    validation: dict[str, float]
    """The best checkpoint's scores."""


def train_stage(experiment: Experiment, store: Store, workers: Workers = HERE) -> StageResult:
    """Starts or resumes the stage in this folder."""
    with store.claimed("train"):
        if task := remaining_work(experiment, store):
            workers.call(task)
            store.share_equal_weights()
        return stage_result(store)


def remaining_work(experiment: Experiment, store: Store) -> Callable[[Group], None] | None:
    """The training that a claimed folder still needs, as a task for workers. None if the stage has finished.

    The task can be run again after a failure, and then goes on from the last checkpoint.
    """
    _publish(store)
    if changed := changes(experiment, store):
        raise UserError(f"{store} was started with other settings: {changed}; undo that, or choose another --out")
    experiment.splits.say_columns()
    if has_spent_budget(experiment, store):
        result = stage_result(store)
        limit = "patience" if experiment.has_stalled(result["step"], result["best_step"]) else "steps"
        advice = "" if experiment.seconds else f"; raise --{limit} to go on"
        say(f"{store} has finished its {result['step']} steps{advice}")
        return None
    if (last := open_checkpoint(store, "last")) and last.manifest.get(PRUNED):
        say(f"{store} was pruned when its run finished, so it trains again from its start")
        last.store.delete(MANIFEST)
    _save_held_out_splits(experiment, store)
    return partial(_train, experiment, store, time.time())


def _train(experiment: Experiment, store: Store, asked_at: float, group: Group) -> None:
    from rlnlg.runtime.hardware import fastest_precision
    from rlnlg.training.loop import Trainer

    group.gather(partial(_check_worker_sees_folder, store))
    group.lead(partial(_publish, store))
    group.lead(partial(_check_resumable, store))
    experiment = as_started(experiment, store)
    if experiment.config.precision == "auto":
        experiment = experiment.with_settings(precision="fp32" if "fp32" in group.gather(fastest_precision) else "bf16")
    if minutes := experiment.config.minutes:
        experiment = experiment.with_settings(minutes=max(minutes - (time.time() - asked_at) / 60, 1e-9))
    advice = (
        "give --activation-checkpointing on, --shard on with more workers, or a lower --batch-tokens;"
        " or start another run with fewer --samples or --max-source-tokens, or with --lora"
    )
    with explaining_exhaustion(advice, f" The checkpoints in {store} are whole, and the run resumes from the last"):
        Trainer(experiment, store, group).train()


def _check_worker_sees_folder(store: Store) -> None:
    if not store.is_claimed():
        raise UserError(f"out: a worker on {socket.gethostname()} cannot see {store}; use shared storage or s3://")


def _check_resumable(store: Store) -> None:
    if last := open_checkpoint(store, "last"):
        last.check_resumable()


def _publish(store: Store) -> None:
    for name in ("best", "last"):
        publish_pending(store, name)


def stage_result(store: Store) -> StageResult:
    last, best = open_checkpoint(store, "last"), open_checkpoint(store, "best")
    return StageResult(
        out=str(store),
        step=last.step if last else 0,
        best_step=best.step if best else None,
        validation=best.manifest["validation"] if best else {},
    )


def changes(experiment: Experiment, store: Store) -> str:
    """Names whatever stops the stage in this folder from going on as this experiment."""
    if (saved := _saved(store)) is None:
        return ""
    return ", ".join(
        CONTENT_KEYS.get(key, f"{key} (was {before!r}, now {now!r})")
        for key, (before, now) in experiment.differences(saved.manifest).items()
    )


def has_spent_budget(experiment: Experiment, store: Store) -> bool:
    """Whether the stage in this folder has used the experiment's whole budget."""
    last = open_checkpoint(store, "last")
    if last is None or not last.manifest["finished"]:
        return False
    if _was_ended_by_callback(experiment, last):
        return True
    best_step = stage_result(store)["best_step"]
    return as_started(experiment, store).is_spent(last.step, last.history[-1]["seconds"], best_step)


def _was_ended_by_callback(experiment: Experiment, last: Checkpoint) -> bool:
    """Whether the stage is to stay where a callback ended it. It goes on with a larger budget, or no callbacks."""
    budget = last.manifest.get("budget_when_stopped")
    return bool(experiment.callbacks) and budget is not None and experiment.budget <= budget


def stopped_at_limit(store: Store) -> bool:
    """Whether the stage last stopped because its steps or minutes ran out, with nothing left to validate."""
    last = open_checkpoint(store, "last")
    return last is not None and last.manifest["finished"]


def is_started(store: Store) -> bool:
    return _saved(store) is not None


def _saved(store: Store) -> Checkpoint | None:
    return open_checkpoint(store, "last") or open_checkpoint(store, "best")


def as_started(experiment: Experiment, store: Store) -> Experiment:
    """The experiment with the defaults that the stage in this folder began with."""
    saved = _saved(store)
    return experiment.resuming(saved.manifest) if saved else experiment


def _save_held_out_splits(experiment: Experiment, store: Store) -> None:
    for split in experiment.splits.carved:
        rows = getattr(experiment.splits, split)
        store.write_rows(f"held-out/{split}.jsonl", map(as_row, rows))
        if not experiment.follows:
            place = f"{store}/held-out/{split}.jsonl"
            say(f"no {split} split was given, so {len(rows)} training rows are held out as {place}")
