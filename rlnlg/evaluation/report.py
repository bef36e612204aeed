"""The HTML report of a comparison: one page that works offline."""

import re
from typing import Any

import jinja2

from rlnlg.data.references import has_sources
from rlnlg.evaluation import explanations, headings, tables
from rlnlg.evaluation.charts import charts
from rlnlg.evaluation.comparison import Findings
from rlnlg.evaluation.measurements import Measurements
from rlnlg.redaction import safe_message
from rlnlg.rewards.judges.premises import sentences_of

MOST_SOURCE_CHARACTERS = 2000
MOST_COLUMN_CHARACTERS = 80


def render_html(findings: Findings) -> bytes:
    comparison, measured = findings.comparison, findings.measured
    environment = jinja2.Environment(loader=jinja2.PackageLoader("rlnlg.evaluation", "page"), autoescape=True)
    page = environment.get_template("report.html").render(
        comparison=comparison,
        unchecked=measured.unchecked,
        tables=tables,
        headings=headings,
        diagnostics=list(zip(*tables.diagnostic_rows(comparison), strict=True)),
        charts=list(charts(measured.entries, comparison["primary"])),
        wording=explanations.changed_wording(measured),
        histories=explanations.outputs_over_training(measured),
        breakdowns=explanations.breakdowns(measured),
        outputs=_outputs(measured, [system["short_name"] for system in comparison["systems"]]),
    )
    return page.encode()


def _outputs(measured: Measurements, names: list[str]) -> dict[str, Any]:
    """The data for the page's table of outputs.

    A group is shown by its first run, and the `copy` baseline by the source's column.
    """
    shown = [index for index, entry in enumerate(measured.entries) if index == 0 or entry.runs[0].spec != "copy"]
    entries = [measured.entries[index] for index in shown]
    primary = measured.metrics[0]
    judges = [measured.judges[kind] for kind in ("meaning", "grammar") if kind in measured.judges]
    metrics = [primary, *(judge for judge in judges if judge is not primary)]
    scores = [[measured.row_scores(metric, index) for metric in metrics] for index in shown]
    rows = [
        {
            "id": example.id,
            "source": _shortened(example.source) if has_sources(measured.examples) else "",
            "columns": [_column_line(*column) for column in example.columns.items()],
            "reference": example.references[0] if example.references else "",
            "outputs": [entry.outputs[0][row] for entry in entries],
            "scores": [[_rounded(column[row]) for column in by_metric] for by_metric in scores],
            "unsupported": [_unsupported_sentence(measured, index, row) for index in shown],
        }
        for row, example in enumerate(measured.examples)
    ]
    return {
        "names": [
            names[index] + (f" ({entry.runs[0].name})" if len(entry.runs) > 1 else "")
            for index, entry in zip(shown, entries, strict=True)
        ],
        "metrics": [metric.name for metric in metrics],
        "judges": [metrics.index(judge) for judge in judges],
        "rows": rows,
        "sign": -1 if primary.higher_is_better is False else 1,
    }


def _shortened(source: str) -> str:
    return source[:MOST_SOURCE_CHARACTERS] + "…" if len(source) > MOST_SOURCE_CHARACTERS else source


def _column_line(name: str, value: Any) -> str:
    line = safe_message(f"{name}: {value}")
    return line[:MOST_COLUMN_CHARACTERS] + "…" * (len(line) > MOST_COLUMN_CHARACTERS)


def _rounded(score: float | None) -> float | None:
    return None if score is None else round(score, 2)


def _unsupported_sentence(measured: Measurements, entry: int, row: int) -> str:
    """The sentence of an output that its source does not support, in the output's own characters, or nothing."""
    judge = measured.judges.get("meaning")
    number = int(measured.tables[judge.name][entry][0][row, 2]) if judge else 0
    if not number:
        return ""
    output = measured.entries[entry].outputs[0][row]
    sentence = sentences_of(output)[number - 1]
    written = re.search(r"\s+".join(map(re.escape, sentence.split())), output)
    return written[0] if written else output
