"""The fast path against transformers' own forward pass."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from rlnlg.config import Generation
from rlnlg.models import decoding
from rlnlg.models.dropout import drop
from rlnlg.models.fast import FastNetwork, kv_cache, static_step
from rlnlg.models.general import GeneralNetwork
from rlnlg.models.lora import Lora
from rlnlg.models.policy import Sampling
from rlnlg.models.pretrained import PretrainedPolicy
from tests.tiny import FAST, flat, gradients, noise, tiny_model, tiny_policy, toy_examples

EXAMPLES = toy_examples(5)


def both_paths(family, rank=0, dtype=None):
    model, tokenizer = tiny_model(family)
    lora = Lora(model, rank, [5, 6], seed=0) if rank else None
    for weight in lora.parameters() if lora else ():
        torch.nn.init.normal_(weight, std=0.05)
    settings = Generation(max_output_tokens=20)
    fast = PretrainedPolicy(model, tokenizer, settings, lora=lora, dtype=dtype)
    general = PretrainedPolicy(model, tokenizer, settings, lora=lora, fast=False)
    assert isinstance(fast.network, FastNetwork)
    assert isinstance(general.network, GeneralNetwork)
    return fast, general


def scored(policy, actions, sampling, entropy):
    scores = policy.score(policy.encode(EXAMPLES), actions, sampling, entropy=entropy, states=True)
    weights = torch.randn(actions.ids.shape, generator=torch.Generator().manual_seed(1))
    loss = (weights * scores.log_probs).sum() + ((weights.flip(0) * scores.entropy).sum() if entropy else 0)
    return scores, gradients(policy, loss)


@pytest.mark.parametrize("family", FAST)
@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize(("sampling", "entropy"), [(Sampling(), False), (Sampling(1.7, min_tokens=2), True)])
def test_samples_log_probabilities_and_gradients_equal_transformers(family, rank, sampling, entropy):
    fast, general = both_paths(family, rank)
    actions, expected_actions = (p.sample(p.encode(EXAMPLES), noise(p, 5, 6), sampling) for p in (fast, general))
    assert torch.equal(actions.ids, expected_actions.ids)
    assert len(actions.lengths.unique()) > 1

    (scores, actual), (expected_scores, expected) = (scored(p, actions, sampling, entropy) for p in (fast, general))
    for name in ("log_probs", "entropy", "states"):
        torch.testing.assert_close(getattr(scores, name), getattr(expected_scores, name), atol=1e-4, rtol=1e-4)
    largest = flat(expected.values()).abs().max()
    for name, gradient in expected.items():
        assert (actual[name] - gradient).abs().max() <= 1e-3 * gradient.abs().max() + 1e-6 * largest, name


@pytest.mark.parametrize("family", ["t5", "flan-t5", "bart"])
def test_bf16_with_its_rounded_shapes_stays_close_to_fp32(family):
    fast, general = both_paths(family, dtype=torch.bfloat16)
    actions = fast.sample(fast.encode(EXAMPLES), noise(fast, 5, 6), Sampling())
    (scores, actual), (expected_scores, expected) = (scored(p, actions, Sampling(), False) for p in (fast, general))
    assert (scores.log_probs - expected_scores.log_probs)[actions.mask].abs().mean() < 0.03
    assert torch.cosine_similarity(flat(actual.values()), flat(expected.values()), dim=0) > 0.99


@pytest.mark.parametrize("family", ["flan-t5", "bart"])
def test_rounding_shapes_up_changes_neither_values_nor_gradients(family, monkeypatch):
    policy = tiny_policy(family, double=True)
    actions = policy.sample(policy.encode(EXAMPLES), noise(policy, 5, 3), Sampling())
    expected_scores, expected = scored(policy, actions, Sampling(), False)
    monkeypatch.setattr("rlnlg.models.fast.scoring.ROUNDED_DTYPE", torch.float64)
    assert policy.encode(EXAMPLES).rounded
    scores, actual = scored(policy, actions, Sampling(), False)
    torch.testing.assert_close(scores.log_probs, expected_scores.log_probs)
    torch.testing.assert_close(actual, expected)


def test_finished_rows_leave_the_batch(monkeypatch):
    policy, sizes = tiny_policy("flan-t5", max_output_tokens=100), []
    step = kv_cache.FastDecoder.step
    monkeypatch.setattr(kv_cache.FastDecoder, "step", lambda self, ids: sizes.append(len(ids)) or step(self, ids))
    actions = policy.sample(policy.encode(EXAMPLES), noise(policy, 5, 8), Sampling())
    running = [int((actions.lengths > position).sum()) for position in range(1, len(sizes) + 1)]
    assert all(needed <= size < needed + 8 for size, needed in zip(sizes, running, strict=True))
    assert sizes[-1] <= 8 < sizes[0]


@pytest.mark.parametrize("family", ["flan-t5", "bart"])
def test_the_compiled_step_is_one_graph_for_every_position_and_update(family, monkeypatch):
    graphs = []
    torch.compiler.reset()
    step = torch.compile(
        static_step.static_step, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph
    )
    monkeypatch.setattr(static_step, "compiled_step", lambda: step)
    eager = tiny_policy(family)
    compiled = PretrainedPolicy(eager.model, eager.tokens.tokenizer, eager.settings, compiled=True)
    for seed in range(2):
        expected, actual = (p.sample(p.encode(EXAMPLES), noise(p, 5, 4, seed), Sampling()) for p in (eager, compiled))
        assert torch.equal(actual.ids, expected.ids)
        with torch.no_grad():
            eager.model.lm_head.weight.mul_(0.5)
    assert len(graphs) == 1


def test_between_checks_for_finished_rows_decoding_reads_nothing_back(monkeypatch):
    """On a GPU each of these operations would make the host wait."""
    waits = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), options=None):
            if any(name in str(operation) for name in ("_local_scalar_dense", "nonzero", "unique", "masked_select")):
                waits.append(operation)
            return operation(*arguments, **(options or {}))

    monkeypatch.setitem(decoding.STEPS_BETWEEN_SYNCS, "cpu", 1000)
    counts = []
    for length in (5, 50):
        policy = tiny_policy(max_output_tokens=length)
        encoding, uniform = policy.encode(EXAMPLES), noise(policy, 5, 2)
        with Watch():
            policy.sample(encoding, uniform, Sampling(min_tokens=3))
        counts.append(len(waits))
        waits.clear()
    assert counts[0] == counts[1] > 0


def test_checking_for_finished_rows_less_often_gives_the_same_samples(monkeypatch):
    policy = tiny_policy("flan-t5", max_output_tokens=60)
    expected = policy.sample(policy.encode(EXAMPLES), noise(policy, 5, 8), Sampling())
    monkeypatch.setitem(decoding.STEPS_BETWEEN_SYNCS, "cpu", 8)
    actual = policy.sample(policy.encode(EXAMPLES), noise(policy, 5, 8), Sampling())
    assert policy.texts(EXAMPLES, actual) == policy.texts(EXAMPLES, expected)
    assert torch.equal(actual.lengths, expected.lengths)


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = drop(torch.ones(401, 251), 0.1)
    assert (dropped == 0).float().mean() == pytest.approx(0.1, abs=0.004)
    assert dropped.max() == pytest.approx(1 / 0.9)
