"""Turning the user's settings into experiments. Every mistake that can be found before a model loads is found here."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rlnlg.agents.algorithms import Algorithm
from rlnlg.agents.loading import agent_name, load_algorithm
from rlnlg.cluster.workers import uses_ray
from rlnlg.config import DATA_KEYS, Columns, Config, Layer, Placement, Scope, Stage, columns_for, merged, parts, resolve
from rlnlg.config.layers import split_stage
from rlnlg.config.migration import lists_every_key
from rlnlg.data.facts import facts_of
from rlnlg.data.prompt_fields import check_fields
from rlnlg.data.readers import describe
from rlnlg.data.splits import Splits, evenly_spaced, load_splits
from rlnlg.data.tasks import task_rows
from rlnlg.errors import UserError
from rlnlg.evaluation.reward_metrics import Scorer, load_metrics
from rlnlg.models.location import ModelLocation, find_referrer
from rlnlg.redaction import redact
from rlnlg.rewards import Context, Mix, load_reward, name_of
from rlnlg.rewards.builtin import Loaded
from rlnlg.rewards.constraints import constraint_names, load_constraints
from rlnlg.rewards.language_check import check_language, check_word_vocabulary
from rlnlg.runtime.devices import keeping_to_cpu
from rlnlg.training.data_defaults import with_data_defaults
from rlnlg.training.experiment import Experiment, selection_metric
from rlnlg.training.watching import check_trackers

TRIAL_ROWS = 3
"""Rows of each split on which a reward or a parser is tried."""


@dataclass
class SharedInputs:
    """The data and the rewards' models, so that the stages of a run or a sweep hold one copy of each."""

    splits: dict[Any, Splits] = field(default_factory=dict)
    reward_models: dict[Any, Loaded] = field(default_factory=dict)


def named_stage(layers: Sequence[Layer]) -> Stage | None:
    """The stage of the agent that the settings name, if they name one."""
    agent = merged(layers).get("agent")
    return None if agent is None else load_algorithm(agent).built.algorithm.stage


def prepare(
    layers: Sequence[Layer], stages: Sequence[Stage], need_test: bool = False, shared: SharedInputs | None = None
) -> list[Experiment]:
    """An experiment for each stage. They share their data, and each starts from the config's model."""
    with keeping_to_cpu(uses_ray(resolve(Placement, layers))):  # rewards are only tried here, and load again there
        return _prepare(layers, stages, need_test, shared or SharedInputs())


def _prepare(
    layers: Sequence[Layer], stages: Sequence[Stage], need_test: bool, shared: SharedInputs
) -> list[Experiment]:
    given = merged(layers)
    agent = load_algorithm(given["agent"]) if "agent" in given else None
    if agent:
        layers = [agent.built.algorithm.implied_settings, *layers]
    model, configs = _model_and_configs([*layers, object_names(given)], stages)
    _check_model(configs[-1], model, given)
    check_trackers(configs[0].report_to)

    columns = columns_for(layers, configs[0])
    data_key = (*(_identity(given.get(key)) for key in DATA_KEYS), columns)
    reward_models = shared.reward_models.setdefault((data_key, configs[0].language), Loaded())
    context = Context(configs[0], lambda: splits.train, reward_models)  # the splits are read further down
    agents = [
        agent if agent and stage == "rl" else load_algorithm(config.agent)
        for stage, config in zip(stages, configs, strict=True)
    ]
    algorithms = [loaded.built.algorithm for loaded in agents]
    for algorithm, config in zip(algorithms, configs, strict=True):
        algorithm.check(config)
        if config.shard and algorithm.masked:
            raise UserError(f"shard: {config.agent} samples with two whole models at once; use ppo, or --lora")
    rewards = [
        load_reward(given.get("reward", config.reward), context) if config.reward else None for config in configs
    ]
    for config, reward in zip(configs, rewards, strict=True):
        if config.intermediate and reward and any(getattr(term, "is_grouped", False) for _, term in reward.terms):
            raise UserError("intermediate: a reward that ranks a group of samples cannot pay for part of one")
    constraints = load_constraints(given.get("keep", ()), context) if "rl" in stages else ()
    metrics = [_validation_metrics(config, context) for config in configs]

    required = {"validation"} if any(config.eval_every for config in configs) else set()
    required |= {"test"} if need_test else set()
    need_references = any(map(_needs_references, configs, algorithms, rewards, metrics, strict=True))
    need_references |= any(constraint.signal.needs_references for constraint in constraints)
    splits_key = (data_key, configs[0].task, need_references, frozenset(required))
    if splits_key not in shared.splits:
        shared.splits[splits_key] = _read_splits(given, configs[0].task, need_references, required, columns)
    splits: Splits = shared.splits[splits_key]

    given_keys = [frozenset(name for of, name in map(split_stage, given) if of in (None, stage)) for stage in stages]
    experiments = [
        Experiment(config, model, splits, loaded, reward, scorers, constraints if reward else (), given_keys=keys)
        for config, loaded, reward, scorers, keys in zip(configs, agents, rewards, metrics, given_keys, strict=True)
    ]
    _check_data(experiments)
    return [_without_unscorable_metrics(with_data_defaults(experiment, context)) for experiment in experiments]


def object_names(given: Layer) -> Layer:
    """Names for the rows, rewards and agents that were given as Python objects. A config holds only these."""
    namers: dict[str, Any] = {
        **dict.fromkeys(DATA_KEYS, describe),
        "reward": name_of,
        "agent": agent_name,
        "keep": constraint_names,
    }
    return {key: name(given[key]) for key, name in namers.items() if key in given}


def _identity(data: Any) -> Any:
    return data if isinstance(data, str) else id(data)


def _model_and_configs(layers: Sequence[Layer], stages: Sequence[Stage]) -> tuple[ModelLocation, list[Config]]:
    """The model and each stage's config. A checkpoint's saved settings are defaults for the user's."""
    choosing = {key: value for key, value in merged(layers).items() if key in ("data", "task", "model")}
    model = ModelLocation.find(resolve(Config, [choosing], stages[0]).model)
    architecture = _architecture(model)
    if model.is_ranker:  # a file that lists every key has the defaults for an extractor's shape, and not its real one
        layers = [{**layer, **architecture} if lists_every_key(layer) else layer for layer in layers]
    configs = [resolve(Config, [architecture, *layers], stage, model.remembered) for stage in stages]
    return model, configs if "prompt" in merged(layers) else list(map(model.with_default_prompt, configs))


def _architecture(model: ModelLocation) -> Layer:
    """The keys that fixed a checkpoint's architecture: its parts, or an extractor's shape."""
    if not (model.checkpoint and model.is_ranker):
        return model.parts
    saved = json.loads(model.checkpoint.store.read("config.json") or "{}")
    return {key: saved[key] for key in Config.keys_in(Scope.EXTRACTOR_SHAPE) if key in saved}


def _check_model(config: Config, model: ModelLocation, given: Layer) -> None:
    architecture = parts.Parts(**model.parts).model_dump() if model.parts else _architecture(model)
    for key, value in architecture.items():
        if key not in Config.keys_in(Scope.ADJUSTABLE) and getattr(config, key) != value:
            raise UserError(f"{key}: {config.model} was built with {value!r}, which cannot change")
    has_parts = model.parts or model.place in parts.ARCHITECTURES
    unused = given.keys() & set(parts.PARTS_ONLY_KEYS)
    if unused and not has_parts:
        names = ", ".join(parts.ARCHITECTURES)
        raise UserError(f"{min(unused)}: only a model built from parts has this key; --model can be {names}")
    if config.compile and model.decoder_only_width:
        raise UserError("compile: a decoder-only model has no compiled decoding step")
    if model.is_ranker and config.task != "extract":
        raise UserError(f"task: {config.model} is an extractor, so its task is extract")


def _validation_metrics(config: Config, context: Context) -> list[Scorer]:
    names = [name for name in (*config.metrics, selection_metric(config)) if name != "reward"]
    return load_metrics(names, context, "training")


def _needs_references(config: Config, algorithm: Algorithm, reward: Mix | None, metrics: Sequence[Scorer]) -> bool:
    selected = [metric for metric in metrics if metric.name == redact(selection_metric(config))]
    if any(metric.higher_is_better is None for metric in selected):
        raise UserError(f"select: {selected[0].name} only describes outputs, so it cannot pick the best checkpoint")
    if algorithm.has_cross_entropy(config) or (reward and reward.needs_references):
        return True
    return any(metric.needs_references for metric in selected)


def _read_splits(given: Layer, task: str, need_references: bool, required: set[str], columns: Columns) -> Splits:
    read = load_splits(
        given["data"],
        given.get("validation"),
        given.get("test"),
        need_references=need_references,
        required=required,
        columns=columns,
    )
    train, validation, test = (task_rows(rows, task) for rows in (read.train, read.validation, read.test))
    return Splits(train, validation, test, read.carved)


def _check_data(experiments: Sequence[Experiment]) -> None:
    """Tries the data with the rewards, the metrics and whatever the model needs from it."""
    first = experiments[0]
    config, splits = first.config, first.splits
    rewards = [experiment.reward for experiment in experiments if experiment.reward]
    rewards += [constraint.signal for experiment in experiments for constraint in experiment.constraints]
    metrics = [metric for experiment in experiments for metric in experiment.metrics]
    for rows in (splits.train, splits.validation, splits.test):
        check_fields(rows, config)
    check_language([*rewards, *metrics], splits.train)
    if first.model.is_architecture and config.encoder and config.vocabulary == "word":
        check_word_vocabulary(splits.train)
    if config.referrer:
        find_referrer(config.referrer)
    train, validation, test = (
        evenly_spaced(rows, TRIAL_ROWS) for rows in (splits.train, splits.validation, splits.test)
    )
    if config.facts != "none" and not config.mention:
        facts_of([*train, *validation, *test])
    for reward in rewards:
        for rows in filter(None, (train, validation)):
            reward.try_out(rows)


def _without_unscorable_metrics(experiment: Experiment) -> Experiment:
    if all(example.references for example in (*experiment.splits.validation, *experiment.splits.test)):
        return experiment
    return replace(experiment, metrics=[metric for metric in experiment.metrics if not metric.needs_references])
