"""Finding the splits of a data set: in a folder, at an address, or on the hub."""

import os
import re
from pathlib import Path

from rlnlg.data.formats import holds_rows, is_companion, with_companions
from rlnlg.data.formats.hub import hub_splits, is_hub
from rlnlg.data.formats.texts import is_in_a_language, story_files
from rlnlg.data.readers import Data, Split
from rlnlg.errors import UserError
from rlnlg.storage.places import fetched, is_address

SPLIT_NAMES = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev", "devel", "tune"),
    "test": ("test",),
}
_SHARD = re.compile(r"-\d+-of-(?P<count>\d+)(?:-[0-9a-f]{16})?")  # older uploads to the hub end in a hash
_FINE_TUNE = re.compile(r"fine.?tune")


def located_data(data: Data) -> Data:
    """The data on this machine. An address is downloaded: the file, or the folder's stories and splits."""
    if isinstance(data, str | os.PathLike) and is_address(data):
        return fetched(data, _may_be_read)
    return data


def _may_be_read(name: str) -> bool:
    first = name.partition("/")[0]
    return first.endswith(".story") or any(_is_named(first, split) for split in SPLIT_NAMES)


def has_splits(data: Data) -> bool:
    """Whether the data is a folder of splits or a data set of the hub. A folder of stories is one list of rows."""
    folder = Path(data).expanduser() if isinstance(data, str | os.PathLike) else None
    return is_hub(data) or bool(folder and folder.is_dir() and not story_files(folder))


def find_split(data: Data, split: str) -> Split | None:
    """The named split of data that has splits, or None if it lacks this one."""
    if is_hub(data):
        splits = hub_splits(str(data))
        name = next((name for name in SPLIT_NAMES[split] if name in splits), None)
        return Split(f"{data} ({name})", rows=splits[name]) if name else None
    files = _split_files(Path(str(data)).expanduser(), split)
    return Split(str(files[0]), tuple(files)) if files else None


def data_files(place: Path) -> list[Path]:
    """Every file that reading this data opens."""
    return [companion for file in _row_files(place) for companion in with_companions(file)]


def check_not_references(out: Path, data: Path) -> None:
    """Refuses a name for a new file that would make it the data's references from then on."""
    for file in _row_files(data) if data.exists() else ():
        if out.parent.resolve() == file.parent.resolve() and is_companion(out, file):
            raise UserError(f"{out} would be read as the references of {file.name}; choose another name or folder")


def _row_files(place: Path) -> list[Path]:
    return [file for split in SPLIT_NAMES for file in _split_files(place, split)] if has_splits(place) else [place]


def _is_named(name: str, split: str) -> bool:
    name = _FINE_TUNE.sub("", name.lower())
    return bool(re.search(rf"(?<![a-z])(?:{'|'.join(SPLIT_NAMES[split])})(?:set)?(?![a-z])", name))


def _exactly_named(files: list[Path], names: tuple[str, ...]) -> list[Path]:
    return [path for path in files if path.name.lower().partition(".")[0] in names]


def _split_files(folder: Path, split: str) -> list[Path]:
    """The files of a split. One with just the split's name is preferred to one that has it among other words."""
    names = SPLIT_NAMES[split]
    named = sorted(path for path in folder.iterdir() if _is_named(path.name, split) and path.name[0] != ".")
    usable = [path for path in named if (story_files(path) if path.is_dir() else holds_rows(path.name))]
    exactly_named = _exactly_named(usable, names)
    if not (exactly_named or any(_SHARD.search(path.name) for path in usable)):
        # Beside train_sample.jsonl, train.txt may be the split. Beside testset.csv, test.txt may be a model's outputs.
        usable += [path for path in named if path.name.lower().removesuffix(".txt") in names and path.is_file()]
    if not usable:  # of files in several languages, reading finds the right ones from any
        usable = list({path.stem: path for path in reversed(named) if is_in_a_language(path.name)}.values())
        exactly_named = _exactly_named(usable, names)
    files = exactly_named or usable
    if len({_SHARD.sub("", path.name) for path in files}) > 1:
        raise UserError(f"{folder} has two {split} files, {files[0].name} and {files[1].name}; name the one to read")
    if files and (shard := _SHARD.search(files[0].name)) and len(files) < int(shard["count"]):
        raise UserError(
            f"{folder} has {len(files)} of {split}'s {int(shard['count'])} shards; add the rest, or name one"
        )
    return files
