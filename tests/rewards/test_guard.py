import pytest

from rlnlg.config import Config
from rlnlg.data.completion import Completion
from rlnlg.data.example import Example
from rlnlg.data.readers import read_examples
from rlnlg.rewards.guard import Guard
from tests.training.test_validation import checkpoint_flags

EXAMPLES = read_examples("rlnlg/data/demo/train.jsonl")
GUARD = Guard.fit(EXAMPLES)
SOURCE = "The bridge, which was constructed in 1932, carries approximately nine thousand vehicles a day."


@pytest.mark.parametrize(
    ("output", "kinds"),
    [
        ("The bridge was built in 1932. It carries many cars.", set()),
        ("Old.", set()),
        (SOURCE + " It is busy.", set()),
        ("", {"empty"}),
        (" . , ", {"empty"}),
        ("The bridge is old. The bridge is old.", {"repetition"}),
        ("Мост очень старый. Мост очень старый.", {"repetition"}),
        ("桥很旧了桥很旧了桥很旧了", {"repetition"}),
        ("good bridge good old good cars good day good year good", {"repetition"}),
        ("The bridge ! ! ! ! ! ! ! ! !", {"repetition"}),
        (" ".join(f"word{number}" for number in range(40)), {"length"}),
        ("a" * 400, {"length", "repetition"}),
        ("It carries 9" + "0" * 40 + " cars.", {"repetition"}),
        ("It is stand" + "ing" * 12, {"repetition"}),
        ("It is old." + "\n" * 30 + "It carries cars.", {"repetition"}),
        ("It carries 9000000 cars...", set()),
        ("if old:\n" + " " * 12 + "close()", set()),
        (Completion("The bridge was built in", cut_off=True), {"length"}),
    ],
)
def test_faults(output, kinds):
    assert GUARD.faults(output, SOURCE).keys() == kinds


def test_more_repetition_is_more_severe():
    severities = GUARD.severities(["It is very old. " * times for times in (1, 2, 4)], [Example("1", SOURCE)] * 3)
    assert 0 == severities[0] < severities[1] < severities[2]


def test_a_system_repeats_through_its_trigrams_and_through_one_word():
    assert GUARD.repeated(["a b c d a b c", "e f g"]) == pytest.approx(1 / 6)
    assert GUARD.repeated(["x a x b x c x d x", "e f g"]) == pytest.approx(2 / 9 / 2)


def test_limits_follow_the_corpus():
    chorus = "we all sing along " * 12
    assert GUARD.faults(chorus, "a song").keys() == {"repetition", "length"}
    assert not Guard.fit([Example("1", "a song", (chorus,))]).faults(chorus, "a song")


def test_a_loop_is_sound_where_the_references_have_them():
    assert not Guard.fit([Example("1", "three trillion", ("3000000000000",))]).faults("4000000000000", "four trillion")


def test_without_references_limits_come_from_the_sources():
    guard = Guard.fit([Example(example.id, example.source) for example in EXAMPLES])
    assert not guard.faults(SOURCE, SOURCE)
    assert guard.faults(f"{SOURCE} {SOURCE}", SOURCE).keys() == {"repetition", "length"}


def test_a_prompt_alone_sets_no_limit_on_the_length_of_its_answer():
    guard = Guard.fit([Example("1", "Why is it there?")], is_open=True)
    assert not guard.faults(Completion(SOURCE, cut_off=True), "Why is it there?")
    assert guard.faults(f"{SOURCE} {SOURCE}", "Why is it there?").keys() == {"repetition"}


def test_a_phrase_may_recur_as_often_as_the_records_relation_does():
    text = "Ely is part of Cambs, and Cambs is part of England."
    assert not GUARD.faults(text, "Ely | isPartOf | Cambs\nCambs | isPartOf | England")
    assert GUARD.faults(text, "Ely | isPartOf | Cambs\nCambs | country | England").keys() == {"repetition"}


def test_the_length_margin_can_be_widened():
    long = " ".join(f"word{number}" for number in range(40))
    assert not Guard.fit(EXAMPLES, length_margin=3).faults(long, SOURCE)


@pytest.mark.parametrize(
    ("spoil", "kinds"),
    [
        (lambda index, text: text, set()),
        (lambda index, text: "" if index == 0 else text, set()),
        (lambda index, text: text if index % 10 else "", {"empty"}),
        (lambda index, text: text if index % 8 else f"{text[:40]} {text[:40]}", {"repetition"}),
        (lambda index, text: text * 30 if index == 0 else text, {"repetition"}),
        (lambda index, text: Completion(text, cut_off=index % 3 == 0), {"length"}),
        (lambda index, text: "It is a thing.", {"duplicates"}),
    ],
)
def test_a_system_is_flagged_for_its_kind_of_fault(spoil, kinds):
    outputs = [spoil(index, example.references[0]) for index, example in enumerate(EXAMPLES)]
    assert {flag["kind"] for flag in checkpoint_flags(outputs, EXAMPLES, Config(data="", task="simplify"))} == kinds


@pytest.mark.slow
def test_under_two_percent_of_held_out_human_references_are_touched_on_every_public_set(public_data):
    shares = {}
    for folder in sorted(public_data.iterdir()):
        files = [file for name in ("train", "validation", "test") if (file := folder / f"{name}.jsonl.gz").exists()]
        if not files or "_outputs_" in folder.name:
            continue
        fitted, *held_out = map(read_examples, files)
        if not held_out:
            fitted, held_out = fitted[::2], [fitted[1::2]]
        guard = Guard.fit(fitted)
        for rows, file in zip(held_out, files[-len(held_out) :], strict=True):
            touched = [bool(guard.faults(text, row.source)) for row in rows for text in row.references]
            shares[f"{folder.name}/{file.name}"] = sum(touched) / len(touched)
    print({name: round(100 * share, 2) for name, share in shares.items()})
    assert len(shares) >= 25
    assert {name: share for name, share in shares.items() if share >= 0.02} == {}
