"""The part of an extractor that reads the extract so far. It corrects each sentence's score, and decides when to stop.

Labels say which sentences an oracle takes, and not what one is worth after another. So only RL trains this.
"""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rlnlg.data.coverage import COVERAGE_FEATURES
from rlnlg.data.documents import USUAL_SENTENCES, Document, Rules, read_document
from rlnlg.data.example import Example
from rlnlg.data.splits import evenly_spaced
from rlnlg.data.words import words

WIDTH = 32
GAIN = 8.0
"""Scales the layers that start at zero, so that they learn at the rate that suits the trained ranker."""
STOP_SLOPE = 3.0
"""How the log-odds of stopping rise with the extract's words at first, for each multiple of the usual number."""
SHARPNESS = 4.0
"""The decision to stop looks at the next sentence, as a softmax of the logits times this."""
SENTENCE_CUES = len(COVERAGE_FEATURES) + 4
EXTRACT_CUES = 3
MEASURED_ROWS = 500


def usual_extract(rows: Sequence[Example], rules: Rules) -> tuple[float, int]:
    """The words of a usual reference, and a limit on sentences that allows twice as many words."""
    sample = evenly_spaced(rows, MEASURED_ROWS)
    sentence = max(float(np.concatenate([read_document(row.source, rules).lengths for row in sample]).mean()), 1)
    references = [len(words(text)) for row in sample for text in row.references]
    usual = max(fmean(references or [USUAL_SENTENCES * sentence]), 1)
    return usual, max(math.ceil(2 * usual / sentence), USUAL_SENTENCES)


class PartialExtracts(NamedTuple):
    """Extracts so far, of any number for each document."""

    owners: Tensor  # (extracts,): the number of each one's document
    chosen: Tensor  # (extracts, sentences)
    allowed: Tensor  # (extracts, sentences): those that it can take next


class Selector(nn.Module):
    """A new one changes no score, and stops once the extract is as long as the training references."""

    def __init__(self, state_width: int, usual_words: float) -> None:
        super().__init__()
        self.usual_words = usual_words
        self.read_state = nn.Linear(state_width, WIDTH)
        self.read_cues = nn.Linear(SENTENCE_CUES + EXTRACT_CUES, WIDTH)
        self.correct = nn.Linear(WIDTH + SENTENCE_CUES, 1, bias=False)
        self.stop = nn.Linear(WIDTH + SENTENCE_CUES + EXTRACT_CUES, 1)
        for weight in (*self.correct.parameters(), *self.stop.parameters()):
            nn.init.zeros_(weight)

    def forward(
        self, documents: Sequence[Document], logits: Tensor, states: Tensor, extracts: PartialExtracts
    ) -> tuple[Tensor, Tensor]:
        """For each extract so far, the logit of each sentence being next, and the log-odds of stopping.

        `logits` and `states` are the ranker's, with a row for each document.
        """
        owners, chosen, allowed = extracts
        logits = logits.index_select(0, owners)
        sentence_cues, extract_cues = self._cues(documents, logits, extracts)
        cues = torch.cat([sentence_cues, extract_cues[:, None].expand(*chosen.shape, -1)], dim=-1)
        hidden = (self.read_state(states).index_select(0, owners) + self.read_cues(cues)).tanh()
        candidates = torch.cat([hidden, sentence_cues], dim=-1)  # (extracts, sentences, width)
        corrected = logits + GAIN * self.correct(candidates)[..., 0]

        likeliest = (SHARPNESS * corrected).masked_fill(~allowed, torch.finfo(corrected.dtype).min).softmax(-1)
        next_sentence = torch.einsum("es,esw->ew", likeliest, candidates)
        learned = GAIN * self.stop(torch.cat([next_sentence, extract_cues], dim=-1))[..., 0]
        return corrected, STOP_SLOPE * extract_cues[..., 0] + learned

    def _cues(self, documents: Sequence[Document], logits: Tensor, extracts: PartialExtracts) -> tuple[Tensor, Tensor]:
        """What each sentence would add to each extract, and how much each extract holds. All are of the order of 1."""
        owners, chosen = extracts.owners.cpu().numpy(), extracts.chosen.cpu().numpy()
        coverage = np.zeros((*chosen.shape, len(COVERAGE_FEATURES)), dtype=np.float32)
        lengths = np.zeros(chosen.shape, dtype=np.float32)
        for index, document in enumerate(documents):
            cells = owners == index, slice(len(document))
            coverage[cells] = document.coverage.features(chosen[cells])
            lengths[cells] = document.lengths / self.usual_words
        length = torch.from_numpy(lengths).to(logits)
        taken = extracts.chosen.to(logits.dtype)
        follows, precedes = F.pad(taken, (1, -1)), F.pad(taken, (-1, 1))
        likelihood = logits.sigmoid()
        own = torch.stack([2 * length.clamp(max=2) - 1, 4 * likelihood - 1, follows, precedes], dim=-1)
        totals = [(taken * length).sum(-1) - 1, (taken.sum(-1) + 1).log() - 1, 2 * (taken * likelihood).sum(-1) - 1]
        return torch.cat([torch.from_numpy(coverage).to(logits), own], dim=-1), torch.stack(totals, dim=-1)
