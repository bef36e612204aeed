"""A stage's curves and sample outputs, as JSON Lines and for TensorBoard."""

import textwrap
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice, takewhile
from typing import Any

from torch.utils.tensorboard import SummaryWriter

from rlnlg.errors import UserError
from rlnlg.storage import Checkpoint, Store
from rlnlg.storage.checkpoints import METRICS
from rlnlg.training.watching import Watchers

SAMPLES, REASONS, ROLLOUTS, BOARD = "samples.jsonl", "reasons.jsonl", "rollouts.jsonl", "tensorboard"
SECONDS_BETWEEN_WRITES = 10
WRITING_SHARE = 0.005
"""Of the time. A store cannot append, so a long log is written less often."""


class Log:
    """A stage's log. The last checkpoint stores a copy, and a resumed run continues from that copy."""

    def __init__(self, store: Store, resumed: Checkpoint | None, watchers: Watchers) -> None:
        self.store, self.watchers = store, watchers
        self.rows = {name: resumed.store.read_rows(name) if resumed else [] for name in (METRICS, SAMPLES)}
        for name in (REASONS, ROLLOUTS):
            if resumed and name in resumed.manifest["files"]:
                self.rows[name] = resumed.store.read_rows(name)
        self.board_folder = (store / BOARD).scratch()
        self.board = SummaryWriter(self.board_folder, purge_step=resumed.step + 1 if resumed else 0)
        self.next_write = 0.0
        self.spent = {key: sum(row.get(key, 0) for row in self.rows[METRICS]) for key in ("seconds", "tokens")}

    def add(self, step: int, figures: dict[str, Any]) -> None:
        self.rows[METRICS].append({"step": step, **figures})
        self.spent = {key: total + figures.get(key, 0) for key, total in self.spent.items()}
        numbers = {name: value for name, value in figures.items() if isinstance(value, int | float)}
        curves = {name if name.startswith("validation/") else f"train/{name}": numbers[name] for name in numbers}
        for name, value in curves.items():
            self.board.add_scalar(name, value, step)
        self.watchers.tell(self.rows[METRICS][-1], curves)
        if (started := time.monotonic()) > self.next_write:
            with suppress(UserError, OSError):  # a passing fault of storage need not cost the steps since the last save
                self.flush()
            self.next_write = started + max(SECONDS_BETWEEN_WRITES, (time.monotonic() - started) / WRITING_SHARE)

    def add_samples(self, step: int, samples: list[dict[str, str]]) -> None:
        self.rows[SAMPLES] += [{"step": step, **sample} for sample in samples]
        text = "\n\n".join(f"source: {sample['source'][:500]}\noutput: {sample['output']}" for sample in samples)
        self.board.add_text("samples", textwrap.indent(text, "    "), step)  # indented, so Markdown leaves it as text

    def add_notes(self, name: str, step: int, notes: Iterable[dict[str, Any]]) -> None:
        """Keeps a step's rollouts, or what the rewards said about them. A run that has none has no such file."""
        for note in notes:
            self.rows.setdefault(name, []).append({"step": step, **note})

    def close(self) -> None:
        self.board.close()
        self.watchers.close()

    def validations(self) -> int:
        return sum("loss" not in row for row in self.rows[METRICS])

    def has_validated(self, step: int) -> bool:
        return any(row["step"] == step and "loss" not in row for row in self.rows[METRICS][-1:])

    def tied_steps(self, most: int) -> int:
        """For how many of the latest steps every group of samples has tied, counting up to `most`."""
        steps = islice((row for row in reversed(self.rows[METRICS]) if "loss" in row), most)
        return sum(1 for _ in takewhile(lambda row: row.get("tied", 0) > 1 - 1e-9, steps))

    def write(self, store: Store) -> None:
        for name, rows in self.rows.items():
            store.write_rows(name, rows)

    def flush(self) -> None:
        self.write(self.store)
        self.board.flush()
        (self.store / BOARD).take(self.board_folder, again=True)
