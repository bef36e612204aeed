"""Data sets that are made from public ones, so that a published system's mechanism has something to act on."""

import random
import re
from collections.abc import Callable, Sequence
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

from rlnlg.data.example import Example
from rlnlg.data.splits import read_split

Rows = list[dict[str, Any]]
DROPPED_SHARE = 0.35
JOINED_ROWS = 3
GROUPINGS = 3
"""How many passages each training sentence is in."""


class DerivedSet(NamedTuple):
    env: str
    """The file in `envs/` of the set that it is made from."""
    splits: Callable[[Path], dict[str, Any]]
    """Gives `data`, `validation` and `test`, from that set's folder."""


def loosened(data: Path) -> dict[str, Any]:
    """E2E with some slots dropped from the training rows, whose references then say what their records do not."""
    draw, rows = random.Random(0), []
    for row in read_split(data, "train"):
        slots = re.findall(r"\w[\w ]*\[.*?\]", row.source)
        for reference in row.references:
            kept = [slot for slot in slots if slot.startswith(("name", "near")) or draw.random() > DROPPED_SHARE]
            rows.append({"source": ", ".join(kept or slots), "references": [reference]})
    return {"data": rows, "validation": data, "test": data}


def joined(data: Path) -> dict[str, Any]:
    """Passages of three unrelated sentences, each to be compressed in turn. No sentence changes its split."""
    draw = random.Random(0)

    def passage(rows: Sequence[Example]) -> dict[str, Any]:
        compressions = (row.references[0] for row in rows)
        return {"source": " ".join(row.source for row in rows), "references": [" ".join(compressions)]}

    def passages(split: str, groupings: int = 1) -> Rows:
        rows = read_split(data, split)
        return [
            passage(group)
            for _ in range(groupings)
            for group in batched(draw.sample(rows, len(rows) - len(rows) % JOINED_ROWS), JOINED_ROWS, strict=True)
        ]

    return {"validation": passages("validation"), "test": passages("test"), "data": passages("train", GROUPINGS)}


DERIVED_SETS = {"loose e2e": DerivedSet("e2e", loosened), "passages": DerivedSet("compression", joined)}
