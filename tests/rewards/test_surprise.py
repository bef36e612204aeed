"""The grammar judge for training, and the prefix trees that it reads texts in. The cases are model-written."""

from math import exp

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlnlg.config import Generation
from rlnlg.data.example import Example
from rlnlg.rewards import load_reward
from rlnlg.rewards.judges.premises import evidence_of
from rlnlg.rewards.judges.surprise import ReadToken, surprise_score
from rlnlg.rewards.learned import surprisal

pytestmark = pytest.mark.xdist_group("judges")

BRIDGE = "The bridge was opened in 1932, and thousands of people crossed it on the first day."


def grammar(source, outputs, task="simplify"):
    return load_reward("grammar", Generation(task=task))(outputs, [Example("1", source)] * len(outputs)).total.tolist()


@pytest.fixture(scope="module")
def tiny(causal_folder):
    return surprisal.SurprisalModel(str(causal_folder), torch.float32)


def read_alone(model, ids):
    logits = model.reader.model(torch.tensor([[model.start, *ids[:-1]]])).logits[0]
    return torch.nn.functional.cross_entropy(logits, torch.tensor(ids), reduction="none").tolist()


@given(st.lists(st.lists(st.sampled_from(["the", "cat", "sat"]), max_size=20).map(" ".join), min_size=1, max_size=12))
def test_a_tree_gives_each_window_the_surprisals_that_it_has_alone(tiny, texts):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(surprisal, "WINDOW", 8)
        patch.setitem(surprisal.TOKENS_A_PASS, "cpu", 16)
        read = tiny.read(texts)
    for text, tokens in zip(texts, read, strict=True):
        ids = tiny.reader.tokenizer(text, add_special_tokens=False)["input_ids"]
        expected = [nats for start in range(0, len(ids), 8) for nats in read_alone(tiny, ids[start : start + 8])]
        assert [token.nats for token in tokens] == pytest.approx(expected, abs=1e-3)
        assert "".join(token.text for token in tokens) == text.replace(" ", "")


def test_the_score_on_a_worked_reading():
    tokens = [ReadToken("it", 9.0, None), ReadToken("big", 10.0, None), ReadToken("was", 8.0, 1.0)]
    charge = (9 - 4 - 2) + 0.25 * (10 - 4 - 2) + (8 - 1 - 2)
    assert surprise_score([*tokens, ReadToken("zbigniew", 20.0, 19.0)]) == pytest.approx(exp(-charge / 2 / 2) / 0.85)
    assert surprise_score([ReadToken("the", 3.0, 2.0)]) == 1
    assert surprise_score([]) == 0


def test_a_bad_split_of_copied_words_scores_under_a_good_one():
    opened = "The bridge was opened in 1932."
    good, *bad = grammar(
        BRIDGE,
        [
            f"{opened} Thousands of people crossed it on the first day.",
            f"{opened} It thousands of people crossed it on the first day.",
            f"{opened} Thousands of people it on the first day.",
        ],
    )
    assert good > 0.95
    assert max(bad) < 0.8


@pytest.mark.parametrize("stop", [".", ""])
@pytest.mark.parametrize(
    ("source", "first", "subject", "rest"),
    [
        (
            "The mill has two wheels, the larger one facing the river.",
            "The mill has two wheels.",
            "The larger one",
            "facing the river",
        ),
        (
            "The council has a library, a small museum of local history, in the square.",
            "The council has a library in the square.",
            "A small museum",
            "of local history",
        ),
    ],
)
def test_a_split_that_leaves_a_fragment_scores_under_one_with_a_verb(source, first, subject, rest, stop):
    sound, fragment = grammar(source, [f"{first} {subject} is {rest}{stop}", f"{first} {subject} {rest}{stop}"])
    assert fragment < min(sound - 0.15, 0.7)


@pytest.mark.parametrize(
    "source", [BRIDGE, "A small museum of local history.", "The old mill. It was built by Ida Berg"]
)
def test_a_copy_has_full_marks_in_either_case_even_if_it_is_a_fragment(source):
    assert grammar(source, [source, source.lower()]) == [1, 1]


@pytest.mark.slow
def test_a_fault_counts_after_a_long_start():
    start = " ".join(f"On day {day} rain fell over the hills." for day in range(30))
    sound, broken = grammar(f"{start} {BRIDGE}", [f"{start} {BRIDGE}", f"{start} {' '.join(BRIDGE.split()[::-1])}"])
    assert broken < sound - 0.3


def test_of_a_long_source_only_what_the_output_draws_on_is_read():
    filler = " ".join(f"On day {day} rain fell over the hills." for day in range(300))
    assert evidence_of(f"{filler} {BRIDGE}").passages(["People crossed the bridge."]) == [BRIDGE]


def test_a_records_rare_names_cost_nothing():
    record = "Zbigniew_Wrzeszcz | birthPlace | Ouagadougou"
    outputs = ["Zbigniew Wrzeszcz was born in Ouagadougou.", "Zbigniew Wrzeszcz born is the of Ouagadougou."]
    sound, broken = grammar(record, outputs, "data-to-text")
    assert sound > 0.85
    assert broken < 0.6
