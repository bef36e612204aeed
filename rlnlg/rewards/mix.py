"""Weighted sums of rewards, which may take turns by step."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import entry_points
from typing import Any, cast

import numpy as np

from rlnlg.config import Generation
from rlnlg.data.completion import Completion
from rlnlg.data.example import Example
from rlnlg.errors import UserError
from rlnlg.metrics.metric import Array
from rlnlg.rewards.builtin import BUILTIN_NAMES, MIXES, Context, builtin_reward
from rlnlg.rewards.llm_judge import LLM_JUDGES
from rlnlg.rewards.picklable import Picklable
from rlnlg.rewards.plugins import FunctionReward
from rlnlg.rewards.reward import MetricReward, Reward, RewardError
from rlnlg.rewards.syntax import Part, RewardSpec, Term, public_options, read_turns
from rlnlg.rewards.user_code import import_object, users_code
from rlnlg.rewards.vector_env import EnvironmentReward, is_vector_env

ENTRY_POINTS = "rlnlg.rewards"

Sum = tuple[tuple[float, Reward], ...]


@dataclass(frozen=True)
class Payout:
    """What a mix paid for each output."""

    total: Array
    parts: dict[str, Array]
    """Each reward of the mix, unweighted. It is NaN where that reward abstained."""


@dataclass(frozen=True)
class Mix:
    """The reward of a run: one weighted sum, or several that alternate by step."""

    turns: tuple[Sum, ...]

    @property
    def terms(self) -> Sum:
        """The mean of the turns, which is what is paid outside a step of training."""
        return tuple((weight / len(self.turns), reward) for turn in self.turns for weight, reward in turn)

    def __call__(self, outputs: Sequence[str], examples: Sequence[Example], step: int | None = None) -> Payout:
        """Pays the outputs. Each must be scored by at least one of the rewards."""
        payout = self.paid(outputs, examples, step)
        for index in np.flatnonzero(np.isnan(payout.total)).tolist():
            raise RewardError(
                f'reward {" and ".join(payout.parts)} returned None for example "{examples[index].id}",'
                " and no other reward scored it"
            )
        return payout

    def paid(self, outputs: Sequence[str], examples: Sequence[Example], step: int | None = None) -> Payout:
        """The weighted sum of the rewards that did not abstain, or NaN where they all did."""
        terms = self.terms if step is None else self.turns[step % len(self.turns)]
        distinct = {reward.name: reward for _, reward in terms}
        parts = {name: reward(outputs, examples) for name, reward in distinct.items()}
        weighted = np.array([weight * parts[reward.name] for weight, reward in terms])
        may_abstain = np.array([[isinstance(getattr(reward, "built", None), FunctionReward)] for _, reward in terms])
        abstained = np.isnan(weighted) & may_abstain
        return Payout(np.where(abstained.all(axis=0), np.nan, np.where(abstained, 0, weighted).sum(axis=0)), parts)

    @property
    def needs_references(self) -> bool:
        return any(reward.needs_references for _, reward in self.terms)

    @property
    def fingerprint(self) -> str:
        return self._joined(lambda reward: reward.fingerprint)

    @property
    def fingerprint_with_secrets(self) -> str:
        """The fingerprint in checkpoints of rlnlg 0.1, which covered the values of secret options too."""
        return self._joined(lambda reward: getattr(reward, "fingerprint_with_secrets", reward.fingerprint))

    def _joined(self, fingerprint: Callable[[Reward], str]) -> str:
        return " | ".join(" ".join(f"{weight}*{fingerprint(part)}" for weight, part in turn) for turn in self.turns)

    def try_out(self, examples: Sequence[Example]) -> None:
        """Scores references as if they were outputs, so that a broken reward stops a run before a model loads."""
        texts = [(*example.references, example.source)[0] for example in examples]
        self([Completion(text, ids=range(len(text.split()))) for text in texts], examples)


def load_reward(spec: RewardSpec, settings: Generation | Context | None = None) -> Mix:
    context = settings if isinstance(settings, Context) else Context(settings or Generation())
    built: dict[str, Reward] = {}
    turns = []
    for turn in read_turns(spec):
        terms = []
        for term in _expanded(turn):
            reward = built[term.name] = built.get(term.name) or _picklable(term.resolved(), context)
            # Whichever sign is written, nobody means to raise a cost.
            sign = -1 if reward.is_cost else 1 if term.target == "perplexity" else None
            terms.append((term.weight if sign is None else sign * abs(term.weight), reward))
        turns.append(tuple(terms))
    return Mix(tuple(turns))


def _expanded(terms: Sequence[Term]) -> Iterator[Term]:
    for term in terms:
        if not (isinstance(term.target, str) and term.target in MIXES):
            yield term
        elif term.options:
            raise UserError(f"reward: {term.target} has no options; it stands for {MIXES[term.target]}")
        else:
            yield from (replace(part, weight=part.weight * term.weight) for part in read_turns(MIXES[term.target])[0])


def _picklable(term: Term, context: Context) -> Reward:
    reward = Picklable(term.target, partial(_build, replace(term, target=""), context))
    return reward.built if isinstance(reward.built, MetricReward) else cast(Reward, reward)


def _build(term: Term, context: Context, target: Part) -> Reward:
    term.mask_secrets()
    if is_vector_env(target):
        return EnvironmentReward(term.name, target)
    if not isinstance(target, str):
        function: Any = target
    elif target in LLM_JUDGES:
        return _llm_judge(term, target, context)
    elif target in BUILTIN_NAMES:
        return builtin_reward(target, term.name, term.options, context)
    elif ":" in target:
        function = import_object(target, "reward")
        if not callable(function):
            raise UserError(f"reward {target}: it is not a function or a class")
    elif installed := entry_points(group=ENTRY_POINTS, name=target):
        with users_code(f"reward {target} could not be imported"):
            function = installed[target].load()
    else:
        names = [*BUILTIN_NAMES, *LLM_JUDGES, *sorted(entry_points(group=ENTRY_POINTS).names)]
        raise UserError(f"{context.key}: {target} is not FILE.py:NAME, MODULE:NAME or one of {', '.join(names)}")
    return FunctionReward(term.name, function, term.options, context.settings)


def _llm_judge(term: Term, kind: str, context: Context) -> Reward:
    """A run with this reward resumes in a later release, and with the same model at another address."""
    if missing := {"url", "model"} - term.options.keys():
        raise UserError(f"reward: {kind} needs {min(missing)}, as in {kind}(url=http://localhost:8000/v1, model=NAME)")
    reward = FunctionReward(term.name, LLM_JUDGES[kind], term.options, context.settings)
    reward.prompts_are_messages = True
    options = public_options(term.options)
    reward.fingerprint = f"{kind}:{options['model']}:{options.get('criteria', '')}"
    return reward
