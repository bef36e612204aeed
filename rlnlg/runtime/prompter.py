"""Converting between text and a pretrained tokeniser's ids, for policies and the token environment alike."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import takewhile
from typing import Any

from rlnlg.config import Generation
from rlnlg.config.generation import Turns
from rlnlg.errors import UserError
from rlnlg.runtime.languages import MARIAN_TAG
from rlnlg.runtime.prompts import Prompted

PEGASUS_BREAK = "<n>"
WORD_START = "▁"
"""Sentencepiece's mark for the space before a word."""
SOURCE_MARK = "SOURCE0MARK"
"""A stand-in that shows what is put around a source."""


class Prompter:
    """Encodes prompted sources and outputs as token ids, and decodes outputs back to text."""

    def __init__(self, tokenizer: Any, settings: Generation) -> None:
        self.tokenizer = tokenizer
        self.settings = settings
        self.whole = lru_cache(maxsize=1024)(self._whole)
        self.tag: str = tokenizer.init_kwargs.get(MARIAN_TAG, "")
        self.has_break_token = self._has_token(PEGASUS_BREAK)
        # A Marian model may have a vocabulary of its own for outputs.
        self.output_vocabulary_size = len(getattr(tokenizer, "target_encoder", tokenizer))

        is_special = tokenizer("a", return_special_tokens_mask=True)["special_tokens_mask"]
        self.closing_specials = len(list(takewhile(bool, is_special[::-1])))
        if (taken := sum(self._around_source(self._as_prompt("")))) >= settings.max_source_tokens:
            raise UserError(f"max_source_tokens: the prompt alone takes {taken} tokens")

        # Cleaning up turns "john 's dog ." into "john's dog.". Only a tokeniser that cannot tell them apart needs it.
        if self._encode_bare("a .") != self._encode_bare("a."):
            tokenizer.clean_up_tokenization_spaces = tokenizer.init_kwargs["clean_up_tokenization_spaces"] = False

    def _has_token(self, token: str) -> bool:
        return self.tokenizer.convert_tokens_to_ids(token) not in (None, self.tokenizer.unk_token_id)

    def _encode_bare(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False, verbose=False)

    def _around_source(self, prompt: Prompted) -> tuple[int, int]:
        """How many tokens the prompt puts before its source, and after it."""
        before, after = self.text_around(prompt)
        return len(self._encode_bare(before)), len(self._encode_bare(after)) + self.closing_specials

    def text_around(self, prompt: Prompted) -> tuple[str, str]:
        """All that the model reads before the prompt's source, and after it."""
        before, _, after = self.text(prompt._replace(text=SOURCE_MARK)).partition(SOURCE_MARK)
        return before, after

    def _as_prompt(self, source: str | Prompted) -> Prompted:
        before, after = self.settings.prompt_around()
        return Prompted(before, source, after) if isinstance(source, str) else source

    def text(self, prompt: Prompted) -> str:
        """The prompted source, after a paragraph for each earlier message."""
        return "\n\n".join([*(content for _, content in self.settings.with_system(prompt.earlier)), str(prompt)])

    def _encode(self, text: str) -> list[int]:
        if self.tag and not text.startswith(">>"):
            text = f"{self.tag} {text}"
        return self.tokenizer.encode(text, verbose=False)

    def _whole(self, prompt: Prompted) -> list[int]:
        """The ids of the prompted source, however long."""
        return self._encode(self.text(prompt))

    def is_cut(self, source: str | Prompted) -> bool:
        """Whether the prompted source is over `max_source_tokens`, and so is truncated."""
        return len(self.whole(self._as_prompt(source))) > self.settings.max_source_tokens

    def source(self, source: str | Prompted) -> list[int]:
        """The ids of the prompted source, after the earlier messages of its conversation.

        A long one loses its oldest exchanges first, and then the ends of its system message and its source.
        What follows the source always stays.
        """
        prompt, limit = self._as_prompt(source), self.settings.max_source_tokens
        while self.is_cut(prompt) and (shorter := _without_first_exchange(prompt.earlier)) != prompt.earlier:
            prompt = prompt._replace(earlier=shorter)
        if prompt.earlier and (excess := len(self.whole(prompt)) - limit) > 0:
            prompt = prompt._replace(earlier=self._shortened_system(prompt.text, prompt.earlier, excess))
        if len(ids := self.whole(prompt)) <= limit:
            return ids
        tail = min(self._around_source(prompt._replace(earlier=()))[1], limit)
        return ids[: limit - tail] + ids[len(ids) - tail :]

    def _shortened_system(self, source: str, system: Turns, excess: int) -> Turns:
        """Cuts a row's own system message, so that the source has at least half of the room that the two share."""
        ids, source_size = self._encode_bare("\n\n".join(text for _, text in system)), len(self._encode_bare(source))
        room = len(ids) + source_size - excess
        kept = max(room - source_size, room // 2, 0)
        return system if kept >= len(ids) else (("system", self.tokenizer.decode(ids[:kept])),)

    def lost_characters(self, source: str) -> int:
        """How many characters of the source become the unknown token. Spaces do not count."""
        if self.tokenizer.unk_token_id not in self.whole(self._as_prompt(source)):
            return 0
        unknown = [piece for piece in self._unknown_pieces(source) if piece.strip() != self.tokenizer.unk_token]
        return sum(not character.isspace() for character in "".join(unknown))

    def _unknown_pieces(self, text: str) -> list[str]:
        tokenizer = self.tokenizer
        unknown = tokenizer.unk_token_id
        if not tokenizer.is_fast:  # these give an unknown piece as it was written
            pieces = tokenizer.tokenize(text)
            return [piece.lstrip(WORD_START) for piece in pieces if tokenizer.convert_tokens_to_ids(piece) == unknown]
        encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        spans = zip(encoded["input_ids"], encoded["offset_mapping"], strict=True)
        return [text[start:end] for token, (start, end) in spans if token == unknown]

    def encode_outputs(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids that would write each text, with no special token around them."""
        if self.has_break_token:
            texts = [re.sub(r"\r?\n", PEGASUS_BREAK, text.strip()) for text in texts]
        return self.tokenizer(text_target=list(texts), add_special_tokens=False, verbose=False)["input_ids"]

    def decode_outputs(self, outputs: Sequence[Sequence[int]]) -> list[str]:
        """The text of each output. Ids past the vocabulary, from a padded embedding table, are dropped."""
        known = [[token for token in ids if token < self.output_vocabulary_size] for ids in outputs]
        texts = self.tokenizer.batch_decode(known, skip_special_tokens=True)
        if self.has_break_token:
            texts = [re.sub(f" *{PEGASUS_BREAK} *", "\n", text) for text in texts]
        return [text.strip() for text in texts]


def _without_first_exchange(turns: Turns) -> Turns:
    """Drops the messages before the user's second one, apart from the system's."""
    asked = [index for index, (role, _) in enumerate(turns) if role == "user"]
    end = asked[1] if len(asked) > 1 else len(turns)
    return tuple(turn for index, turn in enumerate(turns) if index >= end or turn[0] == "system")
