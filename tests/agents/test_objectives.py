"""GAE, NLPO's mask, the KL controller, and the MRT, DPO and best-of-N losses, by worked cases and by enumeration."""

import math
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from rlnlg.agents import trust
from rlnlg.agents.agent import Batch
from rlnlg.agents.algorithms import best_only
from rlnlg.agents.critic import generalised_advantages, on_last_actions
from rlnlg.agents.objectives import minimum_risk, preference
from rlnlg.config import Generation
from rlnlg.models import token_mask
from rlnlg.models.lora import Lora
from rlnlg.models.policy import Sampling, Scores
from rlnlg.models.pretrained import PretrainedPolicy
from tests.agents.test_gradients import (
    BATCH,
    EXAMPLE,
    OUTPUTS,
    REWARDS,
    agent_for,
    assert_is_gradient_of,
    expected_gradient,
    output_log_probs,
    table,
    taken_gradient,
    toy_policy,
    update,
)
from tests.tiny import fixed_logits, noise, padded_actions, tiny_model, tiny_policy, toy_examples


def tensor(*rows):
    return torch.tensor(rows, dtype=torch.float64)


def test_gae_on_a_worked_case():
    """The errors are 0 + 0.5*2 - 1, 1 + 0.5*4 - 2 and 3 - 4. Each advantage adds a quarter of the next."""
    rewards, values, mask = tensor(7, 0, 1, 3, 9), tensor(8, 1, 2, 4, 9), torch.tensor([0, 1, 1, 1, 0]).bool()
    advantages = generalised_advantages(rewards, values, mask, discount=0.5, trace_decay=0.5)
    assert advantages.tolist() == [0, 0.1875, 0.75, -1, 0]


def test_gae_runs_from_one_step_errors_to_the_whole_return():
    rewards, values = torch.randn(2, 3, 6, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    mask = torch.ones(3, 6, dtype=torch.bool)
    returns, later = rewards.flip(1).cumsum(1).flip(1), torch.nn.functional.pad(values[:, 1:], (0, 1))
    torch.testing.assert_close(generalised_advantages(rewards, values, mask, 1, 1), returns - values)
    torch.testing.assert_close(generalised_advantages(rewards, values, mask, 1, 0), rewards + later - values)


def test_a_sentences_reward_falls_on_its_last_action():
    actions = SimpleNamespace(mask=torch.tensor([[[0, 1, 1, 1, 1, 0]]]).bool())
    credit = SimpleNamespace(sentence=torch.tensor([[[0, 0, 0, 1, 1, 1]]]))
    by_sentence = on_last_actions(tensor([[2, 3]]), SimpleNamespace(actions=actions, credit=credit))
    whole = on_last_actions(tensor([[5]]), SimpleNamespace(actions=actions, credit=None))
    assert (by_sentence.flatten().tolist(), whole.flatten().tolist()) == ([0, 0, 2, 0, 3, 0], [0, 0, 0, 0, 5, 0])


def test_ppos_first_update_follows_the_expected_reward_less_kl_whatever_its_values(monkeypatch):
    monkeypatch.setattr(generalised_advantages, "__defaults__", (1.0, 1.0))  # with less, GAE is biased by design
    policy = toy_policy()
    agent = agent_for(policy, agent="ppo", samples=2, epochs=1, kl=0.3, reward_spread=0.5)
    agent.statistics_at(0).scale.update(tensor([3.0, 3.25, 3.5]), torch.ones(1, 3, dtype=torch.bool))
    torch.nn.init.normal_(agent.critic.weight)
    at_start = output_log_probs(policy).detach()
    with torch.no_grad():
        policy.model.lm_head.weight.mul_(0.5)
    found, log_probs = expected_gradient(agent, policy, monkeypatch), output_log_probs(policy)
    returns = (2 * tensor(*table(OUTPUTS)) - 0.3 * (log_probs - at_start)) / 0.5
    assert_is_gradient_of((log_probs.exp() * returns).sum(), found, policy)


@pytest.mark.parametrize(("divergence", "weight"), [(0.5, 2.04), (0.11, 2.02), (0.1, 2), (0, 1.96)])
def test_the_kl_weight_moves_by_a_tenth_of_its_clipped_error(divergence, weight):
    controller = trust.KlController(2.0, target=0.1)
    controller.update(divergence)
    assert float(controller.weight) == pytest.approx(weight)


def test_mrt_counts_a_repeated_sample_once():
    """At alpha 0.5, probabilities of 0.64 and 0.04 get weights of 0.8 and 0.2."""
    actions = SimpleNamespace(ids=torch.tensor([[[5, 1], [6, 1], [5, 1]]]))
    experience = SimpleNamespace(actions=actions, shaped_rewards=tensor([0, 3, 0]), severity=tensor([0, 0, 0]))
    loss = minimum_risk(Scores(tensor([[0.8, 0.8], [0.1, 0.4], [0.8, 0.8]]).log()), experience, None, alpha=0.5)
    assert loss.item() == pytest.approx(-(0.8 * -1 + 0.2 * 2) * 3 / 0.5)


def test_mrt_on_every_output_at_alpha_one_follows_the_expected_reward(monkeypatch):
    policy = toy_policy()
    monkeypatch.setattr(policy, "sample", lambda *_: padded_actions(policy, OUTPUTS))
    update(agent_for(policy, agent="mrt", samples=len(OUTPUTS), mrt_alpha=1, reward_spread=0), BATCH)
    found = -taken_gradient(policy)
    assert_is_gradient_of((output_log_probs(policy).exp() * tensor(*table(OUTPUTS))).sum(), found, policy)


def test_dpo_on_a_worked_case_with_a_tie():
    """The implicit rewards are 0.5, -0.5 and 1. The first sample beats the other two, which tie."""
    experience = SimpleNamespace(shaped_rewards=tensor([2, 1, 1]), reference_log_probs=tensor([[-2], [-2], [-5]]))
    experience.severity = tensor([0, 0, 0])
    losses = preference(Scores(tensor([[-1], [-3], [-3]])), experience, None, beta=0.5)
    assert losses.sum().item() / 3 == pytest.approx((math.log1p(math.exp(-1)) + math.log1p(math.exp(0.5))) / 3)


@pytest.mark.parametrize("objective", [partial(minimum_risk, alpha=0.5), partial(preference, beta=0.5)])
def test_a_degenerate_sample_that_beats_worse_ones_is_not_made_likelier(objective):
    severity, log_probs = tensor([0, 0.05, 0.6, 0.7, 0.8]), tensor([[-1.0]] * 5).requires_grad_()
    experience = SimpleNamespace(severity=severity, shaped_rewards=-severity, reference_log_probs=log_probs.detach())
    experience.actions = SimpleNamespace(ids=torch.arange(5).view(1, 5, 1))
    objective(Scores(log_probs), experience, None).sum().backward()
    sound, *degenerate = (-log_probs.grad).flatten().tolist()
    assert sound > 0 >= max(degenerate)
    assert degenerate[-1] < 0


def test_dpo_on_two_samples_has_the_published_loss_against_the_starting_model(monkeypatch):
    policy = toy_policy()
    agent, at_start = agent_for(policy, agent="dpo", samples=2, dpo_beta=0.7), output_log_probs(policy).detach()
    with torch.no_grad():
        policy.model.lm_head.weight.mul_(0.5)
    loser, winner = sorted([2, 7], key=lambda index: REWARDS[OUTPUTS[index]])
    monkeypatch.setattr(policy, "sample", lambda *_: padded_actions(policy, [OUTPUTS[2], OUTPUTS[7]]))
    figures, found = update(agent, BATCH), -taken_gradient(policy)
    implicit = 0.7 * (output_log_probs(policy) - at_start)
    log_likelihood = torch.nn.functional.logsigmoid(implicit[winner] - implicit[loser])
    assert figures["loss"] == pytest.approx(-log_likelihood.item())
    assert_is_gradient_of(log_likelihood, found, policy)


def test_best_of_n_shares_its_weight_between_the_best_and_skips_a_tie():
    assert best_only(tensor([1, 5, 2, 0], [3, 1, 3, 0], [2, 2, 2, 2])).tolist() == [[0, 4, 0, 0], [2, 0, 2, 0], [0] * 4]


@pytest.mark.parametrize(("least", "kept"), [(1, [1, 0, 1, 0, 1]), (3, [1, 0, 1, 0, 1]), (4, [1, 1, 1, 0, 1])])
def test_the_nucleus_is_the_fewest_tokens_that_hold_nine_tenths(least, kept, monkeypatch):
    monkeypatch.setattr(token_mask, "LEAST_TOKENS", least)
    assert token_mask.nucleus(tensor([0.5, 0.05, 0.08, 0.02, 0.35]).log()).int().tolist() == [kept]


@pytest.mark.parametrize("fast", [True, False])
def test_nlpo_samples_and_scores_within_the_copys_nucleus(fast, monkeypatch):
    """The copy's nucleus is the first two words, to which the policy gives 0.1 and 0.3."""
    monkeypatch.setattr(token_mask, "LEAST_TOKENS", 1)
    policy = fixed_logits(tensor(0.1, 0.3, 0.6).log().tolist(), fast)
    copy = fixed_logits(tensor(0.6, 0.35, 0.05).log().tolist(), fast)
    quantiles = (torch.arange(8).double().view(1, 8, 1) + 0.5) / 8
    encoding = policy.encode([EXAMPLE])
    actions = policy.sample(encoding, quantiles, Sampling(within=copy.encode([EXAMPLE])))
    assert actions.ids[0, :, -1].tolist() == [4] * 2 + [5] * 6
    probabilities = policy.score(encoding, actions, Sampling()).log_probs[0, :, -1].exp()
    assert probabilities.tolist() == pytest.approx([0.25] * 2 + [0.75] * 6)


@pytest.mark.parametrize("family", ["t5", "llama"])
def test_nlpo_measures_kl_without_its_mask(family, monkeypatch):
    monkeypatch.setattr(token_mask, "LEAST_TOKENS", 1)
    examples, entropies = toy_examples(3), {}
    for agent in ("ppo", "nlpo"):
        learner = agent_for(tiny_policy(family), "rouge", examples, agent=agent, epochs=1, kl=0.1)
        figures = update(learner, Batch(0, 0, range(3), examples))
        assert abs(figures["kl"]) < 1e-4
        entropies[agent] = figures["entropy"] / figures["length"]
    assert entropies["nlpo"] < entropies["ppo"] - 0.05


@pytest.mark.parametrize(("family", "rank"), [("t5", 0), ("gpt2", 2)])
def test_the_delayed_copy_catches_up_every_thirty_steps(family, rank):
    model, tokenizer = tiny_model(family)
    policy = PretrainedPolicy(model, tokenizer, Generation(), lora=Lora(model, rank, [5], 0) if rank else None)
    delayed, actions = (
        trust.DelayedPolicy(policy),
        policy.sample(policy.encode([EXAMPLE]), noise(policy, 1, 2), Sampling()),
    )

    def scores(scorer):
        return scorer.score(scorer.encode([EXAMPLE]), actions, Sampling()).log_probs.detach()

    before = scores(policy)
    for weight in policy.trainable().values():
        weight.data += 0.05 * torch.randn_like(weight)
    assert (scores(policy) - before).abs().max() > 0.01
    torch.testing.assert_close(scores(delayed.at(29)), before, atol=1e-4, rtol=0)
    torch.testing.assert_close(scores(delayed.at(30)), scores(policy), atol=1e-4, rtol=0)


def test_the_kl_penalty_breaks_no_tie_under_best_of_n():
    policy = toy_policy()
    agent = agent_for(policy, lambda output: 1, agent="best-of-n", kl=1e-4)
    with torch.no_grad():
        policy.model.lm_head.weight.mul_(0.5)
    update(agent, BATCH)
    assert 0 < taken_gradient(policy).norm() < 0.05
