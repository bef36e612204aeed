"""The entries of a comparison: how they are named and grouped, their outputs, and how they were trained."""

import glob
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, count, filterfalse
from pathlib import Path
from typing import Any, Literal, TypedDict

from rlnlg.cluster.workers import HERE, Workers
from rlnlg.config import Layer
from rlnlg.data.example import Example
from rlnlg.data.splits import source_key
from rlnlg.errors import UserError
from rlnlg.evaluation.baselines import BASELINES, baselines_for
from rlnlg.evaluation.systems import System, SystemSpec, collect_outputs, split_options
from rlnlg.storage import Checkpoint
from rlnlg.storage.places import is_address, matching, open_store

Role = Literal["system", "control", "start", "baseline"]
"""In a run, the control is MLE continued for as long as RL trained, and the start is the model before MLE."""


@dataclass
class Entry:
    """A column of a comparison: one system, or a group of runs that differ by seed."""

    name: str
    runs: list[System]
    role: Role = "system"
    outputs: list[Sequence[str]] = field(default_factory=list)
    """The outputs of each run."""

    @property
    def run_names(self) -> list[str]:
        return [self.name] if len(self.runs) == 1 else [f"{self.name} {run.name}" for run in self.runs]


class Budget(TypedDict):
    """The training that an entry had, as a mean over its seeds.

    It counts every stage that led to the checkpoint, with the steps after the one that was kept.
    """

    steps: float
    seconds: float
    tokens: float
    stages: list[dict[str, Any]]


def read_entries(systems: Sequence[SystemSpec] | Mapping[str, SystemSpec]) -> list[Entry]:
    """The entries for the systems that a user gave.

    `NAME=PATTERN` names a system, and groups all that match the pattern or share the name.
    """
    if isinstance(systems, str | os.PathLike) or not systems:
        raise UserError("compare takes a list of systems")
    entries: list[Entry] = []
    groups: dict[str, Entry] = {}
    named_specs = systems.items() if isinstance(systems, Mapping) else map(_named, systems)
    for name, spec in named_specs:
        bare, options = split_options(spec)
        members = _members(bare, is_named=name is not None)
        runs = [System(f"{member}{options}" if options else member) for member in members]
        if name in groups:
            groups[name].runs += runs
            continue
        is_baseline = isinstance(spec, str) and spec in BASELINES
        entries.append(Entry(_unused(name or runs[0].name, entries), runs, "baseline" if is_baseline else "system"))
        if name:
            groups[name] = entries[-1]
    return entries


def _unused(name: str, entries: Sequence[Entry]) -> str:
    """The name, with a number if an earlier entry has it. A verdict refers to a system by its name."""
    taken = {entry.name for entry in entries}
    return next(filterfalse(taken.__contains__, chain([name], (f"{name}-{number}" for number in count(2)))))


def _named(spec: SystemSpec) -> tuple[str | None, SystemSpec]:
    """Splits `NAME=SPEC`, unless a file has that whole name."""
    match = isinstance(spec, str) and not os.path.exists(spec) and re.fullmatch(r"([^=/\\]+)=(.+)", spec)  # noqa: PTH110
    is_named = match and "=" in split_options(spec)[0]
    return (match[1], match[2]) if match and is_named else (None, spec)


def _members(spec: Any, is_named: bool) -> Sequence[SystemSpec]:
    """The runs that a spec stands for: those in a list of systems, those that match a pattern, or itself."""
    if isinstance(spec, list | tuple) and spec and all(isinstance(item, os.PathLike | list | tuple) for item in spec):
        return spec
    is_pattern = is_named and isinstance(spec, str) and re.search(r"[*?[]", spec)
    if not is_pattern or Path(spec).exists():
        return [spec]
    if is_address(spec):
        bucket, *patterns = spec.removeprefix("s3://").rstrip("/").split("/")
        matches = [str(store) for store in matching(open_store(f"s3://{bucket}"), patterns)]
    else:
        matches = sorted(glob.glob(str(Path(spec).expanduser())))  # noqa: PTH207
    if matches:
        return matches
    raise UserError(f"nothing matches {spec}")


def all_runs(entries: Sequence[Entry]) -> list[System]:
    return [run for entry in entries for run in entry.runs]


def with_outputs(
    entries: Sequence[Entry],
    task: str,
    examples: Sequence[Example],
    options: Layer,
    data_name: str,
    workers: Workers = HERE,
) -> list[Entry]:
    """The entries and then the task's baselines, each with its outputs."""
    given = {entry.runs[0].spec for entry in entries if entry.role == "baseline"}
    added = [Entry(name, [System(name)], "baseline") for name in baselines_for(task, examples) if name not in given]
    entries = [*entries, *added]
    outputs = iter(collect_outputs(all_runs(entries), examples, options, data_name, workers))
    return [replace(entry, outputs=[next(outputs) for _ in entry.runs]) for entry in entries]


def checkpoints(entry: Entry) -> list[Checkpoint]:
    """The checkpoints of those of an entry's runs that have one."""
    return [run.model.checkpoint for run in entry.runs if run.model and run.model.checkpoint]


def budget(entry: Entry) -> Budget | None:
    """The training that an entry had, or None if it has no checkpoint."""
    histories = [checkpoint.history for checkpoint in checkpoints(entry)]
    if not histories:
        return None

    def mean(key: str) -> float:
        return sum(stage[key] for history in histories for stage in history) / len(histories)

    return Budget(steps=mean("steps"), seconds=mean("seconds"), tokens=mean("tokens"), stages=histories[0])


def was_rewarded_with(entry: Entry, metric: str) -> bool:
    """Whether an entry was rewarded with the metric, a part of it or a variant of it."""
    stages = [stage for checkpoint in checkpoints(entry) for stage in checkpoint.history]
    return _family(metric) in {_family(name) for stage in stages for name in stage["rewards"]}


def _family(name: str) -> str:
    """The name that a metric shares with its parts and variants. A user's FILE.py:NAME has none but its own."""
    if ":" in name:
        return name
    for family in ("rouge", "sari", "bleu"):
        if name.removeprefix("reverse_").startswith(family):
            return family
    return name.partition("(")[0].replace("perplexity", "fluency")


def trained_sources(systems: Sequence[System]) -> set[str]:
    """The keys of the sources that any of the systems was trained on."""
    return set().union(*(checkpoint.sources() for checkpoint in checkpoints(Entry("", list(systems)))))


def seen_in_training(entry: Entry, examples: Sequence[Example]) -> int:
    """How many of the sources some run was trained on, whatever their case and spacing."""
    known = trained_sources(entry.runs)
    return sum(source_key(example) in known for example in examples) if known else 0


def unseen_rows(entries: Sequence[Entry], examples: Sequence[Example]) -> list[int]:
    """The rows whose source no system was trained on."""
    known = trained_sources(all_runs(entries))
    return [row for row, example in enumerate(examples) if not known or source_key(example) not in known]
