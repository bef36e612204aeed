import os
import shutil
import signal

import pytest
import yaml

import rlnlg
from rlnlg.errors import Interrupted
from tests.tiny import assert_same_run, read_rows, saved, tiny_model, toy_rows, write_rows

LENGTH = "def length(outputs):\n    return [len(output) / 10 for output in outputs]\n"


@pytest.mark.slow(but=["mid-epoch", "epoch-settings0"])
@pytest.mark.parametrize(
    "settings",
    [
        {"agent": "mle"},
        {"agent": "mle", "lora": 2, "fast": False},
        {"agent": "rloo", "kl": 0.1, "schedule": "cosine", "decay_steps": 8},
        {"agent": "reinforce", "baseline": "learned", "entropy": 0.01, "mle_weight": 0.1},
        {"agent": "scst", "lora": 2},
        {"agent": "grpo", "precision": "bf16"},
    ],
)
@pytest.mark.parametrize("batch_size", [4, 3], ids=["at the end of an epoch", "mid-epoch"])
def test_three_steps_and_three_more_equal_six(settings, batch_size, options, tmp_path):
    options |= {"batch_size": batch_size, "eval_every": 3, **settings}
    rlnlg.train(**options | {"out": tmp_path / "whole"}, steps=6)
    rlnlg.train(**options, steps=3)
    assert rlnlg.train(**options, steps=6)["step"] == 6
    assert_same_run(tmp_path / "whole", options["out"])
    rows = [row for row in read_rows(options["out"] / "metrics.jsonl") if "loss" in row]
    assert [row["step"] for row in rows] == [1, 2, 3, 4, 5, 6]
    if settings["agent"] != "mle":
        assert abs(rows[0]["kl"]) < (0.02 if "precision" in settings else 1e-4) < abs(rows[3]["kl"]), (
            "the reference is the starting model, not the resumed one"
        )


class Trouble:
    """A reward that does something else on one of its calls."""

    def __init__(self, call=None, act=None):
        self.calls, self.call, self.act = 0, call, act

    def __call__(self, outputs):
        self.calls += 1
        return (self.calls == self.call and self.act(outputs)) or [len(output) / 10 for output in outputs]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_first_and_the_same_call_resumes(number, options, tmp_path):
    options |= {"steps": 6, "eval_every": 0}
    rlnlg.train(**options | {"out": tmp_path / "whole"}, reward=Trouble())
    with pytest.raises(Interrupted, match="saved at step 3"):
        rlnlg.train(**options, reward=Trouble(5, lambda _: os.kill(os.getpid(), number)))
    rlnlg.train(**options, reward=Trouble())
    assert_same_run(tmp_path / "whole", options["out"])


@pytest.mark.parametrize(("call", "step"), [(5, 1), (6, 2)], ids=["in a step", "in validation"])
def test_a_reward_that_breaks_in_mid_run_leaves_it_resumable(call, step, options, tmp_path):
    options |= {"steps": 4, "eval_every": 2}
    rlnlg.train(**options | {"out": tmp_path / "whole"}, reward=Trouble())
    with pytest.raises(rlnlg.UserError, match=f'Trouble returned None for example "row-.*saved at step {step} in'):
        rlnlg.train(**options, reward=Trouble(call, lambda outputs: [None] * len(outputs)))
    rlnlg.train(**options, reward=Trouble())
    assert_same_run(tmp_path / "whole", options["out"])


def test_an_infinite_loss_stops_the_run_and_the_last_checkpoint_survives(options, tmp_path):
    options |= {"agent": "rloo", "steps": 6, "eval_every": 0, "save_every": 2}
    rlnlg.train(**options | {"out": tmp_path / "whole"}, reward=Trouble())
    with pytest.raises(rlnlg.UserError, match="not finite at step 4"):
        rlnlg.train(**options, reward=Trouble(6, lambda outputs: [1e300 * (-1) ** n for n in range(len(outputs))]))
    assert read_rows(options["out"] / "last/metrics.jsonl")[-1]["step"] == 2
    rlnlg.train(**options, reward=Trouble())
    assert_same_run(tmp_path / "whole", options["out"])


def test_any_other_change_is_refused_by_name(options, tmp_path, request):
    (tmp_path / "reward.py").write_text(LENGTH)
    options |= {"reward": f"{tmp_path}/reward.py:length", "steps": 1}
    other_model = saved(tmp_path / "other", *tiny_model())
    rlnlg.train(**options)
    request.getfixturevalue("no_model_loads")
    for key, value in {
        "lr": 0.5,
        "seed": 1,
        "precision": "bf16",
        "model": other_model,
        "validation": toy_rows(3),
    }.items():
        with pytest.raises(rlnlg.UserError, match=rf"other settings: {key} \([^()]*\);"):
            rlnlg.train(**options | {key: value, "steps": 2})
    (tmp_path / "reward.py").write_text(LENGTH.replace("10", "20"))
    with pytest.raises(rlnlg.UserError, match="other settings: reward"):
        rlnlg.train(**options)
    (tmp_path / "reward.py").write_text(LENGTH)
    write_rows(options["data"] / "train.jsonl", toy_rows(12, seed=5))
    with pytest.raises(rlnlg.UserError, match="other settings: data"):
        rlnlg.train(**options)


def test_a_finished_run_does_nothing_even_after_its_files_move(options, tmp_path, request):
    result = rlnlg.train(**options, steps=2)
    written = (options["out"] / "last/rlnlg.json").stat().st_mtime_ns
    request.getfixturevalue("no_model_loads")
    assert rlnlg.train(**options | {"data": shutil.move(options["data"], tmp_path / "moved")}, steps=2) == result
    assert (options["out"] / "last/rlnlg.json").stat().st_mtime_ns == written


def test_minutes_save_and_stop_and_the_run_goes_on(options):
    assert [rlnlg.train(**options, steps=50, minutes=1e-9)["step"] for _ in range(2)] == [1, 2]


def test_auto_precision_is_settled_once(options, monkeypatch):
    for steps, precision in enumerate(("bf16", "fp32"), 1):
        monkeypatch.setattr("rlnlg.runtime.hardware.fastest_precision", lambda precision=precision: precision)
        assert rlnlg.train(**options | {"precision": "auto"}, steps=steps)["step"] == steps
        assert yaml.safe_load((options["out"] / "config.yaml").read_text())["precision"] == "bf16"


def test_the_users_own_files_in_a_checkpoint_are_kept(options):
    options |= {"agent": "mle", "eval_every": 1, "select": "rouge1", "guard": False, "lr": 0.01}
    options |= {"validation": options["data"] / "train.jsonl"}
    first = rlnlg.train(**options, steps=1)
    own = [options["out"] / name for name in ("best/README.md", "best/onnx/model.onnx", "last/notes.json")]
    for path in own:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    assert rlnlg.train(**options, steps=8)["best_step"] > first["best_step"]
    assert [path.read_text() for path in own] == ["mine"] * 3


def test_a_damaged_file_is_one_line_and_the_best_checkpoint_still_works(options):
    out, options = options["out"], options | {"reward": "rouge1", "guard": False}
    rlnlg.train(**options, steps=1)
    expected = rlnlg.evaluate(out, options["data"])["metrics"]["rouge"]["score"]
    names = ("optimiser.safetensors", "agent.safetensors", "model.safetensors", "metrics.jsonl", "samples.jsonl")
    for path in (*(out / "last" / name for name in (*names, "rlnlg.json", "tokenizer.json")), out / "metrics.jsonl"):
        whole = path.read_bytes()
        path.write_bytes(whole[: len(whole) // 2])
        compared = rlnlg.compare([out, "copy"], options["data"], metrics="rouge", report=out.parent / "report.html")
        assert compared["systems"][0]["metrics"]["rouge"]["score"] == expected
        if path.parent.name == "last":
            with pytest.raises(rlnlg.UserError, match=rf"^(?=.*damaged)(?=.*{path.name}).*$"):
                rlnlg.train(**options, steps=2)
            path.write_bytes(whole)
    rlnlg.train(**options, steps=2)
    assert [row["step"] for row in read_rows(out / "metrics.jsonl") if "loss" in row] == [1, 2]
