"""Generating many outputs for a record, and reranking them by slot errors (Wen et al., 2015)."""

from collections.abc import Sequence

import numpy as np
import torch

from rlnlg.config import Generation
from rlnlg.data.completion import Completion
from rlnlg.data.example import Example
from rlnlg.metrics import get_metric
from rlnlg.models.candidates import best_of
from rlnlg.models.parts.teacher_forcing import PartsEncoding
from rlnlg.models.policy import Policy, Sampling


@torch.no_grad()
def reranked(policy: Policy, examples: Sequence[Example], settings: Generation) -> list[Completion]:
    """Each source's best output: of the greedy one and the samples, the likeliest with the fewest slot errors.

    Every source gets the same noise, so its output depends on nothing else.
    """
    count = 1 + settings.overgenerate
    sampling = Sampling(min_tokens=settings.min_output_tokens)
    noise = torch.from_numpy(np.random.default_rng(0).random((count, policy.max_actions)))
    noise[0] = -1  # the greedy output
    encoding = policy.encode(examples)
    actions = policy.sample(encoding, noise.expand(len(examples), -1, -1), sampling)
    log_probs = policy.score(encoding, actions, sampling).log_probs.sum(-1)
    if isinstance(encoding, PartsEncoding) and encoding.model.right_to_left:
        log_probs += encoding.right_to_left_scores(actions).log_probs.sum(-1)
    costs = -log_probs.cpu() / actions.mask.sum(-1) ** settings.length_penalty
    texts = policy.texts(examples, actions)
    owners = [example for example in examples for _ in range(count)]
    errors = get_metric("slot_error", settings.language).statistics(texts, owners)[:, 0].reshape(-1, count)
    orders = costs.argsort(stable=True).tolist()  # the likeliest first, since it wins a tie
    return [
        best_of([texts[row * count + column] for column in order], -errors[row, order])
        for row, order in enumerate(orders)
    ]
