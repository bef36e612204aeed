"""Sending a reward or an agent to workers as the way to build it, since a model or a connection cannot be pickled."""

import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from rlnlg.rewards.reward import RewardError
from rlnlg.rewards.source_files import is_secret, needed_files, source_of

LARGEST_FILE = 2**25


class Fingerprinted(Protocol):
    @property
    def fingerprint(self) -> str: ...


@dataclass(frozen=True)
class _PluginFiles:
    """A plug-in's files, for a machine that lacks them."""

    root: Path
    entry: Path
    contents: dict[Path, bytes]


class Picklable[Built: Fingerprinted]:
    """Stands for `build(target)`. It is pickled with the target's source files, and built again where it arrives."""

    def __init__(
        self, target: Any, build: Callable[[Any], Built], files: _PluginFiles | None = None, fingerprint: str = ""
    ) -> None:
        self._target, self._build, self._files, self._fingerprint = target, build, files, fingerprint

    @property
    def fingerprint(self) -> str:
        """The fingerprint from where it was first built, since a function that travels leaves its source behind."""
        return self._fingerprint or self.built.fingerprint

    @cached_property
    def built(self) -> Built:
        if self._files is None:
            return self._build(self._target)
        root = self._unpacked(self._files)
        if str(root) not in sys.path:
            sys.path.append(str(root))
        place, _, name = self._target.rpartition(":")
        built = self._build(f"{root / self._files.entry}:{name}" if place.endswith(".py") else self._target)
        if built.fingerprint != self._fingerprint:
            raise RewardError(f"{self._target}: a worker finds another version of {self._files.entry}")
        return built

    def _unpacked(self, files: _PluginFiles) -> Path:
        """The folder to import from: the original where this machine has it, or else a temporary copy."""
        if (files.root / files.entry).is_file():
            return files.root
        self._folder = tempfile.TemporaryDirectory(prefix="rlnlg-")
        root = Path(self._folder.name)
        for name, content in files.contents.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content)
        return root

    def __call__(self, *arguments: Any) -> Any:
        return self.built(*arguments)  # type: ignore[operator]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "built":
            raise AttributeError(name)
        return getattr(self.built, name)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._files is None and isinstance(self._target, str) and (source := source_of(self._target)):
            root, entry = source
            paths = [path for path in needed_files(root, entry) if path.stat().st_size <= LARGEST_FILE]
            contents = {path.relative_to(root): path.read_bytes() for path in paths if not is_secret(path, root)}
            self._files = _PluginFiles(root, entry.relative_to(root), contents)
        return Picklable, (self._target, self._build, self._files, self.fingerprint)
