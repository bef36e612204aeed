"""Whether a text mentions a value, allowing for how people write names, numbers and dates."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from os.path import commonprefix

from rlnlg.data.words import unspaced_runs, words

STEM = 5
"""Two forms of one word share this many of their first letters."""
ENDING = re.compile(
    r"(?:[aeioymt]|ia|[aei]?n|ian|u?ese|ish|i[ac]?l|al|ic|is[mt]|e?d|i?ng|e?r|ly|i?on|ie|um|i?stan|st)?s?"
)
"""What may follow the part that two forms of an English word share, as in Mexico and Mexican, but not Indiana."""
FILLERS = frozenset(
    ["the", "a", "an", "of", "and", "or", "in", "at", "on", "for", "to", "s", "fc", "language", "people"]
)
NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
ALIASES = {
    "united states": ("us", "usa", "u s", "america", "american", "americans"),
    "riverside": ("river",),
    "united kingdom": ("uk", "u k", "britain", "british"),
}
_NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?")
_MINUS = re.compile(r"(?<!\d)[-−–] ?\d|\b(?:minus|negative|below)\b", re.IGNORECASE)


def plain(text: str) -> str:
    """The text in lower case, with no accents and no punctuation."""
    bare = "".join(part for part in unicodedata.normalize("NFKD", text) if not unicodedata.combining(part))
    return " ".join(words(re.sub(r"-[lr][rsc]b-| -(?=(?:s|ly)\b)", "", bare)))


def numbers(text: str) -> set[float]:
    """The numbers in a text, whether in digits or, up to twelve, in words."""
    spelt_out = {float(NUMBERS.index(word)) for word in words(text) if word in NUMBERS}
    return spelt_out | {float(digits.replace(",", "")) for digits in _NUMBER.findall(text)}


class Text:
    """A text prepared for finding the values that it mentions."""

    def __init__(self, text: str) -> None:
        self.plain = f" {plain(text)} "
        self.numbers = numbers(text)
        self.has_minus = bool(_MINUS.search(text))
        self.pronouns = () if "US" in text or text.islower() else ("us",)
        self.by_stem: dict[str, list[str]] = defaultdict(list)
        for word in self.plain.split():
            self.by_stem[_stem(word)].append(word)

    def mentions(self, value: str) -> bool:
        """Whether the text mentions the value, or its part before a comma or a bracket.

        It must have every word of a short value, and most words of a long one.
        """
        if date := re.fullmatch(r"(\d{4})-(\d\d)-(\d\d)", value):
            return {float(date[1]), float(date[3])} <= self.numbers
        if amount := re.fullmatch(r"(-?)([\d.]*\d)(?: \(.*\))?", value):
            return numbers(amount[2]) <= self.numbers and (self.has_minus or not amount[1])
        name, wanted = _name_and_words(value)
        if self._offset(name) is not None:
            return True
        return bool(wanted) and sum(map(self._has_form_of, wanted)) >= len(wanted) - len(wanted) // 4

    def place(self, value: str) -> int | None:
        """How many words come before the value's first mention, if it has one."""
        if not self.mentions(value):
            return None
        name, wanted = _name_and_words(value)
        if (offset := self._offset(name)) is not None:
            return self.plain.count(" ", 0, offset)
        text_words, stems = self.plain.split(), set(map(_stem, wanted))
        return next((index for index, word in enumerate(text_words) if _stem(word) in stems), len(text_words))

    def _offset(self, name: str) -> int | None:
        """Where the text has the name word for word, or else an alias of it."""
        aliases = [alias for alias in ALIASES.get(name, ()) if alias not in self.pronouns]
        return next((offset for form in (name, *aliases) if (offset := self.plain.find(f" {form} ")) >= 0), None)

    def _has_form_of(self, word: str) -> bool:
        return any(_differ_in_ending(word, other) for other in self.by_stem.get(_stem(word), ()))


def _differ_in_ending(*forms: str) -> bool:
    """Whether words of one stem differ at most in an ending. Outside the Latin alphabet, any ending will do."""
    shared = len(commonprefix(forms))  # noqa: RUF071
    return all(not form.isascii() or ENDING.fullmatch(form, shared) for form in forms)


@lru_cache(maxsize=2**14)
def _name_and_words(value: str) -> tuple[str, Sequence[str]]:
    """A value's name, and the words of it that a text may have in any order. Single characters are no such words."""
    name = plain(re.split(r", (?!\d{4}$)| ?\(", value)[0]) or plain(value)
    return name, [] if unspaced_runs(name) else [word for word in name.split() if word not in FILLERS]


def _stem(word: str) -> str:
    return word if word[0].isdigit() else word.removesuffix("s")[:STEM]
