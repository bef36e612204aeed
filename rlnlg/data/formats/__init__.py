"""Reading the rows of a file by its format. Each row comes with its place, the words that locate it in a message."""

import re
from pathlib import Path

from rlnlg.config import Columns
from rlnlg.config.reading import LanguageColumns
from rlnlg.data.columns import languages_of
from rlnlg.data.formats import native, tables, texts
from rlnlg.data.formats.json_rows import JSON_LINES, json_document, json_lines, json_suffix
from rlnlg.data.formats.spreadsheet import sheet_as_text
from rlnlg.data.lines import File, Rows, read_lines, rereadable, suffix_of
from rlnlg.errors import UserError

TABLES = (".csv", ".tsv")
ROW_SUFFIXES = (*JSON_LINES, ".json", *TABLES, ".xlsx", ".parquet", ".xml", ".box", ".story")
SPREADSHEETS = (".xls", ".ods")


def file_rows(path: Path, columns: Columns) -> Rows:
    """The rows of a file, in the format that its suffix or its content shows. A folder is read as stories."""
    check_not_spreadsheet(path)
    suffix = suffix_of(path)
    if path.is_dir() or suffix == ".story":
        return texts.stories(path)
    if suffix == ".parquet":
        return tables.parquet(path)
    if suffix == ".box":
        return native.wikibio(path)
    if suffix == ".xlsx":
        return tables.delimited(sheet_as_text(path), columns)
    if pair := texts.language_pair(path, languages_of(columns)):
        return texts.parallel(pair[0], pair[1:])
    file = rereadable(path)
    if references := texts.reference_files(path, columns.reference_column):
        return texts.parallel(file, references)
    suffix = suffix if suffix in ROW_SUFFIXES else _suffix_by_content(file, columns)
    if suffix in JSON_LINES:
        return json_lines(file)
    if suffix == ".json":
        return native.rnnlg_or_rows(json_document(file), columns)
    if suffix in TABLES:
        return tables.delimited(file, columns)
    if suffix == ".xml":
        return native.webnlg(file, columns.language if isinstance(columns, LanguageColumns) else "en")
    if suffix == ".amr":
        return native.amr(file)
    return texts.parallel(file, [])


def _suffix_by_content(file: File, columns: Columns) -> str:
    """The suffix that a file's content implies, for one whose name does not say its format."""
    lines = (line.strip() for _, line in read_lines(file) if not line.startswith("#"))
    first = next(filter(None, lines), "")
    if suffix := json_suffix(first):
        return suffix
    if re.match(r"<\?xml|<benchmark", first):
        return ".xml"
    if re.match(r"\(\s*[^\s()/]+ +/", first):
        return ".amr"
    return ".tsv" if tables.is_table(file, columns) else ".txt"


def check_not_spreadsheet(path: Path) -> None:
    if suffix_of(path) in SPREADSHEETS:
        raise UserError(f"{path} is a spreadsheet; save it as .xlsx, or save it as CSV in UTF-8")


def holds_rows(name: str) -> bool:
    """Whether a file of this name in a data set's folder is where rows are read from."""
    return suffix_of(Path(name)) in ROW_SUFFIXES or texts.is_source(name)


def is_plain_text(path: Path, columns: Columns) -> bool:
    """Whether this is a file of bare lines, with no columns and no references beside it."""
    return path.is_file() and not holds_rows(path.name) and _suffix_by_content(path, columns) == ".txt"


def with_companions(path: Path) -> list[Path]:
    """The file and its files of references: everything that reading it may open."""
    if path.is_dir():
        return texts.story_files(path)
    return [path, *sorted(file for file in path.parent.glob("*") if is_companion(file, path))]


def is_companion(file: Path, path: Path) -> bool:
    """Whether a file of this name beside `path` would be read as its references."""
    if suffix_of(path) == ".box":
        return file.name == path.with_suffix(".summary").name
    if texts.is_in_a_language(path.name):
        return file != path and file.stem == path.stem and texts.is_in_a_language(file.name)
    return texts.reference_name(file.name, path.name) is not None
