"""RL fine-tuning and honest evaluation of text generators."""

import os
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
        export,
        generate,
        lm,
        load,
        run,
        submit,
        sweep,
        train,
    )

# PyTorch then asks Linux for huge pages, which makes a large new tensor four times as quick to fill.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

__all__ = [
    "Algorithm",
    "UserError",
    "check_reward",
    "compare",
    "demo",
    "evaluate",
    "export",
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
