"""Flags for surface habits: collapse onto one wording, and a case, tokenisation or layout that another system lacks."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean
from string import punctuation

from rlnlg.data.example import Example
from rlnlg.data.layout import without_breaks_in_sentences
from rlnlg.data.words import words
from rlnlg.rewards.guard import Flag

Habit = tuple[str, tuple[str, ...]]
"""What a text does, such as "begin with", and the words."""

FEWEST_OUTPUTS = 20
HABIT_MARGIN = 0.5
"""How far the share of outputs that have a habit may be from the share of references that do."""
NEW_HABIT_MARGIN = 0.15
"""A habit that the first system has too is held against another only if it is this much stronger."""
LINE_BREAK_MARGIN = 0.05
"""How far two systems' shares of outputs with a line break in a sentence may differ. A few can move `rougeLsum`."""
STYLES: dict[str, tuple[str, str, Callable[[str], object]]] = {
    "case": ("lower-cased", "cased", str.islower),
    "tokenisation": ("tokenised", "untokenised", re.compile(r"\w [.,](?!\S)").search),
}


def habit_shares(texts: Sequence[str]) -> dict[Habit, float]:
    """The share of the texts that begin with, end with or contain each word, or begin or end with two."""
    counts: Counter[Habit] = Counter()
    for text in texts:
        tokens = tuple(words(text))
        if not tokens:
            continue
        habits: set[Habit] = {("contain", (word,)) for word in tokens}
        for length in (1, 2):
            habits |= {("begin with", tokens[:length]), ("end with", tokens[-length:])}
        counts.update(habits)
    return {habit: count / len(texts) for habit, count in counts.items()}


def pattern_flags(
    outputs: Sequence[str], norms: Sequence[str], first: Sequence[str], norm_name: str
) -> list[tuple[Flag, bool]]:
    """Flags the habit that the outputs most overuse and the word that they most avoid, each with whether it is new.

    `norms` are the references or, without any, the first system's outputs.
    """
    if len(outputs) < FEWEST_OUTPUTS:
        return []
    shares = habit_shares(outputs)
    usual = habit_shares(norms)
    before = habit_shares(first)
    words_in_use = [habit for habit in usual if habit[0] == "contain"]
    flags = []
    for sign, habits in ((1, shares), (-1, words_in_use)):  # overused, then avoided
        excess = {habit: sign * (shares.get(habit, 0) - usual.get(habit, 0)) for habit in habits}
        growth = {habit: sign * (shares.get(habit, 0) - before.get(habit, 0)) for habit in habits}
        if strong := sorted(habit for habit in habits if excess[habit] >= HABIT_MARGIN):
            habit = max(strong, key=lambda habit: (growth[habit] >= NEW_HABIT_MARGIN, excess[habit]))
            wording = " ".join(_as_written(word, [*outputs, *norms]) for word in habit[1])
            message = (
                f'{shares.get(habit, 0):.0%} of outputs {habit[0]} "{wording}", '
                f"against {usual.get(habit, 0):.0%} of {norm_name}"
            )
            flags.append((Flag(kind="pattern", message=message), growth[habit] >= NEW_HABIT_MARGIN))
    return flags


def _as_written(word: str, texts: Sequence[str]) -> str:
    """A word in the case and spelling that it first has in the texts."""
    marks = punctuation.replace("#", "")
    for text in texts:
        for token in text.split():
            if words(token) == [word]:
                return token.strip(marks)
    return word


def style_flags(outputs: Sequence[str], first: Sequence[str], first_name: str) -> list[Flag]:
    """Flags outputs that are mostly lower-cased, or tokenised, where the first system's are not, or the reverse."""
    flags = []
    for kind, (marked, plain, is_marked) in STYLES.items():
        in_outputs = sum(bool(is_marked(text)) for text in outputs)
        in_first = sum(bool(is_marked(text)) for text in first)
        gap = (in_outputs - in_first) / len(outputs)
        if abs(gap) > HABIT_MARGIN:
            style, first_style = (marked, plain) if gap > 0 else (plain, marked)
            flags.append(Flag(kind=kind, message=f"outputs are {style}, and those of {first_name} are {first_style}"))
    return flags


def line_break_flags(
    outputs: Sequence[str], first: Sequence[str], first_name: str, examples: Sequence[Example]
) -> list[Flag]:
    """Flags outputs that break lines within sentences more often than the first system's do, or less often."""
    own, other = (
        fmean(without_breaks_in_sentences(text, row.source) != text for text, row in zip(texts, examples, strict=True))
        for texts in (outputs, first)
    )
    message = f"{own:.0%} of outputs have a line break within a sentence, against {other:.0%} of those of {first_name}"
    return [Flag(kind="line-breaks", message=message)] if abs(own - other) > LINE_BREAK_MARGIN else []
