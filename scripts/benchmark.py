#!/usr/bin/env python3
"""Times an RL step beside a plain loop or TRL, or (`scaling`) shows how its time and memory grow.

Each side has a process of its own, so that peak memory is its alone. The sides take a step in turn, so that a busy
machine slows both alike. The first step of each is not counted.
"""

import argparse
import resource
import sys
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from multiprocessing import get_context
from typing import Any

from steps import PlainStep, RlnlgStep, TrlStep, now, workload

from rlnlg.data.example import Example
from rlnlg.data.splits import read_split

LONG = {"model": "google-t5/t5-small", "prompt": "summarize: ", "batch_size": 4, "max_output_tokens": 96}
SHORT = {"model": "google/flan-t5-small", "prompt": "Simplify: ", "batch_size": 8, "max_output_tokens": 64}
CAUSAL = {"model": "HuggingFaceTB/SmolLM2-135M-Instruct", "agent": "grpo", "batch_size": 2, "max_source_tokens": 1024}
WORKLOADS = {
    "long": LONG,
    "short": SHORT,
    "scaling": LONG,
    "dialogue": {**CAUSAL, "prompt": "Summarize this dialogue: ", "max_output_tokens": 64},
    "story": {**CAUSAL, "prompt": "Write a long story that begins: ", "max_output_tokens": 192},
}
SCALING = [(4, 48), (4, 96), (4, 192), (4, 384), (16, 96)]
"""Sources a step, and tokens in every output."""

_steps: dict[str, Any] = {}


@dataclass
class Measurement:
    tokens: int = 0
    seconds: float = 0.0
    gib: float = 0.0
    phases: Counter[str] = field(default_factory=Counter)

    @property
    def rate(self) -> float:
        return self.tokens / self.seconds


def rouge_score_reward(outputs: Sequence[str], rows: Sequence[Example]) -> list[float]:
    from rouge_score.rouge_scorer import RougeScorer

    scorer = RougeScorer(["rouge1", "rouge2", "rougeLsum"], use_stemmer=True)
    scores = [scorer.score_multi(row.references, output) for output, row in zip(outputs, rows, strict=True)]
    return [sum(score.fmeasure for score in three.values()) / 3 for three in scores]


def take_step(side: str, settings: dict[str, Any]) -> Measurement:
    """Runs in the side's own process, which keeps its model from one call to the next."""
    if side not in _steps:
        peer = TrlStep if side == "trl" else PlainStep
        _steps[side] = RlnlgStep(settings) if side == "rlnlg" else peer(settings, rouge_score_reward)
    started = now()
    tokens = _steps[side]()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)
    return Measurement(tokens, now() - started, peak, _steps[side].phases)


def measure(runs: Sequence[tuple[str, dict[str, Any]]], steps: int) -> list[Measurement]:
    totals = [Measurement() for _ in runs]
    with ExitStack() as stack:
        processes = [stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for _ in runs]
        for step in range(steps + 1):
            for process, run, total in zip(processes, runs, totals, strict=True):
                one = process.submit(take_step, *run).result()
                total.gib = one.gib
                if step:
                    total.tokens += one.tokens
                    total.seconds += one.seconds
                    total.phases += one.phases
    return totals


def side_by_side(settings: dict[str, Any], steps: int, apart: bool) -> None:
    peer_name = "trl" if settings["agent"] == "grpo" else "plain"
    runs = [(peer_name, settings), ("rlnlg", settings)]
    peer, ours = [measure([run], steps)[0] for run in runs] if apart else measure(runs, steps)
    for name, side in ((peer_name, peer), ("rlnlg", ours)):
        print(f"{name}: {side.rate:.1f} tokens/s, {side.seconds / steps:.2f} s a step, peak {side.gib:.2f} GiB")
    print(f"ratios: speed {ours.rate / peer.rate:.2f}, memory {ours.gib / peer.gib:.3f}")
    print("time:", ", ".join(f"{phase} {seconds / ours.seconds:.1%}" for phase, seconds in ours.phases.items()))


def scaling(settings: dict[str, Any], steps: int) -> None:
    sizes = [{"batch_size": size, "min_output_tokens": out, "max_output_tokens": out} for size, out in SCALING]
    for (size, out), found in zip(SCALING, measure([("rlnlg", settings | one) for one in sizes], steps), strict=True):
        print(f"{size} sources, {out} tokens out: {found.seconds / steps:.2f} s a step, peak {found.gib:.2f} GiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=list(WORKLOADS), help="dialogue and story need the trl package")
    parser.add_argument("data", help="CNN/DM for long and scaling, ASSET for short and story, DialogSum for dialogue")
    parser.add_argument("--lora", type=int, default=0, help="a rank, for dialogue and story")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="bf16")
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--apart", action="store_true", help="run one side after the other, which needs less memory")
    parser.add_argument("--model", help="in place of the workload's")
    arguments = parser.parse_args()
    rows = read_split(arguments.data, "train", need_references=True)[: 16 * (arguments.steps + 1)]
    settings = workload(**WORKLOADS[arguments.workload], data=rows, precision=arguments.precision, lora=arguments.lora)
    settings["model"] = arguments.model or settings["model"]
    if arguments.workload == "scaling":
        scaling(settings, arguments.steps)
    else:
        side_by_side(settings, arguments.steps, arguments.apart)


if __name__ == "__main__":
    main()
