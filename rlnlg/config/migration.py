"""The one migration of what an earlier version stored. A stored run keeps the meaning that it had."""

import re
from collections.abc import Collection, Mapping
from typing import Any

EARLIER_VALUES: Mapping[str, Any] = {
    "reward_spread": 0.0,
    "epochs": None,
    "keep": "none",
    "patience": 0,
    "tune_decoding": False,
    "selector": False,
    "prompt_columns": False,
    "prune": False,
    "word_dropout": 0.0,
    "momentum": 0.9,
    "average": False,
    "encoder_lr_factor": 1.0,
}
"""What a run did before each of these keys existed. Other keys that a stored run lacks take their defaults."""
EARLIER_PARTS: Mapping[str, Any] = {"scaled": False, "graph_labels": False, "writes_unknown": True, "paragraphs": False}
"""The same, for the architecture of a model built from parts."""
CHANGED_DEFAULTS = (
    *("steps", "decay_steps", "eval_every", "select", "control"),
    *("lr", "schedule", "temperature", "kl", "coverage_from", "order"),
)
"""Keys whose defaults were different in version 0.1. Its runs go on with the values that they stored."""
EARLIER_REWARDS = {("simplify", "sari"), ("data-to-text", "bleu + entity_coverage")}
"""Each task whose default reward was different in version 0.1, with that reward."""
EARLIER_AGENT = "rloo"
"""Every task's default agent in earlier versions. A run that began with it goes on with it."""
NEVER_TOGETHER = {"feed_labels", "compile", "coverage_from"}
"""Each is for a different kind of model, so only a file that lists every key, used or not, has all three."""


def lists_every_key(settings: Mapping[str, Any]) -> bool:
    """Whether a file is a `config.yaml` of version 0.1, which also wrote the keys that a run ignored."""
    return settings.keys() >= NEVER_TOGETHER


def earlier_values(settings: Mapping[str, Any]) -> Mapping[str, Any]:
    return {**EARLIER_VALUES, **(EARLIER_PARTS if settings.get("encoder") else {})}


def is_first_version(predates: Collection[str]) -> bool:
    """Whether a run that began without these keys was begun by version 0.1."""
    return "reward_spread" in predates


def upgraded(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A stored run's settings in today's keys."""
    current = {
        **(earlier_values(settings) if "kl" in settings else {}),
        **settings,
    }  # an MLE stage's file has no keys of RL
    if current.get("encoder") and current.get("precision") == "bf16":  # which `auto` chose in version 0.1
        current["precision"] = "fp32"
    return current


def upgraded_file(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A `config.yaml` of version 0.1 in today's keys. Where it has no `select`, RL chose by its reward."""
    selection = {} if "select" in settings else {"rl_select": "reward"}
    return {**selection, **upgraded(settings)}


def upgraded_agent_state(tensors: Mapping[str, Any]) -> dict[str, Any]:
    """A stored agent's tensors under today's names.

    Version 0.1 kept one moving average for each reward. A sentence's baseline was its mean over the mean number
    of sentences.
    """
    state = {}
    for name, value in tensors.items():
        match = re.fullmatch(r"averages\.(\d+)\.(mean|spread|weight)", name)
        if match is None:
            if ".first_sentences." not in name:  # an average that is no longer kept
                state[name] = value
            continue
        turn, statistic = match.groups()
        state[f"statistics.{turn}.average.{statistic}"] = value
        if statistic == "mean":
            value = value / tensors[f"averages.{turn}.sentences"].clamp(min=1)
        state[f"statistics.{turn}.later_sentences.{statistic}"] = value
    return state
