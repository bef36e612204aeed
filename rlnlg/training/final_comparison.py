"""The comparison on the test split that ends a run or a sweep, and its files."""

import json
from collections.abc import Sequence

from rlnlg.cluster.workers import Workers
from rlnlg.config import TASKS
from rlnlg.data.splits import fingerprint
from rlnlg.errors import UserError
from rlnlg.evaluation.comparison import Findings, compare_measured
from rlnlg.evaluation.entries import Entry, budget, with_outputs
from rlnlg.evaluation.measurements import measure
from rlnlg.evaluation.report import render_html
from rlnlg.evaluation.results import Comparison
from rlnlg.evaluation.reward_metrics import JudgeMetric, MeanReward, Scorer, as_metric, default_judges, load_metrics
from rlnlg.evaluation.tables import FORMATS, outputs_csv
from rlnlg.models.location import find_referrer
from rlnlg.rewards import Context, Mix
from rlnlg.storage import Store
from rlnlg.terminal import say
from rlnlg.training.experiment import Experiment, model_fingerprint
from rlnlg.version import VERSION

COMPARED = ".compared"
"""Records what comparison.json was computed from."""


def compare_on_test(
    entries: Sequence[Entry], last: Experiment, store: Store, workers: Workers, notes: Sequence[str] = ()
) -> Comparison:
    """Compares by the last stage's metrics, the task's judges and the parts of the reward.

    The notes come before the verdicts.
    """
    test, config = last.splits.test, last.config
    context = Context(config, lambda: last.splits.train)
    metrics = [
        load_metrics([metric.name], context)[0] if isinstance(metric, JudgeMetric) else metric
        for metric in last.metrics
    ]
    judges = default_judges(metrics, context, config.metrics == TASKS[config.task].generation["metrics"])
    paid = _as_metrics(last.reward)
    kept = [metric for constraint in last.constraints for metric in _as_metrics(constraint.signal).values()]
    for signal in (*paid.values(), *kept):
        if signal.name not in {metric.name for metric in metrics}:
            metrics.append(signal)
    if not metrics:
        raise UserError("metrics: every one needs references, which the test rows lack")
    inputs = _inputs(entries, last, [*metrics, *judges.metrics], notes)
    if store.read(COMPARED) == inputs and (earlier := store.read_json("comparison.json")):
        return earlier

    entries = with_outputs(entries, config.task, test, config.generation.model_dump(), "the test split", workers)
    measured = measure(entries, test, metrics, config.task, workers, judges)
    findings = Findings(compare_measured(measured, list(paid)), measured)
    findings.comparison["verdicts"][:0] = notes
    store.delete(COMPARED)  # so that a kill cannot leave it beside another comparison
    for entry in entries:
        for run, outputs in zip(entry.runs, entry.outputs, strict=True):
            rows = ({"id": example.id, "output": text} for example, text in zip(test, outputs, strict=True))
            store.write_rows(f"outputs/{run.name}.jsonl", rows)
    for suffix, render in FORMATS.items():
        store.write(f"comparison{suffix}", render(findings.comparison))
    store.write("outputs.csv", outputs_csv(findings))
    store.write("report.html", render_html(findings))
    store.write_json("comparison.json", findings.comparison)
    store.write(COMPARED, _inputs(entries, last, measured.metrics, notes))
    say(f"wrote {store}/comparison.json and {store}/report.html")
    return findings.comparison


def _as_metrics(mix: Mix | None) -> dict[str, Scorer]:
    """Each reward of a mix as a metric, by name. One that needs token ids cannot score text, and is left out."""
    metrics = [as_metric(reward) for _, reward in (mix.terms if mix else ()) if not reward.needs_ids]
    return {metric.name: metric for metric in metrics}


def _inputs(entries: Sequence[Entry], last: Experiment, metrics: Sequence[Scorer], notes: Sequence[str]) -> bytes:
    """All that a comparison depends on. Files count by their content."""
    test, settings = last.splits.test, last.config.generation
    models = [
        (entry.name, model_fingerprint(run.model), budget(entry), run.settings and run.settings.model_dump(mode="json"))
        for entry in entries
        for run in entry.runs
        if run.model
    ]
    definitions = {
        metric.name: metric.mix.fingerprint if isinstance(metric, MeanReward) else metric.signature(test)
        for metric in metrics
    }
    primary = metrics[0].name
    referrer = settings.referrer and model_fingerprint(find_referrer(settings.referrer))
    inputs = [VERSION, fingerprint(test), models, primary, definitions, referrer, last.identity, notes]
    return json.dumps(inputs, sort_keys=True).encode()
