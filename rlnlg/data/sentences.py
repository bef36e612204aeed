"""Rule-based sentence splitting for cased, lower-cased and tokenised text."""

import re
from collections import Counter
from collections.abc import Iterator
from heapq import merge
from itertools import chain, islice, pairwise

import regex

_UNAMBIGUOUS_STOPS = "。｡！？।॥؟۔։።፧။។៕།"
_CLOSERS = r"”’»)\]}」』）】》"

# A run of stops with its closing marks, which tokenised text sets apart. It is possessive to keep the scan linear.
_STOP = re.compile(
    rf"(?P<marks>[.!?…{_UNAMBIGUOUS_STOPS}]++)(?P<closers>(?:[\"'{_CLOSERS}]| (?:[{_CLOSERS}]|''|-rrb-)(?!\S))*+)"
)
_LONE_QUOTE = re.compile(r"[\"'](?<!\S.)(?!\S)")
_NEXT_WORD = re.compile(r"\s++(\w++\.?|[^\s,;:])")
_LAST_WORD = re.compile(r"(?<![\w.'’])([\w.]+)( ?)\Z")
_INITIALS = re.compile(r"[^\W\d_]|(?:[^\W\d_]{1,2}\.)+[^\W\d_]")
_LETTER = re.compile(r"[^\W\d_]")
_LONGEST_ABBREVIATION = 12

_BEFORE_NAME = re.compile(r"mrs?|ms|messrs|mme|dr|prof|gen|gov|sen|rep|rev|lt|col|sgt|capt|mt|vs|cf|e\.g|i\.e|viz")
_BEFORE_ANY_WORD = re.compile(r"bzw|ggf|evtl|vgl|sog|inkl|zzgl|bspw|sra|srta|mlle|dott|dhr|mevr|ул|им|проф")
"""Abbreviations that never end a sentence, in languages other than English."""
_BEFORE_NUMBER = re.compile(
    r"nos?|vol|pp|figs?|eq|sec|ch|art|ca|est|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec|nr|núm|pág|okt|dez"
)
_MAY_END_SENTENCE = re.compile(
    r"etc|inc|ltd|co|corp|bros|jr|sr|st|ave|blvd|dept|univ|approx|ft|lbs?|oz|usw|mio|mrd|str|jh|млн|млрд|руб|тыс"
)
_OPENER = re.compile(
    r"An?|The|This|That|These|Those|There|Then|I|He|She|It|We|You|They|His|Her|Its|Our|Their"
    r"|In|On|At|As|For|After|But|And|However|If|When|What|Why|How"
    r"|Der|Die|Das|Er|Sie|Es|Wir|Ich|Eine?|Im|Am|Aber|Doch|Dann"
)
_BEFORE_ORDINAL = re.compile(
    r"\b(?:am|im|vom|zum|zur|beim|ins|de[mnrs]|die|das|seit|bis|ab|(?:ein|sein|ihr)e[mnrs]?) \d{1,3}\Z", re.IGNORECASE
)
_AFTER_ORDINAL = re.compile(
    r"(?:Januar|Februar|März|Mai|Juni|Juli|Oktober|Dezember|Jahrhunderts?|Jh|Mal|Platz|Minute|Spieltag)\.?"
)

# A stop with no space after it, as where paragraphs were joined: "on Friday.Forty people".
_GLUED_STOP = regex.compile(
    r"""(?<=[\p{L}\d]{2}|[\d%)])(?<!\p{L}[.,]\p{Lu}\p{Ll}+)[.!?]["”’']??"""
    r"""(?=["“‘']?(?:\p{Lu}\p{Ll}|[AI][ '’]|\p{Lu}{2,5} \p{Ll}))"""
)
_MAY_BE_GLUED = re.compile(r"[.!?][^\sa-z\d]")
_FIRST_WORD = re.compile(r"\w+")
_CODE_NAME = re.compile(r"\w*+(?:[(/@_]|\.[a-z]|\.\w+[.)])|[A-Z][a-z]+[A-Z]|(?:NET|COM|ORG|Net|Com|Org)\b")
_BREAK_WITHOUT_SPACES = regex.compile(
    # Thai and Lao have no stops: a space between two long phrases ends a sentence.
    r"(?<=[\p{Thai}\p{Lao}]{12})(?<![ๆໆฯ]) (?=[\p{Thai}\p{Lao}]{8})"
    r"|(?<=[\p{Han}\p{Hiragana}\p{Katakana}])(?:[!?]++|[.．])(?=[\p{Han}\p{Hiragana}\p{Katakana}])"
)


def split_sentences(text: str, most: int | None = None) -> list[str]:
    """The text's sentences as they are written, stripped, up to `most`. Several lines are a sentence each."""
    if "\n" in text.strip():
        return [sentence for line in text.split("\n") if (sentence := line.strip())][:most]
    return _split(text.strip(), most, is_document=False)


def sentences_in_lines(text: str) -> list[str]:
    """The text's sentences, where a line may hold several."""
    return [sentence for line in text.split("\n") for sentence in split_sentences(line)]


def split_document(text: str, most: int | None = None) -> list[str]:
    """The sentences of a document that is one line, up to `most`.

    Unlike `split_sentences`, it cuts at a stop with no space after it even where such stops are rare in the text.
    """
    return _split(text.strip(), most, is_document=True)


def _split(text: str, most: int | None, is_document: bool) -> list[str]:
    cuts = [0, *islice(_boundaries(text, is_document), most), len(text)]
    return [sentence for start, end in pairwise(cuts) if (sentence := text[start:end].strip())][:most]


def ends_in_stop(line: str) -> bool:
    """Whether the line ends in a sentence's final punctuation, with any closing quote marks or brackets."""
    end = len(line.rstrip("\"' "))  # in tokenised text, a quote mark stands apart
    return any(stop.end() >= end for stop in _STOP.finditer(line))


def _boundaries(text: str, is_document: bool) -> Iterator[int]:
    """The offsets at which to cut the text.

    A piece without letters, such as a list number, joins the next one, or else the one before.
    """
    glued = list(_glued_ends(text))
    if glued and not is_document and len(glued) <= max(len(list(_sentence_ends(text))), 1):
        glued = []  # slips in a text that otherwise has its spaces, which published scores leave as they are
    unspaced = [] if text.isascii() else [match.end() for match in _BREAK_WITHOUT_SPACES.finditer(text)]
    ends = merge(_sentence_ends(text), glued, unspaced)
    pieces = pairwise(chain([0], ends, [len(text)]))
    lettered_ends = (end for start, end in pieces if _LETTER.search(text, start, end))
    return (end for end, _ in pairwise(lettered_ends))  # all but the last, lazily


def _sentence_ends(text: str) -> Iterator[int]:
    cased = not text.islower()
    closing_quotes = _closing_lone_quotes(text)
    for stop in _STOP.finditer(text):
        end = stop.end() + 2 if stop.end() + 1 in closing_quotes else stop.end()
        if _ends_sentence(text, stop, end, cased):
            yield end


def _closing_lone_quotes(text: str) -> set[int]:
    """The offsets of the closing straight quotes in tokenised text.

    There a quote stands alone, and only counting tells a closing one from an opening one.
    """
    seen: Counter[str] = Counter()
    positions = set()
    for quote in _LONE_QUOTE.finditer(text):
        seen[quote[0]] += 1
        if seen[quote[0]] % 2 == 0:
            positions.add(quote.start())
    return positions


def _glued_ends(text: str) -> Iterator[int]:
    """The ends of the sentences whose stop has no space after it.

    A quote mark after such a stop closes a quotation if one is open, and otherwise opens the next sentence.
    """
    if not _MAY_BE_GLUED.search(text):
        return
    quotes = 0
    counted_to = 0
    for stop in _GLUED_STOP.finditer(text):
        following = _FIRST_WORD.search(text, stop.end())
        if following is None or _CODE_NAME.match(text, following.start()):
            continue
        if stop[0] == "." and _continues_after_abbreviation(text, stop.start(), following[0]):
            continue
        quotes += text.count('"', counted_to, stop.end())
        counted_to = stop.end()
        closes_quotation = text[stop.end()] == '"' and quotes % 2 == 1
        yield stop.end() + 1 if closes_quotation else stop.end()


def _ends_sentence(text: str, stop: re.Match[str], end: int, cased: bool) -> bool:
    marks = stop["marks"]
    if marks[-1] in _UNAMBIGUOUS_STOPS:
        return True
    following = _NEXT_WORD.match(text, end)
    if following is None:
        return False
    closed = end > stop.end("marks")
    if marks == ".":
        return closed or not _continues_after_abbreviation(text, stop.start(), following[1])
    if following[1][0].islower():  # as in: "Why?" he asked
        return marks[-1] in "!?" and not closed and not cased
    return True


def _continues_after_abbreviation(text: str, stop: int, next_word: str) -> bool:
    last = _LAST_WORD.search(text, max(0, stop - _LONGEST_ABBREVIATION), stop)
    if last is None:
        return False
    word = last[1].lower()
    detached = bool(last[2])
    if _BEFORE_NAME.fullmatch(word) or _BEFORE_ANY_WORD.fullmatch(word):
        return True
    if detached:
        return False
    if _BEFORE_NUMBER.fullmatch(word):
        return next_word[0].isdigit()
    if _OPENER.fullmatch(next_word):
        return False
    if word.isdigit():
        return _is_ordinal(text, stop, next_word)
    return bool(_MAY_END_SENTENCE.fullmatch(word) or _INITIALS.fullmatch(word)) or text.endswith("et al", 0, stop)


def _is_ordinal(text: str, stop: int, next_word: str) -> bool:
    """Whether the stop marks a German ordinal, as in "im 19. Jahrhundert" (in the 19th century)."""
    start = max(0, stop - _LONGEST_ABBREVIATION)
    is_short = not text[max(0, stop - 4) : stop].rjust(4).isdigit()
    return bool(_BEFORE_ORDINAL.search(text, start, stop) or (is_short and _AFTER_ORDINAL.fullmatch(next_word)))
