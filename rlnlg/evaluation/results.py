"""The results of `evaluate` and `compare`, as Python returns them and `--json` prints them."""

from typing import Literal, NotRequired, TypedDict

from rlnlg.evaluation.degeneracy import Diagnostics
from rlnlg.evaluation.entries import Budget, Role
from rlnlg.evaluation.measurements import Measurements
from rlnlg.evaluation.notes import row_notes, unread
from rlnlg.evaluation.significance import Difference
from rlnlg.rewards.guard import Flag

Verdict = Literal["better", "no evidence", "worse", "higher-scoring but degraded"]


class Score(TypedDict):
    """A system's score under one metric. In a comparison it has its difference from the first system's too."""

    score: float
    signature: str
    delta: NotRequired[float]
    ci: NotRequired[list[float]]
    p: NotRequired[float]
    p_holm: NotRequired[float]
    seeds: NotRequired[list[float]]
    higher_is_better: NotRequired[bool | None]


class Pair(Difference):
    """One system's primary score less another's."""

    system: str
    against: str
    p_holm: float


class Evaluation(TypedDict):
    """One system's scores, as `evaluate` returns them."""

    n: int
    metrics: dict[str, Score]
    cut_sources: int
    lost_characters: int
    notes: list[str]
    groups: NotRequired[dict[str, Evaluation]]


class ComparedSystem(TypedDict):
    """One entry of a comparison: its scores, flags, verdict and training."""

    name: str
    short_name: str
    """The name in tables, less the folders that tell it from no other."""
    role: Role
    flags: list[Flag]
    metrics: dict[str, Score]
    verdict: Verdict | None
    """The verdict against its opponent. None for the first system, and where every row was trained on."""
    opponent: str
    """The first system or, for RL in a run with a control, the highest-scoring system that RL did not train."""
    identical: bool
    """Whether its outputs are the first system's."""
    versus: dict[str, Difference]
    """The differences from the trivial baseline, the control and the start, on the primary metric."""
    diagnostics: Diagnostics
    budget: Budget | None
    seen_in_training: int
    rewarded_with_primary: bool
    cut_sources: int
    lost_characters: int


class Comparison(TypedDict):
    """Systems set against the first of them, as `compare` returns them."""

    n: int
    primary: str
    systems: list[ComparedSystem]
    references: Diagnostics | None
    verdicts: list[str]
    pairs: NotRequired[list[Pair]]
    """On request, the test between each two systems, corrected for the number of pairs."""
    held_out: NotRequired[Comparison]
    """The comparison on the rows that no system was trained on, where some were. It gives the verdicts and flags."""
    groups: NotRequired[dict[str, Comparison]]


def evaluate_measured(measured: Measurements) -> Evaluation:
    """The scores of the first entry's first run."""
    scores = {}
    for metric in measured.metrics:
        totals = measured.tables[metric.name][0][0].sum(0)
        scores[metric.name] = Score(score=float(metric.score(totals)), signature=measured.signatures[metric.name])
    return Evaluation(
        n=len(measured.examples), metrics=scores, **unread(measured.entries[0]), notes=row_notes(measured)
    )
