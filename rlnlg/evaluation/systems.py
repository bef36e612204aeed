"""The systems to evaluate, and collecting their outputs: models, files, baselines, lists and functions."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any

from rlnlg.cluster.workers import HERE, Workers
from rlnlg.config import Drawing, Generation, Layer, Scope, resolve
from rlnlg.data.columns import normalised_name
from rlnlg.data.completion import Completion
from rlnlg.data.example import Example
from rlnlg.data.outputs import read_outputs
from rlnlg.data.prompt_fields import check_fields, column_text
from rlnlg.errors import UserError
from rlnlg.evaluation.baselines import BASELINES
from rlnlg.evaluation.output_cache import cached_outputs
from rlnlg.evaluation.picking import Picker
from rlnlg.evaluation.shared_settings import shared_memory
from rlnlg.models.candidates import sample_outputs
from rlnlg.models.generation import decode
from rlnlg.models.in_memory import is_loaded_model, saved_copy
from rlnlg.models.location import ModelLocation, find_referrer
from rlnlg.redaction import redact
from rlnlg.rewards import Context
from rlnlg.rewards.syntax import read_options
from rlnlg.runtime.group import Group
from rlnlg.storage.places import fetched, is_file
from rlnlg.terminal import say

SystemSpec = str | os.PathLike[str] | Iterable[str] | Callable[[list[str]], Iterable[str]]
"""A name or a path, a list of outputs, a function from sources to outputs, or a loaded model."""
COLUMN = "column:"
"""What opens the name of a system whose outputs are a column of the data."""
SAMPLING_KEYS = {"samples", "temperature", "pick"}
"""The keys that each ask for sampling."""
OWN_KEYS = (*Drawing.model_fields, *Generation.keys_in(Scope.DECODING | Scope.NEEDS_MODEL))
"""The keys that one model of a comparison can have for itself."""


def split_options(spec: Any) -> tuple[Any, str]:
    """Splits `MODEL(key=value)` at its bracket, unless a file has that whole name."""
    match = isinstance(spec, str) and re.fullmatch(r"(.+?)(\(\s*\w+\s*=.*\))", spec, re.DOTALL)
    return (match[1], match[2]) if match and not os.path.exists(spec) else (spec, "")  # noqa: PTH110


class System:
    """Something to evaluate: a model, a file of outputs, a baseline's name, a list of outputs or a function."""

    def __init__(self, spec: SystemSpec, name: str | None = None, settings: Generation | None = None) -> None:
        """With `settings`, a model is decoded by them, whatever the options and its checkpoint say."""
        self.settings = settings
        self.drawing: Drawing | None = None
        self.picker: Picker | None = None
        spec, written = split_options(spec)
        self.options: Layer = dict(read_options(written[1:-1].strip(), str(spec))) if written else {}
        if written:
            name = name or redact(f"{spec}{written}")
        if is_loaded_model(spec):
            name = name or "model"
            spec = saved_copy(spec)
        elif isinstance(spec, Iterable) and not (isinstance(spec, str) or callable(spec)):
            spec = list(spec)
        self.spec: Any = os.fspath(spec) if isinstance(spec, os.PathLike) else spec
        self.name: str = name or (self.spec if isinstance(self.spec, str) else getattr(spec, "__name__", "outputs"))
        is_model = isinstance(self.spec, str) and self.spec not in BASELINES and not is_file(self.spec)
        self.column = str(self.spec).removeprefix(COLUMN) if is_model and str(self.spec).startswith(COLUMN) else None
        is_model = is_model and self.column is None
        self.model = ModelLocation.find(str(self.spec)) if is_model else None
        if unknown := self.options.keys() - set(OWN_KEYS if is_model else ()):
            raise UserError(f"{self.name}: {min(unknown)} is not a key of how a model is prompted or decoded")

    @property
    def needs_sources(self) -> bool:
        """Whether its outputs are made from the data, and not already written."""
        is_baseline = isinstance(self.spec, str) and self.spec in BASELINES
        return bool(self.model or self.column or is_baseline or callable(self.spec))

    def plan_sampling(self, options: Layer, context: Context, examples: Sequence[Example]) -> None:
        """Makes a model sample, if these options or its own ask for that."""
        given = {**options, **self.options}
        if not (self.model and (asked := given.keys() & SAMPLING_KEYS)):
            return
        if searching := given.keys() & {"beams", "length_penalty", "block_trigrams", "overgenerate"}:
            raise UserError(f"{min(searching)}: {self.name} samples, and so does not search")
        if any(given.get(key, self.model.remembered.get(key)) for key in ("plan", "referrer")):
            raise UserError(f"{min(asked)}: {self.name} writes in several stages, so it cannot sample whole outputs")
        self.drawing = resolve(Drawing, [given])
        if self.drawing.pick is not None:
            self.picker = Picker(self.drawing.pick, context)
            self.picker.check(examples)

    def outputs(
        self, examples: Sequence[Example], settings: Generation, data_name: str, workers: Workers
    ) -> Sequence[str]:
        """The system's output for each example: decoded, read or computed, as its kind needs."""
        if self.drawing and self.picker:
            return self.picker(self.samples(examples, settings, workers), examples)
        if self.drawing and self.drawing.count > 1:
            raise UserError(f"samples: {self.name} needs one output for each source; give --pick, or --samples 1")
        if self.model:
            return [group[0] for group in self.samples(examples, settings, workers)]
        if self.column is not None:
            return _column_outputs(self.column, examples)
        if isinstance(self.spec, str):
            if self.spec in BASELINES:
                return BASELINES[self.spec](examples, settings)
            return read_outputs(fetched(self.spec), examples, data_name)
        outputs = list(self.spec([example.source for example in examples]) if callable(self.spec) else self.spec)
        if len(outputs) != len(examples) or not all(isinstance(output, str) for output in outputs):
            raise UserError(f"{self.name} must give a string for each of the {len(examples)} examples of {data_name}")
        return outputs

    def samples(
        self, examples: Sequence[Example], settings: Generation, workers: Workers
    ) -> list[Sequence[Completion]]:
        """A model's outputs for each example, written on the workers: its samples, or else the one that it decodes.

        A generator's come from the cache if they are there.
        """
        model, settings = self.model, self.settings or settings
        assert model
        model.check(settings)
        check_fields(examples, settings)
        models = [model, find_referrer(settings.referrer)] if settings.referrer else [model]

        def write() -> Sequence[Completion]:
            groups = workers.call(partial(_decode_shares, model, settings, self._unpicked, examples, self.name))
            return list(chain.from_iterable(groups))

        outputs = write() if model.is_ranker else cached_outputs(models, examples, settings, write, self.drawing)
        count = len(outputs) // len(examples)
        report_unread(self.name, outputs[::count], settings)
        return [outputs[start : start + count] for start in range(0, len(outputs), count)]

    @property
    def _unpicked(self) -> Drawing | None:
        """The sampling without its reward, which the workers do not need."""
        return self.drawing and self.drawing.model_copy(update={"samples": self.drawing.count, "pick": None})


def _column_outputs(name: str, examples: Sequence[Example]) -> list[str]:
    outputs = [column_text(example, name, f"{COLUMN}{name}") for example in examples]
    is_taken = all(normalised_name(name) in map(normalised_name, example.taken) for example in examples)
    if is_taken and all(output in example.references for output, example in zip(outputs, examples, strict=True)):
        raise UserError(f"{COLUMN}{name} holds the references; choose other ones with --reference-column")
    return outputs


def shared_settings(systems: Sequence[System], options: Layer) -> Generation:
    """The settings that every system is scored by: the options, over what the checkpoints among them agree on."""
    remembered = [system.model.remembered for system in systems if system.model and system.model.checkpoint]
    return resolve(Generation, [options], remembered=shared_memory(remembered, options))


def collect_outputs(
    systems: Sequence[System], examples: Sequence[Example], options: Layer, data_name: str, workers: Workers = HERE
) -> list[Sequence[str]]:
    """Each system's outputs. Files are checked before any model loads."""
    settings = [own_settings(system, systems, options) for system in systems]
    models_last = sorted(range(len(systems)), key=lambda index: systems[index].model is not None)
    outputs = {index: systems[index].outputs(examples, settings[index], data_name, workers) for index in models_last}
    _report_unlike_decoding(
        [settings[index] for index, system in enumerate(systems) if system.model and not system.options]
    )
    return [outputs[index] for index in range(len(systems))]


def own_settings(system: System, systems: Sequence[System], options: Layer) -> Generation:
    """A checkpoint is decoded as it would be alone, and any other system by the shared settings."""
    given = {**options, **system.options}
    if settings := system.settings or _checkpoint_settings(system.model, given):
        return settings
    shared = shared_settings(systems, given)
    return shared if system.model is None or "prompt" in given else system.model.with_default_prompt(shared)


def _checkpoint_settings(model: ModelLocation | None, options: Layer) -> Generation | None:
    """The settings to decode a checkpoint by: the options, over what it remembers. Other systems have none.

    Under another task it still reads its sources as it was trained to.
    """
    if not (model and model.checkpoint):
        return None
    if model.is_ranker != (options.get("task") == "extract"):
        options = {key: value for key, value in options.items() if key != "task"}
    trained = resolve(Generation, [], remembered=model.remembered)
    kept = {key: getattr(trained, key) for key in Generation.keys_in(Scope.INPUT_FORMAT) if key not in options}
    return resolve(Generation, [options], remembered=model.decoding_defaults(options)).model_copy(update=kept)


def _report_unlike_decoding(all_settings: Sequence[Generation]) -> None:
    """Says where generators, or extractors, differ in more than their weights."""
    for is_extractor in (False, True):
        group = [settings for settings in all_settings if (settings.task == "extract") == is_extractor]
        for key in Generation.keys_in(Scope.DECODING):
            values = dict.fromkeys(str(getattr(settings, key)) for settings in group)
            if len(values) > 1:
                say(f"each model has its own {key} ({', '.join(values)}); --{key.replace('_', '-')} sets one for all")


def _decode_shares(
    model: ModelLocation,
    settings: Generation,
    drawing: Drawing | None,
    examples: Sequence[Example],
    name: str,
    group: Group,
) -> list[list[Completion]]:
    """Runs on each worker, which loads the model and decodes its share of the examples."""
    from rlnlg.models.factory import load_policy  # it imports torch, which scoring files must not

    def decode_share(share: Sequence[Example]) -> list[list[Completion]]:
        policy = load_policy(model, settings)
        say(f"decoding {len(examples)} examples with {name}")
        if drawing:
            return sample_outputs(policy, share, drawing, settings)
        return [[output] for output in decode(policy, share)]

    return group.map(decode_share, examples)


def unread(output: str) -> dict[str, int]:
    """The fields of an output's row that say how much of its source the model could not read, if any."""
    if not isinstance(output, Completion):
        return {}
    fields = {"source_cut": output.source_cut, "lost_characters": output.lost_characters}
    return {name: value for name, value in fields.items() if value}


def report_unread(name: str, outputs: Sequence[Completion], settings: Generation) -> None:
    """Says how much of the sources a model could not read."""
    if cut := sum(output.source_cut for output in outputs):
        say(f"{name}: {cut} of {len(outputs)} sources are cut to max_source_tokens ({settings.max_source_tokens})")
    if lost := [output.lost_characters for output in outputs if output.lost_characters]:
        count = f"{sum(lost)} characters in {len(lost)} of {len(outputs)} sources"
        say(f"{name}: {count} are lost, as the model has no token for them")
