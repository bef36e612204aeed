"""Verdicts that must not be `better`. A stand-in for the judges finds any output with the word "never" unsupported."""

import random

import numpy as np
import pytest

import rlnlg
from rlnlg.data.example import Example
from rlnlg.evaluation.comparison import compare_measured
from rlnlg.evaluation.entries import Entry
from rlnlg.evaluation.measurements import measure
from rlnlg.evaluation.reward_metrics import JudgeMetric
from rlnlg.evaluation.systems import System
from rlnlg.metrics import get_metric
from rlnlg.rewards.judges import Judge
from rlnlg.rewards.judges.meaning import MeaningReading
from rlnlg.rewards.judges.networks import revised_name

WORDS = [f"w{number}" for number in range(5000)]
SOURCES = [random.Random(row).sample(WORDS, 14) for row in range(400)]
ROWS = [Example(str(row), " ".join(words), (" ".join(words[:11]),)) for row, words in enumerate(SOURCES)]
PERFECT = [row.references[0] for row in ROWS]


def with_mistakes(count):
    return [
        " ".join([*words[: 11 - count], *random.Random(-row).sample(WORDS, count)])
        for row, words in enumerate(SOURCES, 1)
    ]


def false_in(rows):
    return [f"{text} never" if row in rows else text for row, text in enumerate(PERFECT)]


WEAK = with_mistakes(4)


@pytest.fixture(autouse=True)
def stand_in(monkeypatch):
    def read(judge, outputs, _):
        return [MeaningReading([-9 if "never" in text else 9], None, 0 if judge.is_whole else None) for text in outputs]

    monkeypatch.setattr(Judge, "read", read)
    monkeypatch.setattr(Judge, "check", lambda *_: None)
    monkeypatch.setattr(Judge, "signature", "")


@pytest.mark.parametrize("first", ["copy", WEAK], ids=["against the references", "against a model"])
def test_seeds_that_are_damaged_unequally_are_degraded(first):
    seeds = [false_in(range(100)), false_in(range(160))]
    comparison = rlnlg.compare({"first": first, "rl": seeds}, ROWS, task="simplify", metrics="sari,meaning")
    assert comparison["systems"][1]["verdict"] == "higher-scoring but degraded"


def test_a_verdict_against_a_copy_names_the_damage_that_it_cannot_rule_out():
    comparison = rlnlg.compare(["copy", false_in(range(6))], ROWS, task="simplify", metrics="sari,meaning")
    assert "cannot rule out that, against the references, unsupported rose by" in comparison["verdicts"][0]


@pytest.mark.parametrize("judge", ["meaning", "unsupported", "faithfulness"])
def test_each_measure_of_a_summarys_support_has_the_same_margin(judge):
    comparison = rlnlg.compare([WEAK, false_in(range(11))], ROWS, task="summarize", metrics=f"rouge,{judge}")
    assert comparison["systems"][1]["verdict"] == "higher-scoring but degraded"
    assert "not checked" not in comparison["verdicts"][0]


def test_the_few_rows_that_were_not_trained_on_are_all_judged(monkeypatch):
    monkeypatch.setattr(JudgeMetric, "most_rows", 100)
    monkeypatch.setattr("rlnlg.evaluation.comparison.unseen_rows", lambda *_: list(range(60)))
    outside_the_sample = [row for row in range(16) if row % 4]
    comparison = rlnlg.compare([WEAK, false_in(outside_the_sample)], ROWS, task="summarize", metrics="rouge,meaning")
    assert comparison["systems"][1]["metrics"]["meaning"]["score"] == 100
    assert comparison["held_out"]["systems"][1]["metrics"]["meaning"]["score"] == pytest.approx(80, abs=0.1)
    assert comparison["systems"][1]["verdict"] == "higher-scoring but degraded"


def test_a_baseline_differs_from_the_first_system_on_the_rows_that_both_were_judged_on():
    rows = [Example(row.id, row.source + " never" * (n % 4 == 0), row.references) for n, row in enumerate(ROWS)]
    first, copy = rlnlg.compare([[row.source for row in rows]], rows, metrics="rouge,meaning")["systems"]
    assert first["metrics"]["meaning"]["score"] - copy["metrics"]["meaning"]["score"] == pytest.approx(75, abs=0.1)
    assert copy["metrics"]["meaning"]["ci"] == [0, 0]


def test_unnamed_systems_keep_their_own_caveats_and_may_be_arrays():
    systems = [np.array(WEAK), np.array(false_in(range(5))), iter(PERFECT)]
    doubtful, sound = rlnlg.compare(systems, ROWS, task="summarize", metrics="rouge,meaning")["verdicts"][:2]
    assert doubtful.startswith("outputs-2 is better than outputs")
    assert ("cannot rule out" in doubtful, "cannot rule out" in sound) == (True, False)


def test_a_lead_over_the_opponent_that_is_only_of_case_is_no_evidence():
    cased = [" ".join([*map(str.upper, words[:3]), *words[3:11]]) for words in SOURCES]
    given = {"mle": with_mistakes(5), "rl": with_mistakes(2), "start": cased}
    entries = [
        Entry(name, [System(texts)], name if name == "start" else "system", [texts]) for name, texts in given.items()
    ]
    _, rl, start = compare_measured(measure(entries, ROWS, [get_metric("bleu", "en")], "translate"))["systems"]
    assert rl["metrics"]["bleu"]["score"] > start["metrics"]["bleu"]["score"]
    assert (rl["opponent"], rl["verdict"]) == ("start", "no evidence")


def test_a_local_judge_that_is_trained_again_has_another_name(tmp_path):
    names = set()
    for weights in (b"old", b"new"):
        (tmp_path / "pytorch_model.bin").write_bytes(weights)
        names |= {revised_name(str(tmp_path)), revised_name(str(tmp_path / "pytorch_model.bin"))}
    assert len(names) == 2
