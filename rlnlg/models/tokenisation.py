"""Tokenisation for a pretrained model: from text to actions and back, with the special tokens that it expects."""

import math
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from rlnlg.config import Generation
from rlnlg.data.completion import Completion
from rlnlg.errors import UserError
from rlnlg.models.decoding import OutputFormat
from rlnlg.models.policy import Actions
from rlnlg.runtime.chat import CausalPrompter
from rlnlg.runtime.prompter import Prompter

POSITIONS_AFTER_PADDING = ("roberta", "xlm-roberta", "camembert")
"""These number their positions from one past the pad token's id."""


class Tokenisation(Prompter):
    """Turns sources into prompted token ids, references into actions, and actions back into text.

    It refuses length limits that are beyond the model's positions.
    """

    def __init__(self, model: Any, tokenizer: Any, settings: Generation) -> None:
        super().__init__(tokenizer, settings)
        self.output_format = self._format(model)
        self._check_positions(model)

    def _format(self, model: Any) -> OutputFormat:
        return _output_format(model, self.tokenizer, self.settings.max_output_tokens)

    def _check_positions(self, model: Any) -> None:
        limits = {
            "max_source_tokens": _positions(model.config, "encoder"),
            "max_output_tokens": _positions(model.config, "decoder") - len(self.output_format.bos),
        }
        for key, limit in limits.items():
            if getattr(self.settings, key) > limit:
                raise UserError(f"{key}: this model has positions for at most {limit}; lower --{key.replace('_', '-')}")

    def targets(self, references: Sequence[str]) -> Actions:
        """The actions that would write each reference."""
        return self.output_format.reference_actions(self.encode_outputs(references))

    def texts(self, actions: Actions) -> list[Completion]:
        """The output that each row of actions spells."""
        written = self.output_format.bodies(actions)
        outputs = zip(self.decode_outputs(written), written, actions.cut_off.flatten().tolist(), strict=True)
        return [Completion(text, ids, cut_off) for text, ids, cut_off in outputs]


class CausalTokenisation(Tokenisation, CausalPrompter):
    """The same for a decoder-only model, whose prompt and output share its positions."""

    def _format(self, model: Any) -> OutputFormat:
        """References end as the chat template ends an answer. Any end token of the model ends an output."""
        declared = model.generation_config.eos_token_id
        candidates = [
            self.end_of_turn,
            self.tokenizer.eos_token_id,
            *(declared if isinstance(declared, list) else [declared]),
        ]
        ends = list(dict.fromkeys(token for token in candidates if token is not None))
        if not ends:
            raise UserError("model: its config has no eos_token_id")
        pad = self.tokenizer.pad_token_id
        if pad is None or pad >= len(model.get_input_embeddings().weight):
            pad = ends[0]
        return OutputFormat((pad,), ends[0], pad, self.settings.max_output_tokens, other_eos=tuple(ends[1:]))

    def _check_positions(self, model: Any) -> None:
        source, output = self.settings.max_source_tokens, self.settings.max_output_tokens
        if source + output > (limit := _positions(model.config.get_text_config(), "decoder")):
            raise UserError(
                f"max_source_tokens: this model has {limit} positions for a prompt and its output together, and"
                f" {source} + {output} is more; lower --max-source-tokens or --max-output-tokens"
            )


def _positions(config: Any, side: str) -> float:
    """How many tokens the encoder or the decoder can take. With relative positions there is no limit."""
    config = getattr(config, side, None) or config  # a model joined from two others has a config for each
    if config.model_type == "led":
        positions = getattr(config, f"max_{side}_position_embeddings")
        window = max(config.attention_window)  # a source is padded to whole windows
        return positions - positions % window if side == "encoder" else positions
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":  # past this, one long row changes the rotation of its whole batch
        return rope["original_max_position_embeddings"]
    positions = getattr(config, "max_position_embeddings", None) or math.inf
    return positions - (config.pad_token_id + 1) if config.model_type in POSITIONS_AFTER_PADDING else positions


def _output_format(model: Any, tokenizer: Any, max_tokens: int) -> OutputFormat:
    """Works out a model's start, end and padding tokens, from its configs and how its tokeniser writes a target."""

    def special(name: str, *defaults: int | None) -> list[int]:
        for token in (getattr(model.generation_config, name), getattr(model.config, name, None), *defaults):
            if token is not None:
                return token if isinstance(token, list) else [token]
        raise UserError(f"model: its config has no {name}")

    target = tokenizer(text_target="a", return_special_tokens_mask=True)
    leading_specials = len(list(takewhile(bool, target["special_tokens_mask"])))
    leading = target["input_ids"][:leading_specials]
    forced = model.generation_config.forced_bos_token_id
    if forced is not None:
        leading = [forced]
    ends = special("eos_token_id", tokenizer.eos_token_id, tokenizer.sep_token_id)
    end = tokenizer.eos_token_id if tokenizer.eos_token_id in ends else ends[0]
    # mBART writes the target's language after the end token, and starts its decoder from it.
    language = target["input_ids"][-1] if target["input_ids"][-2:-1] == [end] else None
    start = special("decoder_start_token_id", language, model.generation_config.bos_token_id)[0]
    bos = (start,) if leading == [start] and forced is None else (start, *leading[:1])
    pad = special("pad_token_id", tokenizer.pad_token_id, end)[0]
    return OutputFormat(bos, end, pad, max_tokens, other_eos=tuple(token for token in ends if token != end))
