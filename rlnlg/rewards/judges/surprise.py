"""The grammar judge for training: how much more an output's tokens surprise a language model than the source's do.

A policy breaks a sentence by joining pieces of its source that do not fit. Every word is then plausible between its
neighbours, so a masked model misses the fault. A causal one is surprised by the first word that cannot follow.
A fragment, such as "The seat of the county.", has no such word. But at its stop the model still expects a verb.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from math import exp, sqrt
from typing import TYPE_CHECKING, NamedTuple

from rlnlg.rewards.judges.english import FUNCTION_WORDS
from rlnlg.rewards.judges.grammar import STOP, WEIGHTS, with_stop
from rlnlg.rewards.judges.networks import surprisal_model
from rlnlg.rewards.judges.premises import Evidence, sentences_of

if TYPE_CHECKING:
    from rlnlg.rewards.learned.surprisal import Token

ALLOWANCE = 2.0
"""The nats by which a token may be more surprising than it is in the source."""
NEW_TOKEN = 4.0
"""The surprisal that stands for the source's, where the source lacks the token."""
USUAL_VERB = -5.0
"""In nine sound sentences of ten, the log-probability of a finite verb in place of the stop is under this."""
FRAGMENT = 3.0
"""The charge for each nat past that."""
SCALE = 2.0
"""The charge at which the score is 1/e."""
SOUND_ENOUGH = 0.85
"""The score that sound rewriting reaches. More earns nothing, as it would pay for copying."""


class ReadToken(NamedTuple):
    """A token of an output, in lower case, with its surprisal."""

    text: str
    nats: float
    in_source: float | None
    """The highest surprisal that the same token has in the source, if it is there."""
    unfinished: float = 0.0
    """For a sentence's stop, the nats by which a verb is more expected there than is usual."""

    @property
    def charge(self) -> float:
        return self._surprise + FRAGMENT * self.unfinished

    @property
    def _surprise(self) -> float:
        if self.in_source is not None:
            return max(self.nats - self.in_source - ALLOWANCE, 0)
        is_content = self.text.isalpha() and self.text not in FUNCTION_WORDS
        return max(self.nats - NEW_TOKEN - ALLOWANCE, 0) * (WEIGHTS.content if is_content else 1)


def surprise_score(tokens: Sequence[ReadToken]) -> float:
    """An output's grammar, from 0 to 1. Its charges are divided by the root of its length, so one fault shows."""
    if not tokens:
        return 0.0
    charge = sum(token.charge for token in tokens) / sqrt(len(tokens))
    return min(exp(-charge / SCALE) / SOUND_ENOUGH, 1.0)


def read_surprise(pairs: Sequence[tuple[Evidence, str]], model: str) -> list[list[ReadToken]]:
    """The tokens of each (source, output). Of a long source, only the sentences that the output draws on are read."""
    claims = [list(map(with_stop, sentences_of(output))) for _, output in pairs]
    passages = [
        [with_stop(passage.lower() if output.islower() else passage) for passage in source.passages(sentences)]
        for (source, output), sentences in zip(pairs, claims, strict=True)
    ]
    texts = list(dict.fromkeys(chain(map(" ".join, claims), *passages)))
    tokens = dict(zip(texts, surprisal_model(model).read(texts), strict=True))
    return [
        _beside_source(sentences, tokens[" ".join(sentences)], {passage: tokens[passage] for passage in drawn_on})
        for sentences, drawn_on in zip(claims, passages, strict=True)
    ]


def _beside_source(sentences: list[str], tokens: list[Token], passages: dict[str, list[Token]]) -> list[ReadToken]:
    highest: dict[str, float] = {}
    usual_verb = USUAL_VERB
    for passage, source_tokens in passages.items():
        for token in source_tokens:
            highest[token.text.lower()] = max(token.nats, highest.get(token.text.lower(), 0.0))
        for stop in _stops(sentences_of(passage), source_tokens):  # a source may be a fragment itself
            usual_verb = max(usual_verb, stop.verb)
    unfinished = {stop: max(stop.verb - usual_verb, 0) for stop in _stops(sentences, tokens)}
    return [
        ReadToken(token.text.lower(), token.nats, highest.get(token.text.lower()), unfinished.get(token, 0.0))
        for token in tokens
    ]


def _stops(sentences: Sequence[str], tokens: Sequence[Token]) -> Iterator[Token]:
    """The token that ends each sentence, of a text that joins them with spaces."""
    start = 0
    for sentence in sentences:
        if stop := STOP.search(sentence):
            yield from islice((token for token in tokens if token.end > start + stop.start()), 1)
        start += len(sentence) + 1
