"""Fits the guard against degenerate text to the training data, and warns of leaks and truncation."""

from rlnlg.data.splits import evenly_spaced, source_key
from rlnlg.models.policy import Policy
from rlnlg.models.round_trip import changed_references
from rlnlg.rewards.guard import Guard
from rlnlg.terminal import say
from rlnlg.training.experiment import Experiment

SURVEYED_ROWS = 2000
RARELY = 0.01


def report_on_data(experiment: Experiment, policy: Policy, trained: set[str]) -> None:
    """Warns of held-out sources that are trained on, sources that are cut, and references that a tokeniser changes."""
    for split, rows in ("validation", experiment.splits.validation), ("test", experiment.splits.test):
        if seen := sum(source_key(row) in trained for row in rows):
            say(f"{seen} of the {len(rows)} {split} sources also occur in training, which inflates their scores")
    rows, limit = evenly_spaced(experiment.splits.train, SURVEYED_ROWS), experiment.config.max_source_tokens
    which = "evenly spaced training" if len(rows) < len(experiment.splits.train) else "training"
    if cut := sum(map(policy.is_cut, rows)):
        say(f"{cut} of {len(rows)} {which} sources are cut to max_source_tokens ({limit})")
    most_references = max(len(row.references) for row in rows)
    rows = evenly_spaced(rows, max(SURVEYED_ROWS // max(most_references, 1), 1))
    which = "evenly spaced training" if len(rows) < len(experiment.splits.train) else "training"
    if experiment.config.task != "extract" and (changed := changed_references(policy, rows, experiment.config)):
        total = sum(len(row.references) for row in rows)
        say(f"{len(changed)} of {total} {which} references do not survive the tokeniser: {changed[0]}")


def fit_guard(experiment: Experiment, policy: Policy) -> Guard | None:
    """The guard for the training rows, or None if it is off.

    A cut-off output counts as a runaway, unless the limit is so tight that it cuts the references too.
    """
    config, train = experiment.config, experiment.splits.train
    rows = [row for row in evenly_spaced(train, SURVEYED_ROWS) if row.references and config.task != "extract"]
    cut = float(policy.targets(rows, [row.references[0] for row in rows]).cut_off.float().mean()) if rows else 0.0
    if cut > RARELY and not experiment.follows:
        say(f"{cut:.0%} of the references are longer than max_output_tokens ({config.max_output_tokens})")
    is_open = config.task == "text-to-text"
    return Guard.fit(train, config.guard_length, cut <= RARELY, is_open) if config.guard else None
