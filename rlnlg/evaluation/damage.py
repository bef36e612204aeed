"""Flags for what a system lost in gaining its score: meaning, grammar, or another metric."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict

import numpy as np

from rlnlg.config import TASKS
from rlnlg.evaluation.entries import Entry
from rlnlg.evaluation.measurements import Measurements, changed_rows, picked
from rlnlg.evaluation.results import Score
from rlnlg.evaluation.reward_metrics import JudgeMetric, gain
from rlnlg.evaluation.significance import SIGNIFICANCE, difference, estimates, source_numbers
from rlnlg.rewards.guard import Flag

TRADED = ("sari_add", "sari_keep", "sari_delete")
"""Metrics whose fall is not damage: any change in how much is rewritten moves them against each other."""
LEAST_RISE = 0.01
"""The least rise in a cost that is flagged, as a share of its scale. A share of a cost near zero is no margin."""
USUAL_SHARE = 0.75
"""The judges' margins suit systems that differ on at least this share of the rows."""
FLAG_KINDS = {"meaning": "meaning", "unsupported": "meaning", "faithfulness": "meaning", "grammar": "grammar"}


def movement(name: str, score: Score) -> str:
    """How a score changed, in words such as "bleu fell from 30 to 25"."""
    before = score["score"] - score["delta"]
    return f"{name} {'rose' if score['delta'] > 0 else 'fell'} from {before:.4g} to {score['score']:.4g}"


def metric_drops(measured: Measurements, scores: Mapping[str, Score]) -> Iterator[Flag]:
    """Flags the scores that fell, and the costs that rose, while the primary metric gained.

    A copy of the source overlaps the references more than a person's rewriting does. So against a copy, where the
    judges hold a system to the references' level, a fall in overlap is no damage.
    """
    metrics, tolerated = measured.metrics, TASKS[measured.task].tolerance.drop
    if gain(scores[metrics[0].name]["delta"], metrics[0]) <= 0:
        return
    for metric in metrics[1:]:
        if metric.higher_is_better is None or metric.name in TRADED or isinstance(metric, JudgeMetric):
            continue
        if measured.reference_tables and metric.needs_references:
            continue
        score = scores[metric.name]
        margin = tolerated * abs(score["score"] - score["delta"])
        if not metric.higher_is_better:
            margin = max(margin, LEAST_RISE * metric.scale)
        if score["p"] < SIGNIFICANCE and -gain(score["delta"], metric) > margin:
            yield Flag(kind="metric-drop", message=movement(metric.name, score))


def share_that_differs(entry: Entry, other: Entry) -> float:
    """The share of rows on which any run of one entry differs from the other's first."""
    return len(_rows_that_differ(entry, other)) / len(other.outputs[0])


def _rows_that_differ(entry: Entry, other: Entry) -> set[int]:
    return {row for outputs in entry.outputs for row in changed_rows(outputs, other.outputs[0])}


def judge_flags(measured: Measurements, entry: int, scores: Mapping[str, Score], share: float) -> Iterator[Flag]:
    """Flags each judge that finds an entry significantly worse than another, by more than the task's margin."""
    for kind, judge, score, margin, message in _judged_changes(measured, entry, scores, share):
        if score["p"] < SIGNIFICANCE and -gain(score["delta"], judge) > margin:
            yield Flag(kind=FLAG_KINDS[kind], message=message)


def possible_damage(measured: Measurements, entry: int, scores: Mapping[str, Score], share: float) -> Iterator[str]:
    """Each judge's worst change within its interval, where that is past the margin.

    A flag needs evidence of damage, so on few rows the lack of one is no evidence of safety.
    """
    for _, judge, score, margin, _ in _judged_changes(measured, entry, scores, share):
        worst = min(score["ci"], key=lambda end: gain(end, judge))
        if -gain(worst, judge) > margin:
            yield f"{judge.name} {'rose' if worst > 0 else 'fell'} by {min(abs(worst), judge.scale):.1f}"


def _judged_changes(
    measured: Measurements, entry: int, scores: Mapping[str, Score], share: float
) -> Iterator[tuple[str, JudgeMetric, Score, float, str]]:
    """For each judge that can flag: its kind, itself, the entry's score, the margin, and the change in words.

    The margin shrinks with the `share` of rows on which the two differ, or the rest would hide the damage in those.
    """
    for kind, judge, margin in _margins(measured, scores):
        if measured.reference_tables:
            score, rows = _against_references(measured, entry, judge)
            before = score["score"] - score["delta"]
            message = (
                f"{judge.name} is {score['score']:.1f} in {rows} rewritten outputs, against {before:.1f} in references"
            )
        else:
            score = scores[judge.name]
            where = f", in the {share:.0%} of rows that differ" if -gain(score["delta"], judge) <= margin else ""
            message = movement(judge.name, score) + where
            margin = margin * min(share / USUAL_SHARE, 1) if share else np.inf
        yield kind, judge, score, margin, message


def _margins(measured: Measurements, scores: Mapping[str, Score]) -> list[tuple[str, JudgeMetric, float]]:
    """Each judge that can flag, by its kind, with the points by which it may find a system worse."""
    margins = asdict(TASKS[measured.task].tolerance)
    unsupported = measured.judges.get("unsupported")
    # Against a copy, only the references' level counts. Otherwise more unsupported content forfeits the allowance.
    if measured.reference_tables or not unsupported or scores[unsupported.name]["delta"] <= margins["unsupported"]:
        margins["meaning"] += margins["rewording"]
    if not unsupported:  # they are one measure
        margins["faithfulness"] = margins["unsupported"]
    return [
        (kind, measured.judges[kind], margins[kind]) for kind in FLAG_KINDS if kind in measured.judges.keys() & margins
    ]


def _against_references(measured: Measurements, entry: int, judge: JudgeMetric) -> tuple[Score, int]:
    """An entry's score and its difference from the references', for where the first system only copies, and its rows.

    No rewriting keeps meaning as a copy does, so the references set the level. Only the rows that the entry rewrote
    count, or its copies would hide the damage in the rest.
    """
    reference_table = measured.reference_tables[judge.name]
    rewritten = _rows_that_differ(measured.entries[entry], measured.entries[0])
    rows = [row for row in sorted(rewritten) if reference_table[row, 1]]  # those in the judge's sample
    if not rows:
        return Score(score=0.0, signature="", delta=0.0, ci=[0.0, 0.0], p=1.0), 0
    sources = source_numbers(picked(measured.examples, rows))
    tables = [table[rows] for table in measured.tables[judge.name][entry]]
    system, references = estimates([(judge.score, tables), (judge.score, [reference_table[rows]])], sources)
    return Score(score=system.score, signature="", **difference(system, references, across_seeds=False)), len(rows)
