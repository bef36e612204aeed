"""The typed experiment: its keys, each task's defaults, and how files and flags merge."""

from rlnlg.config.defaults import STAGES, Stage
from rlnlg.config.generation import Drawing, Generation
from rlnlg.config.keys import Scope
from rlnlg.config.layers import Layer, merged, read_layers, resolve, to_yaml
from rlnlg.config.reading import columns_for
from rlnlg.config.schema import DATA_KEYS, Columns, Config, Placement
from rlnlg.config.tasks import TASKS, Task

__all__ = [
    "DATA_KEYS",
    "STAGES",
    "TASKS",
    "Columns",
    "Config",
    "Drawing",
    "Generation",
    "Layer",
    "Placement",
    "Scope",
    "Stage",
    "Task",
    "columns_for",
    "merged",
    "read_layers",
    "resolve",
    "to_yaml",
]
