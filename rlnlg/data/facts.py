"""A source's facts, for FTSum (Cao et al., 2018): those in its row, or those read off a dependency parse."""

import json
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from rlnlg.data.example import Example
from rlnlg.errors import UserError
from rlnlg.storage.cache import cached

COLUMN = "facts"
PARSER = "en_core_web_sm"
LONGEST_PARSED = 20_000
"""Only this many characters of a source are parsed."""
SUBJECTS = {"nsubj", "nsubjpass", "csubj", "csubjpass"}
OBJECTS = {"dobj", "attr", "acomp"}
MERGED = {*SUBJECTS, "dobj", "amod", "nummod", "compound"}
VERB_MODIFIERS = {"aux", "auxpass", "neg", "prt"}
NOUN_MODIFIERS = {"amod", "nummod", "compound", "det", "poss", "case", "nmod", "quantmod"}


class ParsedWord(NamedTuple):
    """A word of a dependency parse, with the index of its head and its relation to that head."""

    text: str
    head: int
    relation: str


def facts_of(examples: Sequence[Example]) -> list[list[str]]:
    """Each example's facts: those of its `facts` column, or else those parsed from its source."""
    to_parse = [example.source[:LONGEST_PARSED] for example in examples if example.columns.get(COLUMN) is None]
    parsed = iter(_parsed_facts(to_parse) if to_parse else ())
    return [next(parsed) if example.columns.get(COLUMN) is None else _facts_in_row(example) for example in examples]


def _facts_in_row(example: Example) -> list[str]:
    """Reads the `facts` column: a list of texts or triples, or a text with line breaks or `|||` between facts."""
    facts = example.columns[COLUMN]
    facts = facts.replace("|||", "\n").splitlines() if isinstance(facts, str) else facts
    try:
        texts = [fact if isinstance(fact, str) else " ".join(fact) for fact in facts]
    except TypeError:
        raise UserError(f'the facts of example "{example.id}" are not a text, or a list of texts or triples') from None
    return [text.strip() for text in texts if text.strip()]


@cache
def _parser() -> Any:
    try:
        import spacy

        return spacy.load(PARSER, exclude=["ner", "lemmatizer", "tagger", "attribute_ruler"])
    except ImportError, OSError:
        install = f"pip install spacy && python -m spacy download {PARSER}"
        raise UserError(f'facts: give each row a "{COLUMN}" column, or for English run `{install}`') from None


def _parsed_facts(texts: Sequence[str]) -> list[list[str]]:
    def compute(missing: list[int]) -> Iterator[bytes]:
        for parse in _parser().pipe(texts[index] for index in missing):
            words = [ParsedWord(token.text, token.head.i, token.dep_) for token in parse]
            yield json.dumps(extract_facts(words)).encode()

    version = _parser().meta["version"]
    keys = [(PARSER, version, text) for text in texts]
    return [json.loads(facts) for facts in cached("facts", keys, compute)]


def extract_facts(words: Sequence[ParsedWord]) -> list[str]:
    """The facts in a parse: subject, predicate and object triples, and merged dependency tuples.

    A fact is dropped if another has all of its words.
    """
    children: list[list[int]] = [[] for _ in words]
    for index, word in enumerate(words):
        if word.head != index:
            children[word.head].append(index)

    def below(index: int, relations: set[str]) -> list[int]:
        return [child for child in children[index] if words[child].relation in relations]

    def phrase(index: int, relations: set[str]) -> frozenset[int]:
        members = [index]
        for member in members:
            members += below(member, relations)
        return frozenset(members)

    facts = [phrase(index, MERGED) for index, word in enumerate(words) if word.relation not in MERGED]
    # A fact keeps its negations, or it would say the opposite.
    facts = [fact.union(*(below(member, {"neg"}) for member in fact)) for fact in facts]
    for verb, word in enumerate(words):
        subjects = below(verb, SUBJECTS) or (below(word.head, SUBJECTS) if word.relation == "conj" else [])
        objects = [phrase(child, NOUN_MODIFIERS) for child in below(verb, OBJECTS)]
        prepositional_phrases = [
            phrase(noun, NOUN_MODIFIERS).union([preposition], *objects)
            for preposition in below(verb, {"prep", "agent"})
            for noun in below(preposition, {"pobj"})
        ]
        for subject in subjects:
            clause = phrase(subject, NOUN_MODIFIERS) | phrase(verb, VERB_MODIFIERS)
            facts += [clause | complement for complement in objects + prepositional_phrases]
    kept = {fact for fact in facts if len(fact) > 1 and not any(fact < other for other in facts)}
    return [" ".join(words[index].text for index in fact) for fact in sorted(map(sorted, kept))]
