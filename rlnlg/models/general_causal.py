"""The general path of decoder-only models: any of them, through transformers' own forward pass."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rlnlg.models.general import GeneralNetwork, LogitScoring


class GeneralCausalNetwork(GeneralNetwork):
    def encode(self, sources: Sequence[Sequence[int]], dropout: bool) -> GeneralPrompts:
        return GeneralPrompts(self, sources, dropout)


class GeneralPrompts(LogitScoring):
    """A batch of prompts, which each of their samples reads again."""

    def __init__(self, network: GeneralNetwork, prompts: Sequence[Sequence[int]], dropout: bool) -> None:
        super().__init__(network, len(prompts), dropout)
        self.prompts = [torch.tensor(prompt, device=self.device) for prompt in prompts]
        self.parameters = inspect.signature(network.model.forward).parameters

    def accepted(self, **inputs: Any) -> dict[str, Any]:
        """Those of the inputs that the model has a parameter for."""
        return {name: value for name, value in inputs.items() if name in self.parameters}

    def decoder(self, samples: int, positions: int) -> GeneralCausalDecoder:
        return GeneralCausalDecoder(self, [prompt for prompt in self.prompts for _ in range(samples)])

    def teacher_forced(self, ids: Tensor, states: bool) -> tuple[Tensor, Tensor | None]:
        prompts = [self.prompts[source] for source in self.row_sources(len(ids) // self.sources).tolist()]
        rows = [torch.cat([prompt, output[1:]]) for prompt, output in zip(prompts, ids, strict=True)]
        joined = pad_sequence(rows, batch_first=True)  # no token reads the padding to its right
        firsts = torch.tensor([len(prompt) - 1 for prompt in prompts], device=self.device)
        from_end = firsts[:, None] + torch.arange(ids.shape[1], device=self.device) - joined.shape[1]
        inputs = {"input_ids": joined, "attention_mask": torch.ones_like(joined)}
        inputs |= self.accepted(logits_to_keep=-int(from_end.min()))
        output = self.run(lambda model: model(**inputs, use_cache=False, output_hidden_states=states))
        outputs = torch.arange(len(ids), device=self.device)[:, None], from_end
        return output.logits[outputs], output.hidden_states[-1][outputs] if states else None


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
