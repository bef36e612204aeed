import pytest
import torch

import rlnlg
from rlnlg.agents.agent import Batch
from rlnlg.agents.experience import prefix_length
from rlnlg.config import Config
from tests.agents.test_gradients import agent_for, taken_gradient, update
from tests.architectures import ROWS, built
from tests.tiny import read_rows, tiny_policy, toy_examples

POLICIES = {
    "fast": lambda: (tiny_policy("flan-t5", double=True), toy_examples(4)),
    "general": lambda: (tiny_policy("bart", fast=False, double=True), toy_examples(4)),
    "parts": lambda: (built(model="pointer-generator"), ROWS),
}


def length(outputs):
    return [len(output) for output in outputs]


def test_the_given_part_shrinks_on_schedule():
    config = Config(data="", mixer_tokens=7, mixer_shift=3, mixer_every=5)
    assert [prefix_length(config, step) for step in (0, 4, 5, 10, 15, 99)] == [7, 7, 4, 1, 0, 0]


@pytest.mark.parametrize("kind", POLICIES)
def test_with_the_whole_reference_given_the_step_is_that_of_mle(kind):
    policy, rows = POLICIES[kind]()
    batch = Batch(0, 0, range(4), rows)
    tokens = update(agent_for(policy, dropout=False), batch)["tokens"]
    expected = taken_gradient(policy) * tokens / len(rows)
    figures = update(agent_for(policy, length, rows, agent="mixer", mixer_tokens=99, samples=2, kl=0.1), batch)
    assert (figures["tokens"], figures["given"]) == (0, tokens / len(rows))
    torch.testing.assert_close(taken_gradient(policy), expected)


@pytest.mark.parametrize("kind", POLICIES)
def test_outputs_begin_with_the_reference_and_the_baselines_loss_leaves_the_generator_alone(kind):
    (policy, rows), paid, found = POLICIES[kind](), [], []
    for scale in (0, 1):
        agent = agent_for(
            policy,
            lambda outputs: paid.extend(outputs) or length(outputs),
            rows,
            agent="mixer",
            mixer_tokens=2,
            samples=2,
        )
        agent.statistics_at(0).average.update(torch.tensor([0.0, 20.0]))
        advantages = agent.estimate
        agent.estimate = lambda *given, own=advantages, scale=scale: (own(*given)[0], scale * own(*given)[1])
        update(agent, Batch(0, 0, range(4), rows))
        found.append((taken_gradient(policy), agent.critic.weight.grad.norm()))
    assert torch.equal(found[0][0], found[1][0])
    assert found[0][1] == 0 < found[1][1]
    openings = [" ".join(row.references[0].split()[:2]).rstrip(".") for row in rows for _ in range(2)]
    assert list(map(str.startswith, paid, openings * 2, strict=True)) == [True] * 16


def test_equal_rewards_give_the_self_critical_agent_no_gradient():
    policy = built(model="paulus")
    update(agent_for(policy, lambda outputs: [3.0] * len(outputs), ROWS, agent="scst"), Batch(0, 0, range(4), ROWS))
    assert taken_gradient(policy).count_nonzero() == 0


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_mixer_raises_a_pretrained_models_reward(precision, options):
    def has_cat(outputs):
        return [float("cat" in output.split()) for output in outputs]

    schedule = {"mixer_tokens": 6, "mixer_shift": 2, "mixer_every": 2, "precision": precision}
    rlnlg.train(
        **options | {"samples": 8, "lr": 0.005, **schedule}, agent="mixer", reward=has_cat, steps=48, eval_every=0
    )
    rewards = [row["reward"] for row in read_rows(options["out"] / "metrics.jsonl")]
    assert sum(rewards[-6:]) / 6 > sum(rewards[6:9]) / 3 + 0.3


def test_mixer_needs_references_whatever_its_reward(options):
    with pytest.raises(rlnlg.UserError, match='no "references"'):
        rlnlg.train(**options | {"data": ["the cat", "a dog", "a fish"]}, agent="mixer", reward=length)
