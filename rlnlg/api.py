"""The public functions. Each command calls the one of its name, and takes the same options."""

import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from importlib.resources import as_file, files
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from rlnlg.agents.algorithms import ALGORITHMS
from rlnlg.agents.algorithms import Algorithm as Algorithm
from rlnlg.agents.loading import load_algorithm
from rlnlg.cluster.bundle import Bundle
from rlnlg.cluster.torchrun import on_first_process
from rlnlg.cluster.workers import Workers
from rlnlg.config import (
    Columns,
    Config,
    Drawing,
    Generation,
    Layer,
    Placement,
    Scope,
    columns_for,
    merged,
    read_layers,
    resolve,
    search,
)
from rlnlg.config.layers import settings_in_force
from rlnlg.data.completion import Completion
from rlnlg.data.example import Example
from rlnlg.data.formats import is_plain_text
from rlnlg.data.lines import read_lines
from rlnlg.data.output_files import (
    LANGUAGE_MODEL,
    REPORT,
    SCORES,
    SIDE_BY_SIDE,
    TABLE,
    check_outputs,
    system_outputs,
    write_output,
)
from rlnlg.data.outputs import is_json, write_outputs
from rlnlg.data.prompt_fields import check_fields
from rlnlg.data.readers import Data, describe, read_examples, say_columns
from rlnlg.data.references import with_references
from rlnlg.data.splits import evenly_spaced, read_split, rows_to_train_on, training_rows
from rlnlg.data.tasks import task_rows
from rlnlg.errors import UserError
from rlnlg.evaluation.comparison import Findings, compare_measured
from rlnlg.evaluation.entries import Entry, all_runs, read_entries, with_outputs
from rlnlg.evaluation.export import Export, export_model
from rlnlg.evaluation.measurements import measure
from rlnlg.evaluation.notebook import displayed
from rlnlg.evaluation.report import render_html
from rlnlg.evaluation.results import Comparison, Evaluation, evaluate_measured
from rlnlg.evaluation.reward_metrics import (
    DefaultJudges,
    Scorer,
    default_judges,
    judge_every_row,
    load_metrics,
    without_sources,
)
from rlnlg.evaluation.subsets import groups_of, held_out_rows
from rlnlg.evaluation.systems import (
    System,
    SystemSpec,
    collect_outputs,
    own_settings,
    report_unread,
    shared_settings,
    unread,
)
from rlnlg.evaluation.tables import FORMATS, outputs_csv, row_scores_jsonl
from rlnlg.evaluation.unused_options import refuse_unused_options
from rlnlg.models.candidates import sample_outputs
from rlnlg.models.generation import decode
from rlnlg.models.in_memory import is_loaded_model, saved_copy
from rlnlg.models.structured.planner import Planner
from rlnlg.models.structured.plans import written
from rlnlg.rewards import Context, Mix, RewardSpec, load_reward
from rlnlg.rewards.fluency import USUAL_ORDER, model_text, write_arpa
from rlnlg.rewards.language_check import check_language
from rlnlg.rewards.reward_check import RewardCheck, check
from rlnlg.storage import Place, Store, is_address, open_store
from rlnlg.storage.places import fetched
from rlnlg.terminal import say
from rlnlg.training.experiment import Experiment
from rlnlg.training.pipeline import checked_run, run_pipeline
from rlnlg.training.preparation import named_stage, object_names, prepare
from rlnlg.training.stage import train_stage
from rlnlg.training.sweep import Sweep, run_sweep
from rlnlg.training.unused_keys import refuse_unused_keys
from rlnlg.training.watching import Callback

if TYPE_CHECKING:
    from rlnlg.cluster.submission import Job
    from rlnlg.training.dry_run import Plan

CHECKED_ROWS = 32


@on_first_process
def demo(out: Place = "runs/demo") -> Comparison:
    """MLE, RL and their comparison, with Flan-T5-small on the packaged, model-written simplification set."""
    with as_file(files("rlnlg.data") / "demo") as folder:
        return run(folder / "demo.yaml", data=folder, out=out)


@on_first_process
def run(
    *configs: Place, out: Place | None = None, dry_run: bool = False, callbacks: Sequence[Callback] = (), **options: Any
) -> Any:
    """Trains by MLE, then by RL, and returns their comparison on the test split. Calling it again resumes it.

    With `dry_run`, it writes nothing and returns a plan. Each callback gets every row of a stage's log, and may
    return True to end that stage.
    """
    layers = _training_layers(configs, options)
    if dry_run:
        mle, rl, _ = checked_run(layers)
        return _plan([*mle, rl], is_run=True)
    with _workers(*layers) as workers:
        return displayed(run_pipeline(layers, _run_folder(out), workers, _listed_callbacks(callbacks)))


@on_first_process
def train(
    *configs: Place, out: Place | None = None, dry_run: bool = False, callbacks: Sequence[Callback] = (), **options: Any
) -> Any:
    """Trains one stage: MLE, unless an RL agent or a reward is named. Calling it again resumes it.

    `dry_run` and `callbacks` are as for `run`.
    """
    layers = _training_layers(configs, options)
    stage = named_stage(layers) or ("rl" if "reward" in merged(layers) else "mle")
    with _workers(*layers) as workers:
        [experiment] = prepare(layers, [stage])
        refuse_unused_keys(layers, [experiment])
        if dry_run:
            return _plan([experiment], is_run=False)
        return train_stage(replace(experiment, callbacks=_listed_callbacks(callbacks)), _run_folder(out), workers)


def _plan(stages: Sequence[Experiment], is_run: bool) -> Plan:
    from rlnlg.training.dry_run import plan  # it imports torch

    return plan(stages, settings_in_force(*(stage.key_usage for stage in stages)), is_run)


def _run_folder(out: Place | None) -> Store:
    if out is None:
        raise UserError("out is required: give --out")
    return open_store(out)


def _listed_callbacks(callbacks: Any) -> list[Callback]:
    listed = [callbacks] if callable(callbacks) else list(callbacks)
    if not all(map(callable, listed)):
        raise UserError("callbacks: each must be a function of a row of the log")
    return listed


def export(model: Place, *, out: Place) -> Export:
    """Writes only what is needed to use a run's model, with a model card, in a new folder."""
    return export_model(os.fspath(model), open_store(out))


@on_first_process
def sweep(
    *configs: Place,
    out: Place,
    grid: search.Space = (),
    random: search.Space = (),
    draws: int | None = None,
    **options: Any,
) -> Sweep:
    """A run for each combination of `grid`, with each of so many draws from `random`, then one comparison.

    `workers` trials run at a time. The best setting on validation is chosen. Calling it again resumes it.
    """
    layers = _training_layers(configs, options)
    with _workers(*layers) as workers:
        return displayed(run_sweep(layers, search.trials(grid, random, draws), open_store(out), workers))


def submit(
    command: str,
    *configs: Place,
    address: str,
    out: Place,
    env: Sequence[str] = (),
    pip: Sequence[str] = (),
    include: Sequence[Place] = (),
    detach: bool = False,
    **options: Any,
) -> Job:
    """`run`, `train` or `sweep` as a job on a Ray cluster, with the files that it names.

    `env` names variables to forward, `pip` lists requirements, and `include` has more files for a reward to read.
    """
    if command not in ("run", "train", "sweep"):
        raise UserError(f"a job is run, train or sweep, not {command}")
    if unsuited := options.keys() & {"dry_run", "callbacks"}:
        raise UserError(f"{min(unsuited)}: a job cannot have it")
    grid, random, draws = (
        options.pop(key, None) if command == "sweep" else None for key in ("grid", "random", "draws")
    )
    layers = _training_layers(configs, options)
    for trial in search.trials(grid or (), random or (), draws) if command == "sweep" else [{}]:
        _check_job([*layers, trial])
    with tempfile.TemporaryDirectory(prefix="rlnlg-") as folder:
        bundle = Bundle(Path(folder), columns_for(layers, resolve(Generation, layers)))
        final = [_without_replaced_files(layer, merged(layers[index + 1 :])) for index, layer in enumerate(layers)]
        arguments = [command, *(bundle.config(layer) for layer in final if layer)]
        if draws:
            arguments.append(f"--draws={draws}")
        for flag, space in (("grid", grid), ("random", random)):
            arguments += [f"--{flag}={text}" for text in search.as_texts(space or (), bundle.setting)]
        for place in _listed(include):
            bundle.include(place)
        from rlnlg.cluster.submission import submit_job

        return submit_job(bundle, arguments, address, out, _listed(env), _listed(pip), detach)


def _without_replaced_files(layer: Layer, later: Layer) -> Layer:
    """A layer less the files that later layers replace, which are not needed and may not exist.

    A built-in agent is no file. It stays, because it is what allows the layer's other keys.
    """
    replaced = later.keys() & set(Config.keys_in(Scope.PATH | Scope.CODE))
    if str(layer.get("agent")) in ALGORITHMS:
        replaced.discard("agent")
    return {key: value for key, value in layer.items() if key not in replaced}


def _check_job(layers: Sequence[Layer]) -> None:
    """Refuses a bad config before it is uploaded. The user's own code is not run here: it may need the cluster."""
    names = object_names(merged(layers))
    if isinstance(agent := merged(layers).get("agent"), str) and ":" not in agent:
        layers = [load_algorithm(agent).built.algorithm.implied_settings, *layers]
    config = resolve(Config, [*layers, names], "rl")
    if config.agent in ALGORITHMS:
        ALGORITHMS[config.agent].check(config)


@on_first_process
def generate(
    system: SystemSpec,
    data: Data,
    *,
    out: Place | None = None,
    split: str = "test",
    ranking: bool = False,
    plans: bool = False,
    **options: Any,
) -> list[Any]:
    """A system's output for each example. `out` gets a line each, or ids and outputs if it is named `.jsonl`.

    With `ranking`, an extractor gives a row for each example: its id, its output, and every sentence's rank and score.
    With `plans`, a model that plans gives such a row with its plan.
    With `samples` and no `pick`, each row has its id and all of its `outputs`.
    """
    settings, systems = _checked_with_sampling(options), [System(system)]
    refuse_unused_options(systems, settings)
    shared, model = shared_settings(systems, settings), systems[0].model
    columns = columns_for([settings], shared)
    examples = task_rows(read_split(data, split, columns=columns), shared.task)
    check_outputs([(system_outputs(len(examples)), out)], data, [systems[0].spec])
    systems[0].plan_sampling(
        settings, Context(own_settings(systems[0], systems, settings), training_rows(data, columns)), examples
    )
    drawing = systems[0].drawing
    if drawing and ranking:
        raise UserError("ranking: it is of an extractor's own choice, and not of samples")
    if ranking and not (model and model.is_ranker):
        raise UserError(f"ranking: {systems[0].name} is not a trained extractor")
    if plans and not (model and shared.plan):
        raise UserError(f"plans: {systems[0].name} is not a model with --plan on")
    if drawing and drawing.samples and drawing.pick is None:
        return _generate_samples(systems[0], examples, settings, out)
    if (ranking or plans) and out is not None and not is_json(Path(out)):
        raise UserError(f"out: a ranking or a plan is written as JSON Lines, so {out} must be named .jsonl")
    with _workers(settings) as workers:
        outputs: Sequence[Any] = collect_outputs(systems, examples, settings, describe(data), workers)[0]
    say_columns(examples)
    rows = [
        {"id": example.id, "output": str(output), **({"sentences": output.sentences} if ranking else unread(output))}
        for example, output in zip(examples, outputs, strict=True)
    ]
    if plans and model:
        planner = Planner.load(Path(model.local()))
        rows = [row | {"plan": written(*planner.plan(example))} for row, example in zip(rows, examples, strict=True)]
    if out is not None:
        write_outputs(out, rows)
    return rows if ranking or plans else [row["output"] for row in rows]


def _generate_samples(system: System, examples: Sequence[Example], options: Layer, out: Place | None) -> list[Any]:
    if out is not None and not is_json(Path(out)):
        raise UserError(f"out: samples are written as JSON Lines, so {out} must be named .jsonl; or give --pick")
    with _workers(options) as workers:
        groups = system.samples(examples, own_settings(system, [system], options), workers)
    say_columns(examples)
    pairs = zip(examples, groups, strict=True)
    rows = [{"id": example.id, "outputs": list(map(str, group)), **unread(group[0])} for example, group in pairs]
    if out is not None:
        write_outputs(out, rows)
    return rows


@on_first_process
def evaluate(
    system: SystemSpec,
    data: Data | None = None,
    *,
    references: Place | Sequence[Place] = (),
    split: str = "test",
    group_by: str | None = None,
    scores: Place | None = None,
    **options: Any,
) -> Evaluation:
    """A system's scores, each with its signature, and again for each value of the column `group_by`.

    `scores` is a JSON Lines file of each output's own scores. `references` are files that replace the data's own.
    """
    settings, systems, files = _checked_with_sampling(options), [System(system)], _listed(references)
    check_outputs([(SCORES, scores)], _named_data(data, files), [systems[0].spec, *files])
    metrics, examples, context = _scored_rows(systems, data, files, split, settings)
    data = _named_data(data, files)
    groups = groups_of(examples, group_by, systems)
    if groups or scores is not None:
        judge_every_row(metrics)
    with _workers(settings) as workers:
        outputs = collect_outputs(systems, examples, settings, describe(data), workers)
        entry = Entry(systems[0].name, systems, outputs=outputs)
        measured = measure([entry], examples, metrics, context.settings.task, workers)
    say_columns(examples)
    evaluation = evaluate_measured(measured)
    for note in evaluation["notes"]:
        say(note)
    for name, rows in groups.items():
        evaluation.setdefault("groups", {})[name] = evaluate_measured(measured.of_rows(rows))
    if scores is not None:
        write_output(SCORES, scores, row_scores_jsonl(measured))
    return displayed(evaluation)


@on_first_process
def compare(
    systems: Sequence[SystemSpec] | Mapping[str, SystemSpec],
    data: Data | None = None,
    *,
    references: Place | Sequence[Place] = (),
    all_pairs: bool = False,
    report: Place | None = None,
    table: Place | Sequence[Place] = (),
    outputs: Place | None = None,
    scores: Place | None = None,
    split: str = "test",
    group_by: str | None = None,
    **options: Any,
) -> Comparison:
    """Each system, and the task's baselines, against the first. A mapping or `NAME=PATTERN` names and groups them.

    `report` is an HTML page, each `table` is Markdown, LaTeX or CSV by its name, `outputs` is a CSV of the texts,
    and `scores` is a JSON Lines file of each output's own scores. `all_pairs` also tests each two systems.
    """
    files = _listed(references)
    settings, entries = _checked_with_sampling(options), read_entries(systems)
    tables = _listed(table)
    if unknown := [path for path in tables if Path(path).suffix.lower() not in FORMATS]:
        raise UserError(f"table: {unknown[0]} must be named {', '.join(FORMATS)}")
    wanted = [(REPORT, report), (SIDE_BY_SIDE, outputs), (SCORES, scores), *((TABLE, path) for path in tables)]
    check_outputs(wanted, _named_data(data, files), [*(run.spec for run in all_runs(entries)), *files])
    metrics, examples, context = _scored_rows(all_runs(entries), data, files, split, settings)
    groups = groups_of(examples, group_by, all_runs(entries))
    task, judges = context.settings.task, default_judges(metrics, context, "metrics" not in settings)
    judges = judges if data is not None else DefaultJudges(obstacle="there are no sources")
    data = _named_data(data, files)
    if groups or scores is not None:
        judge_every_row([*metrics, *judges.metrics])
    with _workers(settings) as workers:
        entries = with_outputs(entries, task, examples, settings, describe(data), workers)
        measured = measure(entries, examples, metrics, task, workers, judges)
    say_columns(examples)
    findings = Findings(compare_measured(measured, all_pairs=all_pairs), measured)
    for name, rows in groups.items():
        findings.comparison.setdefault("groups", {})[name] = compare_measured(measured.of_rows(rows))
    if scores is not None:
        write_output(SCORES, scores, row_scores_jsonl(measured))
    for path in tables:
        write_output(TABLE, path, FORMATS[Path(path).suffix.lower()](findings.comparison))
    for kind, place, render in ((REPORT, report, render_html), (SIDE_BY_SIDE, outputs, outputs_csv)):
        if place is not None:
            write_output(kind, place, render(findings))
    return displayed(findings.comparison)


def check_reward(reward: RewardSpec, data: Data | None = None, *, split: str = "train", **options: Any) -> RewardCheck:
    """Tries a reward on some rows of the data, or of the demo's, with sound and with degenerate outputs."""
    with as_file(files("rlnlg.data") / "demo") as packaged:
        columns = columns_for([_checked(options)], resolve(Generation, [_checked(options)]))
        rows = cache(lambda: read_split(packaged if data is None else data, split, mix.needs_references, columns))
        mix: Mix = load_reward(reward, Context(resolve(Generation, [_checked(options)]), rows))
        check_language([mix], rows())
        result = check(mix, evenly_spaced(rows(), CHECKED_ROWS))
        say_columns(rows())
        return result


def lm(data: Data, *, out: Place, order: int = USUAL_ORDER, **options: Any) -> str:
    """Writes a modified Kneser-Ney model as an ARPA file, from a text file or from the training references.

    It leaves out the rows that a run on the same data holds out.
    """
    if is_address(out):
        raise UserError("out: KenLM reads a model from a file, so give a path")
    check_outputs([(LANGUAGE_MODEL, out)], data)
    path = Path(data) if isinstance(data, str | os.PathLike) else None
    columns = resolve(Columns, [_checked(options)])
    if path and is_plain_text(path, columns):
        texts: Sequence[str] = [line for _, line in read_lines(path)]
    else:
        examples = rows_to_train_on(data, columns)
        texts = model_text(examples)
        say_columns(examples)
    write_arpa(texts, Path(out), order)
    return os.fspath(out)


class Generator:
    """A loaded model: call it with a text, or with a list of them."""

    def __init__(self, model: Place, **options: Any) -> None:
        system = System(model)
        if system.model is None:
            raise UserError(f"{model} is not a run, a checkpoint or a hub name")
        given = {**_checked_with_sampling(options), **system.options}
        refuse_unused_options([system], given)
        self.name = system.name
        self.settings = resolve(Generation, [given], remembered=system.model.decoding_defaults(given))
        if "prompt" not in given:
            self.settings = system.model.with_default_prompt(self.settings)
        system.plan_sampling(given, Context(self.settings), [])
        self.drawing, self.picker = system.drawing, system.picker
        if self.drawing and self.drawing.count > 1 and not self.picker:
            raise UserError("samples: a loaded model gives one output for each text; give pick, or use generate")
        from rlnlg.models.factory import load_policy  # it imports torch, which scoring files must not

        self.policy = load_policy(system.model, self.settings, uses_cache=False)

    @overload
    def __call__(self, texts: str | Mapping[str, Any]) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, texts: Iterable[str | Mapping[str, Any]]) -> list[str]: ...
    def __call__(self, texts: Any) -> str | list[str]:
        is_row = isinstance(texts, Mapping) and ("source" in texts or self.settings.prompt_fields())
        if isinstance(texts, str) or is_row:
            return self([texts])[0]
        rows = texts if hasattr(texts, "columns") else list(texts)  # a data frame iterates over its columns' names
        outputs = self._outputs(read_examples(rows, columns=columns_for([], self.settings))) if len(rows) else []
        report_unread(self.name, outputs, self.settings)
        return [str(output) for output in outputs]

    def _outputs(self, examples: Sequence[Example]) -> list[Completion]:
        check_fields(examples, self.settings)
        if self.drawing is None:
            return decode(self.policy, examples)
        groups = sample_outputs(self.policy, examples, self.drawing, self.settings)
        return self.picker(groups, examples) if self.picker else [group[0] for group in groups]


def load(model: Place, **options: Any) -> Generator:
    """A run, a checkpoint or a hub model as a function from texts to texts, which decodes as `generate` does."""
    return Generator(model, **options)


def _training_layers(configs: Sequence[Place], options: Layer) -> list[Layer]:
    """The settings of the files and the options. A model that is loaded in Python becomes a folder."""
    options = dict(options)
    if is_loaded_model(options.get("model")):
        tokenizer = options.pop("tokenizer", None)
        options["model"] = saved_copy(options["model"] if tokenizer is None else (options["model"], tokenizer))
    return read_layers(configs, options)


def _workers(*layers: Layer) -> Workers:
    return Workers(resolve(Placement, layers))


def _listed(values: Any) -> list[Any]:
    return [values] if isinstance(values, str | os.PathLike) else list(values)


def _checked(options: Layer) -> Layer:
    given = read_layers((), {"eval_precision" if key == "precision" else key: options[key] for key in options})[0]
    if unused := given.keys() - {*Generation.model_fields, *Placement.model_fields, *Columns.model_fields}:
        raise UserError(f"{min(unused)} is an option of training only")
    return given


def _checked_with_sampling(options: Layer) -> Layer:
    """The same for a command that can sample. Its `samples`, `temperature` and `seed` are not those of training."""
    others = {key: value for key, value in options.items() if key not in Drawing.model_fields}
    sampling = {key: options[key] for key in Drawing.model_fields if options.get(key) is not None}
    return {**_checked(others), **sampling}


def _named_data(data: Data | None, references: Sequence[Place]) -> Data:
    """The data or, where there is none, the first file of references, which messages then name."""
    if data is None and not references:
        raise UserError("data is required: give --data, or --references")
    return references[0] if data is None else data


def _scored_rows(
    systems: Sequence[System], data: Data | None, files: Sequence[Place], split: str, options: Layer
) -> tuple[list[Scorer], list[Example], Context]:
    refuse_unused_options(systems, options)
    settings = shared_settings(systems, options)
    columns, paths = columns_for([options], settings), [fetched(file) for file in files]
    context = Context(settings, None if data is None else training_rows(data, columns))
    metrics = load_metrics(settings.metrics, context)
    if data is None:
        for system in (system for system in systems if system.needs_sources):
            raise UserError(f"{system.name} needs the sources; give --data")
        metrics, examples = without_sources(metrics, "metrics" not in options), with_references(None, paths)
    else:
        needs_references = any(metric.needs_references for metric in metrics) and not paths
        examples = held_out_rows(systems, data, split, options) or read_split(data, split, needs_references, columns)
        examples = task_rows(with_references(examples, paths) if paths else examples, settings.task)
    check_language(metrics, examples)
    for system in systems:
        system.plan_sampling(options, replace(context, settings=own_settings(system, systems, options)), examples)
    return metrics, examples, context
