"""Models with random weights and rows of random words, for checks on a machine that cannot reach the hub."""

import random
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from rlnlg.data.example import Example
from rlnlg.runtime.loading import quietly

SIZES = {
    "tiny": {"width": 64, "layers": 2, "heads": 4, "vocabulary": 24, "source": 40, "output": 24},
    "base": {"width": 768, "layers": 12, "heads": 12, "vocabulary": 32128, "source": 512, "output": 96},
    "large": {"width": 1024, "layers": 24, "heads": 16, "vocabulary": 32128, "source": 512, "output": 96},
}
LOADERS = {
    "t5": "AutoModelForSeq2SeqLM",
    "bart": "AutoModelForSeq2SeqLM",
    "llama": "AutoModelForCausalLM",
    "gpt2": "AutoModelForCausalLM",
    "bert": "AutoModelForMaskedLM",
    "deberta-v2": "AutoModelForSequenceClassification",
}


def _shape(family: str, width: int, layers: int, heads: int) -> dict[str, Any]:
    if family == "t5":
        return {"d_model": width, "num_layers": layers, "num_heads": heads, "d_kv": width // heads, "d_ff": 4 * width}
    if family == "bart":
        half = {"layers": layers // 2, "attention_heads": heads, "ffn_dim": 4 * width}
        return {"d_model": width} | {f"{side}_{key}": half[key] for side in ("encoder", "decoder") for key in half}
    shape = {"hidden_size": width, "num_hidden_layers": layers, "num_attention_heads": heads}
    relative = {"relative_attention": True, "position_buckets": 16, "pos_att_type": ["p2c", "c2p"]}
    classifier = {"id2label": {0: "entailment", 1: "neutral"}, "pooler_hidden_size": width}
    own = {"llama": {"num_key_value_heads": heads // 2}, "deberta-v2": relative | classifier}
    return shape | {"intermediate_size": 3 * width} | own.get(family, {})


def save_random_model(family: str, size_name: str, parent: Path) -> str:
    size, folder = SIZES[size_name], parent / f"{family}-{size_name}"
    special = {"pad_token_id": 0, "eos_token_id": 1, "decoder_start_token_id": 0, "forced_eos_token_id": None}
    shape = _shape(family, size["width"], size["layers"], size["heads"])
    if size_name == "tiny":  # so that outputs depend on their sources, and end at different lengths
        shape |= {"initializer_range": 0.2, "init_std": 0.2, "bos_token_id": 0}
    config = transformers.AutoConfig.for_model(family, vocab_size=size["vocabulary"], **shape, **special)
    words = ["<pad>", "</s>", "<mask>", *(f"w{number}" for number in range(3, size["vocabulary"]))]
    backend = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, unk_token="<pad>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokens = {"pad_token": "<pad>", "eos_token": "</s>", "mask_token": "<mask>"}
    torch.manual_seed(0)
    with quietly():
        getattr(transformers, LOADERS[family]).from_config(config).save_pretrained(folder)
        transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **tokens).save_pretrained(folder)
    return str(folder)


def random_rows(size_name: str, count: int) -> list[Example]:
    """Sources of between half and all of the size's length, so that no two batches have the same shape."""
    size, generator = SIZES[size_name], random.Random(0)

    def text(most: int) -> str:
        length = generator.randint(most // 2, most)
        return " ".join(f"w{generator.randrange(3, size['vocabulary'])}" for _ in range(length))

    return [Example(str(number), text(size["source"]), (text(size["output"] - 1),)) for number in range(count)]
