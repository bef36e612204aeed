"""Triples, meaning representations, dialogue acts, infoboxes and AMR graphs, read from their text into one form."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from rlnlg.data.amr import read_amr
from rlnlg.data.cells import as_python
from rlnlg.data.graphs import Edge, Graph
from rlnlg.errors import UserError

ISO_DATE = re.compile(r"(\d{4})-(0[1-9]|1[0-2])-(\d\d)")
_SLOT = r"([\w -]++)\[((?:[^\[\]]|\[[^\[\]]*+\])*+)\]"
_ACT_SLOT = re.compile(r"""([^=;]*+)(?:=\s*+('[^=]*?'\s*+(?=;|$)|"[^"]*+"\s*+(?=;|$)|[^;]*+))?(?:;|$)""")
_SLOTS = re.compile(rf"(?:{_SLOT}\s*+(?:,|$))+")
_COMMA_BETWEEN_SLOTS = re.compile(r"""(?<=['"]),(?= ?\w+=)""")
_COMMENTED_GRAPH = re.compile(r"(?:#.*\n\s*+)*+(\(\s*[^\s()/]+\s*/(?s:.*))")


class Fact(NamedTuple):
    """A triple, or a slot or field with its value."""

    subject: str
    """The triple's subject. It is empty for a slot or a field."""
    relation: str
    value: str
    """The triple's object, or the slot's value. It is empty for a slot that is only asked about."""


@dataclass(frozen=True)
class Record:
    """The structured source of a data-to-text row, as facts, whichever notation it was written in."""

    kind: Literal["triples", "slots", "infobox", "graph"]
    facts: tuple[Fact, ...]
    act: str = ""
    tree: str = ""
    """An AMR graph's depth-first linearisation, without its variables."""
    graph: Graph | None = None

    @property
    def entities(self) -> list[str]:
        """The distinct subjects and values, in order."""
        return list(dict.fromkeys(name for fact in self.facts for name in (fact.subject, fact.value) if name))

    def renamed(self, rename: Callable[[str], str]) -> Record:
        """A copy with `rename` applied to each subject and value."""
        facts = tuple(Fact(rename(subject), relation, rename(value)) for subject, relation, value in self.facts)
        return replace(self, facts=facts)

    def as_graph(self) -> Graph:
        """The record as a graph. Triples join their entities, and each slot or field hangs from one root."""
        if self.graph:
            return self.graph
        if self.kind == "triples":
            names = dict.fromkeys(name for fact in self.facts for name in (fact.subject, fact.value))
            numbers = {name: number for number, name in enumerate(names)}
            edges = tuple(Edge(numbers[subject], relation, numbers[value]) for subject, relation, value in self.facts)
            return Graph(tuple(names), edges)
        edges = tuple(Edge(0, fact.relation, number) for number, fact in enumerate(self.facts, 1))
        return Graph((self.act, *(fact.value for fact in self.facts)), edges)

    def linearised(self) -> str:
        """The record as a model's input, in plain words and separators that every usual vocabulary has."""
        if self.kind == "graph":
            return self.tree
        if self.kind == "triples":
            return " ; ".join(" | ".join(fact) for fact in self.facts)
        slots = [f"{fact.relation} : {fact.value or '?'}" for fact in self.facts]
        return " ; ".join([self.act, *slots] if self.act else slots)


@lru_cache(maxsize=2**15)
def read_record(source: str) -> Record | None:
    """Parses a source as a record. Returns None for text in none of the notations."""
    text = source.strip()
    if penman := _COMMENTED_GRAPH.match(text):  # a comment often holds the reference
        graph, tree = read_amr(penman[1])
        facts = tuple(Fact(graph.nodes[head], label, graph.nodes[tail]) for head, label, tail in graph.edges)
        return Record("graph", facts, tree=tree, graph=graph)
    lines = _fact_lines(text)
    if text and not lines:
        raise UserError("the record has no values")
    triples = [re.split(r"\s\|\s", line, maxsplit=2) for line in lines]
    if all(len(parts) == 3 for parts in triples):
        facts = tuple(Fact(entity_name(head), relation_name(label), entity_name(tail)) for head, label, tail in triples)
        return Record("triples", facts)
    act = re.fullmatch(r"\??(\w+)\((.*)\)", text)
    if _SLOTS.fullmatch(slots := act[2] if act else text):
        facts = tuple(Fact("", relation_name(slot), value.strip()) for slot, value in re.findall(_SLOT, slots))
        return Record("slots", facts, relation_name(act[1]) if act else "")
    if act:
        pairs = (pair for pair in _ACT_SLOT.findall(_COMMA_BETWEEN_SLOTS.sub(";", slots)) if "".join(pair).strip())
        facts = tuple(Fact("", relation_name(slot), _unquoted(value)) for slot, value in pairs)
        return Record("slots", facts, relation_name(act[1]))
    if all(re.match(r"[^:.!?]{1,60}: ", line) for line in lines):
        fields = (line.partition(": ") for line in lines)
        return Record("infobox", tuple(Fact("", relation_name(name), value.strip()) for name, _, value in fields))
    return None


def _fact_lines(text: str) -> list[str]:
    """The text with a fact on each line, where it is a JSON object, or one line of several triples or fields."""
    if text.startswith("{"):
        with suppress(ValueError, RecursionError):
            return list(field_lines(json.loads(text)))
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if len(lines) != 1:
        return lines
    if " | " not in text:
        # After a lower-case key, no key has a capital. So "title: Star Wars, Episode IV: ..." is one field.
        first = r"[^\W\dA-Z]" if text[0].islower() else r"\w"
        return re.split(rf"[,;] (?={first}[\w ]{{0,29}}: )", text)
    triples = text.split(" ; ")
    return triples if all(triple.count(" | ") == 2 for triple in triples) else lines


def field_lines(value: Any, name: str = "") -> Iterator[str]:
    """A line for each value within a mapping, after the keys that lead to it. Blank values are left out."""
    if isinstance(value, Mapping):
        for key, field in value.items():
            yield from field_lines(field, f"{name} {re.sub('[:.!?]', '', str(key))}")
    elif isinstance(as_python(value), list | tuple):
        for item in value:
            yield from field_lines(item, name)
    elif value is not None and str(value).strip():
        yield " ".join(f"{name}: {value}".split())


def entity_name(name: str) -> str:
    """An entity as words: no underscores, and no quote marks, language tag or type around a literal."""
    unquoted = re.sub(r'^"(.*)"(?:@\w+|\^\^\S+)?(?= ?\(.*\)$|$)', r"\1", name.strip())
    return " ".join(unquoted.replace("_", " ").split())


def relation_name(name: str) -> str:
    """A relation as lower-case words: "birth place" for birthPlace or birth_place."""
    return " ".join(re.sub(r"(?<=[a-z\d])(?=[A-Z])|_", " ", name).lower().split())


def _unquoted(value: str) -> str:
    value = value.strip()
    if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
        value = value[1:-1].strip()
    return value.replace("dont_care", "any")
