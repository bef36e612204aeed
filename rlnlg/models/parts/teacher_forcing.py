"""Teacher-forced scores, the supervised and auxiliary losses, and stepwise decoding for a `Seq2Seq` model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from rlnlg.models.decoding import draw
from rlnlg.models.parts.attention import weighted_sum
from rlnlg.models.parts.decoder import DecoderOutput, Recurrence
from rlnlg.models.parts.model import LEAST_PROBABILITY, Seq2Seq
from rlnlg.models.parts.reuse import Reused
from rlnlg.models.parts.sources import Source
from rlnlg.models.parts.vocabulary import END, UNKNOWN
from rlnlg.models.policy import Actions, Sampling, Scores
from rlnlg.models.token_mask import exclude

SHRINK_AT = 0.75
"""Ended rows leave the teacher-forced batch once the rest are this share of it."""


def safe_log(probabilities: Tensor) -> Tensor:
    """The logarithm of probabilities, which is minus infinity at zero and has no gradient there."""
    return probabilities.clamp(LEAST_PROBABILITY).log().masked_fill(probabilities == 0, -torch.inf)


@dataclass(frozen=True)
class AlignedTargets(Actions):
    """References with the labels for content selection."""

    supported: Tensor  # (sources, 1, positions): 1 for each word that the record supports


@dataclass(frozen=True)
class TeacherForced:
    """The decoder's outputs under teacher forcing, with one row for each action and none for padding."""

    outputs: DecoderOutput
    targets: Tensor  # (actions,)
    source_ids: Tensor  # (actions, length)
    indices: Tensor  # (actions,): each action's index in the flattened ids
    shape: torch.Size  # of the ids

    def gather(self, values: Tensor) -> Tensor:
        """Turns values in the shape of the ids into a row for each action."""
        return values.to(self.indices.device).flatten(0, 2)[self.indices]

    def scatter(self, values: Tensor) -> Tensor:
        """Turns a row for each action into values in the shape of the ids, with zeros elsewhere."""
        flat = values.new_zeros(self.shape.numel(), *values.shape[1:])
        return flat.index_copy(0, self.indices, values).unflatten(0, self.shape)


def reversed_outputs(actions: Actions) -> Actions:
    """Each output reversed between its start and end tokens."""
    positions = torch.arange(actions.ids.shape[-1])
    last = actions.lengths[..., None] - 1
    last = last - (actions.ids.gather(-1, last) == END).long()
    mirror = torch.where((positions > 0) & (positions <= last), last + 1 - positions, positions)
    return replace(actions, ids=actions.ids.gather(-1, mirror))


class PartsEncoding:
    """A batch of encoded sources, from which outputs can be decoded and scored. `PartsPolicy.encode` returns it."""

    def __init__(self, model: Seq2Seq, sources: Sequence[Source], dropout: bool, lexical_weight: float = 0.0) -> None:
        self.model = model.train(dropout)
        self.dropout = dropout
        self.batch = sources
        self.sources = len(sources)
        self.memory = model.read(sources)
        self.oov_count = max(len(source.oov_words) for source in sources)
        self.lexical_weight = lexical_weight if model.lexical else 0.0
        self.replaces_unknown = False

    def decoder(self, samples: int, positions: int) -> PartsDecoder:
        """A decoder that is ready to write so many outputs for each source."""
        owners = torch.arange(self.sources, device=self.memory.ids.device).repeat_interleave(samples)
        return PartsDecoder(self, owners)

    def score(self, actions: Actions, sampling: Sampling, eos_banned: Tensor, entropy: bool, states: bool) -> Scores:
        """Scores the actions by teacher forcing. `eos_banned` marks where it was too soon to end."""
        forced = self._teacher_force(actions)
        outputs = forced.outputs
        banned = forced.gather(eos_banned)
        entropies = None
        if sampling.temperature == 1 and not entropy and not banned.any() and actions.excluded is None:
            chosen = self.model.log_probability(outputs, forced.source_ids, forced.targets)
        else:
            logits = safe_log(self.model.probabilities(outputs, forced.source_ids, self.oov_count))
            logits = logits / sampling.temperature
            logits[:, END] = logits[:, END].masked_fill(banned, -torch.inf)
            if actions.excluded is not None:
                logits = exclude(logits, forced.gather(actions.excluded))
            log_probs = logits.log_softmax(-1).clamp(min=math.log(LEAST_PROBABILITY))
            chosen = log_probs.gather(1, forced.targets[:, None])[:, 0]
            entropies = -(log_probs.exp() * log_probs).sum(-1) if entropy else None
        return Scores(
            log_probs=forced.scatter(chosen),
            entropy=None if entropies is None else forced.scatter(entropies),
            states=forced.scatter(outputs.hidden.detach()) if states else None,
        )

    def supervised_losses(
        self, targets: Actions, sampling_rate: float = 0.0, smoothing: float = 0.0
    ) -> dict[str, Tensor]:
        """The cross-entropy and each weighted auxiliary loss, summed over the targets' tokens."""
        model = self.model
        forced = self._teacher_force(targets, sampling_rate)
        outputs = forced.outputs
        losses = {
            "cross_entropy": -model.log_probability(outputs, forced.source_ids, forced.targets, smoothing).sum(),
            "coverage": model.parts.coverage_weight * outputs.coverage_loss.sum(),
            "cohesion": model.parts.cohesion_weight * outputs.cohesion_loss.sum(),
            "act": outputs.slot_drop_loss.sum() + outputs.slots_left[forced.targets == END].sum(),
        }
        if model.selector and isinstance(targets, AlignedTargets):
            predicted = model.selector(outputs.features)[:, 0]
            supported = forced.gather(targets.supported[..., : targets.ids.shape[-1]]).to(predicted)
            loss = F.binary_cross_entropy_with_logits(predicted, supported, reduction="sum")
            losses["alignment"] = model.parts.alignment_weight * loss
        if model.right_to_left:
            backwards = self.right_to_left().supervised_losses(reversed_outputs(targets))
            losses["right_to_left"] = backwards["act"] + backwards["cross_entropy"]
        if model.lexical:
            contexts = forced.scatter(outputs.attention.detach()).flatten(1, 2) @ model.lexical_states(self.memory)
            logits = model.lexical_logits(contexts.flatten(0, 1)[forced.indices])
            losses["lexical"] = F.cross_entropy(logits, model.in_vocabulary(forced.targets), reduction="sum")
        return losses

    def right_to_left(self) -> PartsEncoding:
        """The same sources, encoded by the model that writes backwards."""
        assert self.model.right_to_left
        return PartsEncoding(self.model.right_to_left, self.batch, self.dropout)

    def right_to_left_scores(self, actions: Actions) -> Scores:
        """The right-to-left model's scores of the outputs."""
        never = torch.zeros_like(actions.mask)
        return self.right_to_left().score(reversed_outputs(actions), Sampling(), never, entropy=False, states=False)

    def _teacher_force(self, actions: Actions, sampling_rate: float = 0.0) -> TeacherForced:
        """Teacher-forces the outputs, and keeps the positions at which the policy acted."""
        self.model.train(self.dropout)
        device = self.memory.ids.device
        shape = actions.ids.shape
        steps, indices = self._run_decoder(actions, sampling_rate)
        acted = actions.mask.flatten()[indices].nonzero()[:, 0]
        joined = {
            name: torch.cat([getattr(step, name) for step in steps]).index_select(0, acted.to(device))
            for name, value in vars(steps[0]).items()
            if value is not None
        }
        outputs = self.model.decoder.read_out(Recurrence(**joined), self.memory.ids.shape[1])
        targets = actions.ids.flatten()[indices[acted]].to(device)
        indices = indices[acted].to(device)
        source_ids = self.memory.ids[indices // (shape[1] * shape[2])]
        return TeacherForced(outputs, targets, source_ids, indices, shape)

    def _run_decoder(self, actions: Actions, sampling_rate: float) -> tuple[list[Recurrence], Tensor]:
        """The decoder's step at each position after the first, and each of their rows' index in the flattened ids."""
        model = self.model
        device = self.memory.ids.device
        _, samples, positions = actions.ids.shape
        # With the longest outputs first, the rows that are still running are always the leading ones.
        lengths, order = actions.lengths.flatten().sort(descending=True, stable=True)
        ids = actions.ids.flatten(0, 1)[order].to(device)
        memory = self.memory.select(order.to(device) // samples)
        state = model.decoder.start(memory)
        attended = {name: getattr(memory, name) for name in ("states", "keys") if memory.keys is not None}
        memory = replace(memory, **{name: Reused(matrices) for name, matrices in attended.items()})  # type: ignore[arg-type]
        embedded, stops = model.embed(ids).unbind(1), model.is_stop(ids).unbind(1)
        steps: list[Recurrence] = []
        for position, running in enumerate((lengths > torch.arange(1, int(lengths[0]))[:, None]).sum(1).tolist()):
            if running <= SHRINK_AT * len(memory.ids):
                state = state.select(slice(running))
                memory = memory.select(slice(running))
            rows = len(memory.ids)
            inputs, is_stop = embedded[position][:rows], stops[position][:rows]
            if sampling_rate and steps:
                tokens = self._with_sampled_tokens(ids[:rows, position], steps[-1], memory.ids, sampling_rate)
                inputs, is_stop = model.embed(tokens), model.is_stop(tokens)
            steps.append(model.decoder(inputs, is_stop, state, memory))
        firsts = order * positions
        return steps, torch.cat([firsts[: len(step.embedded)] + number for number, step in enumerate(steps, 1)])

    @torch.no_grad()
    def _with_sampled_tokens(self, tokens: Tensor, before: Recurrence, source_ids: Tensor, rate: float) -> Tensor:
        """Scheduled sampling (Bengio et al., 2015): some rows read their own draw in place of the given token."""
        rows = (torch.rand(len(tokens), device=tokens.device) < rate).nonzero()[:, 0]
        if not len(rows):
            return tokens
        output = self.model.decoder.read_out(before.select(rows), source_ids.shape[1])
        probabilities = self.model.probabilities(output, source_ids[rows], self.oov_count)
        sampled = draw(safe_log(probabilities), torch.rand_like(rows, dtype=torch.float64))
        return tokens.index_copy(0, rows, sampled)


class PartsDecoder:
    """Outputs in progress, a row each, for sampling and search. It implements the `Decoder` protocol."""

    fixed_rows = False

    def __init__(self, encoding: PartsEncoding, owners: Tensor) -> None:
        """`owners` has the index of each row's source."""
        self.encoding = encoding
        self.model = encoding.model.train(encoding.dropout)
        self.owners = owners
        self.memory = encoding.memory.select(owners)
        self.state = self.model.decoder.start(self.memory)
        self.lexical = self.model.lexical_states(encoding.memory)[owners] if encoding.lexical_weight else None

    def step(self, tokens: Tensor) -> Tensor:
        step = self.model.step(tokens, self.state, self.memory)
        probabilities = self.model.probabilities(step, self.memory.ids, self.encoding.oov_count)
        if self.lexical is not None:
            lexical = self.model.lexical_logits(weighted_sum(step.attention, self.lexical)).softmax(-1)
            lexical = F.pad(lexical, (0, probabilities.shape[1] - lexical.shape[1]))
            probabilities = probabilities.lerp(lexical, self.encoding.lexical_weight)
        if self.encoding.replaces_unknown:  # by the words that are attended to (Luong et al., 2015)
            width = len(self.model.vocabulary) + self.encoding.oov_count
            probabilities = F.pad(probabilities, (0, width - probabilities.shape[1]))
            probabilities.scatter_add_(1, self.memory.ids, step.attention * probabilities[:, UNKNOWN, None])
            probabilities[:, UNKNOWN] = 0
        return safe_log(probabilities)

    def keep(self, rows: Tensor) -> None:
        self.state = self.state.select(rows)
        owners = self.owners[rows]
        if not torch.equal(owners, self.owners):  # a beam mostly just reorders a source's rows
            self.owners = owners
            self.memory = self.memory.select(rows)
            self.lexical = None if self.lexical is None else self.lexical[rows]
