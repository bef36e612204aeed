#!/usr/bin/env python3
"""Checks the fast path on this machine's GPU: parity with transformers, then speed beside the plain loop.

Models are built from a config with random weights, and outputs have a fixed length, so no hub is needed. Without a
GPU the same check runs on the CPU, where only `--sizes tiny` is quick. Exits with 1 if parity fails.
"""

import argparse
import gc
import random
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import torch
from steps import PlainStep, RlnlgStep, now, workload
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, PreTrainedTokenizerFast

from rlnlg.config import Generation
from rlnlg.data.example import Example
from rlnlg.metrics import get_metric
from rlnlg.models.policy import Sampling
from rlnlg.models.pretrained import PretrainedPolicy
from rlnlg.runtime.hardware import default_device
from rlnlg.runtime.loading import load_model, load_tokenizer, quietly

SIZES = {
    "tiny": {"width": 32, "layers": 2, "heads": 2, "vocabulary": 256, "source": 24, "output": 8},
    "base": {"width": 768, "layers": 12, "heads": 12, "vocabulary": 32128, "source": 512, "output": 96},
    "large": {"width": 1024, "layers": 24, "heads": 16, "vocabulary": 32128, "source": 512, "output": 96},
}
TOLERANCES = {torch.float32: (1e-3, 0.9999), torch.bfloat16: (0.1, 0.95)}
"""The largest mean gap in log-probability, and the least cosine between gradients."""
FAMILIES = ["t5", "bart", "llama"]
TARGET = 5
SOURCES, WARM_UP_STEPS, TIMED_STEPS = 4, 2, 3


def save_random_model(family: str, size: dict[str, int], folder: str) -> None:
    width, layers, heads = size["width"], size["layers"], size["heads"]
    shape = {"num_layers": layers, "num_heads": heads, "d_kv": width // heads, "d_ff": 4 * width}
    if family == "bart":
        half = {"layers": layers // 2, "attention_heads": heads, "ffn_dim": 4 * width}
        shape = {f"{side}_{key}": value for side in ("encoder", "decoder") for key, value in half.items()}
    if family == "llama":
        shape = {"num_hidden_layers": layers, "num_attention_heads": heads, "num_key_value_heads": heads // 2}
        shape |= {"hidden_size": width, "intermediate_size": 3 * width}
    special = {"pad_token_id": 0, "eos_token_id": 1, "decoder_start_token_id": 0, "forced_eos_token_id": None}
    config = AutoConfig.for_model(family, d_model=width, vocab_size=size["vocabulary"], **shape, **special)
    words = ["<pad>", "</s>", *(f"w{number}" for number in range(2, size["vocabulary"]))]
    backend = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, unk_token="<pad>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    torch.manual_seed(0)
    with quietly():
        (AutoModelForCausalLM if family == "llama" else AutoModelForSeq2SeqLM).from_config(config).save_pretrained(
            folder
        )
        PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>", eos_token="</s>").save_pretrained(folder)


def random_rows(size: dict[str, int]) -> list[Example]:
    generator = random.Random(0)

    def text(length: int) -> str:
        return " ".join(f"w{generator.randrange(2, size['vocabulary'])}" for _ in range(length))

    count = SOURCES * (WARM_UP_STEPS + TIMED_STEPS)
    return [Example(str(n), text(size["source"] - n % 4), (text(size["output"] - 1),)) for n in range(count)]


def has_parity(folder: str, rows: list[Example], length: int) -> bool:
    model, tokenizer = load_model(folder).to(default_device()), load_tokenizer(folder)
    settings, rows = Generation(max_output_tokens=length), rows[:2]
    general = PretrainedPolicy(model, tokenizer, settings, fast=False)
    noise = torch.rand(2, 4, length, dtype=torch.float64)
    actions = general.sample(general.encode(rows), noise, Sampling())

    def scored(policy: PretrainedPolicy) -> tuple[torch.Tensor, torch.Tensor]:
        log_probs = policy.score(policy.encode(rows), actions, Sampling()).log_probs[actions.mask.to(policy.device)]
        gradients = torch.autograd.grad(log_probs.sum(), list(model.parameters()), materialize_grads=True)
        return log_probs.detach(), torch.cat([gradient.flatten() for gradient in gradients]).double()

    @torch.no_grad()
    def stepped(policy: PretrainedPolicy) -> torch.Tensor:
        ids = actions.ids.flatten(0, 1).to(policy.device)
        decoder = policy.encode(rows).decoder(4, ids.shape[1])
        steps = [
            decoder.step(ids[:, t - 1]).float().log_softmax(-1).gather(1, ids[:, t, None])
            for t in range(1, ids.shape[1])
        ]
        return torch.cat(steps, dim=1)[actions.mask.flatten(0, 1)[:, 1:].to(policy.device)]

    expected, expected_gradient = scored(general)
    results = []
    for dtype, (most_gap, least_cosine) in TOLERANCES.items():
        fast = PretrainedPolicy(model, tokenizer, settings, dtype=dtype)
        log_probs, gradient = scored(fast)
        gaps = [float((found - expected).abs().mean()) for found in (log_probs, stepped(fast))]
        cosine = float(torch.cosine_similarity(gradient, expected_gradient, dim=0))
        results.append(max(gaps) <= most_gap and cosine >= least_cosine)
        verdict = "ok" if results[-1] else "FAILED"
        print(
            f"  {dtype}: scored gap {gaps[0]:.1e}, decoded gap {gaps[1]:.1e}, gradient cosine {cosine:.5f}: {verdict}"
        )
    return all(results)


def rate(step: Callable[[], int]) -> float:
    for _ in range(WARM_UP_STEPS):
        step()
    started = now()
    return sum(step() for _ in range(TIMED_STEPS)) / (now() - started)


def compare_speed(settings: dict[str, Any], with_compile: bool) -> None:
    plain = rate(PlainStep(settings, get_metric("rouge").sentence_scores))
    print(f"  plain loop: {plain:.0f} tokens/s")
    for compiled in (False, True)[: 1 + with_compile]:
        gc.collect()
        ours = rate(RlnlgStep({**settings, "compile": compiled}))
        print(
            f"  rlnlg{' --compile' * compiled}: {ours:.0f} tokens/s, {ours / plain:.2f}x (target on a GPU: {TARGET}x)"
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=["base", "large"])
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    parser.add_argument("--compile", action="store_true", help="also time the compiled decode step")
    arguments, results = parser.parse_args(), []
    print("device:", torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU (no GPU found)")
    for name in arguments.sizes:
        for family in arguments.families:
            print(family, name)
            rows, length = random_rows(SIZES[name]), SIZES[name]["output"]
            with tempfile.TemporaryDirectory() as folder:
                save_random_model(family, SIZES[name], folder)
                results.append(has_parity(folder, rows, length))
                if family == "llama":
                    continue  # its peer is TRL, in benchmark.py
                sizes = {"batch_size": SOURCES, "min_output_tokens": length, "max_output_tokens": length}
                compare_speed(
                    workload(model=folder, data=rows, prompt="", precision="bf16", **sizes), arguments.compile
                )
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
