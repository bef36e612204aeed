"""A disk cache of results that are slow to compute and that many runs share. Deleting it costs only time."""

import hashlib
import json
import os
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from rlnlg.errors import UserError

USUAL_GB = 10
SECONDS_IN_USE = 24 * 3600
"""A run may still need a file that was used this lately, so it stays whatever the limit."""


def cache_folder() -> Path:
    """The cache's folder. It is made on first use, and only its owner can read it."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "rlnlg"
    folder = Path(os.environ.get("RLNLG_CACHE") or usual).expanduser()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def _half_of_limit() -> float:
    """The bytes that the databases may take, and those that whole files may."""
    try:
        return float(os.environ.get("RLNLG_CACHE_GB") or USUAL_GB) * 1e9 / 2
    except ValueError:
        raise UserError(f"RLNLG_CACHE_GB must be a number, not {os.environ['RLNLG_CACHE_GB']}") from None


def make_room(used: Path) -> None:
    """Marks a language model or a model's copy as just used, and deletes the least recently used past the limit."""
    used.touch()
    total, folder = 0, cache_folder()
    with suppress(FileNotFoundError):  # another process is doing the same
        kept = [*folder.glob("*.arpa"), *folder.glob("models/" + "[0-9a-f]" * 16)]
        for path in sorted(kept, key=lambda path: (path != used, -path.stat().st_mtime)):
            total += sum(file.stat().st_size for file in (path.rglob("*") if path.is_dir() else [path]))
            if total > _half_of_limit() and time.time() - path.stat().st_mtime > SECONDS_IN_USE:
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def _forget_oldest(database: sqlite3.Connection, count: int) -> None:
    """Makes room for so many entries, if the databases are full and this one has no free pages left."""
    is_full = sum(path.stat().st_size for path in cache_folder().glob("*.sqlite")) > _half_of_limit()
    if is_full and not database.execute("PRAGMA freelist_count").fetchone()[0]:
        oldest = "SELECT rowid FROM entries ORDER BY rowid LIMIT ?"
        database.execute(f"DELETE FROM entries WHERE rowid IN ({oldest})", (2 * count,))


def digest_files(paths: Iterable[Path]) -> str:
    """A hash of the files' contents in this order, whatever their paths."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def cached(kind: str, keys: Sequence[Any], compute: Callable[[list[int]], Iterable[bytes]]) -> list[bytes]:
    """The value of each key, from the cache or else computed and stored.

    A key is anything that JSON can hold. `compute` gets the indices of the missing ones.
    """
    digests = [hashlib.sha256(json.dumps(key, sort_keys=True).encode()).digest() for key in keys]
    path = cache_folder() / f"{kind}.sqlite"
    try:
        with closing(sqlite3.connect(path, timeout=600)) as database:
            database.execute("CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, value BLOB)")
            values: dict[bytes, bytes] = {}
            for digest in digests:
                values.update(database.execute("SELECT key, value FROM entries WHERE key = ?", (digest,)))
            if missing := {digest: index for index, digest in enumerate(digests) if digest not in values}:
                computed = dict(zip(missing, compute(list(missing.values())), strict=True))
                with database:
                    _forget_oldest(database, len(computed))
                    database.executemany("INSERT OR IGNORE INTO entries VALUES (?, ?)", computed.items())
                values |= computed
    except sqlite3.Error as error:
        raise UserError(f"cannot use the cache {path}: {error}; delete it, or set RLNLG_CACHE to a folder") from None
    return [values[digest] for digest in digests]
