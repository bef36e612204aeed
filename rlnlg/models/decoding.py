"""Sampling and greedy decoding, token by token. No setting of a checkpoint's generation config is read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rlnlg.models.network import Decodable, Decoder
from rlnlg.models.policy import Actions, Sampling
from rlnlg.models.token_mask import nucleus, pack_bits

BLOCK = 128
"""Tokens a block in the two-level search of the cumulative distribution."""
ROW_MULTIPLE = 8
"""Finished rows leave the batch this many at a time, which keeps the matrix shapes few."""
STEPS_BETWEEN_SYNCS = {"cpu": 1, "cuda": 8}
"""How often the device is asked which rows have finished, which on a GPU makes the host wait."""

Chooser = Callable[[Tensor, Tensor, int], Tensor]
"""(logits of the running rows, their indices, position) -> their next tokens"""


@dataclass(frozen=True)
class OutputFormat:
    """The special tokens that a model puts around an output, and the limit on its length."""

    bos: tuple[int, ...]
    """The decoder's start token, then any that the model always writes first. A decoder-only model ignores it."""
    eos: int
    """The end token that references are given."""
    pad: int
    max_tokens: int
    other_eos: tuple[int, ...] = ()
    """Further tokens that end an output."""

    @property
    def eos_ids(self) -> tuple[int, ...]:
        return self.eos, *self.other_eos

    def is_eos(self, ids: Tensor) -> Tensor:
        return reduce(torch.logical_or, (ids == end for end in self.eos_ids))

    def ban_eos(self, scores: Tensor) -> None:
        """Sets each end token's score to minus infinity, in scores of (rows, vocabulary)."""
        for end in self.eos_ids:
            scores[:, end].fill_(-torch.inf)

    @property
    def positions(self) -> int:
        """The length of the longest output, with its `bos` tokens."""
        return len(self.bos) + self.max_tokens

    def actions(self, ids: Tensor, forced: Tensor) -> Actions:
        """Turns decoded ids into actions. An output ends at its first end token, or is cut off where the ids stop."""
        positions = torch.arange(ids.shape[-1])
        is_past_bos = positions >= forced.clamp(max=len(self.bos))[..., None]
        is_eos = self.is_eos(ids) & is_past_bos
        lengths = torch.where(is_eos, positions + 1, ids.shape[-1]).amin(-1)
        ids = ids.masked_fill(positions >= lengths[..., None], self.pad)
        return Actions(ids, forced, lengths, cut_off=~is_eos.any(-1))

    def searched_actions(self, outputs: Sequence[Sequence[int]]) -> Actions:
        """Turns one finished output for each source, with its `bos` tokens, into actions."""
        ids = torch.tensor([[*output, *[self.pad] * (self.positions - len(output))] for output in outputs])
        return self.actions(ids[:, None], torch.full((len(outputs), 1), len(self.bos)))

    def reference_actions(self, bodies: Sequence[Sequence[int]]) -> Actions:
        """Turns the token ids of references into actions, by putting the start and end tokens around them.

        A body past the limit gets no end token, so that the model is not taught to stop in mid-sentence.
        """
        rows = [torch.tensor([*self.bos, *body, self.eos][: self.positions]) for body in bodies]
        lengths = torch.tensor([[len(row)] for row in rows])
        return Actions(
            ids=pad_sequence(rows, batch_first=True, padding_value=self.pad)[:, None],
            forced=torch.full_like(lengths, len(self.bos)),
            lengths=lengths,
            cut_off=torch.tensor([[len(body) >= self.max_tokens] for body in bodies]),
        )

    def bodies(self, actions: Actions) -> list[list[int]]:
        """Each output's ids after its `bos` tokens, with its end token."""
        rows = zip(actions.ids.flatten(0, 1).tolist(), actions.lengths.flatten().tolist(), strict=True)
        return [ids[len(self.bos) : length] for ids, length in rows]

    def eos_banned(self, actions: Actions, sampling: Sampling) -> Tensor:
        """A mask of the actions at which it was too soon to end."""
        is_early = torch.arange(actions.ids.shape[-1]) < len(self.bos) + sampling.min_tokens
        return is_early & actions.mask


@torch.no_grad()
def sample(
    encoding: Decodable, output_format: OutputFormat, noise: Tensor, sampling: Sampling, prefix: Actions | None = None
) -> Actions:
    """Samples outputs from uniform noise (sources, samples, max_tokens). Negative noise takes the likeliest token.

    With a prefix, every sample of a source continues it.
    """
    sources, samples, _ = noise.shape
    ids, forced = _initial_ids(output_format, sources, samples, prefix)
    ids = ids.to(noise.device)
    flat_noise = noise.flatten(0, 1)
    any_greedy = bool((noise < 0).any())
    given = None
    if prefix is not None:
        given = (torch.arange(output_format.positions) < forced.view(-1, 1)).to(noise.device)

    def choose(logits: Tensor, rows: Tensor, position: int) -> Tensor:
        uniform = flat_noise[rows, position - len(output_format.bos)]
        tempered = logits if sampling.temperature == 1 else logits.float() / sampling.temperature
        tokens = draw(masked.restrict(tempered) if masked else tempered, uniform)
        if any_greedy:
            tokens = torch.where(uniform < 0, logits.max(-1).indices, tokens)
        if given is not None:
            tokens = torch.where(given[rows, position], ids[rows, position], tokens)
        if masked:
            masked.record(rows, position, tokens)
        return tokens

    decoder = encoding.decoder(samples, output_format.positions)
    masked = None
    if sampling.within is not None:
        masker = sampling.within.decoder(samples, output_format.positions)
        masked = _MaskedDecoder(decoder, masker, output_format, sampling.temperature)
    written = _unroll(masked or decoder, output_format, ids, sampling.min_tokens, choose)
    actions = output_format.actions(written.view(sources, samples, -1), forced)
    return replace(actions, excluded=masked.excluded(actions.ids.shape)) if masked else actions


class _MaskedDecoder:
    """Runs a second model beside the policy. Only the tokens of its nucleus, and the end tokens, may be drawn."""

    def __init__(self, decoder: Decoder, masker: Decoder, output_format: OutputFormat, temperature: float) -> None:
        self.decoder, self.masker, self.temperature = decoder, masker, temperature
        self.eos_ids = list(output_format.eos_ids)
        self.fixed_rows = decoder.fixed_rows or masker.fixed_rows
        self.records: list[tuple[Tensor, int, Tensor]] = []

    def step(self, tokens: Tensor) -> Tensor:
        self.allowed = nucleus(self.masker.step(tokens) / self.temperature)
        self.allowed[:, self.eos_ids] = True
        return self.decoder.step(tokens)

    def keep(self, rows: Tensor) -> None:
        self.decoder.keep(rows)
        self.masker.keep(rows)

    def restrict(self, logits: Tensor) -> Tensor:
        return logits.masked_fill(~self.allowed, -torch.inf)

    def record(self, rows: Tensor, position: int, tokens: Tensor) -> None:
        """Keeps this step's mask. A token that was given or taken greedily joins it."""
        self.records.append((rows, position, pack_bits(~self.allowed.scatter(1, tokens[:, None], True))))

    def excluded(self, shape: torch.Size) -> Tensor:
        """The masks of all steps, for ids of this shape."""
        bits = torch.zeros(*shape, self.records[0][2].shape[-1], dtype=torch.uint8)
        for rows, position, packed in self.records:
            bits.flatten(0, 1)[rows.cpu(), position] = packed.cpu()
        return bits


@torch.no_grad()
def greedy(
    decoder: Decoder,
    sources: int,
    output_format: OutputFormat,
    device: torch.device,
    min_tokens: int,
    block_trigrams: bool,
) -> Actions:
    """Decodes one output for each source by taking the likeliest token at every step."""
    ids, forced = _initial_ids(output_format, sources, 1)
    ids = ids.to(device)

    def choose(logits: Tensor, rows: Tensor, position: int) -> Tensor:
        if block_trigrams:
            ban_repeated_trigrams(logits, ids[rows, :position])
        return logits.max(-1).indices

    written = _unroll(decoder, output_format, ids, min_tokens, choose)
    return output_format.actions(written[:, None], forced)


def draw(logits: Tensor, uniform: Tensor) -> Tensor:
    """Samples a token for each row, as the one at that row's uniform quantile of the whole distribution.

    The search has two levels: first the token's block, then its place in the block.
    """
    rows, vocabulary = logits.shape
    probs = logits.softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))
    if vocabulary % BLOCK:
        probs = F.pad(probs, (0, -vocabulary % BLOCK))
    blocks = probs.view(rows, -1, BLOCK)
    block, within = _invert(blocks.sum(-1), uniform.clamp(min=0))
    place, _ = _invert(blocks[torch.arange(rows, device=logits.device), block], within)
    return (block * BLOCK + place).clamp_(max=vocabulary - 1)


def _invert(masses: Tensor, quantile: Tensor) -> tuple[Tensor, Tensor]:
    """The bin that holds each quantile, never an empty one, and how far through that bin it lies."""
    edges = F.pad(masses.cumsum(-1, dtype=torch.float64), (1, 0))
    target = quantile.double().clamp(max=1 - 1e-12)[:, None] * edges[:, -1:]
    index = (edges[:, 1:-1] <= target).sum(-1, keepdim=True)
    low = edges.gather(1, index)
    high = edges.gather(1, index + 1)
    return index[:, 0], ((target - low) / (high - low))[:, 0]


def ban_repeated_trigrams(scores: Tensor, history: Tensor) -> None:
    """Sets to minus infinity each token that would complete a trigram already in its row's history."""
    if history.shape[1] >= 3:
        repeats = (history[:, :-2] == history[:, -2:-1]) & (history[:, 1:-1] == history[:, -1:])
        scores.scatter_add_(1, history[:, 2:], torch.where(repeats, -torch.inf, 0.0).to(scores.dtype))


def _initial_ids(
    output_format: OutputFormat, sources: int, samples: int, prefix: Actions | None = None
) -> tuple[Tensor, Tensor]:
    """Padded ids (rows, positions) that hold the `bos` tokens and any prefix, and how many of each row are given."""
    ids = torch.full((sources, samples, output_format.positions), output_format.pad)
    ids[..., : len(output_format.bos)] = torch.tensor(output_format.bos)
    forced = torch.full((sources, samples), len(output_format.bos))
    if prefix is not None:
        ids[..., : prefix.ids.shape[-1]] = prefix.ids
        forced = torch.maximum(forced, prefix.lengths)
    return ids.flatten(0, 1), forced


def _unroll(decoder: Decoder, output_format: OutputFormat, ids: Tensor, min_tokens: int, choose: Chooser) -> Tensor:
    """Fills `ids` (rows, positions) until every row has ended, and gives the filled part on the CPU."""
    rows = torch.arange(len(ids), device=ids.device)
    ended = torch.zeros_like(rows, dtype=torch.bool)
    sync_every = STEPS_BETWEEN_SYNCS[ids.device.type]
    for position in range(1, output_format.positions):
        logits = decoder.step(ids[rows, position - 1])
        if position < len(output_format.bos):
            continue
        if position < len(output_format.bos) + min_tokens:
            output_format.ban_eos(logits)
        tokens = choose(logits, rows, position)
        ids[rows, position] = tokens
        ended |= output_format.is_eos(tokens)
        if position % sync_every:
            continue
        running = len(rows) - int(ended.sum())
        if not running:
            return ids[:, : position + 1].cpu()
        size = running if running <= 2 else running + -running % ROW_MULTIPLE
        if size < len(rows) and not decoder.fixed_rows:
            # The running rows, and enough ended ones to make up the size, in their present order.
            kept = ended.int().argsort(stable=True)[:size].sort().values
            decoder.keep(kept)
            rows = rows[kept]
            ended = ended[kept]
    return ids.cpu()
