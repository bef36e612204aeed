"""The statistics of every system's outputs under every metric, from which scores and comparisons are made."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from rlnlg.cluster.workers import HERE, Workers
from rlnlg.data.example import Example
from rlnlg.errors import UserError
from rlnlg.evaluation.baselines import baselines_for
from rlnlg.evaluation.entries import Entry
from rlnlg.evaluation.reward_metrics import MINOR_ROWS, DefaultJudges, JudgeMetric, Scorer, gain
from rlnlg.evaluation.scoring import statistics
from rlnlg.metrics.metric import Array, Metric
from rlnlg.rewards.judges.normalise import normalised
from rlnlg.terminal import say

EXTRACTS = ("copy", "lead-3", "oracle")
LEAST_COPIES = 0.95
"""A file with this share of a baseline's outputs is that baseline."""
LEAST_JUDGED = 0.9
"""The least share of its usual sample that a judge must have read of the rows that a verdict rests on."""


@dataclass(frozen=True)
class Measurements:
    """The entries, their outputs, and each output's statistics under each metric. The first metric is the primary."""

    entries: Sequence[Entry]
    examples: Sequence[Example]
    metrics: Sequence[Scorer]
    task: str
    tables: Mapping[str, list[list[Array]]]
    """A table (examples, statistics) for each metric, entry and run."""
    signatures: Mapping[str, str]
    reference_tables: Mapping[str, Array] = field(default_factory=dict)
    """Each judge's statistics for the references, where the first system only copies its sources."""
    unchecked: str | None = None
    """Why meaning was not checked."""

    def of_rows(self, rows: Sequence[int]) -> Measurements:
        """The same measurements, of only these rows."""
        examples = picked(self.examples, rows)
        counted = {metric.name: metric.signature(examples) for metric in self.metrics if isinstance(metric, Metric)}
        entries = [replace(entry, outputs=[picked(texts, rows) for texts in entry.outputs]) for entry in self.entries]
        tables = {}
        for name, entry_tables in self.tables.items():
            tables[name] = [[table[rows] for table in run_tables] for run_tables in entry_tables]
        return replace(
            self,
            entries=entries,
            examples=examples,
            tables=tables,
            signatures={**self.signatures, **counted},
            reference_tables={name: table[rows] for name, table in self.reference_tables.items()},
        )

    @property
    def judges(self) -> dict[str, JudgeMetric]:
        """The judges by kind, less any that RL was rewarded with: those cannot be trusted about that RL."""
        judges = [metric for metric in self.metrics if isinstance(metric, JudgeMetric)]
        return {metric.judge.kind: metric for metric in judges if not metric.was_paid}

    def row_scores(self, metric: Scorer, entry: int, run: int = 0) -> list[float | None]:
        """Each output's own score, or None for a row outside a judge's sample."""
        if isinstance(metric, Metric):
            return metric.sentence_scores(self.entries[entry].outputs[run], self.examples).tolist()
        table = self.tables[metric.name][entry][run]
        return np.where(table[:, 1] > 0, metric.score(table), None).tolist()  # type: ignore[call-overload]


def measure(
    entries: Sequence[Entry],
    examples: Sequence[Example],
    metrics: Sequence[Scorer],
    task: str,
    workers: Workers = HERE,
    defaults: DefaultJudges = DefaultJudges(),  # noqa: B008
) -> Measurements:
    """Scores the entries' outputs. A default judge that cannot be used is left out; a named one is an error."""
    outputs = [texts for entry in entries for texts in entry.outputs]
    if len(entries) > 1:
        names = ", ".join(metric.name for metric in (*metrics, *defaults.metrics))
        say(f"scoring {len(outputs) * len(examples)} outputs with {names}")
    primary, *others = metrics
    named = [metric for metric in others if isinstance(metric, JudgeMetric)]
    tables: dict[str, list[list[Array]]] = {}

    def add_tables(scorers: Sequence[Scorer], minor: Sequence[int] = ()) -> None:
        by_metric = statistics(outputs, examples, scorers, workers, minor) if scorers else []
        tables.update({metric.name: by_entry(runs, entries) for metric, runs in zip(scorers, by_metric, strict=True)})

    add_tables([metric for metric in metrics if metric not in named])
    minor = _minor_runs(entries, primary, tables[primary.name])
    add_tables(named, minor)
    unchecked = defaults.obstacle
    try:
        for judge in defaults.metrics:
            judge.judge.check(examples)
        add_tables(defaults.metrics, minor)
        others = [*defaults.metrics, *others]
    except UserError as error:
        unchecked = str(error)
    metrics = [primary, *others]
    signatures = {metric.name: metric.signature(examples) for metric in metrics}
    for metric in others:
        if minor and isinstance(metric, JudgeMetric) and metric.most_rows and len(examples) > MINOR_ROWS:
            signatures[metric.name] += f"|baselines:{MINOR_ROWS}"
    measured = Measurements(
        entries=entries,
        examples=examples,
        metrics=metrics,
        task=task,
        tables={metric.name: tables[metric.name] for metric in metrics},
        signatures=signatures,
        unchecked=unchecked,
    )
    return replace(measured, reference_tables=_judge_references(measured, workers))


def with_enough_judged(subset: Measurements) -> Measurements:
    """Measures some of the rows again, if the judges' sample of all the rows holds too few of them."""
    for judge in subset.judges.values():
        judged = subset.tables[judge.name][0][0][:, 1].sum()
        if judged < LEAST_JUDGED * len(judge.sample(len(subset.examples))):
            again = measure(subset.entries, subset.examples, subset.metrics, subset.task)
            return replace(again, unchecked=subset.unchecked)
    return subset


def _minor_runs(entries: Sequence[Entry], primary: Scorer, tables: Sequence[Sequence[Array]]) -> list[int]:
    """The places of the runs that no verdict rests on: a baseline, or a starting model that the first system beats."""
    scores = [np.mean([primary.score(table.sum(0)) for table in runs]) for runs in tables]
    is_minor = []
    for entry, score in zip(entries, scores, strict=True):
        is_beaten = gain(float(score - scores[0]), primary) < 0
        is_aside = entry.role == "baseline" or (entry.role == "start" and is_beaten)
        is_minor += [is_aside and entry is not entries[0]] * len(entry.runs)
    return [place for place, is_so in enumerate(is_minor) if is_so]


def picked[Item](items: Sequence[Item], rows: Sequence[int]) -> list[Item]:
    return [items[row] for row in rows]


def by_entry[Item](by_run: Sequence[Item], entries: Sequence[Entry]) -> list[list[Item]]:
    """Groups a flat list, with an item for each run, into a list for each entry."""
    items = iter(by_run)
    return [list(islice(items, len(entry.runs))) for entry in entries]


def one_reference_each(examples: Sequence[Example]) -> list[str] | None:
    """A reference for each row, taking a row's several in turn so that no one writer stands for all."""
    if not all(row.references for row in examples):
        return None
    return [row.references[index % len(row.references)] for index, row in enumerate(examples)]


def _judge_references(measured: Measurements, workers: Workers) -> dict[str, Array]:
    """Each judge's statistics for the references, if a system is to be held to them. Otherwise none."""
    judges = list(measured.judges.values())
    references = one_reference_each(measured.examples)
    is_needed = judges and any(entry.role != "baseline" for entry in measured.entries[1:]) and _only_copies(measured)
    if not (references and is_needed):
        return {}
    tables = statistics([references], measured.examples, judges, workers)
    return {judge.name: table for judge, [table] in zip(judges, tables, strict=True)}


def _only_copies(measured: Measurements) -> bool:
    """Whether the first system is a baseline that copies from its source, by name or by its outputs."""
    first = measured.entries[0]
    examples = measured.examples
    if first.runs[0].spec in EXTRACTS:
        return True
    trivial = baselines_for(measured.task, examples)[0]
    if trivial not in EXTRACTS:
        return False
    copies = (entry.outputs[0] for entry in measured.entries if entry.runs[0].spec == trivial)
    return any(len(changed_rows(first.outputs[0], copy)) <= (1 - LEAST_COPIES) * len(examples) for copy in copies)


def changed_rows(outputs: Sequence[str], others: Sequence[str]) -> list[int]:
    """The rows where the outputs differ by more than case and tokenisation."""
    pairs = enumerate(zip(outputs, others, strict=True))
    return [row for row, (output, other) in pairs if output != other and normalised(output) != normalised(other)]
