"""Delexicalisation: replacing a record's values with placeholders, in the record and its text, and restoring them."""

import calendar
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from typing import Self

from rlnlg.data.records import ISO_DATE, Record

UNQUOTED_VALUES = ("yes", "no", "true", "false", "any", "none", "")
"""Values that a text expresses without quoting them."""
_WORD_PART = r"[^\W\u3040-\u30ff\u4e00-\u9fff\uac00-\ud7af]"
"""A letter that would make a value part of a longer word. In Chinese, Japanese and Korean, no space follows a name."""
_WORD_START = re.compile(rf"(?<!{_WORD_PART})(?!(?<=\d[.,])\d)")
_WORD_END = re.compile(rf"(?!{_WORD_PART}|(?<=\d)[.,]\d)")


@dataclass(frozen=True)
class Mask:
    """The placeholders that stand for one record's values."""

    placeholders: Mapping[str, str]
    """Each value's placeholder."""

    @classmethod
    def of(cls, record: Record, slots: Collection[str]) -> Self:
        """The mask for the values of these slots. `all` takes every slot's or field's value, and every entity."""
        wanted = set(map(_letters, slots))
        linearised = record.linearised()
        placeholders: dict[str, str] = {}
        facts = record.facts if record.kind != "graph" else ()
        for subject, relation, value in facts:
            if "all" not in wanted and _letters(relation) not in wanted:
                continue
            stem = "ENTITY" if subject else _letters(relation).upper()
            for name in (subject, value) if "all" in wanted else (value,):
                if name.lower() in UNQUOTED_VALUES or name in placeholders:
                    continue
                number = 1
                while f"{stem}_{number}" in linearised or f"{stem}_{number}" in placeholders.values():
                    number += 1
                placeholders[name] = f"{stem}_{number}"
        return cls(placeholders)

    def hide(self, text: str) -> str:
        """Replaces each value with its placeholder: whole words only, in any case or spelling, the longest first.

        A value that stayed in a reference would teach the model to guess at what it cannot see.
        """
        folded = _folded(text)
        for spelling, placeholder in self._spellings:
            start = folded.find(spelling)
            while start >= 0:
                end = start + len(spelling)
                if _WORD_START.match(folded, start) and _WORD_END.match(folded, end):
                    text = text[:start] + placeholder + text[end:]
                    folded = folded[:start] + "\0" * len(placeholder) + folded[end:]
                start = folded.find(spelling, start + 1)
        return text

    @cached_property
    def _spellings(self) -> list[tuple[str, str]]:
        """Each way to write a value, with its placeholder. A short form that two values share is left out."""
        owners: dict[str, set[str]] = {}
        for value, placeholder in self.placeholders.items():
            for spelling in _other_spellings(value):
                owners.setdefault(_folded(spelling), set()).add(placeholder)
        spellings = {spelling: min(found) for spelling, found in owners.items() if len(found) == 1}
        spellings |= {_folded(value): placeholder for value, placeholder in self.placeholders.items()}
        return sorted(spellings.items(), key=lambda pair: -len(pair[0]))

    def restore(self, text: str) -> str:
        """Replaces each placeholder with its value, even in lower case, as a model of lower-cased text writes it."""
        values = {placeholder: value for value, placeholder in self.placeholders.items()}
        values |= {placeholder.lower(): value for placeholder, value in values.items()}
        choices = "|".join(map(re.escape, sorted(values, key=len, reverse=True)))
        return re.sub(rf"(?:{choices})(?!\d)", lambda match: values[match[0]], text) if values else text


def _other_spellings(value: str) -> Iterator[str]:
    """How English prose writes a date, a number with any unit, or a name with a qualifier."""
    if date := ISO_DATE.fullmatch(value):
        year, month = date[1], calendar.month_name[int(date[2])]
        for day, comma in product([f"{int(date[3])}{end}" for end in ("", "st", "nd", "rd", "th")], ("", ",")):
            yield from (f"{start}{comma} {year}" for start in (f"{month} {day}", f"{day} {month}", f"{day} of {month}"))
    elif amount := re.fullmatch(r"(-?\d{1,15})(\.\d+)?(?: ?\((\D+)\))?", value):
        wholes, fraction = (amount[1], f"{int(amount[1]):,}"), amount[2] or ""
        fractions = (fraction, fraction.rstrip("0").rstrip("."))
        yield from map("".join, product(wholes, fractions, ("", f" {amount[3]}") if amount[3] else ("",)))
    elif name := re.fullmatch(r"([^,(]{4,}?)(?:, .*| \(.*\)| language)", value):
        yield name[1]


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _folded(text: str) -> str:
    """The text in lower case and without accents, with each character in its place."""
    return text.lower() if text.isascii() else "".join(map(_bare_letter, text))


@cache
def _bare_letter(character: str) -> str:
    first = unicodedata.normalize("NFD", character.lower())[0]
    return first if first.isascii() else character.lower()[0]
