"""A key or a password reaches its plug-in, and no file or message."""

import json
import re
import traceback

import pytest

import rlnlg
from rlnlg.cli import main
from rlnlg.cluster.workers import Workers
from rlnlg.runtime.group import ALONE
from tests.tiny import assert_same_run, flags, read_rows

KEY, NEW_KEY = "sk-made-up-4471", "sk-made-up-9920"
JUDGE = """
import sys

def judge(outputs, api_key, weight=1):
    assert api_key.startswith("sk-made-up-"), "the plug-in did not get the real key"
    print("calling with", api_key)
    return [weight * len(output) / 10 for output in outputs]

def refuse(outputs, **options):
    print(options, file=sys.stderr)
    raise PermissionError(f"401 for {options}")

async def refuse_later(output, **options):
    raise PermissionError(f"401 for {options}")
"""


@pytest.fixture(autouse=True)
def plugin(tmp_path_factory, monkeypatch):
    """Each test is a new process, which has seen no secret."""
    (folder := tmp_path_factory.mktemp("plugin")).joinpath("my.py").write_text(JUDGE)
    monkeypatch.chdir(folder)
    monkeypatch.setattr("rlnlg.redaction._masks", {})


def holding(secret, folder):
    """The files that have the secret in their content or their name."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return [path for path in files if secret.encode() in bytes(path) + path.read_bytes()]


def test_a_run_writes_and_prints_no_key_and_resumes_with_a_new_one(options, tmp_path, capfd, monkeypatch):
    monkeypatch.setenv("RLNLG_CACHE", str(tmp_path / "cache"))

    def run(key, steps, out):
        judge = f'my.py:judge(api_key="{key}")'
        named = {"reward": f"rouge1+{judge}", "metrics": f"rouge1,{judge}", "rl_select": judge, "out": out}
        assert main(["run", *flags(options | named), "--mle-steps=1", f"--rl-steps={steps}", "--eval-every=1"]) == 0

    run(KEY, 1, options["out"])
    run(NEW_KEY, 2, options["out"])
    run(KEY, 2, tmp_path / "whole")
    assert_same_run(tmp_path / "whole/rl", options["out"] / "rl")
    assert not (options["out"] / "rl-1").exists()
    assert holding("made-up-", tmp_path) == []
    shown = "".join(capfd.readouterr())
    assert "made-up-" not in shown
    assert "calling with <hidden>" in shown
    assert len(rlnlg.generate(options["out"], options["data"])) == 8
    with pytest.raises(rlnlg.UserError, match=r"secret in api_key was not saved.*api_key=\$NAME"):
        rlnlg.run(options["out"] / "config.yaml", out=options["out"])


def test_a_key_from_a_variable_lets_the_saved_config_resume(options, tmp_path, monkeypatch):
    reward = "my.py:judge(api_key=$JUDGE_KEY, weight=2)"
    with pytest.raises(rlnlg.UserError, match="JUDGE_KEY is not set"):
        rlnlg.train(**options, steps=1, reward=reward)
    monkeypatch.setenv("JUDGE_KEY", KEY)
    rlnlg.train(**options, steps=1, reward=reward)
    monkeypatch.setenv("JUDGE_KEY", NEW_KEY)
    assert rlnlg.train(options["out"] / "config.yaml", out=options["out"], steps=2)["step"] == 2
    assert holding("made-up-", tmp_path) == []
    with pytest.raises(rlnlg.UserError, match="other settings: reward"):
        rlnlg.train(**options, steps=3, reward=reward.replace("2", "3"))


def test_a_run_that_was_saved_with_its_key_resumes_and_sheds_it(options, tmp_path):
    options |= {"reward": f'my.py:judge(api_key="{KEY}")', "eval_every": 1}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rlnlg.redaction._secret_spans", lambda text: [])  # as rlnlg 0.1 saved it
        patch.setattr("rlnlg.training.logs.Log.add_notes", lambda *_: None)  # which kept no rollouts
        rlnlg.train(**options, steps=1)
    assert options["out"] / "metrics.jsonl" in holding(KEY, tmp_path)
    assert KEY not in json.dumps(rlnlg.compare(["copy", options["out"]], options["data"]))
    rlnlg.train(**options, steps=2)
    rlnlg.train(**options | {"out": tmp_path / "whole"}, steps=2)
    assert_same_run(tmp_path / "whole", options["out"])
    assert holding(KEY, options["out"] / "last") == []


def test_a_sweep_names_no_trial_by_a_key(options, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(Workers, "each", lambda _, tasks: [task(ALONE) for task in tasks])
    for key in (KEY, NEW_KEY):
        rewards = ",".join(f'my.py:judge(api_key="{key}", weight={weight})' for weight in (1, 2))
        result = rlnlg.sweep(**options, mle_steps=0, rl_steps=1, guard=False, grid=[f"reward={rewards}"])
    assert len(list((options["out"] / "rl").iterdir())) == 2
    assert holding("made-up-", tmp_path) == []
    assert "made-up-" not in json.dumps(result) + "".join(capfd.readouterr())


def test_a_comparison_names_a_metric_without_its_key(options, tmp_path):
    files = {"report": tmp_path / "a.html", "table": [tmp_path / f"a.{suffix}" for suffix in ("md", "tex", "csv")]}
    result = rlnlg.compare(["copy", "lead-3"], options["data"], metrics=f"my.py:judge(api_key={KEY})", **files)
    assert list(result["systems"][0]["metrics"]) == ["my.py:judge(api_key=<hidden>)"]
    assert holding(KEY, tmp_path) == []


SECRET = "Zq81-made-up"


@pytest.mark.parametrize(
    "reward",
    [
        f"my.py:refuse(token={SECRET})",
        f"my.py:refuse(password='{SECRET}', n=2)",
        f'my.py:refuse(url="https://me:{SECRET}@judge.invalid/v1")',
        f'my.py:refuse(url="https://judge.invalid/v1?model=a&key={SECRET}")',
        f'my.py:refuse(headers={{"Accept": "a", "Authorization": "Bearer {SECRET}"}})',
        f'my.py:refuse(keys=["{SECRET}", "{SECRET}2"])',
        f'my.py:refuse_later(apiKey="{SECRET}")',
        f'my.py:nothing(api_key="{SECRET}")',
        f'nowhere.py:judge(api_key="{SECRET}")',
        f'rouge(api_key="{SECRET}")',
        f'my.py:refuse(api_key="{SECRET}"',
        f'my.py:refuse(api_key="{SECRET})',
        f'my.py:refuse("{SECRET}")',
        f'my.py:refuse(api_key="{SECRET}") + my.py:refuse(api_key="{SECRET}2")',
        f"fluency(lm=https://me:{SECRET}@models.invalid/a.arpa)",
    ],
)
def test_an_error_and_its_traceback_show_no_secret(reward, capfd):
    with pytest.raises(rlnlg.UserError) as caught:
        rlnlg.evaluate(["a"], ["a"], metrics=[reward], reward_retries=0)
    assert SECRET not in "".join([*traceback.format_exception(caught.value), *capfd.readouterr()])


@pytest.mark.usefixtures("s3", "no_model_loads")
@pytest.mark.parametrize("key", ["data", "model", "out", "validation"])
@pytest.mark.parametrize(
    "url", [f"https://me:{SECRET}@a.invalid/b", f"s3://me:{SECRET}@runs/a", f"https://a.invalid/b?sig={SECRET}"]
)
def test_a_url_with_a_secret_is_refused_without_being_shown(key, url, options, capfd):
    assert main(["train", *flags(options | {key: url})]) == 2
    assert re.fullmatch(r"error: .*\n", shown := capfd.readouterr().err)
    assert SECRET not in shown


@pytest.mark.parametrize(
    "given",
    [
        {"reward": f"my.py:judge(api_key={KEY})"},
        {"metrics": f"rouge,my.py:judge(api_key={KEY})"},
        {"pip": f"git+https://me:{KEY}@code.invalid/judge.git"},
    ],
)
def test_a_job_uploads_no_secret_and_says_how_to_forward_it(given, options, monkeypatch):
    monkeypatch.setattr("rlnlg.cluster.submission._client", lambda _: pytest.fail("the job was sent"))
    with pytest.raises(rlnlg.UserError, match=r"<hidden>.* holds a secret.*--env NAME"):
        rlnlg.submit("run", address="http://cluster.invalid", **options | given)


def test_a_password_in_the_clusters_address_is_not_shown(options, monkeypatch):
    def refuse(address):
        raise ConnectionError(f"no answer from {address}, given {SECRET}")

    monkeypatch.setattr("rlnlg.cluster.submission._client", refuse)
    with pytest.raises(rlnlg.UserError, match=r"Jobs API at https://<hidden>@cluster\.invalid") as caught:
        rlnlg.submit("run", address=f"https://me:{SECRET}@cluster.invalid", **options)
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_ordinary_options_stay_in_the_log(options):
    rlnlg.train(**options, steps=1, eval_every=0, reward=f"my.py:judge(weight=2, api_key='{KEY}')")
    assert "reward/my.py:judge(weight=2, api_key='<hidden>')" in read_rows(options["out"] / "metrics.jsonl")[0]
