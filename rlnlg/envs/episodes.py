"""What the environments share: the examples to draw from, and the reward that pays for an output."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from rlnlg.config import Columns, Generation, columns_for, resolve
from rlnlg.data.completion import is_cut_off
from rlnlg.data.example import Example
from rlnlg.data.prompt_fields import check_fields
from rlnlg.data.readers import Data
from rlnlg.data.splits import read_split
from rlnlg.data.tasks import task_rows
from rlnlg.errors import UserError
from rlnlg.metrics.metric import Array
from rlnlg.rewards import Context, Mix, RewardSpec, load_reward
from rlnlg.rewards.language_check import check_language


class Episodes:
    """The examples and the reward of an environment."""

    def __init__(self, data: Data, reward: RewardSpec | Mix, **settings: Any) -> None:
        """`settings` are config keys such as `task`, `prompt` and `language`."""
        if unknown := settings.keys() - {*Generation.model_fields, *Columns.model_fields}:
            raise UserError(f"unknown key {min(unknown)}")
        self.settings = resolve(Generation, [settings])
        context = Context(self.settings, lambda: self.examples)
        self.reward = reward if isinstance(reward, Mix) else load_reward(reward, context)
        is_read = isinstance(data, list) and data and all(isinstance(row, Example) for row in data)
        columns = columns_for([settings], self.settings)
        if is_read:
            self.examples: list[Example] = cast(list[Example], data)
        else:
            rows = read_split(data, "train", self.reward.needs_references, columns)
            self.examples = task_rows(rows, self.settings.task)
        if not isinstance(reward, Mix):  # training has checked the mix that it passes
            check_fields(self.examples, self.settings)
            check_language([self.reward], self.examples)
        self.step: int | None = None

    def draw(self, count: int, random: np.random.Generator, options: dict[str, Any] | None) -> list[Example]:
        """Chooses the episodes' examples: `options["examples"]`, those at `options["indices"]`, or random ones.

        `options["step"]` says whose turn it is, where rewards alternate.
        """
        options = options or {}
        self.step = options.get("step")
        for key in ("examples", "indices"):
            if options.get(key) is not None and len(options[key]) != count:
                raise ValueError(f"{key} must name {count} examples, one an environment, got {len(options[key])}")
        if options.get("examples") is not None:
            return list(options["examples"])
        indices = options.get("indices")
        if indices is None:
            indices = random.integers(len(self.examples), size=count).tolist()
        return [self.examples[index] for index in indices]

    def pay(self, outputs: Sequence[str], examples: Sequence[Example]) -> tuple[Array, dict[str, Any]]:
        """The bare rewards, and a vector environment's `info`."""
        if len(outputs) != len(examples):
            raise ValueError(f"expected {len(examples)} outputs after a reset, got {len(outputs)}")
        payout = self.reward(outputs, examples, self.step)
        cut_off = np.array(list(map(is_cut_off, outputs)))
        return payout.total, {"parts": payout.parts, "cut_off": cut_off}

    def pay_one(self, output: str, examples: Sequence[Example]) -> tuple[float, dict[str, Any]]:
        rewards, info = self.pay([output], examples)
        parts = {name: float(values[0]) for name, values in info["parts"].items()}
        return float(rewards[0]), {"parts": parts, "cut_off": bool(info["cut_off"][0])}
