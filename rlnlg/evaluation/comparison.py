"""Comparing each system with the first: the differences in their scores, their flags, and the verdicts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from rlnlg.config import TASKS
from rlnlg.data.example import Example
from rlnlg.data.layout import without_breaks_in_sentences
from rlnlg.evaluation.baselines import baselines_for
from rlnlg.evaluation.damage import judge_flags, metric_drops, possible_damage, share_that_differs
from rlnlg.evaluation.degeneracy import Diagnostics, diagnose, faults
from rlnlg.evaluation.differences import Differences
from rlnlg.evaluation.entries import Entry, budget, seen_in_training, unseen_rows, was_rewarded_with
from rlnlg.evaluation.habits import line_break_flags, pattern_flags, style_flags
from rlnlg.evaluation.headings import short_names
from rlnlg.evaluation.measurements import Measurements, by_entry, one_reference_each, with_enough_judged
from rlnlg.evaluation.notes import row_notes, unread, unread_notes
from rlnlg.evaluation.results import ComparedSystem, Comparison, Pair, Score, Verdict
from rlnlg.evaluation.reward_metrics import gain
from rlnlg.evaluation.scoring import statistics
from rlnlg.evaluation.significance import SIGNIFICANCE, Difference, difference, estimates, holm
from rlnlg.evaluation.verdicts import RIVALS, conclusions, figures, reward_findings, verdict
from rlnlg.metrics.metric import Metric
from rlnlg.rewards.guard import Flag
from rlnlg.rewards.judges.normalise import normalised


@dataclass(frozen=True)
class Findings:
    """A comparison, and the measurements that a report needs besides."""

    comparison: Comparison
    measured: Measurements


def compare_measured(measured: Measurements, rewards: Sequence[str] = (), all_pairs: bool = False) -> Comparison:
    """Compares each entry with the first. `rewards` names the metrics that RL was rewarded with.

    Scores are of every row. Verdicts and flags rest on the rows that no system was trained on.
    """
    judged = _Comparer(measured)
    comparison = judged.compare(rewards)
    unseen = unseen_rows(measured.entries, measured.examples)
    if not unseen:
        _withhold_verdicts(comparison)
    elif len(unseen) < len(measured.examples):
        judged = _Comparer(with_enough_judged(measured.of_rows(unseen)))
        _take_verdicts_from(judged.compare(rewards), comparison)
    if all_pairs and unseen:
        comparison["pairs"] = judged.pairs()
    comparison["verdicts"] += row_notes(measured) + unread_notes(measured)
    return comparison


def _withhold_verdicts(comparison: Comparison) -> None:
    for system in comparison["systems"]:
        system["verdict"] = None
    comparison["verdicts"] = ["There is no verdict, since every row was trained on. Give --data a test split."]


def _take_verdicts_from(held_out: Comparison, comparison: Comparison) -> None:
    comparison["held_out"] = held_out
    for system, judged in zip(comparison["systems"], held_out["systems"], strict=True):
        system["verdict"] = judged["verdict"]
        system["opponent"] = judged["opponent"]
        system["flags"] = judged["flags"]
    note = f"The verdicts rest on the {held_out['n']} of {comparison['n']} rows that no system was trained on."
    comparison["verdicts"] = [*held_out["verdicts"], note]


class _Comparer:
    """The steps of a comparison on one set of rows. An `index` is an entry's place, and entry 0 is the first system."""

    def __init__(self, measured: Measurements) -> None:
        self.measured = measured
        self.entries = measured.entries
        self.first = measured.entries[0]
        self.primary = measured.metrics[0]
        self.short_names = short_names([entry.name for entry in self.entries])
        self.tolerance = TASKS[measured.task].tolerance
        self.trivial_baselines = baselines_for(measured.task, measured.examples)[:1]
        self.references = one_reference_each(measured.examples)
        self.differences = Differences(measured)

        norms = self.references or [row.source for row in measured.examples]
        outputs = [texts for entry in self.entries for texts in entry.outputs]
        self.usual, *diagnostics = diagnose([norms, *outputs], measured.examples)
        self.diagnostics = by_entry(diagnostics, self.entries)

    def compare(self, rewards: Sequence[str]) -> Comparison:
        """Scores every entry, judges each against its opponent, and puts the findings into words."""
        by_metric = {metric.name: self.differences.scores(metric.name) for metric in self.measured.metrics}
        systems = []
        for index in range(len(self.entries)):
            scores = {name: by_metric[name][index] for name in by_metric}
            systems.append(self._system(index, scores))
        caveats = {system["name"]: self._caveat(index, system) for index, system in enumerate(systems)}
        verdict_lines, notes = conclusions(systems, self.primary, caveats)
        reward_lines = reward_findings(systems, self.measured.metrics, rewards)
        return Comparison(
            n=len(self.measured.examples),
            primary=self.primary.name,
            systems=systems,
            references=self.usual if self.references else None,
            verdicts=[*verdict_lines, *reward_lines, *notes],
        )

    def pairs(self) -> list[Pair]:
        """The difference between each two systems on the primary metric. Baselines are left out."""
        own = [index for index, entry in enumerate(self.entries) if entry.role != "baseline"]
        pairs = list(combinations(own, 2))
        changes = [self.differences.between(self.primary.name, later, earlier) for earlier, later in pairs]
        corrected = holm([change["p"] for change in changes])
        return [
            Pair(system=self.entries[later].name, against=self.entries[earlier].name, **change, p_holm=p_holm)
            for (earlier, later), change, p_holm in zip(pairs, changes, corrected, strict=True)
        ]

    def _system(self, index: int, scores: dict[str, Score]) -> ComparedSystem:
        """All that the comparison says about one entry."""
        entry = self.entries[index]
        outcome, entry_flags = self._verdict_and_flags(index, scores)
        return ComparedSystem(
            name=entry.name,
            short_name=self.short_names[index],
            role=entry.role,
            flags=entry_flags,
            metrics=scores,
            verdict=outcome,
            opponent=self.entries[self._opponent(index)].name,
            identical=index > 0 and _have_same_outputs(entry, self.first),
            versus=self._versus_rivals(index),
            diagnostics=_mean(self.diagnostics[index]),
            budget=budget(entry),
            seen_in_training=seen_in_training(entry, self.measured.examples),
            rewarded_with_primary=was_rewarded_with(entry, self.primary.name),
            **unread(entry),
        )

    def _caveat(self, index: int, system: ComparedSystem) -> str:
        """What the judges leave open about a system's verdict."""
        if self.measured.unchecked:
            return f"; meaning was not checked ({self.measured.unchecked})"
        if system["verdict"] != "better":
            return ""
        scores = self.differences.ignoring_seed_variation(index)
        damage = " or ".join(possible_damage(self.measured, index, scores, self._share_that_differs(index)))
        against = "the references" if self.measured.reference_tables else self.first.name
        return damage and f"; these rows cannot rule out that, against {against}, {damage}"

    def _opponent(self, index: int) -> int:
        """The entry that one must beat: the strongest of the first, the control and the start, or else the first."""
        if index == 0 or self.entries[index].role != "system":
            return 0
        rivals = [rival for rival, entry in enumerate(self.entries) if rival == 0 or entry.role in RIVALS]
        rivals = [rival for rival in rivals if not self._start_flags(rival)]
        return max(rivals, key=lambda rival: gain(self.differences.score(self.primary.name, rival), self.primary))

    def _start_flags(self, index: int) -> list[Flag]:
        """The judges' flags, if the entry is the starting model. Overlap metrics may pay it well for broken text."""
        if self.entries[index].role != "start":
            return []
        scores = self.differences.ignoring_seed_variation(index)
        return list(judge_flags(self.measured, index, scores, share=1))  # a smaller margin would spare RL an opponent

    def _verdict_and_flags(self, index: int, scores: dict[str, Score]) -> tuple[Verdict | None, list[Flag]]:
        """Judges an entry against its opponent. Damage, or a new fault in its text, makes a higher score "degraded"."""
        surface = self._surface_faults(index)
        surface_flags = [flag for flag, _ in surface]
        if index == 0:
            return None, surface_flags

        entry = self.entries[index]
        score = scores[self.primary.name]
        has_new_fault = any(is_new for _, is_new in surface)
        if entry.role in ("baseline", "start"):
            damage = self._start_flags(index)
            return verdict(score, self.primary, is_degraded=has_new_fault or bool(damage)), [*damage, *surface_flags]

        damage = self._damage(index)
        decisive = {0: score}
        if opponent := self._opponent(index):
            decisive[opponent] = self.differences.scores(self.primary.name, opponent)[index]
            prefix = f"against {self.entries[opponent].name}, "
            damage = damage or [
                Flag(kind=flag["kind"], message=prefix + flag["message"]) for flag in self._damage(index, opponent)
            ]
        outcome = verdict(decisive[opponent], self.primary, is_degraded=has_new_fault or bool(damage))

        styles = []
        for rival, change in decisive.items():
            flags, is_due_to_style = self._style_flags(index, rival, change)
            styles += flags
            if outcome and is_due_to_style and (rival == opponent or outcome != "worse"):
                outcome = "no evidence"
        return outcome, [*damage, *surface_flags, *styles]

    def _style_flags(self, index: int, against: int, change: Score) -> tuple[list[Flag], bool]:
        """Flags for a way of writing that another entry lacks, and whether their difference may be due to it."""
        other = self.entries[against]
        pair = self.entries[index].outputs[0], other.outputs[0], other.name
        flags = [*style_flags(*pair), *line_break_flags(*pair, self.measured.examples)]
        if not (flags and isinstance(self.primary, Metric)):
            return flags, False
        alike = self._difference_in_one_style(index, against, self.primary)
        flags[-1]["message"] += f" (written alike: {figures(alike, self.primary)})"
        return flags, alike["p"] >= SIGNIFICANCE or alike["delta"] * change["delta"] < 0

    def _surface_faults(self, index: int) -> list[tuple[Flag, bool]]:
        """The flags of each of an entry's runs, and whether each is new or notably worse than in the first system."""
        entry = self.entries[index]
        labelled = []
        for run, outputs, diagnostics in zip(entry.runs, entry.outputs, self.diagnostics[index], strict=True):
            first = _mean(self.diagnostics[0])
            degenerate = faults(diagnostics, self.usual, first, self.tolerance, bool(self.references))
            raised = [(fault.flag, fault.is_new) for fault in degenerate]
            if entry.role != "baseline":
                raised += self._pattern_faults(outputs)
            prefix = f"{run.name}: " if len(entry.runs) > 1 else ""
            for flag, is_new in raised:
                labelled.append((Flag(kind=flag["kind"], message=prefix + flag["message"]), is_new))
        return labelled

    def _pattern_faults(self, outputs: Sequence[str]) -> list[tuple[Flag, bool]]:
        """Wording that the outputs overuse or avoid, against the references or else the first system."""
        first_outputs = self.first.outputs[0]
        if self.references:
            return pattern_flags(outputs, self.references, first_outputs, "references")
        return pattern_flags(outputs, first_outputs, first_outputs, self.first.name)

    def _damage(self, index: int, against: int = 0) -> list[Flag]:
        """Flags for the judges and the other metrics that find an entry worse than another."""
        scores = self.differences.ignoring_seed_variation(index, against)
        return [
            *judge_flags(self.measured, index, scores, self._share_that_differs(index, against)),
            *metric_drops(self.measured, scores),
        ]

    def _share_that_differs(self, index: int, against: int = 0) -> float:
        return share_that_differs(self.entries[index], self.entries[against]) if self.measured.judges else 1.0

    def _difference_in_one_style(self, index: int, against: int, metric: Metric) -> Difference:
        """The difference from another entry, with every text lower-cased, detokenised and in whole sentences."""
        examples = [
            replace(row, source=_one_style(row.source), references=tuple(map(_one_style, row.references)))
            for row in self.measured.examples
        ]
        scored_tables = []
        for entry in (self.entries[index], self.entries[against]):
            outputs = [list(map(_output_in_one_style, texts, examples, strict=True)) for texts in entry.outputs]
            [tables] = statistics(outputs, examples, [metric])
            scored_tables.append((metric.score, tables))
        system, other = estimates(scored_tables, self.differences.sources)
        return difference(system, other)

    def _versus_rivals(self, index: int) -> dict[str, Difference]:
        """The differences from the trivial baseline, the control and the start, on the primary metric."""
        return {
            entry.name: self.differences.between(self.primary.name, index, rival)
            for rival, entry in enumerate(self.entries)
            if rival != index and (entry.role in RIVALS or entry.runs[0].spec in self.trivial_baselines)
        }


def _have_same_outputs(entry: Entry, other: Entry) -> bool:
    return [list(texts) for texts in entry.outputs] == [list(texts) for texts in other.outputs]


def _one_style(text: str) -> str:
    return "\n".join(map(normalised, text.splitlines()))


def _output_in_one_style(output: str, example: Example) -> str:
    return without_breaks_in_sentences(_one_style(output), example.source)


def _mean(runs: Sequence[Diagnostics]) -> Diagnostics:
    return {name: sum(run[name] for run in runs) / len(runs) for name in runs[0]}
