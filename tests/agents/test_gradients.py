"""The agents' gradients against exact ones, by enumerating every output of a toy vocabulary."""

import itertools
from functools import cache
from pkgutil import resolve_name

import pytest
import torch

from rlnlg.agents.agent import Batch, Feedback
from rlnlg.agents.algorithms import ALGORITHMS
from rlnlg.config import Config, Generation
from rlnlg.data.example import Example
from rlnlg.envs import GenerationVectorEnv
from rlnlg.models.policy import Sampling
from rlnlg.models.pretrained import PretrainedPolicy
from rlnlg.rewards import load_reward
from tests.tiny import fixed_logits, flat, gradients, padded_actions, tiny_model, tiny_policy, toy_examples

EXAMPLE = Example("1", "a a", ("a",))
BATCH = Batch(0, 0, [0], [EXAMPLE])
# Four tokens, of which 1 ends an output, and at most two of them.
OUTPUTS = [(1,), *itertools.product((0, 2, 3), range(4))]
REWARDS = dict(zip(OUTPUTS, (3 + torch.randn(13, generator=torch.Generator().manual_seed(0))).tolist(), strict=True))


def table(completion_ids):
    return [REWARDS[tuple(ids)] for ids in completion_ids]


def constant(outputs):
    return [1.0] * len(outputs)


def toy_policy():
    model, tokenizer = tiny_model("flan-t5", words=["a"], num_layers=1)
    return PretrainedPolicy(model.double(), tokenizer, Generation(max_output_tokens=2))


def agent_for(policy, reward=table, examples=(EXAMPLE,), guard=None, algorithm=None, **settings):
    mix, config = load_reward(reward), Config(data="", **{"kl": 0, **settings})
    feedback = Feedback(cache(lambda size: GenerationVectorEnv(size, list(examples), mix)), guard)
    algorithm = (algorithm or ALGORITHMS[config.agent]).configured(config)
    return resolve_name(algorithm.entry_point)(policy, config, algorithm, feedback)


def update(agent, batch):
    """Takes the gradient of an agent that makes one update a batch, and gives its figures."""
    [figures] = agent.updates(batch)
    return figures


def taken_gradient(policy):
    found = flat(torch.zeros_like(w) if w.grad is None else w.grad for w in policy.trainable().values())
    policy.model.zero_grad()
    return found


def output_log_probs(policy, sampling=None):
    actions = padded_actions(policy, OUTPUTS)
    return policy.score(policy.encode([EXAMPLE]), actions, sampling or Sampling()).log_probs.sum(-1)[0]


def expected_gradient(agent, policy, monkeypatch):
    """The ascent direction of the agent's real step, averaged over every group of samples that it could draw."""
    probabilities = output_log_probs(policy, agent.sampling).exp().detach()
    assert probabilities.sum().item() == pytest.approx(1)
    greedy = [policy.generate([EXAMPLE])[0].ids] if agent.config.agent == "scst" else []
    state, total = {name: value.clone() for name, value in agent.state_dict().items()}, 0
    for group in itertools.product(range(len(OUTPUTS)), repeat=agent.config.samples):
        actions = padded_actions(policy, [OUTPUTS[index] for index in group] + greedy)
        monkeypatch.setattr(policy, "sample", lambda *_, actions=actions: actions)
        agent.load_state_dict(state)
        update(agent, BATCH)
        total = total - probabilities[list(group)].prod() * taken_gradient(policy)
    return total


def assert_is_gradient_of(objective, found, policy):
    exact = flat(gradients(policy, objective).values())
    assert exact.norm() > 0.1
    torch.testing.assert_close(found, exact, atol=1e-9, rtol=1e-7)


@pytest.mark.slow(but=["settings0", "settings2", "settings4", "0.3-0.5-2-settings1"])
@pytest.mark.parametrize(
    "settings",
    [
        {"agent": "reinforce", "samples": 1},
        {"agent": "reinforce", "samples": 2, "baseline": "learned"},
        {"agent": "scst", "samples": 1},
        {"agent": "rloo", "samples": 2},
        {"agent": "scst", "samples": 1, "temperature": 0.7},
    ],
)
@pytest.mark.parametrize(("kl", "spread", "factor"), [(0, 0, 1), (0.3, 0.5, 2)])
def test_the_expected_step_is_the_gradient_of_expected_reward_less_kl(settings, kl, spread, factor, monkeypatch):
    policy = toy_policy()
    agent = agent_for(policy, kl=kl, reward_spread=spread, **settings)
    agent.statistics_at(0).scale.update(torch.tensor([[3.0, 3.25, 3.5]]).double(), torch.ones(1, 3, dtype=torch.bool))
    agent.statistics_at(0).average.update(torch.tensor([1.0, 4.0]))
    if agent.critic:
        torch.nn.init.normal_(agent.critic.weight)
    at_start = output_log_probs(policy, agent.sampling).detach()
    with torch.no_grad():
        policy.model.lm_head.weight.mul_(0.5)
    found = expected_gradient(agent, policy, monkeypatch)
    log_probs = output_log_probs(policy, agent.sampling)
    returns = factor * torch.tensor(table(OUTPUTS), dtype=torch.float64) - kl * (log_probs - at_start)
    assert_is_gradient_of((log_probs.exp() * returns).sum(), found, policy)


def test_grpo_follows_its_own_expectation(monkeypatch):
    """With two samples, standardising leaves only which one earned more: advantages of +-1/sqrt(2)."""
    policy = toy_policy()
    found = expected_gradient(agent_for(policy, agent="grpo", samples=2), policy, monkeypatch)
    probabilities, rewards = output_log_probs(policy).exp(), torch.tensor(table(OUTPUTS), dtype=torch.float64)
    wins = (rewards[:, None] - rewards).sign() @ probabilities.detach()
    assert_is_gradient_of((probabilities * wins).sum() / 2**0.5, found, policy)


@pytest.mark.slow(but=["table"])
@pytest.mark.parametrize(("reward", "kl"), [(constant, 1e-9), (constant, 0.005), (constant, 1), (table, 0.005)])
def test_grpo_weighs_the_kl_penalty_by_kl_in_standard_deviations_of_the_reward(reward, kl, monkeypatch):
    policy = toy_policy()
    agent, at_start = agent_for(policy, reward, agent="grpo", samples=2, kl=kl), output_log_probs(policy).detach()
    with torch.no_grad():
        policy.model.lm_head.weight.mul_(0.999)
    found, log_probs = expected_gradient(agent, policy, monkeypatch), output_log_probs(policy)
    rewards = torch.tensor(reward(OUTPUTS), dtype=torch.float64)
    wins = (rewards[:, None] - rewards).sign() @ log_probs.exp().detach()
    returns = wins / 2**0.5 / kl - (log_probs - at_start) / Config(data="").reward_spread
    exact = flat(gradients(policy, (log_probs.exp() * returns).sum()).values())
    assert exact.norm() > 1e-3
    torch.testing.assert_close(found / kl, exact)


def test_a_sample_above_the_baseline_is_made_likelier(monkeypatch):
    policy = fixed_logits([0.0, 0.0])
    policy.model.model.decoder.layers[-1].final_layer_norm.weight.data.zero_()
    state = policy.model.model.decoder.layers[-1].final_layer_norm.bias.data.zero_()
    state[0] = 1  # so that the head's first column is the logits
    monkeypatch.setattr(policy, "sample", lambda *_: padded_actions(policy, [(4,)]))
    agent = agent_for(policy, lambda outputs: [1.0], agent="reinforce", samples=1, reward_spread=0)
    agent.statistics_at(0).average.update(torch.tensor([0.4]))
    update(agent, BATCH)
    assert policy.model.lm_head.weight.grad[4:, 0].tolist() == pytest.approx([-0.3, 0.3])


@pytest.mark.parametrize(("agent", "samples"), [("reinforce", 1), ("scst", 1), ("rloo", 2), ("grpo", 2)])
def test_the_entropy_bonus_is_the_gradient_of_the_entropy_of_whole_outputs(agent, samples, monkeypatch):
    policy, unit = toy_policy(), Config(data="").reward_spread if agent == "grpo" else 1
    learner = agent_for(policy, constant, agent=agent, samples=samples, entropy=2.0)
    found, log_probs = expected_gradient(learner, policy, monkeypatch), output_log_probs(policy)
    assert_is_gradient_of(-2 / unit * (log_probs.exp() * log_probs).sum(), found, policy)


@pytest.mark.parametrize("agent", ["reinforce", "scst", "rloo", "grpo"])
def test_the_mixed_loss_weighs_rl_against_the_references_likelihood(agent):
    policy = toy_policy()
    update(agent_for(policy, agent=agent), BATCH)
    pure = taken_gradient(policy)
    update(agent_for(policy, agent=agent, mle_weight=0.25), BATCH)
    found = 0.75 * pure - taken_gradient(policy)
    weight = 0.25 / (Config(data="").reward_spread if agent == "grpo" else 1)  # its loss is in standard deviations
    assert_is_gradient_of(weight * output_log_probs(policy)[OUTPUTS.index((3, 1))], found, policy)


@pytest.mark.parametrize("agent", ["mle", "reinforce", "scst", "rloo", "grpo"])
def test_micro_batches_give_the_same_step_as_one_batch(agent, monkeypatch):
    policy, examples, results = tiny_policy("flan-t5", double=True), toy_examples(7), []
    encode, sizes = policy.encode, []
    monkeypatch.setattr(policy, "encode", lambda rows, *more: sizes.append(len(rows)) or encode(rows, *more))
    for budget in (10_000, 45 if agent == "mle" else 215):
        settings = {"agent": agent, "samples": 3, "batch_tokens": budget, "dropout": False, "mle_weight": 0.1}
        learner = agent_for(policy, "rouge", examples, **settings)
        results.append((update(learner, Batch(3, 0, range(7), examples)), taken_gradient(policy)))
    assert {7} < set(sizes) <= {7, 2, 3, 4}
    assert results[0][0] == pytest.approx(results[1][0])
    torch.testing.assert_close(results[0][1], results[1][1])


def test_only_real_steps_count_as_actions_and_rewards(monkeypatch):
    policy, paid = tiny_policy(), []
    monkeypatch.setattr(policy, "sample", lambda *_: padded_actions(policy, [(5, 1), (5, 6, 7, 8, 1)]))
    agent = agent_for(policy, lambda outputs: paid.extend(outputs) or [1, 2], agent="rloo", samples=2)
    figures = update(agent, BATCH)
    assert (figures["tokens"], figures["reward"], paid) == (7, 1.5, ["cat", "cat dog bird fish"])


def test_the_learned_baseline_comes_to_predict_the_reward():
    policy = toy_policy()
    agent = agent_for(
        policy, lambda outputs: [2.0] * len(outputs), agent="reinforce", baseline="learned", reward_spread=0
    )
    agent.statistics_at(0).average.update(torch.tensor([-1.0, 1.0]))
    state, optimiser = (
        {k: v.clone() for k, v in agent.statistics_at(0).average.state_dict().items()},
        torch.optim.Adam(agent.parameters(), 0.05),
    )
    losses = []
    for step in range(60):
        agent.statistics_at(0).average.load_state_dict(state)
        losses.append(update(agent, Batch(step, 0, [0], [EXAMPLE]))["baseline_loss"])
        optimiser.step()
        optimiser.zero_grad()
    assert losses[0] == pytest.approx(4)
    assert losses[-1] < 0.1
