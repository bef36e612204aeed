"""Prompting a decoder-only model: through its chat template where it has one, and otherwise with plain text."""

from collections.abc import Sequence
from typing import Any

from jinja2 import TemplateError

from rlnlg.config import Generation
from rlnlg.config.generation import Turns
from rlnlg.errors import UserError
from rlnlg.runtime.prompter import SOURCE_MARK, Prompter
from rlnlg.runtime.prompts import Prompted

ANSWER_MARK = "ANSWER0MARK"
TEMPLATE_DEFAULTS = {
    "enable_thinking": "{%- set enable_thinking = enable_thinking | default(false) %}",
    "strftime_now": "{%- macro strftime_now(format) %}26 Jul 2024{% endmacro %}",
}
"""Left to themselves, some templates spend the output on reasoning, or give another prompt each day."""


class CausalPrompter(Prompter):
    """Encodes prompts that a decoder-only model continues, and the outputs that continue them."""

    def __init__(self, tokenizer: Any, settings: Generation) -> None:
        self.is_chat = bool(settings.chat_template and tokenizer.chat_template)
        if self.is_chat:
            _fix_template_defaults(tokenizer)
        super().__init__(tokenizer, settings)
        self.gap = "" if settings.prompt_around()[1][-1:].isspace() else " "  # between the prompt and the output
        self.end_of_turn: int | None = None
        if self.is_chat:
            self._read_answer_format()

    def text(self, prompt: Prompted) -> str:
        if not self.is_chat:
            return super().text(prompt)
        return self._rendered((*self.settings.with_system(prompt.earlier), ("user", str(prompt))))

    def _rendered(self, turns: Turns) -> str:
        messages = [{"role": role, "content": content} for role, content in turns]
        is_open = turns[-1][0] == "user"
        try:
            return self.tokenizer.apply_chat_template(messages, add_generation_prompt=is_open, tokenize=False)
        except TemplateError as error:
            roles = ", ".join(role for role, _ in turns)
            raise UserError(f"model: its chat template refuses messages from {roles}: {error}") from None

    def _encode(self, text: str) -> list[int]:
        """A template writes its own special tokens. Plain text gets those that open a text, and none that end it."""
        if self.is_chat:
            return self._encode_bare(text)
        ids = self.tokenizer.encode(text, verbose=False)
        return ids[: len(ids) - self.closing_specials] or [self.tokenizer.eos_token_id]

    def _around_source(self, prompt: Prompted) -> tuple[int, int]:
        before, after = self.text_around(prompt)
        return len(self._encode(before)), len(self._encode_bare(after))

    def _read_answer_format(self) -> None:
        """Finds what the template puts before an answer, and the token that it ends one with."""
        question = (("user", SOURCE_MARK),)
        prompt = self._rendered(question)
        before, _, after = self._rendered((*question, ("assistant", ANSWER_MARK))).partition(ANSWER_MARK)
        self.gap = " " if before == prompt + " " else ""
        specials = {token for token, added in self.tokenizer.added_tokens_decoder.items() if added.special}
        self.end_of_turn = next((token for token in self._encode_bare(after) if token in specials), None)

    def encode_outputs(self, texts: Sequence[str]) -> list[list[int]]:
        """Each text is encoded after a line break, as at the start of a text some tokenisers would add a space."""
        lead = len(self._encode_bare("\n"))
        lines = [f"\n{self.gap}{text.strip()}".rstrip(" ") for text in texts]
        return [ids[lead:] for ids in self.tokenizer(lines, add_special_tokens=False, verbose=False)["input_ids"]]


def _fix_template_defaults(tokenizer: Any) -> None:
    """Writes the defaults into the template itself, so that a saved tokeniser gives the same prompts."""
    template = tokenizer.get_chat_template()
    for name, line in TEMPLATE_DEFAULTS.items():
        if name in template and line not in template:
            template = tokenizer.chat_template = line + template
