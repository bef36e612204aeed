"""The general path of decoder-only models: any of them, through transformers' own forward pass."""

import inspect
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rlnlg.models.general import GeneralNetwork, LogitScoring
from rlnlg.models.network import Decoder

PROBE_LENGTHS = 3, 9
ROUNDING, BF16_ROUNDING = 1e-4, 0.05
"""How far rounding can move a logit, as a share of the logits' spread."""


class GeneralCausalNetwork(GeneralNetwork):
    @cached_property
    @torch.no_grad()
    def allows_padding(self) -> bool:
        """Whether padding on the left leaves a prompt's logits as they are. Some models read no mask or positions."""
        prompts = [list(range(4, 4 + length)) for length in PROBE_LENGTHS]
        encoding = self.encode(prompts, dropout=False)
        alone, padded = (
            GeneralCausalDecoder(encoding, rows).step(encoding.prompts[0])[0].float()
            for rows in (encoding.prompts[:1], encoding.prompts)
        )
        rounding = BF16_ROUNDING if self.dtype == torch.bfloat16 else ROUNDING
        return bool((alone - padded).std() <= alone.std() * rounding)

    def encode(self, sources: Sequence[Sequence[int]], dropout: bool) -> GeneralPrompts:
        return GeneralPrompts(self, sources, dropout)


class GeneralPrompts(LogitScoring):
    """A batch of prompts, which each of their samples reads again."""

    network: GeneralCausalNetwork

    def __init__(self, network: GeneralCausalNetwork, prompts: Sequence[Sequence[int]], dropout: bool) -> None:
        super().__init__(network, len(prompts), dropout)
        self.prompts = [torch.tensor(prompt, device=self.device) for prompt in prompts]
        self.parameters = inspect.signature(network.model.forward).parameters

    def accepted(self, **inputs: Any) -> dict[str, Any]:
        """Those of the inputs that the model has a parameter for."""
        return {name: value for name, value in inputs.items() if name in self.parameters}

    def decoder(self, samples: int, positions: int) -> Decoder:
        rows = [prompt for prompt in self.prompts for _ in range(samples)]
        is_even = len(set(map(len, rows))) == 1
        if is_even or self.network.allows_padding:
            return GeneralCausalDecoder(self, rows)
        return DecodersByLength(self, rows)

    def teacher_forced(self, ids: Tensor, states: bool) -> tuple[Tensor, Tensor | None]:
        prompts = [self.prompts[source] for source in self.row_sources(len(ids) // self.sources).tolist()]
        rows = [torch.cat([prompt, output[1:]]) for prompt, output in zip(prompts, ids, strict=True)]
        joined = pad_sequence(rows, batch_first=True)  # no token reads the padding to its right
        firsts = torch.tensor([len(prompt) - 1 for prompt in prompts], device=self.device)
        from_end = firsts[:, None] + torch.arange(ids.shape[1], device=self.device) - joined.shape[1]
        inputs = {"input_ids": joined, "attention_mask": torch.ones_like(joined)}
        inputs |= self.accepted(logits_to_keep=-int(from_end.min()))
        outputs = torch.arange(len(ids), device=self.device)[:, None], from_end
        head = self.network.model.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, hidden: hidden[0][outputs]):  # no logits for a longer prompt
            output = self.run(lambda model: model(**inputs, use_cache=False, output_hidden_states=states))
        has_only_outputs = output.logits.shape[1] == ids.shape[1]  # a model may multiply by its head's weight itself
        logits = output.logits if has_only_outputs else output.logits[outputs]
        return logits, output.hidden_states[-1][outputs] if states else None


class GeneralCausalDecoder:
    """Decodes a token at a time after prompts that are padded on the left, with the model's own cache if it has one."""

    fixed_rows = False

    def __init__(self, encoding: GeneralPrompts, prompts: list[Tensor]) -> None:
        self.encoding = encoding
        self.ids = pad_sequence(prompts, True, encoding.network.output_format.pad, padding_side="left")
        self.mask = pad_sequence([torch.ones_like(prompt) for prompt in prompts], True, padding_side="left")
        self.cache: Any = None
        self.has_begun = False

    def step(self, tokens: Tensor) -> Tensor:
        if self.has_begun:
            self.ids = torch.cat([self.ids, tokens[:, None]], dim=1)
            self.mask = torch.nn.functional.pad(self.mask, (0, 1), value=1)
        self.has_begun = True
        unread = slice(None) if self.cache is None else slice(-1, None)
        positions = (self.mask.cumsum(1) - 1).clamp(min=0)
        inputs = self.encoding.network.model.prepare_inputs_for_generation(
            self.ids[:, unread],
            attention_mask=self.mask,
            use_cache=True,
            is_first_iteration=self.cache is None,
            **self.encoding.accepted(position_ids=positions[:, unread], logits_to_keep=1, cache=self.cache),
        )
        output = self.encoding.run(lambda model: model(**inputs))
        self.cache = output.get("cache") if "cache" in self.encoding.parameters else None
        return output.logits[:, -1]

    def keep(self, rows: Tensor) -> None:
        self.ids, self.mask = self.ids[rows], self.mask[rows]
        if self.cache is not None:
            self.cache.reorder_cache(rows)


class DecodersByLength:
    """Decodes the prompts of each length by themselves, so that none is padded."""

    fixed_rows = False

    def __init__(self, encoding: GeneralPrompts, prompts: list[Tensor]) -> None:
        self.lengths = torch.tensor(list(map(len, prompts)), device=encoding.device)
        self.decoders = {
            length: GeneralCausalDecoder(encoding, [prompt for prompt in prompts if len(prompt) == length])
            for length in self.lengths.unique().tolist()
        }

    def step(self, tokens: Tensor) -> Tensor:
        logits = [decoder.step(tokens[self.lengths == length]) for length, decoder in self.decoders.items()]
        return torch.cat(logits)[self.lengths.argsort(stable=True).argsort()]

    def keep(self, rows: Tensor) -> None:
        self.decoders = {length: self.decoders[length] for length in self.lengths[rows].unique().tolist()}
        for length, decoder in self.decoders.items():
            is_member = self.lengths == length
            decoder.keep((is_member.cumsum(0) - 1)[rows[is_member[rows]]])
        self.lengths = self.lengths[rows]
