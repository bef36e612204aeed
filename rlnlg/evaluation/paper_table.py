"""A comparison as a LaTeX table that can go into a paper as it is. It needs the booktabs and graphicx packages."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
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
ROLES = {"control": "MLE continued for as long as RL trained", "start": "the model before any training"}
MOST_COLUMNS = 7
OPENING = "% A table of scores from rlnlg. It needs the booktabs and graphicx packages."


def latex(comparison: Comparison) -> bytes:
    """A row for each system, then any tests between all pairs as a second table."""
    systems, primary = comparison["systems"], _escaped(metric_heading(comparison["primary"]))
    metrics = systems[0]["metrics"]
    head = [_escaped(metric_heading(name)) + ARROWS[score.get("higher_is_better")] for name, score in metrics.items()]
    rows = [["System", *head, rf"$\Delta$ {primary} [95\% CI]", "$p$"], *(_row(one, comparison) for one in systems)]
    signed = defaultdict(list)
    for name, score in metrics.items():
        signed[score["signature"]].append(_escaped(metric_heading(name)))
    signatures = "; ".join(rf"{', '.join(names)}: \texttt{{{_breakable(one)}}}" for one, names in signed.items())
    correction = ", with Holm's correction" * (sum(one["role"] == "system" for one in systems[1:]) > 1)
    caption = (
        f"Scores on {comparison['n']} examples. The best, baselines aside, is in bold."
        f" Differences from {_escaped(label(systems[0]))} are tested by a paired bootstrap{correction}:"
        r" $^{*}p<0.05$, $^{**}p<0.01$."
        + "".join(f" {_escaped(remark)}" for system in systems for remark in _remarks(system, comparison))
        + rf" {{\scriptsize Signatures: {signatures}.}}"
    )
    lines = [OPENING, *_table(rows, caption, "scores")]
    if pairs := comparison.get("pairs"):
        names = {system["name"]: _escaped(label(system)) for system in systems}
        rows = [[f"{names[pair['system']]} vs.\\ {names[pair['against']]}", *_test(pair)] for pair in pairs]
        caption = f"Each pair of systems on {primary}, with Holm's correction over the pairs."
        if held_out := comparison.get("held_out"):
            caption += f" These are on the {held_out['n']} examples that no system was trained on."
        lines += ["", *_table([["Pair", rf"$\Delta$ {primary} [95\% CI]", "$p$"], *rows], caption, "pairs")]
    return "\n".join([*lines, ""]).encode()


def _remarks(system: ComparedSystem, comparison: Comparison) -> Iterator[str]:
    """What a reader could not tell from the system's row: what it is, its test against another, and its flags."""
    if system["role"] in ROLES:
        yield f"{label(system)} is {ROLES[system['role']]}."
    if seen := system["seen_in_training"]:
        yield f"{label(system)} was trained on {seen} of the examples, so its scores are inflated."
    if system["role"] != "system":
        return
    if change := system["versus"].get(system["opponent"]):
        test = f"{change['delta']:+.2f} {metric_heading(comparison['primary'])}, p {' '.join(p_relation(change))}"
        yield f"Against {system['opponent']}, {label(system)} has {test}."
    if kinds := dict.fromkeys(flag["kind"] for flag in system["flags"]):
        yield f"{label(system)} is flagged for {', '.join(kinds)}."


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


def _table(rows: list[list[str]], caption: str, name: str) -> list[str]:
    """A table whose columns, if they are many, go on in further blocks below."""
    columns = len(rows[0]) - 1
    width = math.ceil(columns / math.ceil(columns / MOST_COLUMNS))
    lines = [r"\begin{table*}", r"\centering\small"]
    for start in range(1, 1 + columns, width):
        lines += _block([[row[0], *row[start : start + width]] for row in rows])
    return [*lines, rf"\caption{{{caption}}}", rf"\label{{tab:{name}}}", r"\end{table*}"]


def _block(rows: list[list[str]]) -> list[str]:
    """Columns that shrink to the width of the text only if they are wider."""
    head, *body = (" & ".join(row) + r" \\" for row in rows)
    return [
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}",
        *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}}\par\medskip",
    ]


def _escaped(text: str) -> str:
    return "".join(ESCAPES.get(character, character) for character in one_line(text))


def _breakable(signature: str) -> str:
    signature = re.sub(r"([0-9a-f]{12})[0-9a-f]{52}", r"\1", signature)  # the digest of a user's file
    return r"\textbar\allowbreak{}".join(
        _escaped(part).replace("/", r"/\allowbreak{}") for part in signature.split("|")
    )
