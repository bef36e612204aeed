"""Reading plain text: parallel files of sources and references, a line each, and CNN/Daily Mail's stories."""

import re
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from rlnlg.data.example import Origin
from rlnlg.data.lines import File, Rows, read_lines, suffix_of
from rlnlg.data.rows import FixedRow
from rlnlg.errors import UserError

_SOURCE = re.compile(r"(?<![a-z])(?:src|source|orig|complex|norm|article)(?![a-z])", re.IGNORECASE)
_REFERENCE = r"(?:tgt|trg|dst|target|simp|simple|ref|reference|turk|summary|title)"
_NOT_TEXT = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".xml", ".py", ".md", ".yaml", ".zip", ".bin")
STORIES = Origin("source from each story's article; reference from its highlights")


class ReferenceName(NamedTuple):
    """What marks a file as references: `simp` and 3 in `asset.test.simp.3`."""

    word: str
    number: int | None

    def __str__(self) -> str:
        return self.word if self.number is None else f"{self.word}{self.number}"


def is_source(name: str) -> bool:
    """Whether a file's name marks it as plain text of sources, as `test.src` does."""
    return bool(_SOURCE.search(name)) and suffix_of(Path(name)) not in _NOT_TEXT


def reference_name(name: str, source_name: str) -> ReferenceName | None:
    """What marks the file as this source file's references, or None if it is not so named.

    A file of references is named as the sources are, with a word for references in place of the word for sources.
    """
    if not is_source(source_name):
        return None
    *_, word = _SOURCE.finditer(source_name)
    before, after = re.escape(source_name[: word.start()]), re.escape(source_name[word.end() :])
    match = re.fullmatch(rf"{before}({_REFERENCE})[._-]?(\d*){after}[._-]?(\d*)", name, re.IGNORECASE)
    if match is None:
        return None
    number = match[2] or match[3]
    return ReferenceName(match[1].lower(), int(number) if number else None)


def reference_files(path: Path, asked: Sequence[str]) -> list[Path]:
    """The one file of references beside these sources, or the one numbered series, or those that the user named."""
    if not is_source(path.name):
        return []
    names = {file: name for file in sorted(path.parent.iterdir()) if (name := reference_name(file.name, path.name))}
    files = sorted(names, key=lambda file: names[file].number or 0)
    if asked and files:
        ordered = {file: names[file] for file in files}
        return [file for name in asked for file in _asked_files(name, ordered)]
    if sum(name.number is not None for name in names.values()) > 1:
        # TurkCorpus keeps Simple Wikipedia's line beside its numbered references.
        files = [file for file in files if names[file] != ("simp", None)]
    series = {(names[file].word, names[file].number is None): file for file in files}
    if len(series) > 1:
        first, second, *_ = series.values()
        example = names[first].word if names[first].word != names[second].word else first.name
        raise UserError(
            f"{first} and {second.name} could each be the references;"
            f" name the right ones, as in --reference-column {example}"
        )
    return files


def _asked_files(asked: str, names: dict[Path, ReferenceName]) -> list[Path]:
    """The file of that name, or of that word and number, or else the numbered files of that word."""
    files = [file for file, name in names.items() if asked == file.name or asked.lower() == str(name)]
    files = files or [file for file, name in names.items() if asked.lower() == name.word]
    if not files:
        raise UserError(f"reference_column: no {asked} among the files {', '.join(file.name for file in names)}")
    return files


def is_in_a_language(name: str) -> bool:
    """Whether a file is named for its language, as `test.de` is."""
    return bool(re.fullmatch(r"\.[a-z]{2}", Path(name).suffix)) and Path(name).suffix not in (".gz", ".sh", *_NOT_TEXT)


def language_pair(path: Path, languages: Sequence[str]) -> list[Path]:
    """The file of sources and any of references, where files that differ only in their language hold them."""
    if not (is_in_a_language(path.name) and path.is_file()):
        return []
    present = sorted(file for file in path.parent.iterdir() if file.stem == path.stem and is_in_a_language(file.name))
    if not languages and len(present) > 1:
        raise UserError(
            f"{present[0]} and {present[1].name} could each be the sources;"
            " give --task translate, --source-language and --language"
        )
    pair = [path.with_suffix(f".{language}") for language in languages]
    if pair and pair[0] not in present:
        raise UserError(f"source_language: there is no {pair[0]}")
    return [file for file in pair if file in present]


def parallel(sources: File, references: Sequence[Path]) -> Rows:
    """The rows of parallel files, one for each line. A line that is blank in every file is no row."""
    files = [sources, *references]
    taken = f"references from {', '.join(file.name for file in references)}" if references else "no references"
    origin = Origin(f"source from each line; {taken}", tuple(references))
    for lines in zip_longest(*map(read_lines, files)):  # each is (place, text), or None past its file's end
        texts = [line[1].strip() if line else "" for line in lines]
        if not any(texts):
            continue
        if None in lines:
            ended = files[lines.index(None)]
            unmatched = next(line[0] for line, text in zip(lines, texts, strict=True) if text)
            raise UserError(f"{ended} has ended before {unmatched}; parallel files need the same number of lines")
        place, _ = lines[0]
        yield place, FixedRow({"source": texts[0], "references": texts[1:]}, origin)


def story_files(folder: Path) -> list[Path]:
    """The folder's `.story` files, in order."""
    return sorted(file for file in folder.iterdir() if suffix_of(file) == ".story" and file.name[0] != ".")


def stories(path: Path) -> Rows:
    """The rows of a `.story` file or a folder of them. The highlights are one reference, a line each.

    A story with no article, as CNN has a few of, is no row.
    """
    for file in story_files(path) if path.is_dir() else [path]:
        text = "\n".join(filter(None, (line.strip() for _, line in read_lines(file))))
        article, *highlights = (part.strip() for part in re.split(r"(?m)^@highlight$", text))
        if article:
            identifier = file.name[: file.name.lower().rindex(".story")]
            row = {"id": identifier, "source": article, "references": "\n".join(highlights)}
            yield str(file), FixedRow(row, STORIES)
