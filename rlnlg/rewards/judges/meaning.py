"""Whether an output says only what its source supports and, where the task asks for it, all that the source says."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from rlnlg.data.records import read_record
from rlnlg.metrics.metric import Array
from rlnlg.rewards.judges.networks import Networks, inference_model, token_matcher
from rlnlg.rewards.judges.normalise import normalised
from rlnlg.rewards.judges.premises import (
    LONGEST_PREMISE,
    Evidence,
    evidence_in,
    fact_sentences,
    is_told_whole,
    pieces_of,
    sentences_of,
)

CERTAIN = 20.0
"""The log-odds of a claim that needs no model."""
SURE = 3.0
"""The log-odds of entailment, 95%, from which a claim counts as wholly supported, just as a copied one does."""


class Grading(NamedTuple):
    """How log-odds are turned into degrees, for a score that is weighed against completeness."""

    temperature: float
    ceiling: float


SHARP = Grading(1.0, SURE)
GRADED = Grading(3.0, 5.0)
STRICT = Grading(2.0, 4.0)
COMPLETE_ENOUGH = 0.7
"""The completeness that sound rewriting reaches. In training, more earns nothing, as it would pay for copying."""


class MeaningReading(NamedTuple):
    """What the networks found in one output."""

    claims: list[float]
    """For each sentence, the log-odds that the source entails it."""
    facts: list[float] | None = None
    """For each fact of a record, the log-odds that the output entails it."""
    distance: float | None = None
    """The mean distance from each token of a text source to the output's nearest."""


class Meaning(NamedTuple):
    """An output's meaning score and its two parts, each from 0 to 1."""

    meaning: float
    supported: float
    complete: float


def meaning_of(reading: MeaningReading, reach: float, graded: Grading = GRADED) -> Meaning:
    """The scores of a reading. An output with no words means nothing."""
    if not reading.claims:
        return Meaning(0.0, 0.0, 0.0)
    supported = support(reading.claims)
    if reading.facts:
        complete = support(reading.facts)
        return Meaning(supported * complete, supported, complete)
    if reading.distance is not None:
        complete = float(np.exp(-((reading.distance / reach) ** 2)))
        return Meaning(support(reading.claims, graded) ** 0.5 * complete, supported, complete)
    return Meaning(supported, supported, 1.0)


def meaning_to_train_on(reading: MeaningReading, reach: float) -> Meaning:
    """As `meaning_of`, but a rewritten text is charged for its faults alone, and in full for its weakest sentence.

    Under a mean over sentences, RL learns to split its output into pieces that keep every word but are false.
    """
    scores = meaning_of(reading, reach)
    if reading.distance is None or not reading.claims:
        return scores
    return scores._replace(meaning=support([min(reading.claims)], STRICT) * min(scores.complete / COMPLETE_ENOUGH, 1))


def support(log_odds: Sequence[float], grading: Grading = SHARP) -> float:
    """The mean probability of the claims, as a share of that at the ceiling."""
    if not len(log_odds):
        return 0.0
    capped = np.minimum([*log_odds, np.inf], grading.ceiling)  # the last is the ceiling itself
    probabilities = 1 / (1 + np.exp(-capped / grading.temperature))
    return float(probabilities[:-1].mean() / probabilities[-1])


def unsupported_sentence(reading: MeaningReading) -> int:
    """The number of the least supported sentence, from 1, if it is more likely unsupported than not. Otherwise 0."""
    return int(np.argmin(reading.claims)) + 1 if min(reading.claims, default=0) < 0 else 0


def read_meaning(
    pairs: Sequence[tuple[str, str]], networks: Networks, is_whole: bool, has_records: bool, as_written: bool = False
) -> list[MeaningReading]:
    """A reading for each (source, output).

    With `is_whole`, an output should say all that its source does. With `has_records`, a source may be a record.
    With `as_written`, all that is said of a record is one claim, and is read against the record's own notation.
    A sentence that is read alone lacks its antecedents, so RL would gain by running its sentences together.
    """
    records = [read_record(source) if has_records else None for source, _ in pairs]
    claims = [sentences_of(output) for _, output in pairs]
    sources = [evidence_in(source, record, as_written) for (source, _), record in zip(pairs, records, strict=True)]
    model = networks.inference if is_whole and not has_records else networks.selective_inference
    stated = [
        list(pieces_of(" ".join(sentences))) if as_written and record and is_told_whole(record) else sentences
        for sentences, record in zip(claims, records, strict=True)
    ]
    readings = [MeaningReading(log_odds) for log_odds in entailment_log_odds(zip(sources, stated, strict=True), model)]
    if not is_whole:
        return readings

    with_claims = [row for row in range(len(pairs)) if claims[row]]
    facts = {row: fact_sentences(record) for row in with_claims if (record := records[row]) and is_told_whole(record)}
    asked = ((Evidence(claims[row], LONGEST_PREMISE), facts[row]) for row in facts)
    for row, log_odds in zip(facts, entailment_log_odds(asked, model), strict=True):
        readings[row] = readings[row]._replace(facts=log_odds)
    rewritten = [row for row in with_claims if not records[row]]
    for row, distance in zip(rewritten, _distances([pairs[row] for row in rewritten], networks), strict=True):
        readings[row] = readings[row]._replace(distance=distance)
    return readings


def entailment_log_odds(questions: Iterable[tuple[Evidence, Sequence[str]]], model: str) -> list[list[float]]:
    """For each evidence and its claims, the log-odds of each. The model reads each distinct pair once.

    A claim that the evidence states word for word is entailed, and one with no evidence is not.
    """
    asked = [[_question(evidence, normalised(claim)) for claim in claims] for evidence, claims in questions]
    pairs = list(dict.fromkeys(pair for pair in chain.from_iterable(asked) if isinstance(pair, tuple)))
    answers = dict(zip(pairs, inference_model(model).log_odds(pairs).tolist(), strict=True)) if pairs else {}
    return [[answers[pair] if isinstance(pair, tuple) else pair for pair in row] for row in asked]


def _question(evidence: Evidence, claim: str) -> tuple[str, str] | float:
    """The (premise, claim) to put to the model, or the claim's log-odds where no model is needed."""
    if not evidence.sentences:
        return -CERTAIN
    return CERTAIN if evidence.states(claim) else (evidence.premise(claim), claim)


def _distances(pairs: Sequence[tuple[str, str]], networks: Networks) -> list[float]:
    """For each (source, output), the mean distance from the source's tokens to their nearest in the output."""
    spelt = [(normalised(source), normalised(output)) for source, output in pairs]
    different = list(dict.fromkeys(pair for pair in spelt if pair[0] != pair[1]))
    matches = token_matcher(networks.encoder, networks.layer).best_matches(different) if different else ()
    distances = {pair: _mean_distance(of_source) for pair, (of_source, _) in zip(different, matches, strict=True)}
    return [distances.get(pair, 0.0) for pair in spelt]


def _mean_distance(cosines: Array) -> float:
    """The mean distance between unit vectors with these cosines."""
    return float(np.sqrt(2 * (1 - cosines).clip(min=0)).mean()) if len(cosines) else 0.0
