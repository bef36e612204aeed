"""Rows for referring expression generation. A source is a text with one mention marked, as [[Ada_Lovelace]]."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

from rlnlg.data.example import Example
from rlnlg.data.records import entity_name
from rlnlg.errors import UserError

COLUMN = "annotations"
SAME = "SAME_ENTITY"
"""What a model reads for the marked entity's other mentions."""
_TAG = re.compile(r"((?:AGENT|PATIENT|BRIDGE)-\d+)")


class Mention(NamedTuple):
    """One mention of an entity, with the text before and after it."""

    before: str
    entity: str
    after: str

    @classmethod
    def read(cls, source: str) -> Self:
        """Parses a source with one marked mention."""
        before, _, rest = source.partition("[[")
        entity, closed, after = rest.partition("]]")
        if not (closed and entity.strip()):
            raise UserError(f"a source to refer from marks one entity, as [[Ada_Lovelace]], and one is {source[:60]!r}")
        return cls(before.strip(), entity.strip(), after.strip())

    @classmethod
    def each(cls, gaps: Sequence[str], entities: Sequence[str]) -> Iterator[Self]:
        """Every mention in the text that is these gaps with the entities between them.

        An entity is written as one word.
        """
        words = ["_".join(entity_name(entity).split()) for entity in entities]
        pieces = [gaps[0]]
        for word, gap in zip(words, gaps[1:], strict=True):
            pieces += [word, gap]
        pieces = [re.sub(r"\[\[+|\]\]+", "", piece) for piece in pieces]
        for place in range(1, len(pieces), 2):
            yield cls("".join(pieces[:place]).strip(), pieces[place], "".join(pieces[place + 1 :]).strip())

    @property
    def name(self) -> str:
        return entity_name(self.entity)

    def text(self) -> str:
        """The mention as a source, which `read` parses."""
        return f"{self.before} [[{self.entity}]] {self.after}".strip()

    def shown(self) -> str:
        """The mention as a model's input, with the entity's other mentions replaced by `SAME`."""
        entity = re.compile(rf"(?<!\w){re.escape(self.entity)}(?!\w)")
        return f"{entity.sub(SAME, self.before)} [[ {self.name} ]] {entity.sub(SAME, self.after)}".strip()


def mention_rows(example: Example) -> Iterator[Example]:
    """A row for each referring expression of an enriched WebNLG row (Castro Ferreira et al., 2018).

    A row with no annotations is checked and kept as it is.
    """
    if (annotations := example.columns.get(COLUMN)) is None:
        Mention.read(example.source)
        yield example
        return
    columns = {name: value for name, value in example.columns.items() if not isinstance(value, list | dict)}
    try:
        expressions = [pair for annotation in annotations for pair in _expressions(annotation)]
    except KeyError, TypeError:
        raise UserError(f'each of the "{COLUMN}" needs a template, and referring_expressions') from None
    for number, (mention, text) in enumerate(expressions, 1):
        others = columns | {"entity": mention.name}
        yield Example(f"{example.id}/{number}", mention.text(), (text,), others, origin=example.origin)


def _expressions(annotation: Mapping[str, Any]) -> Iterator[tuple[Mention, str]]:
    """Each mention in a template, with its expression. There are none if their tags do not match."""
    pieces = _TAG.split(annotation["template"].replace(" @ ", " "))
    gaps, tags = pieces[::2], pieces[1::2]
    expressions = annotation["referring_expressions"]
    if tags != [expression["tag"] for expression in expressions]:
        return
    mentions = Mention.each(gaps, [expression["entity"] for expression in expressions])
    for mention, expression in zip(mentions, expressions, strict=True):
        if mention.entity and expression["text"].strip():
            yield mention, re.sub(r" (?=[,.;:)]|'s\b)|(?<=\() ", "", expression["text"].strip())
