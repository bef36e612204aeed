#!/usr/bin/env python3
"""Checks every kind of policy and judge on this machine's GPU, times an RL step beside the plain loop, prints a table.

Models have random weights, so no hub is needed, and workers start under torchrun, so no Ray is. Without a GPU the same
checks run on the CPU, where only `--sizes tiny` is quick. Exits with 1 if a check fails.
"""

import argparse
import gc
import os
import socket
import subprocess
import sys
import tempfile
import traceback
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import torch
from random_models import SIZES, random_rows, save_random_model
from safetensors.torch import load_file
from steps import PlainStep, RlnlgStep, now, workload

import rlnlg
from rlnlg.config import Generation
from rlnlg.config.parts import ARCHITECTURES
from rlnlg.data.readers import as_row
from rlnlg.metrics import get_metric
from rlnlg.models.lora import Lora
from rlnlg.models.policy import Sampling
from rlnlg.models.pretrained import PretrainedPolicy
from rlnlg.runtime.devices import keeping_to_cpu
from rlnlg.runtime.hardware import default_device, device_name
from rlnlg.runtime.loading import load_model, load_tokenizer
from rlnlg.storage import Folder
from rlnlg.terminal import console

TOLERANCES = {torch.float32: (1e-3, 0.9999), torch.bfloat16: (0.1, 0.95)}
"""The largest mean gap in log-probability, and the least cosine between gradients."""
GENERATORS = ["t5", "bart", "llama", "gpt2"]
AGENTS = ["mle", "rloo", "grpo", "scst", "ppo", "nlpo", "dpo", "mrt", "best-of-n"]
TARGET = 5
SOURCES, WARM_UP_STEPS = 4, 2
SHORT_RUN = {"steps": 2, "batch_size": 3, "eval_every": 2, "max_output_tokens": 12, "guard": False}


def parity(family: str, lora: bool, scratch: Path) -> str:
    """The fast path's log-probabilities and gradients, beside those of transformers' own forward pass."""
    folder, rows = save_random_model(family, "tiny", scratch), random_rows("tiny", 5)
    model = load_model(folder).to(default_device())
    adapter = Lora(model, 2, [], 0) if lora else None
    for weight in adapter.up if adapter else ():
        torch.nn.init.normal_(weight, std=0.02)
    build = partial(PretrainedPolicy, model, load_tokenizer(folder), Generation(max_output_tokens=24), lora=adapter)
    general, noise = build(fast=False), torch.rand(5, 4, 24, dtype=torch.float64)
    actions = general.sample(general.encode(rows), noise, Sampling())
    assert len(actions.lengths.unique()) > 1

    def scored(policy: PretrainedPolicy) -> tuple[torch.Tensor, torch.Tensor]:
        log_probs = policy.score(policy.encode(rows), actions, Sampling()).log_probs[actions.mask]
        gradients = torch.autograd.grad(log_probs.sum(), list(policy.trainable().values()), materialize_grads=True)
        return log_probs.detach(), torch.cat([gradient.flatten() for gradient in gradients]).double()

    @torch.no_grad()
    def stepped(policy: PretrainedPolicy) -> torch.Tensor:
        ids = actions.ids.flatten(0, 1).to(policy.device)
        decoder = policy.encode(rows).decoder(4, ids.shape[1])
        pairs = zip(ids.T[:-1], ids.T[1:], strict=True)
        steps = [decoder.step(fed).float().log_softmax(-1).gather(1, chosen[:, None]) for fed, chosen in pairs]
        return torch.cat(steps, dim=1)[actions.mask.flatten(0, 1)[:, 1:]]

    (expected, expected_gradient), results = scored(general), []
    for dtype, (most_gap, least_cosine) in TOLERANCES.items():
        fast = build(dtype=dtype, checkpointed=lora)
        log_probs, gradient = scored(fast)
        gap = max(float((found - expected).abs().mean()) for found in (log_probs, stepped(fast)))
        cosine = float(torch.cosine_similarity(gradient, expected_gradient, dim=0))
        results.append(f"{str(dtype)[6:]} gap {gap:.0e}, cosine {cosine:.4f}")
        assert gap <= most_gap and cosine >= least_cosine, results[-1]
    return "; ".join(results)


def decoding(family: str, scratch: Path) -> str:
    """Greedy and beam search on the device, beside the CPU's."""
    folder, texts = save_random_model(family, "tiny", scratch), [row.source for row in random_rows("tiny", 16)]
    for search in ({}, {"beams": 4}, {"beams": 3, "block_trigrams": True}):
        with keeping_to_cpu():
            expected = rlnlg.load(folder, max_output_tokens=24, **search)(texts)
        assert rlnlg.load(folder, max_output_tokens=24, **search)(texts) == expected, search
    narrow = rlnlg.load(folder, max_output_tokens=24, precision="bf16", **search)(texts)
    return f"48 of 48 outputs equal; in bf16, {sum(map(str.__eq__, narrow, expected, strict=True))} of 16"


def training(runs: dict[str, dict[str, Any]], scratch: Path) -> str:
    """Each run trains, validates, saves and resumes."""
    for name, settings in runs.items():
        family = settings["model"]
        model = save_random_model(family, "tiny", scratch) if family in (*GENERATORS, "bert") else family
        options = {**SHORT_RUN, **settings, "model": model, "out": scratch / name}
        if options.get("task") == "extract":
            del options["max_output_tokens"]
        rows = _rows_for({**ARCHITECTURES.get(family, {}), **settings})
        for steps in (1, 2):
            assert rlnlg.train(**options | {"steps": steps}, data=rows, validation=rows, test=rows)["step"] == steps
    return f"{len(runs)} runs"


def _rows_for(settings: dict[str, Any]) -> list[dict[str, Any]]:
    sources = {"data-to-text": "w{0} | w9 | w{1}\nw{1} | w8 | w7", "refer": "w5 w{0} [[w{1}]] w7."}
    source = sources.get(settings.get("task", ""), "W{0} w9 w{1}. W7 w{1} w8. W4 w5 w{0}. W6 w6 w3.")
    source = "inform(name=w{0};food=w{1})" if settings.get("decoder") == "sc-lstm" else source
    return [{"source": source.format(n, n + 1), "references": [f"w{n} w7"], "facts": ["w7 w8"]} for n in range(3, 9)]


def judges(scratch: Path) -> str:
    """The judges' and the rewards' networks on the device, beside the CPU's in fp32."""
    from rlnlg.rewards.learned import causal, cloze, inference, matching, surprisal

    nli, bert, gpt2 = (save_random_model(family, "tiny", scratch) for family in ("deberta-v2", "bert", "gpt2"))
    pairs = [(row.source, row.references[0]) for row in random_rows("tiny", 8)]

    def scores(dtype: torch.dtype) -> np.ndarray:
        matches = [one for one, _ in matching.TokenMatcher(bert, 2, dtype).best_matches(pairs)]
        shortfalls = cloze.ClozeModel(bert, dtype).shortfalls([[4, 5, 6, 7], [8, 9]], [[1, 2], [0]], 2)
        fluency = causal.CausalModel(gpt2).measure([text for text, _ in pairs], False)[:, 0]
        read = surprisal.SurprisalModel(gpt2, dtype).read([text for text, _ in pairs])
        surprisals = [token.nats for tokens in read for token in tokens]
        log_odds = inference.InferenceModel(nli, dtype).log_odds(pairs)
        return np.concatenate([log_odds, *matches, *shortfalls, fluency, surprisals])

    with keeping_to_cpu():
        expected = scores(torch.float32)
    gaps = [np.abs(scores(dtype) - expected).mean() for dtype in TOLERANCES]
    assert all(gap <= most for gap, (most, _) in zip(gaps, TOLERANCES.values(), strict=True)), gaps
    return f"float32 gap {gaps[0]:.0e}; bfloat16 gap {gaps[1]:.0e}"


def workers(family: str, count: int, shard: str, scratch: Path) -> str:
    """An fp64 run under torchrun that one process then resumes, beside a run of one process. A bf16 run too."""
    Folder(scratch).write_rows("rows.jsonl", map(as_row, random_rows("tiny", 30)))
    model = save_random_model(family, "tiny", scratch)
    options = {**SHORT_RUN, "agent": "rloo", "model": model, "data": scratch / "rows.jsonl", "batch_tokens": 300}

    def launch(out: str, precision: str) -> None:
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = server.getsockname()[1]
        torchrun = [f"--nproc-per-node={count}", "--master-addr=127.0.0.1", f"--master-port={port}", "-m", "rlnlg"]
        flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
        command = [sys.executable, "-m", "torch.distributed.run", *torchrun, "train", *flags, f"--shard={shard}"]
        command += [f"--out={scratch / out}", f"--precision={precision}"]
        loopback = dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), socket.if_indextoname(1))
        finished = subprocess.run(command, env=os.environ | loopback, capture_output=True, text=True, timeout=150)
        assert not finished.returncode, finished.stderr[:6000]

    launch("shared", "fp64")
    launch("narrow", "bf16")
    for out in ("shared", "alone"):
        rlnlg.train(**options | {"steps": 3}, precision="fp64", out=scratch / out)
    shared, alone = (load_file(scratch / out / "last/model.safetensors") for out in ("shared", "alone"))
    gap = max(float((shared[name] - alone[name]).abs().max()) for name in alone)
    assert gap < 1e-6, gap
    return f"weights differ by {gap:.0e}"


def full_memory(scratch: Path) -> str:
    """With 6 GiB, a batch that is too large for it: fitted by default, and halved where a budget is given."""
    torch.cuda.set_per_process_memory_fraction(6 * 2**30 / torch.cuda.mem_get_info()[1])
    settings = workload(model=save_random_model("bart", "base", scratch), data=random_rows("base", 64), batch_size=64)
    budgets = []
    for batch_tokens in (0, 10**6):
        step = RlnlgStep(settings | {"batch_tokens": batch_tokens, "max_output_tokens": 96})
        before = step.trainer.agent.batch_tokens
        step(), step()
        budgets.append(f"{before} tokens became {step.trainer.agent.batch_tokens}")
        del step
        gc.collect()
    torch.cuda.set_per_process_memory_fraction(1.0)
    return "; ".join(budgets)


def checks() -> dict[str, Callable[[Path], str]]:
    gpus = torch.cuda.device_count()
    chosen: dict[str, Callable[[Path], str]] = {}
    for family, count, shard in (("llama", 2, "on"), ("t5", max(gpus, 1), "on"), ("bart", 2, "off")):
        chosen[f"{family}, torchrun with {count}, shard {shard}"] = partial(workers, family, count, shard)
    if gpus:
        chosen["running out of memory"] = full_memory
    for family in GENERATORS:
        chosen[f"{family} beside transformers"] = partial(parity, family, False)
        chosen[f"{family} with LoRA and checkpointing"] = partial(parity, family, True)
        chosen[f"{family}, greedy and beams"] = partial(decoding, family)
    for family in ("t5", "llama"):
        runs = {agent: {"model": family, "agent": agent} for agent in AGENTS}
        runs["lora"] = {"model": family, "agent": "rloo", "lora": 2, "keep": "rouge1"}
        runs["general"] = {"model": family, "agent": "rloo", "fast": False, "activation_checkpointing": True}
        chosen[f"{family}, each agent"] = partial(training, runs)
    from_parts = {"agent": "rloo", "keep": "none", "mle_weight": 0.5, "hidden_size": 16, "embedding_size": 16}
    chosen["published systems, RL"] = partial(training, {name: {"model": name, **from_parts} for name in ARCHITECTURES})
    extractors = [("refresh", "refresh"), ("refresh", "rloo"), ("bert", "mle"), ("bert", "rloo")]
    runs = {model + agent: {"model": model, "agent": agent, "task": "extract"} for model, agent in extractors}
    return chosen | {"extractors": partial(training, runs), "judges": judges}


def outcome(check: Callable[[Path], str]) -> str:
    console.quiet = True
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["RLNLG_CACHE"] = f"{scratch}/cache"
        try:
            return f"ok: {check(Path(scratch))}"
        except Exception as error:
            traceback.print_exc()
            return f"FAILED: {error!r:.200}"


def speed(model: str, size: str, steps: int, with_compile: bool) -> list[str]:
    """Sampled tokens a second beside the plain loop's, after the first steps and then with them."""
    length, rows = SIZES[size]["output"], random_rows(size, SOURCES * (WARM_UP_STEPS + steps))
    sizes = {"batch_size": SOURCES, "min_output_tokens": length, "max_output_tokens": length}
    settings = workload(model=model, data=rows, prompt="", precision="bf16", **sizes)
    sides = {"plain": partial(PlainStep, settings, get_metric("rouge").sentence_scores)}
    sides["rlnlg"] = partial(RlnlgStep, settings, False)
    if with_compile and "llama" not in Path(model).name:
        sides["with --compile"] = partial(RlnlgStep, settings | {"compile": True}, False)
    rates, results = {}, []
    for name, build in sides.items():
        with ProcessPoolExecutor(1, get_context("spawn")) as process:  # so that each side pays for its own warm-up
            tokens, seconds, peak, phases = process.submit(timed, build, WARM_UP_STEPS + steps).result()
        rates[name] = tokens[WARM_UP_STEPS:].sum() / seconds[WARM_UP_STEPS:].sum(), tokens.sum() / seconds.sum()
        ratios = np.divide(rates[name], rates["plain"])
        beside = f", {ratios[0]:.1f}x, or {ratios[1]:.1f}x with warm-up" if name != "plain" else ""
        results.append(f"{name} {rates[name][0]:.0f} tokens/s in {peak:.1f} GiB{beside}")
        results += [", ".join(f"{phase} {1000 * time:.0f} ms" for phase, time in phases.items())] if phases else []
    return results


def timed(build: Callable[[], Any], steps: int) -> tuple[np.ndarray, np.ndarray, float, Counter[str]]:
    """Each step's tokens and seconds, the peak GiB, and the phases of one more step."""
    console.quiet = True
    step, tokens, times = build(), [], []
    for _ in range(steps):
        started = now()
        tokens.append(step())
        times.append(now() - started)
    if isinstance(step, RlnlgStep):
        step.is_profiled = True
        step()
    return np.array(tokens), np.array(times), torch.cuda.max_memory_allocated() / 2**30, step.phases


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run only the checks whose names hold this text")
    parser.add_argument("--sizes", nargs="*", choices=SIZES, default=["base"], help="of the models to time")
    parser.add_argument("--families", nargs="+", choices=GENERATORS, default=GENERATORS[:3], help="to time")
    parser.add_argument("--steps", type=int, default=8, help="timed steps, after two that warm up")
    parser.add_argument("--compile", action="store_true", help="also time the compiled decode step")
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    print(f"{device_name(default_device())}, PyTorch {torch.__version__}\n\n| Check | Result |\n|---|---|", flush=True)
    chosen, results = {name: check for name, check in checks().items() if arguments.only in name}, []
    with ProcessPoolExecutor(max(os.cpu_count() or 1, 2) // 2, get_context("spawn")) as pool:
        for name, result in zip(chosen, pool.map(outcome, chosen.values()), strict=True):
            results.append(result)
            print(f"| {name} | {result} |", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        for size, family in ((size, family) for size in arguments.sizes for family in arguments.families):
            timings = speed(save_random_model(family, size, Path(scratch)), size, arguments.steps, arguments.compile)
            print(f"| {family} {size}, RL step (target {TARGET}x) | {'; '.join(timings)} |", flush=True)
    return int(any(result.startswith("FAILED") for result in results))


if __name__ == "__main__":
    sys.exit(main())
