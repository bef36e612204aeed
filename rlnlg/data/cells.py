"""Parsing lists and objects that were saved as text, as in the cells of a CSV file."""

import ast
import re
from typing import Any

from pydantic_core import from_json

_STRING = r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')"""
_ITEM = rf"(?:{_STRING}|None|nan|NaN|null|<NA>)"
_LIST = re.compile(rf"\[(?:\s*+{_ITEM},?)*+\s*+\]|\((?:\s*+{_ITEM},)++\s*+{_ITEM}?\)")


def as_python(value: Any) -> Any:
    """A data frame's array as a list, which can be saved as JSON."""
    return value.tolist() if hasattr(value, "tolist") else value


def parsed_list(cell: str) -> object:
    """Parses a list of texts as JSON, Python or NumPy writes it, less missing values. Any other cell is text."""
    if not _LIST.fullmatch(cell):
        return cell
    try:
        return [text for text in from_json(cell) if isinstance(text, str)]
    except ValueError:
        pass
    try:
        return list(map(ast.literal_eval, re.findall(_STRING, cell)))
    except ValueError, SyntaxError:
        return cell


def parsed_json(cell: str) -> object:
    """Parses a JSON list or object, or a list of texts. Any other cell is text."""
    try:
        return from_json(cell) if cell[:1] in ("[", "{") else cell
    except ValueError:
        return parsed_list(cell)


def parsed_fields(cell: str) -> object:
    """Parses a list or an object as JSON or Python writes it. Any other cell is text."""
    parsed = parsed_json(cell)
    if not isinstance(parsed, str) or cell[:1] not in ("[", "{"):
        return parsed
    try:
        return ast.literal_eval(cell)
    except ValueError, SyntaxError, TypeError, MemoryError, RecursionError:
        return cell
