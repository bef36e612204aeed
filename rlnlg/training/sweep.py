"""Many runs that differ in some keys, a choice among them on validation, and one comparison on the test split."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean
from typing import Any, TypedDict

from rlnlg.cluster import torchrun
from rlnlg.cluster.workers import Workers
from rlnlg.config import Config, Layer, Placement, Scope
from rlnlg.config.schema import RL_KEYS
from rlnlg.config.search import trial_name
from rlnlg.data.splits import fingerprint
from rlnlg.errors import UserError, check_distinct
from rlnlg.evaluation.entries import Entry
from rlnlg.evaluation.results import Comparison
from rlnlg.evaluation.systems import System
from rlnlg.redaction import redact
from rlnlg.runtime.devices import keeping_to_cpu
from rlnlg.runtime.group import Group
from rlnlg.storage import Store, open_checkpoint
from rlnlg.storage.checkpoints import STANDS_IN, SWEEP, keep_finished, release_finished
from rlnlg.terminal import prefixed, say
from rlnlg.training.experiment import Experiment
from rlnlg.training.final_comparison import compare_on_test
from rlnlg.training.pipeline import prepare_run
from rlnlg.training.preparation import SharedInputs, named_stage, prepare
from rlnlg.training.pruning import prune
from rlnlg.training.stage import remaining_work
from rlnlg.training.unused_keys import refuse_unused_keys


class Setting(TypedDict):
    """One combination of the swept values, with its seeds."""

    name: str
    runs: list[str]
    """A folder for each seed, within the sweep's."""
    validation: float | None
    """The mean over the seeds, unless one has failed or has no best checkpoint."""
    errors: list[str]


class Choice(TypedDict):
    """The outcome of a sweep on validation, as `sweep.json` holds it."""

    select: str
    chosen: str
    best: str
    """The chosen setting's best seed, which the sweep's folder stands for."""
    settings: list[Setting]


class Sweep(Comparison):
    sweep: Choice


@dataclass
class Trial:
    """One run of a sweep."""

    keys: Layer
    """The swept values as they are named, without secrets."""
    stages: list[Experiment]
    errors: list[str] = field(default_factory=list)

    def folder(self, stage: int = -1) -> str:
        """A stage's folder within the sweep's. Trials that differ only in keys of RL share an MLE stage."""
        if self.stages[stage].stage == "rl":
            return f"rl/{trial_name(self.keys)}"
        mle_keys = {key: value for key, value in self.keys.items() if not key.startswith("rl_") and key not in RL_KEYS}
        return f"mle/{trial_name(mle_keys)}"

    @property
    def setting(self) -> str:
        return trial_name({key: value for key, value in self.keys.items() if key != "seed"})


def run_sweep(layers: Sequence[Layer], points: Sequence[Layer], store: Store, workers: Workers) -> Sweep:
    shared = SharedInputs()
    for key in points[0]:
        check_distinct(key, (_label(point[key]) for point in points))
    trials = [
        Trial({key: redact(_label(value)) for key, value in point.items()}, _prepare([*layers, point], shared))
        for point in points
    ]
    select = _check(trials)
    refuse_unused_keys([*layers, points[0]], [stage for trial in trials for stage in trial.stages])
    with store.claimed("sweep"):
        say(f"sweeping {len(trials)} trials, {workers.placement.workers} at a time")
        _train([trial for trial in trials if trial.stages[0].stage == "mle"], 0, store, workers)
        later = [trial for trial in trials if trial.stages[-1].stage == "rl" and not trial.errors]
        for trial in later:
            trial.stages[1:] = [rl.starting_from(store / trial.folder(0)) for rl in trial.stages[1:]]
        _train(later, -1, store, workers)
        groups = defaultdict[str, list[Trial]](list)
        for trial in trials:
            groups[trial.setting].append(trial)
        choice = _choose(groups, select, store)
        if (reported := store.read_json(SWEEP)) and reported["best"] != choice["best"]:
            keep_finished(store)
        store.write_json(SWEEP, choice)
        entries, last = _entries(groups, choice, store), groups[choice["chosen"]][0].stages[-1]
        comparison = compare_on_test(entries, last, store, workers, _notes(choice))
        release_finished(store)
        if last.config.prune and not _predates_pruning(store / choice["best"]):
            stages = {trial.folder(stage) for trial in trials for stage in (0, -1)}
            prune(store, stages - set(choice["settings"][0]["runs"]))
        store.share_equal_weights()
        return Sweep(**comparison, sweep=choice)


def _predates_pruning(stage: Store) -> bool:
    last = open_checkpoint(stage, "last")
    return last is None or not last.manifest["config"].get("prune")


def _label(value: Any) -> str:
    return str(getattr(value, "__name__", value))


def _prepare(layers: Sequence[Layer], shared: SharedInputs) -> list[Experiment]:
    is_mle = named_stage(layers) == "mle"
    with keeping_to_cpu(not torchrun.processes()):  # under Ray, even one worker is another process
        return prepare(layers, ["mle"], need_test=True, shared=shared) if is_mle else prepare_run(layers, shared)


def _check(trials: Sequence[Trial]) -> str:
    """Refuses trials that cannot be compared, and gives the name of the validation score to choose by."""
    lasts = [trial.stages[-1] for trial in trials]
    if placed := trials[0].keys.keys() & {*Placement.model_fields, *Config.keys_in(Scope.RUN_ONLY)}:
        raise UserError(f"{min(placed)} changes no result, so it cannot be swept")
    if any(last.config.minutes for last in lasts):
        raise UserError("minutes: a sweep's trials need equal budgets, so give steps")
    if not all(last.config.eval_every for last in lasts):
        raise UserError("eval_every: a sweep chooses on validation, so it cannot be 0")
    distinct_data = {id(last.splits): last.splits for last in lasts}.values()
    for split in ("validation", "test"):
        if len({fingerprint(getattr(splits, split)) for splits in distinct_data}) > 1:
            raise UserError(f"the trials must share their {split} rows; give --{split}")
    if len({(last.select, last.select == "reward" and last.identity["reward"]) for last in lasts}) == 1:
        return lasts[0].select
    primaries = {
        last.metrics[0].name if last.metrics and last.metrics[0].higher_is_better is not None else "" for last in lasts
    }
    if len(primaries) > 1 or "" in primaries:
        raise UserError("select: the trials share no reward or primary metric to be chosen by; name one")
    return primaries.pop()


def _train(trials: Sequence[Trial], stage: int, store: Store, workers: Workers) -> None:
    """Trains one stage of each trial. A stage that fails, as with too high a rate, leaves the others to go on."""
    with ExitStack() as claims:
        tasks: dict[str, Callable[[Group], str | None]] = {}
        for name, trial in {trial.folder(stage): trial for trial in trials}.items():
            claims.enter_context((folder := store / name).claimed("train"))
            if work := remaining_work(trial.stages[stage], folder):
                tasks[name] = partial(_attempt, name, work)
        if tasks:
            keep_finished(store)
        errors = dict(zip(tasks, workers.each(list(tasks.values())), strict=True))
    for trial in trials:
        trial.errors += filter(None, [errors.get(trial.folder(stage))])


def _attempt(name: str, work: Callable[[Group], None], group: Group) -> str | None:
    with prefixed(f"[{name}] "):
        try:
            work(group)
        except UserError as error:
            say(f"failed: {error}")
            return str(error)
    return None


def _choose(groups: dict[str, list[Trial]], select: str, store: Store) -> Choice:
    """Chooses the setting with the best mean validation score of its best checkpoints. A tie goes to the earlier."""
    first_trial = next(iter(groups.values()))[0]
    sign = -1 if first_trial.stages[-1].lower_is_better(select) else 1
    settings, scores = [], dict[str, float]()
    for name, trials in groups.items():
        runs, errors = [trial.folder() for trial in trials], [error for trial in trials for error in trial.errors]
        validations = {} if errors else {run: _sound_scores(store / run) for run in runs}
        errors += [f"every checkpoint of {run} is degenerate" for run, best in validations.items() if not best]
        scores |= {run: best[select] for run, best in validations.items() if best}
        mean = None if errors else fmean(scores[run] for run in runs)
        settings.append(Setting(name=name, runs=runs, validation=mean, errors=errors))
    settings.sort(key=lambda setting: (setting["validation"] is None, -sign * (setting["validation"] or 0)))
    if settings[0]["errors"]:
        raise UserError(f"no setting of the sweep succeeded; in {settings[0]['name']}: {settings[0]['errors'][0]}")
    best = max(settings[0]["runs"], key=lambda run: sign * scores[run])
    return Choice(select=select, chosen=settings[0]["name"], best=best, settings=settings)


def _sound_scores(stage: Store) -> dict[str, float]:
    """The scores of a stage's best checkpoint, or none if no checkpoint passed validation."""
    best = open_checkpoint(stage, "best")
    return best.manifest["validation"] if best and not best.manifest.get(STANDS_IN) else {}


def _entries(groups: dict[str, list[Trial]], choice: Choice, store: Store) -> list[Entry]:
    """The systems to compare: the start of the chosen setting's RL, then the settings in validation order."""
    entries = []
    if (chosen := groups[choice["chosen"]])[0].stages[-1].stage == "rl":
        starts = {trial.stages[-1].model.place: trial.stages[-1].config.generation for trial in chosen}
        names = ["mle"] if len(starts) == 1 else [f"mle-{number}" for number in range(1, len(starts) + 1)]
        entries.append(
            Entry("mle", [System(place, name, starts[place]) for place, name in zip(starts, names, strict=True)])
        )
    for name in (setting["name"] for setting in choice["settings"] if not setting["errors"]):
        runs = [
            System(str(store / t.folder()), trial_name(t.keys), t.stages[-1].config.generation) for t in groups[name]
        ]
        entries.append(Entry(name, runs))
    return entries


def _notes(choice: Choice) -> list[str]:
    first, *others = choice["settings"]
    return [
        f"{first['name']} was chosen, for its validation {choice['select']} of {first['validation']:.4g}."
        + (" Choosing another for its test score would inflate that score." if others else ""),
        *(f"{other['name']} is left out: {other['errors'][0]}." for other in others if other["errors"]),
    ]
