"""Where a job's uploaded files came from, so that its checkpoints find them on the machine that submitted it."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

ORIGINS = "RLNLG_ORIGINS"
"""In a job, the variable that maps each folder that was uploaded under another name to its own path, as JSON."""
NAMING_KEYS = ("metrics", "lm", "referrer")
"""The settings of a checkpoint that can name files."""


def origins_of(settings: Mapping[str, Any]) -> dict[str, str]:
    """The origin of each uploaded folder that the settings name. Outside a job there are none."""
    named = str([settings[key] for key in NAMING_KEYS])
    return {folder: origin for folder, origin in json.loads(os.environ.get(ORIGINS, "{}")).items() if folder in named}


def at_origins(settings: Mapping[str, Any], origins: Mapping[str, str]) -> dict[str, Any]:
    """The settings, with each uploaded folder that is absent here named by its origin."""

    def moved(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(moved, value))
        for folder, origin in origins.items():
            if value and not Path(folder).is_dir():
                value = value.replace(folder, origin)
        return value

    return {key: moved(value) if key in NAMING_KEYS else value for key, value in settings.items()}
