"""Writing the files that a user names, such as `--out` and `--report`.

A file is written whole or not at all. It may replace only an earlier file of its own kind, and never an input or a
part of a run. To add an output, define its `Kind`, list it in `check_outputs`, and write it with `write_output`.
"""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rlnlg.data.lines import LONGEST_ROW, opened, suffix_of
from rlnlg.data.readers import Data, describe
from rlnlg.data.split_files import check_not_references, data_files
from rlnlg.errors import UserError
from rlnlg.storage import Folder, Place, is_address, open_store
from rlnlg.storage.cache import cache_folder
from rlnlg.storage.checkpoints import MANIFEST
from rlnlg.storage.places import fetched, is_file
from rlnlg.storage.store import Store, is_own_name

OPENING_CHARACTERS = 2**16
DESCRIPTORS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")
TEXT_SUFFIXES = ("", ".txt", ".out", ".hyp", ".pred")
DATA_NAME = re.compile(
    r"(?<![a-z])(train(ing)?|val(id(ation)?)?|dev|test|src|sources?|tgt|targets?|refs?|references?|gold)(?![a-z])"
)


@dataclass(frozen=True)
class Kind:
    """One kind of output file: the option that names it, and how to recognise an earlier one."""

    option: str
    description: str
    recognises: Callable[[Path], bool]
    """Whether a file's content is of this kind. It is asked only of files that rlnlg has no record of writing."""


def opens_with(pattern: str) -> Callable[[Path], bool]:
    """A test of whether a file's start matches the pattern."""

    def recognises(path: Path) -> bool:
        with opened(path) as file:
            return bool(re.match(pattern, file.read(OPENING_CHARACTERS)))

    return recognises


def has_fields(required: set[str], optional: set[str] | None = None) -> Callable[[Path], bool]:
    """A test of whether a file is JSON Lines whose first row has these fields.

    With no `optional` fields named, any others may be there.
    """

    def recognises(path: Path) -> bool:
        with opened(path) as file, suppress(ValueError):
            row = json.loads(file.readline(LONGEST_ROW))
            fields = set(row) if isinstance(row, dict) else set()
            return required <= fields and (optional is None or fields <= required | optional)
        return False

    return recognises


REPORT = Kind("report", "a report", opens_with(r"(?s)<!doctype html>.*?<title>rlnlg comparison</title>"))
TABLE = Kind(
    "table",
    "a table of scores",
    opens_with(
        r"\| metric \|.*\n(\|.*\n|\n)+(- .*\n)*\Z"
        r"|% A table of scores from rlnlg\..*\n(.*\n)+\\end\{table\*\}\n\Z"
        r"|\\begin\{tabular\}.*\n\\toprule\nSystem & (.*\n)+\\end\{tabular\}\n\Z"
        r"|system,metric,score,delta,"
    ),
)
SIDE_BY_SIDE = Kind(
    "outputs", "a table of outputs", opens_with(r"id,source,reference,(.*,)?(copy|lead-3|oracle|names)[,\n]")
)
SCORES = Kind("scores", "a file of scores", has_fields({"id", "system", "output"}))
LANGUAGE_MODEL = Kind("out", "an ARPA model", opens_with(r"\s*\\data\\\n"))


def system_outputs(count: int) -> Kind:
    """The kind of file that holds one system's outputs on `count` examples, as JSON Lines or a line each."""
    is_json_lines = has_fields(
        {"id"}, optional={"output", "outputs", "sentences", "plan", "source_cut", "lost_characters"}
    )

    def recognises(path: Path) -> bool:
        if opens_with(r'\{\s*"')(path):
            return is_json_lines(path)
        if suffix_of(path) not in TEXT_SUFFIXES or DATA_NAME.search(path.name.lower()):
            return False
        with opened(path) as file:
            return sum(1 for _ in file) == count

    return Kind("out", "a file of outputs", recognises)


def check_outputs(outputs: Iterable[tuple[Kind, Place | None]], data: Data, systems: Iterable[object] = ()) -> None:
    """Refuses, before any work is done, an output that could not be written or that would destroy something."""
    source = Path(describe(data)).expanduser()
    inputs: list[Place] = [describe(data)]
    if source.is_file() or source.is_dir():
        inputs += data_files(source)
    protected = [(file, "is the data, which would be overwritten") for file in inputs]
    named = [system for system in systems if isinstance(system, str | os.PathLike)]
    protected += [(system, "is one of the systems, which would be overwritten") for system in named]
    for kind, place in outputs:
        if place is None:
            continue
        for other, problem in protected:
            if _is_same(place, other):
                raise UserError(f"{kind.option}: {place} {problem}; choose another name")
        if not _is_stream(place):
            check_not_references(Path(place).expanduser(), source)
            _check_replaceable(kind, place)
            _check_permission(kind, place)
            protected.append((place, f"is also given as --{kind.option}"))


def write_output(kind: Kind, place: Place, content: bytes) -> None:
    """Writes the file whole, or leaves the earlier one as it was."""
    if _is_stream(place):
        with Path(place).open("ab") as stream:
            stream.write(content)
        return
    _check_replaceable(kind, place)
    file = _resolved(place)
    try:
        file.parent.write(file.name, content)
    except OSError as error:
        raise UserError(f"{kind.option}: cannot write {place}: {error.strerror}; any earlier file is whole") from None
    with suppress(OSError):  # without the record, the file is recognised by its content
        Folder(cache_folder()).write(_record_name(kind, place), hashlib.sha256(content).hexdigest().encode())


def _check_replaceable(kind: Kind, place: Place) -> None:
    file = _resolved(place)
    if Path(str(file)).is_dir() or file.children():
        raise UserError(f"{kind.option}: {place} is a folder; name a file")
    earlier = fetched(str(file)) if is_file(str(file)) else None
    if earlier and _was_written(kind, place, earlier):
        return
    if owner := _owner(file, exists=earlier is not None):
        raise UserError(f"{kind.option}: {place} is one of the files of {owner}; choose another name")
    if earlier and earlier.stat().st_size and not _is_of_kind(kind, earlier):
        raise UserError(
            f"{kind.option}: {place} would be overwritten, and it is not {kind.description} that rlnlg wrote;"
            " choose another name, or delete it first"
        )


def _check_permission(kind: Kind, place: Place) -> None:
    if is_address(place):
        return
    path = Path(str(_resolved(place)))
    path.parent.mkdir(parents=True, exist_ok=True)
    if not all(os.access(needed, os.W_OK) for needed in (path.parent, path) if needed.exists()):
        raise UserError(f"{kind.option}: {place} cannot be written, as it or its folder is read-only")


def _is_of_kind(kind: Kind, path: Path) -> bool:
    with suppress(UserError):  # it is not text
        return kind.recognises(path)
    return False


def _was_written(kind: Kind, place: Place, earlier: Path) -> bool:
    """Whether rlnlg wrote this very content there as this kind. Plain lines cannot be recognised otherwise."""
    with suppress(OSError), earlier.open("rb") as file:
        recorded = Folder(cache_folder()).read(_record_name(kind, place))
        return recorded is not None and recorded.decode() == hashlib.file_digest(file, "sha256").hexdigest()
    return False


def _record_name(kind: Kind, place: Place) -> str:
    return "written/" + hashlib.sha256(os.fsencode(f"{kind.description} {_resolved(place)}")).hexdigest()


def _owner(file: Store, exists: bool) -> Store | None:
    """The run or the checkpoint that the file belongs to. Users may add files of their own to either."""
    child = file
    while str(folder := child.parent) != str(child):
        with suppress(UserError, OSError):  # a folder further up may be closed to this user
            if exists and folder.read(MANIFEST) is not None:
                return folder
            if command := folder.owner:
                return folder if is_own_name(command, child.name) and (exists or child is file) else None
        child = folder
    return None


def _resolved(place: Place) -> Store:
    """The place with `~` and links followed."""
    return open_store(place if is_address(place) else Path(place).expanduser().resolve())


def _is_same(place: Place, other: Place) -> bool:
    if is_address(place) != is_address(other):
        return False
    with suppress(OSError):
        return Path(place).expanduser().samefile(Path(other).expanduser())
    return str(_resolved(place)) == str(_resolved(other))


def _is_stream(place: Place) -> bool:
    """Whether the place is a pipe, a device or an open descriptor, which is written to and never replaced."""
    path = Path(place)
    return path.is_fifo() or path.is_char_device() or os.fspath(place).startswith(DESCRIPTORS)
