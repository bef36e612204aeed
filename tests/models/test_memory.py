"""What saves memory changes no result: activation checkpointing, and LoRA's frozen matrices in bf16."""

import pytest
import torch
from safetensors.torch import load_file

import rlnlg
from rlnlg.config import Generation
from rlnlg.models.lora import Lora
from rlnlg.models.policy import Sampling
from rlnlg.models.pretrained import PretrainedPolicy
from tests.tiny import gradients, noise, tiny_model, toy_examples

EXAMPLES = toy_examples(3)


@pytest.mark.parametrize("fast", [True, False], ids=["fast", "general"])
@pytest.mark.parametrize("family", ["flan-t5", "bart", "llama", "gpt2"])
@pytest.mark.parametrize("dropout", [False, True])
def test_checkpointing_keeps_less_and_gives_the_same_gradient(family, fast, dropout):
    results = []
    for checkpointed in (False, True):
        model, tokenizer = tiny_model(family)
        settings = Generation(max_output_tokens=8)
        policy = PretrainedPolicy(model.double(), tokenizer, settings, fast=fast, checkpointed=checkpointed)
        actions, kept = policy.sample(policy.encode(EXAMPLES), noise(policy, 3, 2), Sampling()), []
        torch.manual_seed(0)
        with torch.autograd.graph.saved_tensors_hooks(lambda x, kept=kept: kept.append(x.numel()) or x, lambda x: x):
            loss = policy.score(policy.encode(EXAMPLES, dropout), actions, Sampling()).log_probs.sum()
        results.append((gradients(policy, loss), sum(kept)))
    (expected, usual), (actual, fewer) = results
    torch.testing.assert_close(actual, expected)
    assert fewer < usual / 2


@pytest.mark.slow(but=["fast"])
@pytest.mark.parametrize("fast", [True, False], ids=["fast", "general"])
def test_frozen_matrices_in_bf16_change_neither_training_nor_decoding(fast):
    results = []
    for is_narrow in (False, True):
        model, tokenizer = tiny_model("flan-t5")
        lora = Lora(model, 2, [5], seed=0)
        for weight in lora.parameters():
            torch.nn.init.normal_(weight, std=0.1)
        if is_narrow:
            lora.narrow()
        policy = PretrainedPolicy(model, tokenizer, Generation(), dtype=torch.bfloat16, lora=lora, fast=fast)
        loss = policy.supervised_loss(policy.encode(EXAMPLES), policy.targets(EXAMPLES, ["the cat sat"] * 3), 0)
        results.append((loss.item(), policy.generate(EXAMPLES), policy.frozen().generate(EXAMPLES)))
    assert {matrix.dtype for matrix in lora.matrices} == {torch.bfloat16}
    assert results[1] == (pytest.approx(results[0][0], rel=0.01), *results[0][1:])


def test_a_bf16_lora_run_exports_the_exact_base(options):
    rlnlg.train(**options | {"precision": "bf16", "lr": 0}, lora=2, steps=1, eval_every=0)
    saved, base = (load_file(folder / "model.safetensors") for folder in (options["out"] / "last", options["model"]))
    torch.testing.assert_close(saved, base, atol=0, rtol=0)
