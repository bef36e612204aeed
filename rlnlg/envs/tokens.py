"""Generation a token at a time, for agents from other libraries."""

import copy
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from rlnlg.data.completion import Completion
from rlnlg.data.conversations import prompt_of
from rlnlg.data.example import Example
from rlnlg.data.readers import Data
from rlnlg.envs.episodes import Episodes
from rlnlg.models.location import ModelLocation
from rlnlg.rewards import Mix, RewardSpec
from rlnlg.runtime.chat import CausalPrompter
from rlnlg.runtime.languages import set_languages
from rlnlg.runtime.prompter import Prompter
from rlnlg.runtime.prompts import check_prompt

Observation = dict[str, Any]


class TokenGenerationEnv(gymnasium.Env[Observation, np.int64]):
    """Pays nothing until the end token or the length limit, and then what the whole-sequence environment would.

    The limit is part of the task and the output's length is observed, so reaching it terminates the episode.
    """

    def __init__(self, data: Data, reward: RewardSpec | Mix, tokenizer: Any, **settings: Any) -> None:
        """`tokenizer` is a transformers tokeniser, or the hub name or folder of one."""
        self.episodes = Episodes(data, reward, **settings)
        if not callable(tokenizer) and "prompt" not in settings:
            self.episodes.settings = ModelLocation(str(tokenizer), None).with_default_prompt(self.episodes.settings)
        generation = self.episodes.settings
        check_prompt(generation)
        if callable(tokenizer):
            tokenizer, ends = copy.deepcopy(tokenizer), []  # the caller's keeps its own languages and spacing
        else:
            from rlnlg.runtime.loading import end_tokens, load_tokenizer

            tokenizer, ends = load_tokenizer(str(tokenizer)), end_tokens(str(tokenizer))
        set_languages(tokenizer, generation)
        self.tokenizer, self.prompter = tokenizer, Prompter(tokenizer, generation)
        self.ends = ends or [tokenizer.eos_token_id]
        if tokenizer.chat_template and not self.prompter.closing_specials:  # an encoder's input would be closed
            self.prompter = chat = CausalPrompter(tokenizer, generation)
            self.ends += [] if chat.end_of_turn is None else [chat.end_of_turn]
        self.limits = {"source": generation.max_source_tokens, "output": generation.max_output_tokens}
        sizes = {"source": len(tokenizer), "output": self.prompter.output_vocabulary_size}
        spaces: dict[str, gymnasium.Space[Any]] = {}
        for name, limit in self.limits.items():
            spaces[name] = Box(0, sizes[name] - 1, (limit,), np.int64)
            spaces[f"{name}_length"] = Discrete(limit + 1)
        self.observation_space, self.action_space = Dict(spaces), Discrete(sizes["output"])
        self.examples: list[Example] = []
        self.ids: dict[str, list[int]] = {}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self.examples = self.episodes.draw(1, self.np_random, options)
        self.ids = {
            "source": self.prompter.source(prompt_of(self.examples[0], self.episodes.settings)),
            "output": [],
        }
        return self._observe(), {"id": self.examples[0].id}

    def step(self, action: np.int64) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        written = self.ids["output"]
        written.append(int(action))
        has_ended = written[-1] in self.ends
        if not has_ended and len(written) < self.limits["output"]:
            return self._observe(), 0.0, False, False, {}
        [text] = self.prompter.decode_outputs([written])
        reward, info = self.episodes.pay_one(Completion(text, written, cut_off=not has_ended), self.examples)
        return self._observe(), reward, True, False, {**info, "output": text}

    def _observe(self) -> Observation:
        observation: Observation = {}
        for name, ids in self.ids.items():
            padding = [self.tokenizer.pad_token_id or 0] * (self.limits[name] - len(ids))
            observation |= {name: np.array(ids + padding, dtype=np.int64), f"{name}_length": np.int64(len(ids))}
        return observation
