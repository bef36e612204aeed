from functools import cache
from itertools import product

import pytest
import torch

import rlnlg
from rlnlg.agents.agent import Batch
from rlnlg.agents.experience import roll_out
from rlnlg.agents.shaping import shape
from rlnlg.config import Generation
from rlnlg.data.example import Example
from rlnlg.data.readers import read_examples
from rlnlg.models.policy import Sampling, Scores
from rlnlg.models.pretrained import PretrainedPolicy
from rlnlg.rewards import load_reward
from tests.agents.test_gradients import agent_for, taken_gradient, update
from tests.tiny import flat, gradients, padded_actions, read_rows, tiny_model

EXAMPLE = Example("1", "cat dog .", ("cat dog . bird fish .",))
BATCH = Batch(0, 0, [0], [EXAMPLE])
TEXTS = ["cat . dog bird . cat fish", "fish fish . bird ."]


@pytest.fixture
def policy(monkeypatch):
    model, tokenizer = tiny_model("flan-t5", words=["cat", "dog", "bird", "fish", "."], num_layers=1)
    policy = PretrainedPolicy(model.double(), tokenizer, Generation(max_output_tokens=8))
    monkeypatch.setattr(policy, "sample", lambda *_: padded_actions(policy, [tokenizer.encode(text) for text in TEXTS]))
    return policy


def test_each_sentence_earns_what_it_adds_and_the_shares_add_up(policy):
    agent = agent_for(policy, "rouge1", [EXAMPLE], agent="rloo")
    rollout = roll_out(agent.feedback, policy, BATCH, policy.sample(), by_sentence=True)
    assert rollout.credit.rewards[0, 0].tolist() == pytest.approx([2 / 5, 6 / 7 - 2 / 5, 8 / 9 - 6 / 7])
    assert rollout.credit.rewards[0, 1].tolist() == pytest.approx([1 / 3, 4 / 7 - 1 / 3, 0])
    torch.testing.assert_close(rollout.credit.rewards.sum(-1), rollout.rewards)
    assert rollout.credit.sentence[0, 0, 1:].tolist() == [0, 0, 1, 1, 1, 2, 2, 2]


def test_an_action_is_weighed_by_what_is_still_to_be_earned(policy):
    agent = agent_for(policy, "rouge1", [EXAMPLE], agent="rloo", samples=2, intermediate=True, reward_spread=0)
    update(agent, BATCH)
    found, (a, b, c) = taken_gradient(policy), (8 / 9 - 4 / 7, 8 / 9 - 2 / 5 - 4 / 7 + 1 / 3, 8 / 9 - 6 / 7)
    weights = torch.tensor([[0, a, a, a, b, b, b, c, c], [0, -a, -a, -a, -a, -b, -b, 0, 0]], dtype=torch.float64)
    log_probs = policy.score(policy.encode([EXAMPLE]), policy.sample(), Sampling()).log_probs
    torch.testing.assert_close(found, flat(gradients(policy, -(weights * log_probs).sum() / 2).values()))


@pytest.mark.parametrize("agent", ["scst", "rloo", "grpo", "ppo"])
def test_joining_sentences_earns_no_advantage(agent, policy):
    cat, stop, dog, bird, _, _, fish, end = policy.sample().ids[0, 0, 1:].tolist()
    actions = padded_actions(policy, [(cat, dog, bird, fish, end), (cat, dog, stop, bird, fish, end)])
    samples = 1 if agent == "scst" else 2
    learner = agent_for(policy, "rouge1", [EXAMPLE], agent=agent, samples=samples, intermediate=True, reward_spread=0)
    rollout = roll_out(learner.feedback, policy, BATCH, actions, by_sentence=True)
    statistics, scores = learner.statistics_at(0), learner._score(policy.encode([EXAMPLE]), rollout.actions)
    experience = shape(rollout, scores, None, statistics, learner.algorithm, 0.0)
    assert rollout.sentences.tolist() == [[1, 2]]
    assert learner.estimate(experience, scores, statistics)[0][0, 0].abs().max() < 1e-9


def test_the_expected_step_is_the_gradient_of_the_whole_reward():
    """By enumerating every output of up to four tokens."""
    model, tokenizer = tiny_model("flan-t5", words=["cat", "."], num_layers=1)
    policy = PretrainedPolicy(model.double(), tokenizer, Generation(max_output_tokens=4))
    end, words = tokenizer.eos_token_id, tokenizer.convert_tokens_to_ids(["cat", "."])
    outputs = [(*start, end) for length in range(4) for start in product(words, repeat=length)]
    outputs += list(product(words, repeat=4))
    agent = agent_for(policy, "rouge1", [EXAMPLE], agent="reinforce", samples=1, intermediate=True, reward_spread=0)
    statistics = agent.statistics_at(0)
    statistics.average.update(torch.tensor([0.3]))
    statistics.later_sentences.update(torch.tensor([-2.0]))

    @cache
    def choice(start):
        """The logits of the three tokens after a start, in a table that stands for the policy."""
        return torch.randn(3, generator=draw, dtype=torch.float64).requires_grad_()

    draw, tokens, found, exact = torch.Generator().manual_seed(0), [end, *words], 0, 0
    for output in outputs:
        log_probs = torch.stack([choice(output[:n]).log_softmax(0)[tokens.index(one)] for n, one in enumerate(output)])
        rollout = roll_out(agent.feedback, policy, BATCH, padded_actions(policy, [output]), by_sentence=True)
        scores = Scores(torch.zeros(rollout.actions.mask.shape, dtype=torch.float64))
        advantages = agent.estimate(shape(rollout, scores, None, statistics, agent.algorithm, 0.0), scores, statistics)
        probability = log_probs.sum().exp()
        found = found + probability.detach() * (advantages[0][rollout.actions.mask] * log_probs).sum()
        exact = exact + probability * rollout.rewards.sum()
    table = [choice(start) for length in range(4) for start in product(words, repeat=length)]
    expected = torch.autograd.grad(exact, table, retain_graph=True)
    assert flat(expected).norm() > 0.01
    torch.testing.assert_close(torch.autograd.grad(found, table), expected)


@pytest.mark.parametrize("agent", ["reinforce", "scst", "grpo"])
def test_alternation_pays_one_reward_a_step_and_validates_on_their_mean(agent, options):
    options |= {"agent": agent, "samples": 3}
    rlnlg.train(**options, reward="rouge1 | 100*chrf", intermediate=True, steps=4, eval_every=4)
    *rows, validation = read_rows(options["out"] / "metrics.jsonl")[1:]
    assert [[key for key in row if key.startswith("reward/")] for row in rows] == [
        ["reward/rouge1"],
        ["reward/chrf"],
    ] * 2
    assert rows[1]["reward"] == pytest.approx(100 * rows[1]["reward/chrf"])
    outputs = rlnlg.generate(options["out"] / "last", options["data"], split="validation")
    examples = read_examples(options["data"] / "validation.jsonl")
    rouge, chrf = (load_reward(name)(outputs, examples).total.mean() for name in ("rouge1", "chrf"))
    assert min(rouge, chrf) > 0.1
    assert validation["validation/reward"] == pytest.approx((rouge + 100 * chrf) / 2)
