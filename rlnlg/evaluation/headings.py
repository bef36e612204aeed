"""How systems and metrics are named and marked in tables."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from rlnlg.evaluation.results import ComparedSystem, Comparison
from rlnlg.evaluation.significance import SIGNIFICANCE
from rlnlg.terminal import one_line

ACRONYMS = {"chrf": "chrF", "bertscore": "BERTScore", "rouge": "Mean ROUGE", "bleu_lower": "BLEU (lower-cased)"}
CAPITALS = ("bleu", "sari", "ter", "meteor", "parent", "fkgl")
STRONG_SIGNIFICANCE = 0.01


def metric_heading(name: str) -> str:
    """A metric's name as a paper would write it: ROUGE-L for rougeL. A user's own has its function and its file."""
    if name in ACRONYMS or "(" in name:
        return ACRONYMS.get(name, name)
    if plugin := re.fullmatch(r"(?:.*/)?(.*?)(?:\.py)?:(\w+)", name):
        return f"{metric_heading(plugin[2])} ({plugin[1]})"
    if variant := re.fullmatch(r"rouge(\w+)", name):
        return f"ROUGE-{variant[1]}"
    heading = " ".join(word.upper() if word in CAPITALS else word for word in name.split("_"))
    return heading[:1].upper() + heading[1:]


def short_names(names: Sequence[str]) -> list[str]:
    """Each name less the folders and the suffix that tell it from no other."""
    parts = [re.sub(r"\.(txt|jsonl?|csv|tsv)(\.gz)?$", "", name).rstrip("/").split("/") for name in names]
    shortened = []
    for own, name in zip(parts, names, strict=True):
        others = [other for other in parts if other is not own]
        fewest = 2 if own[-1] in ("best", "last") else 1
        sizes = (size for size in range(fewest, len(own) + 1) if all(own[-size:] != rest[-size:] for rest in others))
        size = next(sizes, None)
        shortened.append(name if size is None or re.search("[(=]", name) else "/".join(own[-size:]))
    return shortened


def label(system: ComparedSystem) -> str:
    """A system's short name for a heading, with its number of seeds if it has several."""
    seeds = next(iter(system["metrics"].values())).get("seeds")
    return one_line(system.get("short_name", system["name"])) + (f" ({len(seeds)} seeds)" if seeds else "")


def is_best(system: ComparedSystem, metric: str, comparison: Comparison) -> bool:
    """Whether no system shows a better score. Baselines do not compete: a copy is the most faithful of all."""
    direction = system["metrics"][metric].get("higher_is_better")
    rivals = [round(one["metrics"][metric]["score"], 2) for one in comparison["systems"] if one["role"] != "baseline"]
    if direction is None or system["role"] == "baseline" or len(set(rivals)) < 2:
        return False
    return round(system["metrics"][metric]["score"], 2) == (max if direction else min)(rivals)


def stars(score: Mapping[str, Any]) -> str:
    """The marks of a significant difference from the first system."""
    return "*" * sum(score["p_holm"] < level for level in (SIGNIFICANCE, STRONG_SIGNIFICANCE))
