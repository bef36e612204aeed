"""Searching on validation for a model's best decoding: its beams and length penalty, or an extract's sentences."""

from dataclasses import replace
from itertools import count
from typing import Any

from rlnlg.config import Layer
from rlnlg.data.splits import evenly_spaced
from rlnlg.models.factory import load_policy
from rlnlg.models.location import ModelLocation
from rlnlg.models.policy import Policy
from rlnlg.runtime.group import Group
from rlnlg.training.data_survey import fit_guard
from rlnlg.training.experiment import Experiment
from rlnlg.training.validation import Validation, validate

BEAMS = 4
LONGER, SHORTER = 2.0, 0.5
"""The length penalties to try where beam search writes less than the references, and where it writes more."""
MOST_GAIN = 2.0
"""No other decoding is expected to multiply a model's score by this much."""


def search(
    model: ModelLocation, stage: Experiment, group: Group, to_beat: float = 0.0
) -> tuple[Layer, list[dict[str, Any]]]:
    """The settings that do best by the stage's own rules for `best`, and the score of each one that was tried.

    The search ends at once if the model's usual decoding is hopelessly far under `to_beat`.
    """
    trials = _Trials(model, stage, group)
    usual = trials.run().scores[stage.select]
    if 0 <= MOST_GAIN * usual < to_beat and not stage.lower_is_better(stage.select):
        return {}, trials.log
    if stage.config.task == "extract":
        _try_sentences(trials)
    else:
        _try_beams(trials)
    return trials.chosen, trials.log


class _Trials:
    """Validates one model under several settings. One that is degenerate or breaks a constraint is not chosen."""

    def __init__(self, model: ModelLocation, stage: Experiment, group: Group) -> None:
        self.model, self.stage, self.group = model, stage, group
        self.chosen: Layer = {}
        self.best_scores: dict[str, float] | None = None
        self.log: list[dict[str, Any]] = []
        self.start_scores: dict[str, float] = {}
        if stage.constraints:
            self.start_scores = validate(self._load(stage.model, {}), stage, None, None, group).scores

    def run(self, **settings: Any) -> Validation:
        stage, policy = self.stage, self._load(self.model, settings)
        if not self.log:
            self.guard = fit_guard(replace(stage, follows=True), policy)
        validation = validate(policy, stage, self.guard, self.best_scores, self.group)
        validation = validation.held_to(stage.constraints, self.start_scores)
        if validation.beats(self.best_scores, stage):
            self.chosen, self.best_scores = settings, validation.scores
        flags = [flag["kind"] for flag in validation.flags]
        self.log.append({**settings, stage.select: validation.scores[stage.select], "flags": flags})
        return validation

    def _load(self, model: ModelLocation, settings: Layer) -> Policy:
        generation = self.stage.config.generation.model_copy(update=settings)
        loaded: list[Policy] = []
        self.group.gather(lambda: loaded.append(load_policy(model, generation)))  # so that all workers fail together
        return loaded[0]


def _try_beams(trials: _Trials) -> None:
    """Tries beam search, and then a length penalty that moves its outputs toward the references' length."""
    rows = evenly_spaced(trials.stage.splits.validation, trials.stage.config.eval_rows)
    wanted = sum(len(row.references[0]) for row in rows if row.references)
    written = sum(len(row["output"]) for row in trials.run(beams=BEAMS, length_penalty=1.0).outputs)
    trials.run(beams=BEAMS, length_penalty=LONGER if written < wanted else SHORTER)


def _try_sentences(trials: _Trials) -> None:
    """Tries extracts of one more sentence each time, until the score stops improving."""
    earlier = trials.run(sentences=1).scores
    for sentences in count(2):
        later = trials.run(sentences=sentences).scores
        if not trials.stage.is_better(later, earlier):
            return
        earlier = later
