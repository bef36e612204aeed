"""A masked language model's view of each token of a sentence, given the rest."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlnlg.errors import UserError
from rlnlg.metrics.metric import Array
from rlnlg.runtime.inference import BatchedModel, first_tokens
from rlnlg.runtime.loading import load_network, load_tokenizer


class ClozeModel:
    """A masked language model that says how unexpected chosen tokens are."""

    def __init__(self, name: str, dtype: torch.dtype) -> None:
        self.reader = BatchedModel(load_network(name, "AutoModelForMaskedLM", dtype=dtype), load_tokenizer(name))
        self.tokenizer = self.reader.tokenizer
        if self.tokenizer.mask_token_id is None:
            raise UserError(f"model: {name} has no mask token, so it is not a masked language model")

    def encode(self, sentences: Sequence[str]) -> Any:
        """The tokeniser's encoding, with each token's span of characters."""
        limits = {"truncation": True, "max_length": self.reader.limit}
        return self.tokenizer(list(sentences), return_offsets_mapping=True, split_special_tokens=True, **limits)

    def shortfalls(self, rows: Sequence[list[int]], wanted: Sequence[Sequence[int]], stride: int) -> list[Array]:
        """For each row of ids, how many nats the token at each wanted position lies below the model's best guess.

        One pass masks every `stride`-th position, so the cost is that many passes at any length.
        """
        passes = []  # the row, and the positions that are masked in it
        for owner, positions in enumerate(wanted):
            for offset in range(stride):
                if masked := [position for position in positions if position % stride == offset]:
                    passes.append((owner, masked))
        encoded = {
            "input_ids": [rows[owner] for owner, _ in passes],
            "attention_mask": [[1] * len(rows[owner]) for owner, _ in passes],
            "masked": [np.isin(range(len(rows[owner])), masked).astype(int).tolist() for owner, masked in passes],
        }
        by_position = [np.zeros(len(row)) for row in rows]
        for (owner, masked), values in zip(passes, self.reader.map(self._read_batch, encoded), strict=True):
            by_position[owner][masked] = values
        return [row[list(positions)] for row, positions in zip(by_position, wanted, strict=True)]

    def next_word(self, starts: Sequence[str], words: Sequence[str]) -> list[float]:
        """For each start of a sentence that has two words to go, the log-probability that the first is among these."""
        wanted = first_tokens(self.tokenizer, words)
        encoded = self.encode([f"{start} a a." for start in starts])
        masked = [
            [int(len(start) < end <= len(f"{start} a a")) for _, end in spans]
            for start, spans in zip(starts, encoded["offset_mapping"], strict=True)
        ]

        def read(batch: dict[str, Tensor]) -> list[float]:
            log_probs = self._masked_logits(batch).float().log_softmax(1)[:, wanted].logsumexp(1)
            rows = log_probs.split(batch["masked"].sum(1).tolist())
            return [float(row[0]) if len(row) else -np.inf for row in rows]  # a truncated row has no mask

        inputs = {key: encoded[key] for key in ("input_ids", "attention_mask")}
        return self.reader.map(read, inputs | {"masked": masked})

    def _read_batch(self, batch: dict[str, Tensor]) -> list[Array]:
        logits, masked = self._masked_logits(batch), batch["masked"].bool()
        shortfalls = logits.amax(1).float() - logits.gather(1, batch["input_ids"][masked][:, None])[:, 0].float()
        return [row.cpu().numpy() for row in shortfalls.split(masked.sum(1).tolist())]

    def _masked_logits(self, batch: dict[str, Tensor]) -> Tensor:
        model = self.reader.model
        masked = batch["masked"].bool()
        inputs = batch["input_ids"].masked_fill(masked, self.tokenizer.mask_token_id)
        # Only the masked positions go on to the vocabulary's projection, which is a third of the work.
        with model.get_output_embeddings().register_forward_pre_hook(lambda _, given: (given[0][masked],)):
            return model(input_ids=inputs, attention_mask=batch["attention_mask"]).logits  # (masked, vocabulary)
