"""Results that show as a table in a notebook, and convert to a data frame. They are otherwise plain dictionaries."""

from collections.abc import Sequence
from html import escape
from typing import Any, cast

from rlnlg.errors import UserError
from rlnlg.evaluation.headings import label
from rlnlg.evaluation.tables import score_rows


class Displayed(dict[str, Any]):
    """An evaluation or a comparison."""

    def to_frame(self) -> Any:
        """A pandas data frame with a row for each metric, and in a comparison for each system and metric."""
        try:
            import pandas
        except ImportError:
            raise UserError("to_frame needs pandas; run `pip install pandas`") from None
        rows = []
        for system in self.get("systems", [self]):
            named = {"system": label(system), "verdict": system["verdict"]} if "systems" in self else {}
            for metric, score in system["metrics"].items():
                interval = dict(zip(("ci_low", "ci_high"), score.get("ci", ()), strict=False))
                rows.append(named | {"metric": metric} | {key: score[key] for key in score if key != "ci"} | interval)
        return pandas.DataFrame(rows)

    def _repr_html_(self) -> str:
        if "systems" in self:
            return _html(score_rows(cast(Any, self)), self["verdicts"])
        rows = [[name, f"{score['score']:.2f}", score["signature"]] for name, score in self["metrics"].items()]
        return _html([["metric", "score", "signature"], *rows], self["notes"])


def _html(rows: Sequence[Sequence[str]], lines: Sequence[str]) -> str:
    head = "".join(f"<th>{escape(cell)}</th>" for cell in rows[0])
    body = "".join("<tr>" + "".join(f"<td>{escape(cell)}</td>" for cell in row) + "</tr>" for row in rows[1:])
    items = "".join(f"<li>{escape(line)}</li>" for line in lines)
    return f'<div class="tex2jax_ignore mathjax_ignore"><table><tr>{head}</tr>{body}</table><ul>{items}</ul></div>'


def displayed[Result](result: Result) -> Result:
    return cast(Result, Displayed(cast(Any, result)))
