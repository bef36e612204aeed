"""Fluency under a language model: KenLM's, one estimated on the spot, or a causal model from the hub."""

import gzip
import hashlib
import json
import math
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from rlnlg.data.example import Example
from rlnlg.data.output_files import LANGUAGE_MODEL, write_output
from rlnlg.data.sentences import split_sentences
from rlnlg.data.words import cased_tokens, tokens, words
from rlnlg.errors import UserError
from rlnlg.metrics.counting import ratio
from rlnlg.metrics.metric import Array
from rlnlg.rewards.kneser_ney import SPECIAL_WORDS, arpa_lines
from rlnlg.storage.cache import cache_folder, make_room

USUAL_ORDER = 3
UNKNOWN_LOG10 = -7.0
"""In the reward, an unknown word is never likelier than this, however cheap the model's <unk> is."""


class LanguageModel(Protocol):
    """A model that gives texts a probability."""

    def measure(self, texts: Sequence[str], charge_unknown: bool) -> Array:
        """For each text, its natural log-probability and the number of tokens that this is over."""


class NgramModel:
    """An n-gram language model from an ARPA or KenLM binary file."""

    def __init__(self, path: Path) -> None:
        kenlm = import_kenlm()
        config = kenlm.Config()
        config.show_progress = False
        config.arpa_complain = kenlm.ARPALoadComplain.NONE
        try:
            self.model = kenlm.Model(str(path), config)
        except OSError, UnicodeDecodeError:
            raise UserError(f"lm: {path} is not an ARPA or KenLM binary model of order 2 to 6") from None

    def measure(self, texts: Sequence[str], charge_unknown: bool) -> Array:
        """Each text's natural log-probability and its number of tokens.

        Each sentence is scored from <s> to </s>, and its </s> counts as a token.
        """
        totals = np.zeros((len(texts), 2))
        for row, text in enumerate(texts):
            for sentence in split_sentences(text) or [""]:
                scores = self.model.full_scores(" ".join(self._tokens(sentence)))
                log10_probs = [
                    min(log10_prob, UNKNOWN_LOG10) if is_unknown and charge_unknown else log10_prob
                    for log10_prob, _, is_unknown in scores
                ]
                totals[row] += sum(log10_probs) * math.log(10), len(log10_probs)
        return totals

    def _tokens(self, sentence: str) -> Iterator[str]:
        """The sentence's tokens, each in a form that the model knows.

        A model's file does not say how its text was cased or tokenised.
        """
        for chunk in sentence.split():
            if whole := self._known(chunk):
                yield whole
            else:
                yield from (self._known(piece) or piece for piece in cased_tokens(chunk))

    def _known(self, word: str) -> str | None:
        forms = (word, word.lower(), word.upper())
        return next((form for form in forms if form not in SPECIAL_WORDS and form in self.model), None)


def import_kenlm() -> Any:
    """The kenlm module, or an error that says how to install it."""
    try:
        import kenlm
    except ImportError:
        install = f"run `scripts/install-kenlm {sys.executable}` in rlnlg's repository"
        raise UserError(f"n-gram fluency needs KenLM: {install}, or give a hub model as --lm") from None
    return kenlm


def write_arpa(texts: Iterable[str], path: Path, order: int = USUAL_ORDER) -> None:
    """Estimates a model of lower-cased words and punctuation, and writes it."""
    sentences = (tokens(sentence) for text in texts for sentence in split_sentences(text))
    content = "".join(arpa_lines(sentences, order)).encode()
    write_output(LANGUAGE_MODEL, path, gzip.compress(content) if path.suffix == ".gz" else content)


def model_text(examples: Sequence[Example]) -> list[str]:
    """The text to estimate a language model from: the references or, without any, the sources."""
    return [text for row in examples for text in row.references] or [row.source for row in examples]


def estimated_model(examples: Sequence[Example]) -> Path:
    """The path of an n-gram model of the examples' text, which is estimated once and then cached."""
    import_kenlm()
    texts = model_text(examples)
    path = cache_folder() / f"{hashlib.sha256(json.dumps(texts).encode()).hexdigest()}.arpa"
    if not path.is_file():
        write_arpa(texts, path)
    make_room(path)
    return path


def load_language_model(name: str) -> LanguageModel:
    """An n-gram model if the name is a file, and otherwise a causal model from a folder or the hub."""
    path = Path(name).expanduser()
    if path.is_file():
        return NgramModel(path)
    if not path.is_dir() and re.search(r"\.(arpa|bin|binary|klm|lm|gz)$", name):
        raise UserError(f"lm: there is no file {name}")
    from rlnlg.rewards.learned.causal import CausalModel

    return CausalModel(name)


class Fluency:
    """The inverse of an output's perplexity (Zhang and Lapata, 2017), and 0 for one without words."""

    def __init__(self, model: LanguageModel) -> None:
        self.model = model

    def __call__(self, outputs: Sequence[str], examples: Sequence[Example]) -> Array:
        totals = self.model.measure(outputs, charge_unknown=True)
        return np.exp(ratio(totals[:, 0], totals[:, 1])) * [bool(words(output)) for output in outputs]


class EstimatedFluency:
    """Fluency under n-grams of the training text.

    A model that had seen a row's references would pay for matching them. So each half of the training sources
    is scored by a model of the other half, and any other source by a model of the whole.
    """

    def __init__(self, rows: Sequence[Example]) -> None:
        self.rows = rows
        sources = dict.fromkeys(row.source for row in rows)
        self.halves = {source: number % 2 for number, source in enumerate(sources)} if len(sources) > 1 else {}
        self.without = cache(self._without)

    @property
    def model(self) -> LanguageModel:
        """The model of all the training text."""
        return self.without(None).model

    def __call__(self, outputs: Sequence[str], examples: Sequence[Example]) -> Array:
        pairs = zip(outputs, examples, strict=True)
        return np.array([self.without(self.halves.get(row.source))([output], [row])[0] for output, row in pairs])

    def _without(self, half: int | None) -> Fluency:
        rows = [row for row in self.rows if half is None or self.halves[row.source] != half]
        return Fluency(NgramModel(estimated_model(rows)))
