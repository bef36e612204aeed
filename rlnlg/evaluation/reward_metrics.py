"""Loading metrics by name, rewards and judges that serve as metrics, and a task's default judges."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import filterfalse
from typing import Any, cast

import numpy as np

from rlnlg.config import TASKS
from rlnlg.data.example import Example
from rlnlg.data.splits import evenly_spaced
from rlnlg.errors import UserError, check_distinct
from rlnlg.metrics import METRIC_NAMES, get_metric
from rlnlg.metrics.counting import ratio
from rlnlg.metrics.metric import Array, Metric
from rlnlg.redaction import redact
from rlnlg.rewards import Context, Mix, Reward, load_reward
from rlnlg.rewards.judges import JUDGES, Judge, Strength, as_judge
from rlnlg.rewards.reward import MetricReward

NOT_ASKED = "add meaning and grammar to --metrics"
MINOR_ROWS = 100
"""The most rows that a judge reads of a system that no verdict rests on, such as a baseline."""


class MeanReward:
    """The mean of a reward over the outputs: from 0 to 100 for a built-in, and on its own scale for a plug-in."""

    most_rows: int | None = None
    """The most rows to score. Larger data is sampled at even spaces."""
    may_abstain = False
    """Whether it is part of a mix. Its mean is then over the outputs that it scored."""

    def __init__(self, name: str, mix: Mix) -> None:
        self.name = name
        self.mix = mix
        self.needs_references = mix.needs_references
        self.scale = min(reward.scale for _, reward in mix.terms)
        self.higher_is_better: bool | None = True

    def sample(self, size: int, is_minor: bool = False) -> Sequence[int]:
        """The rows to score, of so many. Those of a minor system are some of the others'."""
        if self.most_rows is None:
            return range(size)
        rows = evenly_spaced(range(size), self.most_rows)
        return evenly_spaced(rows, MINOR_ROWS) if is_minor else rows

    def statistics(self, outputs: Sequence[str], examples: Sequence[Example]) -> Array:
        values = (self.mix.paid if self.may_abstain else self.mix)(outputs, examples).total
        return np.stack([np.nan_to_num(values), ~np.isnan(values)], axis=1)

    def score(self, totals: Array) -> Array:
        return ratio(self.scale * totals[..., 0], totals[..., 1])

    def signature(self, examples: Sequence[Example]) -> str:
        return "mean|of:" + "+".join(f"{weight:g}*{reward.fingerprint[:70]}" for weight, reward in self.mix.terms)


class Perplexity(MeanReward):
    """Perplexity over all the tokens of all the outputs, with the model's own probability for unknown words."""

    def __init__(self, name: str, mix: Mix) -> None:
        super().__init__(name, mix)
        self.higher_is_better = False

    def statistics(self, outputs: Sequence[str], examples: Sequence[Example]) -> Array:
        fluency: Any = self.mix.terms[0][1]
        return fluency.build().model.measure(outputs, charge_unknown=False)

    def score(self, totals: Array) -> Array:
        return np.exp(-ratio(totals[..., 0], totals[..., 1]))

    def signature(self, examples: Sequence[Example]) -> str:
        return f"corpus|of:{self.mix.terms[0][1].fingerprint}"


class JudgeMetric(MeanReward):
    """A judge's mean score. Its statistics are the score, a count, and the number of an unsupported sentence or 0."""

    most_rows: int | None = 500
    was_paid = False

    def __init__(self, name: str, mix: Mix) -> None:
        super().__init__(name, mix)
        self.judge = cast(Judge, mix.terms[0][1])
        self.higher_is_better = not self.judge.is_cost

    def statistics(self, outputs: Sequence[str], examples: Sequence[Example]) -> Array:
        scores, unsupported = self.judge.assess(outputs, examples)
        return np.stack([scores, np.ones(len(outputs)), unsupported], axis=1)

    def signature(self, examples: Sequence[Example]) -> str:
        is_sampled = self.most_rows is not None and len(examples) > self.most_rows
        return f"{self.judge.signature}|sample:{self.most_rows}" if is_sampled else self.judge.signature


Scorer = Metric | MeanReward


def gain(delta: float, metric: Scorer) -> float:
    """A difference, signed so that more is better."""
    return -delta if metric.higher_is_better is False else delta


def load_metrics(names: Sequence[str], context: Context, strength: Strength = "verdict") -> list[Scorer]:
    """The metrics of these names. Anything that can be a reward is one too. `strength` is that of any judge."""
    check_distinct("metrics", names)
    return [
        get_metric(name, context.settings.language)
        if name in METRIC_NAMES
        else _scorer(redact(name), load_reward(name, replace(context, key="metrics", strength=strength)))
        for name in dict.fromkeys(names)
    ]


def as_metric(reward: Reward) -> Scorer:
    """A reward as a metric. It is named apart from a verdict's judge of the same name, which is another model."""
    if isinstance(reward, MetricReward):
        return reward.metric
    scorer = _scorer(reward.name, Mix((((1.0, reward),),)))
    scorer.may_abstain = True
    if isinstance(scorer, JudgeMetric):
        scorer.was_paid = True
    if isinstance(scorer, JudgeMetric) or reward.name in JUDGES:
        scorer.name += " (reward)"
    return scorer


def _scorer(name: str, mix: Mix) -> MeanReward:
    [(weight, reward), *others] = mix.terms
    if not others and abs(weight) == 1 and as_judge(reward):
        return JudgeMetric(name, mix)
    is_perplexity = len(mix.terms) == 1 and name.partition("(")[0] == "perplexity"
    return (Perplexity if is_perplexity else MeanReward)(name, mix)


@dataclass(frozen=True)
class DefaultJudges:
    """The judges that join a comparison without being named."""

    metrics: Sequence[JudgeMetric] = ()
    obstacle: str | None = None
    """Why meaning will not be checked, if that is known already."""


def default_judges(metrics: Sequence[Scorer], context: Context, is_default_list: bool) -> DefaultJudges:
    """The task's judges that the metrics lack.

    A user's own list gets none, unless it names `meaning`: then the parts that its flag needs are added.
    """
    task = TASKS[context.settings.task]
    named = {metric.judge.kind: metric for metric in metrics if isinstance(metric, JudgeMetric)}
    if "meaning" in named:
        options = named["meaning"].name.removeprefix("meaning")
        names = [kind + options for kind in task.judges if kind not in named and kind != "grammar"]
    elif is_default_list and task.judges:
        names = [kind for kind in task.judges if kind not in named]
    else:
        is_checked = named.keys() & {"unsupported", "faithfulness"} and "omitted" not in task.judges
        return DefaultJudges(obstacle=NOT_ASKED if task.can_alter_meaning and not is_checked else None)
    try:
        return DefaultJudges(cast(list[JudgeMetric], load_metrics(names, context)))
    except UserError as error:
        return DefaultJudges(obstacle=str(error))


def without_sources(metrics: Sequence[Scorer], is_default_list: bool) -> list[Scorer]:
    """The metrics that can score rows with no sources. One that the user named, and that cannot, is refused."""

    def can_score(metric: Scorer) -> bool:
        if isinstance(metric, Metric):
            return not metric.needs_sources
        return ":" in metric.name or metric.name.partition("(")[0] in ("bertscore", "perplexity", "fluency")

    for metric in () if is_default_list else filterfalse(can_score, metrics):
        raise UserError(f"metrics: {metric.name} reads the sources; give --data")
    return list(filter(can_score, metrics))


def judge_every_row(metrics: Sequence[Scorer]) -> None:
    """Turns off the judges' sampling of rows."""
    for metric in metrics:
        if isinstance(metric, JudgeMetric):
            metric.most_rows = None
