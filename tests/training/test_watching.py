"""What a user sees of a run before it, during it, and on disk after it."""

import json
import os
import re
import sqlite3
import time
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

import rlnlg
from rlnlg.cli import main
from rlnlg.rewards.judges import networks
from rlnlg.storage import cache
from rlnlg.training import loop, watching
from tests.articles import articles, tiny_encoder
from tests.tiny import assert_same_run, flags, read_rows, toy_rows


def test_a_dry_run_writes_nothing_and_counts_what_the_real_one_does(options, tmp_path, monkeypatch):
    monkeypatch.setenv("RLNLG_CACHE", str(tmp_path / "cache"))
    scored = []

    def length(outputs):
        scored.extend(outputs)
        return [len(output) for output in outputs]

    options |= {"reward": length, "steps": 6, "eval_every": 3, "samples": 4, "prompt": "old ", "max_source_tokens": 8}
    before = set(tmp_path.rglob("*"))
    plan = rlnlg.train(**options, dry_run=True)
    assert set(tmp_path.rglob("*")) == before
    first, *_ = rows = read_rows(options["data"] / "train.jsonl")
    assert (plan["example"], plan["config"]["samples"]) == (f"old {first['source']}", 4)
    assert plan["cut_sources"] == sum(len(row["source"].split()) > 6 for row in rows) / len(rows) > 0
    assert any("sources are cut" in warning for warning in plan["warnings"])
    assert any(warning.startswith("reward: repeated text is paid") for warning in plan["warnings"])

    scored.clear()
    rlnlg.train(**options)
    assert plan["reward_calls"] == pytest.approx(len(scored), abs=8)  # a few more are for trying the reward out
    written = sum(file.stat().st_size for file in options["out"].rglob("*.safetensors"))
    assert written < plan["disk_bytes"] < 1.5 * written


def test_a_dry_run_of_a_whole_run_needs_no_folder_and_prints_each_part(options, capsys):
    del options["out"], options["control"], options["tune_decoding"]
    assert main(["run", *flags(options), "--steps", "2", "--dry-run"]) == 0
    assert re.search(r"time .*mle .*rl .*control .*choice of decoding .*comparison", capsys.readouterr().out)


@pytest.mark.parametrize("limit", [2, 60])
def test_a_dry_run_warns_of_cut_references_under_the_users_limit_alone(options, limit):
    rows = read_rows(options["data"] / "train.jsonl")
    rows = [*rows, *({"source": row["source"], "references": [" ".join([row["source"]] * 3)]} for row in rows[:5])]
    plan = rlnlg.train(**options | {"data": rows, "max_output_tokens": limit}, steps=2, eval_every=0, dry_run=True)
    cuts = [warning.split()[-1] for warning in plan["warnings"] if "references are longer" in warning]
    assert cuts == ["(2)"] * (limit == 2)


def test_callbacks_get_each_row_and_can_end_the_stage(options):
    rows = []
    callbacks = [rows.append, lambda row: row["step"] >= 3]
    assert rlnlg.train(**options, steps=9, eval_every=2, callbacks=callbacks)["step"] == 3
    assert rows == read_rows(options["out"] / "metrics.jsonl")
    assert rlnlg.train(**options, steps=9, eval_every=2, callbacks=callbacks)["step"] == 3
    assert rlnlg.train(**options, steps=9, eval_every=2)["step"] == 9
    with pytest.raises(rlnlg.UserError, match="callbacks: <lambda> failed"):
        rlnlg.train(**options, steps=10, callbacks=lambda row: row["absent"])


def test_each_steps_rollouts_are_kept_with_their_parts_advantages_and_faults(options):
    def length(outputs):
        return [len(output) for output in outputs]

    settings = {"reward": [length, "rouge1"], "kl": 0, "reward_spread": 0, "temperature": 3, "samples": 6}
    for steps in (2, 4):
        rlnlg.train(**options, **settings, steps=steps, eval_every=0)
    rows = read_rows(options["out"] / "rollouts.jsonl")
    assert [row["step"] for row in rows] == [1, 2, 3, 4]
    samples = [sample for row in rows for sample in row["samples"]]
    assert all(sample["parts"]["length"] == len(sample["output"]) for sample in samples)
    assert any(sample["faults"] for sample in samples)
    assert all(sample["advantage"] <= 0 for sample in samples if sample["faults"])
    for row in rows:
        sound = sorted((one for one in row["samples"] if not one["faults"]), key=lambda one: one["reward"])
        assert [one["advantage"] for one in sound] == pytest.approx(sorted(one["advantage"] for one in sound))


def test_the_console_shows_other_sources_in_turn_and_says_each_notice_once(options, capsys):
    rlnlg.run(**options | {"control": True, "data": toy_rows(60)}, steps=2, eval_every=1, max_source_tokens=6)
    said = capsys.readouterr().err
    assert [said.count(notice) for notice in ("training sources are cut", "no test split", " trains on ")] == [1] * 3
    assert len(set(re.findall(r"(?m)^< (.*)", said)[:3])) == 3
    assert "control step 0" in said
    assert "repeated " not in said


def on_disk(folder):
    return sum({file.stat().st_ino: file.stat().st_size for file in folder.rglob("*.safetensors")}.values())


@pytest.mark.slow
def test_a_finished_run_takes_half_the_disk_and_can_still_be_extended(options, tmp_path):
    options |= {"control": True, "eval_every": 1, "mle_steps": 3, "rl_steps": 2, "guard": False}
    whole, pruned = options | {"out": tmp_path / "whole"}, options | {"prune": True}
    comparison = rlnlg.run(**pruned)
    model = (options["model"] / "model.safetensors").stat().st_size
    assert on_disk(options["out"]) < 6.2 * model  # of the 12 that three stages write
    assert rlnlg.run(**pruned) == comparison
    assert len(rlnlg.generate(options["out"] / "mle", options["data"])) == 8

    for longer in ({"rl_steps": 4}, {"rl_steps": 4, "mle_steps": 6}):
        rlnlg.run(**pruned | longer)
        rlnlg.run(**whole | longer)
        assert_same_run(tmp_path / "whole/rl", options["out"] / "rl")


def test_the_cache_stops_growing_at_its_limit_and_keeps_the_newest(tmp_path, monkeypatch):
    monkeypatch.setenv("RLNLG_CACHE", str(tmp_path))
    monkeypatch.setenv("RLNLG_CACHE_GB", "0.0004")
    for number in range(100):
        cache.cached("test", [number], lambda _: [bytes(10_000)])
    assert (tmp_path / "test.sqlite").stat().st_size < 300_000
    assert cache.cached("test", [99], pytest.fail) == [bytes(10_000)]
    for days, name in enumerate("abc"):
        (path := tmp_path / f"{name}.arpa").write_bytes(bytes(90_000))
        os.utime(path, (0, time.time() - (days + 2) * 86400))
    cache.make_room(tmp_path / "c.arpa")
    assert sorted(path.stem for path in tmp_path.glob("*.arpa")) == ["a", "c"]


def test_mlflow_gets_one_run_across_resuming(options, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.chdir(tmp_path)
    pytest.importorskip("mlflow")
    for steps in (1, 2):
        rlnlg.train(**options, steps=steps, eval_every=0, report_to="mlflow")
    logged = sqlite3.connect(tmp_path / "mlflow.db").execute(
        "SELECT run_uuid, value FROM metrics WHERE key = 'train/loss' ORDER BY step"
    )
    runs, losses = zip(*logged, strict=True)
    assert (len(set(runs)), list(losses)) == (1, [row["loss"] for row in read_rows(options["out"] / "metrics.jsonl")])


def test_wandb_gets_each_row_offline(options, tmp_path, monkeypatch):
    private = {name: str(tmp_path / name) for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR")}
    for name, value in {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", **private}.items():
        monkeypatch.setenv(name, value)
    wandb = pytest.importorskip("wandb")
    rlnlg.train(**options, steps=2, eval_every=0, report_to="wandb")
    wandb.teardown()
    [record] = options["out"].rglob("*.wandb")
    for row in read_rows(options["out"] / "metrics.jsonl"):
        assert json.dumps(row["loss"]).encode() in record.read_bytes()


def test_the_time_left_does_not_count_the_first_validation_as_a_step(options, monkeypatch):
    validations, notes, shown, validate = [], [], [], loop.Trainer._validate
    clock = SimpleNamespace(
        monotonic=lambda: 60.0 * len(notes) + 3600 * len(validations), perf_counter=time.perf_counter
    )
    monkeypatch.setattr(loop, "time", clock)
    monkeypatch.setattr(loop.Trainer, "_validate", lambda self: validations.append(1) or validate(self))
    monkeypatch.setattr(loop, "_note", lambda _: notes.append(1) or "")
    monkeypatch.setattr(loop, "progress", lambda *_: nullcontext(lambda _, note: shown.append(note)))
    rlnlg.train(**options, steps=11, eval_every=11)
    assert shown[0] == "  about 10 min of training left"


def test_the_time_left_does_not_rest_on_the_pass_that_encodes_an_extractors_documents(tmp_path, monkeypatch):
    validations, notes, shown, validate = [], [], [], loop.Trainer._validate

    def now():  # each of the first pass's three steps takes ten minutes, and each later one a minute
        return 60.0 * len(notes) + 540 * min(len(notes), 3) + 3600 * len(validations)

    monkeypatch.setattr(loop.Trainer, "_validate", lambda self: validations.append(1) or validate(self))
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=now, perf_counter=time.perf_counter))
    monkeypatch.setattr(loop, "_note", lambda _: notes.append(1) or "")
    monkeypatch.setattr(loop, "progress", lambda *_: nullcontext(lambda _, note: shown.append(note.strip())))
    sizes = {"steps": 9, "batch_size": 4, "hidden_size": 8, "eval_every": 3, "validation": articles(2, seed=1)}
    rlnlg.train(task="extract", model=tiny_encoder(tmp_path / "bert"), data=articles(12), out=tmp_path / "run", **sizes)
    assert shown[1:4] == ["about 10 min left of the first pass", "", "about 5 min of training left"]


def test_a_tracker_that_goes_down_during_a_run_does_not_end_it(options, monkeypatch, capsys):
    tracker = Mock(**{"close.side_effect": ConnectionError("down")})
    monkeypatch.setitem(watching.TRACKERS, "mlflow", Mock(side_effect=[tracker, ConnectionError("still down")]))
    monkeypatch.setattr(watching, "find_spec", bool)
    assert rlnlg.run(**options, steps=1, report_to="mlflow")["systems"][1]["name"] == "rl"
    assert re.findall(r"mlflow failed.*: (.+)", capsys.readouterr().err) == ["down", "still down"]


def test_a_dry_run_goes_without_a_default_judge_that_the_run_would(options, monkeypatch, tmp_path):
    monkeypatch.setitem(networks.NETWORKS, "verdict", networks.Networks(*[str(tmp_path)] * 3, 1, 1.0, str(tmp_path), 1))
    assert (
        rlnlg.run(**options, task="simplify", keep="none", steps=1, dry_run=True)["seconds_by_part"]["comparison"] > 0
    )
