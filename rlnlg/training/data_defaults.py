"""The defaults that depend on the data, the model or the reward: the budget, the rate, and what RL aims at."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from rlnlg.config import TASKS, Config
from rlnlg.config.generation import is_pretrained_generator
from rlnlg.config.tasks import OVERLAP_ALONE
from rlnlg.data.example import Example
from rlnlg.data.splits import evenly_spaced
from rlnlg.data.words import approximate_words
from rlnlg.errors import UserError
from rlnlg.metrics.registry import is_english
from rlnlg.rewards import Context, Mix, load_reward
from rlnlg.rewards.constraints import NOTHING, load_constraints
from rlnlg.rewards.language_check import check_language
from rlnlg.terminal import say
from rlnlg.training.experiment import Experiment

MEASURED_ROWS = 500
WORDS_A_TOKEN = 0.75
PASSES = {"mle": 8, "rl": 0.5}
"""The most passes of a stage over the sources."""
WORDS = {"mle": 2_000_000, "rl": 600_000}
"""The most words that a stage reads and writes."""
GPU_PASSES = {"mle": 8, "rl": 4}
GPU_WORDS_FACTOR = 16
GPU_BATCH_FACTOR = {"mle": 2, "rl": 4}
"""A GPU takes about as long over a batch this many times larger."""
LEAST_STEPS = {"mle": 100, "rl": 175}
"""A constraint's weight takes about 100 steps to settle."""
VALIDATIONS = 8
STEP_MULTIPLE = 25
PROBED_ROWS = 16
RATE_TIMES_WIDTH = {"mle": 0.1, "rl": 0.015}
"""A decoder-only model's learning rate, times its width. Its weights are far smaller than those of T5."""
LORA_RATE_FACTOR = 10


def with_data_defaults(experiment: Experiment, context: Context) -> Experiment:
    """The experiment with a default for each of these keys that the user did not give."""
    defaults = {}
    if is_pretrained_generator(experiment.config):
        experiment = _with_device(experiment)
        defaults = _budget(experiment)
    if is_pretrained_generator(experiment.config) and (width := experiment.model.decoder_only_width):
        rate = RATE_TIMES_WIDTH[experiment.stage] / width * (LORA_RATE_FACTOR if experiment.config.lora else 1)
        defaults["lr"] = float(f"{rate:.2g}")
    if not experiment.algorithm.is_policy_gradient:
        defaults["selector"] = False
    experiment = experiment.with_settings(**{key: defaults[key] for key in defaults.keys() - experiment.given_keys})
    if experiment.reward and "keep" not in experiment.given_keys:
        experiment = _with_default_constraints(experiment, experiment.reward, context)
    if "reward" not in experiment.given_keys:
        experiment = _with_judged_reward(experiment, context)
    if experiment.reward and "select" not in experiment.given_keys and _is_judged_by_primary(experiment):
        return experiment.with_settings(select=experiment.config.metrics[0])
    return experiment


def _with_device(experiment: Experiment) -> Experiment:
    if experiment.config.sized_for != "auto":
        return experiment
    import torch

    wait_for = experiment.config.wait_for
    has_gpu = wait_for == "gpus" if wait_for else torch.cuda.is_available()
    return experiment.with_settings(sized_for="gpu" if has_gpu else "cpu")


def _budget(experiment: Experiment) -> dict[str, Any]:
    """A stage's steps and its schedule. None depends on the steps that a user gives, so those can be raised later."""
    config, stage, train = experiment.config, experiment.stage, experiment.splits.train
    passes, words = PASSES[stage], WORDS[stage]
    sizes: dict[str, Any] = {}
    if config.sized_for == "gpu":
        passes, words = GPU_PASSES[stage], words * GPU_WORDS_FACTOR
        batch_size = config.batch_size * (1 if "batch_size" in experiment.given_keys else GPU_BATCH_FACTOR[stage])
        sizes = {"batch_size": batch_size, "batch_tokens": 0}
    outputs = config.samples if stage == "rl" else 1
    words_a_row = fmean(_words(row, outputs, config) for row in evenly_spaced(train, MEASURED_ROWS))
    rows = min(passes * len(train), words / max(words_a_row, 1))
    steps = max(_rounded(rows / sizes.get("batch_size", config.batch_size)), LEAST_STEPS[stage])
    return {**sizes, "steps": steps, "decay_steps": steps, "eval_every": _rounded(steps / VALIDATIONS)}


def _words(row: Example, outputs: int, config: Config) -> float:
    """About how many words the model reads and writes for a row."""
    source = min(approximate_words(row.source), config.max_source_tokens * WORDS_A_TOKEN)
    output = min(approximate_words(_example_output(row)), config.max_output_tokens * WORDS_A_TOKEN)
    return source + outputs * output


def _example_output(row: Example) -> str:
    return row.references[0] if row.references else row.source


def _rounded(steps: float) -> int:
    return max(round(steps / STEP_MULTIPLE), 1) * STEP_MULTIPLE


def _is_judged_by_primary(experiment: Experiment) -> bool:
    """Whether RL aims at the primary metric. A judged reward, or a user's own, asks for something else."""
    config, primary = experiment.config, experiment.metrics[0]
    is_usual = config.reward in (TASKS[config.task].rl["reward"], primary.name)
    is_usual |= config.reward == OVERLAP_ALONE and "reward" not in experiment.given_keys
    return is_usual and primary.higher_is_better is not None


def _with_default_constraints(experiment: Experiment, reward: Mix, context: Context) -> Experiment:
    """Keeps the task's judges, wherever they can read the data."""
    config, train = experiment.config, experiment.splits.train
    keep = config.keep if experiment.algorithm.is_policy_gradient else NOTHING
    is_usual = config.reward == TASKS[config.task].rl["reward"]
    if keep != NOTHING and "omitted" in TASKS[config.task].judges and not is_usual and _pays_for_brevity(reward, train):
        keep = keep.replace("meaning", "faithfulness")
        say(f"the reward pays for much shorter text, so RL keeps {keep}, which allows it to leave things out")
    try:
        constraints = load_constraints(keep, context)
        check_language([constraint.signal for constraint in constraints], train)
        for constraint in constraints:
            constraint.signal.try_out(train[:1])
    except UserError as error:
        say(f"RL cannot keep {keep}: {error}")
        keep, constraints = NOTHING, ()
    return replace(experiment.with_settings(keep=keep), constraints=constraints)


def _with_judged_reward(experiment: Experiment, context: Context) -> Experiment:
    """Also pays for `meaning`, where the task has such a reward and that judge is kept. Both are for English."""
    reward = TASKS[experiment.config.task].judged_reward
    if not reward or not experiment.reward:
        return experiment
    if not is_english(experiment.config.language):
        reward = OVERLAP_ALONE  # coverage would pay for leaving a name untranslated or uninflected
    elif "meaning" not in (constraint.name for constraint in experiment.constraints):
        say(f"RL does not keep meaning, so its reward is {experiment.config.reward} and not {reward}")
        return experiment
    return replace(experiment.with_settings(reward=reward), reward=load_reward(reward, context))


def _pays_for_brevity(reward: Mix, train: Sequence[Example]) -> bool:
    """Whether the reward prefers the first half of an output to the whole of it."""
    if any(term.needs_ids for _, term in reward.terms):
        return False
    rows = evenly_spaced(train, PROBED_ROWS)
    wholes = [_example_output(row).split() for row in rows]
    halves = [words[: (len(words) + 1) // 2] for words in wholes]
    whole, half = (reward([" ".join(words) for words in texts], rows).total.mean() for texts in (wholes, halves))
    return bool(half > whole)
