"""What the guard does to advantages."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlnlg.agents.algorithms import group_relative, leave_one_out
from rlnlg.agents.experience import Rollout, SentenceCredit
from rlnlg.agents.shaping import demote, shape
from rlnlg.models.policy import Scores
from tests.agents.test_gradients import agent_for
from tests.tiny import tiny_policy

POLICY = tiny_policy()
groups = st.lists(st.tuples(st.integers(-50, 50), st.sampled_from([0, 0, 0.2, 1.0])), min_size=2, max_size=8)
agents = st.sampled_from(["reinforce", "scst", "rloo", "grpo"])


def estimated(learner, rollout):
    """The advantages of rewards that are taken as already rescaled, with no KL penalty."""
    statistics, scores = learner.statistics_at(0), Scores(torch.zeros_like(rollout.sentence_rewards))
    statistics.scale.forward = lambda rewards: rewards
    return learner.estimate(shape(rollout, scores, None, statistics, learner.algorithm, 0.0), scores, statistics)[0]


def advantages(agent, group, scale=1.0, shift=0.0, reward_spread=0):
    rewards, severity = (torch.tensor([column], dtype=torch.float64) for column in zip(*group, strict=True))
    learner = agent_for(POLICY, agent=agent, reward_spread=reward_spread)
    learner.statistics_at(0).average.update(torch.tensor([-3.0, 5.0], dtype=torch.float64) * scale + shift)
    learner.statistics_at(0).scale.update(torch.tensor([[0.0, scale]]).double(), torch.ones(1, 2, dtype=torch.bool))
    return estimated(learner, Rollout([], None, rewards * scale + shift, {}, severity, None)).flatten(), severity[0] > 0


def by_sentence(agent, earned, severity, **settings):
    """Each sample has an action for each of its sentences. Gives their advantages."""
    learner = agent_for(POLICY, agent=agent, intermediate=True, **settings)
    most = max(map(len, earned))
    rewards = torch.tensor([[[*own, *[0] * (most - len(own))] for own in earned]], dtype=torch.float64)
    sentence = torch.tensor([[[min(place, len(own) - 1) for place in range(most)] for own in earned]])
    credit = SentenceCredit(rewards, sentence)
    return estimated(learner, Rollout([], None, rewards.sum(-1), {}, rewards.new_tensor([severity]), credit))[0]


@given(agents, groups, st.sampled_from([0, 0.06]))
def test_a_degenerate_sample_is_never_reinforced_and_ranks_below_every_sound_one(agent, group, reward_spread):
    found, is_degenerate = advantages(agent, group, reward_spread=reward_spread)
    assert (found[is_degenerate] <= 0).all()
    if is_degenerate.any() and not is_degenerate.all():
        assert found[is_degenerate].max() < found[~is_degenerate].min()


@given(agents, groups, st.sampled_from([1e-6, 1.0, 1e4]), st.sampled_from([-1e3, 0.0, 1e3]))
def test_the_guard_suits_rewards_of_any_scale_and_sign(agent, group, scale, shift):
    found = advantages(agent, group, scale, shift * scale)[0] / (1 if agent == "grpo" else scale)
    torch.testing.assert_close(found, advantages(agent, group)[0])


def test_what_a_degenerate_sample_earned_does_not_reach_the_others():
    modest, greedy = (advantages("rloo", [(1, 0), (3, 0), (earned, 0.5)])[0] for earned in (-9, 500))
    assert modest.tolist() == greedy.tolist() == pytest.approx([-0.5, 2.5, -2.0])


@pytest.mark.parametrize("earned", [-9, 500])
def test_with_credit_by_sentence_a_degenerate_sample_is_last_whatever_it_earned(earned):
    assert by_sentence("rloo", [[1], [3], [earned]], [0, 0, 0.5]).flatten().tolist() == pytest.approx([-0.5, 2.5, -2])


sentences = st.lists(st.integers(-50, 50), min_size=1, max_size=4)


@given(agents, st.lists(sentences, min_size=2, max_size=4), sentences, sentences)
def test_with_credit_by_sentence_no_sentence_of_a_degenerate_sample_reaches_the_others(agent, sound, first, second):
    found, other = (by_sentence(agent, [own, *sound], [0.5] + [0] * len(sound)) for own in (first, second))
    most = max(map(len, sound))
    assert found[0].max() <= 0
    assert found[0].max() < found[1:].min()
    torch.testing.assert_close(found[1:, :most], other[1:, :most])


def test_sound_samples_keep_their_rewards():
    rewards = torch.tensor([[0.1, 0.7, 0.2]])
    assert torch.equal(demote(rewards, torch.zeros(1, 3), torch.tensor(0.5), torch.tensor(0.1)), rewards)


@pytest.mark.parametrize("estimate", [leave_one_out, group_relative])
def test_equal_rewards_give_no_advantage(estimate):
    assert (estimate(torch.full((2, 7), 0.1, dtype=torch.float64)) == 0).all()


@pytest.mark.parametrize("size", [1e-3, 1.0, 1e300])
def test_a_standardised_advantage_is_the_same_for_an_outlier_of_any_size(size):
    rewards = torch.tensor([[0.0, 0.0, 0.0, -size]], dtype=torch.float64)
    assert group_relative(rewards)[0].tolist() == pytest.approx([0.5, 0.5, 0.5, -1.5])
