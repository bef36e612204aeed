"""`keep`: rewards that RL may not make worse."""

from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import rlnlg
from rlnlg.agents.constraints import Multiplier
from rlnlg.config import Generation
from rlnlg.data.completion import Completion
from rlnlg.data.example import Example
from rlnlg.envs import GenerationVectorEnv
from rlnlg.rewards import Context
from rlnlg.rewards.constraints import load_constraints
from rlnlg.rewards.judges import Judge
from rlnlg.training.validation import Validation
from tests.tiny import assert_same_run, read_rows, toy_rows


def has_cat(outputs):
    return [output.split().count("cat") > 0 for output in outputs]


def only_cat(outputs):
    return [output.split().count("cat") / max(len(output.split()), 1) for output in outputs]


def from_source(outputs, sources, scale=1, shift=0):
    """How many distinct words of the source an output has."""
    pairs = zip(outputs, sources, strict=True)
    return [scale * len(set(output.split()) & set(source.split()) - {"cat"}) + shift for output, source in pairs]


def validations(run):
    return [row for row in read_rows(run / "metrics.jsonl") if "flags" in row]


def test_a_kept_signal_stays_where_the_reward_alone_would_destroy_it(options, tmp_path):
    rows = {"data": toy_rows(64, 3), "validation": toy_rows(32, 4), "guard": False}
    options |= {**rows, "reward": only_cat, "steps": 60, "eval_every": 20, "batch_size": 8, "lr": 0.003}
    rlnlg.train(**options | {"out": tmp_path / "free"})
    result = rlnlg.train(**options, keep=[from_source])
    sources = [row["source"] for row in rows["validation"]]
    start, free, kept = (
        sum(from_source(rlnlg.generate(model, sources, max_output_tokens=10), sources)) / len(sources)
        for model in (options["model"], tmp_path / "free", options["out"])
    )
    first = validations(options["out"])[0]
    assert free < start / 2
    assert kept >= start == pytest.approx(first["validation/keep/from_source"])
    assert result["validation"]["reward"] > 1.5 * first["validation/reward"]


@pytest.mark.parametrize(("level", "final_weight"), [(100, 1.85), (0, 0)])
def test_a_weight_rises_under_its_level_and_falls_over_it(level, final_weight, options):
    result = rlnlg.train(
        **options | {"lr": 0, "guard": False}, reward="chrf", keep=f"rouge1>={level}", steps=9, eval_every=9
    )
    weights = [row["keep/rouge1/weight"] for row in read_rows(options["out"] / "metrics.jsonl") if "loss" in row]
    assert weights[0] == 0.5
    assert weights[-1] == pytest.approx(final_weight, abs=0.2)
    assert (result["best_step"], "keep" in validations(options["out"])[-1]["flags"]) == (
        (None, True) if level else (0, False)
    )


def test_a_signal_with_no_weight_is_spared_the_samples_and_its_weight_can_rise_again():
    scored = []

    def number(outputs):
        scored.append(len(outputs))
        return list(map(float, outputs))

    [constraint] = load_constraints([number], Context(Generation()))
    rows = [Example("1", "a"), Example("2", "b")]
    multiplier = Multiplier(constraint, lambda size: GenerationVectorEnv(size, rows, constraint.signal))
    rollout = SimpleNamespace(examples=rows, parts={}, rewards=torch.zeros(2, 3, dtype=torch.float64))

    def step(greedy):  # three samples, the greedy output, and the starting model's
        signals = multiplier.measure(rollout, [[Completion(text) for text in ("1", "2", "3", greedy, "5")]] * 2)
        return multiplier.update(signals, torch.ones(2, 3, dtype=torch.bool))

    logs = [step(greedy) for greedy in "999444"]
    assert [log["keep/number/weight"] > 0 for log in logs] == [True, True, False, False, True, True]
    assert scored[-6:] == [10, 10, 4, 4, 10, 10]
    assert [(log["keep/number"], log["keep/number/shortfall"]) for log in logs] == [(9, -4)] * 3 + [(4, 1)] * 3
    assert multiplier.scale.raw_spread == pytest.approx(1)


def test_a_judge_that_is_both_paid_and_kept_reads_each_sample_once(options, tmp_path, monkeypatch):
    def judge(_, outputs, examples):
        read.extend(outputs)
        return np.array([len(output) / 100 for output in outputs])

    monkeypatch.setattr(Judge, "__call__", judge)
    monkeypatch.setattr(Judge, "check", lambda *_: None)
    options |= {"keep": "unsupported", "samples": 3, "steps": 2, "eval_every": 2}
    counts, logs = [], []
    for name in ("unsupported", "unsupported(strength=training)"):
        read, out = [], tmp_path / str(len(counts))
        rlnlg.train(**options | {"out": out}, reward=f"rouge + {name}")
        counts.append(len(read))
        rows = read_rows(out / "metrics.jsonl")
        logs.append([row.get("gradient_norm") or row["validation/keep/unsupported"] for row in rows])
    assert counts[1] - counts[0] == 2 * 4 * 3 + 2 * 8  # two steps' samples, and two validations
    assert logs[0] == logs[1]


def test_a_checkpoint_under_its_start_is_never_best_even_after_resuming(options):
    def steady(outputs):  # it never differs between samples, so training cannot keep it
        return [-float(sum(has_cat(outputs)))] * len(outputs)

    options |= {"reward": has_cat, "keep": [steady], "lr": 0.01, "eval_every": 6, "guard": False}
    results = [rlnlg.train(**options, steps=steps) for steps in (6, 12)]
    first, *later = validations(options["out"])
    assert all(row["validation/reward"] > first["validation/reward"] and row["flags"] == ["keep"] for row in later)
    assert [result["best_step"] for result in results] == [0, 0]


def scripted(reward, *kinds, repeated=0.2):
    scores = {"reward": reward, "keep/rouge1": 1, "repeated": repeated}
    return Validation(
        scores, [{"kind": kind, "message": ""} for kind in kinds], [{"id": "0", "source": "", "output": ""}]
    )


@pytest.mark.parametrize(
    ("last", "best_step"),
    [
        (scripted(3, "length"), 0),
        (scripted(3, "repetition"), 0),
        (scripted(3, "repetition", repeated=0.1), 2),
        (scripted(1), 2),
    ],
)
def test_a_degenerate_start_is_best_until_a_checkpoint_passes_or_repeats_less(last, best_step, options, monkeypatch):
    results = iter([scripted(2, "repetition"), scripted(3, "length"), last, scripted(2)])
    monkeypatch.setattr("rlnlg.training.loop.validate", lambda *_: next(results))
    options |= {"reward": has_cat, "keep": "rouge1", "eval_every": 1}
    assert [rlnlg.train(**options, steps=steps)["best_step"] for steps in (1, 2)] == [0, best_step]


def test_a_sound_start_stays_best_when_the_stage_begins_again(options, monkeypatch):
    validate = Mock(side_effect=[scripted(5), KeyError, scripted(5), scripted(3)])
    monkeypatch.setattr("rlnlg.training.loop.validate", validate)
    options |= {"reward": has_cat, "keep": "rouge1", "eval_every": 1, "steps": 1}
    with pytest.raises(KeyError):
        rlnlg.train(**options)
    assert rlnlg.train(**options)["best_step"] == 0


@pytest.mark.slow(but=["'grpo'"])
@pytest.mark.parametrize(
    "settings",
    [
        {"agent": "rloo", "kl": 0},
        {"agent": "grpo", "epochs": 2, "batch_tokens": 80},
        {"agent": "scst", "intermediate": True, "lora": 2},
        {"agent": "reinforce", "samples": 1, "reward_spread": 0},
        {"agent": "mixer", "mixer_tokens": 1},
    ],
    ids=str,
)
def test_a_constrained_run_resumes_exactly(settings, options, tmp_path):
    options |= {"samples": 3, "eval_every": 2, "keep": [from_source, "repetition<=1"], **settings}
    rlnlg.train(**options | {"out": tmp_path / "whole"}, steps=4)
    for steps in (2, 4):
        rlnlg.train(**options, steps=steps)
    assert_same_run(tmp_path / "whole", options["out"])
    with pytest.raises(rlnlg.UserError, match="other settings: keep"):
        rlnlg.train(**options | {"keep": "none"}, steps=5)


def test_a_signals_units_change_nothing(options, tmp_path):
    curves = []
    for number, (scale, shift) in enumerate([(1, 0), (1e6, 0), (0.01, 1000)]):
        keep = f"{__file__}:from_source(scale={scale}, shift={shift})"
        rlnlg.train(**options | {"out": tmp_path / str(number), "precision": "fp64"}, agent="rloo", keep=keep, steps=4)
        rows = [row for row in read_rows(tmp_path / str(number) / "metrics.jsonl") if "loss" in row]
        curves.append([[row["gradient_norm"], row[f"keep/{keep}/weight"]] for row in rows])
    torch.testing.assert_close(torch.tensor(curves[1:]), torch.tensor([curves[0]] * 2))


def test_a_level_is_in_the_units_that_evaluate_shows():
    gain, cost = load_constraints("sari>=40, repetition <= 2", Context(Generation()))
    assert (gain.level, cost.level) == pytest.approx((0.4, -0.02))


@pytest.mark.usefixtures("no_model_loads")
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"keep": "repetition>=2"}, "write repetition<=LEVEL"),
        ({"keep": "rouge1+chrf"}, "is a mix"),
        ({"keep": "rouge1,rouge1>=3"}, "rouge1 is named twice"),
        ({"keep": "rouge1", "agent": "mle"}, "keep: the mle agent"),
    ],
)
def test_a_constraint_that_cannot_be_kept_is_refused(settings, message, options):
    with pytest.raises(rlnlg.UserError, match=message):
        rlnlg.train(**options | {"agent": "rloo"} | settings)


@pytest.mark.parametrize(
    ("keep", "score", "is_broken"),
    [
        ("grammar", 89.1, False),
        ("grammar", 88.9, True),
        ("grammar>=90", 89.9, True),
        ("unsupported", 90.9, False),
        ("unsupported", 91.1, True),
        ("chrf", 89.9, True),
    ],
)
def test_on_validation_only_a_judge_at_its_starting_level_has_a_point_of_slack(keep, score, is_broken):
    [constraint] = load_constraints(keep, Context(Generation()))
    key = f"keep/{constraint.name}"
    assert bool(Validation({key: score}, [], []).held_to([constraint], {key: 90}).flags) == is_broken
