"""Sampling at inference, best-of-N and MBR."""

import json

import pytest

import rlnlg
from rlnlg.cli import main
from rlnlg.data.completion import Completion
from rlnlg.errors import UserError
from rlnlg.evaluation.picking import Picker
from rlnlg.rewards import Context
from tests.tiny import read_rows, toy_examples, toy_rows, write_rows

ROWS, HOT = toy_rows(6, seed=5), {"samples": 6, "temperature": 1.5}


def longest(output):
    return len(output)


@pytest.fixture(params=["model_folder", "causal_folder"])
def model(request):
    return request.getfixturevalue(request.param)


def test_samples_follow_the_seed_and_the_source_and_not_the_other_rows(model):
    rows = rlnlg.generate(model, ROWS, **HOT)
    assert [(row["id"], len(row["outputs"])) for row in rows] == [(row["id"], 6) for row in ROWS]
    assert all(len(set(row["outputs"])) > 1 for row in rows)
    assert rlnlg.generate(model, ROWS[3:1:-1], **HOT) == rows[3:1:-1]
    assert rlnlg.generate(model, ROWS, **HOT, seed=1) != rows
    assert rlnlg.generate(model, ROWS, temperature=1.5) == [row["outputs"][0] for row in rows]
    assert rlnlg.generate(model, ROWS, temperature=1e-4) == rlnlg.generate(model, ROWS)


def test_best_of_n_is_the_best_of_those_same_samples(model):
    expected = [max(row["outputs"], key=len) for row in rlnlg.generate(model, ROWS, **HOT)]
    assert rlnlg.generate(model, ROWS, **HOT, pick=longest) == expected
    assert rlnlg.load(model, **HOT, pick=longest)([row["source"] for row in ROWS]) == expected
    assert rlnlg.evaluate(model, ROWS, **HOT, pick=longest) == rlnlg.evaluate(expected, ROWS)


@pytest.mark.parametrize(
    ("pick", "texts", "expected"),
    [
        ("mbr(utility=rouge1)", ["a b", "a b c d", "c d"], "a b c d"),  # its mean is 7/9, and the others' 5/9
        ("mbr(utility=rouge1)", ["a b c d", "c d", "c d", "c d", "a b"], "c d"),
        ("mbr", ["zebra", "the cat sat", "the cat sits", "a cat sat"], "the cat sat"),
        (lambda output: -len(output), ["", "long one", "short"], "short"),
        (longest, [Completion("runs on and on", cut_off=True), "ends"], "ends"),
    ],
)
def test_what_is_picked(pick, texts, expected):
    group = [text if isinstance(text, Completion) else Completion(text) for text in texts]
    assert Picker(pick, Context())([group], toy_examples(1)) == [expected]


def test_one_comparison_holds_a_model_and_its_best_of_n_and_names_an_oracle(model_folder):
    systems = [model_folder, f"oracle-6={model_folder}(samples=6, pick=rouge1)", f"{model_folder}(beams=2)"]
    comparison = rlnlg.compare(systems, ROWS, metrics="rouge1", seed=0)
    assert [system["name"] for system in comparison["systems"][1:3]] == ["oracle-6", systems[2]]
    alone = rlnlg.evaluate(model_folder, ROWS, metrics="rouge1", samples=6, pick="rouge1")["metrics"]["rouge1"]
    greedy, picked = (system["metrics"]["rouge1"]["score"] for system in comparison["systems"][:2])
    assert greedy < picked == alone["score"]
    assert "The pick of oracle-6 was given the references" in " ".join(comparison["verdicts"])


@pytest.mark.parametrize(
    ("pick", "is_noted"),
    [
        (lambda output, summary: 0, True),
        (lambda **kwargs: [0] * len(kwargs["id"]), True),
        (lambda output, text: 0, False),
    ],
)
def test_a_pick_that_is_given_the_references_under_any_name_is_noted(pick, is_noted, model_folder):
    notes = rlnlg.evaluate(model_folder, [{"text": "cat sat", "summary": "cat"}], pick=pick)["notes"]
    assert any("was given the references" in note for note in notes) == is_noted


def test_a_pick_sees_its_own_systems_prompt(causal_folder):
    seen, prompt = set(), "the " * 80
    rlnlg.compare(
        [f"{causal_folder}(prompt='{prompt}')"],
        ["cat"],
        metrics="repetition",
        pick=lambda output, prompt: seen.add(prompt) or 0,
    )
    assert seen == {f"{prompt}cat"}


def test_the_command_prints_and_writes_json_lines(model_folder, tmp_path, capsys):
    command = [
        "generate",
        str(model_folder),
        "--data",
        str(write_rows(tmp_path / "rows.jsonl", ROWS)),
        "--samples",
        "2",
    ]
    assert main(command) == main([*command, "--out", str(tmp_path / "out.jsonl")]) == 0
    printed = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert printed == read_rows(tmp_path / "out.jsonl") == rlnlg.generate(model_folder, ROWS, samples=2)


@pytest.mark.usefixtures("no_model_loads")
@pytest.mark.parametrize(
    ("system", "options", "message"),
    [
        ("{}", {"samples": 4}, "needs one output for each source; give --pick"),
        ("{}", {"pick": "mbr", "beams": 2}, "beams: .* samples, and so does not search"),
        ("{}", {"pick": "mbr(utility=repetition)"}, "reads no references"),
        ("{}", {"pick": "nonesuch"}, "pick: nonesuch is not"),
        ("{}", {"samples": 10**6, "pick": "mbr"}, "samples: should be less than or equal to 1024"),
        ("{}", {"seed": 1}, "seed: only sampling uses it"),
        ("{}(lr=1)", {}, "lr is not a key of how a model is prompted or decoded"),
        ("copy", {"samples": 1}, "no system here is a model"),
    ],
)
def test_what_would_be_ignored_is_refused(system, options, message, model_folder):
    with pytest.raises(UserError, match=message):
        rlnlg.evaluate(system.format(model_folder), ROWS, **options)


def test_samples_do_not_hide_a_request_for_plans(model_folder):
    with pytest.raises(UserError, match="plans: "):
        rlnlg.generate(model_folder, ROWS, samples=2, plans=True)
