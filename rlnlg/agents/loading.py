"""Finding the algorithm that `agent` names: a built-in one, one in the user's file, or an object from Python."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from rlnlg.agents.algorithms import ALGORITHMS, Algorithm
from rlnlg.agents.objectives import reinforce
from rlnlg.errors import UserError
from rlnlg.rewards.picklable import Picklable
from rlnlg.rewards.user_code import fingerprint, import_object, users_code

if TYPE_CHECKING:
    from torch import Tensor

AgentSpec = str | Algorithm | Callable[..., Any]
"""A name, FILE.py:NAME, MODULE:NAME, an Algorithm, or a function from rewards to advantages."""


@dataclass(frozen=True)
class LoadedAlgorithm:
    algorithm: Algorithm
    fingerprint: str
    """A built-in algorithm's name. For the user's own, it changes when the definition does."""


def agent_name(spec: AgentSpec) -> str:
    """How a config records an agent. An object's name is in brackets, so it is never taken for a built-in one."""
    return spec if isinstance(spec, str) else f"<{getattr(spec, '__name__', type(spec).__name__)}>"


def load_algorithm(spec: AgentSpec) -> Picklable[LoadedAlgorithm]:
    """The algorithm, in a form that Ray's workers can load again."""
    return Picklable(spec, partial(_load, agent_name(spec)))


def _load(name: str, spec: AgentSpec) -> LoadedAlgorithm:
    if isinstance(spec, str) and spec in ALGORITHMS:
        return LoadedAlgorithm(ALGORITHMS[spec], spec)
    if isinstance(spec, str) and ":" not in spec:
        raise UserError(f"agent: {spec} is not FILE.py:NAME, MODULE:NAME or one of {', '.join(ALGORITHMS)}")
    given = import_object(spec, "agent") if isinstance(spec, str) else spec
    if not isinstance(given, Algorithm) and not callable(given):
        raise UserError(f"agent: {name} is neither an Algorithm nor a function from rewards to advantages")
    algorithm = given if isinstance(given, Algorithm) else Algorithm(estimate=given)
    checked = algorithm
    if _is_users(algorithm.estimate):
        checked = replace(checked, estimate=partial(_checked_estimate, name, algorithm.estimate))
    if _is_users(algorithm.objective):
        checked = replace(checked, objective=partial(_checked_objective, name, algorithm.objective))
    return LoadedAlgorithm(checked, _fingerprint(algorithm))


def _is_users(function: Any) -> bool:
    return getattr(function, "__module__", None) not in (Algorithm.__module__, reinforce.__module__)


def _fingerprint(algorithm: Algorithm) -> str:
    """Covers the user's source, and each field that is not at its default."""
    defaults = vars(Algorithm())
    changed = {key: value for key, value in vars(algorithm).items() if value != defaults[key]}
    for key in changed.keys() & {"estimate", "objective"}:
        function = changed[key]
        changed[key] = fingerprint(function, {}) if _is_users(function) else function.__name__
    return f"{algorithm.__name__}@{hashlib.sha256(repr(changed).encode()).hexdigest()[:12]}"


def _checked_estimate(name: str, estimate: Callable[..., Any], rewards: Tensor) -> Tensor:
    import torch

    with users_code(f"agent {name} failed in its estimate", UserError):
        advantages = torch.as_tensor(estimate(rewards.clone())).to(rewards)
    if advantages.shape != rewards.shape:
        shapes = f"advantages of shape {tuple(advantages.shape)} for rewards of shape {tuple(rewards.shape)}"
        raise UserError(f"agent {name} returned {shapes}; both are (sources, samples)")
    if rewards.isfinite().all() and not advantages.isfinite().all():
        group = rewards[~advantages.isfinite().all(dim=1)][0]
        raise UserError(f"agent {name} returned an advantage that is not finite for the rewards {group.tolist()}")
    return advantages


def _checked_objective(
    name: str, objective: Callable[..., Any], scores: Any, experience: Any, advantages: Tensor
) -> Tensor:
    with users_code(f"agent {name} failed in its objective", UserError):
        losses = objective(scores, experience, advantages)
    if not getattr(losses, "requires_grad", False):
        raise UserError(f"agent {name}: its objective must return a tensor that is computed from scores.log_probs")
    if losses.shape[:1] != advantages.shape[:1]:
        raise UserError(
            f"agent {name}: its objective must return a loss for each source, sample or action, and not shape"
            f" {tuple(losses.shape)}; the agent takes the mean over the whole batch"
        )
    return losses
