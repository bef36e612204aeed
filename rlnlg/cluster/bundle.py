"""The files that go with a job: those that its config names, and no others."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from rlnlg.config import DATA_KEYS, Columns, Config, Generation, Layer, Scope
from rlnlg.config.layers import split_stage
from rlnlg.data.cells import as_python
from rlnlg.data.formats.hub import is_hub
from rlnlg.data.readers import USUAL_COLUMNS, as_row, read_examples
from rlnlg.data.split_files import data_files
from rlnlg.errors import UserError
from rlnlg.models.location import ADAPTER_CONFIG, ARCHITECTURES
from rlnlg.redaction import secrets_in
from rlnlg.rewards.constraints import entries_of, reward_of
from rlnlg.rewards.source_files import is_named_as_secret, is_secret, needed_files, source_of
from rlnlg.rewards.syntax import read_turns
from rlnlg.storage import Folder, find_checkpoint, is_address
from rlnlg.storage.checkpoints import MANIFEST, is_for_resuming
from rlnlg.storage.origins import NAMING_KEYS
from rlnlg.terminal import say

MOST_BYTES = 90 * 2**20
"""Of a whole upload, under the 100 MiB that a cluster may be limited to."""
MODEL_SUFFIXES = (".json", ".safetensors", ".bin", ".model", ".spm", ".txt", ".jinja")
PLACE_KEYS = Config.keys_in(Scope.PATH)
OUTSIDE = re.compile(r"(?<![\w.])(?:/|~|\.\./)")
"""The start of a path that leaves the working folder."""
MODEL_OPTIONS = ("model", "lm")
"""The options of a built-in reward that can name files."""


class Bundle:
    """A job's working directory. A file keeps its relative path, so rewards keep their names and find their files."""

    def __init__(self, root: Path, columns: Columns = USUAL_COLUMNS) -> None:
        self.root, self.cwd, self.columns = root, Path.cwd(), columns
        self.sizes: dict[str, int] = {}
        self.origins: dict[str, str] = {}  # of the folders that have another name in the job
        shutil.copytree(Path(__file__).parents[1], root / "rlnlg", ignore=shutil.ignore_patterns("__pycache__", ".*"))

    def config(self, layer: Layer) -> str:
        """Ships the settings, and gives the name of their file."""
        settings = {key: self.setting(key, value) for key, value in layer.items()}
        return self._write("config.yaml", yaml.safe_dump(settings, allow_unicode=True).encode())

    def _write(self, name: str, content: bytes) -> str:
        Folder(self.root).write(name := f"shipped/{len(self.sizes)}-{name}", content)
        self.sizes[name] = len(content)
        return name

    def setting(self, key: str, value: Any) -> Any:
        """Ships what the value names, and gives the value for the job."""
        if split_stage(key)[1] in ("reward", "select"):
            return self._reward(value)
        if key == "agent":
            return self._agent(value)
        if key == "keep":
            return [self._constraint(entry) for entry in entries_of(value)]
        if key == "metrics":
            return [self._reward(name) for name in Generation(metrics=value).metrics]
        if key in DATA_KEYS and not isinstance(value, str):
            rows = map(as_row, read_examples(value, columns=self.columns))
            lines = (json.dumps(row, default=_as_json) + "\n" for row in rows)
            return self._write(f"{key}.jsonl", "".join(lines).encode())
        if key in PLACE_KEYS and secrets_in(str(value)):
            raise UserError(f"{key}: {value} holds a secret, which is not uploaded; forward credentials with --env")
        if key in DATA_KEYS and not (
            is_address(value) or is_hub(value) or _is_here(value) or Path(value).is_absolute()
        ):
            raise UserError(f"{key}: there is no {value} to upload; give the full path of data that the cluster has")
        if key not in PLACE_KEYS or not _is_here(value) or (key == "model" and value in ARCHITECTURES):
            return value
        path = Path(value).expanduser()
        if key in DATA_KEYS:
            return self._ship(path, data_files(path))
        return self._ship(path, [path]) if path.is_file() else self._model(path)

    def include(self, place: str | os.PathLike[str]) -> None:
        """A file or a folder that a reward reads, less the runs and secrets in it."""
        if not (path := Path(place).expanduser()).exists():
            raise UserError(f"include: there is no {place}")
        files = [path] if path.is_file() else []
        for folder, subfolders, names in os.walk(path):
            is_run = Folder(folder).owner is not None or "pyvenv.cfg" in names
            subfolders[:] = [] if is_run else [name for name in subfolders if name[0] != "." and name != "__pycache__"]
            files += [] if is_run else [Path(folder, name) for name in names]
        self._ship(path, files, screened=True, needed=True)

    def _model(self, folder: Path) -> str:
        """Ships a model and the files that it names. A run is cut down to the weights of its checkpoint."""
        checkpoint = find_checkpoint(str(folder))
        named = {key: value for key, value in checkpoint.remembered.items() if key in NAMING_KEYS} if checkpoint else {}
        if (adapter := folder / ADAPTER_CONFIG).is_file():
            named["model"] = json.loads(adapter.read_bytes()).get("base_model_name_or_path")
        folder = checkpoint.store.local() if checkpoint else folder
        names = checkpoint.manifest["files"] if checkpoint else Folder(folder).children()
        wanted = [name for name in names if Path(name).suffix in MODEL_SUFFIXES and not is_for_resuming(name)]
        files = [folder / name for name in (*wanted, MANIFEST) if (folder / name).is_file()]
        shipped = self._ship(folder, files, screened=True)
        for key, value in named.items():
            if not OUTSIDE.search(str(value)):  # the job will look for it under the same name
                with suppress(UserError):  # the job may not need it, and names it if it does
                    self.setting(key, value)
        return shipped

    def _reward(self, text: Any) -> str:
        if not isinstance(text, str):
            raise UserError("reward: a job takes it as text, such as 0.5*rouge+FILE.py:NAME")
        if secrets_in(text):
            raise UserError(
                f"{text} holds a secret, which is not uploaded; write its option as option=$NAME, and give --env NAME"
            )
        for term in {term.name: term for turn in read_turns(text) for term in turn}.values():
            name, target = term.name, str(term.target)
            for option, value in term.options.items():
                if _is_here(value) and (":" in target or option in MODEL_OPTIONS):
                    name = name.replace(value, self._option(option, value, is_builtin=":" not in target))
            text = text.replace(term.name, name.replace(target, self._code(target, "reward"), 1))
        return text

    def _constraint(self, entry: Any) -> str:
        reward = reward_of(entry)
        shipped = self._reward(reward)
        return entry.replace(reward, shipped, 1)

    def _agent(self, agent: Any) -> str:
        if not isinstance(agent, str):
            raise UserError("agent: a job takes it as text, such as FILE.py:NAME")
        return self._code(agent, "agent")

    def _code(self, target: str, role: str) -> str:
        """Ships the files of `FILE.py:NAME` or of a local module, and gives the target as the job will name it."""
        located = source_of(target)
        if located is None:
            return target
        root, source = located
        if not source.is_file():
            if Path(target).is_absolute():
                return target  # the cluster may have it
            raise UserError(f"{role} {target}: there is no file {source}")
        moved = self._ship(root, needed_files(root, source, [self.cwd]), screened=True, needed=True)
        place, _, name = target.rpartition(":")
        return f"{Path(moved, source.name).as_posix()}:{name}" if place.endswith(".py") else target

    def _option(self, key: str, value: str, is_builtin: bool) -> str:
        path = Path(value).expanduser()
        if path.is_file():
            return self._ship(path, [path], screened=True)
        return self._model(path) if is_builtin or (path / "config.json").is_file() else value

    def _ship(self, place: Path, files: Iterable[Path], screened: bool = False, needed: bool = False) -> str:
        """Gives the place's path in the job. What is too large stays, unless it is `needed`."""
        place = Path(os.path.abspath(place))  # noqa: PTH100
        sizes = {}
        for file in (Path(os.path.abspath(path)) for path in files):  # noqa: PTH100
            if screened and is_secret(file, place if file.is_relative_to(place) else self.cwd):
                say(f"{file} looks like a secret, so it is not uploaded; pass secrets with --env")
            elif self._name(file, place) not in self.sizes:
                sizes[file] = file.stat().st_size
                if file.suffix == ".py" and is_named_as_secret(file.name, [file.parent.name]):
                    say(f"{file} is code, so it is uploaded; if it holds secrets, pass those with --env")
        if sum(sizes.values()) + sum(self.sizes.values()) > MOST_BYTES:
            size = f"{place} ({sum(sizes.values()) / 2**20:.0f} MiB) is too large to upload"
            if needed:
                raise UserError(f"{size}; put {max(sizes, key=sizes.__getitem__).name} on storage that the cluster has")
            say(f"{size}, so the cluster must have it at the same path")
            return str(place)
        for file, size_ in sizes.items():
            target = self.root / (name := self._name(file, place))
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)
            self.sizes[name] = size_
        return self._name(place, place)

    def _name(self, path: Path, place: Path) -> str:
        """A file's path in the job. It avoids hidden folders and `venv`, which Ray leaves out, and `rlnlg`."""
        if path.is_relative_to(self.cwd) and (place.is_relative_to(self.cwd) or not path.is_relative_to(place)):
            parts = path.relative_to(self.cwd).parts
            if not any(part[0] == "." or part == "venv" for part in parts) and parts[:1] != ("rlnlg",):
                return "/".join(parts) or "."
        base = place if place.is_dir() and path.is_relative_to(place) else path.parent
        folder = f"shipped/{hashlib.sha256(bytes(base)).hexdigest()[:8]}"
        self.origins[folder] = str(base)
        return Path(folder, path.relative_to(base)).as_posix()


def _as_json(value: Any) -> Any:
    """A data frame's array or number as Python's own, and anything else, such as a date, as text."""
    converted = as_python(value)
    return str(value) if converted is value else converted


def _is_here(value: Any) -> bool:
    return isinstance(value, str) and bool(value) and not is_address(value) and os.path.exists(Path(value).expanduser())  # noqa: PTH110
