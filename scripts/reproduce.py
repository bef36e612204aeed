#!/usr/bin/env python3
"""Trains each recipe's small setting, tests it against its ablation or MLE stage, and rewrites the manual's tables.

Rows that docs/recipes.json has are skipped, and unfinished runs resume. Delete a row there to measure it again.
"""

import argparse
import json
import re
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from derived_sets import DERIVED_SETS
from filelock import FileLock

import rlnlg
from rlnlg.config import TASKS

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "docs/recipes.json"
PAGE = ROOT / "docs/results.md"
LOOSE = "loose e2e"
SPLITS = ("data", "validation", "test")
JUDGES = ["meaning", "grammar"]
TABLE = r"(?m)^\| System \| Data.*\n(?:\|.*\n)*"


@dataclass(frozen=True)
class Run:
    """An MLE stage or, if it comes after one, an RL stage."""

    name: str
    env: str
    recipe: str
    options: dict[str, Any] = field(default_factory=dict)
    after: Run | None = None

    def then(self, name: str, recipe: str | None = None, **options: Any) -> Run:
        return Run(name, self.env, recipe or self.recipe, self.options | options, self)


@dataclass(frozen=True)
class Row:
    system: str
    run: Run
    against: str
    other: Run | str
    """Or a baseline's name."""
    decoding: dict[str, Any] = field(default_factory=dict)
    """Of the system, where it differs from the other's."""
    group_by: str | None = None
    seeds: int = 1


ONE_SENTENCE = {"coverage": False, "batch_size": 64, "block_trigrams": True}
POINTER = Run("pointer", "compression", "pointer-generator", ONE_SENTENCE)
NO_COPYING = Run("no-copying", "compression", "pointer-generator", {**ONE_SENTENCE, "copying": False})
SEQ2SEQ = Run("seq2seq", "compression", "seq2seq")
PAULUS = Run("paulus-mle", "compression", "paulus")
COVERAGE = Run("coverage", "passages", "pointer-generator")
NO_COVERAGE = Run("no-coverage", "passages", "pointer-generator", {"coverage": False})
DRESS = Run("dress-mle", "asset", "dress-ls", {"lexical_weight": 0})
DCA = Run("dca-mle", "passages", "dca")
GRAPH = Run("graph", "passages", "hierarchical")
SC_LSTM = Run("sc-lstm", "rnnlg", "sc-lstm", {"overgenerate": 0})
ACT_SEQUENCE = Run("act-sequence", "rnnlg", "word", {"delexicalise": "all"})
WORD = Run("word", "e2e", "word", {"steps": 2400, "decay_steps": 2400, "eval_every": 1200})
TRIPLE_SEQUENCE = Run("triple-sequence", "webnlg", "planning", {"plan": False})
PLANNED = Run("planned", "webnlg", "planning")
NEURALREG = Run("neuralreg", "referring", "neuralreg")
NAMES_HIDDEN = {"delexicalise": "name,near"}
SELECTING = Run("selecting", LOOSE, "content-selection", NAMES_HIDDEN)


def against_sequence(system: str, run: Run) -> Row:
    return Row(system, run, "sequence", TRIPLE_SEQUENCE, group_by="seen", seeds=2)


ROWS = {
    "seq2seq": Row(
        "Attention", SEQ2SEQ, "no attention", Run("no-attention", "compression", "seq2seq", {"attention": "none"})
    ),
    "pointer": Row("Pointer-generator", POINTER, "no copying", NO_COPYING),
    "coverage": Row("Coverage", COVERAGE, "no coverage", NO_COVERAGE),
    "selective": Row("Selective encoding", Run("selective", "compression", "selective"), "no gate", SEQ2SEQ),
    "ftsum": Row("FTSum", Run("ftsum", "compression", "ftsum"), "no facts", SEQ2SEQ),
    "hierarchical": Row(
        "Graph attention",
        GRAPH,
        "softmax",
        Run("softmax", "passages", "hierarchical", {"sentence_attention": "softmax"}),
    ),
    "dca": Row("Communicating agents, RL", DCA.then("dca"), "MLE", DCA),
    "paulus": Row("Paulus et al., RL", PAULUS.then("paulus"), "MLE", PAULUS),
    "multi-reward": Row("Saliency and entailment", COVERAGE.then("multi-reward", "multi-reward"), "MLE", COVERAGE),
    "dress": Row("DRESS", DRESS.then("dress"), "MLE", DRESS),
    "dress-free": Row("DRESS, keeping nothing", DRESS.then("dress-free", keep="none"), "MLE", DRESS),
    "dress-ls": Row("DRESS-LS", DRESS.then("dress"), "DRESS", DRESS.then("dress"), decoding={"lexical_weight": 0.1}),
    "sc-lstm": Row("SC-LSTM", SC_LSTM, "sequence", ACT_SEQUENCE, group_by="in_training"),
    "reranked": Row("SC-LSTM, reranked", SC_LSTM, "greedy", SC_LSTM, {"overgenerate": 20}, "in_training"),
    "character": Row("Characters", Run("character", "e2e", "character"), "words", WORD),
    "gtr-lstm": against_sequence("GTR-LSTM", Run("gtr", "webnlg", "gtr-lstm")),
    "planning": Row("Planning", PLANNED, "no plans", TRIPLE_SEQUENCE, group_by="seen"),
    "neuralreg": Row("NeuralREG", NEURALREG, "names", "names", group_by="seen"),
    "pipeline": Row("Planning, then NeuralREG", PLANNED, "planning", PLANNED, {"referrer": NEURALREG}, "seen"),
    "graph-lstm": against_sequence("Graph-state LSTM", Run("graph-lstm", "webnlg", "graph-lstm")),
    **{
        kind: against_sequence(f"Dual {kind.upper()}", Run(kind, "webnlg", "dual-graph", {"graph": kind}))
        for kind in ("ggnn", "gat", "gin")
    },
    "mixer": Row("MIXER", TRIPLE_SEQUENCE.then("mixer", "mixer"), "MLE", TRIPLE_SEQUENCE),
    "selection": Row(
        "Content selection",
        SELECTING,
        "one task",
        Run("not-selecting", LOOSE, "content-selection", {**NAMES_HIDDEN, "content_selection": False}),
        seeds=2,
    ),
    "selection-rl": Row("Content selection, RL", SELECTING.then("selecting-rl"), "MLE", SELECTING),
}
FAITHFULNESS = {"rnnlg": "slot_error", "e2e": "slot_error", "webnlg": "entity_coverage", LOOSE: "slot_error"}
FAITHFULNESS |= {"referring": "chrf"}
"""The data-to-text sets, and the second metric that their table shows."""


def env_file(name: str) -> Path:
    return ROOT / f"envs/{DERIVED_SETS[name].env if name in DERIVED_SETS else name}.yaml"


@cache
def environment(name: str, data: Path) -> dict[str, Any]:
    """A data set's settings, with only the metrics that the tables show."""
    settings = yaml.safe_load(env_file(name).read_text())
    primary = "bleu_lower" if name == "webnlg" else settings["metrics"][0]
    settings["judges"] = JUDGES if TASKS[settings["task"]].judges else []
    settings["metrics"] = [primary, FAITHFULNESS.get(name, "bleu"), *["repetition"] * (name != "referring")]
    settings |= {key: data / settings[key].removeprefix("data/") for key in SPLITS if key in settings}
    return settings | (DERIVED_SETS[name].splits(settings["data"]) if name in DERIVED_SETS else {})


def train(run: Run, data: Path, runs: Path, seed: int) -> Path:
    recipes = [ROOT / f"agents/{folder}{run.recipe}.yaml" for folder in ("", "small/")]
    given = {key: value for key, value in environment(run.env, data).items() if key in (*SPLITS, "metrics")}
    stage = {"model": train(run.after, data, runs, seed)} if run.after else {"agent": "mle"}
    out = runs / f"{run.name}-{seed}"
    rlnlg.train(env_file(run.env), *recipes, **given, **run.options, **stage, seed=seed, out=out)
    return out


def measure(row: Row, data: Path, runs: Path) -> dict[str, Any]:
    env = environment(row.run.env, data)
    test, seeds = env.get("test", env["data"]), range(row.seeds)

    def trained(one: Any, seed: int) -> Any:
        return train(one, data, runs, seed) if isinstance(one, Run) else one

    def decoded(seed: int) -> Any:
        decoding = {key: trained(one, seed) for key, one in row.decoding.items()}
        return rlnlg.generate(trained(row.run, seed), test, **decoding) if decoding else trained(row.run, seed)

    other = [trained(row.other, seed) for seed in seeds] if isinstance(row.other, Run) else row.other
    named = {"other": other, "system": [decoded(seed) for seed in seeds]}
    metrics = env["metrics"] + env["judges"] * (row.against == "MLE")
    outputs = runs / f"{row.system}.csv"
    comparison = rlnlg.compare(named, test, metrics=metrics, group_by=row.group_by, outputs=outputs)
    trivial = next(index for index, one in enumerate(comparison["systems"]) if one["role"] == "baseline")
    groups = {
        name: {"n": group["n"]}
        | {
            metric: [one["metrics"][metric]["score"] for one in group["systems"][:2]] + [found["p"]]
            for metric, found in group["systems"][1]["metrics"].items()
            if metric in (group["primary"], FAITHFULNESS[row.run.env])
        }
        for name, group in comparison.get("groups", {}).items()
    }
    systems = [
        {
            **{name: found["score"] for name, found in one["metrics"].items()},
            "flags": sorted({flag["kind"] for flag in one["flags"]}),
        }
        for one in comparison["systems"]
    ]
    found, primary = comparison["systems"][1], comparison["primary"]
    return {
        **{
            "metric": primary,
            "verdict": found["verdict"],
            "trivial": "names" if other == "names" else comparison["systems"][trivial]["name"],
        },
        **{key: found["metrics"][primary][key] for key in ("delta", "ci", "p")},
        "seeds": row.seeds,
        "minutes": (found["budget"] or comparison["systems"][0]["budget"])["seconds"] / 60,
        **dict(zip(("other", "system", "baseline"), (*systems[:2], systems[trivial]), strict=True)),
        **({"groups": groups} if groups else {}),
    }


def unseen(result: dict[str, Any]) -> str:
    """Both scores on the categories, or the dialogue acts, that training lacks."""
    group = result.get("groups", {}).get("false")
    return "{:.1f} → {:.1f}".format(*group[result["metric"]]) if group else ""


def table(results: dict[str, Any], of_records: bool) -> str:
    lines = [
        "| System | Data, metric | Score | Against | Difference | Trivial baseline | Another metric | "
        + ("Unseen" if of_records else "Repeated trigrams")
        + " | Seeds | Minutes | Effect |",
        "|---" * 11 + "|",
    ]
    for name, row in ROWS.items():
        if (row.run.env in FAITHFULNESS) != of_records:
            continue
        if (one := results.get(name)) is None:
            continue
        metric, own, other = one["metric"], one["system"], one["other"]
        second = FAITHFULNESS.get(row.run.env, "bleu")
        effect = {"better": "Shows", "no evidence": "Does not show", "worse": "Reversed"}.get(
            one["verdict"], "Degraded"
        )
        effect += ": no RL step was kept" * (one["ci"] == [0, 0] and row.against == "MLE")
        cells = (
            *(row.system, f"{row.run.env}, `{metric}`", f"{own[metric]:.1f}", f"{row.against} {other[metric]:.1f}"),
            f"{one['delta']:+.1f} [{one['ci'][0]:+.1f}, {one['ci'][1]:+.1f}]",
            f"`{one['trivial']}` {one['baseline'][metric]:.1f}",
            f"`{second}` {other[second]:.1f} → {own[second]:.1f}",
            unseen(one) if of_records else f"{other['repetition']:.1f}% → {own['repetition']:.1f}%",
            *(str(one.get("seeds", 1)), f"{one['minutes']:.0f}"),
            effect + "".join(f"; flagged: {kind}" for kind in own["flags"]),
        )
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the data sets")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)}; all by default")
    parser.add_argument("--runs", type=Path, default=Path("runs/recipes"))
    arguments = parser.parse_args()
    for name in arguments.rows or ROWS:
        is_known = name in json.loads(RESULTS.read_text())
        new = {} if is_known else {name: measure(ROWS[name], arguments.data, arguments.runs)}
        with FileLock(arguments.runs / ".lock"):
            results = json.loads(RESULTS.read_text()) | json.loads(
                json.dumps(new), parse_float=lambda text: round(float(text), 4)
            )
            RESULTS.write_text(
                "{\n" + ",\n".join(f'"{key}": {json.dumps(one)}' for key, one in results.items()) + "\n}\n"
            )
            before, between, after = re.split(TABLE, PAGE.read_text())
            PAGE.write_text(before + table(results, False) + between + table(results, True) + after)


if __name__ == "__main__":
    main()
