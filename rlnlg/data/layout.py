"""Reading line breaks, which may end sentences, end paragraphs, or only wrap the text."""

import re
from typing import Literal

from rlnlg.data.sentences import ends_in_stop, sentences_in_lines, split_document, split_sentences

Breaks = Literal["auto", "lines", "prose"]

MOST_SENTENCES_A_LINE = 1.5
"""Lines with more sentences than this, on average, are paragraphs."""
MARGINS = range(30, 141)
"""The widths, in characters, at which text may have been wrapped."""
FULL_LINE = 0.7
"""A line that fills this share of the width runs to the margin."""


def document_sentences(text: str, breaks: Breaks = "auto", most: int | None = None) -> list[str]:
    """A document's sentences as they are written, except that a line break inside one becomes a space."""
    if breaks != "lines" and len(text.splitlines()) == 1:
        return split_document(text, most)
    return _from_lines(text, breaks)[:most]


def _from_lines(text: str, breaks: Breaks) -> list[str]:
    paragraphs = re.split(r"\n[^\S\n]*\n", "\n".join(text.splitlines()))
    blocks = [_stripped_lines(paragraph) for paragraph in paragraphs]
    lines = [line for block in blocks for line in block]
    if breaks == "lines":
        return lines
    if _is_wrapped(blocks):
        return [sentence for block in blocks for sentence in split_sentences(" ".join(block))]
    sentences = sentences_in_lines("\n".join(lines))
    is_a_sentence_a_line = len(lines) > 1 and len(sentences) <= MOST_SENTENCES_A_LINE * len(lines)
    return lines if is_a_sentence_a_line and breaks == "auto" else sentences


def _stripped_lines(text: str) -> list[str]:
    return [line for line in map(str.strip, text.splitlines()) if line]


def _is_wrapped(blocks: list[list[str]]) -> bool:
    """Whether the text is hard-wrapped: paragraphs end in a stop, and most other lines fill the width with none."""
    inner = [line for block in blocks for line in block[:-1]]
    margin = max((len(line) for block in blocks for line in block), default=0)
    broken = sum(len(line) >= FULL_LINE * margin and not ends_in_stop(line) for line in inner)
    return margin in MARGINS and broken > len(inner) / 2 and any(ends_in_stop(block[-1]) for block in blocks if block)


def without_breaks_in_sentences(output: str, source: str) -> str:
    """The output with a space for each line break within a sentence, for which `rougeLsum` would pay.

    A line that is one of the source's sentences is whole, as a headline in an extract is.
    """
    unfinished = unfinished_lines(output)
    if not unfinished or not (unfinished := unfinished - set(sentences_in_lines(source))):
        return output
    return "".join(line + (" " if line in unfinished else "\n") for line in split_sentences(output)).rstrip()


def unfinished_lines(text: str) -> set[str]:
    """The lines that end in no stop, apart from the last."""
    if "\n" not in text.strip():
        return set()
    return {line for line in split_sentences(text)[:-1] if not ends_in_stop(line)}
