"""Merging defaults, YAML files and flags into a typed config."""

import difflib
import os
import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from rlnlg.config import parts
from rlnlg.config.defaults import OFF_WHEN_GIVEN, STAGES, Stage, task_defaults
from rlnlg.config.keys import Keys, Scope, split_on_commas
from rlnlg.config.migration import lists_every_key, upgraded_file
from rlnlg.config.schema import RL_KEYS, STAGE_KEYS, Config
from rlnlg.config.usage import KeyUsage
from rlnlg.config.yaml_file import TextLoader, read_yaml
from rlnlg.errors import UserError

Layer = Mapping[str, Any]

EMPTY_VALUES = {"prompt": '""', "delexicalise": "[]"}
"""Keys for which a blank could mean either the default or nothing, and how to write nothing."""


class FileLayer(dict[str, Any]):
    """The keys of a YAML file. One with no value takes its default, whatever earlier files gave it."""

    def __init__(self, path: Path) -> None:
        written = _flatten(read_yaml(path), f"{path}: ")
        settings = _with_values(written)
        super().__init__(_with_values(upgraded_file(settings)) if lists_every_key(settings) else settings)
        self.path, self.unset = path, written.keys() - settings.keys()
        for key in self.unset & EMPTY_VALUES.keys():
            raise UserError(f"{path}: {key} has no value; write {EMPTY_VALUES[key]} for none, or remove the line")


def read_layers(files: Iterable[str | os.PathLike[str]], options: Layer) -> list[Layer]:
    """A layer for each file and a last one for the options, with their keys checked."""
    layers: list[FileLayer] = []
    for layer in (FileLayer(Path(file)) for file in files):
        for earlier, key in product(layers, layer.unset):
            earlier.pop(key, None)
        layers.append(layer)
    return [*layers, _with_values(_flatten(options, ""))]


def merged(layers: Sequence[Layer]) -> Layer:
    """What the user gave, before any default."""
    return {key: value for layer in layers for key, value in layer.items()}


def split_stage(key: str) -> tuple[Stage | None, str]:
    """The stage that a key such as `rl_lr` is for, and the key without it."""
    for stage in STAGES:
        if key.startswith(f"{stage}_") and (name := key.removeprefix(f"{stage}_")) in STAGE_KEYS:
            return stage, name
    return None, key


def read_list(text: str) -> list[Any]:
    """Values between commas, or a YAML list where a value itself holds one."""
    if not text.lstrip().startswith("["):
        return split_on_commas(text)
    try:
        return list(yaml.load(text, TextLoader))
    except yaml.YAMLError:
        raise UserError(f"cannot read {text} as a list") from None


def _flatten(layer: Layer, origin: str) -> Layer:
    """Spells each key one way, with its section as a prefix."""
    flat: dict[str, Any] = {}
    for written, value in _entries(layer, origin):
        if (key := written.replace("-", "_")) in flat:
            raise UserError(f"{origin}{key} is set twice")
        flat[key] = value
    flat |= {key: flat.pop(f"rl_{key}") for key in RL_KEYS if f"rl_{key}" in flat}
    known = [*Config.model_fields, *(f"{stage}_{key}" for stage in STAGES for key in STAGE_KEYS)]
    for key in (key for key in flat if key not in known):
        stage, _, name = key.partition("_")
        if stage in STAGES and name in Config.model_fields:
            raise UserError(f"{origin}{key}: {name} cannot be set for this stage alone; give it as {name}")
        close = difflib.get_close_matches(key, known, n=1)
        raise UserError(f"{origin}unknown key {key}" + (f"; did you mean {close[0]}?" if close else ""))
    return flat


def _entries(layer: Layer, origin: str) -> Iterator[tuple[str, Any]]:
    for key, value in layer.items():
        if key not in STAGES:
            yield str(key), value
        elif isinstance(value, Mapping):
            yield from ((f"{key}_{inner}", setting) for inner, setting in value.items())
        else:
            raise UserError(f"{origin}{key} is a section, so it needs lines of `key: value` indented under it")


def _with_values(layer: Layer) -> dict[str, Any]:
    given = {key: value for key, value in layer.items() if value is not None}
    return {key: os.fspath(value) if isinstance(value, os.PathLike) else value for key, value in given.items()}


def resolve[Schema: Keys](
    schema: type[Schema], layers: Sequence[Layer], stage: Stage | None = None, remembered: Layer | None = None
) -> Schema:
    """The settings for one stage. Later layers win, over what a checkpoint remembers, over the task's defaults."""
    given: dict[str, Any] = {}
    for layer in layers:
        given |= {key: value for key, value in layer.items() if key in schema.model_fields}
        given |= {key: layer[f"{stage}_{key}"] for key in STAGE_KEYS if f"{stage}_{key}" in layer}
    if stage == "mle":
        given = {key: value for key, value in given.items() if key not in RL_KEYS}
    given = {key: off for key, (other, off) in OFF_WHEN_GIVEN.items() if other in given} | given
    if remembered and given.get("task", remembered["task"]) == remembered["task"]:
        given = {**remembered, **given}
    model = str(given.get("model"))
    architecture = parts.ARCHITECTURES.get(model, {})
    if implied_task := "extract" if model == "refresh" else architecture.get("task"):
        given.setdefault("task", implied_task)
    defaults = task_defaults(str(given.get("task")), stage, from_parts=bool(architecture) or "encoder" in given)
    settings = {**defaults, **architecture, **given}
    if settings.get("encoder") and settings.get("precision") == "auto":
        settings["precision"] = "fp32"  # a model built from parts keeps its weights in the precision it trains in
    try:
        return schema.model_validate({key: settings[key] for key in schema.model_fields if key in settings})
    except ValidationError as error:
        raise UserError(_explain(error.errors()[0])) from None


def _explain(problem: Mapping[str, Any]) -> str:
    message = re.sub(r"^(Value error, |Input )", "", problem["msg"])
    if not problem["loc"]:
        return message
    key = problem["loc"][0]
    if problem["type"] == "missing":
        return f"{key} is required: give --{key}"
    return f"{key}: {message} (got {reprlib.repr(problem['input'])})"


def to_yaml(*stages: KeyUsage) -> bytes:
    """A config file that repeats one stage, or an MLE and an RL stage."""
    return yaml.safe_dump(settings_in_force(*stages), sort_keys=False, allow_unicode=True).encode()


def settings_in_force(*stages: KeyUsage) -> dict[str, Any]:
    """Every key that the stages use."""
    used = [stage.used_settings() for stage in stages]
    settings = {key: value for key, value in used[0].items() if key not in Config.keys_in(Scope.RUN_ONLY)}
    if len(stages) > 1:
        shared = merged(used)
        settings = {key: shared[key] for key in Config.model_fields if key in shared and key not in STAGE_KEYS}
        for name, of_stage in zip(STAGES, used, strict=True):
            settings[name] = {key: of_stage[key] for key in ("steps", *STAGE_KEYS) if key in of_stage}
    return settings
