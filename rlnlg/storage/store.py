"""The interface to one run's files, which a folder and an S3 bucket both implement."""

import json
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from rlnlg.errors import UserError
from rlnlg.redaction import redact

MARKER = ".rlnlg"
"""The file that holds the name of the command that owns the folder."""
LOCK = ".lock"
CLAIMS = ".claims"
MOVING = ".moving"
"""The file that names a move that has begun, so that the next command can finish it."""
CONFIG = "config.yaml"
DECODING = "decoding.json"
STAGE_NAMES = (CONFIG, "metrics.jsonl", "samples.jsonl", "rollouts.jsonl", "best", "last", "tensorboard", "held-out")
RUN_NAMES = (
    *(CONFIG, DECODING, "mle", "rl", "control", "outputs", "outputs.csv", "report.html", "sweep.json"),
    *("comparison.json", "comparison.md", "comparison.tex", "comparison.csv"),
)


def is_own_name(command: str, name: str) -> bool:
    """Whether the command writes a file or a folder of this name in its own folder."""
    return name.startswith(".") or name in (STAGE_NAMES if command == "train" else RUN_NAMES)


class Store(ABC):
    """A folder of files, on a file system or in an object store.

    It offers only what an object store can do too: write a whole file, copy, list and delete. No rename, no append.
    """

    name: str
    _claim: str | None = None

    @abstractmethod
    def __truediv__(self, name: str) -> Self: ...

    @property
    @abstractmethod
    def parent(self) -> Self: ...

    @abstractmethod
    def read(self, name: str) -> bytes | None:
        """The file's content, or None if there is no such file."""

    @abstractmethod
    def write(self, name: str, content: bytes) -> None:
        """Writes a file, which appears whole or not at all."""

    @abstractmethod
    def is_file(self) -> bool:
        """Whether this place is itself a file, and not a folder or nothing."""

    @abstractmethod
    def children(self) -> list[str]:
        """The names of the files and folders directly inside."""

    @abstractmethod
    def sizes(self) -> dict[str, int]:
        """The size in bytes of every file below the root, by its relative path."""

    @abstractmethod
    def copy(self, names: Iterable[str], target: Self) -> None:
        """Copies the named files to another store of the same kind."""

    @abstractmethod
    def delete(self, name: str = "") -> None:
        """Deletes the named file or folder, or with no name the whole store."""

    @abstractmethod
    def _move_to(self, target: Self) -> None:
        """Moves the whole folder. If that is cut short, calling it again finishes it."""

    @abstractmethod
    def local(self, wanted: Callable[[str], bool] = bool) -> Path:
        """A folder on this machine that holds at least the wanted files, for a library to read."""

    @abstractmethod
    def local_file(self) -> Path:
        """A path on this machine with the content of the file at this place."""

    @abstractmethod
    def scratch(self) -> Path:
        """A folder on this machine for a library to write to, whose files `take` puts here."""

    @abstractmethod
    def take(self, scratch: Path, again: bool = False) -> None:
        """Stores the files that were written to a `scratch` folder. `again` keeps the folder for more writing."""

    @abstractmethod
    def _locked(self) -> AbstractContextManager[None]:
        """Holds the store's lock, or refuses if another process has it."""

    def share_equal_weights(self) -> None:  # noqa: B027
        """Stores equal files of weights once, where the store can."""

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, json.dumps(value, indent=1, ensure_ascii=False).encode())

    def write_rows(self, name: str, rows: Iterable[Any]) -> None:
        """Writes the rows as JSON Lines."""
        self.write(name, "".join(json.dumps(row, default=str) + "\n" for row in rows).encode())

    def read_json(self, name: str) -> Any:
        """The file's value, or None if there is no such file."""
        content = self.read(name)
        return None if content is None else self._parsed(name, content)

    def read_rows(self, name: str) -> list[Any]:
        """The rows of a log. Their keys name rewards and metrics, so they are redacted."""
        rows = [self._parsed(name, line) for line in (self.read(name) or b"").splitlines()]
        names = {key: redact(key) for key in set().union(*rows)}
        return [{names[key]: value for key, value in row.items()} for row in rows]

    def _parsed(self, name: str, content: bytes) -> Any:
        try:
            return json.loads(content)
        except ValueError:
            raise UserError(f"{self / name} is damaged") from None

    def move(self, source: str, target: str) -> None:
        """Renames a folder of this claimed store. If the process dies meanwhile, the next claim finishes the move."""
        self.write_json(MOVING, [source, target])
        self._finish_move()

    def _finish_move(self) -> None:
        if names := self.read_json(MOVING):
            source, target = (Path(name).name for name in names)
            if source in self.children():
                (self / source)._move_to(self / target)
            self.delete(MOVING)

    @property
    def owner(self) -> str | None:
        """The command that made this folder, or None if no command has claimed it."""
        marker = self.read(MARKER)
        return marker.decode() if marker else None

    @contextmanager
    def claimed(self, command: str) -> Iterator[None]:
        """Holds the folder for one command, and for the workers that it gives this object to."""
        owner = self.owner
        if owner not in (None, command):
            raise UserError(f"out: {self} was made by `rlnlg {owner}`; choose another folder")
        if owner is None and (taken := [name for name in self.children() if name in STAGE_NAMES + RUN_NAMES]):
            raise UserError(f"out: {self} is not a run, and its {taken[0]} would be overwritten; choose another folder")
        with self._locked():
            if owner is None:
                self.write(MARKER, command.encode())
            for earlier in (self / CLAIMS).children():
                self.delete(f"{CLAIMS}/{earlier}")
            self._claim = f"{CLAIMS}/{uuid.uuid4().hex}"  # a new name, which no NFS client can have cached
            self.write(self._claim, b"")
            try:
                self._finish_move()
                yield
            finally:
                with suppress(UserError, OSError):
                    self.delete(self._claim)

    def is_claimed(self) -> bool:
        """Whether this object's claim, if it has one, still holds.

        It does not where this machine sees other files at the same path, or a later command has taken the folder.
        """
        return self._claim is None or self.read(self._claim) is not None
