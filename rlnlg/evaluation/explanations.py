"""What the report shows of why a system differs: its wording, its scores by column, and its outputs over training."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np

from rlnlg.data.references import has_sources
from rlnlg.evaluation.entries import checkpoints
from rlnlg.evaluation.habits import habit_shares
from rlnlg.evaluation.measurements import Measurements
from rlnlg.redaction import safe_message

LENGTH_BANDS = 4
MOST_VALUES, MOST_COLUMNS, LONGEST_VALUE = 8, 4, 40
HABITS_SHOWN = 6
FOLLOWED_SOURCES = 4
HABITS = {"Words": "contain", "Openings": "begin with"}


def changed_wording(measured: Measurements) -> list[dict[str, Any]]:
    """For each system, the words and the openings whose share of the outputs rose and fell most from the first's."""
    first, changes = habit_shares(measured.entries[0].outputs[0]), []
    least = 1.5 / len(measured.examples)  # more than one output
    for index, entry in enumerate(measured.entries):
        if index == 0 or entry.role != "system":
            continue
        own, lists = habit_shares(entry.outputs[0]), {}
        for title, kind in HABITS.items():
            habits = sorted(habit for habit in own.keys() | first.keys() if habit[0] == kind)
            shares = [(" ".join(habit[1]), first.get(habit, 0), own.get(habit, 0)) for habit in habits]
            for direction, sign in (("gained", 1), ("lost", -1)):
                moved = [share for share in shares if sign * (share[2] - share[1]) > least]
                lists[f"{title} {direction}"] = sorted(moved, key=lambda row: -abs(row[2] - row[1]))[:HABITS_SHOWN]
        changes.append({"entry": index, "lists": lists})
    return changes


def breakdowns(measured: Measurements) -> list[dict[str, Any]]:
    """Each entry's primary score by the source's length, and by each column of the data that has few values."""
    examples, tables = measured.examples, []
    if has_sources(examples):
        lengths = np.array([len(example.source.split()) for example in examples])
        bands = np.array_split(lengths.argsort(kind="stable"), min(LENGTH_BANDS, len(lengths)))
        named = [(f"{lengths[rows[0]]}–{lengths[rows[-1]]}", rows) for rows in bands]
        tables.append(_breakdown("source words", named, measured))
    for column in dict.fromkeys(name for example in examples for name in example.columns):
        groups = defaultdict(list)
        for row, example in enumerate(examples):
            groups[str(example.columns.get(column, ""))].append(row)
        is_label = 1 < len(groups) <= min(MOST_VALUES, len(examples) / 2) and max(map(len, groups)) <= LONGEST_VALUE
        if is_label and len(tables) <= MOST_COLUMNS:
            tables.append(_breakdown(column, [(safe_message(name), groups[name]) for name in sorted(groups)], measured))
    return tables


def _breakdown(title: str, groups: Sequence[tuple[str, Any]], measured: Measurements) -> dict[str, Any]:
    primary = measured.metrics[0]
    scores = [
        [np.mean([primary.score(run[rows].sum(0)) for run in runs]) for _, rows in groups]
        for runs in measured.tables[primary.name]
    ]
    return {"title": title, "groups": [(name, len(rows)) for name, rows in groups], "scores": scores}


def outputs_over_training(measured: Measurements) -> list[dict[str, Any]]:
    """For each system that RL trained, how the outputs for a few sources changed between validations."""
    systems = []
    for index, entry in enumerate(measured.entries):
        checkpoint = next(iter(checkpoints(entry)), None)
        if checkpoint is None or not checkpoint.history[-1]["rewards"]:
            continue
        by_source = defaultdict(list)
        for row in checkpoint.log("samples.jsonl"):
            by_source[row["source"]].append(row)
        sources = [
            {"source": source, "outputs": [next(rows) for _, rows in groupby(logged, lambda row: row["output"])]}
            for source, logged in by_source.items()
        ]
        if changed := sorted(sources, key=lambda source: -len(source["outputs"]))[:FOLLOWED_SOURCES]:
            systems.append({"entry": index, "sources": changed})
    return systems
