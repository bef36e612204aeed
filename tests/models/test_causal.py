"""Decoder-only models against transformers' own forward pass and `generate`, a row at a time."""

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from rlnlg.config import Generation
from rlnlg.data.example import Example
from rlnlg.errors import UserError
from rlnlg.models.fast import CausalNetwork, causal
from rlnlg.models.fast.causal_model import CAUSAL_FAMILIES
from rlnlg.models.lora import Lora
from rlnlg.models.policy import Sampling
from rlnlg.models.pretrained import PretrainedPolicy
from tests.tiny import (
    BART,
    CAUSAL,
    causal_tokenizer,
    flat,
    gradients,
    load_alone,
    model_for,
    noise,
    tiny_model,
    toy_examples,
)

EXAMPLES = [*toy_examples(3), Example("short", "cat")]


def causal_policy(family, rank=0, dtype=None, fast=True, **settings):
    model, tokenizer = tiny_model(family)
    lora = Lora(model, rank, [5, 6], seed=0) if rank else None
    for weight in lora.parameters() if lora else ():
        torch.nn.init.normal_(weight, std=0.05)
    generation = Generation(**{"max_output_tokens": 20, "prompt": "big red old", **settings})
    return PretrainedPolicy(model, tokenizer, generation, lora=lora, dtype=dtype, fast=fast)


def prompt_alone(tokenizer, text):
    if not tokenizer.chat_template:
        return tokenizer(text, return_tensors="pt")
    messages = [{"role": "user", "content": text}]
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")


def own_log_probs(policy, actions, examples):
    expected = torch.zeros(actions.ids.shape)
    for source, example in enumerate(examples):
        prompt = prompt_alone(policy.tokens.tokenizer, example.source.join(policy.settings.prompt_around()))[
            "input_ids"
        ][0]
        for sample, length in enumerate(actions.lengths[source]):
            output = actions.ids[source, sample, 1:length]
            logits = policy.model(torch.cat([prompt, output])[None]).logits[0, len(prompt) - 1 : -1]
            expected[source, sample, 1:length] = logits.log_softmax(-1).gather(1, output[:, None])[:, 0]
    return expected


def assert_scores_as_transformers(policy, examples=EXAMPLES):
    encoding = policy.encode(examples)
    actions = policy.sample(encoding, noise(policy, len(examples), 3), Sampling())
    assert len(actions.lengths.unique()) > 1
    actual, expected = policy.score(encoding, actions, Sampling()).log_probs, own_log_probs(policy, actions, examples)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    weights = torch.randn(actions.ids.shape, generator=torch.Generator().manual_seed(1))
    ours, theirs = (flat(gradients(policy, (weights * values).sum()).values()) for values in (actual, expected))
    assert (ours - theirs).norm() < 1e-4 * theirs.norm()


@pytest.mark.parametrize(("family", "rank"), [*((name, 0) for name in CAUSAL), ("llama", 2), ("gpt2", 2), ("opt", 2)])
def test_log_probabilities_and_gradients_equal_transformers_with_uneven_prompts(family, rank):
    policy = causal_policy(family, rank)
    assert isinstance(policy.network, CausalNetwork) == (family in CAUSAL_FAMILIES)
    assert_scores_as_transformers(policy)


@pytest.mark.parametrize("family", ["mistral", "gpt2"])
def test_the_common_start_of_the_prompts_is_read_once(family, monkeypatch):
    policy, read = causal_policy(family), []
    policy.model.get_input_embeddings().register_forward_hook(lambda _, inputs, __: read.append(inputs[0].numel()))
    policy.encode(EXAMPLES)
    monkeypatch.setattr(causal, "LEAST_SAVED_TOKENS", 1)
    policy.encode(EXAMPLES)
    whole, shared, rest = read
    assert shared >= 3
    assert whole == len(EXAMPLES) * shared + rest == sum(map(policy.source_size, EXAMPLES))
    assert_scores_as_transformers(policy)


@pytest.mark.parametrize(("family", "rank"), [("qwen2", 0), ("gpt2", 2)])
def test_the_update_reuses_the_products_of_sampling_only_for_the_same_tokens(family, rank):
    policy = causal_policy(family, rank)
    encoding = policy.encode(EXAMPLES)
    actions = policy.sample(encoding, noise(policy, 4, 7), Sampling())
    operations = []
    for columns in (slice(1, 4), slice(3), slice(3)):  # other samples, the first samples, and those once more
        chosen = actions.columns(columns)
        with FlopCounterMode(display=False) as counter:
            actual = policy.score(encoding, chosen, Sampling()).log_probs
        torch.testing.assert_close(actual, own_log_probs(policy, chosen, EXAMPLES), atol=1e-4, rtol=1e-4)
        operations.append(counter.get_total_flops())
    assert operations[1] < 0.5 * operations[2]


def test_a_prompt_of_one_token_is_enough():
    assert_scores_as_transformers(causal_policy("gpt2", prompt=""), EXAMPLES[-1:])


@pytest.mark.parametrize("family", CAUSAL_FAMILIES)
def test_both_paths_draw_the_same_samples_and_give_the_same_entropy_and_states(family):
    sampling, results = Sampling(1.5, min_tokens=2), []
    for policy in (causal_policy(family), causal_policy(family, fast=False)):
        encoding = policy.encode(EXAMPLES)
        actions = policy.sample(encoding, noise(policy, 4, 6), sampling)
        results.append((actions.ids, vars(policy.score(encoding, actions, sampling, entropy=True, states=True))))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("family", "rank"),
    [
        ("llama", 2),
        ("qwen2", 0),
        ("gemma3_text", 0),
        ("gpt2", 2),
        ("gemma2", 0),
        ("opt", 0),
        ("bloom", 0),
        ("mamba", 0),
    ],
)
@pytest.mark.parametrize("beams", [1, 3])
def test_the_checkpoint_writes_the_same_text_in_transformers_alone(family, rank, beams, tmp_path):
    policy = causal_policy(family, rank, beams=beams, min_output_tokens=2, max_output_tokens=10)
    policy.save(tmp_path)
    model, tokenizer = load_alone(tmp_path)
    for example, output in zip(EXAMPLES, policy.generate(EXAMPLES), strict=True):
        inputs = prompt_alone(policy.tokens.tokenizer, f"big red old {example.source}")
        assert tokenizer.chat_template == policy.tokens.tokenizer.chat_template
        assert model.generate(**inputs)[0, inputs["input_ids"].shape[1] :].tolist() == list(output.ids)


@pytest.mark.parametrize("family", ["qwen3", "gpt2"])
def test_bf16_with_its_rounded_shapes_stays_close_to_fp32(family):
    policy = causal_policy(family, dtype=torch.bfloat16)
    encoding = policy.encode(EXAMPLES)
    actions = policy.sample(encoding, noise(policy, 4, 3), Sampling())
    actual, expected = policy.score(encoding, actions, Sampling()).log_probs, own_log_probs(policy, actions, EXAMPLES)
    assert 0 < (actual - expected).abs().max() < 0.2
    ours, theirs = (flat(gradients(policy, values.sum()).values()) for values in (actual, expected))
    assert torch.cosine_similarity(ours, theirs, dim=0) > 0.99


def test_bf16_keeps_the_large_attention_scores_of_biased_keys():
    model, tokenizer = tiny_model("qwen2", head_dim=64, rope_parameters={"rope_type": "default", "rope_theta": 1e6})
    attention = model.model.layers[0].self_attn
    for projection in (attention.q_proj, attention.k_proj):  # a large offset where the rotation is slowest
        projection.bias.data.view(-1, 64)[:, 28:32] = 30
        projection.weight.data.view(-1, 2, 32, 32)[:, :, 28:] = 0
    policy = PretrainedPolicy(model, tokenizer, Generation(max_output_tokens=8), dtype=torch.bfloat16)
    encoding = policy.encode(EXAMPLES)
    actions = policy.sample(encoding, noise(policy, 4, 1), Sampling())
    expected, ids = own_log_probs(policy, actions, EXAMPLES), actions.ids[:, 0]
    with torch.no_grad():
        decoder = encoding.decoder(1, 9)
        steps = [decoder.step(ids[:, step]).float().log_softmax(-1) for step in range(ids.shape[1] - 1)]
    sampled = torch.stack(steps, 1).gather(2, ids[:, 1:, None]).mT
    for actual in (sampled, policy.score(encoding, actions, Sampling()).log_probs[..., 1:]):
        assert (actual - expected[..., 1:])[actions.mask[..., 1:]].abs().mean() < 0.03


@pytest.mark.parametrize("beams", [1, 3])
def test_a_model_that_reads_no_positions_writes_the_same_text_in_any_batch(beams):
    tokenizer = causal_tokenizer(chat=False)
    model = model_for(tokenizer, "bart", {**BART, "is_encoder_decoder": False, "is_decoder": True, "pad_token_id": 1})
    policy = PretrainedPolicy(model, tokenizer, Generation(max_source_tokens=30, max_output_tokens=8, beams=beams))
    examples = [*EXAMPLES, Example("as short", "dog")]
    assert policy.generate(examples) == [policy.generate([example])[0] for example in examples]
    assert not policy.network.allows_padding
    assert causal_policy("opt").network.allows_padding
    assert_scores_as_transformers(policy)


def test_the_general_path_pads_prompts_in_bf16():
    policy = causal_policy("opt", rank=2, dtype=torch.bfloat16, eval_precision="bf16")
    policy.lora.narrow()
    assert len(policy.generate(EXAMPLES)) == len(EXAMPLES)
    assert policy.network.allows_padding


def test_the_general_path_computes_logits_for_the_outputs_alone():
    policy, widths = causal_policy("gemma2"), []
    encoding = policy.encode(EXAMPLES)
    actions = policy.sample(encoding, noise(policy, 4, 1), Sampling())
    policy.model.get_output_embeddings().register_forward_hook(lambda *call: widths.append(call[2].shape[1]))
    policy.score(encoding, actions, Sampling())
    assert widths == [actions.ids.shape[-1] - 1]


def test_a_window_that_only_the_mask_has_is_kept():
    windows = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 4, "use_sliding_window": False}
    assert_scores_as_transformers(PretrainedPolicy(*tiny_model("smollm3", **windows), Generation(max_output_tokens=20)))


def test_longrope_is_limited_to_the_positions_that_one_rotation_covers():
    factors = {"short_factor": [1.0] * 4, "long_factor": [4.0] * 4, "original_max_position_embeddings": 16}
    model = tiny_model("llama", head_dim=8, rope_parameters={"rope_type": "longrope", "rope_theta": 1e4, **factors})
    with pytest.raises(UserError, match="16 positions"):
        PretrainedPolicy(*model, Generation(max_source_tokens=12, max_output_tokens=8))


def test_prompt_and_output_share_the_positions():
    assert causal_policy("gpt2", max_source_tokens=1000, max_output_tokens=24).max_actions == 24
    with pytest.raises(UserError, match=r"1024 positions for a prompt and its output together, and 1000 \+ 25"):
        causal_policy("gpt2", max_source_tokens=1000, max_output_tokens=25)
