"""A comparison as tables, and those as Markdown and CSV. Users' text stays text in each."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import regex

from rlnlg.evaluation.comparison import Findings
from rlnlg.evaluation.headings import is_best, label
from rlnlg.evaluation.measurements import Measurements
from rlnlg.evaluation.paper_table import latex
from rlnlg.evaluation.results import ComparedSystem, Comparison
from rlnlg.evaluation.significance import p_relation
from rlnlg.terminal import one_line

Rows = list[list[str]]

DIAGNOSTICS = {"repeated_trigrams": "repetition"}
"""Diagnostics that are shown under the name of the metric that they equal."""
MARKDOWN = regex.compile(r"[\\`*_\[\]<>|&~$#]|^[+-](?=[ +-])|(?<=^\d+)[.)](?= )")
"""Inline markup, and what opens a heading or a list."""


def change(score: Mapping[str, Any]) -> str:
    """A score's difference from the first system's, as in "+1.20 [+0.40, +2.00] p=0.003"."""
    return f"{score['delta']:+.2f} [{score['ci'][0]:+.2f}, {score['ci'][1]:+.2f}] p{''.join(p_relation(score))}"


def score_rows(comparison: Comparison) -> Rows:
    """The table of scores, headings first: a row for each metric and a column for each system."""
    systems = comparison["systems"]
    first, *others = systems
    rows = [["metric", *map(label, systems)]]
    for name, first_score in first["metrics"].items():
        scores = [other["metrics"][name] for other in others]
        cells = [f"{score['score']:.2f}  {change(score)}" for score in scores]
        rows.append([name, f"{first_score['score']:.2f}", *cells])
    if any(system["budget"] for system in systems):
        rows.append(["training", *map(training, systems)])
    rows.append(["flags", *map(_flag_kinds, systems)])
    return rows


def _flag_kinds(system: ComparedSystem) -> str:
    return ", ".join(dict.fromkeys(flag["kind"] for flag in system["flags"])) or "none"


def training(system: ComparedSystem) -> str:
    """A system's steps and minutes of training, or nothing if it has no checkpoint."""
    budget = system["budget"]
    return f"{budget['steps']:.0f} steps, {budget['seconds'] / 60:.1f} min" if budget else ""


def diagnostic_rows(comparison: Comparison) -> Rows:
    """The table of diagnostics, headings first: a column for each system, and one for the references."""
    columns = [(label(system), system["diagnostics"]) for system in comparison["systems"]]
    if comparison["references"]:
        columns.append(("references", comparison["references"]))
    rows = [["diagnostic", *(name for name, _ in columns)]]
    for key in comparison["systems"][0]["diagnostics"]:
        unit = "" if key == "words" else " %"
        cells = [f"{diagnostics[key]:.1f}" for _, diagnostics in columns]
        rows.append([DIAGNOSTICS.get(key, key.replace("_", " ")) + unit, *cells])
    return rows


def pair_rows(comparison: Comparison) -> Rows:
    """The table of tests between all pairs, headings first."""
    names = {system["name"]: label(system) for system in comparison["systems"]}
    rows = [[names[pair["system"]], names[pair["against"]], change(pair)] for pair in comparison.get("pairs", ())]
    return [["system", "against", f"difference in {comparison['primary']}"], *rows]


def markdown_text(text: str) -> str:
    return MARKDOWN.sub(r"\\\g<0>", one_line(text))


def markdown(comparison: Comparison) -> bytes:
    """The table of scores with the best in bold, any tests between pairs, the verdicts and the signatures."""

    def table(rows: Rows) -> list[str]:
        return [f"| {' | '.join(row)} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:])] + [""]

    rows, systems = [list(map(markdown_text, row)) for row in score_rows(comparison)], comparison["systems"]
    for row, metric in zip(rows[1:], systems[0]["metrics"], strict=False):
        for column, system in enumerate(systems, 1):
            if is_best(system, metric, comparison):
                row[column] = re.sub(r"^\S+", r"**\g<0>**", row[column])
    lines = table(rows)
    if comparison.get("pairs"):
        lines += table([list(map(markdown_text, row)) for row in pair_rows(comparison)])
    signatures = "; ".join(f"{name}: {score['signature']}" for name, score in systems[0]["metrics"].items())
    notes = [*comparison["verdicts"], f"Signatures: {signatures}"]
    return "\n".join([*lines, *(f"- {markdown_text(note)}" for note in notes), ""]).encode()


def scores_csv(comparison: Comparison) -> bytes:
    """A CSV row for each system and metric, with the score and its difference from the first system's."""
    rows = (
        [system["name"], name, score["score"], score["delta"], *score["ci"], score["p"], score["p_holm"]]
        for system in comparison["systems"]
        for name, score in system["metrics"].items()
    )
    return _csv(["system", "metric", "score", "delta", "ci_low", "ci_high", "p", "p_holm"], rows)


def outputs_csv(findings: Findings) -> bytes:
    """A CSV row for each example, with its source, its first reference and each run's output."""
    columns = [pair for entry in findings.measured.entries for pair in zip(entry.run_names, entry.outputs, strict=True)]
    rows = []
    for index, example in enumerate(findings.measured.examples):
        reference = example.references[0] if example.references else ""
        rows.append([example.id, example.source, reference, *(outputs[index] for _, outputs in columns)])
    return _csv(["id", "source", "reference", *(name for name, _ in columns)], rows)


def row_scores_jsonl(measured: Measurements) -> bytes:
    """A line for each row and system, in the data's order, with the output's own score under each metric."""
    runs = []
    for entry_number, entry in enumerate(measured.entries):
        for run, (name, outputs) in enumerate(zip(entry.run_names, entry.outputs, strict=True)):
            scores = {metric.name: measured.row_scores(metric, entry_number, run) for metric in measured.metrics}
            runs.append((name, outputs, scores))
    lines = []
    for index, example in enumerate(measured.examples):
        for name, outputs, scores in runs:
            row_scores = {metric: column[index] for metric, column in scores.items()}
            lines.append(json.dumps({"id": example.id, "system": name, "output": outputs[index], **row_scores}) + "\n")
    return "".join(lines).encode()


def _csv(head: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_as_text, row) for row in (head, *rows))
    return text.getvalue().encode("utf-8-sig")


def _as_text(cell: object) -> object:
    """Puts an apostrophe before a text that a spreadsheet would run as a formula."""
    is_formula = isinstance(cell, str) and re.match(r"\s*[=+\-@＝＋－＠]|[\t\r]", cell)
    return f"'{cell}" if is_formula else cell


FORMATS: dict[str, Callable[[Comparison], bytes]] = {".md": markdown, ".tex": latex, ".csv": scores_csv}
