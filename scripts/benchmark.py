#!/usr/bin/env python3
"""Times each thing that users wait for beside its peers, and prints one table.

Each side has a process of its own, so that peak memory is its alone. The sides do their work in turn, so that a busy
machine slows them alike. In Python a first call warms up and is not counted. A command is timed whole.
The peers need the ctranslate2, rouge-score and trl packages, and `--earlier`. A peer that is absent is left out.
"""

import argparse
import json
import os
import random
import resource
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from fnmatch import fnmatch
from functools import cache, partial
from importlib.util import find_spec
from itertools import cycle, islice
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import sides
from steps import PlainStep, RlnlgStep, TrlStep, now, rouge_score_reward, workload

from rlnlg.data.example import Example
from rlnlg.data.layout import document_sentences
from rlnlg.data.splits import evenly_spaced, read_split
from rlnlg.runtime.hardware import fastest_precision
from rlnlg.storage import Folder

LONG = {"model": "google-t5/t5-small", "prompt": "summarize: ", "batch_size": 4, "max_output_tokens": 96}
SHORT = {"model": "google/flan-t5-small", "prompt": "Simplify: ", "batch_size": 8, "max_output_tokens": 64}
CAUSAL = {"model": "HuggingFaceTB/SmolLM2-135M-Instruct", "agent": "grpo", "batch_size": 2, "max_source_tokens": 1024}
DIALOGUE = {**CAUSAL, "prompt": "Summarize this dialogue: ", "max_output_tokens": 64}
STORY = {**CAUSAL, "prompt": "Write a long story that begins: ", "max_output_tokens": 192}
OVERLAP = "rouge1,rouge2,rougeLsum,bleu"
AGENTS = Path(__file__).resolve().parents[1] / "agents"

Sides = dict[str, Callable[[], Callable[[], float]]]
"""How to set the work up, for rlnlg and then for each peer."""


@dataclass
class Measurement:
    amount: float = 0
    seconds: float = 0.0
    gib: float = 0.0
    phases: Counter[str] = field(default_factory=Counter)


class Cases:
    """The things to time. Each method gives the sides of one kind of case."""

    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.scratch, self.data = options, scratch, options.data.resolve()

    def all(self) -> Iterator[tuple[str, str, Callable[[], Sides]]]:
        """Each case's name, the unit of its work, and its sides."""
        yield "rl-long", "tokens", partial(self.rl, LONG, "cnndm")
        yield "rl-short", "tokens", partial(self.rl, SHORT, "asset")
        yield "rl-dialogue", "tokens", partial(self.rl, DIALOGUE, "dialogsum")
        yield "rl-dialogue-lora", "tokens", partial(self.rl, DIALOGUE | {"lora": 16}, "dialogsum")
        yield "rl-story", "tokens", partial(self.rl, STORY, "asset")
        yield "mle-long", "rows", partial(self.mle, LONG, "cnndm", 8)
        yield "mle-short", "rows", partial(self.mle, SHORT, "asset", 32)
        for search, beams in (("greedy", 1), ("beams", 4)):
            yield f"{search}-long", "rows", partial(self.decoding, LONG, "cnndm", 32, beams)
            yield f"{search}-short", "rows", partial(self.decoding, SHORT, "asset", 64, beams)
            yield f"{search}-one", "rows", partial(self.decoding, LONG, "cnndm", 1, beams)
        for network in ("inference", "encoder", "cloze"):
            yield f"judge-{network}", "rows", partial(self.judge, network)
        yield "evaluate-500", "rows", partial(self.scoring, 500)
        yield "command-generate", "runs", self.generate_command
        yield "command-evaluate-20", "runs", partial(self.scoring_command, 20, ["output"])
        yield "command-compare-5000", "runs", partial(self.scoring_command, 5000, ["output", "other"])
        yield "command-first-step", "runs", self.first_step
        yield "command-two-workers", "runs", partial(self.beside_earlier, *self.one_step("--workers=2"))
        yield "command-pointer", "runs", partial(self.from_parts, "pointer-generator", "dialogsum", 100)
        yield "command-character", "runs", partial(self.from_parts, "character", "e2e", 100)
        yield "command-extractor", "runs", self.extractor

    @cache  # noqa: B019
    def examples(self, name: str) -> Sequence[Example]:
        """Test rows, which nothing was tuned on."""
        return read_split(self.data / name, "test", need_references=True)

    def rows(self, name: str, count: int) -> list[dict[str, Any]]:
        chosen = islice(cycle(evenly_spaced(self.examples(name), count)), count)
        return [{"source": row.source, "references": list(row.references)} for row in chosen]

    def rl(self, sizes: dict[str, Any], data: str) -> Sides:
        settings = workload(**sizes, data=self.examples(data)[:256], precision=self.options.precision)
        settings = {"lora": 0, **settings, "model": self.options.model or settings["model"]}
        peer = {"TRL": TrlStep} if sizes.get("agent") == "grpo" else {"plain loop": PlainStep}
        peers = {name: partial(step, settings, rouge_score_reward) for name, step in peer.items()}
        return {"rlnlg": partial(RlnlgStep, settings), **peers}

    def settings(self, sizes: dict[str, Any], data: str, rows_a_call: int, **options: Any) -> dict[str, Any]:
        return {
            "model": self.options.model or sizes["model"],
            "options": {"prompt": sizes["prompt"], **options},
            "rows": self.rows(data, rows_a_call * (self.options.repeats + 1)),
            "rows_a_call": rows_a_call,
            "precision": self.options.precision,
            "scratch": str(self.scratch),
        }

    def mle(self, sizes: dict[str, Any], data: str, batch_size: int) -> Sides:
        settings = self.settings(sizes, data, batch_size)
        return {"rlnlg": partial(sides.our_mle, settings), "plain loop": partial(sides.plain_mle, settings)}

    def decoding(self, sizes: dict[str, Any], data: str, rows: int, beams: int) -> Sides:
        settings = self.settings(sizes, data, rows, beams=beams) | {"first_rows": 1}
        chosen = {"rlnlg": partial(sides.our_decoding, settings)}
        if self.options.precision == "bf16":
            narrow = settings | {"options": settings["options"] | {"precision": "bf16"}}
            chosen["rlnlg --precision bf16"] = partial(sides.our_decoding, narrow)
        if find_spec("ctranslate2"):
            chosen["CTranslate2"] = partial(sides.ctranslate2_decoding, settings)
        return chosen | {"transformers": partial(sides.transformers_decoding, settings)}

    def judge(self, network: str) -> Sides:
        settings = self.settings(SHORT, "asset", 64) | {"network": network, "first_rows": 2}
        return {"rlnlg": partial(sides.our_network, settings), "transformers": partial(sides.plain_network, settings)}

    def summaries(self, count: int) -> list[dict[str, Any]]:
        """Rows with two systems' summaries, each of three of the article's first eight sentences."""
        generator, rows = random.Random(0), self.rows("cnndm", count)
        for number, row in enumerate(rows):
            row["id"] = f"row-{number}"
            opening = document_sentences(row["source"])[:8]
            row |= {name: "\n".join(generator.sample(opening, min(3, len(opening)))) for name in ("output", "other")}
        return rows

    def scoring(self, count: int) -> Sides:
        rows = self.summaries(count * (self.options.repeats + 1))
        settings = {"rows": rows, "rows_a_call": count, "first_rows": 2, "metrics": OVERLAP}
        peer = partial(sides.library_scoring, settings)
        return {"rlnlg": partial(sides.our_scoring, settings), "rouge-score and sacreBLEU": peer}

    def written(self, name: str, rows: Sequence[dict[str, Any]]) -> Path:
        Folder(self.scratch).write_rows(name, rows)
        return self.scratch / name

    def peer_command(self, function: str, settings: dict[str, Any]) -> Callable[[], sides.Work]:
        (file := self.scratch / f"{function}.json").write_text(json.dumps(settings))
        return partial(sides.command, {"arguments": [sides.__file__, function, file]})

    def generate_command(self) -> Sides:
        settings = self.settings(LONG, "cnndm", 8)
        data = self.written("eight.jsonl", settings["rows"][:8])
        chosen = {"rlnlg": ours("generate", settings["model"], "--data", data, "--prompt", LONG["prompt"])}
        if find_spec("ctranslate2"):
            sides.ctranslate2_decoding(settings)  # the model is converted beforehand
            chosen["CTranslate2"] = self.peer_command("ctranslate2_decoding", settings)
        return chosen | {"transformers": self.peer_command("transformers_decoding", settings)}

    def scoring_command(self, count: int, systems: list[str]) -> Sides:
        rows = self.summaries(count)
        data = self.written("scored.jsonl", [{key: row[key] for key in ("id", "source", "references")} for row in rows])
        outputs = {name: [{"id": row["id"], "output": row[name]} for row in rows] for name in systems}
        files = [self.written(f"{name}.jsonl", outputs[name]) for name in systems]
        peer = self.peer_command("library_scoring", {"rows": rows, "rows_a_call": count, "systems": systems})
        arguments = "compare" if len(files) > 1 else "evaluate", *files, "--data", data, "--metrics", OVERLAP
        return {"rlnlg": ours(*arguments), "rouge-score and sacreBLEU": peer}

    def one_step(self, *more: str) -> list[Any]:
        """The arguments of a command that takes one MLE step on two sentences, and saves."""
        sizes = "--steps=1", "--batch-size=2", "--eval-every=0", "--out=run"
        return ["train", "--model", SHORT["model"], "--data", self.data / "asset/validation.jsonl.gz", *sizes, *more]

    def first_step(self) -> Sides:
        peer = self.peer_command("plain_mle", self.settings(SHORT, "asset", 2))
        return self.beside_earlier(*self.one_step()) | {"plain loop, with no save": peer}

    def beside_earlier(self, *arguments: Any) -> Sides:
        earlier = {"version 0.1": ours(*arguments, code=self.options.earlier)} if self.options.earlier else {}
        return {"rlnlg": ours(*arguments), **earlier}

    def from_parts(self, recipe: str, data: str, steps: int) -> Sides:
        files = AGENTS / f"{recipe}.yaml", AGENTS / "small" / f"{recipe}.yaml"
        sizes = f"--steps={steps}", "--eval-every=0", "--word-vectors=", "--out=run"
        return self.beside_earlier("train", *files, "--data", self.data / data, *sizes)

    def extractor(self) -> Sides:
        """From an empty cache, until the first validation, of 32 articles, and two steps are done."""
        model = "--task=extract", "--model=sentence-transformers/all-MiniLM-L6-v2"
        sizes = "--steps=2", "--batch-size=16", "--eval-rows=32", "--out=run"
        return self.beside_earlier("train", *model, "--data", self.data / "cnndm", *sizes)


def ours(*arguments: Any, code: Path | None = None) -> Callable[[], sides.Work]:
    return partial(sides.command, {"arguments": ["-m", "rlnlg", *arguments], "code": code and str(code.resolve())})


_work: list[Any] = []


def set_up(build: Callable[[], Any]) -> None:
    """Runs in the side's own process, which keeps its model from one call to the next."""
    sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115
    _work.append(build())


def work_once(is_command: bool) -> Measurement:
    started = now()
    amount = _work[0]()
    seconds = now() - started
    peak = resource.getrusage(resource.RUSAGE_CHILDREN if is_command else resource.RUSAGE_SELF).ru_maxrss
    gib = peak / (2**30 if sys.platform == "darwin" else 2**20)
    return Measurement(amount, seconds, gib, getattr(_work[0], "phases", Counter()))


def measure(chosen: Sides, repeats: int, is_command: bool) -> dict[str, Measurement]:
    totals = {name: Measurement() for name in chosen}
    with ExitStack() as stack:
        processes = {name: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for name in chosen}
        for name, process in processes.items():
            os.environ["THP_MEM_ALLOC_ENABLE"] = str(int(name.startswith("rlnlg")))  # only rlnlg sets it for itself
            process.submit(set_up, chosen[name]).result()
        for repeat in range(is_command, repeats + 1):
            for process, total in zip(processes.values(), totals.values(), strict=True):
                one = process.submit(work_once, is_command).result()
                total.gib = one.gib
                if repeat:
                    total.amount += one.amount
                    total.seconds += one.seconds
                    total.phases += one.phases
    return totals


def table_row(name: str, unit: str, totals: dict[str, Measurement]) -> str:
    own = totals["rlnlg"]

    def figure(side: Measurement) -> str:
        if unit == "runs":
            return f"{side.seconds / side.amount:.1f} s"
        rate = float(f"{side.amount / side.seconds:.3g}")
        return f"{rate:g} {unit}/s, {side.gib:.1f} GiB"

    peers = [
        f"{peer}: {figure(side)} ({own.amount / own.seconds * side.seconds / side.amount:.2f}x)"
        for peer, side in totals.items()
        if side is not own
    ]
    phases = ", ".join(f"{phase} {seconds / own.seconds:.0%}" for phase, seconds in own.phases.items())
    return f"| `{name}` | {figure(own)} | {'; '.join(peers)} | {phases} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with cnndm, asset, dialogsum and e2e")
    parser.add_argument("cases", nargs="*", default=["*"], help="names or patterns, such as 'rl-*'")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default=fastest_precision())
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--apart", action="store_true", help="run one side after the other, which needs less memory")
    parser.add_argument("--earlier", type=Path, help="a checkout of version 0.1, which is some commands' peer")
    parser.add_argument("--model", help="in place of each case's")
    options = parser.parse_args()
    print("| Case | rlnlg | Peers (rlnlg's speed over theirs) | Where the time goes |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name, unit, build in Cases(options, Path(scratch)).all():
            if any(fnmatch(name, pattern) for pattern in options.cases):
                chosen, totals = build(), {}
                for together in [{side: chosen[side]} for side in chosen] if options.apart else [chosen]:
                    totals |= measure(together, options.repeats, unit == "runs")
                print(table_row(name, unit, totals), flush=True)


if __name__ == "__main__":
    main()
