import json
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rlnlg
from rlnlg.config import Config
from rlnlg.training.batches import Batches
from rlnlg.training.optimiser import Optimiser, learning_rate
from rlnlg.training.validation import Validation
from tests.tiny import assert_same_run, generate_alone, load_alone, read_rows, saved, tiny_model, toy_examples, toy_rows


def curve(run, key):
    return [row[key] for row in read_rows(run / "metrics.jsonl") if key in row]


def mean(values):
    return sum(values) / len(values)


def has_cat(outputs):
    return [float("cat" in output.split()) for output in outputs]


def cats(outputs):
    return [output.split().count("cat") for output in outputs]


@pytest.mark.slow(but=["settings1", "settings3"])
@pytest.mark.parametrize(
    "settings",
    [
        {"agent": "reinforce"},
        {"agent": "reinforce", "baseline": "learned"},
        {"agent": "scst"},
        {"agent": "rloo"},
        {"agent": "grpo"},
        {"agent": "rloo", "lora": 4, "lr": 0.02},
        {"agent": "rloo", "fast": False, "precision": "bf16"},
    ],
)
def test_each_agent_raises_a_reward(settings, options):
    rlnlg.train(**options | {"samples": 8, "lr": 0.005, **settings}, reward=has_cat, steps=42, eval_every=0)
    rewards = curve(options["out"], "reward")
    assert mean(rewards[-6:]) > mean(rewards[:3]) + 0.4


@pytest.mark.slow(but=["model_folder-ppo", "causal_folder-dpo"])
@pytest.mark.parametrize("agent", ["ppo", "nlpo", "dpo", "mrt", "best-of-n"])
@pytest.mark.parametrize("model", ["model_folder", "causal_folder"])
def test_each_kind_of_model_raises_a_reward_and_resumes_exactly(agent, model, options, request, tmp_path, monkeypatch):
    monkeypatch.setattr("rlnlg.models.token_mask.LEAST_TOKENS", 12)
    monkeypatch.setattr("rlnlg.agents.trust.REFRESH_STEPS", 4)
    options |= {
        "model": request.getfixturevalue(model),
        "agent": agent,
        "reward": has_cat,
        "lr": 0.005,
        "eval_every": 0,
    }
    rlnlg.train(**options | {"out": tmp_path / "whole"}, steps=5)
    for steps in (2, 5):
        rlnlg.train(**options, steps=steps)
    assert_same_run(tmp_path / "whole", options["out"])
    rlnlg.train(**options, steps=24)
    rewards = curve(options["out"], "reward")
    assert mean(rewards[-6:]) > mean(rewards[:3]) + 0.3


@pytest.mark.slow(but=["flan-t5", "bart"])
@pytest.mark.parametrize("family", ["t5", "flan-t5", "mt5", "bart", "m2m100"])
def test_mle_then_rl_on_each_family_gives_checkpoints_that_transformers_alone_reproduces(family, options, tmp_path):
    options |= {"model": saved(tmp_path / "random", *tiny_model(family)), "validation": options["data"] / "train.jsonl"}
    rlnlg.run(**options | {"batch_size": 12}, mle_steps=50, mle_lr=0.01, rl_steps=2, rl_lora=2, beams=2, dropout=False)
    assert curve(options["out"] / "mle", "validation/rouge")[-1] > 60
    for stage in ("mle", "rl"):
        best = options["out"] / stage / "best"
        logged = [row["output"] for row in read_rows(best / "outputs.jsonl")]
        assert generate_alone(*load_alone(best), [row["source"] for row in toy_rows(12)]) == logged
    assert {file.suffix for file in (options["out"] / "rl/last").iterdir()} == {".json", ".jsonl", ".safetensors"}


@pytest.mark.slow
def test_a_reward_for_repetition_is_followed_only_with_the_guard_off(options, tmp_path):
    most = {}
    for guard in ("on", "off"):
        rlnlg.train(
            **options | {"out": tmp_path / guard, "lr": 0.01, "samples": 8},
            agent="rloo",
            reward=cats,
            guard=guard,
            steps=60,
            eval_every=20,
        )
        most[guard] = mean(cats(rlnlg.generate(tmp_path / guard / "last", options["data"])))
    assert most["on"] < 4.5 < 8 < most["off"]
    assert max(curve(tmp_path / "on", "guarded")) > 0 == max(curve(tmp_path / "off", "guarded"))


@pytest.mark.slow
@pytest.mark.parametrize("sign", [1, -1])
def test_under_the_guard_a_reward_can_still_ask_for_longer_or_shorter_text(sign, options):
    def length(outputs):
        return [sign * 100 * len(output.split()) - 1000 for output in outputs]

    rlnlg.train(**options | {"lr": 0.005, "samples": 8}, reward=length, steps=120, eval_every=0)
    before, after = (rlnlg.generate(system, options["data"]) for system in (options["model"], options["out"]))
    assert sign * (len(" ".join(after).split()) - len(" ".join(before).split())) / len(after) > 0.7
    assert mean(curve(options["out"], "cut_off")[-10:]) < 0.3  # with the guard off, every sample runs to the limit
    assert all(rlnlg.generate(options["out"], options["data"], split="train"))


@pytest.mark.parametrize(
    ("select", "flagged", "best_step"),
    [("reward", (), 1), ("rougeL", (), 2), ("reward", (1,), 2), ("rougeL", (1, 2), 0), ("repetition", (), 0)],
)
def test_best_follows_the_chosen_metric_and_is_never_degenerate(select, flagged, best_step, options, monkeypatch):
    scores = [(0.1, 10, 1), (0.9, 20, 2), (0.6, 40, 3)]
    results = iter(
        Validation(
            {"reward": reward, "rougeL": rouge, "repetition": repetition},
            [{"kind": "repetition", "message": ""}] if step in flagged else [],
            [{"id": "1", "source": "", "output": ""}],
        )
        for step, (reward, rouge, repetition) in enumerate(scores)
    )
    monkeypatch.setattr("rlnlg.training.loop.validate", lambda *_: next(results))
    assert rlnlg.train(**options, agent="rloo", select=select, steps=2, eval_every=1)["best_step"] == best_step


@pytest.mark.parametrize(
    ("kind", "repeated", "is_best"), [("repetition", 0.02, True), ("repetition", 0.04, False), ("length", 0.02, False)]
)
def test_repetition_bars_a_checkpoint_only_if_the_best_has_less_of_it(kind, repeated, is_best):
    found = Validation({"reward": 2, "repeated": repeated}, [{"kind": kind, "message": ""}], [])
    experiment = SimpleNamespace(is_better=lambda scores, best: scores["reward"] > best["reward"])
    assert found.beats({"reward": 1, "repeated": 0.03}, experiment) == is_best
    assert not found.beats(None, experiment)


def test_a_model_that_is_degenerate_throughout_leaves_no_best(options, tmp_path):
    result = rlnlg.train(**options | {"model": saved(tmp_path / "random", *tiny_model())}, steps=1)
    assert (result["best_step"], (options["out"] / "best").exists()) == (None, False)
    assert rlnlg.generate(options["out"], options["data"]) == rlnlg.generate(options["out"] / "last", options["data"])


def test_the_log_has_each_part_of_the_reward_and_reaches_tensorboard(options):
    rlnlg.train(**options, reward={"rougeL": 0.5, has_cat: 2}, steps=2)
    start, first, second, end = read_rows(options["out"] / "metrics.jsonl")
    assert {"step", "loss", "tokens", "seconds", "reward", "guarded", "kl"} <= first.keys()
    assert first["reward"] == pytest.approx(0.5 * first["reward/rougeL"] + 2 * first["reward/has_cat"])
    assert "loss" not in start | end
    board = EventAccumulator(str(options["out"] / "tensorboard")).Reload()
    assert [event.value for event in board.Scalars("train/reward")] == pytest.approx(
        [first["reward"], second["reward"]]
    )
    assert {row["step"] for row in read_rows(options["out"] / "samples.jsonl")} == {0, 2}


def test_rl_needs_no_references_when_its_reward_needs_none(options):
    sources = [row["source"] for row in toy_rows(40)]
    assert "reward" in rlnlg.train(**options | {"data": sources}, reward=has_cat, steps=1)["validation"]


def test_carved_splits_and_added_characters_are_reported(options, capsys):
    rows = [{"source": f"{row['source']} ã", "references": row["references"]} for row in toy_rows(40)]
    rlnlg.train(**options | {"data": rows}, steps=1)
    messages = capsys.readouterr().err
    assert "4 training rows are held out" in messages
    assert "ã" in json.loads((options["out"] / "last/rlnlg.json").read_text())["start"]["characters"]
    assert "of the data's characters to the vocabulary" in messages
    assert len(read_rows(options["out"] / "held-out/test.jsonl")) == 4


@given(st.integers(1, 90), st.integers(1, 9), st.sampled_from(["length", "random", "file"]), st.integers(0, 3))
def test_an_epoch_sees_each_example_once(count, size, order, epoch):
    batches, steps = Batches(toy_examples(count), Config(data="", batch_size=size, order=order)), -(-count // size)
    seen = [index for step in range(steps) for index in batches.at(epoch * steps + step).indices]
    assert (seen if order == "file" else sorted(seen)) == list(range(count))


def test_batches_of_similar_length_hold_little_padding():
    def padding(order):
        batches = Batches(toy_examples(800), Config(data="", batch_size=8, order=order))
        lengths = [[len(example.source) for example in batches.at(step).examples] for step in range(100)]
        return sum(8 * max(batch) - sum(batch) for batch in lengths)

    assert padding("length") < padding("random") / 3


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        ("constant", [1, 1, 1, 1]),
        ("linear", [0.775, 0.55, 0.1, 0.1]),
        ("cosine", [0.55 + 0.45 / 2**0.5, 0.55, 0.1, 0.1]),
        ("inverse-sqrt", [1, 1, 1, 0.5]),
    ],
)
def test_schedules(schedule, rates):
    config = Config(data="", lr=1, warmup=4, schedule=schedule, decay_steps=100)
    assert [learning_rate(config, step) for step in (25, 50, 100, 400)] == pytest.approx(rates)
    assert learning_rate(config, 1) == pytest.approx(0.25, abs=0.003)


def test_gradients_are_clipped_to_the_norm():
    weight = torch.nn.Parameter(torch.zeros(2))
    optimiser = Optimiser(SimpleNamespace(trainable=lambda: {"weight": weight}), {}, Config(data="", clip=1))
    weight.grad = torch.tensor([30.0, 40.0])
    assert optimiser.update(1)["gradient_norm"] == 50
    assert optimiser.state()["weight/exp_avg"].tolist() == pytest.approx([0.06, 0.08])
