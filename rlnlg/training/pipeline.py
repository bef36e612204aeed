"""A whole run: an MLE stage, an RL stage from its best checkpoint, the control, and their comparison on test."""

import math
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from rlnlg.agents.algorithms import MLE
from rlnlg.cluster.workers import Workers
from rlnlg.config import STAGES, Config, Layer, merged, to_yaml
from rlnlg.config.migration import is_first_version
from rlnlg.config.usage import KeyUsage
from rlnlg.data.splits import evenly_spaced
from rlnlg.errors import UserError
from rlnlg.evaluation.results import Comparison
from rlnlg.storage import Store, open_checkpoint
from rlnlg.storage.checkpoints import keep_finished, release_finished
from rlnlg.storage.config_file import write_config
from rlnlg.storage.store import CONFIG
from rlnlg.terminal import say
from rlnlg.training.entries import run_entries
from rlnlg.training.experiment import Experiment
from rlnlg.training.final_comparison import compare_on_test
from rlnlg.training.preparation import SharedInputs, named_stage, prepare
from rlnlg.training.pruning import prune
from rlnlg.training.stage import as_started, changes, has_spent_budget, is_started, stopped_at_limit, train_stage
from rlnlg.training.unused_keys import refuse_unused_keys
from rlnlg.training.watching import Callback

MLE_SHARE_OF_MINUTES = 0.3
CHARACTERS_A_TOKEN = 4
RL_COST = 1.8
"""How much longer RL takes over a token than MLE does, as it also samples it and has it scored."""


def prepare_run(layers: Sequence[Layer], shared: SharedInputs | None = None) -> list[Experiment]:
    """Prepares the MLE stage, unless it has no steps, and the RL stage."""
    given = merged(layers)
    has_mle = str(given.get("mle_steps", given.get("steps"))) != "0"
    *mle, rl = prepare(layers, STAGES if has_mle else ("rl",), need_test=True, shared=shared)
    if not mle and rl.config.task == "extract" and not rl.model.is_ranker:
        raise UserError("mle_steps: with 0, --model must be a trained extractor; for RL from scratch use `rlnlg train`")
    return [*mle, rl]


def checked_run(layers: Sequence[Layer]) -> tuple[list[Experiment], Experiment, list[Experiment]]:
    """Any MLE stage, the RL stage, and any stage that the control is made from."""
    if named_stage(layers) == "mle":
        raise UserError("agent: `run` needs an RL agent for its second stage; for MLE alone use `rlnlg train`")
    shared = SharedInputs()
    *mle, rl = prepare_run(layers, shared)
    rl = _with_possible_control(rl)
    control = mle or (prepare(layers, ("mle",), need_test=True, shared=shared) if rl.config.control else [])
    refuse_unused_keys(layers, [*control, rl], is_run=True)
    return mle, rl, control


def _steps_as_long_as(rl: Experiment, mle: Experiment) -> float:
    """About how many steps of MLE take as long as RL's do."""
    rows = evenly_spaced(rl.splits.train, 100)
    source = sum(min(len(row.source), CHARACTERS_A_TOKEN * rl.config.max_source_tokens) for row in rows)
    output = sum(len(row.references[0]) for row in rows if row.references)
    cost_of_a_row = RL_COST * (source + rl.config.samples * output) / (source + output)
    if rl.config.task == "extract":  # nearly all of the work is reading the document
        cost_of_a_row = 1
    return rl.config.steps * cost_of_a_row * rl.config.batch_size / mle.config.batch_size


def run_pipeline(
    layers: Sequence[Layer], store: Store, workers: Workers, callbacks: Sequence[Callback] = ()
) -> Comparison:
    """Trains whatever stages the folder still lacks, and compares them."""
    mle, rl, control = checked_run(layers)
    with_control = 1 + rl.config.control
    mle = [replace(one, callbacks=callbacks, later_steps=with_control * _steps_as_long_as(rl, one)) for one in mle]
    rl = replace(rl, callbacks=callbacks, follows=bool(mle), later_steps=rl.config.steps * rl.config.control)
    given_model = rl.config.model
    minutes, started = rl.config.minutes, time.monotonic()

    with store.claimed("run"):
        mle = [_with_own_defaults(stage, store / "mle") for stage in mle]
        mle_keys = mle[0].key_usage if mle else _skipped_mle(rl)
        if store.read(CONFIG) is None:
            write_config(store, to_yaml(mle_keys, rl.key_usage))
        if mle:
            _train_mle(mle[0].with_settings(minutes=minutes and minutes * MLE_SHARE_OF_MINUTES), store, workers)
            rl = rl.starting_from(store / "mle")
        _prepare_stage_folder(rl, store, "rl")
        rl = _with_own_defaults(rl, store / "rl")
        if not has_spent_budget(rl, store / "rl"):
            keep_finished(store)
        write_config(store, to_yaml(mle_keys, rl.with_settings(model=given_model).key_usage))
        left = minutes and max(minutes - (time.monotonic() - started) / 60, 1e-9) / (1 + rl.config.control)
        train_stage(rl.with_settings(minutes=left), store / "rl", workers)
        supervised = next(iter([*mle, *control]), None)
        if supervised and rl.config.control:
            _train_control(supervised, rl, store, workers)
        comparison = compare_on_test(run_entries(supervised, rl, store, workers), rl, store, workers)
        release_finished(store)
        if rl.config.prune:
            prune(store, [name for name in store.children() if re.fullmatch(r"mle|control(-\d+)?", name)])
        store.share_equal_weights()
        return comparison


def _with_possible_control(rl: Experiment) -> Experiment:
    """Turns the default control off where the data has no references to train it on."""
    rows = (*rl.splits.train, *rl.splits.validation)
    if "control" in rl.given_keys or all(row.references for row in rows):
        return rl
    say("there is no control, as MLE needs a reference for every row")
    return rl.with_settings(control=False)


def _with_own_defaults(stage: Experiment, folder: Store) -> Experiment:
    """The stage with the defaults of the version that began it. A precision of `auto` is left for it to settle."""
    return as_started(stage, folder).with_settings(precision=stage.config.precision)


def _skipped_mle(rl: Experiment) -> KeyUsage:
    """The MLE stage of no steps that `config.yaml` records for a run without one."""
    return KeyUsage(rl.with_settings(steps=0, agent=Config.model_fields["agent"].default).config, MLE)


def _train_mle(mle: Experiment, store: Store, workers: Workers) -> None:
    """Trains the MLE stage. If it ended early and RL has started, it goes on only if its steps are raised."""
    last, rl = (open_checkpoint(store / stage, "last") for stage in ("mle", "rl"))
    if last and rl:
        steps = last.manifest["config"]["steps"]
        if mle.config.steps > steps and not rl.manifest["finished"]:
            raise UserError(
                f"steps: more MLE would replace the model that the unfinished {store / 'rl'} began from;"
                f" give --mle-steps {steps}, or delete that stage"
            )
        if mle.config.steps <= steps and last.manifest["finished"]:
            mle = mle.with_settings(steps=last.step)
    train_stage(mle, store / "mle", workers)


def _train_control(mle: Experiment, rl: Experiment, store: Store, workers: Workers) -> None:
    """Trains the control: MLE from where RL started, on new batches, for as long as RL's steps took."""
    last = open_checkpoint(store / "rl", "last")
    seconds = last.history[-1]["seconds"] if last else 0.0
    control = mle.with_settings(model=rl.config.model, seed=mle.config.seed + 1, minutes=None, patience=0)
    if not is_first_version(mle.predates):
        control = _continuing(control, rl, store / "mle", seconds)
    control = replace(control, model=rl.model, seconds=seconds, callbacks=rl.callbacks, follows=True, later_steps=0)
    _prepare_stage_folder(control, store, "control")
    train_stage(control, store / "control", workers)


def _continuing(control: Experiment, rl: Experiment, mle_folder: Store, seconds: float) -> Experiment:
    """The control, with the batches that follow MLE's, and a learning rate that falls within the time that it has."""
    history = rl.model.checkpoint.history if rl.model.checkpoint else []
    control = replace(control, earlier_steps=sum(stage["steps"] for stage in history if not stage["rewards"]))
    mle = open_checkpoint(mle_folder, "last")
    if not (mle and mle.step and control.config.schedule in ("linear", "cosine")):
        return control
    steps = math.ceil(seconds / mle.history[-1]["seconds"] * mle.step)
    return control.with_settings(decay_steps=max(min(control.config.decay_steps, steps), 1))


def _prepare_stage_folder(stage: Experiment, store: Store, name: str) -> None:
    """Moves a stage with other settings to NAME-N, or refuses, and moves back an earlier one that matches."""
    folder = store / name
    changed = _mismatch(stage, folder)
    if not changed and is_started(folder):
        return
    earlier = _fitting_earlier_stage(stage, store, name)
    can_be_set_aside = name != "rl" or earlier or (stopped_at_limit(folder) and open_checkpoint(store / "mle", "last"))
    if changed and not can_be_set_aside:
        raise UserError(f"{folder} was started with other settings: {changed}; undo that, or delete it to redo RL")
    if changed and Path(stage.model.place).resolve().is_relative_to(Path(str(folder)).resolve()):
        raise UserError(f"model: {stage.model.place} is in the stage that would be replaced; choose another --out")
    if changed and name == "rl":
        keep_finished(store)
    if changed or (earlier and name in store.children()):
        aside = next(f"{name}-{number}" for number in count(1) if f"{name}-{number}" not in store.children())
        reason = f"has changed in {changed}" if changed else "has no checkpoint"
        say(f"the {name} stage {reason}; the earlier one is kept as {store / aside}")
        store.move(name, aside)
    if earlier:
        say(f"{store / earlier} has these settings, so it is the {name} stage again")
        store.move(earlier, name)


def _fitting_earlier_stage(stage: Experiment, store: Store, name: str) -> str | None:
    """The name of a stage that was set aside, and that can go on as this experiment."""
    for aside in store.children():
        with suppress(UserError):  # a damaged one is of no use
            if (
                re.fullmatch(rf"{name}-\d+", aside)
                and is_started(store / aside)
                and not _mismatch(stage, store / aside)
            ):
                return aside
    return None


def _mismatch(stage: Experiment, folder: Store) -> str:
    """Names what stops the folder from standing for this stage. A control may not have trained longer than RL did."""
    if changed := changes(stage, folder):
        return changed
    if stage.seconds is None or (last := open_checkpoint(folder, "last")) is None:
        return ""
    seconds = [row["seconds"] for row in last.log() if "seconds" in row]
    return "its time (RL now takes less)" if seconds and sum(seconds[:-1]) >= stage.seconds else ""
