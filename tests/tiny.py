"""Tiny random models, their tokenisers and a toy data set, all made on the spot."""

import json
import random

import pytest
import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer, PreTrainedTokenizerFast

from rlnlg.config import Generation
from rlnlg.data.example import Example
from rlnlg.models.policy import Actions
from rlnlg.models.pretrained import PretrainedPolicy

WORDS = "the a cat dog bird fish sat ran flew swam on in near mat park lake big red old new".split()  # noqa: SIM905

T5 = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 3, "decoder_start_token_id": 0}
BART = {
    "d_model": 32,
    "encoder_layers": 2,
    "decoder_layers": 2,
    "encoder_attention_heads": 4,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 48,
    "decoder_ffn_dim": 40,
    "max_position_embeddings": 600,
    "init_std": 0.2,
    "decoder_start_token_id": 2,
    "forced_eos_token_id": None,
}
CONFIGS = {
    "t5": ("t5", T5),
    "flan-t5": ("t5", {**T5, "feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}),
    "mt5": ("mt5", {**T5, "num_decoder_layers": 1}),
    "bart": ("bart", BART),
    "mbart": ("mbart", {**BART, "scale_embedding": True}),
    "marian": ("marian", {**BART, "scale_embedding": True, "activation_function": "swish"}),
    "pegasus": ("pegasus", BART),
    "umt5": ("umt5", T5),
    "longt5": ("longt5", T5),
    "blenderbot": ("blenderbot", BART),
    "m2m100": ("m2m_100", {**BART, "encoder_layerdrop": 0, "decoder_layerdrop": 0}),
}
FAST = ["t5", "flan-t5", "mt5", "bart", "mbart", "marian", "pegasus"]

GPT = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "initializer_range": 0.2, "bos_token_id": 0}
LLAMA = {**GPT, "intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8}
WINDOW = {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
CAUSAL = {
    "llama": LLAMA,
    "mistral": {**LLAMA, "sliding_window": 6},
    "qwen2": {**LLAMA, **WINDOW, "use_sliding_window": True},
    "qwen3": LLAMA,
    "smollm3": {**LLAMA, "no_rope_layers": [1, 0]},
    "gemma": {**LLAMA, "tie_word_embeddings": False},
    "gemma3_text": {**LLAMA, **WINDOW, "tie_word_embeddings": False},
    "gpt2": GPT,
    "gpt_neox": {**GPT, "intermediate_size": 48},
    "gemma2": {**LLAMA, **WINDOW, "final_logit_softcapping": 3.0, "tie_word_embeddings": False},
    "opt": {**GPT, "ffn_dim": 48, "word_embed_proj_dim": 32, "init_std": 0.2},
    "bloom": {**GPT, "tie_word_embeddings": False},
    "mamba": {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4, "tie_word_embeddings": False},
}
CHAT_TEMPLATE = (
    "{% for message in messages %}<{{ message.role }}> {{ message.content }} <end> {% endfor %}"
    "{% if add_generation_prompt %}<assistant> {% endif %}"
)


def tokenizer_for(family, words=WORDS):
    """T5's special tokens are pad 0 and end 1; BART's are start 0, pad 1 and end 2."""
    is_t5 = "t5" in family
    special = ["<pad>", "</s>", "<unk>"] if is_t5 else ["<s>", "<pad>", "</s>", "<unk>"]
    vocabulary = {token: index for index, token in enumerate([*special, *words])}
    backend = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    template = "<s> $A </s>" if family == "bart" else "$A </s>"
    backend.post_processor = processors.TemplateProcessing(template, special_tokens=list(vocabulary.items())[:3])
    names = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>", "bos_token": None if is_t5 else "<s>"}
    return PreTrainedTokenizerFast(tokenizer_object=backend, **names)


def causal_tokenizer(words=WORDS, chat=True):
    """With a chat template, an answer ends in another token than a text does."""
    tokenizer = tokenizer_for("bart", words)
    if chat:
        tokenizer.add_tokens(["<system>", "<user>", "<assistant>", "<end>"], special_tokens=True)
        tokenizer.chat_template = CHAT_TEMPLATE
    else:
        tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing("$A")
        tokenizer.pad_token = None
    return tokenizer


def tiny_model(family="t5", words=WORDS, seed=0, **changes):
    if family in CAUSAL:
        tokenizer = causal_tokenizer(words, chat=family != "gpt2")
        return model_for(tokenizer, family, {**CAUSAL[family], **changes}, seed=seed), tokenizer
    tokenizer = tokenizer_for(family, words)
    kind, sizes = CONFIGS[family]
    has_own_head = "t5" in family and family != "t5"  # as the released models have
    return model_for(tokenizer, kind, {**sizes, **changes}, has_own_head, seed), tokenizer


def auto_class(config):
    return AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM


def model_for(tokenizer, kind, sizes, has_own_head=False, seed=0):
    ids = {"pad_token_id": tokenizer.pad_token_id, "eos_token_id": tokenizer.eos_token_id}
    torch.manual_seed(seed)
    config = AutoConfig.for_model(kind, vocab_size=len(tokenizer), **{**ids, **sizes})
    model = auto_class(config).from_config(config).eval()
    with torch.no_grad():
        if has_own_head:
            model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.shared.weight) * 0.2)
        for weight in model.parameters():  # norms and biases start at values that would hide a mistake
            if weight.dim() == 1:
                weight += torch.randn_like(weight) * 0.1
        if hasattr(model, "final_logits_bias"):
            model.final_logits_bias += torch.randn_like(model.final_logits_bias) * 0.3
    return model


def tiny_policy(family="t5", fast=True, double=False, model_changes=None, **settings):
    model, tokenizer = tiny_model(family, **(model_changes or {}))
    generation = Generation(**{"max_output_tokens": 12, **settings})
    return PretrainedPolicy(model.double() if double else model, tokenizer, generation, fast=fast)


def saved(folder, model, tokenizer):
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def toy_rows(count, seed=0):
    """The task is to keep the first words of the source."""
    generator, rows = random.Random(seed), []
    for number in range(count):
        words = generator.sample(WORDS, generator.randint(4, 9))
        references = [" ".join(words[:length]) for length in (3, 4)[: 1 + number % 2]]
        rows.append({"id": f"row-{number}", "source": " ".join(words), "references": references})
    return rows


def toy_examples(count, seed=0):
    return [Example(row["id"], row["source"], tuple(row["references"])) for row in toy_rows(count, seed)]


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def saved_tensors(checkpoint):
    """By the kind of file and the tensor's name, as a sharded run writes its optimiser's state in several files."""
    files = checkpoint.glob("*.safetensors")
    return {(file.stem.partition("-")[0], name): value for file in files for name, value in load_file(file).items()}


def assert_same_run(first, second, tolerance=0):
    tensors = [saved_tensors(run / "last") for run in (first, second)]
    assert any(kind == "optimiser" for kind, _ in tensors[0])
    torch.testing.assert_close(*tensors, atol=tolerance, rtol=0)
    logs = [
        [row | {"seconds": 0, "flags": str(row.get("flags"))} for row in read_rows(run / "metrics.jsonl")]
        for run in (first, second)
    ]
    assert logs[0] == [pytest.approx(row, abs=tolerance) for row in logs[1]]


def noise(policy, sources, samples, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.rand(sources, samples, policy.max_actions, generator=generator, dtype=torch.float64)


def padded_actions(policy, outputs):
    """Actions of one source, from the token ids that follow the opening."""
    output_format = policy.tokens.output_format
    rows = [[*output_format.bos, *ids, *[output_format.pad] * (output_format.max_tokens - len(ids))] for ids in outputs]
    lengths = torch.tensor([[len(output_format.bos) + len(ids) for ids in outputs]])
    cut_off = torch.tensor([[ids[-1] != output_format.eos for ids in outputs]])
    return Actions(torch.tensor([rows]), torch.full_like(lengths, len(output_format.bos)), lengths, cut_off)


def gradients(policy, loss):
    weights = policy.trainable()
    found = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
    return dict(zip(weights, found, strict=True))


def flat(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def load_alone(folder):
    """As someone without rlnlg would."""
    return auto_class(AutoConfig.from_pretrained(folder)).from_pretrained(folder), AutoTokenizer.from_pretrained(folder)


def generate_alone(model, tokenizer, texts, **settings):
    outputs = [model.generate(**tokenizer(text, return_tensors="pt"), **settings)[0] for text in texts]
    return [text.strip() for text in tokenizer.batch_decode(outputs, skip_special_tokens=True)]


def fixed_logits(logits, fast=True, **settings):
    """A policy with these logits, from token 4 on, at every position. Its special tokens are never drawn."""
    model, tokenizer = tiny_model("marian", words=[f"w{index}" for index in range(len(logits))])
    with torch.no_grad():
        model.lm_head.weight.zero_()
        model.final_logits_bias[0] = torch.tensor([-1e4] * 4 + list(logits))
    return PretrainedPolicy(model, tokenizer, Generation(**{"max_output_tokens": 1, **settings}), fast=fast)


def flags(options):
    return [part for key, value in options.items() for part in ("--" + key.replace("_", "-"), str(value))]
