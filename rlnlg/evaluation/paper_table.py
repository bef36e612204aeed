"""A comparison as a LaTeX table that can go into a paper as it is. It needs the booktabs and graphicx packages."""

from collections.abc import Mapping
from typing import Any

from rlnlg.evaluation.headings import is_best, label, metric_heading, stars
from rlnlg.evaluation.results import ComparedSystem, Comparison
from rlnlg.evaluation.significance import p_relation
from rlnlg.terminal import one_line

ESCAPES = {
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"},
    **{mark: "\\" + mark for mark in "&%$#_{}"},
}
ARROWS = {True: r" $\uparrow$", False: r" $\downarrow$", None: ""}
OPENING = "% A table of scores from rlnlg. It needs the booktabs and graphicx packages."


def latex(comparison: Comparison) -> bytes:
    """A row for each system, then any tests between all pairs as a second table."""
    systems, primary = comparison["systems"], _escaped(metric_heading(comparison["primary"]))
    metrics = systems[0]["metrics"]
    head = [_escaped(metric_heading(name)) + ARROWS[score.get("higher_is_better")] for name, score in metrics.items()]
    rows = [["System", *head, rf"$\Delta$ {primary} [95\% CI]", "$p$"], *(_row(one, comparison) for one in systems)]
    signatures = "; ".join(
        rf"{_escaped(metric_heading(name))}: \texttt{{{_breakable(score['signature'])}}}"
        for name, score in metrics.items()
    )
    caption = (
        f"Scores on {comparison['n']} examples. The best is in bold. Differences from {_escaped(label(systems[0]))}"
        r" are tested by a paired bootstrap, with Holm's correction: $^{*}p<0.05$, $^{**}p<0.01$."
        rf" {{\scriptsize Signatures: {signatures}.}}"
    )
    lines = [OPENING, *_table(rows, caption)]
    if pairs := comparison.get("pairs"):
        names = {system["name"]: _escaped(label(system)) for system in systems}
        rows = [[f"{names[pair['system']]} vs.\\ {names[pair['against']]}", *_test(pair)] for pair in pairs]
        caption = f"Each pair of systems on {primary}, with Holm's correction over the pairs."
        lines += ["", *_table([["Pair", rf"$\Delta$ {primary} [95\% CI]", "$p$"], *rows], caption)]
    return "\n".join([*lines, ""]).encode()


def _row(system: ComparedSystem, comparison: Comparison) -> list[str]:
    cells = []
    for name, score in system["metrics"].items():
        figure = f"{score['score']:.2f}"
        figure = rf"\textbf{{{figure}}}" if is_best(system, name, comparison) else figure
        cells.append(figure + (f"$^{{{stars(score)}}}$" if stars(score) else ""))
    test = ["", ""] if system is comparison["systems"][0] else _test(system["metrics"][comparison["primary"]])
    return [_escaped(label(system)), *cells, *test]


def _test(change: Mapping[str, Any]) -> list[str]:
    relation, p = p_relation(change)
    interval = f"${change['delta']:+.2f}\\ [{change['ci'][0]:+.2f}, {change['ci'][1]:+.2f}]$"
    return [interval, f"$<${p}" if relation == "<" else p]


def _table(rows: list[list[str]], caption: str) -> list[str]:
    """A table that shrinks to the width of the text only if it is wider."""
    head, *body = (" & ".join(row) + r" \\" for row in rows)
    return [
        r"\begin{table*}",
        r"\centering",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}",
        *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}}",
        rf"\caption{{{caption}}}",
        r"\end{table*}",
    ]


def _escaped(text: str) -> str:
    return "".join(ESCAPES.get(character, character) for character in one_line(text))


def _breakable(signature: str) -> str:
    return r"\textbar\allowbreak{}".join(
        _escaped(part).replace("/", r"/\allowbreak{}") for part in signature.split("|")
    )
