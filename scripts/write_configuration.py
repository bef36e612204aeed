#!/usr/bin/env python3
"""Rewrites the tables of docs/configuration.md from the config's schema and the tasks' defaults."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from rlnlg.config import TASKS, Config, Scope
from rlnlg.config.defaults import DEFAULT_TASK, FROM_THE_DATA, choices, default_text, description, varies_by_task

PAGE = Path(__file__).parents[1] / "docs/configuration.md"
MARKER = "<!-- scripts/write_configuration.py writes the rest of this page. -->\n"
FOOTNOTES = {Scope.PER_STAGE: "S", Scope.RESUMABLE: "R"}


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [" | ".join(cell.replace("|", "\\|") for cell in row) for row in (header, *rows)]
    lines.insert(1, " | ".join(["---"] * len(header)))
    return "".join(f"| {line} |\n" for line in lines)


def code(default: str) -> str:
    """A default with each value in backticks."""
    if stages := re.fullmatch(r"(.*) in MLE, (.*) in RL", default):
        return f"{code(stages[1])} / {code(stages[2])}"
    return default if default in ("", "unset", "required", FROM_THE_DATA) else f"`{default}`"


def key_row(key: str) -> list[str]:
    text = re.sub(r"\S*\*[^\s,]*|<unk>", r"`\g<0>`", description(key))
    options = f" ({', '.join(f'`{choice}`' for choice in choices(key))})" if choices(key) else ""
    default = "[by task](#defaults-by-task)" if varies_by_task(key) else code(default_text(key))
    marks = " ".join(mark for scope, mark in FOOTNOTES.items() if key in Config.keys_in(scope))
    return [f"`{key}`", default, marks, text[0].upper() + text[1:] + options]


def task_tables() -> str:
    keys = [key for key in Config.model_fields if varies_by_task(key)]
    wide = [key for key in keys if key in ("model", "metrics", "reward")]
    narrow = [[f"`{key}`", *(code(default_text(key, task)) for task in TASKS)] for key in keys if key not in wide]
    by_task = [[f"`{task}`", *(code(default_text(key, task)) for key in wide)] for task in TASKS]
    from_parts = [
        [f"`{key}`", code(default)]
        for key in Config.model_fields
        if any(default_text(key, task, from_parts=True) != default_text(key, task) for task in TASKS)
        for default in [default_text(key, DEFAULT_TASK, from_parts=True)]
    ]
    return "\n".join(
        [
            table(["Key", *(f"`{task}`" for task in TASKS)], narrow),
            table(["Task", *(f"`{key}`" for key in wide)], by_task),
            "A [model built from parts](recipes.md) has these defaults in every task:\n",
            table(["Key", "Default"], from_parts),
        ]
    )


def page() -> str:
    sections = [
        f"## {section.title}\n\n{table(['Key', 'Default', 'Scope', 'Meaning'], map(key_row, section.model_fields))}"
        for section in Config.sections()
    ]
    opening = PAGE.read_text().partition(MARKER)[0]
    return "\n".join([opening + MARKER, f"## Defaults by task\n\n{task_tables()}", *sections])


if __name__ == "__main__":
    PAGE.write_text(page())
