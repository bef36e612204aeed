"""The English phrases for the categorical slots of the E2E and RNNLG restaurant sets.

The patterns match text that has been through `mentions.plain`, with a full stop as a word between its sentences.
"""

import re

_ARE = (
    r"(?:(?:is|are|of|was|as|at|a|an|the|in|on|range|ranges|ranged|that|which|being|very|fairly|"
    r"rather|quite|pretty|only|just|relatively|somewhat|slightly|but|though|by|customers|its|it|s|"
    r"from|has) ){0,4}"
)
_PRICE = r"(?:price[sd]?|pricing|cost|costs|costing|priced range|end)"
_RATING = (
    r"(?:(?:customers?|consumer|user|star) )?(?:service |satisfaction |approval )?(?:rat(?:ed|ings?|"
    r"es?)|review(?:s|ed)?|rank(?:ed|ing)|scores?|satisfaction|feedback|recommended|regarded|quality)"
)
_CHILD = r"(?:family|families|kids?|childs?|childrens?)(?: s)?"
_NOT = r"(?:not|non|no|none|isn t|aren t|doesn t|don t|isnt|never|without|cannot|can t|nor)"
_IN_CLAUSE = r"(?:(?!but |and (?:is|it) )\w+ )"
_NEGATION = r"(?:not|isn t|aren t|isnt) (?:(?:very|too|so|that|particularly|a|an|located|in|on|by|the) ){0,3}"


def _either_side(grades: str, noun: str) -> str:
    return rf"(?:{grades}) {noun}|{noun} {_ARE}(?:{grades})(?! (?:{_PRICE}|{_RATING}) (?!is|are|of))"


def _stars(digit: int, word: str) -> str:
    number = rf"(?:{digit}|{word})"
    of_five = rf"{number} (?:out )?of (?:a )?(?:5|five)|{digit} 5"
    return rf"{of_five}|(?<!of ){number} stars?|{_RATING} {_ARE}{number}(?! out| of)"


PHRASES = {
    "eat type": {"coffee shop": r"coffee ?(?:shops?|house)?|cafe", "pub": r"pubs?", "restaurant": r"restaurants?"},
    "food": {
        **{name: name for name in ("italian", "indian", "french", "chinese")},
        **{"japanese": "japanese|sushi", "english": "english|british", "fast food": "fast ?foods?"},
    },
    "area": {
        "riverside": r"river ?(?:side|front|bank)?|water ?(?:front|side)",
        "city centre": (
            r"(?:city|town)(?: s)? cent(?:re|er)|cent(?:re|er) of|(?:the|in) cent(?:re|er)|central(?:ly)?|"
            r"downtown|(?:heart|middle) of"
        ),
    },
    "price range": {
        "high": (
            r"(?:more than|over|above|higher than|upwards of|greater than) 30|30 (?:pounds )?(?:plus|or more|"
            r"and up|and over)|(?<!less )expensive|pricey|costly|upscale|"
        )
        + _either_side("high|higher|highly|above average|higher than average|upper", _PRICE),
        "cheap": (
            r"(?:less than|under|below|lower than) (?:20|twenty)|20 (?:pounds )?or less|cheap(?:ly|"
            r"er)?|inexpensive(?:ly)?|affordabl[ey]|budget|"
        )
        + _either_side("low|lower|below average", _PRICE),
        "moderate": r"20 (?:pounds )?(?:to |and )?25|mid (?:range|price[sd]?)|moderate range|"
        + _either_side(
            "moderate|moderately|average|averagely|mid|medium|reasonable|reasonably|fair|fairly|decent|decently", _PRICE
        ),
    },
    "customer rating": {
        "high": _stars(5, "five")
        + "|"
        + _either_side("high|highly|excellent|great|top|good|well|best|perfect", _RATING),
        "low": _stars(1, "one") + "|" + _either_side("low|lowly|poor|poorly|bad|badly|below average", _RATING),
        "average": _stars(3, "three")
        + "|"
        + _either_side("average|averagely|moderate|moderately|mid|medium|decent|ok|okay", _RATING),
    },
    "family friendly": {
        "no": (
            rf"{_NOT} {_IN_CLAUSE}{{0,4}}?{_CHILD}(?: friendly)?|{_CHILD} (?:are |is )?(?:{_NOT}|unfriendly|free)|"
            r"adults? (?:only|\w+ed|\w+ment|\w+ere|clients?|customers)|(?:only|for) adults(?! as well| too|"
            r" and)|an adult"
        ),
        "yes": _CHILD,
    },
    "good for meal": {meal: meal for meal in ("breakfast", "brunch", "lunch", "dinner")},
}
"""The pattern for each value of each slot. What an earlier value has matched is hidden from the later ones."""
SAME_SLOT = {
    "pricerange": "price range",
    "price": "price range",
    "kidsallowed": "family friendly",
    "goodformeal": "good for meal",
}
SAME_VALUE = {
    **{"less than 20": "cheap", "20 25": "moderate", "more than 30": "high", "expensive": "high"},
    **{"1 out of 5": "low", "3 out of 5": "average", "5 out of 5": "high"},
}
NUMBERS = {1, 3, 5, 20, 25, 30}
"""The numbers that a rating or a price range may be said with."""
NEAR_A_NAME = re.compile(r"\b(?:[Nn]ear|close to|next to) (?:to )?(?:the )?(?!City|River|Center|Centre)([A-Z]\w+)")

_PATTERNS = {
    slot: {value: re.compile(rf"(?<= )({_NEGATION})??(?:{pattern})(?= )") for value, pattern in values.items()}
    for slot, values in PHRASES.items()
}


def stated_values(text: str) -> dict[str, set[str]]:
    """The values that a text gives each slot. A value that it denies is not among them."""
    values: dict[str, set[str]] = {}
    for slot, patterns in _PATTERNS.items():
        values[slot] = set()
        rest = text
        for value, pattern in patterns.items():
            negations = pattern.findall(rest)
            if "" in negations or (negations and slot == "eat type"):  # "not a pub for families" is a pub
                values[slot].add(value)
            rest = pattern.sub("_", rest)
    return values
