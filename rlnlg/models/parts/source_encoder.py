"""The whole encoder: from a batch of sources to everything that the decoder attends over.

A source is divided into segments: it is one segment, or each sentence is one, or each encoder agent's chunk is.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self

import torch
from torch import Tensor, nn

from rlnlg.config.parts import Parts
from rlnlg.models.parts.encoders import MaxPooledEncoder, build_encoder, forward_lstm, padded
from rlnlg.models.parts.graph_encoders import DualGraphEncoder, Edges, build_graph_encoder
from rlnlg.models.parts.reuse import Reused
from rlnlg.models.parts.sources import Source

Embed = Callable[[Tensor], Tensor]
PLACE_SPREAD = 0.2
"""The size that the agents' place vectors start at, which is about that of an LSTM's states."""


class RowTensors:
    """The base of dataclasses whose tensors all have one row for each output."""

    def select(self, rows: Tensor | slice) -> Self:
        """The same dataclass with only these rows of each tensor."""

        def selected(value: Any) -> Any:
            return [layer[rows] for layer in value] if isinstance(value, list) else value[rows]

        batch: Any = self
        return replace(batch, **{name: selected(value) for name, value in vars(self).items() if value is not None})


@dataclass(frozen=True)
class EncoderOutput(RowTensors):
    """The encoded sources, padded to one length. The decoder calls this its memory."""

    ids: Tensor  # (rows, length)
    states: Tensor | Reused  # (rows, length, width)
    segment_mask: Tensor  # (rows, segments, length): which tokens each segment has
    summary: Tensor  # (rows, width), which starts the decoder
    act: Tensor  # (rows, entries): the dialogue act, as 0 and 1
    sentences: Tensor | None = None  # (rows, segments, width)
    facts: Tensor | None = None  # (rows, fact tokens, width)
    fact_mask: Tensor | None = None
    entity: Tensor | None = None  # (rows, embedding size)
    # The states, sentences and facts as the decoder's attentions have projected them.
    keys: Tensor | Reused | None = None
    sentence_keys: Tensor | None = None
    fact_keys: Tensor | None = None


class SelectiveGate(nn.Module):
    """A gate on each word's state, computed from that state and the whole source's summary (Zhou et al., 2017)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.word = nn.Linear(width, width)
        self.whole = nn.Linear(width, width, bias=False)

    def forward(self, states: Tensor, summary: Tensor) -> Tensor:
        return (self.word(states) + self.whole(summary)[:, None]).sigmoid()


class MessagePassingLayer(nn.Module):
    """An encoder layer in which each agent also reads the mean of the others' summaries (Celikyilmaz et al., 2018)."""

    def __init__(self, parts: Parts, width: int) -> None:
        super().__init__()
        self.own = nn.Linear(width, width)
        self.out = nn.Linear(width, parts.hidden_size)
        self.heard = nn.Linear(width, width, bias=False) if parts.messages else None
        self.encoder = build_encoder(parts, parts.hidden_size, layers=1)

    def forward(self, states: Tensor, summaries: Tensor, lengths: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        """Encodes the chunks again. `lengths` has each chunk's tokens, and `counts` each source's chunks."""
        mixed = self.own(states)
        if self.heard:
            grid, present = padded(summaries, counts)
            other_agents = (present.sum(1) - 1).clamp(min=1)
            others = (grid.sum(1, keepdim=True) - grid) / other_agents[:, None, None]
            mixed = mixed + self.heard(others[present]).repeat_interleave(lengths.to(states.device), dim=0)
        return self.encoder.over(self.out(mixed.tanh()), lengths)


class SourceEncoder(nn.Module):
    """The encoders of a source's words, graph, sentences and facts, joined. A part that is switched off is None."""

    def __init__(self, parts: Parts, act_entries: int) -> None:
        super().__init__()
        self.parts = parts
        self.act_entries = act_entries
        embedding_size = parts.embedding_size
        message_layers = parts.layers - 1 if parts.encoder_agents > 1 else 0
        self.graph = build_graph_encoder(parts)
        inputs = embedding_size + (self.graph.width if self.graph else 0)
        self.words = None if parts.encoder == "none" else build_encoder(parts, inputs, parts.layers - message_layers)
        self.width = width = self.words.width if self.words else act_entries
        self.conversations = nn.ModuleList(MessagePassingLayer(parts, width) for _ in range(message_layers))
        agents = parts.encoder_agents
        self.places = nn.Parameter(PLACE_SPREAD * torch.randn(agents, width)) if parts.has_paragraphs else None
        pools_sentences = parts.hierarchy == "convolutional"
        self.pooled = MaxPooledEncoder(embedding_size, width, parts.kernel_width) if pools_sentences else None
        self.document = forward_lstm(width, width) if parts.hierarchy != "none" else None
        self.gate = SelectiveGate(width) if parts.selective_gate else None
        self.facts = build_encoder(parts, embedding_size, parts.layers) if parts.facts != "none" else None

    def forward(self, sources: Sequence[Source], embed: Embed, device: torch.device) -> EncoderOutput:
        """Encodes a batch. Its tokens are laid end to end until their states are known, and are padded only then."""
        ids, source_lengths = _concatenated(source.ids for source in sources)
        segment_lengths, segment_counts = _concatenated(source.segments for source in sources)
        ids = ids.to(device)
        embedded = embed(ids)
        padded_ids = padded(ids, source_lengths)[0]
        segment_mask = _segment_mask(segment_lengths, segment_counts, int(source_lengths.max())).to(device)
        act = self._act_vectors(sources).to(embedded)
        if self.words is None:
            return EncoderOutput(padded_ids, padded(embedded, source_lengths)[0], segment_mask, summary=act, act=act)

        if self.graph:
            states, summaries = self._encode_graphs(sources, embedded, embed)
        else:
            states, summaries = self.words.over(embedded, segment_lengths)
        for layer in self.conversations:
            states, summaries = layer(states, summaries, segment_lengths, segment_counts)
        states = padded(states, source_lengths)[0]
        if self.places is not None:  # the agents share their weights, so nothing else tells the decoder their order
            states = states + segment_mask.mT.to(states) @ self.places[: segment_mask.shape[1]]

        if self.pooled:
            summaries = self.pooled.over(embedded, segment_lengths)[1]
        sentences, summary = self._encode_document(summaries, segment_counts)
        if self.gate:
            states = states * self.gate(states, summary)
        entity = _embed_means([source.entity for source in sources], embed, device) if self.parts.mention else None
        facts, fact_mask = self._encode_facts(sources, embed, device) if self.facts else (None, None)
        return EncoderOutput(padded_ids, states, segment_mask, summary, act, sentences, facts, fact_mask, entity)

    def _act_vectors(self, sources: Sequence[Source]) -> Tensor:
        """Each source's dialogue act, as a vector of 0 and 1."""
        entries, counts = _concatenated(source.act for source in sources)
        acts = torch.zeros(len(sources), self.act_entries)
        acts[torch.repeat_interleave(counts), entries] = 1
        return acts

    def _encode_graphs(self, sources: Sequence[Source], embedded: Tensor, embed: Embed) -> tuple[Tensor, Tensor]:
        """A state for each token and a summary for each source, where the sources are graphs.

        A node is the mean of its tokens, and each token is then read beside its node's state. After dual networks the
        whole graph is read as one sequence, depth first. After the others, each node is read apart.
        """
        assert self.graph and self.words
        node_lengths, node_counts = _concatenated(source.nodes for source in sources)
        edges = _batched_edges(sources, embed, embedded.device)
        nodes = self.graph(_means(embedded, node_lengths), edges)
        token_nodes = nodes.repeat_interleave(node_lengths.to(embedded.device), dim=0)
        tokens = torch.cat([token_nodes, embedded], dim=1)
        if isinstance(self.graph, DualGraphEncoder):
            return self.words.over(tokens, torch.tensor([len(source.ids) for source in sources]))
        states, node_summaries = self.words.over(tokens, node_lengths)
        return states, _means(node_summaries, node_counts)

    def _encode_document(self, summaries: Tensor, segment_counts: Tensor) -> tuple[Tensor | None, Tensor]:
        """From the segments' summaries, a state for each sentence and a summary for each source.

        With no hierarchy there are no sentence states, and a source's summary is that of its first segment.
        """
        segments, present = padded(summaries, segment_counts)
        return self.document(segments, present) if self.document else (None, segments[:, 0])

    def _encode_facts(self, sources: Sequence[Source], embed: Embed, device: torch.device) -> tuple[Tensor, Tensor]:
        """The padded states of each source's fact tokens, and their mask. Each fact is read apart."""
        assert self.facts
        ids, fact_lengths = _concatenated(fact for source in sources for fact in source.facts)
        states = self.facts.over(embed(ids.to(device)), fact_lengths)[0]
        return padded(states, torch.tensor([sum(map(len, source.facts)) for source in sources]))


def _segment_mask(segment_lengths: Tensor, segment_counts: Tensor, length: int) -> Tensor:
    """Which tokens each segment has, as (sources, segments, length)."""
    ends = padded(segment_lengths, segment_counts)[0].cumsum(1)[..., None]
    starts = nn.functional.pad(ends, (0, 0, 1, -1))
    positions = torch.arange(length)
    return (positions >= starts) & (positions < ends)


def _batched_edges(sources: Sequence[Source], embed: Embed, device: torch.device) -> Edges:
    """The edges of all the sources as those of one graph, whose nodes are numbered through the batch."""
    pairs = []
    first_node = 0
    for source in sources:
        pairs += [(first_node + head, first_node + tail) for head, tail in source.edges]
        first_node += len(source.nodes)
    heads, tails = torch.tensor(pairs, dtype=torch.long, device=device).view(-1, 2).T
    labels = [label for source in sources for label in source.labels]
    return Edges(heads, tails, _embed_means(labels, embed, device))


def _concatenated(rows: Iterable[Sequence[int]]) -> tuple[Tensor, Tensor]:
    """The rows laid end to end, and their lengths."""
    lists = list(rows)
    values = torch.tensor([*chain(*lists)], dtype=torch.long)
    lengths = torch.tensor([*map(len, lists)], dtype=torch.long)
    return values, lengths


def _embed_means(rows: Sequence[Sequence[int]], embed: Embed, device: torch.device) -> Tensor:
    """The mean embedding of each row of token ids."""
    ids, lengths = _concatenated(rows)
    return _means(embed(ids.to(device)), lengths)


def _means(values: Tensor, lengths: Tensor) -> Tensor:
    """The mean of each run of vectors, where runs of these lengths are laid end to end."""
    lengths = lengths.to(values.device)
    sums = values.new_zeros(len(lengths), values.shape[1]).index_add(0, torch.repeat_interleave(lengths), values)
    return sums / lengths[:, None]
