"""The grammar judge for training: how much more an output's tokens surprise a language model than the source's do.

A policy breaks a sentence by joining pieces of its source that do not fit. Every word is then plausible between its
neighbours, so a masked model misses the fault. A causal one is surprised by the first word that cannot follow.
"""

from collections.abc import Sequence
from itertools import chain
from math import exp, sqrt
from typing import NamedTuple

from rlnlg.rewards.judges.english import FUNCTION_WORDS
from rlnlg.rewards.judges.grammar import WEIGHTS
from rlnlg.rewards.judges.networks import surprisal_model
from rlnlg.rewards.judges.premises import Evidence, sentences_of

ALLOWANCE = 2.0
"""The nats by which a token may be more surprising than it is in the source."""
NEW_TOKEN = 4.0
"""The surprisal that stands for the source's, where the source lacks the token."""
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

    @property
    def charge(self) -> float:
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
    claims = [sentences_of(output) for _, output in pairs]
    outputs = [" ".join(sentences) for sentences in claims]
    passages = [source.passages(sentences) for (source, _), sentences in zip(pairs, claims, strict=True)]
    texts = list(dict.fromkeys(chain(outputs, *passages)))
    read = surprisal_model(model).read(texts)
    tokens = {text: [(token.lower(), nats) for token, nats in row] for text, row in zip(texts, read, strict=True)}
    readings = []
    for output, drawn_on in zip(outputs, passages, strict=True):
        highest: dict[str, float] = {}
        for token, nats in chain.from_iterable(tokens[passage] for passage in drawn_on):
            highest[token] = max(nats, highest.get(token, 0.0))
        readings.append([ReadToken(token, nats, highest.get(token)) for token, nats in tokens[output]])
    return readings
