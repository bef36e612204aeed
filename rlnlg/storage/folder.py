"""A store on a file system, local or shared."""

import filecmp
import os
import shutil
import stat
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from rlnlg.errors import UserError
from rlnlg.storage.store import LOCK, Store


class Folder(Store):
    """A store in a directory."""

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = Path(root).expanduser()
        self.name = self.root.name

    def __truediv__(self, name: str) -> Self:
        return type(self)(self.root / name)

    def __str__(self) -> str:
        return str(self.root)

    @property
    def parent(self) -> Self:
        return type(self)(self.root.parent)

    def read(self, name: str) -> bytes | None:
        path = self.root / name
        return path.read_bytes() if path.is_file() else None

    def write(self, name: str, content: bytes) -> None:
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".rlnlg-{uuid.uuid4().hex}.partial")
        try:
            partial.touch()
            if path.exists():
                partial.chmod(path.stat().st_mode | stat.S_IWUSR)  # a private file stays private
            partial.write_bytes(content)
            _flush(partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def is_file(self) -> bool:
        return self.root.is_file()

    def children(self) -> list[str]:
        return sorted(path.name for path in self.root.iterdir()) if self.root.is_dir() else []

    def sizes(self) -> dict[str, int]:
        files = sorted(path for path in self.root.rglob("*") if path.is_file())
        return {path.relative_to(self.root).as_posix(): path.stat().st_size for path in files}

    def copy(self, names: Iterable[str], target: Self) -> None:
        """Copies files by hard link where it can, so they must never be written to again."""
        for name in names:
            (target.root / name).parent.mkdir(parents=True, exist_ok=True)
            try:
                (target.root / name).hardlink_to(self.root / name)  # needs no space, so a full disk cannot stop it
            except OSError:
                _flush(shutil.copyfile(self.root / name, target.root / name))

    def share_equal_weights(self) -> None:
        distinct: list[Path] = []
        for path in sorted(self.root.rglob("model*.safetensors")):
            if not (path.parent / "rlnlg.json").is_file() or path.is_symlink():
                continue
            twin = next((one for one in distinct if one.samefile(path) or filecmp.cmp(one, path, shallow=False)), None)
            if twin is None:
                distinct.append(path)
            elif not twin.samefile(path):
                link = path.with_name(f".rlnlg-{uuid.uuid4().hex}.partial")
                with suppress(OSError):  # a file system may have no hard links
                    link.hardlink_to(twin)
                    link.replace(path)

    def delete(self, name: str = "") -> None:
        path = self.root / name
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)

    def _move_to(self, target: Self) -> None:
        self.root.rename(target.root)

    def local(self, wanted: Callable[[str], bool] = bool) -> Path:
        return self.root

    def local_file(self) -> Path:
        return self.root

    def scratch(self) -> Path:
        self.root.mkdir(parents=True, exist_ok=True)
        return self.root

    def take(self, scratch: Path, again: bool = False) -> None:
        """Flushes finished files, which are already in place, so that they outlast a power cut."""
        if again:
            return
        for name in self.sizes():
            _flush(self.root / name)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Holds a file lock, which the system frees if the process dies."""
        lock = FileLock(self.root / LOCK, timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise UserError(f"out: another process is writing to {self}") from None
        except OSError as error:
            raise UserError(f"out: cannot write to {self}: {error.strerror}") from None
        try:
            yield
        finally:
            lock.release()


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
