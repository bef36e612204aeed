"""LoRA against transformers' own forward pass over explicitly merged matrices."""

import json

import pytest
import torch
from safetensors.torch import load_file
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from rlnlg.config import Generation
from rlnlg.models.fast import static_step
from rlnlg.models.lora import Lora
from rlnlg.models.policy import Sampling
from rlnlg.models.pretrained import PretrainedPolicy
from rlnlg.models.vocabulary import token_matrices
from tests.tiny import CONFIGS, WORDS, flat, gradients, noise, tiny_model, toy_examples

EXAMPLES = toy_examples(4)
REFERENCES = [example.references[0] for example in EXAMPLES]
NEW_TOKENS = list(range(8, 20))
"""Enough of the toy words that some are read, some written, and some neither."""
SETTINGS = Generation(max_output_tokens=9)
PATHS = pytest.mark.parametrize("fast", [True, False], ids=["fast", "general"])


def adapted(model, tokenizer, **options):
    """A policy whose adapter is far from its start, where every up matrix is zero and would hide mistakes."""
    lora = Lora(model, 2, NEW_TOKENS, seed=0)
    for weight in lora.parameters():
        torch.nn.init.normal_(weight, std=0.1)
    return PretrainedPolicy(model, tokenizer, SETTINGS, lora=lora, **options)


def log_probs(policy):
    return policy.score(policy.encode(EXAMPLES), policy.targets(EXAMPLES, REFERENCES), Sampling()).log_probs


def linear_weights(model):
    layers = [module for module in model.modules() if isinstance(module, torch.nn.Linear)]
    return [layer.weight for layer in layers if layer is not model.lm_head]


def merged_log_likelihood(plain, policy):
    """From a model that has no adapter, given `W + 2 * up @ down` and tables with the rows added."""
    lora, merged = policy.lora, {}
    for matrix, up, down in zip(linear_weights(plain), lora.up, lora.down, strict=True):
        merged[matrix] = matrix + 2 * up @ down
    for table, rows in zip(token_matrices(plain), lora.rows, strict=True):
        merged[table] = table.index_add(0, torch.tensor(NEW_TOKENS), rows)
    weights = {name: merged.get(weight, weight) for name, weight in plain.named_parameters()}
    total = 0
    for example in EXAMPLES:
        targets = policy.targets([example], example.references[:1])
        ids = targets.ids[0]
        inputs = {"input_ids": torch.tensor([policy.tokens.source(example.source)]), "decoder_input_ids": ids[:, :-1]}
        logits = torch.func.functional_call(plain, weights, kwargs=inputs).logits
        total += logits.log_softmax(-1).gather(-1, ids[:, 1:, None])[..., 0][targets.mask[0, :, 1:]].sum()
    return total


@PATHS
@pytest.mark.parametrize("family", ["t5", "flan-t5", "bart", "mbart", "marian"])
def test_gradients_equal_those_of_merged_weights(family, fast):
    """Flan-T5 has a head of its own. mBART scales its embeddings inside their module, and Marian outside it."""
    model, tokenizer = tiny_model(family)
    policy = adapted(model.double(), tokenizer, fast=fast)
    actual, expected = log_probs(policy).sum(), merged_log_likelihood(tiny_model(family)[0].double(), policy)
    tolerance = 1e-5 if "t5" in family else 1e-10  # transformers computes T5's norm in fp32
    torch.testing.assert_close(actual, expected, atol=0, rtol=tolerance)
    actual_gradients, expected_gradients = gradients(policy, actual), gradients(policy, expected)
    for name, gradient in expected_gradients.items():
        assert (actual_gradients[name] - gradient).norm() < tolerance * gradient.norm(), name


class Allocations(TorchDispatchMode):
    """Records the shape of each tensor that is created, and not of views or tensors written in place."""

    def __init__(self):
        super().__init__()
        self.shapes = set()

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **(options or {}))
        given = {tensor.untyped_storage().data_ptr() for tensor in self.tensors((arguments, options))}
        self.shapes |= {
            tuple(tensor.shape) for tensor in self.tensors(result) if tensor.untyped_storage().data_ptr() not in given
        }
        return result

    @staticmethod
    def tensors(values):
        return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


def full_shapes(model):
    """Of every matrix, alone or fused with one or two others, and either way round."""
    matrices = [weight.shape for weight in model.parameters() if weight.dim() == 2]
    shapes = {(rows * parts, columns) for rows, columns in matrices for parts in (1, 2, 3)}
    return shapes | {shape[::-1] for shape in shapes}


@PATHS
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("family", ["t5", "flan-t5", "bart"])
def test_the_backward_pass_creates_nothing_of_a_frozen_matrixs_shape(family, dtype, fast):
    """Every side of a matrix is longer than the batch has tokens, so no activation has such a shape."""
    t5 = {"d_model": 136, "d_kv": 50, "d_ff": 170, "relative_attention_num_buckets": 132}
    bart = {"d_model": 136, "encoder_ffn_dim": 170, "decoder_ffn_dim": 180}
    words = [*WORDS, *(f"w{index}" for index in range(140))]
    model, tokenizer = tiny_model(family, words, **(bart if family == "bart" else t5))
    forbidden = full_shapes(model)
    policy = adapted(model, tokenizer, fast=fast, dtype=dtype)
    loss = log_probs(policy).sum()
    with Allocations() as allocations:
        loss.backward()
    assert not allocations.shapes & forbidden
    assert (len(NEW_TOKENS), 136) in allocations.shapes
    assert all(weight.grad.any() for weight in policy.trainable().values())


@pytest.mark.slow(but=["flan-t5", "mbart"])
@PATHS
@pytest.mark.parametrize("family", CONFIGS)
def test_the_reference_is_the_model_without_its_adapter(family, fast):
    plain = PretrainedPolicy(*tiny_model(family), SETTINGS, fast=fast)
    policy = adapted(*tiny_model(family), fast=fast)
    before, reference = log_probs(policy), policy.frozen()
    with torch.no_grad():
        torch.testing.assert_close(log_probs(reference), log_probs(plain))
    assert reference.generate(EXAMPLES) == plain.generate(EXAMPLES)
    policy.generate(EXAMPLES)
    assert torch.equal(log_probs(policy), before), "overrides are put back"
    assert not torch.allclose(before, log_probs(plain))


@PATHS
@pytest.mark.parametrize("family", ["t5", "flan-t5", "mbart"])
def test_a_checkpoint_is_a_plain_model_with_the_adapter_beside_it(family, fast, tmp_path):
    plain, merged = tmp_path / "plain", tmp_path / "merged"
    PretrainedPolicy(*tiny_model(family), SETTINGS).save(plain)
    policy = adapted(*tiny_model(family), fast=fast)
    policy.save(merged)
    assert {file.name for file in merged.iterdir()} == {file.name for file in plain.iterdir()} | {"lora.safetensors"}
    assert json.loads((merged / "config.json").read_text()) == json.loads((plain / "config.json").read_text())
    assert load_file(merged / "model.safetensors").keys() == load_file(plain / "model.safetensors").keys()
    assert {name.partition(".")[0] for name in load_file(merged / "lora.safetensors")} == {"down", "up", "rows"}

    exported = PretrainedPolicy(*tiny_model(family), SETTINGS, fast=fast)
    exported.restore(merged)
    torch.testing.assert_close(log_probs(exported), log_probs(policy), atol=1e-4, rtol=1e-4)
    assert exported.generate(EXAMPLES) == policy.generate(EXAMPLES)


def test_the_adapter_starts_from_its_seed_and_leaves_the_global_generator_alone():
    model, _ = tiny_model("bart")
    widths = [matrix.shape[1] for matrix in linear_weights(model)]
    state = torch.get_rng_state()
    lora = Lora(model, 2, NEW_TOKENS, seed=7)
    assert torch.equal(torch.get_rng_state(), state)
    generator = torch.Generator().manual_seed(7)
    expected = [torch.randn(2, width, generator=generator) * width**-0.5 for width in widths]
    assert torch.equal(flat(lora.down), flat(expected))
    assert not flat([*lora.up, *lora.rows]).any()
    assert {weight for weight in model.parameters() if weight.requires_grad} == set(lora.parameters())


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.05)], ids=str)
@pytest.mark.parametrize("family", ["flan-t5", "mbart"])
def test_decoding_step_by_step_applies_the_adapter(family, dtype, tolerance, compiled, monkeypatch):
    graphs = []
    torch.compiler.reset()
    step = torch.compile(
        static_step.static_step, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph
    )
    monkeypatch.setattr(static_step, "compiled_step", lambda: step)
    model, tokenizer = tiny_model(family)
    policy = adapted(model, tokenizer, dtype=dtype, compiled=compiled)
    general = PretrainedPolicy(model, tokenizer, SETTINGS, lora=policy.lora, fast=False)
    ids = general.sample(general.encode(EXAMPLES), noise(general, 4, 1), Sampling()).ids[:, 0]

    def stepped(policy):
        encoding = policy.encode(EXAMPLES)
        with torch.no_grad():
            decoder = encoding.decoder(1, ids.shape[1])
            return torch.stack([decoder.step(tokens.contiguous()).float().log_softmax(-1) for tokens in ids.T])

    for _ in range(2):
        assert (stepped(policy) - stepped(general)).abs().mean() < tolerance
        with torch.no_grad():
            for weight in policy.lora.parameters():
                weight.mul_(-1.1)
    assert len(graphs) == compiled
