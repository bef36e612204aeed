"""Baselines that need no model: copy, lead-3, the extractive oracle, and names."""

from collections.abc import Callable, Sequence

from rlnlg.config import TASKS, Generation
from rlnlg.data.documents import Rules, read_document
from rlnlg.data.example import Example
from rlnlg.data.layout import document_sentences
from rlnlg.data.references import has_sources
from rlnlg.data.referring import Mention
from rlnlg.metrics.oracle import oracle_extracts

SUMMARY_RATIO = 4
"""With no task named, sources this many times as long as their references are taken to be summarised."""


def _copy(examples: Sequence[Example], settings: Generation) -> list[str]:
    return [example.source for example in examples]


def _lead_3(examples: Sequence[Example], settings: Generation) -> list[str]:
    if settings.task == "extract":  # refuses a document that cannot be split
        return ["\n".join(read_document(example.source, Rules.of(settings)).sentences[:3]) for example in examples]
    return ["\n".join(document_sentences(example.source, settings.sentence_breaks, 3)) for example in examples]


def _oracle(examples: Sequence[Example], settings: Generation) -> list[str]:
    pairs = zip(examples, oracle_extracts(examples, settings), strict=True)
    return [read_document(example.source, Rules.of(settings)).text(chosen) for example, chosen in pairs]


def _names(examples: Sequence[Example], settings: Generation) -> list[str]:
    return [Mention.read(example.source).name for example in examples]


BASELINES: dict[str, Callable[[Sequence[Example], Generation], list[str]]] = {
    "copy": _copy,
    "lead-3": _lead_3,
    "oracle": _oracle,
    "names": _names,
}


def baselines_for(task: str, examples: Sequence[Example]) -> list[str]:
    """The names of a task's baselines, the trivial one first. The oracle joins only where there are references."""
    if not has_sources(examples):
        return []
    has_references = all(row.references for row in examples)
    if task == "text-to-text" and has_references:
        source_length = sum(len(row.source) for row in examples)
        reference_length = sum(len(row.references[0]) for row in examples)
        if source_length > SUMMARY_RATIO * reference_length:
            task = "summarize"
    return [name for name in TASKS[task].baselines if name != "oracle" or has_references]
