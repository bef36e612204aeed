"""Each key's default, by task and stage: as a run takes it, and as `--help` and the manual show it."""

from collections.abc import Mapping
from typing import Any, Literal, get_args, get_origin

from rlnlg.config import parts
from rlnlg.config.schema import RL_KEYS, Config
from rlnlg.config.tasks import TASKS

Stage = Literal["mle", "rl"]

STAGES: tuple[Stage, ...] = ("mle", "rl")
DEFAULT_TASK: str = Config.model_fields["task"].default
MLE_DEFAULTS = {"patience": 3}
RL_DEFAULTS = {"agent": "rloo", "batch_size": 8, "lr": 1e-4}
OFF_WHEN_GIVEN = {"patience": ("steps", 0), "tune_decoding": ("beams", False)}
"""Keys that would override another key. Each is off by default where the user gives that other one."""
BUDGET_KEYS = ("steps", "decay_steps", "eval_every")
"""For a pretrained generator, their defaults follow from the data."""
FROM_THE_DATA = "from the data"


def task_defaults(task: str, stage: Stage | None, from_parts: bool = False) -> Mapping[str, Any]:
    """The defaults that a task, a stage and a model built from parts put over the schema's."""
    chosen = TASKS.get(task, TASKS[DEFAULT_TASK])  # the schema refuses an unknown task
    of_stage = {None: {}, "mle": {**MLE_DEFAULTS, **chosen.mle}, "rl": {**RL_DEFAULTS, **chosen.rl}}[stage]
    return {**chosen.generation, **of_stage, **(parts.STAGE_DEFAULTS.get(stage, {}) if from_parts else {})}


def default_text(key: str, task: str = DEFAULT_TASK, from_parts: bool = False) -> str:
    """A key's default as a user would type it, for each stage where they differ. It is empty for no value."""
    field = Config.model_fields[key]
    if field.is_required():
        return "required"
    if key in BUDGET_KEYS and task != "extract" and not from_parts:
        return FROM_THE_DATA
    if key == "reward" and TASKS[task].judged_reward:
        return _as_typed(TASKS[task].judged_reward)
    mle, rl = (_as_typed(task_defaults(task, stage, from_parts).get(key, field.default)) for stage in STAGES)
    return rl if mle == rl or key in RL_KEYS else f"{mle or 'unset'} in MLE, {rl or 'unset'} in RL"


def varies_by_task(key: str) -> bool:
    return len({default_text(key, task) for task in TASKS}) > 1


def choices(key: str) -> tuple[str, ...]:
    """The words that a key accepts, if it takes one of a few."""
    annotation = Config.model_fields[key].annotation
    literals = [part for part in (annotation, *get_args(annotation)) if get_origin(part) is Literal]
    return get_args(literals[0]) if literals else ()


def description(key: str) -> str:
    return " ".join(str(Config.model_fields[key].description).split())


def _as_typed(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, tuple):
        return ",".join(value)
    if isinstance(value, str) and " " in value:
        return f'"{value}"'
    return f"{value:g}" if isinstance(value, float) else "" if value is None else str(value)
