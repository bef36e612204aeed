"""Beam search, with the scoring and stopping rule of transformers' `generate`, so that the two agree."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from rlnlg.config import Generation
from rlnlg.models.decoding import OutputFormat, ban_repeated_trigrams, greedy
from rlnlg.models.drafting import CheckingDecoder, greedy_with_drafts
from rlnlg.models.network import Decodable
from rlnlg.models.policy import Actions


class _Candidate(NamedTuple):
    """A beam extended by one token."""

    parent: int  # the beam's row
    token: int
    total: float  # the log-probability of the whole output so far


@dataclass
class _Finished:
    """The best complete outputs of one source, best first."""

    beams: int
    outputs: list[tuple[float, list[int]]] = field(default_factory=list)

    def add(self, score: float, ids: list[int]) -> None:
        self.outputs = sorted([*self.outputs, (score, ids)], key=lambda output: -output[0])[: self.beams]

    def can_improve(self, score: float) -> bool:
        return len(self.outputs) < self.beams or score > self.outputs[-1][0]


@torch.no_grad()
def likeliest(
    encoding: Decodable,
    output_format: OutputFormat,
    device: torch.device,
    settings: Generation,
    source_ids: Sequence[Sequence[int]] = (),
) -> Actions:
    """Searches for each source's likeliest output: by beam search, or greedily if there is one beam.

    Greedy search drafts from the sources' ids, if they are given and the decoder can check a draft.
    """
    if settings.beams > 1:
        return beam_search(encoding, output_format, device, settings)
    decoder = encoding.decoder(1, output_format.positions)
    bans = settings.min_output_tokens, settings.block_trigrams
    if source_ids and isinstance(decoder, CheckingDecoder):
        return greedy_with_drafts(decoder, source_ids, output_format, *bans)
    return greedy(decoder, encoding.sources, output_format, device, *bans)


@torch.no_grad()
def beam_search(
    encoding: Decodable, output_format: OutputFormat, device: torch.device, settings: Generation
) -> Actions:
    """The best output that a search of `settings.beams` beams finds for each source."""
    beams = settings.beams
    bos_length = len(output_format.bos)
    decoder = encoding.decoder(beams, output_format.positions)
    finished = [_Finished(beams) for _ in range(encoding.sources)]
    running = list(finished)
    history = torch.tensor(output_format.bos).repeat(len(running) * beams, 1)  # on the CPU
    # A source's beams are all alike at first, so only one of them counts.
    totals = torch.tensor([0.0] + [-torch.inf] * (beams - 1), device=device).repeat(len(running))
    for position in range(bos_length - 1):
        decoder.step(history[:, position].to(device))

    for position in range(bos_length, output_format.positions):
        log_probs = decoder.step(history[:, -1].to(device)).float().log_softmax(-1)  # (running * beams, vocabulary)
        if position < bos_length + settings.min_output_tokens:
            output_format.ban_eos(log_probs)
        if settings.block_trigrams:
            ban_repeated_trigrams(log_probs, history.to(device))
        # Each end token ends at most `beams` candidates, so this many always leave enough to go on with.
        candidates = (1 + len(output_format.eos_ids)) * beams
        best = log_probs.add_(totals[:, None]).view(len(running), -1).topk(candidates)
        best_totals = best.values.tolist()
        best_choices = best.indices.tolist()
        divisor = position**settings.length_penalty
        is_last = position == output_format.positions - 1
        survivors: list[_Candidate] = []
        still_running = []
        for source, results in enumerate(running):
            unfinished = []
            for rank, (total, choice) in enumerate(zip(best_totals[source], best_choices[source], strict=True)):
                beam, token = divmod(choice, log_probs.shape[1])
                parent = source * beams + beam
                if token not in output_format.eos_ids and not is_last:
                    unfinished.append(_Candidate(parent, token, total))
                elif rank < beams:
                    results.add(total / divisor, [*history[parent].tolist(), token])
            if unfinished and results.can_improve(unfinished[0].total / divisor):
                survivors += unfinished[:beams]
                still_running.append(results)
        if not survivors:
            break
        running = still_running
        parents, tokens, totals = map(torch.tensor, zip(*survivors, strict=True))
        totals = totals.to(device)
        decoder.keep(parents.to(device))
        history = torch.cat([history[parents], tokens[:, None]], dim=1)

    return output_format.searched_actions([results.outputs[0][1] for results in finished])
