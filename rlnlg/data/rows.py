"""Converting a row of named columns to an Example, and back."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from statistics import median
from typing import Any

from rlnlg.config import Columns
from rlnlg.data.cells import as_python, parsed_fields, parsed_list
from rlnlg.data.columns import STRUCTURES, TAKEN, WRITTEN_ORDER, Column, Roles, normalised_name, roles_of
from rlnlg.data.conversations import PROMPT_MESSAGES, Message, messages_in, split_answer
from rlnlg.data.example import Example, Origin
from rlnlg.data.records import field_lines
from rlnlg.data.words import approximate_words
from rlnlg.errors import UserError

SEVERAL_REFERENCES = ("references", "refs", "targets", "summaries", "simplifications")
"""Columns in which a list is several references."""
ONE_REFERENCE = ("highlights",)
"""Columns in which a list is the sentences of one reference."""
STANDARD_ROLES = (Column("source"),), (Column("references"),)
LONGEST_LABEL = 4
"""The most words in a cell that is a label and not a text."""


class FixedRow(dict[str, Any]):
    """A row in rlnlg's own form, from a format that leaves no choice of columns."""

    def __init__(self, cells: Mapping[str, Any], origin: Origin) -> None:
        super().__init__(cells)
        self.origin = origin


def as_row(example: Example) -> dict[str, Any]:
    """The row that reads back as this example."""
    row = identifying_row(example)
    if example.taken:
        row[TAKEN] = example.taken_columns()
    return row


def identifying_row(example: Example) -> dict[str, Any]:
    """The example's content, whatever its source and references were named."""
    return {"id": example.id, "source": example.source, "references": list(example.references), **example.columns}


def as_example(row: Any, number: int, place: str, file: Path | None, columns: Columns) -> Example:
    """Converts a row to an Example. `number` is the id of a row that has none."""
    row = _as_mapping(row, columns)
    is_converted = isinstance(row, FixedRow) or TAKEN in row
    roles = roles_of(tuple(row), columns, is_converted)
    prompt, answers = _conversation(row, roles.sources)
    source = _source(
        [prompt[-1]["content"]] if prompt else [_source_text(part.read(row), part) for part in roles.sources]
    )
    list_meaning = None if is_converted else columns.reference_list
    references = [text for column in roles.references for text in _references(row, column, list_meaning)] or answers
    used = {column.key for column in (*roles.sources, *roles.references) if _is_used_up(column)}
    used.add(roles.id)
    others = {_other_name(name): value for name, value in row.items() if name not in used and name != TAKEN}
    if prompt:
        others[PROMPT_MESSAGES] = prompt
    taken = {str(name): as_python(row[name]) for name in row if name in used and name not in WRITTEN_ORDER}
    origin = _origin(roles, file, columns, is_converted)
    if isinstance(row, FixedRow) and (roles.sources, roles.references) == STANDARD_ROLES:
        origin = row.origin
    identifier = _identifier(row, roles.id) or str(number)
    return Example(identifier, source, tuple(references), others, place, _kept_columns(row) or taken, origin)


def check_for_labels(examples: Sequence[Example]) -> None:
    """Refuses a column that was taken for its name, if it holds labels while an unused column holds text.

    `source` can hold a publisher's name, and `ref` a catalogue number.
    """
    origin = examples[0].origin
    names = dict.fromkeys(name for example in examples for name in example.columns)
    lengths = {name: _median_words(example.columns.get(name) for example in examples) for name in names}
    longest = max(lengths, key=lengths.__getitem__, default=None)
    if origin is None or longest is None:
        return
    sources = [example.source for example in examples]
    references = [text for example in examples for text in example.references]
    for role, name, texts in (
        ("source", origin.guessed_source, sources),
        ("reference", origin.guessed_reference, references),
    ):
        length = _median_words(texts)
        if name and texts and length <= LONGEST_LABEL < lengths[longest] and 2 * length < lengths[longest]:
            raise UserError(
                f"{examples[0].place}: {name} holds labels such as {texts[0][:40]!r}, and {longest} holds text;"
                f" set --{role}-column to the one that is the {role}"
            )


def _median_words(values: Iterable[Any]) -> float:
    return median([approximate_words(value) for value in values if isinstance(value, str)] or [0])


def _as_mapping(row: Any, columns: Columns) -> Mapping[Any, Any]:
    if isinstance(row, Example):
        return FixedRow(as_row(row), row.origin or Origin())
    if isinstance(row, str):
        return FixedRow({"source": row, "references": []}, Origin())
    if isinstance(row, list | tuple) and columns.source_column:
        return {str(number): value for number, value in enumerate(row, 1)}
    if isinstance(row, list | tuple):
        raise UserError("its columns have no names; number them, as in --source-column 1 --reference-column 2")
    if not isinstance(row, Mapping):
        raise UserError(f"expected a row of named columns, not {type(row).__name__}")
    return row


def _kept_columns(row: Mapping[Any, Any]) -> dict[str, Any]:
    if not isinstance(kept := row.get(TAKEN, {}), dict):
        raise UserError(f'"{TAKEN}" must be an object')
    return kept


@lru_cache(maxsize=256)
def _origin(roles: Roles, file: Path | None, columns: Columns, is_converted: bool) -> Origin:
    sources = ", ".join(map(str, roles.sources))
    references = ", ".join(map(str, roles.references))
    has_outputs_as_references = any(normalised_name(column) == "output" for column in roles.references)
    is_source_guessed = not (columns.source_column or is_converted)
    are_references_guessed = not (columns.reference_column or is_converted or references == "references")
    return Origin(
        str(roles),
        reference_files=(file,) if file and has_outputs_as_references else (),
        guessed_source=sources if is_source_guessed else "",
        guessed_reference=references if are_references_guessed else "",
    )


def _identifier(row: Mapping[Any, Any], name: str | None) -> str:
    if name is None or _is_missing(row[name]):
        return ""
    if not isinstance(row[name], str | int | float):
        raise UserError(f'"{name}" must be a text or a number')
    return str(row[name])


def _conversation(row: Mapping[Any, Any], sources: Sequence[Column]) -> tuple[list[Message], list[str]]:
    """The prompt's messages and any answer, if the source's column holds a conversation."""
    messages = messages_in(sources[0].read(row)) if len(sources) == 1 else None
    return split_answer(messages) if messages else ([], [])


def _source(parts: Sequence[str]) -> str:
    source = "\n".join(part for part in parts if part.strip())
    if not source:
        raise UserError("the source is empty")
    return source


def _source_text(value: Any, column: Column) -> str:
    is_table = _is_list(value) and all(map(_is_list, value))  # triples, or the rows of a table
    if normalised_name(column) in STRUCTURES or is_table:
        return _structured(value)
    return "\n".join(_texts(value, column))


def _references(row: Mapping[Any, Any], column: Column, list_meaning: str | None) -> list[str]:
    """The references in one column, where a list is several references or the sentences of one."""
    value = column.read(row)
    if (messages := messages_in(value)) and messages[-1]["role"] == "assistant":
        value = messages[-1]["content"]
    if isinstance(value, str) and normalised_name(column) in (*SEVERAL_REFERENCES, *ONE_REFERENCE):
        value = _unpacked_list(value)
    texts = [text for text in _texts(value, column) if text.strip()]
    if len(texts) < 2 or (list_meaning or _usual_meaning(row, column)) == "several":
        return texts
    return ["\n".join(texts)]


def _unpacked_list(text: str) -> object:
    """Parses a list that has passed through a CSV file as text.

    A list of lists or objects is parsed too, so that it is refused.
    """
    return parsed_fields(text) if text.startswith(("[[", "[{")) else parsed_list(text)


def _usual_meaning(row: Mapping[Any, Any], column: Column) -> str:
    name = normalised_name([column.key, *column.nested][-1])
    is_list_of_objects = column.nested and _is_list(row[column.key])
    if name in SEVERAL_REFERENCES or is_list_of_objects:
        return "several"
    if name in ONE_REFERENCE:
        return "sentences"
    raise UserError(
        f'the list in "{column}" could be several references or the sentences of one;'
        " set --reference-list several or --reference-list sentences"
    )


def _is_used_up(column: Column) -> bool:
    """Whether the source or the references hold all that the column does."""
    return not column.nested and normalised_name(column) not in STRUCTURES


def _other_name(name: Any) -> str:
    """The name that an unused column keeps. `id`, `source` and `references` would hide the row's own."""
    return f"{name}_column" if name in WRITTEN_ORDER else str(name)


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and value != value)  # a data frame's gap is NaN


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or bool(getattr(value, "ndim", 0))


def _texts(value: Any, column: object) -> list[str]:
    values = value if _is_list(value) else [value]
    items = [item for item in values if not _is_missing(item)]
    if wrong := [item for item in items if not isinstance(item, str)]:
        fields = list(wrong[0]) if isinstance(wrong[0], Mapping) else []
        advice = f"; name one of its fields, as in {column}.{fields[-1]}" if fields else ""
        raise UserError(f'"{column}" must be a text or a list of texts{advice}')
    return list(map(str, items))


def _structured(value: Any) -> str:
    """Fields or triples as text, a line each."""
    if isinstance(value, Mapping):
        lines = list(field_lines(value))
    elif _is_list(value):
        lines = list(map(_triple, value))
    else:
        lines = "\n".join(_texts(value, "triples")).splitlines()
    return "\n".join(" ".join(line.split()) for line in lines)


def _triple(parts: Any) -> str:
    if isinstance(parts, Mapping) or (_is_list(parts) and any(isinstance(part, Mapping) for part in parts)):
        raise UserError("a triple is a text or a list of texts, not an object")
    if not _is_list(parts):
        return str(parts)
    return " | ".join(str(part).replace(" | ", " / ") if at < 2 else str(part) for at, part in enumerate(parts))
