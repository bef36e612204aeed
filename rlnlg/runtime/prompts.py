"""Reading and checking the text of `--prompt`."""

import re
from typing import NamedTuple

from rlnlg.config import Generation
from rlnlg.config.generation import Turns
from rlnlg.errors import UserError

BRACED = re.compile(r"\{\s*[\w.-]*\s*\}")


class Prompted(NamedTuple):
    """A row's prompt in three parts. Only the middle one is cut where the whole is too long."""

    before: str
    text: str
    after: str
    earlier: Turns = ()
    """The messages before it, if the row is a conversation."""

    def __str__(self) -> str:
        return self.before + self.text + self.after


def with_line_breaks(typed: str) -> str:
    """A prompt from a command line, with a line break for each backslash and n.

    Two backslashes and n stand for a literal backslash and n.
    """
    return "\\n".join(part.replace("\\n", "\n") for part in typed.split("\\\\n"))


def check_prompt(settings: Generation) -> None:
    """Refuses a second `{source}`, and braces that look like a field but name none. Other braces are text."""
    rest = "".join(settings.prompt_around())
    for braced in BRACED.findall(rest) if settings.prompt_columns else ():
        if braced[1:-1] not in settings.prompt_fields():
            raise UserError(f"prompt: nothing fills {braced}; write {{source}} once, and any column by its name")
