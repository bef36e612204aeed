"""Text plans (Moryossef et al., 2019): the order of a record's triples, their directions, and where sentences begin."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from rlnlg.data.example import Example
from rlnlg.data.records import Fact, entity_name, read_record, relation_name
from rlnlg.data.sentences import split_sentences
from rlnlg.errors import UserError
from rlnlg.metrics.mentions import Text, plain

COLUMN = "plan"
MOST_TRIPLES = 200

Written = list[list[tuple[str, str, str]]]
"""Each sentence's triples, with the entity to be named first in front."""
_WRITTEN = TypeAdapter(Written)


class Move(NamedTuple):
    """One step of a plan: which triple is said next, and how."""

    fact: int
    """The triple's index in its record."""
    backward: bool
    """Whether the value is named before the subject."""
    starts_sentence: bool
    """Whether a sentence begins here."""


Plan = tuple[Move, ...]


def triples_of(example: Example) -> tuple[Fact, ...]:
    """The triples of an example's source. A source that is not triples, or has too many, is refused."""
    record = read_record(example.source)
    if record is None or record.kind != "triples":
        raise UserError(f'plan: the source of example "{example.id}" is not triples, a line each')
    if len(record.facts) > MOST_TRIPLES:
        raise UserError(f'plan: example "{example.id}" has {len(record.facts)} triples, and can have {MOST_TRIPLES}')
    return record.facts


def _turned(fact: Fact, backward: bool) -> Fact:
    return Fact(*fact[::-1]) if backward else fact


def next_moves(facts: Sequence[Fact], plan: Plan) -> Iterator[Move]:
    """The moves that can extend a partial plan.

    A triple begins a sentence, or goes on from an entity that its sentence has, so that each sentence is a tree.
    """
    used = {move.fact for move in plan}
    sentence_start = max((place for place, move in enumerate(plan) if move.starts_sentence), default=0)
    named = _entities(facts[move.fact] for move in plan[sentence_start:])
    for index, fact in enumerate(facts):
        if index in used:
            continue
        for backward in (False, True):
            yield Move(index, backward, starts_sentence=True)
            first_entity = fact.value if backward else fact.subject
            if first_entity in named:
                yield Move(index, backward, starts_sentence=False)


def _entities(facts: Iterable[Fact]) -> set[str]:
    return {name for fact in facts for name in (fact.subject, fact.value)}


def _sentences(plan: Plan) -> list[list[Move]]:
    sentences: list[list[Move]] = []
    for move in plan:
        if move.starts_sentence:
            sentences.append([])
        sentences[-1].append(move)
    return sentences


def written(facts: Sequence[Fact], plan: Plan) -> list[list[list[str]]]:
    """A plan as users read and give it: each sentence's triples, with the entity to be named first in front."""

    def triple(move: Move) -> list[str]:
        return list(_turned(facts[move.fact], move.backward))

    return [list(map(triple, moves)) for moves in _sentences(plan)]


def sentence_sources(facts: Sequence[Fact], plan: Plan) -> list[str]:
    """What the realiser reads for each sentence: triples, with `-of` on the relation of one that is turned round."""

    def line(move: Move) -> str:
        first, relation, second = _turned(facts[move.fact], move.backward)
        if move.backward:
            relation += "-of"
        return f"{first.replace('|', '/')} | {relation} | {second}"

    return ["\n".join(map(line, moves)) for moves in _sentences(plan)]


def given_plan(example: Example) -> Plan | None:
    """The plan that an example's row gives, as a list or as JSON, if it gives one."""
    given: Any = example.columns.get(COLUMN)
    if given is None or given == "":
        return None
    fault = f'the {COLUMN} of example "{example.id}"'
    try:
        sentences = _WRITTEN.validate_json(given) if isinstance(given, str) else _WRITTEN.validate_python(given)
    except ValidationError:
        raise UserError(f"{fault} must be a list of sentences, each a list of [entity, relation, entity]") from None
    unused = dict(enumerate(triples_of(example)))
    plan = []
    for sentence in sentences:
        for place, (first, relation, second) in enumerate(sentence):
            wanted = Fact(entity_name(first), relation_name(relation), entity_name(second))
            move = _move_that_says(wanted, unused, starts_sentence=place == 0)
            if move is None:
                raise UserError(f"{fault} has {' | '.join(wanted)}, which its source lacks or has less often")
            plan.append(move)
            del unused[move.fact]
    if unused:
        left_out = next(iter(unused.values()))
        raise UserError(f"{fault} leaves out {' | '.join(left_out)}")
    return tuple(plan)


def _move_that_says(wanted: Fact, unused: Mapping[int, Fact], starts_sentence: bool) -> Move | None:
    """The move of an unused triple that reads as the wanted one: forwards if there is one, or else backwards."""
    for backward in (False, True):
        for index, fact in unused.items():
            if _turned(fact, backward) == wanted:
                return Move(index, backward, starts_sentence)
    return None


class _SaidTriple(NamedTuple):
    """Where a text says a triple. These sort into the order of the text."""

    sentence: int
    word: int  # where in that sentence the later of its entities is
    fact: int
    backward: bool
    names_both: bool  # whether that sentence names both of its entities


def followed_plan(facts: Sequence[Fact], reference: str) -> tuple[Plan, list[str | None]] | None:
    """The plan that a reference follows, and its sentences, with None for any that omits an entity of its triples.

    A triple is said where the later of its entities first appears. There is no plan if an entity never does, or if a
    sentence says no triple.
    """
    sentences = split_sentences(reference)
    names = _entities(facts)
    places = [_name_places(sentence, names) for sentence in sentences]
    first_sentence: dict[str, int] = {}
    for number, named in enumerate(places):
        for name in named:
            first_sentence.setdefault(name, number)
    if len(first_sentence) < len(names):
        return None

    said = []
    for index, (subject, _, value) in enumerate(facts):
        number = max(first_sentence[subject], first_sentence[value])
        # An entity that this sentence does not name is taken to be a pronoun, which comes first.
        subject_place = places[number].get(subject, -1)
        value_place = places[number].get(value, -1)
        earlier, later = sorted((subject_place, value_place))
        said.append(_SaidTriple(number, later, index, backward=value_place < subject_place, names_both=earlier >= 0))
    if len({triple.sentence for triple in said}) < len(sentences):
        return None

    plan = []
    previous_sentence = None
    for triple in sorted(said):
        plan.append(Move(triple.fact, triple.backward, starts_sentence=triple.sentence != previous_sentence))
        previous_sentence = triple.sentence
    incomplete = {triple.sentence for triple in said if not triple.names_both}
    return tuple(plan), [None if number in incomplete else text for number, text in enumerate(sentences)]


def _name_places(sentence: str, names: Iterable[str]) -> dict[str, int]:
    """For each of the names that the sentence mentions, how many words come before its first mention."""
    whole, spelt = Text(sentence), {name: f" {plain(name)} " for name in names}
    places = {}
    for name, spelling in spelt.items():
        rest = whole.plain
        for longer in (other for other in spelt.values() if spelling in other and other != spelling):
            rest = rest.replace(longer, " x" * len(longer.split()) + " ")  # "Aarhus Airport" does not mention Aarhus
        places[name] = (whole if rest == whole.plain else Text(rest)).place(name)
    return {name: place for name, place in places.items() if place is not None}
