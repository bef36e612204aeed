"""Rows that hold a conversation: lists of messages, each with a `role` and a `content`."""

import re
from collections.abc import Mapping
from typing import Any

from rlnlg.config import Generation
from rlnlg.config.generation import Turns
from rlnlg.data.cells import as_python, parsed_fields
from rlnlg.data.example import Example
from rlnlg.data.prompt_fields import filled_prompt
from rlnlg.errors import UserError
from rlnlg.runtime.prompts import Prompted

Message = dict[str, Any]

PROMPT_MESSAGES = "prompt_messages"
"""The column that holds a row's conversation up to the user's last message, which is its source."""
ROLES = ("system", "user", "assistant")
_SAVED_MESSAGES = re.compile(r"""\[\s*\{\s*["'](role|content)["']\s*:""")


def messages_in(value: Any) -> list[Message] | None:
    """A cell's messages, or None if it holds no conversation. A table's cell has them as text."""
    if isinstance(value, str):
        value = parsed_fields(value) if _SAVED_MESSAGES.match(value) else None
        if isinstance(value, str):
            raise UserError("its messages are not valid JSON")
    value = as_python(value)
    if not (isinstance(value, list | tuple) and value):
        return None
    if not all(isinstance(item, Mapping) and "role" in item for item in value):
        return None
    return [{"role": _role(item), "content": _text(item)} for item in value]


def _role(message: Mapping[str, Any]) -> str:
    """A template would drop a message with any other role, or show the model a role that it does not know."""
    role = str(message["role"]).strip().lower()
    if role not in ROLES:
        raise UserError(f"a message's role must be one of {', '.join(ROLES)}, not {message['role']!r:.40}")
    return role


def _text(message: Mapping[str, Any]) -> str:
    """A message's content: a text, or a list of parts that are all text."""
    calls = message.get("tool_calls")
    content = None if calls is not None and len(calls) else as_python(message.get("content"))
    if isinstance(content, str):
        return content
    if isinstance(content, list) and all(isinstance(part, Mapping) and part.get("text") for part in content):
        return "".join(str(part["text"]) for part in content)
    raise UserError('each message needs a text as its "content"; tool calls and images are not read')


def split_answer(messages: list[Message]) -> tuple[list[Message], list[str]]:
    """The messages that are the prompt, and the assistant's answer as a reference, if the conversation ends in one."""
    has_answer = messages[-1]["role"] == "assistant"
    prompt = messages[:-1] if has_answer else messages
    if not prompt or prompt[-1]["role"] != "user":
        raise UserError("a conversation must end with a message from the user, or with the assistant's answer to one")
    return prompt, [messages[-1]["content"]] if has_answer and messages[-1]["content"].strip() else []


def is_conversation(example: Example) -> bool:
    return PROMPT_MESSAGES in example.columns


def earlier_turns(example: Example) -> Turns:
    """The role and the text of each message before the source."""
    return tuple((message["role"], message["content"]) for message in example.columns.get(PROMPT_MESSAGES, ())[:-1])


def prompt_of(example: Example, settings: Generation) -> Prompted:
    """All that a model is given for a row."""
    return filled_prompt(example, settings)._replace(earlier=earlier_turns(example))


def prompt_messages(example: Example, settings: Generation) -> list[Message]:
    """The row as a conversation, whose last message is its prompted source."""
    prompt = prompt_of(example, settings)
    turns = (*settings.with_system(prompt.earlier), ("user", str(prompt)))
    return [{"role": role, "content": content} for role, content in turns]
