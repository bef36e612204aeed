"""Sampling several outputs for each source at inference, and choosing one of them."""

import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from rlnlg.config import Drawing, Generation
from rlnlg.data.completion import Completion
from rlnlg.data.example import Example
from rlnlg.metrics.metric import Array
from rlnlg.models.generation import in_batches, note_unread

if TYPE_CHECKING:
    from rlnlg.models.policy import Policy


def sample_outputs(
    policy: Policy, examples: Sequence[Example], drawing: Drawing, settings: Generation
) -> list[list[Completion]]:
    """Each example's samples. They depend on the seed and on its source, and not on the other examples."""
    import torch

    from rlnlg.models.policy import Sampling

    count, sampling = drawing.count, Sampling(drawing.temperature, settings.min_output_tokens)

    @torch.no_grad()
    def sample(batch: Sequence[Example]) -> list[list[Completion]]:
        keys = [(drawing.seed, zlib.crc32(row.source.encode(errors="surrogatepass"))) for row in batch]
        noise = np.stack([np.random.default_rng(key).random((count, policy.max_actions)) for key in keys])
        texts = policy.texts(batch, policy.sample(policy.encode(batch), torch.from_numpy(noise), sampling))
        return [texts[start : start + count] for start in range(0, len(texts), count)]

    costs = [policy.source_size(example) + count * policy.max_actions for example in examples]
    groups = in_batches(sample, examples, costs, quietly=False)
    for example, group in zip(examples, groups, strict=True):
        note_unread(policy, example, group)
    return groups


def best_of(candidates: Sequence[Completion], values: Array) -> Completion:
    """The first of the candidates with the highest value. One that is empty or cut off is a last resort."""
    ranks = [(bool(text.strip()), not text.cut_off, value) for text, value in zip(candidates, values, strict=True)]
    return candidates[ranks.index(max(ranks))]
