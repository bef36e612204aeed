"""English function words, which tell a text's content from its frame and English from other languages."""

from collections.abc import Iterable

from rlnlg.data.words import words
from rlnlg.metrics.rouge import stemmed

FUNCTION_WORDS = frozenset(
    words(
        """
        a an the this that these those some any each every such
        i me my we us our you your he him his she her it its they them their who whom whose which what there
        am is are was were be been being do does did have has had will would can could shall should may might must
        of in on at by for with from to into onto about as than over under after before between through during
        and or but so if because while when where how why also then too very just s t d ll re ve m
        """
    )
)
FINITE_VERBS = ("is", "was", "are", "were", "has", "have", "had", "can", "will", "would", "did", "does")
"""A language model expects one of these after a subject, and none after a whole sentence."""
FOREIGN_FUNCTION_WORDS = frozenset(
    words(
        """
        der die das und ist nicht ein eine zu den von mit le la les des du et est une dans el los las que y en por con
        il di che per non de da os um uma het een van och att som og av er ja ei yang dan ini nie na je se ang ng
        """
    )
)
"""The commonest words of other languages that are written in the Latin alphabet."""
LEAST_FOREIGN_WORDS = 10


def content_stems(text: str) -> frozenset[str]:
    """The stems of the words that are not function words."""
    return frozenset(stemmed(word) for word in words(text) if word not in FUNCTION_WORDS)


def may_be_english(texts: Iterable[str]) -> bool:
    """Whether the texts may be English: not if they have more foreign-looking words than English function words."""
    seen = [word for text in texts for word in words(text)]
    foreign = sum(word in FOREIGN_FUNCTION_WORDS or not word.isascii() for word in seen)
    return foreign < LEAST_FOREIGN_WORDS or foreign <= sum(word in FUNCTION_WORDS for word in seen)
