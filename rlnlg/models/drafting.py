"""Greedy decoding that drafts the next tokens from the source, and checks them all in one pass.

A drafted token is kept only if the model would have chosen it, so the outputs are those of plain greedy decoding.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor

from rlnlg.models.decoding import OutputFormat, ban_repeated_trigrams
from rlnlg.models.network import Decoder
from rlnlg.models.policy import Actions

MOST_DRAFTED = 7
CHEAP_TOKENS = 16
"""A pass over this many tokens costs a CPU little more than one over a single token, as it reads the same weights."""
LEAST_MATCH = 2
"""A row earns a further drafted token for each so many of its last tokens that follow the source."""
LONG_SOURCE = 128
"""From this many tokens, a CPU takes longer to read a source's keys than to attend over them.

In a large pass, drafts pay only by saving those reads.
"""
MOST_CANDIDATES = 16


@runtime_checkable
class CheckingDecoder(Decoder, Protocol):
    """A decoder that can take several tokens a row in one pass."""

    def feed(self, tokens: Sequence[Sequence[int]], starts: Sequence[int]) -> Tensor:
        """Feeds each row several tokens, from its own position. Gives the logits after each, as (tokens, vocabulary).

        What a row was fed before at these positions or later ones is forgotten.
        """


class _Output:
    """An output in progress, which finds where in its source it is copying from."""

    def __init__(self, source: Sequence[int], bos: Sequence[int]) -> None:
        self.source, self.ids = source, list(bos)
        self.fed = 0
        self.places = defaultdict[int, list[int]](list)
        for place, token in enumerate(source):
            self.places[token].append(place)

    def draft(self, spare: int, room: int) -> list[int]:
        """What follows the longest match in the source: `spare` tokens of it, and more after a longer match."""
        places = self.places[self.ids[-1]][:MOST_CANDIDATES]
        if not places:
            return []
        place = max(places, key=self._match)
        earned = self._match(place) // LEAST_MATCH if spare or len(self.source) >= LONG_SOURCE else 0
        return list(self.source[place + 1 :][: min(spare + earned, MOST_DRAFTED, max(2 * spare + 1, 3), room)])

    def _match(self, place: int) -> int:
        """How many of the last tokens equal those of the source that end at this place."""
        most = min(place + 1, len(self.ids), LEAST_MATCH * MOST_DRAFTED)
        return next((back for back in range(most) if self.source[place - back] != self.ids[-1 - back]), most)


def greedy_with_drafts(
    decoder: CheckingDecoder,
    sources: Sequence[Sequence[int]],
    output_format: OutputFormat,
    min_tokens: int,
    block_trigrams: bool,
) -> Actions:
    """Decodes one output for each source by taking the likeliest token at every step."""
    outputs = [_Output(source, output_format.bos) for source in sources]
    running = outputs
    while running:
        spare = max(CHEAP_TOKENS // len(running) - 1, 0)
        drafts = [output.draft(spare, output_format.positions - len(output.ids) - 1) for output in running]
        fed = [output.ids[output.fed :] + draft for output, draft in zip(running, drafts, strict=True)]
        logits = decoder.feed(fed, [output.fed for output in running])
        unfinished = []
        for row, own_logits in enumerate(logits.split([len(tokens) for tokens in fed])):
            output, draft = running[row], drafts[row]
            for scores, drafted in zip(own_logits[-len(draft) - 1 :, None], [*draft, None], strict=True):
                if len(output.ids) < len(output_format.bos) + min_tokens:
                    output_format.ban_eos(scores)
                if block_trigrams:
                    ban_repeated_trigrams(scores, torch.tensor([output.ids], device=scores.device))
                output.fed = len(output.ids)
                output.ids.append(token := int(scores.max(-1).indices))
                if token != drafted or token in output_format.eos_ids:
                    break
            if token not in output_format.eos_ids and len(output.ids) < output_format.positions:
                unfinished.append(row)
        if 0 < len(unfinished) < len(running):
            decoder.keep(torch.tensor(unfinished))
        running = [running[row] for row in unfinished]
    return output_format.searched_actions([output.ids for output in outputs])
