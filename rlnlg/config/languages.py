"""Languages, from the codes and the names that people and models give them."""

import re
from functools import cache

from rlnlg.errors import UserError


@cache
def language_code(language: str) -> str:
    """The shortest ISO 639 code of a language: `zh` for `zh-CN`, `zho_Hans`, `cmn` or `Chinese`."""
    from babel import Locale
    from babel.core import get_global

    written = language.strip().lower()
    primary = re.split("[-_]", written)[0]
    if primary in get_global("language_aliases"):
        return get_global("language_aliases")[primary].partition("_")[0]
    if primary in get_global("likely_subtags"):
        return primary
    for code, name in Locale("en").languages.items():
        if name.lower() == written:
            return code.partition("_")[0]
    raise UserError(f"language: {language} is not a language's code; set --language to one such as en, de, zh or ja")


def language_name(language: str) -> str:
    """A language's name in English."""
    from babel import Locale

    return Locale("en").languages.get(language_code(language), language)
