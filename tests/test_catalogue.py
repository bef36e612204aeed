"""What ships beside the package: the experiment files, the demo and the scripts."""

import itertools
import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import rlnlg
from rlnlg.config import Config, read_layers, resolve
from rlnlg.data.splits import load_splits
from tests.tiny import toy_rows

ROOT = Path(__file__).parents[1]
ENVS, REWARDS, AGENTS = (sorted((ROOT / folder).glob("*.yaml")) for folder in ("envs", "rewards", "agents"))
AGENTS = [file for file in AGENTS if not (ROOT / "agents/small" / file.name).exists()]


EXPERIMENTS = list(itertools.islice(zip(*map(itertools.cycle, (ENVS, REWARDS, AGENTS)), strict=False), len(ENVS)))
RECIPES = sorted(file.name for file in (ROOT / "agents/small").iterdir())


def any_rows(count):
    """Each is a text, a triple and a marked mention, and has its facts."""
    rows = toy_rows(count)
    for row in rows:
        first, second, *rest = row["source"].split()
        row |= {"source": f"{first} | {' '.join(rest)} [[cat]] | {second}", "facts": [row["source"]]}
    return rows


@pytest.mark.slow(but=["asset-rouge-brevity-dpo", "rnnlg-rouge-brevity-rloo"])
@pytest.mark.parametrize("files", EXPERIMENTS, ids=lambda files: "-".join(file.stem for file in files))
def test_every_file_of_the_catalogue_runs(files, options, monkeypatch, no_default_judges):
    assert {file for files in EXPERIMENTS for file in files} == {*ENVS, *REWARDS, *AGENTS}
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr("rlnlg.evaluation.reward_metrics.JudgeMetric.most_rows", 2)
    comparison = rlnlg.run(
        *files, **options | dict.fromkeys(("data", "validation", "test"), any_rows(8)), steps=1, keep="none"
    )
    env, reward, agent = (yaml.safe_load(file.read_text()) for file in files)
    used = json.loads((options["out"] / "rl/last/rlnlg.json").read_text())["config"]
    assert all(used[key] == (env | reward | agent)[key] for key in ("task", "reward", "agent"))
    assert comparison["systems"][0]["metrics"].keys() >= set(env["metrics"])


@pytest.mark.slow(but=["dca", "gtr-lstm", "mixer", "neuralreg", "planning", "refresh"])
@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_trains_by_mle_and_by_rl(name, tmp_path, no_default_judges):
    files = [ROOT / "agents" / name, ROOT / "agents/small" / name]
    assert name == "refresh.yaml" or resolve(Config, read_layers(files[:1], {"data": ""}), "rl").encoder
    sizes = {"steps": 1, "batch_size": 2, "max_output_tokens": 4, "max_source_tokens": 20}
    sizes |= {"keep": "none", "control": False, "tune_decoding": False, "word_vectors": ""}
    if name == "refresh.yaml":
        del sizes["max_output_tokens"], sizes["max_source_tokens"]
    comparison = rlnlg.run(*files, data=any_rows(30), out=tmp_path, **sizes)
    task = resolve(Config, read_layers(files, {"data": ""}), "rl").task
    agent = yaml.safe_load(files[0].read_text()).get("agent", "grpo" if task == "text-to-text" else "rloo")
    assert [stage["agent"] for stage in comparison["systems"][1]["budget"]["stages"]] == ["mle", agent]


def test_the_table_of_recipes_is_that_of_the_recorded_results(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    table = runpy.run_path(str(ROOT / "scripts/reproduce.py"))["table"]
    results = json.loads((ROOT / "docs/recipes.json").read_text())
    for of_records in (False, True):
        assert table(results, of_records) in (ROOT / "docs/results.md").read_text()


@pytest.mark.slow
@pytest.mark.xdist_group("judges")
def test_the_demo_runs_its_packaged_config_on_held_out_data(monkeypatch, options):
    monkeypatch.setattr("rlnlg.evaluation.reward_metrics.JudgeMetric.most_rows", 4)
    run = rlnlg.api.run
    monkeypatch.setattr(
        rlnlg.api, "run", lambda *files, **given: run(*files, **given, model=options["model"], steps=1, eval_rows=4)
    )
    comparison = rlnlg.demo(options["out"])
    splits = load_splits(ROOT / "rlnlg/data/demo")
    assert comparison["n"] == len(splits.test) == 80
    assert "sari" in comparison["systems"][1]["metrics"]
    assert len({row.source for row in splits.train + splits.validation + splits.test}) == 400


def script(name, *arguments):
    command = [sys.executable, ROOT / "scripts" / name, *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.mark.slow
def test_the_benchmark_of_large_data_reports_time_and_memory(options):
    report = script("benchmark_data.py", options["data"], "--rows", "30", "--model", options["model"])
    assert float(re.search(r"30 rows: \d+ s, \d+ s of CPU, ([\d.]+) GiB", report)[1]) > 0


@pytest.mark.slow
def test_the_gpu_check_finds_parity_on_whatever_device_there_is():
    assert script("gpu_check.py", "--only", "t5 ", "--sizes").count("| ok: ") == 2


@pytest.mark.slow
def test_the_benchmark_reports_both_sides_and_accounts_for_the_step(options, tmp_path):
    (tmp_path / "cnndm").symlink_to(options["data"])
    report = script("benchmark.py", tmp_path, "rl-long", "--model", options["model"], "--repeats", "1")
    ours, plain = map(float, re.findall(r"([\d.]+) tokens/s", report))
    assert float(re.search(r"([\d.]+)x", report)[1]) == pytest.approx(ours / plain, rel=0.1, abs=0.01)
    assert re.findall(r"(\w+) \d+%", report) == ["encode", "sample", "guard", "score", "backward", "optimiser"]
