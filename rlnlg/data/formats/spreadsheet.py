"""Reading an Excel workbook, as the table that saving its sheet as text would give."""

import csv
import io
import warnings
import zipfile
from pathlib import Path

from rlnlg.data.lines import Piped
from rlnlg.errors import UserError


def sheet_as_text(path: Path) -> Piped:
    """The one sheet that has cells, with tabs between them. A formula gives the value that was saved with it."""
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheets = {sheet.title: list(sheet.values) for sheet in book.worksheets if sheet.sheet_state == "visible"}
    except (OSError, KeyError, ValueError, SyntaxError, zipfile.BadZipFile) as error:
        raise UserError(f"cannot read {path} as a workbook ({error}); save it as CSV in UTF-8") from None
    filled = {name: rows for name, rows in sheets.items() if any(cell is not None for row in rows for cell in row)}
    if len(filled) > 1:
        raise UserError(f"{path} has the sheets {' and '.join(filled)}; give each a file of its own")
    rows, text = next(iter(filled.values()), []), io.StringIO()
    width = max(map(len, rows), default=0)
    table = csv.writer(text, delimiter="\t", lineterminator="\n", quoting=csv.QUOTE_ALL)
    table.writerows([*row, *[None] * (width - len(row))] for row in rows)
    return Piped(str(path), text.getvalue())
