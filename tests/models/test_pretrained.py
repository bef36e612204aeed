import json

import pytest
import torch
from transformers import AutoConfig, T5Tokenizer

from rlnlg.config import Generation
from rlnlg.data.example import Example
from rlnlg.errors import UserError
from rlnlg.models.lora import Lora
from rlnlg.models.policy import Sampling
from rlnlg.models.pretrained import PretrainedPolicy
from rlnlg.models.vocabulary import add_characters, unknown_characters
from rlnlg.runtime import hardware
from rlnlg.runtime.loading import load_model, load_tokenizer
from tests.tiny import CONFIGS, generate_alone, load_alone, noise, saved, tiny_model, tiny_policy, toy_examples

EXAMPLES = toy_examples(3)
PLACES = "Łódź and São Paulo"


def log_likelihood(policy, examples=EXAMPLES):
    targets = policy.targets(examples, [example.references[0] for example in examples])
    return policy.score(policy.encode(examples), targets, Sampling()).log_probs.sum()


def likelihood_alone(model, tokenizer, example):
    inputs = tokenizer(example.source, text_target=example.references[0], return_tensors="pt")
    return -model(**inputs).loss * inputs.labels.shape[1]


def ascend(policy, examples=EXAMPLES, steps=5, lr=0.01):
    optimiser = torch.optim.Adam(policy.trainable().values(), lr, maximize=True)
    for _ in range(steps):
        optimiser.zero_grad()
        log_likelihood(policy, examples).backward()
        optimiser.step()


@pytest.mark.parametrize("family", [family for family in CONFIGS if family not in ("bart", "mbart")])
def test_a_references_likelihood_is_transformers_own_loss(family):
    policy = tiny_policy(family)
    expected = sum(likelihood_alone(policy.model, policy.tokens.tokenizer, example) for example in EXAMPLES)
    torch.testing.assert_close(log_likelihood(policy), expected)


@pytest.mark.parametrize("family", ["t5", "flan-t5", "mt5", "bart", "umt5"])
@pytest.mark.parametrize("rank", [0, 2])
def test_training_moves_the_policy_and_its_export_but_not_its_frozen_copy(family, rank, tmp_path):
    model, tokenizer = tiny_model(family)
    lora = Lora(model, rank, [], seed=0) if rank else None
    policy = PretrainedPolicy(model, tokenizer, Generation(), lora=lora)
    frozen, before = policy.frozen(), log_likelihood(policy)
    ascend(policy)
    assert log_likelihood(policy) > before + 1
    torch.testing.assert_close(log_likelihood(frozen), before)

    policy.save(tmp_path)
    torch.testing.assert_close(
        log_likelihood(PretrainedPolicy(*load_alone(tmp_path), Generation())), log_likelihood(policy)
    )
    if rank:
        assert sum(weight.numel() for weight in policy.trainable().values()) < model.num_parameters() / 4
        torch.testing.assert_close(lora.base_state(model), tiny_model(family)[0].state_dict())


@pytest.mark.slow(but=["flan"])
@pytest.mark.parametrize("name", ["google/flan-t5-small", "google-t5/t5-small"])
def test_released_models_score_as_from_pretrained_does_on_the_fast_path_and_once_saved(name, tmp_path):
    """Flan-T5's config says that its head is tied to its embeddings, and it is not."""
    example = Example("1", "translate English to German: The house is small.", ("Das Haus ist klein.",))
    expected = likelihood_alone(*load_alone(name), example)
    model, tokenizer = load_model(name), load_tokenizer(name)
    assert (model.lm_head.weight is model.shared.weight) == ("flan" not in name)
    added = add_characters(model, tokenizer, [chr(code) for code in range(0x4E00, 0x4E40)])  # more than its spare rows
    policy = PretrainedPolicy(model, tokenizer, Generation())
    policy.save(tmp_path)
    assert policy.fast
    inputs = tokenizer(example.source, text_target=example.references[0], return_tensors="pt")
    expected += (1 - model(**inputs).logits.softmax(-1)[..., added].sum(-1)).log().sum()  # less the new tokens' share
    assert log_likelihood(policy, [example]).item() == pytest.approx(expected.item(), abs=1e-3)
    assert likelihood_alone(*load_alone(tmp_path), example).item() == pytest.approx(expected.item(), abs=1e-3)


def test_characters_that_t5_lacks_survive_tokenising_once_added(tmp_path):
    tokenizer = load_tokenizer("google-t5/t5-small")
    assert tokenizer.decode(tokenizer.encode(PLACES), skip_special_tokens=True) == "ód and So Paulo"
    known_text = tokenizer.encode("The café is small.")
    model, _ = tiny_model("t5", words=[f"w{index}" for index in range(len(tokenizer) - 3)])
    characters = unknown_characters(tokenizer, [PLACES, "Sa\u0303o <"])
    assert characters == ["<", "ã", "Ł", "ź"]
    add_characters(model, tokenizer, characters)
    for copy in (tokenizer, load_alone(saved(tmp_path, model, tokenizer))[1]):
        assert copy.decode(copy.encode(PLACES), skip_special_tokens=True) == PLACES
        assert copy.encode("The café is small.") == known_text


@pytest.mark.slow
@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small"])
@torch.no_grad()
def test_released_models_copy_added_characters_before_any_training(name):
    people = ["Enrique Peña Nieto", "Lars Løkke Rasmussen", "João Gilberto", "Lech Wałęsa", "Antonín Dvořák"]
    texts = [f"The prize went to {person} last year." for person in people]
    model, tokenizer = load_model(name).eval(), load_tokenizer(name)
    added = torch.tensor(add_characters(model, tokenizer, unknown_characters(tokenizer, texts)))
    inputs = tokenizer([f"summarize: {text}" for text in texts], text_target=texts, padding=True, return_tensors="pt")
    is_added = torch.isin(inputs.labels, added)
    assert is_added.sum() == 7
    assert (model(**inputs).logits.argmax(-1) == inputs.labels)[is_added].sum() >= 4


@pytest.mark.slow(but=["4-flan-t5"])
@pytest.mark.parametrize("family", ["t5", "flan-t5"])
@pytest.mark.parametrize("rank", [0, 4])
def test_added_characters_can_be_generated(family, rank, tmp_path):
    pieces = ["<pad>", "</s>", "<unk>", "▁", *sorted(set("ódandSoPaulo"))]
    tokenizer = T5Tokenizer(vocab=[(piece, -1.0) for piece in pieces], extra_ids=0)
    model, _ = tiny_model(family, words=pieces[3:])
    new_tokens = add_characters(model, tokenizer, unknown_characters(tokenizer, [PLACES]))
    lora = Lora(model, rank, new_tokens, seed=0) if rank else None
    policy = PretrainedPolicy(model, tokenizer, Generation(max_output_tokens=30), lora=lora)
    ascend(policy, [Example("1", PLACES, (PLACES,))], steps=120, lr=0.01)
    policy.save(tmp_path)
    assert generate_alone(*load_alone(tmp_path), [PLACES]) == [PLACES]


def test_a_long_source_is_cut_but_keeps_the_end_of_its_prompt():
    policy = tiny_policy(prompt="the {source} in park", max_source_tokens=7)
    ids = policy.tokens.source("big red old new cat dog")
    assert policy.tokens.tokenizer.decode(ids) == "the big red old in park </s>"


def test_a_reference_past_the_limit_is_not_taught_to_end():
    policy = tiny_policy(max_output_tokens=3)
    targets = policy.targets([], ["a cat", "a big cat", "a big red cat"])
    assert targets.cut_off.flatten().tolist() == [False, True, True]
    assert (targets.ids == 1).any(-1).flatten().tolist() == [True, False, False]


def test_limits_past_the_models_positions_are_refused():
    with pytest.raises(UserError, match=r"max_source_tokens.*600"):
        tiny_policy("bart", max_source_tokens=601)


def test_loading_runs_no_code_from_the_folder(tmp_path):
    saved(tmp_path, *tiny_model("umt5"))
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nclass Model: ...\n")
    config = json.loads((tmp_path / "config.json").read_text())
    config |= {"auto_map": {"AutoConfig": "custom.Model", "AutoModelForSeq2SeqLM": "custom.Model"}}
    (tmp_path / "config.json").write_text(json.dumps(config | {"attn_implementation": "not_a_kernel"}))
    policy = PretrainedPolicy(load_model(str(tmp_path)), load_tokenizer(str(tmp_path)), Generation(max_output_tokens=2))
    assert policy.sample(policy.encode(EXAMPLES), noise(policy, 3, 1), Sampling()).mask.any()
    assert not (tmp_path / "ran").exists()


def test_an_encoder_alone_is_refused_by_name(tmp_path):
    AutoConfig.for_model("bert").save_pretrained(tmp_path)
    with pytest.raises(UserError, match="bert model, which is neither an encoder-decoder nor a causal model"):
        load_model(str(tmp_path))


@pytest.mark.parametrize(("has_bf16", "precision"), [(True, "bf16"), (False, "fp32")])
def test_auto_precision_is_bf16_only_on_a_cpu_that_has_it(has_bf16, precision, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_f": True, "avx512_bf16": has_bf16})
    assert hardware.fastest_precision() == precision
