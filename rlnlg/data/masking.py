"""Delexicalisation: replacing a record's values with placeholders, in the record and its text, and restoring them."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

from rlnlg.data.records import Record

UNQUOTED_VALUES = ("yes", "no", "true", "false", "any", "none", "")
"""Values that a text expresses without quoting them."""
_WORD_PART = r"[^\W\u3040-\u30ff\u4e00-\u9fff\uac00-\ud7af]"
"""A letter that would make a value part of a longer word. In Chinese, Japanese and Korean, no space follows a name."""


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
        """Replaces each value with its placeholder: whole words only, as they are written, the longest first."""
        return _replaced(text, self.placeholders, rf"(?<!{_WORD_PART})(?:{{}})(?!{_WORD_PART})")

    def restore(self, text: str) -> str:
        """Replaces each placeholder with its value, even in lower case, as a model of lower-cased text writes it."""
        values = {placeholder: value for value, placeholder in self.placeholders.items()}
        lower_cased = {placeholder.lower(): value for placeholder, value in values.items()}
        return _replaced(text, lower_cased | values, r"(?:{})(?!\d)")


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _replaced(text: str, table: Mapping[str, str], pattern: str) -> str:
    choices = "|".join(map(re.escape, sorted(table, key=len, reverse=True)))
    return re.sub(pattern.format(choices), lambda match: table[match[0]], text) if table else text
