"""The vocabulary and tokeniser of a model built from parts: words, subwords or characters.

Joining a text's tokens gives it back, but for unusual spacing.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import regex
from tokenizers import ByteLevelBPETokenizer, Tokenizer

from rlnlg.config.parts import Parts
from rlnlg.data.records import Record

PAD, UNKNOWN, START, END = SPECIAL = range(4)
FILE = "vocabulary.json"
GLUE = "\t"
"""Marks the side on which a punctuation mark touches its word. No word can hold it."""
MOST_ACT_ENTRIES = 1000
RARE_SPACING = 0.05
"""A mark spaced one way less often than this share of its commonest way is read as spaced in that way."""

_MARK = r"[.,;:!?…\"'()\[\]{}“”‘’«»„¿¡]"
_CLITIC = r"(?:['’](?:s|re|ve|ll|d|m)|n['’]t)"
_CHUNK = regex.compile(rf"(?!{_CLITIC}$)({_MARK}*+)(.*?)({_CLITIC}?)(?<!{_MARK})({_MARK}*+)", regex.IGNORECASE)
_ENDS_SENTENCE = regex.compile(r"\s*[.!?。！？]|\s*\n\s*")


def split_words(text: str) -> Iterator[str]:
    """Splits a text into words, punctuation and clitics. What is inside a word stays, as in 3.5 and well-known."""
    for chunk in regex.findall(r"\n|\S+", text):
        if match := _CHUNK.fullmatch(chunk):
            opening, word, clitic, closing = match.groups()
            if word:
                yield from (mark + GLUE for mark in opening)
                yield word
                yield from (GLUE + mark for mark in (clitic, *closing) if mark)
                continue
        yield chunk


def _spacings(token: str) -> tuple[str, ...]:
    """The token as it is when it stands apart, when it touches the word before, and when it touches the next."""
    bare = token.strip(GLUE)
    return bare, GLUE + bare, bare + GLUE


def _rarely_spaced(counts: Counter[str]) -> Counter[str]:
    """The counts of the marks that are far more often spaced in another way."""
    rare = Counter[str]()
    for token, count in counts.items():
        commonest = max(counts[form] for form in _spacings(token))
        if count < RARE_SPACING * commonest:
            rare[token] = count
    return rare


def _act_names(record: Record) -> list[str]:
    """The names of a record's entries in the dialogue-act vector: its type, and each slot with its value.

    A value may be a placeholder. Only a slot's name holds an equals sign.
    """
    return [record.act, *(f"{relation}={value}" for _, relation, value in record.facts)]


class Vocabulary:
    """Splits texts into tokens, and maps tokens to ids and back.

    An id past its size stands for an out-of-vocabulary word of one source, which can only be copied.
    """

    def __init__(self, parts: Parts, tokens: Sequence[str], subwords: Any = None, acts: Sequence[str] = ()) -> None:
        """`acts` names the entries of a dialogue-act vector."""
        self.parts = parts
        self.subwords = subwords
        self.acts = {name: index for index, name in enumerate(acts)}
        self.tokens = ["", "<unk>", "", "", *tokens]
        self.ids = {token: index for index, token in enumerate(tokens, len(SPECIAL))}

    def __len__(self) -> int:
        return len(self.tokens)

    @classmethod
    def fit(cls, parts: Parts, texts: Iterable[str], subwords: Any = None) -> Self:
        """Learns a vocabulary from texts. Words seen once are left out, so that the unknown token is trained.

        Given a pretrained model's tokeniser as `subwords`, it keeps the commonest of that model's tokens.
        """
        splitter = cls(parts, [], subwords)
        if parts.vocabulary == "subword" and not subwords:
            subwords = ByteLevelBPETokenizer(add_prefix_space=True)
            subwords.train_from_iterator(map(splitter.tidy, texts), parts.vocabulary_size, show_progress=False)
            return cls(parts, sorted(subwords.get_vocab()), Tokenizer.from_str(subwords.to_str()))
        counts = Counter[str]()
        for text in texts:
            counts.update(splitter.split(text))
        if parts.vocabulary == "word":
            counts -= _rarely_spaced(counts)
        common = counts.most_common(parts.vocabulary_size)
        return cls(parts, [token for token, count in common if count > 1 or parts.vocabulary == "character"], subwords)

    @classmethod
    def load(cls, parts: Parts, folder: Path) -> Self:
        saved = json.loads((folder / FILE).read_bytes())
        subwords = Tokenizer.from_str(saved["subwords"]) if saved["subwords"] else None
        return cls(parts, saved["tokens"], subwords, saved["acts"])

    def save(self, folder: Path) -> None:
        saved = {
            "tokens": list(self.ids),
            "subwords": self.subwords and self.subwords.to_str(),
            "acts": list(self.acts),
        }
        (folder / FILE).write_text(json.dumps(saved))

    def with_acts(self, records: Iterable[Record]) -> Self:
        """The same vocabulary, with the commonest act types and slots of these records as its dialogue-act entries."""
        counts = Counter(name for record in records for name in _act_names(record))
        acts = [name for name, _ in counts.most_common(MOST_ACT_ENTRIES)]
        return type(self)(self.parts, list(self.ids), self.subwords, acts)

    def act_entries(self, record: Record) -> list[int]:
        """The entries of the dialogue-act vector that are 1 for a record."""
        return [self.acts[name] for name in _act_names(record) if name in self.acts]

    def tidy(self, text: str) -> str:
        """Normalises a text: single spaces, no empty lines, and lower case if the model asks for it."""
        if self.parts.lowercase:
            text = text.lower()
        lines = (" ".join(line.split()) for line in text.splitlines())
        return "\n".join(filter(None, lines))

    def split(self, text: str) -> list[str]:
        text = self.tidy(text)
        if self.subwords:
            return self.subwords.encode(text, add_special_tokens=False).tokens
        if self.parts.vocabulary == "character":
            return list(text)
        return [token if token in self.ids else self._respaced(token) for token in split_words(text)]

    def _respaced(self, token: str) -> str:
        """The mark with a spacing that the vocabulary has, so that a model of tokenised text can read plain text.

        The reverse holds too.
        """
        return next((form for form in _spacings(token) if form in self.ids), token)

    def join(self, tokens: Sequence[str]) -> str:
        if self.subwords:
            return self.subwords.decoder.decode(list(tokens))
        if self.parts.vocabulary == "character":
            return "".join(tokens)
        return regex.sub(rf" ?{GLUE} ?| ?(\n) ?", r"\1", " ".join(tokens))

    def encode(self, tokens: Iterable[str], oov_words: Sequence[str] = ()) -> list[int]:
        """The tokens' ids. `oov_words` are the source's words that the vocabulary lacks, which get the next ids."""
        oov_ids = {token: index for index, token in enumerate(oov_words, len(self))}
        return [self.ids.get(token) or oov_ids.get(token, UNKNOWN) for token in tokens]

    def decode(self, ids: Iterable[int], oov_words: Sequence[str] = ()) -> str:
        tokens = (self.tokens[index] if index < len(self) else oov_words[index - len(self)] for index in ids)
        return self.tidy(self.join([token for token in tokens if token]))

    def sentence_ends(self) -> list[bool]:
        """For each id, whether its token ends a sentence."""
        return [bool(token and _ENDS_SENTENCE.fullmatch(self.join([token]))) for token in self.tokens]
