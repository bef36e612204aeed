import gzip
import json
import re

import pytest

import rlnlg
from rlnlg.data.completion import Completion
from rlnlg.data.example import Example
from rlnlg.data.splits import read_split
from rlnlg.evaluation.degeneracy import diagnose
from tests.tiny import toy_rows

DEMO = read_split(rlnlg.__path__[0] + "/data/demo", "test")
SOUND = [row.references[0] for row in DEMO]


def kinds(system):
    return {flag["kind"] for flag in system["flags"]}


def test_diagnostics_on_a_worked_case():
    examples = [Example(str(n), source) for n, source in enumerate(["a b c", "a b c", "x y", "p q"])]
    [found] = diagnose([["A b, c", "a b a b a b", "A b, c", Completion("", cut_off=True)]], examples)
    assert found == pytest.approx(
        {
            **{"words": 3, "repeated_trigrams": 100 * 2 / 6, "commonest_word": 100 * 2 / 12},
            **{"novel_bigrams": 100 * 4 / 9, "copies": 25, "duplicates": 25, "empty": 25, "cut_off": 25},
        }
    )


@pytest.mark.parametrize(
    ("outputs", "expected"),
    [
        (SOUND, set()),
        ([f"{text} {text}" for text in SOUND], {"repetition", "length"}),
        ([" the ".join(text.split()[:8]) for text in SOUND], {"repetition"}),
        ([" ".join(text.split()[:4]) for text in SOUND], {"length"}),
        ([Completion(text, cut_off=True) for text in SOUND], {"length"}),
        ([SOUND[index % 10] for index in range(80)], {"duplicates"}),
        ([""] * 8 + SOUND[8:], {"empty"}),
    ],
)
def test_each_way_of_gaming_a_reward_raises_its_flag(outputs, expected):
    assert kinds(rlnlg.compare([SOUND, outputs], DEMO, task="simplify", metrics="sari")["systems"][1]) == expected


def test_a_gain_paid_for_by_another_metric_is_degraded():
    jumbled = [" ".join(reversed(text.split())) for text in SOUND]
    system = rlnlg.compare(["copy", jumbled], DEMO, task="simplify", metrics="sari,bleu")["systems"][1]
    assert (kinds(system), system["verdict"]) == ({"metric-drop"}, "higher-scoring but degraded")


def test_a_fault_that_the_first_system_has_too_does_not_spoil_a_gain():
    first, second = ([""] * 8 + texts[8:] for texts in ([row.source for row in DEMO], SOUND))
    system = rlnlg.compare([first, second], DEMO, task="simplify", metrics="sari,bleu")["systems"][1]
    assert (kinds(system), system["verdict"]) == ({"empty"}, "better")


def test_without_references_length_is_held_to_the_first_system():
    sources, short = [row.source for row in DEMO], [" ".join(text.split()[:4]) for text in SOUND]
    systems = rlnlg.compare([SOUND, short], sources, task="simplify", metrics="fkgl")["systems"]
    assert [kinds(system) for system in systems[:2]] == [set(), {"length"}]


@pytest.mark.parametrize("task", [{}, {"task": "simplify"}])
def test_published_simplifiers_raise_no_flag(public_data, task):
    files = [public_data / f"easse-reference/outputs/{name}.txt" for name in ("Dress-Ls", "ACCESS", "Dress-Ls")]
    systems = rlnlg.compare(files, public_data / "asset", metrics="sari,bleu", **task)["systems"]
    assert [kinds(system) for system in systems] == [set()] * 4
    assert [system["verdict"] for system in systems[1:3]] == ["better", "no evidence"]


@pytest.mark.slow
def test_the_pointer_generator_repeats_itself_unless_it_has_coverage(public_data):
    with gzip.open(public_data / "cnndm_outputs_see2017/test.jsonl.gz") as lines:
        rows = [json.loads(line)["outputs"] for line in lines]
    systems = {name: [row[name] for row in rows] for name in ("pointer-gen", "pointer-gen-cov")}
    metrics = "rouge1,rouge2,rougeLsum,bleu,repetition"
    plain, covered, lead = rlnlg.compare(systems, public_data / "cnndm", task="summarize", metrics=metrics)["systems"]
    assert (kinds(plain), kinds(covered), kinds(lead)) == ({"repetition"}, set(), set())
    assert [lead["metrics"][name]["score"] for name in ("rouge1", "rouge2", "rougeLsum")] == pytest.approx(
        [40.6, 18.2, 37.0], abs=0.3
    )


@pytest.mark.slow
def test_rl_on_a_reward_that_counts_one_word_is_flagged(options):
    def cats(outputs):
        return [output.split().count("cat") for output in outputs]

    options |= {"lr": 0.01, "samples": 8, "mle_steps": 0, "rl_steps": 60, "test": toy_rows(30, seed=5)}
    comparison = rlnlg.run(**options, reward=cats, guard=False)
    system = comparison["systems"][1]
    assert re.match(r"The reward of rl: cats rose from .* Meanwhile rouge fell from", comparison["verdicts"][1])
    assert kinds(system) >= {"repetition", "length", "duplicates"}
    assert system["metrics"]["cats"]["delta"] > 5
    assert system["verdict"] == "worse"  # on ROUGE, the primary metric
