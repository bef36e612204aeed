"""Judging whether a system's text is degenerate, for both a comparison's flags and the choice of `best`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import filterfalse, pairwise
from typing import NamedTuple

import numpy as np

from rlnlg.config.tasks import Tolerance
from rlnlg.data.completion import is_cut_off
from rlnlg.data.example import Example
from rlnlg.data.references import has_sources
from rlnlg.data.words import repeated_trigrams, words
from rlnlg.evaluation.measurements import one_reference_each
from rlnlg.evaluation.scoring import Outputs, in_parts
from rlnlg.metrics.counting import ratio
from rlnlg.metrics.metric import Array
from rlnlg.rewards.guard import Flag

Diagnostics = dict[str, float]
"""Statistics of a system's text. `words` is a mean for an output, and the rest are percentages."""

MOST_EMPTY = 2.0
COMMONEST_WORD_MARGIN = 5.0
MILD = ("words", "commonest_word")
"""Statistics that a sound starting model may have too much of. They bar a checkpoint only where they have grown."""
NOTABLY = 1.1
"""A fault that the first system has too is held against another only if it is this many times as large."""


def _count(outputs: Outputs, examples: Sequence[Example]) -> Array:
    """Each system's sums over the examples, in the order that `diagnose` unpacks."""
    rows = []
    for example, *texts in zip(examples, *outputs, strict=True):
        source = words(example.source)
        source_bigrams = set(pairwise(source))
        for text in texts:
            written = words(text)
            commonest = max(Counter(written).values(), default=1) - 1
            novel = len(list(filterfalse(source_bigrams.__contains__, pairwise(written))))
            counts = len(written), *repeated_trigrams(written), commonest, novel, max(len(written) - 1, 0)
            rows.append((*counts, written == source, not written, is_cut_off(text)))
    return np.reshape(rows, (len(examples), len(outputs), -1)).sum(0)


def diagnose(outputs: Outputs, examples: Sequence[Example]) -> list[Diagnostics]:
    """The statistics of each system's outputs."""
    counts = np.sum(in_parts(_count, outputs, examples), axis=0)
    length, repeats, trigrams, commonest, novel, bigrams, copies, empty, cut_off = counts.T
    size = np.full(len(outputs), len(examples))
    sources = [example.source for example in examples]
    duplicates = np.array([len(set(zip(texts, sources, strict=True))) - len(set(texts)) for texts in outputs])
    shares = {
        "repeated_trigrams": (repeats, trigrams),
        "commonest_word": (commonest, length),
        "novel_bigrams": (novel, bigrams),
        "copies": (copies, size),
        "duplicates": (duplicates, size),
        "empty": (empty, size),
        "cut_off": (cut_off, size),
    }
    if not has_sources(examples):
        del shares["novel_bigrams"], shares["copies"]
    columns = {"words": length / size, **{name: 100 * ratio(*share) for name, share in shares.items()}}
    return [{name: float(values[row]) for name, values in columns.items()} for row in range(len(outputs))]


class Fault(NamedTuple):
    """A statistic that is past its limit."""

    statistic: str
    flag: Flag
    is_new: bool
    """Whether the first system lacks the fault, or has notably less of it."""


def faults(
    system: Diagnostics, usual: Diagnostics, first: Diagnostics, tolerance: Tolerance, has_references: bool
) -> list[Fault]:
    """The ways in which a system's text is degenerate.

    `usual` describes the references or, without any, the sources. Length is then measured against the first system.
    """
    data = "the references" if has_references else "the sources"
    past_limit = []
    for kind, key, limit, what in (
        ("repetition", "repeated_trigrams", 2 * usual["repeated_trigrams"] + tolerance.repetition, "trigrams repeat"),
        ("repetition", "commonest_word", 2 * usual["commonest_word"] + COMMONEST_WORD_MARGIN, "words repeat one word"),
        ("duplicates", "duplicates", usual["duplicates"] + tolerance.duplicates, "outputs equal another source's"),
        ("empty", "empty", usual["empty"] + MOST_EMPTY, "outputs are empty"),
        ("length", "cut_off", tolerance.cut_off, "outputs are cut off"),
    ):
        if system[key] > limit:
            message = f"{system[key]:.1f}% of {what}"
            if key != "cut_off":
                message += f", against {usual[key]:.1f}% in {data}"
            is_new = first[key] <= limit or system[key] > NOTABLY * first[key]
            past_limit.append(Fault(key, Flag(kind=kind, message=message), is_new))

    low, high = tolerance.length
    norm = max((usual if has_references else first)["words"], 1e-9)
    times, before = system["words"] / norm, first["words"] / norm
    if not low <= times <= high:
        message = f"outputs are {times:.2f} times as long as {data if has_references else 'those of the first system'}"
        is_worse = times > NOTABLY * before if times > high else times < before / NOTABLY
        past_limit.append(Fault("words", Flag(kind="length", message=message), low <= before <= high or is_worse))
    return past_limit


def judge_checkpoint(
    outputs: Sequence[str], examples: Sequence[Example], tolerance: Tolerance, best: Mapping[str, float] | None
) -> tuple[list[Flag], dict[str, float]]:
    """The faults that bar a checkpoint from being `best`, and its MILD statistics. `best` has the best's so far."""
    references = one_reference_each(examples)
    usual, system = diagnose([references or [example.source for example in examples], outputs], examples)

    def is_held_against_it(statistic: str) -> bool:
        return statistic not in MILD or (best is not None and system[statistic] > best.get(statistic, 0))

    past_limit = faults(system, usual, system, tolerance, bool(references))
    flags = [fault.flag for fault in past_limit if is_held_against_it(fault.statistic)]
    return flags, {statistic: system[statistic] for statistic in MILD}
