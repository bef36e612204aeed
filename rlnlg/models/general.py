"""The general path: any encoder-decoder, through transformers' own forward pass."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint
from transformers import GradientCheckpointingLayer

from rlnlg.errors import UserError
from rlnlg.models.decoding import OutputFormat
from rlnlg.models.network import Encoding, Overrides
from rlnlg.models.policy import Actions, Scores
from rlnlg.models.token_mask import exclude


def checkpoint_layers(model: Any) -> None:
    """Makes each layer keep only its input, and run again in the backward pass.

    transformers' own switch acts only in training mode, which RL leaves off to avoid dropout.
    """

    def forward(original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        run = partial(original, **options)
        return checkpoint(run, *arguments, use_reentrant=False) if torch.is_grad_enabled() else run(*arguments)

    layers = [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]
    if not layers:
        raise UserError(f"activation_checkpointing: transformers marks no layers in a {model.config.model_type} model")
    for layer in layers:
        layer.forward = partial(forward, layer.forward)


class GeneralNetwork(nn.Module):
    """Runs a model's own forward pass, in the given precision and with some of its parameters overridden."""

    def __init__(self, model: Any, overrides: Overrides, output_format: OutputFormat, dtype: torch.dtype) -> None:
        super().__init__()
        self.model = model
        self.overrides = overrides
        self.output_format = output_format
        self.dtype = dtype

    def forward(self, function: Callable[[Any], Any]) -> Any:
        """Calls a function of the model, so that `functional_call` can override weights for more than `forward`."""
        with torch.autocast(self.model.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16):
            return function(self.model)

    def encode(self, sources: Sequence[Sequence[int]], dropout: bool) -> Encoding:
        return GeneralEncoding(self, sources, dropout)


class LogitScoring:
    """Scores actions from the logits that a subclass has the model compute for them."""

    def __init__(self, network: GeneralNetwork, sources: int, dropout: bool) -> None:
        self.network, self.sources, self.dropout = network, sources, dropout
        self.device: torch.device = network.model.device
        overrides = network.overrides()
        self.weights = {name: overrides[weight] for name, weight in network.named_parameters() if weight in overrides}

    def run(self, function: Callable[[Any], Any]) -> Any:
        """Calls a function of the model with the overrides in place."""
        self.network.train(self.dropout)
        return torch.func.functional_call(self.network, self.weights, (function,))

    def row_sources(self, samples: int) -> Tensor:
        """The index of each row's source, when every source has this many samples."""
        return torch.arange(self.sources, device=self.device).repeat_interleave(samples)

    def teacher_forced(self, ids: Tensor, states: bool) -> tuple[Tensor, Tensor | None]:
        """The logits after each of the ids (rows, positions), and on request the last layer's states there."""
        raise NotImplementedError

    def score(self, actions: Actions, temperature: float, eos_banned: Tensor, entropy: bool, states: bool) -> Scores:
        shape = actions.ids.shape  # (sources, samples, positions)
        ids = actions.ids.flatten(0, 1).to(self.device)
        mask = actions.mask.to(self.device)
        logits, hidden = self.teacher_forced(ids[:, :-1].contiguous(), states)
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32)) / temperature
        least = torch.finfo(logits.dtype).min
        banned = eos_banned.flatten(0, 1)[:, 1:].to(self.device)
        for eos in self.network.output_format.eos_ids:
            logits[..., eos].masked_fill_(banned, least)
        if actions.excluded is not None:
            logits = exclude(logits, actions.excluded.flatten(0, 1)[:, 1:], least)
        log_probs = logits.log_softmax(-1)  # (rows, positions - 1, vocabulary)

        def by_action(values: Tensor) -> Tensor:
            """(rows, positions - 1) -> the shape of the actions, with zero where the policy did not act"""
            return F.pad(values, (1, 0)).view(shape).masked_fill(~mask, 0)

        return Scores(
            log_probs=by_action(log_probs.gather(-1, ids[:, 1:, None])[..., 0]),
            entropy=by_action(-(log_probs.exp() * log_probs.clamp(min=-1e4)).sum(-1)) if entropy else None,
            states=None if hidden is None else F.pad(hidden.detach(), (0, 0, 1, 0)).view(*shape, -1) * mask[..., None],
        )


class GeneralEncoding(LogitScoring):
    """The encoder's output for a padded batch of sources, which each sample of a source gets a copy of."""

    def __init__(self, network: GeneralNetwork, sources: Sequence[Sequence[int]], dropout: bool) -> None:
        super().__init__(network, len(sources), dropout)
        rows = [torch.tensor(source) for source in sources]
        ids = pad_sequence(rows, batch_first=True, padding_value=network.output_format.pad).to(self.device)
        self.mask = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True).to(self.device)
        self.memory = self.run(lambda model: model.get_encoder()(input_ids=ids, attention_mask=self.mask))

    def decode(self, row_sources: Tensor, **inputs: Any) -> Any:
        """The model's output for decoder rows that belong to these sources."""
        memory = type(self.memory)(last_hidden_state=self.memory.last_hidden_state[row_sources])
        return self.run(lambda model: model(encoder_outputs=memory, attention_mask=self.mask[row_sources], **inputs))

    def decoder(self, samples: int, positions: int) -> GeneralDecoder:
        return GeneralDecoder(self, self.row_sources(samples))

    def teacher_forced(self, ids: Tensor, states: bool) -> tuple[Tensor, Tensor | None]:
        row_sources = self.row_sources(len(ids) // self.sources)
        output = self.decode(row_sources, decoder_input_ids=ids, use_cache=False, output_hidden_states=states)
        return output.logits, output.decoder_hidden_states[-1] if states else None


class GeneralDecoder:
    """Decodes a token at a time, with transformers' own key-value cache."""

    fixed_rows = False

    def __init__(self, encoding: GeneralEncoding, row_sources: Tensor) -> None:
        self.encoding = encoding
        self.row_sources = row_sources
        self.cache: Any = None

    def step(self, tokens: Tensor) -> Tensor:
        output = self.encoding.decode(
            self.row_sources, decoder_input_ids=tokens[:, None], cache=self.cache, use_cache=True
        )
        self.cache = output.cache
        return output.logits[:, -1]

    def keep(self, rows: Tensor) -> None:
        self.row_sources = self.row_sources[rows]
        self.cache.reorder_cache(rows)
