"""Whether a text is well formed: how far each word falls short of what a masked language model expects in its place."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from rlnlg.rewards.judges.english import FINITE_VERBS, FUNCTION_WORDS
from rlnlg.rewards.judges.networks import cloze_model
from rlnlg.rewards.judges.normalise import normalised
from rlnlg.rewards.judges.premises import sentences_of

STOP = re.compile(r"[.!?]\W*$")
_TOKEN = re.compile(r"\w+|\S")


class GrammarWeights(NamedTuple):
    """How a word's shortfall, in nats below the model's best guess, becomes its charge."""

    allowance: float = 4.0
    """The nats of shortfall that any choice of words costs."""
    content: float = 0.25
    """The share of its charge that a content word bears. It is often unexpected for its meaning and not its form."""
    copied: float = 0.3
    """The share of its charge that a word bears if it stands between the same two neighbours in the source."""
    fragment: float = 1.5
    """The charge for each nat by which a verb is more expected at a sentence's end than USUAL_VERB."""


WEIGHTS = GrammarWeights()
SCALE = 3.0
"""The charge at which the score is 1/e."""
USUAL_VERB = -4.0
"""After nearly every sound sentence, the log-probability that a finite verb comes next is under this."""
STRIDE = 4
"""The passes of the model over a sentence. Each masks words that are this far apart."""


class MaskableWord(NamedTuple):
    """A word or mark that is one token of the model. Rare words and numbers cannot be guessed, so they are left out."""

    position: int
    is_content: bool
    is_copied: bool


class GrammarReading(NamedTuple):
    """A text's words that can be charged, and the number of tokens in each of its sentences."""

    shortfalls: list[float]
    is_content: list[bool]
    is_copied: list[bool]
    lengths: list[int]
    unfinished: float = 0.0
    """The nats past USUAL_VERB, summed over the sentences that are not the source's own."""


def grammar_score(reading: GrammarReading, weights: GrammarWeights = WEIGHTS) -> float:
    """A text's grammar, from 0 to 1.

    A sentence's charges are divided by the root of its length, so one fault shows in a long one.
    """
    if not reading.lengths:
        return 0.0
    shares = np.where(reading.is_content, weights.content, 1) * np.where(reading.is_copied, weights.copied, 1)
    charges = shares * np.logaddexp(0, np.subtract(reading.shortfalls, weights.allowance))
    total = charges.sum() + weights.fragment * reading.unfinished
    return float(np.exp(-total / np.sqrt(reading.lengths).sum() / SCALE))


def read_grammar(pairs: Sequence[tuple[str, str]], model: str) -> list[GrammarReading]:
    """A reading for each (source, output), in which each distinct sentence is read once."""
    sentences = [[(source, sentence) for sentence in _sentences(output)] for source, output in pairs]
    distinct = list(dict.fromkeys(chain.from_iterable(sentences)))
    masked_words = dict(zip(distinct, _read_sentences(distinct, model), strict=True))
    unfinished = _unfinished(distinct, model)
    readings = []
    for output_sentences in sentences:
        words = [word for sentence in output_sentences for word in masked_words[sentence]]
        readings.append(
            GrammarReading(
                shortfalls=[shortfall for _, shortfall in words],
                is_content=[word.is_content for word, _ in words],
                is_copied=[word.is_copied for word, _ in words],
                lengths=[len(_TOKEN.findall(sentence)) for _, sentence in output_sentences],
                unfinished=sum(unfinished.get(sentence, 0.0) for sentence in output_sentences),
            )
        )
    return readings


def _unfinished(pairs: Sequence[tuple[str, str]], model: str) -> dict[tuple[str, str], float]:
    """For each (source, sentence) that is no copy, how much it reads as a subject that still awaits its verb."""
    written = [(source, sentence) for source, sentence in pairs if sentence not in _source_sentences(source)]
    starts = [STOP.sub("", sentence) for _, sentence in written]
    verbs = cloze_model(model).next_word(starts, FINITE_VERBS) if written else []
    return {pair: max(verb - USUAL_VERB, 0.0) for pair, verb in zip(written, verbs, strict=True)}


def _read_sentences(pairs: Sequence[tuple[str, str]], model: str) -> list[list[tuple[MaskableWord, float]]]:
    """For each (source, sentence), the words that were masked, each with its shortfall."""
    if not pairs:
        return []
    cloze = cloze_model(model)
    encoded = cloze.encode([sentence for _, sentence in pairs])
    words = [_words(*pair, spans) for pair, spans in zip(pairs, encoded["offset_mapping"], strict=True)]
    positions = [[word.position for word in row] for row in words]
    shortfalls = cloze.shortfalls(encoded["input_ids"], positions, STRIDE)
    return [list(zip(row, values.tolist(), strict=True)) for row, values in zip(words, shortfalls, strict=True)]


def _words(source: str, sentence: str, spans: Sequence[tuple[int, int]]) -> list[MaskableWord]:
    """The sentence's words that are one token each. `spans` are the characters of the model's tokens."""
    positions = {span: position for position, span in enumerate(spans)}
    matches = list(_TOKEN.finditer(sentence))
    trigrams = _trigrams([match[0] for match in matches])
    copied = _source_trigrams(source)
    words = []
    for match, trigram in zip(matches, trigrams, strict=True):
        word = match[0]
        if match.span() in positions and not word[0].isdigit():
            is_content = word.isalpha() and word not in FUNCTION_WORDS
            words.append(MaskableWord(positions[match.span()], is_content, is_copied=trigram in copied))
    return words


def _sentences(text: str) -> list[str]:
    """The text's sentences in one spelling, each ending in a stop."""
    lines = "\n".join(map(normalised, text.splitlines()))
    return list(map(with_stop, sentences_of(lines)))


def with_stop(sentence: str) -> str:
    return sentence if STOP.search(sentence) else sentence + "."


def _trigrams(tokens: Sequence[str]) -> list[tuple[str, ...]]:
    """Each token between its neighbours."""
    return list(zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False))


@lru_cache(maxsize=256)
def _source_sentences(source: str) -> frozenset[str]:
    return frozenset(_sentences(source))


@lru_cache(maxsize=256)
def _source_trigrams(source: str) -> frozenset[tuple[str, ...]]:
    return frozenset(chain.from_iterable(_trigrams(_TOKEN.findall(text)) for text in _source_sentences(source)))
