"""Verdicts that use the judges, on the demo's model-written sentences and on public data."""

import random
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import rlnlg
from rlnlg.config import Generation
from rlnlg.data.example import Example
from rlnlg.data.splits import read_split
from rlnlg.evaluation.comparison import compare_measured
from rlnlg.evaluation.damage import judge_flags, possible_damage, share_that_differs
from rlnlg.evaluation.entries import Entry
from rlnlg.evaluation.measurements import measure
from rlnlg.evaluation.reward_metrics import JudgeMetric, judge_every_row, load_metrics
from rlnlg.evaluation.systems import System
from rlnlg.rewards import Context
from rlnlg.rewards.judges import networks
from tests.tiny import read_rows

pytestmark = pytest.mark.xdist_group("judges")

DEMO_FOLDER = rlnlg.__path__[0] + "/data/demo"
DEMO = read_split(DEMO_FOLDER, "test")[:30]
SOURCES, SOUND = [row.source for row in DEMO], [row.references[0] for row in DEMO]


def kinds(system):
    return {flag["kind"] for flag in system["flags"]}


def negated(text):
    return re.sub(r"\b(is|are|was|were|can|has|have)\b", r"\1 not", text, count=1)


def shuffled(text):
    return " ".join(random.Random(0).sample(text.split(), len(text.split())))


def test_a_human_rewriting_is_better_than_a_copy():
    comparison = rlnlg.compare(["copy", SOUND], DEMO, task="simplify")
    system = comparison["systems"][1]
    assert (system["verdict"], kinds(system)) == ("better", set())
    assert list(system["metrics"])[:5] == ["sari", "meaning", "unsupported", "omitted", "grammar"]
    assert "not checked" not in comparison["verdicts"][0]


@pytest.mark.slow
def test_a_rewriting_is_better_than_a_copy_that_has_a_far_higher_bleu():
    rows = [Example(row.id, row.source, (f"{row.source} Yes.", *row.references[1:])) for row in DEMO]
    first, system = rlnlg.compare(["copy", SOUND], rows, task="simplify")["systems"][:2]
    assert system["metrics"]["bleu"]["score"] < 0.75 * first["metrics"]["bleu"]["score"]
    assert (system["verdict"], kinds(system)) == ("better", set())


@pytest.mark.slow(but=["by name"])
@pytest.mark.parametrize(("damage", "flag"), [(negated, "meaning"), (shuffled, "grammar")])
@pytest.mark.parametrize("first", ["copy", SOURCES], ids=["by name", "as a file"])
def test_sources_damaged_in_a_third_of_the_rows_are_not_better_than_the_sources(damage, flag, first):
    changed = [row for row, text in enumerate(SOURCES) if damage(text) != text][:10]
    outputs = [damage(text) if row in changed else text for row, text in enumerate(SOURCES)]
    system = rlnlg.compare([first, outputs], DEMO, task="simplify")["systems"][1]
    assert system["verdict"] == "higher-scoring but degraded"
    assert flag in kinds(system)


@pytest.mark.parametrize(
    ("unsupported", "meaning", "is_flagged"), [(1, -9, False), (3, -9, True), (1, -11, True), (3, -2, False)]
)
def test_simplification_may_lose_more_meaning_only_while_what_it_says_stays_supported(unsupported, meaning, is_flagged):
    judges = {
        name: SimpleNamespace(name=name, higher_is_better=name == "meaning") for name in ("meaning", "unsupported")
    }
    measured = SimpleNamespace(task="simplify", judges=judges, reference_tables={})
    scores = {
        "meaning": {"score": 70, "delta": meaning, "p": 0.001},
        "unsupported": {"score": 7, "delta": unsupported, "p": 0.2},
    }
    assert [flag["kind"] for flag in judge_flags(measured, 1, scores, 1.0)] == ["meaning"] * is_flagged


@pytest.mark.parametrize(("alike", "flags"), [(0, []), (40, []), (80, ["grammar"])])
def test_rows_that_two_systems_share_do_not_hide_the_damage_in_the_rest(alike, flags):
    old = [f"old {row}" for row in range(100)]
    new = [*old[:alike], *["new"] * (100 - alike)]
    share = share_that_differs(SimpleNamespace(outputs=[new]), SimpleNamespace(outputs=[old]))
    judges = {"grammar": SimpleNamespace(name="grammar", higher_is_better=True, scale=100)}
    measured = SimpleNamespace(task="simplify", judges=judges, reference_tables={})
    scores = {"grammar": {"score": 92, "delta": -2, "p": 0.001, "ci": [-2.1, -1.9]}}
    assert [flag["kind"] for flag in judge_flags(measured, 1, scores, share)] == flags
    assert list(possible_damage(measured, 1, scores, share)) == ["grammar fell by 2.1"] * len(flags)


@pytest.mark.slow
@pytest.mark.parametrize("false_rows", [0, 2])
def test_a_better_verdict_names_the_damage_that_too_few_rows_cannot_rule_out(false_rows):
    changed = [row for row, text in enumerate(SOUND) if negated(text) != text and row >= 15][:false_rows]
    outputs = [negated(text) if row in changed else text for row, text in enumerate(SOUND)]
    rows = [Example(row.id, row.source, (text,)) for row, text in zip(DEMO, SOUND, strict=True)]
    systems = {"old": [*map(str.upper, SOUND[:15]), *SOUND[15:]], "new": outputs}  # the judges ignore case
    verdict = rlnlg.compare(systems, rows, task="simplify", metrics="chrf,meaning")["verdicts"][0]
    assert verdict.startswith("new is better than old")
    assert ("cannot rule out that, against old, " in verdict and "unsupported rose by" in verdict) == bool(false_rows)


@pytest.mark.slow
def test_a_list_of_metrics_that_names_meaning_gets_the_parts_of_its_flag():
    system = rlnlg.compare([SOUND, list(map(negated, SOUND))], DEMO, task="simplify", metrics="sari,meaning")[
        "systems"
    ][1]
    assert list(system["metrics"]) == ["sari", "unsupported", "omitted", "meaning"]
    assert any(flag["message"].startswith("unsupported rose") for flag in system["flags"])


@pytest.mark.parametrize(("start", "opponent"), [(SOUND, "start"), (list(map(negated, SOUND)), "mle")])
def test_a_starting_model_that_damages_meaning_is_no_opponent_whatever_it_scores(start, opponent):
    given = {"mle": [*SOUND[:15], *SOURCES[15:]], "rl": SOUND, "start": start}
    entries = [
        Entry(name, [System(texts)], name if name == "start" else "system", [texts]) for name, texts in given.items()
    ]
    metrics = load_metrics(["sari", "meaning"], Context(Generation(task="simplify"), None))
    comparison = compare_measured(measure(entries, DEMO, metrics, "simplify"))
    mle, rl, untrained = comparison["systems"]
    assert untrained["metrics"]["sari"]["score"] > mle["metrics"]["sari"]["score"]
    assert rl["opponent"] == opponent
    assert any("start is not counted" in line for line in comparison["verdicts"]) == (opponent == "mle")


@pytest.mark.slow
def test_rl_that_damages_meaning_is_degraded_and_rl_that_keeps_it_has_no_such_flag(public_data):
    runs = [public_data.parent / f"cases/asset-runs/{name}.txt" for name in ("mle", "rl", "rl-with-entailment")]
    systems, rows = [run.read_text().splitlines()[::6] for run in runs], read_split(public_data / "asset", "test")[::6]
    _, plain, kept, _ = rlnlg.compare(systems, rows, task="simplify", metrics="sari,meaning")["systems"]
    assert (plain["verdict"], kinds(plain), kinds(kept)) == ("higher-scoring but degraded", {"meaning"}, set())


@pytest.mark.parametrize(
    ("options", "reason"), [({"language": "de"}, "English-only"), ({"metrics": "sari"}, "add meaning")]
)
def test_the_verdict_says_when_meaning_was_not_checked(options, reason):
    verdict = rlnlg.compare(["copy", SOUND], DEMO, task="simplify", **options)["verdicts"][0]
    assert re.search(rf"is better than copy .*; meaning was not checked \(.*{reason}", verdict)


def test_without_a_model_a_default_judge_is_left_out_and_a_named_one_is_an_error(monkeypatch, tmp_path):
    missing = networks.Networks(*[str(tmp_path)] * 3, 1, 1.0, str(tmp_path), 1)
    monkeypatch.setitem(networks.NETWORKS, "verdict", missing)
    comparison = rlnlg.compare(["copy", SOUND], DEMO, task="simplify")
    assert "meaning was not checked (model: cannot load" in comparison["verdicts"][0]
    assert "meaning" not in comparison["systems"][1]["metrics"]
    with pytest.raises(rlnlg.UserError, match="cannot load"):
        rlnlg.compare(["copy", SOUND], DEMO, task="simplify", metrics="sari,meaning")


def test_overlap_metrics_alone_import_no_torch():
    program = (
        f"import sys, rlnlg; rlnlg.compare(['copy', 'lead-3'], {DEMO_FOLDER!r}, task='simplify', metrics='meteor');"
        f"rlnlg.evaluate('copy', {DEMO_FOLDER!r}, task='simplify'); assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_past_a_size_a_stated_sample_is_judged_unless_each_score_is_asked_for(monkeypatch, tmp_path):
    monkeypatch.setattr(JudgeMetric, "most_rows", 2)
    rows = [Example(str(n), "The cat sat on the mat.") for n in range(4)]
    outputs = ["The cat sat on the mat.", ""] * 2
    sampled = rlnlg.evaluate(outputs, rows, metrics="meaning")["metrics"]["meaning"]
    assert (sampled["score"], sampled["signature"].endswith("|sample:2")) == (100, True)
    whole = rlnlg.evaluate(outputs, rows, metrics="meaning", scores=tmp_path / "s.jsonl")["metrics"]["meaning"]
    assert (whole["score"], "sample" in whole["signature"]) == (50, False)
    assert [row["meaning"] for row in read_rows(tmp_path / "s.jsonl")] == [100, 0, 100, 0]


@pytest.mark.parametrize(("start", "rows_of_start"), [("A dog ran.", 100), ("The cat sat down.", 150)])
def test_a_system_that_no_verdict_rests_on_is_judged_on_fewer_rows(monkeypatch, start, rows_of_start):
    monkeypatch.setattr(JudgeMetric, "statistics", lambda _, outputs, __: np.ones((len(outputs), 3)))
    rows = [Example(str(n), "The cat sat on the mat.", ("The cat sat down.",)) for n in range(150)]
    systems = {"system": "The cat sat.", "control": "The cat.", "start": start, "baseline": "The cat sat down."}
    entries = [Entry(role, [System(role)], role, outputs=[[text] * 150]) for role, text in systems.items()]
    metrics = load_metrics(["rouge1", "grammar"], Context(Generation(), lambda: rows))

    def judged(entries):
        measured = measure(entries, rows, metrics, "text-to-text")
        return [table[:, 1].sum() for [table] in measured.tables["grammar"]], measured.signatures["grammar"]

    counts, signature = judged(entries)
    assert (counts, signature.endswith("|baselines:100")) == ([150, 150, rows_of_start, 100], True)
    assert judged([entries[3], entries[0]]) == ([150, 150], signature.removesuffix("|baselines:100"))
    judge_every_row(metrics)
    assert judged(entries)[0] == [150] * 4


@pytest.mark.slow
def test_a_run_paid_by_a_judge_is_judged_by_the_other_strength(options):
    settings = {"task": "simplify", "mle_steps": 0, "rl_steps": 1, "samples": 2, "batch_size": 2, "guard": False}
    data = {"data": DEMO[:2], "validation": DEMO[2:4], "test": DEMO[4:6]}
    scores = rlnlg.run(**options | settings | data, reward="sari + meaning")["systems"][1]["metrics"]
    assert networks.NETWORKS["verdict"].inference in scores["meaning"]["signature"]
    assert networks.NETWORKS["training"].inference in scores["meaning (reward)"]["signature"]
