"""The recurrent decoder, with its attention, copying and coverage.

It takes one step a call. Sampling, search and teacher forcing all take this same step.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rlnlg.config.parts import Parts
from rlnlg.models.parts.attention import (
    Attention,
    GraphAttention,
    intra_temporal_scores,
    masked_softmax,
    rank_gains,
    weighted_sum,
)
from rlnlg.models.parts.reuse import times
from rlnlg.models.parts.sc_lstm import ScLstmCell
from rlnlg.models.parts.source_encoder import EncoderOutput, RowTensors

CELLS = {"rnn": nn.RNNCell, "gru": nn.GRUCell, "lstm": nn.LSTMCell, "sc-lstm": nn.LSTMCell}


@dataclass
class DecoderState(RowTensors):
    """What one step of the decoder leaves for the next. An optional part's field is None until its first step."""

    hidden: list[Tensor]  # (rows, size) for each layer
    cell: list[Tensor]  # the same, for an LSTM
    context: Tensor  # (rows, width)
    after_stop: Tensor  # (rows,): whether the last token read was one that ends sentences
    sentence_end: Tensor  # (rows, size): the state that ended the last sentence
    coverage: Tensor  # (rows, length): all attention so far
    act: Tensor  # (rows, entries): what is left of the dialogue act
    past_scores: Tensor | None = None  # (rows, length): for intra-temporal attention
    past_states: Tensor | None = None  # (rows, steps, size): for intra-decoder attention
    ranks: Tensor | None = None  # (rows, segments): the PageRank of the source's sentences
    sentence_weights: Tensor | None = None  # (rows, segments): the attention that those ranks gave


@dataclass
class Recurrence(RowTensors):
    """What one step computes on its way to the next. The field of a part that is switched off is None."""

    embedded: Tensor
    hidden: Any = None
    context: Any = None
    earlier_context: Any = None
    own_context: Any = None  # of intra-decoder attention
    token_weights: Any = None
    segment_weights: Any = None
    contexts: Any = None
    earlier_coverage: Any = None
    cohesion_loss: Any = None
    slots_left: Any = None
    slot_drop_loss: Any = None


@dataclass(frozen=True)
class DecoderOutput(RowTensors):
    """The results of one step, from which the next token's distribution and the auxiliary losses are made."""

    hidden: Tensor  # (rows, size)
    features: Tensor  # (rows, feature width): what the output layer reads
    attention: Tensor  # (rows, length)
    copy_probs: Tensor  # (rows, length): the probability of copying each token of the source
    p_gen: Tensor  # (rows,): the probability of generating from the vocabulary instead
    coverage_loss: Tensor  # (rows,): the overlap of this attention with earlier ones
    cohesion_loss: Tensor  # (rows,): at a sentence's end, its state's cosine with the one before
    slots_left: Tensor  # (rows,): how much of the dialogue act's slots is still to be said
    slot_drop_loss: Tensor  # (rows,): the cost of how much of them this step dropped


class SourceAttention(NamedTuple):
    """One step's attention over the source, at its two levels. A flat source is one segment."""

    token_weights: Tensor  # (rows, segments, length): within each segment
    segment_weights: Tensor  # (rows, segments)
    contexts: Tensor  # (rows, agents, width): one for each encoder agent, or one in all


class RecurrentDecoder(nn.Module):
    """A stack of recurrent cells that attends over the encoder's output. A part that is switched off is None."""

    def __init__(self, parts: Parts, width: int, act_slots: list[bool]) -> None:
        """`width` is that of the encoder's states. `act_slots` says which entries of the dialogue act are slots."""
        super().__init__()
        size = parts.decoder_size or parts.hidden_size
        self.parts = parts
        self.size = size
        self.has_agents = parts.encoder_agents > 1
        self.context_width = _context_width(parts, width)
        decoder_width = 2 * size if parts.intra_decoder else size
        self.feature_width = decoder_width + self.context_width * (2 if self.has_agents else 1)

        self.bridge = nn.Linear(width, 2 * parts.decoder_layers * size)
        self.cells = _build_cells(parts, self.context_width, size, act_slots)
        self.dropout = nn.Dropout(parts.dropout_rate)

        # Attention over the source's words, its segments and its facts.
        def attention(is_wanted: bool, coverage: bool = False) -> Any:
            return Attention(parts.attention, size, width, coverage, parts.scaled) if is_wanted else None

        self.words = attention(parts.attention != "none", parts.coverage)
        has_segments = self.has_agents or parts.hierarchy != "none"
        is_graph = parts.sentence_attention == "pagerank"
        self.segments = GraphAttention(size, width) if is_graph else attention(has_segments)
        self.facts = attention(parts.facts != "none")
        self.fact_gate = nn.Linear(2 * width, width) if parts.facts == "gate" else None

        self.own_past = nn.Linear(size, size, bias=False) if parts.intra_decoder else None
        self.switch = nn.Linear(width + decoder_width + parts.embedding_size, 1) if parts.copying else None

    def with_keys(self, memory: EncoderOutput) -> EncoderOutput:
        """The encoder's output with its attention keys added, which are the same at every step."""
        return replace(
            memory,
            keys=self.words and self.words.keys(memory.states),
            sentence_keys=None if memory.sentences is None else self.segments.keys(memory.sentences),
            fact_keys=self.facts and self.facts.keys(memory.facts),
        )

    def start(self, memory: EncoderOutput) -> DecoderState:
        """The state before the first step, made from the encoder's summary of each source."""
        rows = len(memory.summary)
        zeros = memory.summary.new_zeros
        hidden, cell = self.bridge(memory.summary).view(rows, 2, -1, self.size).unbind(1)
        return DecoderState(
            hidden=list(hidden.tanh().unbind(1)),
            cell=list(cell.unbind(1)),
            context=zeros(rows, self.context_width),
            after_stop=zeros(rows, dtype=torch.bool),
            sentence_end=zeros(rows, self.size),
            coverage=zeros(memory.ids.shape),
            act=memory.act,
        )

    def forward(self, embedded: Tensor, is_stop: Tensor, state: DecoderState, memory: EncoderOutput) -> Recurrence:
        """Reads one token for each row, and updates `state` in place. `is_stop` marks tokens that end sentences."""
        ends_sentence = is_stop & ~state.after_stop
        state.after_stop = is_stop
        step = Recurrence(embedded, earlier_context=state.context if self.has_agents else None)
        if self.parts.cohesion_weight:
            step.cohesion_loss = self._track_sentence_ends(ends_sentence, state)

        earlier_act = state.act
        step.hidden = hidden = self._run_cells(embedded, state, memory)
        if isinstance(first_cell := self.cells[0], ScLstmCell):
            step.slots_left, step.slot_drop_loss = first_cell.losses(earlier_act, state.act)
        if self.own_past:
            step.own_context = self._attend_to_earlier_states(hidden, state)

        if self.words:
            attended = self._attend_to_source(hidden, ends_sentence, state, memory)
            step.token_weights, step.segment_weights, step.contexts = attended
            state.context = self._with_facts(self._source_context(attended), hidden, memory)
            if self.parts.coverage:
                step.earlier_coverage = state.coverage
                state.coverage = state.coverage + self._flat_attention(attended)
        step.context = state.context
        return step

    def read_out(self, step: Recurrence, length: int) -> DecoderOutput:
        """All that no later step depends on. Teacher forcing calls it once, on the rows of all its steps."""
        # These stand where a part is switched off.
        zeros = step.hidden.new_zeros(len(step.hidden))
        attention = copy_probs = zeros[:, None].expand(-1, length)
        p_gen, coverage_loss = zeros + 1, zeros

        decoder_features = _present(step.hidden, step.own_context)
        if self.words:
            attended = SourceAttention(step.token_weights, step.segment_weights, step.contexts)
            attention = self._flat_attention(attended)
            if self.switch:
                p_gen, copy_probs = self._generate_or_copy(attended, [*decoder_features, step.embedded])
            if self.parts.coverage:
                coverage_loss = attention.minimum(step.earlier_coverage).sum(1)  # See et al., 2017
        features = torch.cat([*decoder_features, *_present(step.context, step.earlier_context)], dim=1)
        optional_losses = step.cohesion_loss, step.slots_left, step.slot_drop_loss
        losses = [zeros if loss is None else loss for loss in optional_losses]
        return DecoderOutput(step.hidden, features, attention, copy_probs, p_gen, coverage_loss, *losses)

    def _track_sentence_ends(self, ends_sentence: Tensor, state: DecoderState) -> Tensor:
        """Keeps the state that ends a sentence, and returns its cosine with the one that ended the sentence before."""
        cosine = F.cosine_similarity(state.hidden[-1], state.sentence_end) * ends_sentence
        state.sentence_end = torch.where(ends_sentence[:, None], state.hidden[-1], state.sentence_end)
        return cosine

    def _run_cells(self, embedded: Tensor, state: DecoderState, memory: EncoderOutput) -> Tensor:
        """Feeds the token, the last context and any entity through the layers, and returns the top hidden state."""
        entity = [] if memory.entity is None else [memory.entity]
        inputs = torch.cat([embedded, state.context, *entity], dim=1)
        hiddens: list[Tensor] = []
        cells: list[Tensor] = []
        for layer, hidden, cell in zip(self.cells, state.hidden, state.cell, strict=True):
            if hiddens:
                inputs = self.dropout(hiddens[-1])
            if isinstance(layer, ScLstmCell):
                hidden, cell, state.act = layer(inputs, hidden, cell, state.act)
            elif isinstance(layer, nn.LSTMCell):
                hidden, cell = layer(inputs, (hidden, cell))
            else:
                hidden = layer(inputs, hidden)
            hiddens.append(hidden)
            cells.append(cell)
        state.hidden, state.cell = hiddens, cells
        return hiddens[-1]

    def _attend_to_earlier_states(self, hidden: Tensor, state: DecoderState) -> Tensor:
        """The context of intra-decoder attention (Paulus et al., 2018). It is zero at the first step."""
        assert self.own_past
        past = hidden[:, None, :][:, :0] if state.past_states is None else state.past_states
        state.past_states = torch.cat([past, hidden[:, None]], dim=1)
        scores = torch.bmm(self.own_past(hidden)[:, None], past.mT)[:, 0]
        return weighted_sum((scores * self.size**-0.5 if self.parts.scaled else scores).softmax(-1), past)

    def _attend_to_source(
        self, hidden: Tensor, ends_sentence: Tensor, state: DecoderState, memory: EncoderOutput
    ) -> SourceAttention:
        """Attends over the tokens within each segment, and then over the segments."""
        scores = self.words(hidden, memory.keys, state.coverage if self.parts.coverage else None)
        if self.parts.intra_temporal:
            scores, state.past_scores = intra_temporal_scores(scores, state.past_scores)
        token_weights = masked_softmax(scores.unsqueeze(1), memory.segment_mask)
        if self.segments is None:
            return SourceAttention(token_weights, scores.new_ones(len(scores), 1), times(token_weights, memory.states))
        present = memory.segment_mask.any(-1)
        if self.has_agents:
            contexts = times(token_weights, memory.states)
            agent_weights = masked_softmax(self.segments(hidden, self.segments.keys(contexts)), present)
            return SourceAttention(token_weights, agent_weights, contexts)
        if self.parts.sentence_attention == "pagerank":
            sentence_weights = self._rank_sentences(hidden, ends_sentence, state, memory, present)
        else:
            sentence_weights = masked_softmax(self.segments(hidden, memory.sentence_keys), present)
        context = times(sentence_weights[:, None] @ token_weights, memory.states)
        return SourceAttention(token_weights, sentence_weights, context)

    def _rank_sentences(
        self, hidden: Tensor, ends_sentence: Tensor, state: DecoderState, memory: EncoderOutput, present: Tensor
    ) -> Tensor:
        """Weighs the source's sentences by PageRank. A row's weights change only as a new output sentence begins."""
        begins = ends_sentence
        if state.ranks is None or state.sentence_weights is None:
            state.ranks = state.sentence_weights = torch.zeros_like(present, dtype=hidden.dtype)
            begins = torch.ones_like(ends_sentence)
        if begins.any():
            ranks = self.segments(hidden, memory.sentences, memory.sentence_keys, present)
            gains = rank_gains(ranks, state.ranks)
            state.sentence_weights = torch.where(begins[:, None], gains, state.sentence_weights)
            state.ranks = torch.where(begins[:, None], ranks, state.ranks)
        return state.sentence_weights

    def _flat_attention(self, attended: SourceAttention) -> Tensor:
        """The two levels of attention as one distribution over the source's tokens."""
        if self.segments:
            return weighted_sum(attended.segment_weights, attended.token_weights)
        return attended.token_weights.squeeze(1)

    def _source_context(self, attended: SourceAttention) -> Tensor:
        """One context vector a row. With several encoder agents, their contexts are mixed by attention."""
        if self.has_agents:
            return weighted_sum(attended.segment_weights, attended.contexts)
        return attended.contexts.squeeze(1)

    def _with_facts(self, context: Tensor, hidden: Tensor, memory: EncoderOutput) -> Tensor:
        """Joins the source's context with that of its facts, if it has any, by concatenation or by a gate."""
        if memory.facts is None or memory.fact_mask is None:
            return context
        weights = masked_softmax(self.facts(hidden, memory.fact_keys), memory.fact_mask)
        fact_context = weighted_sum(weights, memory.facts)
        both = torch.cat([context, fact_context], dim=1)
        return both if self.fact_gate is None else torch.lerp(fact_context, context, self.fact_gate(both).sigmoid())

    def _generate_or_copy(self, attended: SourceAttention, features: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The probability of generating, and that of copying each source token. Each context has its own switch."""
        assert self.switch
        shared = torch.cat(features, dim=1)[:, None].expand(-1, attended.contexts.shape[1], -1)
        logits = self.switch(torch.cat([attended.contexts, shared], dim=2))[..., 0]
        p_gen = (attended.segment_weights * logits.sigmoid()).sum(1)
        copy_probs = weighted_sum(attended.segment_weights * (-logits).sigmoid(), attended.token_weights)
        return p_gen, copy_probs


def _present(*tensors: Tensor | None) -> list[Tensor]:
    return [tensor for tensor in tensors if tensor is not None]


def _context_width(parts: Parts, encoder_width: int) -> int:
    if parts.attention == "none":
        return 0
    return 2 * encoder_width if parts.facts == "concatenate" else encoder_width


def _build_cells(parts: Parts, context_width: int, size: int, act_slots: list[bool]) -> nn.ModuleList:
    """The decoder's layers. The first reads the token, the last context and any entity."""
    entity_width = parts.embedding_size if parts.mention else 0
    inputs = parts.embedding_size + context_width + entity_width
    cell = CELLS[parts.decoder]
    first = ScLstmCell(inputs, size, act_slots) if parts.decoder == "sc-lstm" else cell(inputs, size)
    return nn.ModuleList([first, *(cell(size, size) for _ in range(parts.decoder_layers - 1))])
