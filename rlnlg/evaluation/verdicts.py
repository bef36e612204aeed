"""The verdict on each system of a comparison, and the sentences that report it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rlnlg.evaluation.damage import FLAG_KINDS, TRADED, movement
from rlnlg.evaluation.results import ComparedSystem, Score, Verdict
from rlnlg.evaluation.reward_metrics import Scorer, gain
from rlnlg.evaluation.significance import SIGNIFICANCE, p_relation

RIVALS = ("control", "start")
"""The roles that RL must beat, as well as the first system."""
PHRASES = {
    "better": "is better than",
    "no evidence": "is not shown to differ from",
    "worse": "is worse than",
    "higher-scoring but degraded": "is higher-scoring but degraded, against",
}


def verdict(score: Score, metric: Scorer, is_degraded: bool) -> Verdict | None:
    """The verdict on the primary metric's score. There is none where the metric only describes the outputs."""
    if metric.higher_is_better is None:
        return None
    if score["p_holm"] >= SIGNIFICANCE:
        return "no evidence"
    if gain(score["delta"], metric) < 0:
        return "worse"
    return "higher-scoring but degraded" if is_degraded else "better"


def conclusions(
    systems: Sequence[ComparedSystem], metric: Scorer, caveats: Mapping[str, str]
) -> tuple[list[str], list[str]]:
    """The verdicts, and what to bear in mind about them. `caveats` has the clause that ends each system's."""
    first = systems[0]
    roles = {system["name"]: system["role"] for system in systems}
    lines, notes = [], []
    for system in systems:
        if _is_unfit_start(system):
            notes.append(f"{system['name']} is not counted as an opponent: {_faults(system)}.")
        if system["role"] in ("baseline", "start"):
            continue
        name = system["name"]
        if system["verdict"] and not (system["identical"] and system["opponent"] == first["name"]):
            lines.append(f"{_verdict_sentence(system, systems, metric)}{caveats[name]}.")
        elif system["flags"] and not system["identical"]:
            notes.append(f"{name} is flagged: {_faults(system)}.")
        if system["identical"]:
            lines.append(f"{name} is identical to {first['name']}: every output is the same.")
        stage = system["budget"]["stages"][-1] if system["budget"] else None
        if stage and stage["steps"] and not stage["kept_step"]:
            notes.append(f"{name} is unchanged by its {stage['agent']} stage: no step did better on validation.")
        if system["rewarded_with_primary"]:
            notes.append(
                f"{name} was rewarded with {metric.name} or a variant, so weigh the others and read the outputs."
            )
        if metric.higher_is_better is not None and system["role"] != "control":
            notes += _against_rivals(system, metric, roles, is_first=system is first)
    return lines, notes


def _verdict_sentence(system: ComparedSystem, systems: Sequence[ComparedSystem], metric: Scorer) -> str:
    """A system's verdict with its opponent, its test and its flags."""
    opponent = system["opponent"]
    change = system["metrics"][metric.name] if opponent == systems[0]["name"] else system["versus"][opponent]
    rivals = [rival for rival in systems if rival is systems[0] or rival["role"] in RIVALS]
    *others, last = [rival["name"] for rival in rivals if not _is_unfit_start(rival)]
    if others and system["role"] == "system":
        opponent += f", the {'strongest' if len(others) > 1 else 'stronger'} of {', '.join(others)} and {last}"
    sentence = f"{system['name']} {PHRASES[str(system['verdict'])]} {opponent} ({figures(change, metric)})"
    joint = ": " if system["verdict"] == "higher-scoring but degraded" else ". It is flagged: "
    return sentence + joint + _faults(system) if system["flags"] else sentence


def _is_unfit_start(system: ComparedSystem) -> bool:
    return system["role"] == "start" and any(flag["kind"] in FLAG_KINDS.values() for flag in system["flags"])


def _faults(system: ComparedSystem) -> str:
    return "; ".join(flag["message"] for flag in system["flags"])


def _against_rivals(system: ComparedSystem, metric: Scorer, roles: Mapping[str, str], is_first: bool) -> Iterator[str]:
    """Says where a system stands against the control, and if it fails to beat the trivial baseline."""
    name = system["name"]
    for rival, change in system["versus"].items():
        lead = gain(change["delta"], metric) if change["p"] < SIGNIFICANCE else 0
        if roles[rival] == "control" and not is_first and rival != system["opponent"]:
            place = "not shown to differ from"
            if lead:
                place = "ahead of" if lead > 0 else "behind"
            yield f"{name} is {place} the control, MLE continued for the same time ({figures(change, metric)})."
        elif roles[rival] == "baseline" and lead <= 0:
            relation = "does better than" if lead else "is not shown to differ from"
            yield f"The trivial baseline {rival} {relation} {name} ({name}: {figures(change, metric)})."


def reward_findings(
    systems: Sequence[ComparedSystem], metrics: Sequence[Scorer], rewards: Sequence[str]
) -> Iterator[str]:
    """For each system that RL trained: whether each reward improved on the test rows, and what got worse meanwhile."""
    if not rewards:
        return
    for system in systems[1:]:
        if system["role"] != "system" or system["identical"]:
            continue
        paid, worse = [], []
        for metric in metrics:
            score = system["metrics"][metric.name]
            is_clear = score["p"] < SIGNIFICANCE
            is_worse = is_clear and metric.higher_is_better is not None and gain(score["delta"], metric) < 0
            if metric.name in rewards:
                moved = movement(metric.name, score) if is_clear else f"{metric.name} is not shown to have changed"
                paid.append(f"{moved} (p {' '.join(p_relation(score))})")
            elif is_worse and metric.name not in TRADED:
                worse.append(movement(metric.name, score))
        meanwhile = ", ".join(worse) or f"no other metric is significantly worse than in {systems[0]['name']}"
        yield f"The reward of {system['name']}: {', '.join(paid)}. Meanwhile {meanwhile}."


def figures(change: Mapping[str, Any], metric: Scorer) -> str:
    """A difference in words, with its metric, interval and p-value."""
    interval = f"95% interval {change['ci'][0]:+.2f} to {change['ci'][1]:+.2f}"
    corrected = "Holm-corrected " if change.get("p_holm", change["p"]) != change["p"] else ""
    return f"{change['delta']:+.2f} {metric.name}, {interval}, {corrected}p {' '.join(p_relation(change))}"
