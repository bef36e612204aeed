"""The systems that a run compares, each with the decoding that it does best with on validation."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypedDict

from rlnlg.cluster.workers import Workers
from rlnlg.config import Layer
from rlnlg.evaluation.entries import Entry, Role
from rlnlg.evaluation.systems import System
from rlnlg.models.location import ModelLocation
from rlnlg.runtime.group import Group
from rlnlg.storage import Store
from rlnlg.storage.store import DECODING
from rlnlg.terminal import say
from rlnlg.training.experiment import Experiment, model_fingerprint


class Choice(TypedDict):
    """One system's entry in `decoding.json`."""

    inputs: str
    """A digest of the model and of its stage's settings, for which the choice holds."""
    chosen: Layer
    tried: list[dict[str, Any]]


@dataclass(frozen=True)
class Contender:
    """A model of the run, with the stage whose rules of validation apply to it."""

    model: ModelLocation
    stage: Experiment
    role: Role = "system"
    is_trained_here: bool = True

    @cached_property
    def inputs(self) -> str:
        described = json.dumps([model_fingerprint(self.model), self.stage.identity], sort_keys=True)
        return hashlib.sha256(described.encode()).hexdigest()


def run_entries(mle: Experiment | None, rl: Experiment, store: Store, workers: Workers) -> list[Entry]:
    """RL's start, RL, and with the control on, continued MLE and the model that MLE began with.

    `mle` is the MLE stage, or in a run without one the control's, if there is a control.
    """
    has_mle_stage = mle is not None and mle.model.place != rl.model.place
    opponent = mle or rl
    contenders = {
        "mle": Contender(rl.model, opponent, is_trained_here=has_mle_stage),
        "rl": Contender(ModelLocation.find(str(store / "rl")), rl),
    }
    if rl.config.control:
        contenders["control"] = Contender(ModelLocation.find(str(store / "control")), opponent, "control")
    if rl.config.control and has_mle_stage and _can_write(opponent):
        contenders["start"] = Contender(opponent.model, opponent, "start", is_trained_here=False)

    is_tuned = rl.config.tune_decoding and not rl.key_usage.why_unused("tune_decoding")
    chosen = _choose_decoding(contenders, store, workers) if is_tuned else {name: {} for name in contenders}
    entries = []
    for name, contender in contenders.items():
        if contender.is_trained_here and contender.model.checkpoint:
            contender.model.checkpoint.record_decoding(chosen[name])
        settings = rl.config.generation.model_copy(update=chosen[name])
        entries.append(Entry(name, [System(contender.model.place, name, settings)], contender.role))
    return entries


def _can_write(stage: Experiment) -> bool:
    """Whether the model that a stage began with can be decoded as it was. A new network or a bare encoder cannot."""
    model, config = stage.model, stage.config
    if config.task == "extract":
        return model.is_ranker
    return not model.is_architecture and (not config.plan or bool(model.remembered.get("plan")))


def _choose_decoding(contenders: Mapping[str, Contender], store: Store, workers: Workers) -> dict[str, Layer]:
    """The settings that each system does best with. A choice that the folder already holds is not made again."""
    choices = store.read_json(DECODING) or {}
    missing = {
        name: contender
        for name, contender in contenders.items()
        if choices.get(name, {}).get("inputs") != contender.inputs
    }
    if missing:
        choices |= workers.call(partial(_search_each, missing))
        store.write_json(DECODING, choices)
    return {name: choices[name]["chosen"] for name in contenders}


def _search_each(contenders: Mapping[str, Contender], group: Group) -> dict[str, Choice]:
    from rlnlg.training.decoding_search import search  # it imports torch, which a finished run does without

    choices: dict[str, Choice] = {}
    for name, contender in contenders.items():
        to_beat = 0.0
        if contender.role == "start" and "mle" in choices:  # an untrained model rambles, and is the slowest to search
            to_beat = choices["mle"]["tried"][0][contender.stage.select]
        chosen, tried = search(contender.model, contender.stage, group, to_beat)
        choices[name] = Choice(inputs=contender.inputs, chosen=chosen, tried=tried)
        described = ", ".join(f"{key} {value:g}" for key, value in chosen.items())
        say(f"{name} does best on validation with {described or 'its usual decoding'}")
    return choices
