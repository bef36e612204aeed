"""Slot errors and entity coverage: whether an output says all of its record and nothing else, with no references."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rlnlg.data.masking import UNQUOTED_VALUES
from rlnlg.data.records import Record, read_record
from rlnlg.data.sentences import split_sentences
from rlnlg.errors import UserError
from rlnlg.metrics import restaurants
from rlnlg.metrics.counting import RatioMetric
from rlnlg.metrics.mentions import Text, numbers, plain
from rlnlg.metrics.metric import Array


class SlotErrors(NamedTuple):
    """The slots that an output leaves out, adds or gets wrong, and how many slots its record has."""

    missing: list[str]
    added: list[str]
    wrong: list[str]
    slots: int


class _SlotGroups(NamedTuple):
    """A record's slots, grouped by how an output is checked against them."""

    categorical: dict[str, set[str]]
    """The slots that are recognised by their usual phrases, each with its values."""
    quoted: dict[str, str]
    """The values that must be mentioned, each with its slot."""
    unjudged: set[str]
    """The slots whose usual phrases are never an error."""


def record_of(source: str, metric: str) -> Record:
    """The source's record. Refuses, in the metric's name, a source that is not one."""
    if (record := read_record(source)) is None:
        raise UserError(f"{metric} needs triples, slots, an infobox or a graph, and a source is {source[:60]!r}")
    return record


def slot_errors(output: str, record: Record) -> SlotErrors:
    """Finds an output's slot errors. A categorical slot is read by its usual phrases; other values must be quoted."""
    text = Text(output)
    categorical, quoted, unjudged = _group_slots(record)
    missing = [slot for value, slot in quoted.items() if not text.mentions(value)]
    errors = SlotErrors(missing, added=[], wrong=[], slots=len(categorical) + len(quoted))
    allowed_numbers = {0.0}
    for fact in record.facts:
        allowed_numbers.update(*map(numbers, fact))
    if record.kind == "slots" and (categorical or unjudged & {"near", *restaurants.PHRASES}):
        allowed_numbers |= restaurants.NUMBERS
        rest = _in_sentences(output)
        for value in sorted(quoted, key=len, reverse=True):
            rest = rest.replace(_in_sentences(re.sub("(?i)^the ", "", value)), " _ ")
        for slot, stated in restaurants.stated_values(rest).items():
            extra = set() if slot in unjudged else stated - categorical.get(slot, set()) - {"restaurant"}
            is_unstated = slot in categorical and not stated & categorical[slot]
            if is_unstated and extra:
                errors.wrong.append(slot)
            elif is_unstated:
                errors.missing.append(slot)
            elif extra:
                errors.added.append(slot)
        if "near" not in unjudged and any(plain(name) in rest for name in restaurants.NEAR_A_NAME.findall(output)):
            errors.added.append("near")
    in_digits = numbers(" ".join(re.findall(r"[\d.,]+", output)))
    errors.added.extend(f"{number:g}" for number in sorted(in_digits - allowed_numbers))
    return errors


def _in_sentences(text: str) -> str:
    """The plain text between spaces, with a full stop as a word between its sentences."""
    return f" {' . '.join(map(plain, split_sentences(' '.join(text.split()))))} "


def _group_slots(record: Record) -> _SlotGroups:
    """Sorts a record's slots by how each is checked.

    A slot that is given several values is said by any of them, as in the cleaned E2E set they may contradict.
    """
    categorical: dict[str, set[str]] = {}
    quoted: dict[str, str] = {}
    unjudged = {"eat type" if record.act else "good for meal"}
    for subject, relation, value in record.facts:
        slot = restaurants.SAME_SLOT.get(relation, relation)
        values = {restaurants.SAME_VALUE.get(part, part) for part in plain(value).split(" or ")}
        if record.kind == "slots" and values <= restaurants.PHRASES.get(slot, {}).keys():
            categorical.setdefault(slot, set()).update(values)
            continue
        unjudged.add(slot)
        for name, role in ((subject, "subject"), (value, relation)):
            if plain(name) not in UNQUOTED_VALUES and (role, name) != ("type", "restaurant"):
                quoted.setdefault(name, role)
    return _SlotGroups(categorical, quoted, unjudged)


@dataclass(frozen=True)
class SlotError(RatioMetric):
    """The slot error rate. Statistics: errors of the chosen kinds, and slots."""

    needs_sources = True
    name: str
    kinds: tuple[str, ...]
    needs_references = False
    higher_is_better = False
    english_only = True

    def score(self, totals: Array) -> Array:
        return self.scale * totals[..., 0] / np.maximum(totals[..., 1], 1)  # a record of no slots can have additions

    def _measure(self, output: str, source: str, references: tuple[str, ...]) -> Sequence[float]:
        errors = slot_errors(output, record_of(source, self.name))
        return sum(len(getattr(errors, kind)) for kind in self.kinds), errors.slots

    def _settings(self) -> str:
        return f"errors:{'+'.join(self.kinds)}|phrases:2"


@dataclass(frozen=True)
class EntityCoverage(RatioMetric):
    """The share of the records' entities that the outputs mention.

    Statistics: the record's distinct entities that the output mentions, and all of them.
    """

    needs_sources = True
    name: str
    needs_references = False

    def _measure(self, output: str, source: str, references: tuple[str, ...]) -> Sequence[float]:
        text = Text(output)
        record = record_of(source, self.name)
        names = record.entities
        if record.kind == "graph":  # its concepts are often not said, as with amr-unknown and person
            constants = [value for head, _, value in record.facts if head == "name" or value[:1].isdigit()]
            names = list(dict.fromkeys(constants))
        entities = [name for name in names if plain(name) not in UNQUOTED_VALUES]
        return sum(map(text.mentions, entities)), len(entities)

    def _settings(self) -> str:
        return "mentions:2"
