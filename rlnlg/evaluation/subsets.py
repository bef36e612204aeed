"""Subsets of the rows to score: a run's held-out split of one file, and groups by the values of a column."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from rlnlg.config import Columns, Generation, Layer, columns_for, resolve
from rlnlg.data.example import Example
from rlnlg.data.outputs import read_outputs
from rlnlg.data.readers import Data, describe
from rlnlg.data.split_files import has_splits, located_data
from rlnlg.data.splits import load_splits, read_split, source_key
from rlnlg.data.tasks import task_rows
from rlnlg.errors import UserError
from rlnlg.evaluation.entries import trained_sources
from rlnlg.evaluation.systems import System
from rlnlg.storage import Checkpoint
from rlnlg.storage.places import fetched, is_file
from rlnlg.terminal import say

MOST_GROUPS = 100
IN_TRAINING = "in_training"
"""A column that every row has: whether some system was trained on its source."""


def held_out_rows(systems: Sequence[System], data: Data, split: str, options: Layer) -> list[Example] | None:
    """The rows to score a run on, where the data is the one file that it was split from. Otherwise None.

    They are the run's rows of the split, read by the run's columns. A system that has an output for every row of the
    data is left with only the outputs for these rows.
    """
    if has_splits(located_data(data)):
        return None
    for system in systems:
        checkpoint = system.model.checkpoint if system.model else None
        if not checkpoint:
            continue
        config = checkpoint.manifest["config"]
        run_columns = {key: config[key] for key in Columns.model_fields if config.get(key)}
        columns = columns_for([run_columns, options], resolve(Generation, [], remembered=checkpoint.remembered))
        if rows := _rows_of_run(checkpoint, data, split, columns):
            say(f"{system.name} was split from {describe(data)}, so only its {len(rows)} {split} rows are scored")
            _keep_outputs_of(rows, systems, read_split(data, split, columns=columns))
            return rows
    return None


def _keep_outputs_of(rows: Sequence[Example], systems: Sequence[System], every_row: Sequence[Example]) -> None:
    for system in systems:
        outputs = system.spec
        if isinstance(outputs, str) and is_file(outputs):
            with suppress(UserError):  # then it is a file for the split alone, or reading it so will say what is wrong
                outputs = read_outputs(fetched(outputs), every_row, "")
        if isinstance(outputs, list | tuple) and len(outputs) == len(every_row):
            # Not by id: splitting numbers the rows again, once it has joined a file's equal entries.
            by_place = {(row.place, row.source): output for row, output in zip(every_row, outputs, strict=True)}
            system.spec = [by_place[row.place, row.source] for row in rows]


def _rows_of_run(checkpoint: Checkpoint, data: Data, split: str, columns: Columns) -> list[Example] | None:
    """The run's rows of a split, or None if the run was not split from this data.

    The data is split as the run split it. It is the run's if the run trained on that training split and not this one.
    """
    task = checkpoint.manifest["config"]["task"]
    trained = checkpoint.sources()
    try:
        splits = load_splits(data, required=("validation", "test"), columns=columns)
        train = task_rows(splits.train, task)
        rows = task_rows(getattr(splits, split), task)
    except UserError:
        return None  # the run's columns do not fit this file, or it is too short to split
    if not trained.issuperset(map(source_key, train)):
        return None
    return getattr(splits, split) if split == "train" or trained.isdisjoint(map(source_key, rows)) else None


def groups_of(examples: Sequence[Example], column: str | None, systems: Sequence[System]) -> dict[str, list[int]]:
    """The indices of the examples that have each value of a column. A value that is not text is named as in JSON."""
    if column is None:
        return {}
    values = [example.columns.get(column) for example in examples]
    if column == IN_TRAINING and all(value is None for value in values):
        known = trained_sources(systems)
        if not known:
            raise UserError(f"group_by: {IN_TRAINING} needs a system that is a run or a checkpoint")
        values = [source_key(example) in known for example in examples]
    elif not any(column in example.columns for example in examples):
        others = ", ".join(dict.fromkeys(name for example in examples for name in example.columns)) or "none"
        raise UserError(f'group_by: no row has a column "{column}"; their other columns are {others}')
    groups = defaultdict(list)
    for index, value in enumerate(values):
        label = value if isinstance(value, str) else json.dumps(value, default=str)
        groups[label].append(index)
    if len(groups) > MOST_GROUPS:
        raise UserError(f"group_by: {column} has {len(groups)} values, and can have {MOST_GROUPS}")
    return dict(sorted(groups.items()))
