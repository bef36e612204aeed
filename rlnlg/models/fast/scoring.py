"""Teacher-forced scoring on the fast path, which leaves padding out. Both kinds of model share it."""

import torch
from torch import Tensor

from rlnlg.models.decoding import OutputFormat
from rlnlg.models.fast.packing import Packing
from rlnlg.models.fast.projection import Ban, chosen_log_probs
from rlnlg.models.fast.transformer import Linear
from rlnlg.models.policy import Actions, Scores

ROUNDED_DTYPE = torch.bfloat16
"""Shapes are rounded up to a few sizes in this precision only; fp32 kernels take any shape as it comes."""


class PackedScoring:
    """Scores actions from the hidden states that a subclass computes for them."""

    def __init__(self, head: Linear, head_scale: float, output_format: OutputFormat) -> None:
        self.head = head
        self.head_scale = head_scale
        self.output_format = output_format
        self.rounded = head.weight.dtype == ROUNDED_DTYPE

    def output_states(self, ids: Tensor, lengths: Tensor) -> Tensor:
        """The last hidden states of the outputs. ids: (tokens,), lengths: (sources, samples) -> (tokens, width)"""
        raise NotImplementedError

    def score(self, actions: Actions, temperature: float, eos_banned: Tensor, entropy: bool, states: bool) -> Scores:
        mask = actions.mask
        device = self.head.weight.device
        fed = torch.arange(actions.ids.shape[-1]) < actions.lengths[..., None] - 1  # each predicts the next position
        hidden = self.output_states(actions.ids[fed].to(device), fed.sum(-1))
        acted = mask.roll(-1, dims=-1)[fed].nonzero()[:, 0]  # the fed tokens whose next token is an action
        scored = Packing(torch.tensor([len(acted)]), device, self.rounded)
        hidden = hidden.index_select(0, scored.extend(acted).to(device))
        ban = Ban(
            eos_ids=self.output_format.eos_ids if eos_banned[mask].any() else (),
            is_early=scored.extend(eos_banned[mask]).to(device),
            excluded=None if actions.excluded is None else scored.extend(actions.excluded[mask]).to(device),
        )
        scaled = (hidden * self.head_scale).to(self.head.weight.dtype)
        targets = scored.extend(actions.ids[mask]).to(device)
        log_probs, entropies = chosen_log_probs(self.head, scaled, targets, temperature, ban, entropy)
        cells = mask.flatten().nonzero()[:, 0].to(device)

        def by_action(values: Tensor) -> Tensor:
            """A row for each action -> the shape of the actions, with zero where the policy did not act"""
            grid = values.new_zeros(mask.numel(), *values.shape[1:])
            return grid.index_copy(0, cells, values[: scored.count]).unflatten(0, mask.shape)

        return Scores(
            log_probs=by_action(log_probs),
            entropy=by_action(entropies) if entropy else None,
            states=by_action(hidden.detach()) if states else None,
        )
