"""An extractor that reads what it has chosen, and decides when to stop."""

import itertools
import math
import random
from collections import Counter

import numpy as np
import pytest
import torch

import rlnlg
from rlnlg.config import Generation
from rlnlg.data.coverage import Coverage
from rlnlg.models.extractive.policy import STOP, ExtractivePolicy
from rlnlg.models.policy import Sampling
from tests.articles import MARK, sentence, tiny_extractor
from tests.models.test_extractive import EXAMPLE, LONGER, as_actions
from tests.tiny import noise


def selecting(is_trained=True, **settings):
    ranker = tiny_extractor().ranker
    ranker.add_selector(usual_words=6.5, most_sentences=3)
    for layer in (ranker.selector.correct, ranker.selector.stop) if is_trained else ():
        layer.weight.data.normal_(std=0.02)
    return ExtractivePolicy(ranker.double(), Generation(task="extract", **settings))


def test_coverage_is_the_share_of_a_sentence_that_the_extract_has():
    coverage = Coverage(["a b c d", "a b e", "c a", "f"])
    first, first_and_third = coverage.features(np.array([[1, 0, 0, 0], [1, 0, 1, 0]], dtype=bool))
    assert first[1:, 0] / 2 == pytest.approx([2 / 3, 1, 0])  # words
    assert first[1:, 1] / 8 == pytest.approx([1 / 2, 0, 0])  # bigrams
    assert first_and_third[1] == pytest.approx(first[1])  # a word is covered once


def test_a_new_selector_keeps_the_order_and_stops_at_the_usual_length():
    order = tiny_extractor(sentences=3).generate([EXAMPLE])[0].ids
    words = itertools.accumulate([4, 3, 7, 2, 4][index] for index in order)
    count = 1 + sum(total < 6.5 for total in words)
    assert count < 3
    assert selecting(is_trained=False).generate([EXAMPLE])[0].ids == order[:count]
    assert selecting(is_trained=False, sentences=3).generate([EXAMPLE])[0].ids == order


def test_all_extracts_form_a_distribution_that_the_draws_follow():
    policy, sampling, draws = selecting(), Sampling(0.7), 6000
    extracts = [extract for size in (1, 2, 3) for extract in itertools.permutations(range(5), size)]
    actions = as_actions([extract if len(extract) == 3 else (*extract, STOP) for extract in extracts])
    encoding = policy.encode([EXAMPLE])
    scores = policy.score(encoding, actions, sampling, entropy=True)
    probabilities = scores.log_probs.sum(-1).exp()[0].detach()
    assert probabilities.sum().item() == pytest.approx(1)
    assert (probabilities @ scores.entropy.sum(-1)[0]).item() == pytest.approx(-probabilities @ probabilities.log())
    counts = Counter(
        out.ids for out in policy.texts([EXAMPLE], policy.sample(encoding, noise(policy, 1, draws), sampling))
    )
    assert {len(extract) for extract in counts} == {1, 2, 3}
    for extract, probability in zip(extracts, probabilities.tolist(), strict=True):
        assert abs(counts[extract] - draws * probability) < 4 * math.sqrt(draws * probability) + 2


def test_other_documents_in_the_batch_change_nothing():
    policy, actions = selecting(), as_actions([(4, 0, STOP)])
    both = type(actions)(*(torch.cat([values, values]) for values in vars(actions).values() if values is not None))
    alone = policy.score(policy.encode([EXAMPLE]), actions, Sampling()).log_probs[0]
    torch.testing.assert_close(policy.score(policy.encode([LONGER, EXAMPLE]), both, Sampling()).log_probs[1], alone)


def marked_articles(count, seed):
    """One or three sentences open with the mark, and the reference has them all. No fixed count can match it."""
    generator, rows = random.Random(seed), []
    for number in range(count):
        marked = [f"{MARK} {sentence(generator, 4)}" for _ in range(1 + 2 * (number % 2))]
        sentences = generator.sample([*marked, *(sentence(generator) for _ in range(4))], len(marked) + 4)
        rows.append({"source": " ".join(sentences), "references": ["\n".join(s for s in sentences if s in marked)]})
    return rows


@pytest.mark.slow
def test_rl_learns_when_to_stop_and_beats_mle_with_its_best_count(tmp_path):
    rows = {"data": marked_articles(96, 0), "validation": marked_articles(24, 1), "test": marked_articles(40, 2)}
    sizes = {"hidden_size": 16, "batch_size": 8, "samples": 8, "warmup": 1, "steps": 60, "eval_every": 60}
    settings = {"task": "extract", "model": "refresh", "block_trigrams": False, "surface_features": False}
    comparison = rlnlg.run(**rows, **sizes, **settings, mle_lr=0.01, rl_lr=0.003, control=False, out=tmp_path)
    mle, rl = (
        [len(out.splitlines()) for out in rlnlg.generate(tmp_path / stage, rows["test"])] for stage in ("mle", "rl")
    )
    assert len(set(mle)) == 1
    assert sum(count == wanted for count, wanted in zip(rl, [1, 3] * 20, strict=True)) >= 36
    assert comparison["systems"][1]["verdict"] == "better"
    assert {len(out.splitlines()) for out in rlnlg.generate(tmp_path, rows["test"], sentences=2)} == {2}
