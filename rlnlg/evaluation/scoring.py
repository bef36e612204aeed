"""Each metric's statistics for each output, computed on every core or on the workers."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

import numpy as np

from rlnlg.cluster.workers import HERE, Workers
from rlnlg.data.example import Example
from rlnlg.evaluation.reward_metrics import MeanReward, Scorer
from rlnlg.metrics.metric import Array, Metric
from rlnlg.runtime.group import Group

Outputs = Sequence[Sequence[str]]

LEAST_CHARACTERS = 3_000_000
"""The least text, over all outputs, that is shared between processes. On less they cost more than they save."""
EXAMPLES_A_PART = 500
EXAMPLES_AT_A_TIME = 16
"""Examples counted together: so few that the metrics' caches still hold a text for the next metric or system."""


def statistics(
    outputs: Outputs,
    examples: Sequence[Example],
    metrics: Sequence[Scorer],
    workers: Workers = HERE,
    minor: Collection[int] = (),
) -> list[list[Array]]:
    """For each metric and each list of outputs, a table with a row an example. Rewards go to the workers.

    `minor` has the places of the lists that no verdict rests on, of which a judge reads fewer rows.
    """
    counted = [metric for metric in metrics if isinstance(metric, Metric)]
    parts = in_parts(partial(_count, counted), outputs, examples)
    tables = {}
    for index, metric in enumerate(counted):
        tables[metric.name] = np.concatenate([part[index] for part in parts], axis=1)
    if rewards := [metric for metric in metrics if isinstance(metric, MeanReward)]:
        tables |= workers.call(partial(_measure_rewards, rewards, outputs, examples, minor))
    return [list(tables[metric.name]) for metric in metrics]


def _measure_rewards(
    metrics: Sequence[MeanReward], outputs: Outputs, examples: Sequence[Example], minor: Collection[int], group: Group
) -> dict[str, Array]:
    """Each reward's statistics (systems, examples, statistics), with the rows shared between the group's members."""
    tables = {}
    for metric in metrics:
        systems = [_reward_table(metric, texts, examples, place in minor, group) for place, texts in enumerate(outputs)]
        tables[metric.name] = np.array(systems)
    return tables


def _reward_table(
    metric: MeanReward, texts: Sequence[str], examples: Sequence[Example], is_minor: bool, group: Group
) -> Array:
    """A reward's statistics for each text. A row outside its sample has zeros, and so counts for nothing."""

    def measure(rows: Sequence[int]) -> list[Array]:
        return list(metric.statistics([texts[row] for row in rows], [examples[row] for row in rows]))

    sample = metric.sample(len(examples), is_minor)
    sampled = group.map(measure, sample)
    table = np.zeros((len(examples), len(sampled[0])))
    table[sample] = sampled
    return table


def _count(metrics: Sequence[Metric], outputs: Outputs, examples: Sequence[Example]) -> list[Array]:
    """Each metric's statistics (systems, examples, statistics)."""
    chunks: list[list[list[Array]]] = [[] for _ in metrics]
    for start in range(0, len(examples), EXAMPLES_AT_A_TIME):
        rows = slice(start, start + EXAMPLES_AT_A_TIME)
        for metric, metric_chunks in zip(metrics, chunks, strict=True):
            metric_chunks.append([metric.statistics(texts[rows], examples[rows]) for texts in outputs])
    return [np.concatenate(metric_chunks, axis=1) for metric_chunks in chunks]


def in_parts[Result](
    measure: Callable[[Outputs, Sequence[Example]], Result], outputs: Outputs, examples: Sequence[Example]
) -> list[Result]:
    """Measures consecutive parts of the examples on every core, and gives each part's result in order.

    A small amount of text is one part, measured in this process.
    """
    if sum(len(text) for texts in outputs for text in texts) < LEAST_CHARACTERS:
        return [measure(outputs, examples)]
    from joblib import Parallel, cpu_count, delayed

    parts = [slice(start, start + EXAMPLES_A_PART) for start in range(0, len(examples), EXAMPLES_A_PART)]
    bare = [Example(row.id, row.source, row.references) for row in examples]  # other columns may not pickle
    calls = (delayed(measure)([texts[rows] for texts in outputs], bare[rows]) for rows in parts)
    return Parallel(n_jobs=min(cpu_count(), len(parts)))(calls)
