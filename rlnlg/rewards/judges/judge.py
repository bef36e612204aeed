"""A judge as a reward: its options, where it applies, its signature and its cache."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, get_args

import numpy as np

from rlnlg.config import TASKS, Generation
from rlnlg.data.example import Example
from rlnlg.data.records import Record, read_record
from rlnlg.data.splits import evenly_spaced
from rlnlg.errors import UserError
from rlnlg.metrics.metric import Array
from rlnlg.metrics.registry import is_english
from rlnlg.rewards.judges import grammar, meaning, records, surprise
from rlnlg.rewards.judges.english import may_be_english
from rlnlg.rewards.judges.networks import NETWORKS, Strength, content_name, precision, revised_name
from rlnlg.rewards.judges.premises import evidence_in
from rlnlg.storage.cache import cached
from rlnlg.terminal import progress

JUDGES = ("meaning", "unsupported", "omitted", "faithfulness", "grammar")
VERSION = 2
"""The version of the judges' definitions. It is part of their signatures and of the cache's keys."""
RESUMABLE_VERSION = 1
"""The version in their fingerprints. A new one stops every run that they paid from resuming."""
ROWS_AT_A_TIME = 256
"""So many rows are cached together, so an interrupted comparison keeps most of its work."""
CHECKED_ROWS = 200

Pairs = Sequence[tuple[str, str]]


class Judge:
    """Scores the meaning or grammar of outputs from 0 to 1, without references. `kind` is one of JUDGES."""

    needs_references = needs_ids = False
    scale = 100.0

    def __init__(
        self, kind: str, name: str, options: Mapping[str, Any], settings: Generation, strength: Strength
    ) -> None:
        self.kind = kind
        self.name = name
        self.is_cost = kind in ("unsupported", "omitted")
        self.strength = options.get("strength", strength)
        if self.strength not in get_args(Strength):
            raise UserError(f"{kind}: strength is training or verdict, not {self.strength}")
        self.is_whole = kind == "omitted" or "omitted" in TASKS[settings.task].judges
        self.has_records = settings.task == "data-to-text"
        self.networks = NETWORKS[self.strength]
        if "model" in options:
            model = str(options["model"])
            self.networks = replace(
                self.networks, selective_inference=model, inference=model, grammar=model, is_masked=True
            )
        self.needs_english = "model" not in options or kind == "grammar" or self.is_whole
        if self.needs_english and not is_english(settings.language):
            raise UserError(f"{kind} is English-only, and the language is {settings.language}")
        self.weighs_signals = kind == "meaning" and self.has_records
        self.reads_one_claim = self.weighs_signals and self.strength == "training"
        self.helpers: list[Judge] = []
        if self.weighs_signals and self.strength == "verdict":
            as_text = {"model": self.networks.inference}
            self.helpers.append(Judge("faithfulness", name, as_text, Generation(), self.strength))
            self.helpers.append(Judge("grammar", name, {}, settings, self.strength))

    @property
    def _own_models(self) -> list[str]:
        networks = self.networks
        if self.kind == "grammar":
            return [networks.grammar]
        if self.is_whole and not self.has_records:
            return [networks.inference, networks.encoder]
        return [networks.selective_inference]

    @property
    def models(self) -> list[str]:
        """The models that this judge and its helpers run."""
        return list(dict.fromkeys(model for judge in (self, *self.helpers) for model in judge._own_models))

    @cached_property
    def fingerprint(self) -> str:
        return f"{self.kind}:{self._scope}|{'+'.join(map(content_name, self.models))}|version:{RESUMABLE_VERSION}"

    @cached_property
    def signature(self) -> str:
        return self._signature(self.models)

    @cached_property
    def _cache_key(self) -> str:
        return self._signature(self._own_models)

    def _signature(self, models: Sequence[str]) -> str:
        return f"{self._scope}|models:{'+'.join(map(revised_name, models))}|precision:{precision()}|version:{VERSION}"

    @property
    def _scope(self) -> str:
        if self.kind == "grammar":
            return f"stride:{grammar.STRIDE}|fragments:yes" if self.networks.is_masked else "causal"
        return f"source:{'record' if self.has_records else 'text'}|needs:{'all' if self.is_whole else 'part'}"

    def check(self, examples: Sequence[Example]) -> None:
        """Refuses data that the models would misread: graphs, or text that is not English."""
        sample = evenly_spaced(examples, CHECKED_ROWS)
        parsed = [self._record(row.source) for row in sample]
        if self.kind != "grammar" and any(record and record.kind == "graph" for record in parsed):
            raise UserError(f"{self.kind} cannot read an AMR graph")
        references = [row.references[0] for row in sample if row.references]
        reads_sources = not (self.has_records or (self.kind == "grammar" and references))
        sources = [row.source for row in sample] if reads_sources else []
        if self.needs_english and not (may_be_english(references) and may_be_english(sources)):
            raise UserError(f"{self.kind} is English-only, and this data is not English")

    def __call__(self, outputs: Sequence[str], examples: Sequence[Example]) -> Array:
        return self.assess(outputs, examples)[0]

    def assess(self, outputs: Sequence[str], examples: Sequence[Example]) -> tuple[Array, Array]:
        """Each output's score from 0 to 1, and the number of its unsupported sentence or 0."""
        readings, is_training = self.read(outputs, examples), self.strength == "training"
        if self.kind == "grammar":
            score: Callable[..., float] = grammar.grammar_score if self.networks.is_masked else surprise.surprise_score
            return np.array(list(map(score, readings))), np.zeros(len(outputs))
        meaning_of = meaning.meaning_to_train_on if is_training else meaning.meaning_of
        meanings = [meaning_of(reading, self.networks.reach) for reading in readings]
        whole, supported, complete = np.array(meanings).T
        if self.weighs_signals:
            for row, signals in self.record_signals(outputs, examples, readings).items():
                whole[row] = records.record_meaning(signals)
        parts = {"meaning": whole, "faithfulness": supported, "unsupported": 1 - supported, "omitted": 1 - complete}
        numbers = [0 if self.reads_one_claim else meaning.unsupported_sentence(reading) for reading in readings]
        return parts[self.kind], np.array(numbers, dtype=float)

    def record_signals(
        self, outputs: Sequence[str], examples: Sequence[Example], readings: Sequence[meaning.MeaningReading]
    ) -> dict[int, records.Signals]:
        """The signals of each row that was read for a record's facts.

        In training, one reading against the notation stands for both kinds of support, and RL keeps grammar by itself.
        """
        parsed = {row: read_record(examples[row].source) for row, reading in enumerate(readings) if reading.facts}
        by_row = {row: record for row, record in parsed.items() if record}
        texts = [outputs[row] for row in by_row]
        as_written, grammar_scores = [readings[row] for row in by_row], [1.0] * len(texts)
        if self.helpers:
            text_judge, grammar_judge = self.helpers
            as_written = text_judge.read(texts, [Example("", record.linearised()) for record in by_row.values()])
            as_fitted = grammar.WEIGHTS._replace(fragment=0)
            grammar_readings = grammar_judge.read(texts, [examples[row] for row in by_row])
            grammar_scores = [grammar.grammar_score(reading, as_fitted) for reading in grammar_readings]
        return {
            row: records.signals_of(by_row[row], outputs[row], readings[row], written, grammar_score)
            for row, written, grammar_score in zip(by_row, as_written, grammar_scores, strict=True)
        }

    def read(self, outputs: Sequence[str], examples: Sequence[Example]) -> list[Any]:
        """What the networks find in each output.

        At verdict strength the readings are cached, and one serves every part of meaning.
        """
        pairs = [(example.source, str(output)) for output, example in zip(outputs, examples, strict=True)]
        if self.strength == "training":
            return self._read(pairs)
        reading_type: Callable[..., Any] = grammar.GrammarReading if self.kind == "grammar" else meaning.MeaningReading
        readings = []
        with progress("judging", len(pairs)) as show:
            for start in range(0, len(pairs), ROWS_AT_A_TIME):
                stored = self._read_cached(pairs[start : start + ROWS_AT_A_TIME])
                readings += [reading_type(*json.loads(row)) for row in stored]
                show(len(readings), self.kind)
        return readings

    def _read_cached(self, pairs: Pairs) -> list[bytes]:
        def compute(missing: list[int]) -> list[bytes]:
            return [json.dumps(reading).encode() for reading in self._read([pairs[index] for index in missing])]

        return cached("judges", [(self._cache_key, self.networks.layer, *pair) for pair in pairs], compute)

    def _read(self, pairs: Pairs) -> list[Any]:
        if self.kind != "grammar":
            return meaning.read_meaning(pairs, self.networks, self.is_whole, self.has_records, self.reads_one_claim)
        if self.networks.is_masked:
            return grammar.read_grammar(pairs, self.networks.grammar)
        sources = {source: evidence_in(source, self._record(source)) for source in {source for source, _ in pairs}}
        return surprise.read_surprise([(sources[source], output) for source, output in pairs], self.networks.grammar)

    def _record(self, source: str) -> Record | None:
        return read_record(source) if self.has_records else None


def as_judge(reward: object) -> Judge | None:
    """The judge that a reward is, or that it wraps in order to be pickled. Otherwise None."""
    built = getattr(reward, "built", reward)
    return built if isinstance(built, Judge) else None
