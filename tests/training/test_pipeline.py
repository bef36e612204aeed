import json
import re
import shutil
import signal
import subprocess
import sys

import pytest

import rlnlg
from rlnlg.errors import Interrupted
from rlnlg.storage import find_checkpoint
from tests.tiny import flags, read_rows, toy_rows


def brevity(outputs):
    return [-len(output) for output in outputs]


def saved_at(folder):
    return (folder / "last/rlnlg.json").stat().st_mtime_ns


def steps(folder):
    return [row["step"] for row in read_rows(folder / "metrics.jsonl") if "loss" in row]


@pytest.mark.xdist_group("judges")
def test_a_run_compares_its_stages_and_the_baseline_and_then_does_nothing(options, request):
    options |= {"task": "simplify", "prompt": "", "mle_steps": 3, "rl_steps": 2, "reward": ["sari", brevity]}
    options |= {"keep": "none"}
    out, comparison = options["out"], rlnlg.run(**options)
    assert (steps(out / "mle"), steps(out / "rl")) == ([1, 2, 3], [1, 2])
    assert [system["name"] for system in comparison["systems"]] == ["mle", "rl", "copy"]
    assert comparison == json.loads((out / "comparison.json").read_text())
    assert "rewarded with sari" in " ".join(comparison["verdicts"])
    for system, stage in zip(comparison["systems"], (out / "mle", out), strict=False):
        outputs = rlnlg.generate(stage, options["data"])
        assert system["metrics"]["sari"]["score"] == rlnlg.evaluate(stage, options["data"])["metrics"]["sari"]["score"]
        assert system["metrics"]["brevity"]["score"] == pytest.approx(sum(brevity(outputs)) / 8)
        assert outputs[0] in (out / "report.html").read_text()
    request.getfixturevalue("no_model_loads")
    assert rlnlg.run(**options) == comparison


def test_the_saved_config_repeats_the_run(options, tmp_path):
    comparison = rlnlg.run(**options, mle_steps=3, rl_steps=2, agent="scst", rl_lr=0.01)
    again = rlnlg.run(options["out"] / "config.yaml", out=tmp_path / "again")
    assert [one["metrics"] for one in again["systems"]] == [one["metrics"] for one in comparison["systems"]]


@pytest.mark.usefixtures("no_default_judges")
def test_without_mle_steps_the_users_checkpoint_is_the_reference_and_the_first_system(options, tmp_path):
    rlnlg.train(**options | {"out": tmp_path / "own"}, steps=8, task="simplify", prompt="the")
    comparison = rlnlg.run(**options | {"model": tmp_path / "own"}, mle_steps=0, rl_steps=2, keep="none")
    assert not (options["out"] / "mle").exists()
    expected = rlnlg.evaluate(tmp_path / "own", options["data"])["metrics"]["sari"]["score"]
    assert comparison["systems"][0]["metrics"]["sari"]["score"] == expected
    first = read_rows(options["out"] / "rl/metrics.jsonl")[1]
    assert first["kl"] == pytest.approx(0, abs=1e-5)
    assert "reward/sari" in first


def test_rows_that_run_would_test_on_are_kept_out_of_train_too(options, tmp_path):
    options |= {"data": toy_rows(60), "steps": 1}
    rlnlg.train(**options | {"out": tmp_path / "own"}, seed=1)
    rlnlg.run(**options | {"model": tmp_path / "own"}, mle_steps=0, seed=2)
    tested = [row["id"] for row in read_rows(options["out"] / "outputs/rl.jsonl")]
    assert tested == [row["id"] for row in read_rows(tmp_path / "own/held-out/test.jsonl")]


def test_other_rl_options_reuse_the_mle_stage_and_keep_the_earlier_rl_stage(options):
    out = options["out"]
    rlnlg.run(**options, steps=2)
    mle, first_log = saved_at(out / "mle"), read_rows(out / "rl/metrics.jsonl")
    rlnlg.run(**options, steps=2, agent="rloo")
    assert saved_at(out / "mle") == mle
    assert read_rows(out / "rl-1/metrics.jsonl") == first_log
    assert "agent: rloo" in (out / "rl/config.yaml").read_text()
    with pytest.raises(rlnlg.UserError, match="other settings: seed"):
        rlnlg.run(**options, steps=2, seed=4)


@pytest.mark.parametrize("mle_steps", [0, 2])
def test_the_control_continues_mle_for_as_long_as_rl_trained(options, mle_steps):
    out, options = options["out"], options | {"mle_steps": mle_steps, "rl_steps": 3}
    rlnlg.run(**options)
    comparison = rlnlg.run(**options | {"control": True})
    rl, control = (
        [row["seconds"] for row in read_rows(out / stage / "metrics.jsonl") if "loss" in row]
        for stage in ("rl", "control")
    )
    assert sum(control[:-1]) < sum(rl) <= sum(control)
    assert [system["name"] for system in comparison["systems"]] == [
        "mle",
        "rl",
        "control",
        *["start"][:mle_steps],
        "copy",
    ]
    assert [stage["agent"] for stage in comparison["systems"][2]["budget"]["stages"]] == ["mle"] * (1 + bool(mle_steps))
    finding = (
        r"rl is (ahead of|not shown to differ from|behind) the control, MLE continued|rl is [a-z ]+ control, the strong"
    )
    assert re.search(finding, " ".join(comparison["verdicts"]))
    assert rlnlg.run(**options | {"control": True}) == comparison


def test_minutes_are_shared_and_going_on_leaves_the_mle_stage_alone(options):
    for _ in range(2):
        rlnlg.run(**options, steps=50, minutes=1e-9)
    assert (steps(options["out"] / "mle"), steps(options["out"] / "rl")) == ([1], [1, 2])


SHORTER = """
import os, signal
from pathlib import Path

calls = 0

def score(outputs):
    global calls
    calls += 1
    if calls == 3 and Path(__file__).with_name("interrupt").exists():
        os.kill(os.getpid(), signal.SIGINT)
    return [-len(output) for output in outputs]
"""


@pytest.fixture
def interrupted(options, tmp_path):
    """Runs with a reward from a file, and stops in the RL stage's first step."""
    (tmp_path / "shorter.py").write_text(SHORTER)
    options |= {"reward": f"{tmp_path}/shorter.py:score", "mle_steps": 1, "rl_steps": 4, "rl_lr": 0.03}
    options |= {"eval_every": 0, "guard": False}

    def run(**changes):
        (tmp_path / "interrupt").touch()
        with pytest.raises(Interrupted):
            rlnlg.run(**options | changes)
        (tmp_path / "interrupt").unlink()

    return run


def reported(out):
    return [row["output"] for row in read_rows(out / "outputs/rl.jsonl")]


def test_a_run_stands_for_its_finished_stage_and_takes_it_back(options, interrupted, tmp_path):
    out, comparison = options["out"], rlnlg.run(**options)
    finished_at = saved_at(out / "rl")
    (tmp_path / "shorter.py").write_text(SHORTER + "# a comment\n")
    interrupted()
    assert rlnlg.generate(out, options["data"]) == reported(out) != rlnlg.generate(out / "rl", options["data"])
    (tmp_path / "shorter.py").write_text(SHORTER)
    assert rlnlg.run(**options) == comparison
    assert saved_at(out / "rl") == finished_at
    assert find_checkpoint(str(out)).store.root == out / "rl/last"
    assert [steps(folder) for folder in out.glob("rl-*")] == [[1]]


def test_a_run_that_goes_on_stands_for_its_report_until_the_next_one(options, interrupted):
    rlnlg.run(**options)
    interrupted(rl_steps=6)
    assert find_checkpoint(str(options["out"])).step == 4
    rlnlg.run(**options | {"rl_steps": 6})
    assert find_checkpoint(str(options["out"])).step == 6


def test_a_stage_that_replaces_a_deleted_one_is_not_taken_for_the_reported_one(options, interrupted):
    rlnlg.run(**options)
    shutil.rmtree(options["out"] / "rl")
    for _ in range(2):
        interrupted()
    assert find_checkpoint(str(options["out"])).step == 2


def test_a_run_does_not_set_aside_the_model_that_it_starts_from(options):
    rlnlg.run(**options, steps=1, eval_every=0)
    with pytest.raises(rlnlg.UserError, match=r"model: .* is in the stage that would be replaced"):
        rlnlg.run(**options | {"model": options["out"]}, mle_steps=0, rl_steps=1)
    assert not (options["out"] / "rl-1").exists()


def test_comments_in_the_config_that_was_the_input_are_kept(options):
    rlnlg.run(**options, steps=1)
    config = options["out"] / "config.yaml"
    config.write_text("# for the paper\n" + config.read_text().replace("\nrl:\n", "\nrl:  # too short\n"))
    rlnlg.run(config, out=options["out"], rl_steps=2)
    assert config.read_text().startswith("# for the paper\n")
    assert "# too short\nrl:\n  steps: 2\n" in config.read_text()


@pytest.mark.slow
def test_an_edited_metric_gives_a_new_comparison(options, tmp_path):
    scores = []
    for value in (1, 20):
        (tmp_path / "mine.py").write_text(f"def score(outputs):\n    return [{value}] * len(outputs)\n")
        command = [sys.executable, "-m", "rlnlg", "run", *flags(options), "--steps=0", "--json"]
        printed = subprocess.run(
            [*command, f"--metrics=rouge,{tmp_path}/mine.py:score"], capture_output=True, check=True
        )
        scores.append(list(json.loads(printed.stdout)["systems"][1]["metrics"].values())[1]["score"])
    assert scores == [1, 20]


def test_more_mle_is_refused_before_it_replaces_the_start_of_an_unfinished_rl_stage(options, interrupted):
    interrupted()
    with pytest.raises(rlnlg.UserError, match="give --mle-steps 1,"):
        rlnlg.run(**options | {"mle_steps": 3})
    rlnlg.run(**options)
    assert (steps(options["out"] / "mle"), steps(options["out"] / "rl")) == ([1], [1, 2, 3, 4])


def test_more_mle_that_is_interrupted_resumes(options):
    def interrupt(row):
        if row["step"] == 2:
            signal.raise_signal(signal.SIGINT)

    options |= {"rl_steps": 1, "eval_every": 0}
    rlnlg.run(**options, mle_steps=1)
    with pytest.raises(Interrupted):
        rlnlg.run(**options, mle_steps=4, callbacks=[interrupt])
    rlnlg.run(**options, mle_steps=4)
    assert steps(options["out"] / "mle") == [1, 2, 3, 4]
