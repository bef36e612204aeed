"""Notes on the rows behind the scores: those that were trained on, repeated, or read only in part."""

from collections.abc import Sequence
from typing import TypedDict

from rlnlg.data.completion import Completion
from rlnlg.data.example import Example
from rlnlg.evaluation.entries import Entry, seen_in_training
from rlnlg.evaluation.measurements import Measurements
from rlnlg.evaluation.significance import source_numbers


class Unread(TypedDict):
    """How much of the sources a model did not read."""

    cut_sources: int
    lost_characters: int


def unread(entry: Entry) -> Unread:
    """How many sources a model read only in part, and how many of their characters its tokeniser lost."""
    outputs = [output for output in entry.outputs[0] if isinstance(output, Completion)]
    return Unread(
        cut_sources=sum(output.source_cut for output in outputs),
        lost_characters=sum(output.lost_characters for output in outputs),
    )


def row_notes(measured: Measurements) -> list[str]:
    """Notes on rows that were trained on, and on rows that share a source."""
    size = len(measured.examples)
    notes = []
    for entry in measured.entries:
        if seen := seen_in_training(entry, measured.examples):
            notes.append(f"{entry.name} was trained on {seen} of these {size} sources, so its scores are inflated.")
        if any(run.picker and run.picker.reads_references for run in entry.runs):
            notes.append(
                f"The pick of {entry.name} was given the references. If it reads them, its scores are an upper bound."
            )
    if any(metric.needs_references for metric in measured.metrics):
        notes += _repeated_sources(measured.examples)
    return notes


def unread_notes(measured: Measurements) -> list[str]:
    """Notes on sources that a model read only in part, and on characters that its tokeniser lost."""
    size = len(measured.examples)
    notes = []
    for entry in measured.entries:
        missed = unread(entry)
        if cut := missed["cut_sources"]:
            notes.append(f"{entry.name} read only the start of {cut} of {size} sources; see --max-source-tokens.")
        if lost := missed["lost_characters"]:
            notes.append(f"{entry.name} could not read {lost} characters of the sources, which its vocabulary lacks.")
    return notes


def _repeated_sources(examples: Sequence[Example]) -> list[str]:
    """A note where rows look like one row for each reference of a source."""
    sources = source_numbers(examples)
    distinct = len(set(zip(sources, (row.references for row in examples), strict=True)))
    if distinct <= sources.max() + 1:
        return []
    return [
        f"These {len(examples)} rows have only {sources.max() + 1} sources. Each row is scored against its own "
        "references; for multi-reference scores, join the rows of a source into one with all of its references."
    ]
