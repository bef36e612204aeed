"""Training, validation and test rows: found in a folder, named one by one, or carved from the training rows."""

import hashlib
import json
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

from rlnlg.config import Columns
from rlnlg.data.conversations import earlier_turns
from rlnlg.data.example import Example
from rlnlg.data.formats.native import WEBNLG, grouped
from rlnlg.data.readers import USUAL_COLUMNS, Data, describe, read_examples, say_columns
from rlnlg.data.rows import FixedRow, as_example, as_row, identifying_row
from rlnlg.data.split_files import find_split, has_splits, located_data
from rlnlg.errors import UserError

MOST_CARVED_SOURCES = 1000


@dataclass
class Splits:
    """A data set's training, validation and test examples."""

    train: list[Example]
    validation: list[Example]
    test: list[Example]
    carved: tuple[str, ...] = ()
    """The splits that were taken out of the training rows."""
    _has_said_columns: bool = field(default=False, init=False, compare=False)

    def say_columns(self) -> None:
        """Says which columns were taken, once for all the stages that share these rows."""
        if not self._has_said_columns:
            say_columns(chain(self.train, self.validation, self.test))
        self._has_said_columns = True


def load_splits(
    data: Data,
    validation: Data | None = None,
    test: Data | None = None,
    *,
    need_references: bool = False,
    required: Collection[str] = (),
    columns: Columns = USUAL_COLUMNS,
) -> Splits:
    """Reads the three splits, and holds out training rows for any that is missing.

    A missing split takes a tenth of the training sources; a `required` one takes at least one source.
    """
    data = located_data(data)
    given = {"validation": validation, "test": test}
    train = _with_equal_entries_joined(read_split(data, "train", need_references, columns))
    held_out: dict[str, list[Example]] = {}
    for split, place in given.items():
        if place is not None:
            held_out[split] = read_split(place, split, need_references, columns)
        elif has_splits(data) and (part := find_split(data, split)):
            held_out[split] = read_examples(part, need_references, columns)
    if "validation" in held_out:
        held_out["validation"] = _with_equal_entries_joined(held_out["validation"])
    missing = [split for split in given if split not in held_out]
    return _carved(train, held_out, missing, required, data)


def rows_to_train_on(data: Data, columns: Columns) -> list[Example]:
    """The training rows of `load_splits`, without reading the other splits."""
    data = located_data(data)
    train = _with_equal_entries_joined(read_split(data, "train", columns=columns))
    missing = [split for split in ("validation", "test") if not (has_splits(data) and find_split(data, split))]
    return _carved(train, {}, missing, (), data).train


def _carved(
    train: list[Example],
    held_out: dict[str, list[Example]],
    missing: Sequence[str],
    required: Collection[str],
    data: Data,
) -> Splits:
    """The splits, with each missing one taken out of the training rows."""
    rows: dict[str, list[Example]] = {"train": [], "validation": [], "test": [], **held_out}
    if not missing:
        return Splits(**rows | {"train": train}, carved=())

    keys = _splitting_keys(train)
    ranked = sorted(set(keys))
    split_of: dict[str, str] = {}
    for split in missing:
        count = min(len(ranked) // 10, MOST_CARVED_SOURCES)
        if split in required:
            count = max(count, 1)
        # Each split starts from its own end of the ranking, so that it is the same with or without the other.
        ordered = ranked if split == "test" else ranked[::-1]
        split_of |= dict.fromkeys(ordered[:count], split)
    if len(split_of) == len(ranked):
        raise UserError(f"{describe(data)} has too few sources to hold some out; give --{' and --'.join(missing)}")
    for example, key in zip(train, keys, strict=True):
        rows[split_of.get(key, "train")].append(example)
    return Splits(**rows, carved=tuple(split for split in missing if rows[split]))


def _splitting_keys(examples: Sequence[Example]) -> list[str]:
    """Each row's source key. Conversations that differ only in their system messages share one."""
    keys = [source_key(example) for example in examples]
    exchanges = [_exchange(row) if row.references else key for row, key in zip(examples, keys, strict=True)]
    least: dict[object, str] = {}
    for exchange, key in zip(exchanges, keys, strict=True):
        least[exchange] = min(least.get(exchange, key), key)
    return [least[exchange] for exchange in exchanges]


def _exchange(row: Example) -> object:
    return (*(turn for turn in earlier_turns(row) if turn[0] != "system"), row.source, row.references)


def _with_equal_entries_joined(examples: list[Example]) -> list[Example]:
    """WebNLG's and DART's entries with equal triples as one row, so that a reward sees all of their references.

    Test entries stay apart, since a file of outputs has a line for each.
    """
    if any(example.origin != WEBNLG for example in examples):
        return examples
    rows = grouped((example.place, FixedRow(as_row(example) | {"id": None}, WEBNLG)) for example in examples)
    return [as_example(row, number, place, None, USUAL_COLUMNS) for number, (place, row) in enumerate(rows, 1)]


def read_split(
    data: Data, split: str, need_references: bool = False, columns: Columns = USUAL_COLUMNS
) -> list[Example]:
    """Reads the Examples of a file or list, or of the named split of a data set."""
    local = located_data(data)
    if not has_splits(local):
        return read_examples(local, need_references, columns)
    part = find_split(local, split)
    if part is None:
        raise UserError(f"{describe(data)} has no {split} split, such as {split}.jsonl; name the file to read")
    return read_examples(part, need_references, columns)


def training_rows(data: Data, columns: Columns) -> Callable[[], list[Example]] | None:
    """A function that reads the training split, or None if the data has none."""
    local = located_data(data)
    split = find_split(local, "train") if has_splits(local) else None
    return partial(read_examples, split, columns=columns) if split else None


def evenly_spaced[Row](rows: Sequence[Row], most: int) -> list[Row]:
    """A sample of at most `most` rows. They are evenly spaced, since a file may be sorted."""
    count = min(most, len(rows))
    return [rows[index * len(rows) // count] for index in range(count)]


def fingerprint(examples: Iterable[Example]) -> str:
    """A hash of the examples' contents and order."""
    digest = hashlib.sha256()
    for example in examples:
        digest.update(json.dumps(identifying_row(example), sort_keys=True, default=str).encode())
    return digest.hexdigest()


def source_key(example: Example) -> str:
    """A short hash of the source, equal for sources that differ only in case and spacing."""
    said = [content for _, content in earlier_turns(example)]
    text = " ".join(unicodedata.normalize("NFKC", " ".join([*said, example.source])).casefold().split())
    return hashlib.sha256(text.encode()).hexdigest()[:16]
