"""RL fine-tuning and honest evaluation of text generators."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rlnlg.errors import UserError

if TYPE_CHECKING:
    from rlnlg.api import (
        Algorithm,
        check_reward,
        compare,
        demo,
        evaluate,
        generate,
        lm,
        load,
        run,
        submit,
        sweep,
        train,
    )

__all__ = [
    "Algorithm",
    "UserError",
    "check_reward",
    "compare",
    "demo",
    "evaluate",
    "generate",
    "lm",
    "load",
    "run",
    "submit",
    "sweep",
    "train",
]


def __getattr__(name: str) -> Any:
    """Imports the API on first use, so that `rlnlg --help` stays quick."""
    if name in __all__:
        return getattr(import_module("rlnlg.api"), name)
    raise AttributeError(f"module 'rlnlg' has no attribute {name!r}")
