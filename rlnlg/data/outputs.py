"""Reading and writing files of a system's outputs: a line each, or rows with `id` and `output`."""

import gzip
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rlnlg.data.columns import normalised_name
from rlnlg.data.example import Example
from rlnlg.data.formats import TABLES, check_not_spreadsheet, tables
from rlnlg.data.formats.json_rows import JSON_LINES, json_document, json_lines
from rlnlg.data.formats.spreadsheet import sheet_as_text
from rlnlg.data.lines import File, Rows, read_lines, rereadable, suffix_of
from rlnlg.data.markers import TOKENISER_MARKERS, without_markers, without_sentence_markers
from rlnlg.data.output_files import system_outputs, write_output
from rlnlg.errors import UserError
from rlnlg.storage.places import Place

_JSON_ROW = re.compile(r'\s*\{(?=.*"id"\s*:)(?=.*"output"\s*:)', re.IGNORECASE)
_JSON_LIST = re.compile(r'\s*\[\s*\{(?=.*"id"\s*:)(?=.*"output"\s*:)', re.IGNORECASE | re.DOTALL)
WRAPPINGS = {
    "a JSON or Python object": re.compile(r"""\{\s*["'].*\}""", re.DOTALL),
    "a list": re.compile(r"""\[\s*["'{].*\]""", re.DOTALL),
    "in quote marks": re.compile(r"""b?(?:"(?:[^"\\]|\\.|"")*+"|'(?:[^'\\]|\\.)*+')""", re.DOTALL),
    "numbered": re.compile(r"\d++(?:[,;|](?! ?\d)|[.:)] ).+", re.DOTALL),
    "columns between tabs": re.compile(r"[^\t]++\t.+", re.DOTALL),
}
"""What a line can be besides an output's own text."""


def read_outputs(path: Path, examples: Sequence[Example], data_name: str) -> list[str]:
    """Reads an output for each example, with line breaks in place of sentence markers."""
    check_not_spreadsheet(path)
    _check_not_references(path, examples, data_name)
    file = rereadable(path) if suffix_of(path) not in (".parquet", ".xlsx") else path
    file = sheet_as_text(path) if suffix_of(path) == ".xlsx" else file
    rows = _rows(file)
    outputs = _by_line(file, examples, data_name) if rows is None else _by_id(file, rows, examples, data_name)
    _check_detokenised(file, outputs, examples)
    return [without_markers(output, _data_texts(example)) for output, example in zip(outputs, examples, strict=True)]


def _data_texts(example: Example) -> list[str]:
    return [without_sentence_markers(text) for text in (example.source, *example.references)]


def _check_not_references(path: Path, examples: Sequence[Example], data_name: str) -> None:
    origins = {example.origin for example in examples if example.origin}
    if path.exists() and any(path.samefile(file) for origin in origins for file in origin.reference_files):
        raise UserError(
            f"{path} holds the references of {data_name}, and cannot be scored against itself;"
            " score another file, or choose other references with --reference-column"
        )


def _rows(file: File) -> Rows | None:
    """The rows of a table or of JSON, or None for a file with an output a line."""
    suffix = suffix_of(file)
    if suffix == ".parquet":
        return tables.parquet(Path(str(file)))
    if suffix in (*TABLES, ".xlsx"):
        return tables.text_rows(file, "output")
    if suffix == ".json":
        return json_document(file)
    text = "\n".join(line for _, line in read_lines(file)) if suffix not in JSON_LINES else ""
    if suffix in JSON_LINES or _JSON_ROW.match(text):
        return json_lines(file)
    if _JSON_LIST.match(text):
        return json_document(file)
    first_line = text.partition("\n")[0]
    names = {normalised_name(name).strip('"') for name in re.split(f"[{tables.SEPARATORS}]", first_line)}
    return tables.text_rows(file, "output") if {"id", "output"} <= names else None


def _by_line(file: File, examples: Sequence[Example], data_name: str) -> list[str]:
    lines = [line for _, line in read_lines(file)]
    if len(lines) < len(examples) or any(map(str.strip, lines[len(examples) :])):
        raise UserError(f"{file} has {len(lines)} lines, but {data_name} has {len(examples)} examples")
    outputs = lines[: len(examples)]
    _check_not_wrapped(file, outputs, examples)
    return outputs


def _check_not_wrapped(file: File, outputs: Sequence[str], examples: Sequence[Example]) -> None:
    """Refuses lines that are all quoted, numbered, JSON or the like, unless some of the data is so too."""
    written = [output.strip() for output in outputs if output.strip()]
    expected = [text.strip() for example in examples for text in example.references or (example.source,)]
    for wrapping, pattern in WRAPPINGS.items():
        if written and all(map(pattern.fullmatch, written)) and not any(map(pattern.fullmatch, expected)):
            raise UserError(
                f"every line of {file} is {wrapping}, unlike the data;"
                ' give the bare text on each line, or JSON Lines with "id" and "output"'
            )


def _by_id(file: File, rows: Rows, examples: Sequence[Example], data_name: str) -> list[str]:
    outputs: dict[str, str] = {}
    listed = list(rows)
    if listed and all(isinstance(row, str) for _, row in listed):  # a JSON list of texts, in the data's order
        if len(listed) != len(examples):
            raise UserError(f"{file} has {len(listed)} outputs, but {data_name} has {len(examples)} examples")
        return [row for _, row in listed]
    for place, row in listed:
        cells = {normalised_name(name): value for name, value in row.items()} if isinstance(row, dict) else {}
        if not (isinstance(cells.get("id"), str | int) and isinstance(cells.get("output"), str)):
            raise UserError(f'{place}: expected an "id", and a text as "output"')
        identifier = str(cells["id"])
        if identifier in outputs:
            raise UserError(f'{place}: the id "{identifier}" is used twice')
        outputs[identifier] = cells["output"]
    if missing := [example.id for example in examples if example.id not in outputs]:
        raise UserError(f'{file} has no output for {len(missing)} examples of {data_name}, first "{missing[0]}"')
    matched = [outputs.pop(example.id) for example in examples]
    if outputs:
        raise UserError(
            f'{file} has {len(outputs)} outputs for ids that {data_name} lacks, first "{next(iter(outputs))}";'
            " set --data and --split to the rows that it was written for"
        )
    return matched


def _check_detokenised(file: File, outputs: Sequence[str], examples: Sequence[Example]) -> None:
    """Refuses outputs with a tokeniser's markers, since pieces of words match no reference.

    A marker in under a tenth of the outputs is the system's own error.
    """
    for marker, pattern in TOKENISER_MARKERS.items():
        marked = sum(bool(pattern.search(output)) for output in outputs)
        if 10 * marked < max(len(outputs), 1):
            continue
        if not any(marker in text for example in examples for text in (example.source, *example.references)):
            raise UserError(f'{file} has the marker "{marker}", and the data has none; detokenise it')


def write_outputs(place: Place, rows: Sequence[Mapping[str, Any]]) -> None:
    """Writes the rows as JSON Lines, or their outputs a line each, as the file's suffix says."""
    path = Path(place)
    lines = [json.dumps(row) if is_json(path) else as_line(row["output"]) for row in rows]
    content = "".join(line + "\n" for line in lines).encode()
    if path.suffix.lower() == ".gz":
        content = gzip.compress(content)
    write_output(system_outputs(len(rows)), place, content)


def as_line(output: str) -> str:
    """The output with a space for each line break."""
    return " ".join(output.splitlines())


def is_json(path: Path) -> bool:
    """Whether the file's suffix is that of JSON or JSON Lines."""
    return suffix_of(path) in (*JSON_LINES, ".json")
