"""References that are given in files of their own, as E2E's and WebNLG's scorers have them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, zip_longest
from pathlib import Path

from rlnlg.data.example import Example, Origin
from rlnlg.data.lines import read_lines
from rlnlg.data.outputs import WRAPPINGS
from rlnlg.errors import UserError

NO_SOURCES = "no sources"
NOT_REFERENCES = ("a JSON or Python object", "a list", "columns between tabs")


def with_references(examples: Sequence[Example] | None, files: Sequence[Path]) -> list[Example]:
    """The examples with these files' references in place of their own, or else rows that have only references.

    Several files have a line for each row, which may be blank. In a single file, blank lines part the rows' references.
    """
    lines = {file: _lines(file) for file in files}
    columns = ["\n".join(lines[file]).rstrip("\n").split("\n") for file in files]
    rows = max(map(len, columns))
    for file in (file for file in files if len(files) > 1 and len(lines[file]) < rows):
        raise UserError(
            f"references: {file} has {len(lines[file])} lines for {rows} rows; a row that it lacks needs a blank line"
        )
    if len(files) == 1 and "" in columns[0]:
        groups = [tuple(texts) for is_text, texts in groupby(columns[0], bool) if is_text]
    else:
        groups = [tuple(filter(None, texts)) for texts in zip_longest(*columns)]
    names = ", ".join(map(str, files))
    if not groups or not all(groups):
        raise UserError(f"references: line {[*groups, ()].index(()) + 1} is blank in {names}")
    if examples is None:
        origin = Origin(f"{NO_SOURCES}; references from {names}", tuple(files))
        numbered = enumerate(groups, 1)
        return [Example(str(row), f"#{row}", texts, place=f"row {row}", origin=origin) for row, texts in numbered]
    if len(groups) != len(examples):
        raise UserError(f"references: {names} has them for {len(groups)} rows, but the data has {len(examples)}")
    origin = Origin(f"source from the data; references from {names}", tuple(files))
    return [replace(row, references=texts, origin=origin) for row, texts in zip(examples, groups, strict=True)]


def _lines(file: Path) -> list[str]:
    lines = [line.strip() for _, line in read_lines(file)]
    for wrapping in NOT_REFERENCES:
        if any(lines) and all(map(WRAPPINGS[wrapping].fullmatch, filter(None, lines))):
            raise UserError(f"references: every line of {file} is {wrapping}; give the bare text, or give it as --data")
    return lines


def has_sources(examples: Sequence[Example]) -> bool:
    """Whether the rows have real sources, and not a number in the place of each."""
    return not (examples[0].origin and examples[0].origin.description.startswith(NO_SOURCES))
