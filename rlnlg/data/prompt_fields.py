"""Filling a prompt's fields, such as `{question}`, from a row's columns."""

from collections.abc import Sequence
from typing import Any

from rlnlg.config import Generation
from rlnlg.config.generation import FIELD
from rlnlg.data.cells import as_python
from rlnlg.data.columns import find_column
from rlnlg.data.example import Example
from rlnlg.errors import UserError
from rlnlg.runtime.prompts import Prompted

CHECKED_ROWS = 20


def filled_prompt(example: Example, settings: Generation) -> Prompted:
    """The row's prompt. Its middle is `{source}`, or else the last field."""
    before, after = settings.prompt_around()
    if not settings.prompt_fields():
        return Prompted(before, example.source, after)

    def filled(text: str) -> str:
        return FIELD.sub(lambda field: column_text(example, field[1], "prompt"), text)

    main = settings.main_field()
    text = example.source if main == "source" else column_text(example, main, "prompt")
    return Prompted(filled(before), text, filled(after))


def column_text(example: Example, name: str, option: str) -> str:
    """A row's value for a column or a nested field, as text. A list has an item on each line."""
    row = {"source": example.source, **example.columns, **example.taken_columns()}
    if (column := find_column(list(row), name, by_number=False)) is None:
        raise UserError(f"{option}: nothing fills {{{name}}} in {example.place}, whose columns are {', '.join(row)}")
    return _as_text(as_python(column.read(row)))


def _as_text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "\n".join(map(_as_text, value))
    return "" if value is None or value != value else str(value)  # a data frame's gap is NaN


def check_fields(examples: Sequence[Example], settings: Generation) -> None:
    """Refuses a field that some row cannot fill, or that would show the model its reference."""
    for name in settings.prompt_fields():
        values = [column_text(example, name, "prompt") for example in examples]
        pairs = zip(values[:CHECKED_ROWS], examples, strict=False)
        if examples and all(value.strip() and value in row.references and value != row.source for value, row in pairs):
            raise UserError(f"prompt: {{{name}}} is the reference, which the model must write and not read")
