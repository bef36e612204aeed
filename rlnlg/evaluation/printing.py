"""Printing the results of `evaluate`, `compare` and a reward's check in a terminal."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import yaml
from rich import box
from rich.console import Console
from rich.table import Table

from rlnlg.evaluation.headings import label
from rlnlg.evaluation.results import Comparison, Evaluation
from rlnlg.evaluation.tables import diagnostic_rows, pair_rows, score_rows
from rlnlg.rewards.reward_check import RewardCheck
from rlnlg.terminal import duration, one_line


def _print(rows: Sequence[Sequence[str]], caption: str | None = None, lines: Sequence[str] = ()) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 240
    table = Table(box=box.SIMPLE_HEAD, caption=caption and one_line(caption))
    for heading in rows[0]:
        table.add_column(one_line(heading), overflow="fold")
    for row in rows[1:]:
        table.add_row(*map(one_line, row))
    console.print(table)
    for line in lines:
        console.print(one_line(line), soft_wrap=True)


def print_evaluation(evaluation: Evaluation) -> None:
    rows = [[name, f"{score['score']:.2f}", score["signature"]] for name, score in evaluation["metrics"].items()]
    _print([["metric", "score", "signature"], *rows], f"{evaluation['n']} examples")
    if groups := evaluation.get("groups"):
        rows = []
        for name, group in groups.items():
            scores = [f"{score['score']:.2f}" for score in group["metrics"].values()]
            rows.append([name, str(group["n"]), *scores])
        _print([["group", "examples", *evaluation["metrics"]], *rows])


def print_comparison(comparison: Comparison) -> None:
    if choice := cast(dict[str, Any], comparison).get("sweep"):
        rows = [
            [setting["name"], "failed" if setting["errors"] else f"{setting['validation']:.4g}"]
            for setting in choice["settings"]
        ]
        _print([["setting", f"validation {choice['select']}"], *rows])
    _print(diagnostic_rows(comparison))
    if comparison.get("pairs"):
        _print(pair_rows(comparison))
    caption = f"{comparison['n']} examples; differences from {label(comparison['systems'][0])} with 95% intervals"
    _print(score_rows(comparison), caption, comparison["verdicts"])
    for name, group in comparison.get("groups", {}).items():
        _print(score_rows(group), f"the {group['n']} examples of the group {name}", group["verdicts"])


def print_plan(plan: Mapping[str, Any]) -> None:
    print(yaml.safe_dump(plan["config"], sort_keys=False, allow_unicode=True, default_flow_style=True, width=110))
    if plan["reward_check"]:
        print_reward_check(plan["reward_check"])
    parts = ", ".join(f"{name} {duration(seconds)}" for name, seconds in plan["seconds_by_part"].items())
    steps = ", ".join(f"{name} {seconds:.2f} s" for name, seconds in plan["seconds_a_step"].items())
    rows = [
        ["columns", plan["columns"]],
        ["the model reads", repr(plan["example"][:600])],
        ["sources that are cut", f"{plan['cut_sources']:.0%}"],
        ["time", f"{duration(plan['seconds'])}: {parts}"],
        ["a step", steps],
        ["memory", f"{plan['memory_bytes'] / 1e9:.1f} GB"],
        ["disk", f"{plan['disk_bytes'] / 1e9:.2f} GB at most"],
        ["reward calls", f"{plan['reward_calls']:,} outputs"],
    ]
    print()
    for name, value in [*rows, *(("warning", line) for line in plan["warnings"])]:
        print(f"{name:<22}{one_line(value)}")


def print_reward_check(check: RewardCheck) -> None:
    rows = [
        [kind, f"{probe['mean']:.4g}", f"{probe['at_least_reference']:.0%}"] for kind, probe in check["probes"].items()
    ]
    findings = [f"error: {line}" for line in check["errors"]] + [f"warning: {line}" for line in check["warnings"]]
    _print(
        [["text", "mean reward", "paid at least the reference"], *rows],
        f"{check['n']} examples; {check['outputs_a_second']:.0f} outputs a second",
        findings or ["The reward gives one finite number an output, in any order, and prefers the references."],
    )
