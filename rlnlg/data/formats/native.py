"""Reading the formats that data-to-text sets are published in: WebNLG, RNNLG, AMR and WikiBio."""

import re
from collections import defaultdict
from itertools import groupby
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from rlnlg.config import Columns
from rlnlg.config.languages import language_code
from rlnlg.data.example import Origin
from rlnlg.data.lines import File, Rows, opened, read_lines
from rlnlg.data.rows import FixedRow
from rlnlg.errors import UserError

WEBNLG = Origin("source from each entry's modified triples; references from its lex elements")
RNNLG = Origin("source from each distinct act; references from people's responses to it")
AMR = Origin("source from each graph; reference from its ::snt line")


def grouped(rows: Rows) -> Rows:
    """Merges the rows that share a source into one, with all of their references."""
    groups: dict[str, tuple[str, dict[str, Any]]] = {}
    for place, row in rows:
        _, first = groups.setdefault(row["source"], (place, row))
        if first is not row:
            first |= {key: first.get(key, []) + row[key] for key in ("references", "annotations") if key in row}
    yield from groups.values()


def webnlg(path: File, language: str = "en") -> Rows:
    """The rows of WebNLG's XML, one for each entry, with its texts in this language.

    Entries with equal triples stay apart, since published outputs have a line for each.
    """
    try:
        with opened(path) as file:
            entries = list(ElementTree.fromstring(file.read().lstrip()).iter("entry"))
    except ElementTree.ParseError as error:
        raise UserError(f"{path} is not XML: {error}") from None
    for number, entry in enumerate(entries, 1):
        triples = [(triple.text or "").strip() for triple in entry.iterfind("modifiedtripleset/mtriple")]
        place = f"{path}, entry {number}"
        texts = [(lex.findtext("text") or lex.text or "").strip() for lex in _in_language(entry, language, place)]
        row: dict[str, Any] = {"source": "\n".join(triples), "references": texts, "category": entry.get("category")}
        if annotations := [_annotation(lex) for lex in entry.iterfind("lex") if lex.findtext("template")]:
            row["annotations"] = annotations
        yield place, FixedRow(row, WEBNLG)


def _in_language(entry: ElementTree.Element, language: str, place: str) -> list[ElementTree.Element]:
    """An entry's texts that are marked with this language or, without any, those that have no mark."""
    marked = defaultdict(list)
    for lex in entry.iterfind("lex"):
        mark = lex.get("lang", "")
        marked[mark and language_code(mark)].append(lex)
    chosen = marked.get(language_code(language)) or marked.get("", [])
    if marked and not chosen:
        raise UserError(f"{place} has texts only in {', '.join(marked)}, but --language is {language}")
    return chosen


def _annotation(lex: ElementTree.Element) -> dict[str, Any]:
    """The template and the referring expressions of one text of enriched WebNLG."""
    expressions = [{**element.attrib, "text": element.text or ""} for element in lex.iter("reference")]
    return {"template": lex.findtext("template"), "referring_expressions": expressions}


def rnnlg_or_rows(entries: Rows, columns: Columns) -> Rows:
    """A JSON document's entries as rows, converted and grouped by act if they are RNNLG's.

    An entry of RNNLG is an act, a person's response, and a system's, which is left out.
    """
    rows = list(entries)
    if columns.source_column or not (rows and _is_rnnlg(rows[0][1])):
        return iter(rows)
    for place, entry in rows:
        if not (isinstance(entry, list) and len(entry) >= 2 and isinstance(entry[0], str)):
            raise UserError(f"{place}: expected RNNLG's [act, response], or a row of named columns")
    return grouped((place, FixedRow({"source": entry[0], "references": [entry[1]]}, RNNLG)) for place, entry in rows)


def _is_rnnlg(entry: Any) -> bool:
    return isinstance(entry, list) and bool(entry) and bool(re.match(r"\s*\??\w+\(", str(entry[0])))


def amr(path: File) -> Rows:
    """The rows of an AMR file: a graph for each block of lines, with its `::snt` comment as the reference."""
    for _, block in groupby(read_lines(path), key=lambda pair: bool(pair[1].strip())):
        places, lines = zip(*block, strict=True)
        if graph := "\n".join(line.rstrip() for line in lines if not line.startswith("#")).strip():
            if not graph.startswith("("):
                raise UserError(f"{places[0]}: expected a PENMAN graph")
            sentences = [match[1].strip() for line in lines if (match := re.match(r"#\s*::snt\s+(.*)", line))]
            yield places[0], FixedRow({"source": graph, "references": sentences}, AMR)


def wikibio(path: Path) -> Rows:
    """The rows of WikiBio's `NAME.box`, with their references a line each in `NAME.summary`."""
    boxes = list(read_lines(path))
    summary = path.with_suffix(".summary")
    texts = [[line] for _, line in read_lines(summary)] if summary.is_file() else [[]] * len(boxes)
    if len(texts) != len(boxes):
        raise UserError(f"{summary} has {len(texts)} lines, but {path} has {len(boxes)}")
    origin = Origin("source from each infobox; no references")
    if summary.is_file():
        origin = Origin(f"source from each infobox; references from {summary.name}", (summary,))
    for (place, line), references in zip(boxes, texts, strict=True):
        fields = defaultdict(list)
        for cell in line.split("\t"):
            name, _, word = cell.partition(":")
            if word not in ("<none>", ""):
                fields[re.sub(r"_\d+$", "", name)].append(word)
        source = "\n".join(f"{name}: {' '.join(words)}" for name, words in fields.items())
        yield place, FixedRow({"source": source, "references": references}, origin)
