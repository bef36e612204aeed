"""Importing and calling a user's reward or agent, and telling when its source has changed."""

import asyncio
import hashlib
import importlib
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

from rlnlg.errors import UserError, safe_cause
from rlnlg.redaction import MaskedStream
from rlnlg.rewards.reward import RewardError


def import_object(target: str, role: str) -> Any:
    """What `FILE.py:NAME` or `MODULE:NAME` points at. A file can import its siblings. `role` is for messages."""
    place, _, name = target.rpartition(":")
    path = Path(place).expanduser().resolve()
    if place.endswith(".py") and not path.is_file():
        raise RewardError(f"{role} {target}: there is no file {place}")
    folder = str(path.parent if place.endswith(".py") else Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)
    with users_code(f"{role} {target} could not be imported"):
        module = _run_file(path) if place.endswith(".py") else importlib.import_module(place)
    if not hasattr(module, name):
        raise RewardError(f"{role} {target}: {place} has no function or class {name}")
    return getattr(module, name)


def _run_file(path: Path) -> Any:
    name = f"rlnlg_reward_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    spec: Any = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    exec(compile(path.read_bytes(), path, "exec"), module.__dict__)  # cached bytecode can miss a quick edit
    return module


@contextmanager
def users_prints() -> Iterator[None]:
    """Sends what a reward prints to standard error, away from `--json` output and with its secrets masked."""
    stream: Any = MaskedStream(sys.stderr)
    with redirect_stdout(stream), redirect_stderr(stream):
        yield


@contextmanager
def users_code(failure: str, error_type: type[UserError] = RewardError) -> Iterator[None]:
    """Turns an exception into one line that says where it arose."""
    try:
        with users_prints():
            yield
    except RewardError:
        raise
    except Exception as error:
        raise error_type(f"{failure}: {explain(error)}") from safe_cause(error)


def explain(error: BaseException) -> str:
    """The error, with the first line of the user's own code on its way."""
    ours = tuple(str(Path(file).parent) + os.sep for file in (Path(__file__).parent, asyncio.__file__))
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]
    place = f" ({Path(frames[0].filename).name}, line {frames[0].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{place}"


def fingerprint(function: Any, options: Mapping[str, Any]) -> str:
    """A digest of a function's source and options."""
    return hashlib.sha256(f"{_source_digest(function)}{sorted(options.items())}".encode()).hexdigest()


def _source_digest(function: Any) -> str:
    """Covers the whole file of an imported reward, but only the definition of one written in the running script."""
    if isinstance(function, partial):
        return _source_digest(function.func)
    definition = (
        inspect.unwrap(function) if inspect.isroutine(function) or inspect.isclass(function) else type(function)
    )
    module = sys.modules.get(definition.__module__)
    try:
        if (file := getattr(module, "__file__", None)) and definition.__module__ != "__main__":
            source = Path(file).read_bytes().replace(b"\r\n", b"\n")
        else:
            source = inspect.getsource(definition).encode()
    except OSError, TypeError:  # typed at a prompt
        code = getattr(definition, "__code__", None)
        source = code.co_code + repr([c for c in code.co_consts if not inspect.iscode(c)]).encode() if code else b""
    return hashlib.sha256(definition.__qualname__.encode() + source).hexdigest()
