"""Messages and progress bars, all on standard error."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from rlnlg.redaction import safe_message

console = Console(stderr=True, markup=False, highlight=False, emoji=False)

SECONDS_BETWEEN_LOG_LINES = 30

_prefixes: list[str] = []
_collectors: list[list[str]] = []


def one_line(text: str) -> str:
    """The text without line breaks or the control characters that a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+", " ", text).strip()


def say(message: str) -> None:
    """Prints a message on standard error, as one line and without secrets."""
    line = one_line(safe_message(message))
    if any(line in messages for messages in _collectors):
        return
    for messages in _collectors:
        messages.append(line)
    console.print("".join(_prefixes) + line, soft_wrap=True)


@contextmanager
def collecting() -> Iterator[list[str]]:
    """Yields a list that gets each message that is said inside, where none is said twice."""
    _collectors.append([])
    try:
        yield _collectors[-1]
    finally:
        _collectors.pop()


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.2g} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


@contextmanager
def prefixed(prefix: str) -> Iterator[None]:
    """Puts a prefix before each message, for work whose messages mingle with those of other processes."""
    _prefixes.append(prefix)
    try:
        yield
    finally:
        _prefixes.pop()


@contextmanager
def progress(title: str, total: int, done: int = 0) -> Iterator[Callable[[int, str], None]]:
    """Shows the progress of a task: a bar in a terminal, or an occasional line in a log file.

    Yields `show(done, note)`, which updates it.
    """
    note_column = TextColumn("{task.fields[note]}", markup=False)
    columns = TextColumn(title), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), note_column
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal)
    task = bar.add_task(title, total=total, completed=done, note="")
    last_line = time.monotonic()

    def show(done: int, note: str) -> None:
        nonlocal last_line
        bar.update(task, completed=done, note=(note := one_line(safe_message(note))))
        if bar.disable and time.monotonic() - last_line > SECONDS_BETWEEN_LOG_LINES:
            console.print(f"{''.join(_prefixes)}{title} {done}/{total} {note}", soft_wrap=True)
            last_line = time.monotonic()

    with bar:
        yield show
