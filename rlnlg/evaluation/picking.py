"""`--pick`: choosing one of a source's samples, by a reward (best-of-N) or by their agreement (MBR)."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rlnlg.data.completion import Completion
from rlnlg.data.example import Example
from rlnlg.errors import UserError
from rlnlg.metrics.metric import Array
from rlnlg.models.candidates import best_of
from rlnlg.rewards import Context, RewardSpec, load_reward
from rlnlg.rewards.language_check import check_language
from rlnlg.rewards.syntax import read_turns

MBR, USUAL_UTILITY = "mbr", "chrf"


class Picker:
    """Gives each sample a value, and picks the best of each source."""

    def __init__(self, spec: RewardSpec, context: Context) -> None:
        term = read_turns(spec)[0][0]
        self.is_mbr = term.target == MBR
        if self.is_mbr and (spec != term.written or term.options.keys() - {"utility"}):
            raise UserError("pick: write mbr alone, or mbr(utility=NAME) with a reward that reads references")
        spec = term.options.get("utility", USUAL_UTILITY) if self.is_mbr else spec
        self.reward = load_reward(spec, replace(context, key="pick"))
        if self.is_mbr and not self.reward.needs_references:
            raise UserError(f"pick: {spec} reads no references, so it cannot measure how far samples agree")
        self.reads_references = False
        """Whether it may be an oracle, which could not be used on new text. `check` finds that out."""

    def check(self, examples: Sequence[Example]) -> None:
        """Finds what would stop the picking, before any model is loaded."""
        if not examples:
            return
        check_language([self.reward], examples)
        if self.is_mbr:
            return
        if self.reward.needs_references and (bare := [row.id for row in examples if not row.references]):
            raise UserError(f'pick: it needs references, but example "{bare[0]}" has none')
        self.reward.try_out(examples[:1])
        tests = [getattr(reward, "may_read_references", None) for _, reward in self.reward.terms]
        self.reads_references = self.reward.needs_references or any(test(examples[0]) for test in tests if test)

    def __call__(self, groups: Sequence[Sequence[Completion]], examples: Sequence[Example]) -> list[Completion]:
        if self.is_mbr:
            values = list(map(self._agreement, groups, examples, strict=True))
        else:
            owners = [example for example, group in zip(examples, groups, strict=True) for _ in group]
            values = list(
                self.reward([text for group in groups for text in group], owners).total.reshape(len(groups), -1)
            )
        return list(map(best_of, groups, values, strict=True))

    def _agreement(self, group: Sequence[Completion], example: Example) -> Array:
        """Each sample's mean utility, with every sample in turn as the reference."""
        counts = Counter(text for text in group if text.strip())
        if len(counts) < 2:
            return np.zeros(len(group))
        rows = [replace(example, references=(str(reference),)) for reference in counts for _ in counts]
        utilities = self.reward(list(counts) * len(counts), rows).total.reshape(len(counts), -1)  # (reference, sample)
        means = dict(zip(counts, np.average(utilities, axis=0, weights=list(counts.values())), strict=True))
        return np.array([means.get(text, 0.0) for text in group])
