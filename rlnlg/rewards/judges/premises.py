"""What an inference model is asked: the claims that a text makes, and the part of a source that bears on each.

Such a model is trained on premises of a sentence or two. It misses support that is buried in a long one.
"""

import calendar
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from rlnlg.data.layout import document_sentences
from rlnlg.data.records import ISO_DATE, Fact, Record
from rlnlg.data.words import words
from rlnlg.rewards.judges.english import FUNCTION_WORDS, content_stems
from rlnlg.rewards.judges.normalise import normalised

LONGEST_SENTENCE = 100
"""The most words in a sentence. A longer one is read in pieces."""
WHOLE_PREMISE = 60
"""A source of up to this many words is the premise of every claim."""
LONGEST_PREMISE = 120


def sentences_of(text: str) -> list[str]:
    """The text's sentences in its own characters, less any that have no words."""
    return [piece for sentence in document_sentences(text, "prose") for piece in pieces_of(sentence) if words(piece)]


def pieces_of(sentence: str) -> Iterator[str]:
    """A text in runs of at most LONGEST_SENTENCE words."""
    spans = [match.span() for match in re.finditer(r"\S{1,40}", sentence)]
    for start in range(0, len(spans), LONGEST_SENTENCE):
        piece = spans[start : start + LONGEST_SENTENCE]
        yield sentence[piece[0][0] : piece[-1][1]]


class Evidence:
    """A text, ready to give the premise for any claim. The work for a claim is linear in the text's length."""

    def __init__(self, sentences: list[str], whole: int = WHOLE_PREMISE) -> None:
        self.whole = whole
        self.written = sentences
        self.sentences = [normalised(sentence) for sentence in sentences]
        self.stems = [content_stems(sentence) for sentence in self.sentences]
        self.lengths = [len(sentence.split()) for sentence in self.sentences]
        self.stated = set(map(_wording, self.sentences))

    def states(self, claim: str) -> bool:
        """Whether the claim is one of the sentences, word for word."""
        return _wording(claim) in self.stated

    def premise(self, claim: str) -> str:
        """The few sentences that together hold most of the claim's content words, in the text's order."""
        if self._is_short:
            return " ".join(self.sentences)
        return " ".join(self.sentences[index] for index in self._bearing_on(claim))

    def passages(self, claims: Sequence[str]) -> list[str]:
        """What the premises of these claims hold, as it is written: a short text whole, or else single sentences."""
        if self._is_short:
            return [" ".join(self.written)]
        return [self.written[index] for claim in claims for index in self._bearing_on(normalised(claim))]

    @property
    def _is_short(self) -> bool:
        return sum(self.lengths) <= self.whole

    def _bearing_on(self, claim: str) -> list[int]:
        wanted = uncovered = content_stems(claim)
        chosen: list[int] = []
        room = LONGEST_PREMISE
        while fitting := [index for index, length in enumerate(self.lengths) if length <= room or not chosen]:
            best = max(fitting, key=lambda index: (len(self.stems[index] & uncovered), len(self.stems[index] & wanted)))
            if chosen and not self.stems[best] & uncovered:
                break
            chosen.append(best)
            uncovered -= self.stems[best]
            room -= self.lengths[best]
        return sorted(chosen)


def _wording(sentence: str) -> str:
    return sentence.rstrip(".! ")


@lru_cache(maxsize=256)
def evidence_of(text: str) -> Evidence:
    """A text's sentences as evidence, cached because many outputs share a source."""
    return Evidence(sentences_of(text))


def is_told_whole(record: Record) -> bool:
    """Whether a text should state every fact. An infobox has more than any text about it says."""
    return record.kind != "infobox"


def evidence_in(source: str, record: Record | None, as_written: bool = False) -> Evidence:
    """A source as evidence: its record's facts as sentences or, if asked, in their notation. Otherwise its text."""
    if record and as_written and is_told_whole(record):
        return evidence_of(record.linearised())
    facts = fact_sentences(record) if record else []
    return Evidence(facts, LONGEST_PREMISE) if facts else evidence_of(source)


def fact_sentences(record: Record) -> list[str]:
    """A plain sentence for each fact. Slots and fields are said of the record's name, where it has one."""
    name = next((fact.value for fact in record.facts if not fact.subject and fact.relation == "name"), "")
    facts = [fact for fact in record.facts if fact.value and (fact.subject or fact.relation != "name")]
    sentences = [_fact_sentence(fact._replace(subject=fact.subject or name or "it")) for fact in facts]
    if name and not sentences:
        return [f"There is {name}."]
    return sentences


def _fact_sentence(fact: Fact) -> str:
    if fact.relation.endswith("-of"):  # a sentence plan has turned it round
        fact = Fact(fact.value, fact.relation.removesuffix("-of"), fact.subject)
    subject = _plain(fact.subject)
    relation = fact.relation.rpartition("/")[2]
    value = _plain(fact.value)
    if value == "yes":
        return f"{subject} is {relation}."
    if value == "no":
        return f"{subject} is not {relation}."
    relation_words = relation.split() or [""]
    first, last = relation_words[0], relation_words[-1]
    if first in ("is", "was", "has", "had"):
        return f"{subject} {relation} {value}."
    if last in FUNCTION_WORDS or last == "near":
        return f"{subject} is {relation} {value}."
    return f"The {relation} of {subject} is {value}."


def _plain(value: str) -> str:
    """A value as prose has it: a date in words, a unit with no brackets, and a name without its "(album)"."""
    if date := ISO_DATE.fullmatch(value):
        return f"{calendar.month_name[int(date[2])]} {int(date[3])}, {date[1]}"
    if amount := re.fullmatch(r"([\d.]+) ?\((\D+)\)", value):
        return f"{amount[1]} {amount[2]}"
    return re.sub(r"(?<=\S) \([^()]*\)$", "", value)
