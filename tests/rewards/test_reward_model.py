"""`reward_model` against transformers' own forward pass, a text at a time."""

from dataclasses import replace

import pytest
import torch
from transformers import AutoConfig, AutoModelForSequenceClassification

from rlnlg.config import Generation
from rlnlg.errors import UserError
from rlnlg.rewards import Context, load_reward
from tests.tiny import GPT, LLAMA, causal_tokenizer, saved, tokenizer_for, toy_examples

OUTPUTS, EXAMPLES = ["cat sat", "the big dog", "red", "a bird flew on"], toy_examples(4)


def classifier(folder, kind, tokenizer, **settings):
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, vocab_size=len(tokenizer) + 1, **settings)
    model = AutoModelForSequenceClassification.from_config(config).eval()
    saved(folder, model, tokenizer)
    return lambda inputs: model(torch.tensor([inputs["input_ids"]])).logits[0].detach()


def test_a_classifier_pays_its_labels_probability_for_the_output_alone(tmp_path):
    tokenizer = tokenizer_for("bart")
    logits = classifier(tmp_path, "bert", tokenizer, **GPT, intermediate_size=8, id2label={0: "GOOD", 1: "BAD"})
    expected = [logits(tokenizer(text)).softmax(0)[0].item() for text in OUTPUTS]
    for label in ("good", 0):
        paid = load_reward(f"reward_model(model={tmp_path}, label={label})")(OUTPUTS, EXAMPLES).total
        assert paid == pytest.approx(expected, abs=1e-6)
    with pytest.raises(UserError, match="label=NAME; it has GOOD, BAD"):
        load_reward(f"reward_model(model={tmp_path})")(OUTPUTS, EXAMPLES)


@pytest.mark.parametrize("is_chat", [True, False])
def test_a_regressor_reads_the_prompt_and_the_output(is_chat, tmp_path):
    tokenizer = causal_tokenizer(chat=is_chat)
    logits = classifier(tmp_path, "llama", tokenizer, **LLAMA, num_labels=1)
    expected = []
    for output, example in zip(OUTPUTS, EXAMPLES, strict=True):
        chat = [{"role": "user", "content": example.source}, {"role": "assistant", "content": output}]
        expected.append(
            logits(tokenizer.apply_chat_template(chat) if is_chat else tokenizer(example.source, output)).item()
        )
    assert load_reward(f"reward_model(model={tmp_path})")(OUTPUTS, EXAMPLES).total == pytest.approx(expected, abs=1e-5)


def test_an_output_with_no_token_is_read_as_the_end_token(tmp_path):
    tokenizer = causal_tokenizer(chat=False)
    logits = classifier(tmp_path, "gpt2", tokenizer, **GPT, num_labels=1)
    paid = load_reward(f"reward_model(model={tmp_path}, reads=output)")([""], EXAMPLES[:1]).total
    assert paid == pytest.approx(logits({"input_ids": [tokenizer.eos_token_id]}).tolist(), abs=1e-5)


def test_rewards_that_share_their_models_each_read_their_own_system_prompt(tmp_path):
    classifier(tmp_path, "llama", causal_tokenizer(), **LLAMA, num_labels=1)
    spec, first, second = f"reward_model(model={tmp_path})", Context(), Generation(system_prompt="old")
    plain = load_reward(spec, first)(OUTPUTS, EXAMPLES).total.tolist()
    shared = load_reward(spec, replace(first, settings=second))(OUTPUTS, EXAMPLES).total.tolist()
    assert shared == load_reward(spec, second)(OUTPUTS, EXAMPLES).total.tolist() != plain
