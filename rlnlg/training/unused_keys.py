"""Refusing a key that was given for training and would be ignored."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from rlnlg.agents.loading import load_algorithm
from rlnlg.config import DATA_KEYS, Config, Layer, Scope, Stage, merged, resolve
from rlnlg.config.keys import Off
from rlnlg.config.layers import FileLayer, split_stage
from rlnlg.config.migration import lists_every_key
from rlnlg.config.schema import RL_KEYS
from rlnlg.config.usage import NO_RL, KeyUsage, objection
from rlnlg.errors import UserError
from rlnlg.training.experiment import Experiment


def refuse_unused_keys(layers: Sequence[Layer], experiments: Sequence[Experiment], is_run: bool = False) -> None:
    """Raises unless each key has an effect on one of the experiments: the stages of a run, or of a sweep's trials.

    A file may describe a whole run of which only a stage is trained, and later layers may change its agent or model.
    So a file's key also passes if the run that the files up to it describe would use it.
    """
    trained = [experiment.key_usage for experiment in experiments]
    for index, layer in enumerate(layers):
        stages, origin = trained, ""
        if isinstance(layer, FileLayer):
            if lists_every_key(layer):
                continue
            stages, origin = [*_described_stages(layers[: index + 1], experiments), *trained], f"{layer.path}: "
        for key in layer:
            is_for_run = key in Config.keys_in(Scope.RUN_ONLY) and getattr(experiments[0].config, key)
            if is_for_run and not (is_run or isinstance(layer, FileLayer)):
                raise UserError(f"{key}: only `rlnlg run` uses it")
            if reason := _objection(key, layer, stages):
                raise UserError(f"{origin}{key}: {reason}")


def _objection(key: str, layer: Layer, stages: Sequence[KeyUsage]) -> str | None:
    stage, name = split_stage(key)
    if stage is None and key in RL_KEYS and key != "agent" and all(usage.algorithm.stage != "rl" for usage in stages):
        return None if Off(layer[key]) in Config.marks(key, Off) else NO_RL  # an MLE stage's config lacks the value
    if stage is None:
        return objection(key, stages)
    if named := [usage for usage in stages if usage.algorithm.stage == stage]:
        return objection(name, named)
    if isinstance(layer, FileLayer) or (name, str(layer[key])) == ("steps", "0"):
        return None
    return f"there is no {stage.upper()} stage to use it"


def _described_stages(files: Sequence[Layer], experiments: Sequence[Experiment]) -> Iterator[KeyUsage]:
    """The stages of the run that these files would give if no later layer changed it."""
    model = experiments[0].model
    names_rl = any(key in ("agent", "reward") or key.startswith("rl_") for key in merged(files))
    has_rl = names_rl or any(experiment.stage == "rl" for experiment in experiments)
    stages: list[Stage] = ["mle", "rl"] if has_rl else ["mle"]
    loaded = {experiment.config.agent: experiment.agent for experiment in experiments}
    for stage in stages:
        with suppress(UserError):  # the files may be valid only with the later layers
            config = resolve(Config, [model.parts, *files, dict.fromkeys(DATA_KEYS, "")], stage, model.remembered)
            agent = loaded.get(config.agent) or load_algorithm(config.agent)
            yield KeyUsage(config, agent.built.algorithm.configured(config))
