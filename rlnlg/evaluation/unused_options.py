"""Refusing a decoding option that none of the systems would use."""

from collections.abc import Sequence

from rlnlg.config import Config, Drawing, Generation, Layer, Scope
from rlnlg.config.usage import KeyUsage, objection
from rlnlg.errors import UserError
from rlnlg.evaluation.systems import SAMPLING_KEYS, System, shared_settings
from rlnlg.models.location import ModelLocation


def refuse_unused_options(systems: Sequence[System], options: Layer) -> None:
    """Raises unless each option has an effect on one of the systems."""
    if (sampling := options.keys() & Drawing.model_fields.keys()) and not any(system.model for system in systems):
        raise UserError(f"{min(sampling)}: it sets how a model samples, and no system here is a model")
    given = {*options, *(key for system in systems for key in system.options)}
    if "seed" in given and not given & SAMPLING_KEYS:
        raise UserError("seed: only sampling uses it; give --samples")
    _refuse_unused(systems, options)
    for system in systems:
        if system.options:
            _refuse_unused([system], {**options, **system.options}, system.options)


def _refuse_unused(systems: Sequence[System], options: Layer, keys: Layer | None = None) -> None:
    settings = shared_settings(systems, options)
    extracts = settings.task == "extract" or any(map(_extracts, systems))
    if not extracts and (limits := options.keys() & {"sentences", "words"}):
        raise UserError(f"{min(limits)}: it limits an extract, and no system here is an extractor or the oracle")
    configs = [_as_config(system.model, settings) for system in systems if system.model]
    usages = list(map(KeyUsage, configs or [Config.model_construct(**dict(settings))]))
    for key in (key for key in keys or options if key not in Drawing.model_fields):
        if key in Config.keys_in(Scope.NEEDS_MODEL) and not configs:
            raise UserError(f"{key}: it sets how a model decodes, and no system here is a model")
        if reason := objection(key, usages):
            raise UserError(f"{key}: {reason}")


def _extracts(system: System) -> bool:
    return system.model.is_ranker if system.model else isinstance(system.spec, str) and system.spec == "oracle"


def _as_config(model: ModelLocation, settings: Generation) -> Config:
    task = "extract" if model.is_ranker else "text-to-text"  # the rules ask only whether it extracts
    return Config.model_construct(**{**dict(settings), **model.parts, "task": task})
