#!/usr/bin/env python3
"""Measures the judges: agreement with people's ratings, scores for copied text, false flags, and speed."""

import argparse
import gzip
import json
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import numpy as np
from steps import RlnlgStep

import rlnlg
from rlnlg.config import Generation
from rlnlg.data.example import Example
from rlnlg.data.splits import evenly_spaced, read_split
from rlnlg.data.words import words
from rlnlg.evaluation.baselines import BASELINES
from rlnlg.evaluation.significance import source_numbers
from rlnlg.metrics.metric import Array
from rlnlg.rewards.judges import Judge, grammar, meaning
from rlnlg.rewards.judges.networks import precision
from rlnlg.rewards.judges.premises import sentences_of

RATED = {
    "simplicity-da": "simplify",
    "simpda-2022": "simplify",
    "summeval-a": "summarize",
    "qags-xsum": "summarize",
    "webnlg-2020": "data-to-text",
    "cola-dev": "text-to-text",
}
QUESTIONS = {"meaning": "meaning", "grammar": "fluency"}
FOLDS = 5
OPENERS = ("It", "He", "She", "The")

Scoring = Callable[[Any], float]


def ranks(values: Array) -> Array:
    """The values' ranks, from 0 to 1. Equal values share their mean rank."""
    _, group, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[group] / len(values)


def spearman(scores: Array, ratings: Array) -> float:
    return float(np.corrcoef(ranks(scores), ranks(ratings))[0, 1])


def overlaps(source: str, output: str) -> list[float]:
    """The precision and recall of the output's words and bigrams in the source."""
    shares = []
    for text, other in ((words(output), words(source)), (words(source), words(output))):
        for items, known in ((text, set(other)), (list(pairwise(text)), set(pairwise(other)))):
            shares.append(sum(item in known for item in items) / max(len(items), 1))
    return shares


def candidates(name: str, judge: Judge) -> list[Scoring]:
    """The scorings that the shipped constants were chosen among, for the rated set that they were chosen on."""
    gradings = [meaning.Grading(*values) for values in product((1, 2, 3), (2, 3, 4, 5, 8))]
    if (name, judge.kind) == ("simplicity-da", "grammar") and judge.networks.is_masked:
        choices = (0, 2, 4, 5), (0.25, 0.5, 1), (0, 0.3, 0.6, 1), (0, 1.5, 3, 5)
        grid = [grammar.GrammarWeights(*values) for values in product(*choices)]
        return [lambda reading, weights=weights: grammar.grammar_score(reading, weights) for weights in grid]
    if (name, judge.kind) == ("simplicity-da", "meaning"):
        reaches = judge.networks.reach * np.array([0.7, 0.85, 1, 1.15, 1.3])
        return [
            lambda reading, given=given: meaning.meaning_of(reading, *given)[0] for given in product(reaches, gradings)
        ]
    if (name, judge.kind) == ("summeval-a", "meaning"):
        return [lambda reading, grading=grading: meaning.support(reading.claims, grading) for grading in gradings]
    return []


def cross_validated(scores: Array, ratings: Array, folds: Array) -> float:
    """The mean, over the folds, of the agreement of the candidate that does best on the other folds."""
    agreements = []
    for held_out in (folds == fold for fold in range(FOLDS)):
        best = max(scores, key=lambda candidate: spearman(candidate[~held_out], ratings[~held_out]))
        agreements.append(spearman(best[held_out], ratings[held_out]))
    return float(np.mean(agreements))


def fitted(signals: Array, ratings: Array, folds: Array) -> tuple[Array, float]:
    """Least-squares weights for the ratings' ranks, and the mean agreement of each fold under the others' weights."""

    def weights(rows: Array) -> Array:
        return np.linalg.lstsq(np.c_[signals[rows], np.ones(rows.sum())], ranks(ratings)[rows])[0][:-1]

    held_out = [folds == fold for fold in range(FOLDS)]
    return weights(folds >= 0), np.mean([spearman(signals[rows] @ weights(~rows), ratings[rows]) for rows in held_out])


def agreement(folder: Path, names: Sequence[str], strength: str) -> None:
    """Prints each judge's Spearman correlation with people's ratings, beside that of word overlap."""
    kinds = [name for name in names if name in QUESTIONS] or QUESTIONS
    for name, kind in product([name for name in names if name not in QUESTIONS] or RATED, kinds):
        question = QUESTIONS[kind]
        with gzip.open(folder / f"{name}.jsonl.gz") as lines:
            rows = [json.loads(line) for line in lines]
        if question not in rows[0]["human"]:
            continue
        examples = [Example(row["id"], row["source"]) for row in rows]
        outputs = [row["output"] for row in rows]
        judge = Judge(kind, kind, {"strength": strength}, Generation(task=RATED[name]), "verdict")
        scores = judge(outputs, examples)
        ratings = np.array([row["human"][question] for row in rows])
        line = f"{name} {kind}: {spearman(scores, ratings):.3f}"
        folds = source_numbers(examples) % FOLDS
        if strength == "verdict" and (scorings := candidates(name, judge)):
            readings = judge.read(outputs, examples)
            table = np.array([list(map(scoring, readings)) for scoring in scorings])
            line += f", cross-validated {cross_validated(table, ratings, folds):.3f}"
        if strength == "verdict" and judge.helpers:
            signals = judge.record_signals(outputs, examples, judge.read(outputs, examples))
            weights, mean = fitted(np.array(list(signals.values())), ratings[list(signals)], folds[list(signals)])
            line += f", cross-validated {mean:.3f} with weights {weights.round(3)}"
        if rows[0]["source"]:
            shares = np.array([overlaps(row["source"], row["output"]) for row in rows]).T
            rewritten = shares[1] < 1
            line += f"; overlap {max(spearman(share, ratings) for share in shares):.3f}"
            line += f"; {rewritten.sum()} rewritten {spearman(scores[rewritten], ratings[rewritten]):.3f}"
            line += f", overlap {max(spearman(share[rewritten], ratings[rewritten]) for share in shares):.3f}"
        print(line, flush=True)


def copies(folder: Path, names: Sequence[str], strength: str) -> None:
    """`meaning` for each source's first three sentences, and for another source's, on 200 test rows."""
    for name in names:
        rows = evenly_spaced(read_split(folder / name, "test"), 200)
        leads = BASELINES["lead-3"](rows, Generation())
        judge = Judge("meaning", "meaning", {"strength": strength}, Generation(task="summarize"), "verdict")
        copied = 100 * judge(leads, rows).mean()
        other = 100 * judge([*leads[1:], leads[0]], rows).mean()
        print(f"{name}: copied {copied:.1f}, another row's {other:.1f}", flush=True)


def writers(folder: Path, names: Sequence[str], strength: str) -> None:
    """How often two random halves of a simplification set's references flag each other, over 100 draws."""
    for name in names:
        rows = evenly_spaced(read_split(folder / name, "test"), 180)
        random = np.random.default_rng(0)
        flagged = 0
        for _ in range(100):
            shuffled = [[*random.permutation(row.references[:4]).tolist(), *row.references[4:]] for row in rows]
            data = [Example(row.id, row.source, tuple(texts[2:])) for row, texts in zip(rows, shuffled, strict=True)]
            systems = [[texts[half] for texts in shuffled] for half in (0, 1)]
            flagged += bool(rlnlg.compare(systems, data, task="simplify")["systems"][1]["flags"])
        print(f"{name}: flagged in {flagged} of 100 draws", flush=True)


def joins(folder: Path, names: Sequence[str], strength: str) -> None:
    """The judges' scores of 40 two-sentence descriptions of records, as written and joined with "and"."""
    for name in names:
        split = [(row, sentences_of(row.references[0])) for row in read_split(folder / name, "validation")]
        pairs = [(row, *parts) for row, parts in split if len(parts) == 2 and parts[1].split()[0] in OPENERS]
        rows, firsts, seconds = zip(*evenly_spaced(pairs, 40), strict=True)
        apart = [row.references[0] for row in rows]
        joined = [f"{a.rstrip('. ')} and {b[0].lower()}{b[1:]}" for a, b in zip(firsts, seconds, strict=True)]
        for kind in ("meaning", "unsupported"):
            judge = Judge(kind, kind, {"strength": strength}, Generation(task="data-to-text"), "verdict")
            print(
                f"{name} {kind}: {judge(apart, rows).mean():.1%}, joined {judge(joined, rows).mean():.1%}", flush=True
            )


def speed(folder: Path, names: Sequence[str], strength: str) -> None:
    """Seconds to judge the first references of a test split with an empty cache, models' loading included."""
    for name, task in (name.split("=") for name in names):
        rows = read_split(folder / name, "test")
        metrics = [f"{kind}(strength={strength})" for kind in QUESTIONS]
        with tempfile.TemporaryDirectory() as os.environ["RLNLG_CACHE"]:
            for state in ("empty", "full"):
                started = time.perf_counter()
                rlnlg.evaluate([row.references[0] for row in rows], rows, task=task, metrics=metrics)
                print(f"{name}, {len(rows)} rows, cache {state}: {time.perf_counter() - started:.1f} s", flush=True)


def step(folder: Path, names: Sequence[str], strength: str) -> None:
    """What the training judges add to five default RL steps of simplification, from each checkpoint named."""
    for model, judges in product(names, ("meaning", "grammar", "meaning + grammar")):
        rows = read_split(folder / "asset", "validation")
        update = RlnlgStep(
            {"task": "simplify", "model": model, "precision": precision(), "data": rows, "reward": f"sari + {judges}"}
        )
        update()
        paying = total = 0.0
        for _ in range(5):
            started = time.perf_counter()
            update()
            paying += update.phases["reward and guard"]
            total += time.perf_counter() - started
        rest = total - paying
        print(f"{judges}: {paying / 5:.2f} s on a step of {rest / 5:.2f} s, +{paying / rest:.0%}", flush=True)


def main() -> None:
    checks = {check.__name__: check for check in (agreement, copies, writers, joins, speed, step)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("folder", type=Path, help="of the rated sets, or of the data sets")
    parser.add_argument(
        "names", nargs="*", help="of the sets, and any judge; NAME=TASK for speed; checkpoints for step"
    )
    parser.add_argument("--strength", choices=("verdict", "training"), default="verdict")
    arguments = parser.parse_args()
    checks[arguments.check](arguments.folder, arguments.names, arguments.strength)


if __name__ == "__main__":
    main()
