"""The exceptions that the command line shows as one line."""

import errno
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rlnlg.redaction import redact, safe_message


class UserError(Exception):
    """A mistake in the options, the data or a reward. The message is one line and says where the mistake is."""

    def __init__(self, message: str) -> None:
        super().__init__(safe_message(message))


class Interrupted(KeyboardInterrupt):
    """Training stopped on a signal, after saving."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal

    def __reduce__(self) -> tuple[type, tuple[str, int]]:
        return Interrupted, (str(self), self.signal)


class PeerLost(RuntimeError):
    """The workers can no longer work together, as when one has gone. It is the one error that Ray is left to retry."""


def safe_cause(error: BaseException) -> BaseException | None:
    """The error to chain another from, or None if its traceback would show a secret."""
    shown = "".join(traceback.format_exception(error))
    return error if safe_message(shown) == shown else None


def check_distinct(key: str, texts: Iterable[str]) -> None:
    """Refuses texts that would get the same name because they differ only in a secret."""
    first_named: dict[str, str] = {}
    for text in texts:
        if first_named.setdefault(redact(text), text) != text:
            raise UserError(
                f"{key}: {text} is given twice with different secrets;"
                " put each in an environment variable, and write its option as option=$NAME"
            )


@contextmanager
def located(place: str) -> Iterator[None]:
    """Puts a place, such as a file and line, before the message of any UserError raised inside."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{place}: {error}") from None


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an allocation failed, here or on another worker, and left the workers in step."""
    if isinstance(error, PeerLost):
        return False
    mentions_memory = any(words in str(error).lower() for words in ("out of memory", "can't allocate memory"))
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and mentions_memory)


@contextmanager
def explaining_exhaustion(less_memory: str, kept: str = "") -> Iterator[None]:
    """Says what to change when the disk or the memory runs out. Libraries tell of either only in their messages."""
    try:
        yield
    except Exception as error:
        text = str(error).lower()
        is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
        if not isinstance(error, UserError) and (is_full or "no space left" in text or "quota exceeded" in text):
            raise UserError(f"the disk is full; free some space, or move --out or RLNLG_CACHE.{kept}") from error
        if is_out_of_memory(error):
            raise UserError(f"out of memory; {less_memory}.{kept}") from error
        raise
