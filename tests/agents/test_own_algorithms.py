"""Algorithms from the user's own file or objects, and several updates on a batch."""

import re
from pathlib import Path

import pytest
import torch

import rlnlg
from rlnlg.agents.algorithms import clipped_ratio
from rlnlg.agents.experience import Experience
from rlnlg.models.policy import Scores
from tests.agents.test_gradients import (
    BATCH,
    OUTPUTS,
    agent_for,
    assert_is_gradient_of,
    expected_gradient,
    output_log_probs,
    table,
    taken_gradient,
    toy_policy,
    update,
)
from tests.tiny import assert_same_run, read_rows

MANUAL = (Path(__file__).parents[2] / "docs/algorithms.md").read_text()
FILES = {name: text for text, name in re.findall(r"(?ms)^```python\n(# (\w+\.py)\n.*?)^```", MANUAL)}
LEAVE_ONE_OUT = """
def mine(rewards):
    sources, samples = rewards.shape
    centred = rewards - rewards[:, :1]
    return (centred - centred.mean(dim=1, keepdim=True)) * samples / (samples - 1)
"""


def has_cat(outputs):
    return [float("cat" in output.split()) for output in outputs]


def rewards_of(run):
    return [row["reward"] for row in read_rows(run / "metrics.jsonl") if "loss" in row]


@pytest.mark.parametrize(("file", "name"), [("ranked.py", "ranked"), ("risk.py", "minimum_risk_training")])
def test_each_algorithm_of_the_manual_is_under_15_lines_and_raises_a_reward(file, name, options, tmp_path):
    assert len(FILES[file].splitlines()) < 15
    (tmp_path / file).write_text(FILES[file])
    rlnlg.train(**options | {"lr": 0.005}, agent=f"{tmp_path / file}:{name}", reward=has_cat, steps=30, eval_every=0)
    rewards = rewards_of(options["out"])
    assert sum(rewards[-6:]) / 6 > sum(rewards[:6]) / 6 + 0.3


@pytest.mark.parametrize("intermediate", [False, True])
def test_a_function_in_a_file_trains_as_the_built_in_one_does(intermediate, options, tmp_path):
    (tmp_path / "mine.py").write_text(LEAVE_ONE_OUT)
    options |= {"steps": 3, "samples": 3, "intermediate": intermediate}
    rlnlg.train(**options | {"out": tmp_path / "built-in"}, agent="rloo")
    rlnlg.train(**options, agent=f"{tmp_path}/mine.py:mine")
    assert_same_run(tmp_path / "built-in", options["out"])


def test_a_run_resumes_when_its_agents_file_moves_and_not_when_it_changes(options, tmp_path):
    for name, text in {"a.py": LEAVE_ONE_OUT, "b.py": LEAVE_ONE_OUT, "c.py": LEAVE_ONE_OUT + "# edited"}.items():
        (tmp_path / name).write_text(text)
    rlnlg.train(**options, agent=f"{tmp_path}/a.py:mine", steps=1)
    assert rlnlg.train(**options, agent=f"{tmp_path}/b.py:mine", steps=2)["step"] == 2
    with pytest.raises(rlnlg.UserError, match="other settings: agent"):
        rlnlg.train(**options, agent=f"{tmp_path}/c.py:mine", steps=3)


def test_an_object_with_a_built_in_name_is_not_the_built_in_agent(options):
    def grpo(rewards):
        return rewards * 0

    rlnlg.run(**options, agent=grpo, steps=1, eval_every=0, metrics="rouge1")
    assert read_rows(options["out"] / "rl/metrics.jsonl")[0]["gradient_norm"] == 0
    with pytest.raises(rlnlg.UserError, match="agent: <grpo> is not"):
        rlnlg.run(options["out"] / "config.yaml", out=options["out"])


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (lambda rewards: rewards.mean(1), r"advantages of shape \(4,\) for rewards of shape \(4, 8\)"),
        (lambda rewards: rewards / 0, "an advantage that is not finite"),
        (lambda rewards: {}["key"], r"failed in its estimate: KeyError.*test_own_algorithms.py, line"),
        (rlnlg.Algorithm(objective=lambda scores, *_: scores.log_probs.mean()), "a loss for each source"),
        (rlnlg.Algorithm(objective=lambda _, __, advantages: advantages), "computed from scores.log_probs"),
        (rlnlg.Algorithm(epochs=0), "needs at least 1"),
        (3, "neither an Algorithm nor a function"),
    ],
)
def test_a_faulty_algorithm_is_named(agent, message, options):
    with pytest.raises(rlnlg.UserError, match=message):
        rlnlg.train(**options, agent=agent, steps=1, eval_every=0)


def test_the_clipped_objectives_first_step_is_the_gradient_of_expected_reward(monkeypatch):
    policy, algorithm = toy_policy(), rlnlg.Algorithm(objective=clipped_ratio)
    found = expected_gradient(agent_for(policy, algorithm=algorithm, samples=2, reward_spread=0), policy, monkeypatch)
    rewards = torch.tensor(table(OUTPUTS), dtype=torch.float64)
    assert_is_gradient_of((output_log_probs(policy).exp() * rewards).sum(), found, policy)


def test_the_clipped_objective_stops_pushing_a_ratio_that_has_left_its_range():
    ratios = torch.tensor([1.1, 1.3, 0.7, 1.3, 0.7], dtype=torch.float64)
    log_probs = ratios.log().requires_grad_()
    experience = Experience(*[None] * 6, torch.zeros(5), *[None] * 5)
    clipped_ratio(Scores(log_probs), experience, torch.tensor([1, 1, 1, -1, -1])).sum().backward()
    assert log_probs.grad.tolist() == pytest.approx([-1.1, 0, -0.7, 1.3, 0])


def test_later_epochs_reuse_the_samples_and_their_rewards():
    policy, paid = toy_policy(), []

    def reward(completion_ids):
        paid.append(completion_ids)
        return table(completion_ids)

    update(agent_for(policy, agent="rloo", entropy=0.1, mle_weight=0.1), BATCH)
    once = taken_gradient(policy)
    agent = agent_for(policy, reward, agent="rloo", entropy=0.1, mle_weight=0.1, epochs=3)
    gradients = [taken_gradient(policy) for _ in agent.updates(BATCH)]
    assert len(paid) == 1
    torch.testing.assert_close(gradients, [once] * 3)


def test_each_epoch_steps_the_optimiser_and_a_run_of_them_resumes_exactly(options, tmp_path):
    from safetensors.torch import load_file

    options |= {"agent": "grpo", "epochs": 3, "samples": 3, "batch_tokens": 80, "eval_every": 0}
    rlnlg.train(**options | {"out": tmp_path / "whole"}, steps=4)
    for steps in (2, 4):
        rlnlg.train(**options, steps=steps)
    assert_same_run(tmp_path / "whole", options["out"])
    state = load_file(options["out"] / "last/optimiser.safetensors")
    assert {int(value) for name, value in state.items() if name.endswith("/step")} == {12}
    assert all(row["approx_kl"] > 0 for row in read_rows(options["out"] / "metrics.jsonl"))
