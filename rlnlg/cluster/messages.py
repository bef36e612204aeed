"""What passes between a command, its Ray driver and the workers. The command imports this, so it has no Ray."""

import os
import pickle
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import cloudpickle

from rlnlg.errors import Interrupted, PeerLost, UserError
from rlnlg.redaction import safe_message

Event = tuple[Literal["text", "saving", "lost", "outcome"], Any]
"""Text for standard error; 1 or -1 as a task starts or stops taking stop requests; a lost worker; or an Outcome."""


class WorkerError(RuntimeError):
    """A fault in a worker. The message is its traceback."""


PASSED_ON = (UserError, KeyboardInterrupt, FloatingPointError, MemoryError, OSError, WorkerError)


@dataclass(frozen=True)
class Outcome:
    """What a task returned or raised. `index` is its place among the tasks of one request."""

    value: Any = None
    error: BaseException | None = None
    index: int = 0

    @classmethod
    def of(cls, work: Callable[[], Any], index: int = 0) -> Self:
        """Runs the work, and catches any error but the loss of another worker."""
        try:
            return cls(work(), None, index)
        except PeerLost:
            raise
        except (Interrupted, Exception) as error:
            return cls.failed(error, index)

    @classmethod
    def failed(cls, error: BaseException, index: int = 0) -> Self:
        """An error that the user cannot act on becomes a WorkerError with its traceback."""
        if not isinstance(error, PASSED_ON):
            error = WorkerError(safe_message("".join(traceback.format_exception(error))))
        return cls(None, error, index)


@dataclass(frozen=True)
class Payload:
    """A function for the workers, with what they need in order to import it and to write as the command would."""

    pickled: bytes
    folder: str
    import_path: list[str]
    is_terminal: bool
    columns: int

    @classmethod
    def of(cls, task: Callable[..., Any], is_terminal: bool, columns: int) -> Self:
        try:
            pickled = cloudpickle.dumps(task)
        except (TypeError, NameError, pickle.PicklingError) as error:
            advice = "give a reward as a class or as FILE.py:NAME, which each worker builds"
            raise UserError(f"workers: a reward or a column cannot be sent to them ({error}); {advice}") from error
        return cls(pickled, str(Path.cwd()), sys.path, is_terminal, columns)

    def enter_folder(self) -> None:
        """Moves to the command's folder, if it is there now.

        Another machine may lack it. A second node on this machine deletes a job's folder and unpacks it anew.
        """
        with suppress(OSError):
            os.chdir(self.folder)

    def open(self) -> Callable[..., Any]:
        """Unpickles the function on a worker, in the command's folder and with its import path."""
        self.enter_folder()
        sys.path += [folder for folder in self.import_path if folder not in sys.path]
        try:
            return pickle.loads(self.pickled)
        except ImportError as error:
            raise UserError(f"workers: {error} on a worker; install it there, or give FILE.py:NAME") from error
