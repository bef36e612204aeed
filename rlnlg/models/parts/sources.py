"""Turning an example's source into the token ids and the structure that the encoder reads."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from rlnlg.config import Generation
from rlnlg.data.example import Example
from rlnlg.data.facts import facts_of
from rlnlg.data.graphs import Graph
from rlnlg.data.layout import document_sentences
from rlnlg.data.records import Record
from rlnlg.data.referring import Mention
from rlnlg.errors import UserError
from rlnlg.models.parts.vocabulary import PAD, UNKNOWN, Vocabulary
from rlnlg.models.structured.linearise import RECORD

SOURCES_KEPT = 2**13


@dataclass(frozen=True)
class Source:
    """One source as token ids, with whatever structure the model's parts read."""

    ids: list[int]
    segments: list[int]
    """The length of each segment, in tokens."""
    oov_words: list[str]
    """The source's words that the vocabulary lacks, if the model can copy them or write them in place of <unk>."""
    is_cut: bool
    lost_characters: int = 0
    """The characters of the tokens that are unknown and cannot be copied."""
    facts: list[list[int]] = field(default_factory=list)
    """The token ids of each fact, or of the text after a mention."""
    nodes: list[int] = field(default_factory=list)
    """The length of each node of a graph, in tokens."""
    edges: list[tuple[int, int]] = field(default_factory=list)
    labels: list[list[int]] = field(default_factory=list)
    """The token ids of each edge's label."""
    act: list[int] = field(default_factory=list)
    """The entries of the dialogue-act vector that are 1."""
    entity: list[int] = field(default_factory=list)
    """The token ids of the entity to refer to."""
    hidden: dict[int, int] = field(default_factory=dict)
    """For each known word that is treated as unknown, the id that it has in its place."""

    def hiding(self, words: Sequence[int], vocabulary: Vocabulary) -> Source:
        """The source as it would be if the vocabulary lacked these words of it."""
        hidden = {word: index for index, word in enumerate(words, len(vocabulary) + len(self.oov_words))}

        def renumbered(ids: list[int]) -> list[int]:
            return [hidden.get(word, word) for word in ids]

        return replace(
            self,
            ids=renumbered(self.ids),
            oov_words=[*self.oov_words, *(vocabulary.tokens[word] for word in words)],
            facts=list(map(renumbered, self.facts)),
            labels=list(map(renumbered, self.labels)),
            entity=renumbered(self.entity),
            hidden=hidden,
        )


def record_in(example: Example) -> Record:
    """The record that linearising left in an example. An example whose source is no record is refused."""
    record = example.columns.get(RECORD)
    if record is None:
        raise UserError(f'this model reads triples, slots, an infobox or a graph, and example "{example.id}" is none')
    return record


def paragraph_lengths(sentence_lengths: Sequence[int], most: int) -> list[int]:
    """Joins sentences into at most this many paragraphs, each ending as near as it can to an even share."""
    ends = np.cumsum(sentence_lengths)
    count = min(most, len(ends))
    last_sentences = [-1]
    for paragraph in range(1, count + 1):
        first = last_sentences[-1] + 1
        choices = ends[first : len(ends) - count + paragraph]  # later paragraphs need a sentence each
        last_sentences.append(first + int(abs(choices - ends[-1] * paragraph / count).argmin()))
    return np.diff(ends[last_sentences[1:]], prepend=0).tolist()


class SourceReader:
    """Turns examples into `Source`s for one model, and caches the latest."""

    def __init__(self, vocabulary: Vocabulary, settings: Generation) -> None:
        self.vocabulary = vocabulary
        self.parts = vocabulary.parts
        self.settings = settings
        self.max_tokens = settings.max_source_tokens
        self._cached = lru_cache(maxsize=SOURCES_KEPT)(self._read)

    def read(self, example: Example) -> Source:
        """One example's source, without its facts, which are parsed a batch at a time."""
        return self._cached(example.source, record_in(example) if self.parts.reads_records else None)

    def read_batch(self, examples: Sequence[Example]) -> list[Source]:
        """The examples' sources, with their facts if the model reads them."""
        sources = list(map(self.read, examples))
        if self.parts.facts == "none" or self.parts.mention:
            return sources
        pairs = zip(sources, facts_of(examples), strict=True)
        return [replace(source, facts=self._fact_ids(facts)) for source, facts in pairs]

    def _read(self, text: str, record: Record | None) -> Source:
        if record and self.parts.graph != "none":
            source = self._from_graph(record.as_graph())
        elif self.parts.mention:
            source = self._from_mention(Mention.read(text))
        else:
            source = self._from_text(text)
        return replace(source, act=self.vocabulary.act_entries(record)) if record else source

    def _from_pieces(self, pieces: Sequence[list[str]]) -> Source:
        """A source with a segment for each list of tokens, as far as there is room."""
        tokens: list[str] = []
        segments = []
        for piece in pieces:
            if kept := piece[: self.max_tokens - len(tokens)]:
                tokens += kept
                segments.append(len(kept))
        can_replace = self.parts.attention != "none" and not self.parts.writes_unknown
        copyable = dict.fromkeys(tokens) if self.parts.copying or can_replace else {}
        oov_words = [token for token in copyable if token not in self.vocabulary.ids]
        ids = self.vocabulary.encode(tokens, oov_words)
        lost = sum(len(token.strip()) for token, index in zip(tokens, ids, strict=True) if index == UNKNOWN)
        is_cut = sum(map(len, pieces)) > self.max_tokens
        return Source(ids or [UNKNOWN], segments or [1], oov_words, is_cut, lost)

    def _from_text(self, text: str) -> Source:
        """A source of one segment, or one for each sentence, or a chunk for each encoder agent."""
        is_divided = self.parts.has_paragraphs or self.parts.hierarchy != "none"
        pieces = document_sentences(text, self.settings.sentence_breaks) if is_divided else [text]
        source = self._from_pieces(list(map(self.vocabulary.split, pieces)))
        if self.parts.has_paragraphs:
            return replace(source, segments=paragraph_lengths(source.segments, self.parts.encoder_agents))
        agents = min(self.parts.encoder_agents, len(source.ids))
        if agents > 1:
            return replace(source, segments=[(len(source.ids) + agent) // agents for agent in reversed(range(agents))])
        return source

    def _from_graph(self, graph: Graph) -> Source:
        """A source of a graph's nodes, in the order that its encoder reads them, and the edges of those that fit."""
        if self.parts.graph == "gtr":
            graph = graph.visits()
        elif self.parts.graph == "state":
            graph = graph.depth_first()
        else:
            graph = graph.with_label_nodes().depth_first()
        texts = list(graph.nodes)
        for _, label, tail in graph.edges if self.parts.graph_labels else ():
            texts[tail] = f"{label} | {texts[tail]}" if label else texts[tail]
        source = self._from_pieces([self.vocabulary.split(text) or ["?"] for text in texts])
        edges = [edge for edge in graph.edges if max(edge.head, edge.tail) < len(source.segments)]
        return replace(
            source,
            segments=[len(source.ids)],
            nodes=source.segments,
            edges=[(edge.head, edge.tail) for edge in edges],
            labels=[self._ids(edge.label) or [PAD] for edge in edges],
        )

    def _from_mention(self, mention: Mention) -> Source:
        """A source of the text up to the end of a marked name, which can then be copied. The rest is its one fact."""
        before = self.vocabulary.split(f"{mention.before} [[ {mention.entity}")
        return replace(
            self._from_pieces([before[-self.max_tokens :]]),
            is_cut=len(before) > self.max_tokens,
            facts=self._fact_ids([mention.after]),
            entity=self._ids(mention.entity) or [PAD],
        )

    def _ids(self, text: str) -> list[int]:
        return self.vocabulary.encode(self.vocabulary.split(text))

    def _fact_ids(self, facts: Sequence[str]) -> list[list[int]]:
        """Each fact's token ids, with as many in all as a source may have. With no facts there is a placeholder."""
        rows = []
        room = self.max_tokens
        for fact in facts:
            if ids := self._ids(fact)[:room]:
                rows.append(ids)
                room -= len(ids)
        return rows or [[PAD]]
