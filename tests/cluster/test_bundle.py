"""What a job uploads."""

import contextlib
import shutil
from importlib.metadata import distributions

import numpy as np
import pandas as pd
import pytest
import yaml

import rlnlg
from rlnlg.cli import main
from rlnlg.cluster.bundle import Bundle
from rlnlg.cluster.job import package_name
from rlnlg.cluster.private import private_environment
from rlnlg.data.splits import read_split
from rlnlg.rewards import load_reward
from tests.tiny import toy_examples, toy_rows

PROJECT = {
    "judge.py": "import os, util.text\nfrom keys import NAME\n"
    "FILES = 'lists', 'stop.txt', '.env', 'api_key.txt', 'me.txt'\n"
    "def score(outputs): return [util.text.size(output) for output in outputs]\n",
    "keys.py": "NAME = 'keywords.txt'\n",
    "keywords.txt": "a",
    "lists/stop.txt": "a",
    "util/text.py": "from . import deeper\nsize = deeper.size\n",
    "util/deeper.py": "size = len\n",
    "util/unused.py": "",
    "notes.py": "",
    "key_phrases/list.txt": "a",
    ".env": "A=b",
    "api_key.txt": "b",
    "me.txt": "-----BEGIN OPENSSH PRIVATE KEY-----\n",
    "id_rsa": "b",
    "secrets/openai.txt": "b",
    ".private.py": "",
    "runs/old/.rlnlg": "run",
    "runs/old/config.yaml": "",
    ".git/config": "",
}
NEEDED = {"judge.py", "keys.py", "keywords.txt", "lists/stop.txt", "util/text.py", "util/deeper.py"}


@pytest.fixture
def bundle(tmp_path, monkeypatch):
    for name, text in PROJECT.items():
        (tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "project" / name).write_text(text)
    monkeypatch.chdir(tmp_path / "project")
    return Bundle(tmp_path / "bundle")


@pytest.mark.parametrize("reward", ["0.5*rouge+judge.py:score", "judge:score"])
def test_a_reward_takes_what_it_imports_and_names_but_no_secret(reward, bundle, capsys):
    assert bundle.setting("reward", reward) == reward
    assert bundle.sizes.keys() == NEEDED
    assert capsys.readouterr().err.count("looks like a secret") == 3


def test_including_a_folder_leaves_out_runs_and_secrets(bundle):
    bundle.include(".")
    assert bundle.sizes.keys() == NEEDED | {"notes.py", "util/unused.py", "key_phrases/list.txt"}


def test_a_stages_own_select_is_shipped_and_screened(bundle):
    bundle.setting("rl_select", "judge.py:score")
    assert bundle.sizes.keys() == NEEDED
    with pytest.raises(rlnlg.UserError, match="holds a secret"):
        bundle.setting("rl_select", "judge.py:score(api_key=abcdef123456)")


def test_a_word_that_is_also_a_folders_name_uploads_nothing(bundle):
    for name in ("training", "pointer-generator"):
        (bundle.cwd / name).mkdir()
        (bundle.cwd / name / "notes.txt").write_text("private")
    bundle.setting("reward", "meaning(strength=training)")
    assert (bundle.setting("model", "pointer-generator"), bundle.sizes) == ("pointer-generator", {})


def test_a_data_frames_arrays_arrive_as_lists(bundle):
    name = bundle.setting("data", pd.DataFrame({"source": ["a b"], "keywords": [np.array(["cat", "sat"])]}))
    assert read_split(bundle.root / name, "test")[0].columns["keywords"] == ["cat", "sat"]


def test_a_checkpoint_takes_the_files_that_it_names(bundle, options):
    rlnlg.train(**options, steps=1, metrics="rouge1,judge.py:score")
    bundle.setting("model", str(options["out"]))
    assert bundle.sizes.keys() > NEEDED


@pytest.mark.parametrize(("base", "is_shipped"), [("models/base", True), ("{}/models/base", False)])
def test_an_adapters_base_is_shipped_where_the_job_will_find_it(base, is_shipped, bundle):
    for name in ("models/base", "adapter"):
        (bundle.cwd / name).mkdir(parents=True)
    (bundle.cwd / "models/base/config.json").write_text("{}")
    (bundle.cwd / "adapter/adapter_config.json").write_text(
        f'{{"base_model_name_or_path": "{base.format(bundle.cwd)}"}}'
    )
    bundle.setting("model", "adapter")
    assert ("models/base/config.json" in bundle.sizes) == is_shipped


def test_files_from_outside_the_working_directory_work_where_they_arrive(bundle, options, tmp_path, monkeypatch):
    monkeypatch.chdir(options["data"])
    bundle = Bundle(tmp_path / "other")
    rlnlg.train(**options, steps=1)
    rlnlg.lm(options["data"], out=tmp_path / "toy.arpa")
    reward = f"../project/judge.py:score + fluency(lm={tmp_path}/toy.arpa)"
    expected = load_reward(reward)(["the cat"], toy_examples(1)).total, rlnlg.generate(options["out"], options["data"])
    name = bundle.config({"reward": reward, "data": ".", "test": toy_rows(2), "model": str(options["out"] / "last")})
    assert not [name for name in bundle.sizes if "optimiser" in name]
    (tmp_path / "toy.arpa").unlink()
    for folder in (tmp_path / "project", options["out"]):
        shutil.rmtree(folder)
    monkeypatch.chdir(bundle.root)
    config = yaml.safe_load((bundle.root / name).read_text())
    assert load_reward(config["reward"])(["the cat"], toy_examples(1)).total == expected[0]
    assert len(rlnlg.generate(config["model"], config["data"])) == len(expected[1])
    assert read_split(config["test"], "test") == toy_examples(2)


def test_data_too_large_to_upload_is_named_and_keeps_its_path(bundle, tmp_path, capsys):
    with (path := tmp_path / "project/train.jsonl").open("wb") as file:
        file.truncate(200 * 2**20)
    assert (bundle.setting("data", "."), bundle.sizes) == (str(path.parent), {})
    assert "(200 MiB) is too large to upload, so the cluster must have it" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"data": "nowhere"}, "no nowhere to upload"),
        ({"reward": "nowhere.py:score"}, "there is no file"),
        ({"reward": len}, "a job takes it as text"),
        ({"lr": -1}, "lr: should be"),
        ({"env": "RLNLG_UNSET"}, "RLNLG_UNSET is not set"),
    ],
)
def test_a_mistake_is_refused_on_the_client(mistake, message, options):
    with pytest.raises(rlnlg.UserError, match=message):
        rlnlg.submit("run", address="http://127.0.0.1:1", **options | mistake)


def test_only_what_a_cluster_lacks_is_installed():
    from rlnlg.cluster.submission import lacking

    versions = {package_name(one.name): one.version for one in distributions()}
    assert lacking(versions) == []
    versions = {name: version for name, version in versions.items() if name not in ("pandas", "kenlm")}
    assert lacking(versions | {"transformers": "4.50.0"}) == ["transformers<6,>=5.27", "pandas"]


def test_a_head_is_given_what_keeps_it_off_the_network_whatever_the_user_has_set(tmp_path, monkeypatch):
    for name, value in {"RAY_AUTH_MODE": "disabled", "RAY_USAGE_STATS_ENABLED": "1", "RAY_AUTH_TOKEN": "x"}.items():
        monkeypatch.setenv(name, value)
    env = private_environment(tmp_path)
    assert yaml.safe_load((tmp_path / env["HOME"] / "ray_bootstrap_config.yaml").read_text()) == {}
    assert (env["RAY_AUTH_MODE"], env["RAY_USAGE_STATS_ENABLED"], env.get("RAY_AUTH_TOKEN")) == ("token", "0", None)
    assert "//" not in env["RAY_USAGE_STATS_REPORT_URL"]


def test_a_constraints_file_is_shipped_and_keeps_its_level(tmp_path, monkeypatch):
    (tmp_path / "job").mkdir()
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    (tmp_path / "mine.py").write_text("def score(outputs): return [1] * len(outputs)")
    shipped, plain = Bundle(tmp_path / "job").setting("keep", f"{tmp_path}/mine.py:score>=0.5, bleu")
    file, _, rest = shipped.partition(":")
    assert ((tmp_path / "job" / file).is_relative_to(tmp_path / "job"), rest, plain) == (True, "score>=0.5", "bleu")
    assert (tmp_path / "job" / file).read_text() == (tmp_path / "mine.py").read_text()


def test_a_job_may_replace_the_agent_of_a_file_that_has_that_agents_keys(options, tmp_path, monkeypatch):
    def run_here(bundle, arguments, _, out, *__):
        with contextlib.chdir(bundle.root):
            return main([*arguments, f"--out={out}"])

    monkeypatch.setattr("rlnlg.cluster.submission.submit_job", run_here)
    (file := tmp_path / "reinforce.yaml").write_text("agent: reinforce\nbaseline: learned\n")
    assert rlnlg.submit("train", file, address="unused", **options, agent="rloo", steps=1, eval_every=0) == 0
