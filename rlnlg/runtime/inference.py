"""Batched inference with a frozen network, on many texts of any length."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from rlnlg.runtime.hardware import default_device
from rlnlg.runtime.matmul import with_fast_matmul

Encoded = Mapping[str, Sequence[list[int]]]

TOKENS_A_BATCH = {"cpu": 2048, "cuda": 16384}
MOST_PADDING = 0.25
SPARE_TOKENS = 8
"""Room for special tokens, and for a piece that tokenises differently out of its context."""


def first_tokens(tokenizer: Any, words: Sequence[str]) -> list[int]:
    """The ids that these words begin with in the middle of a sentence."""
    return sorted({ids[0] for ids in tokenizer([f" {word}" for word in words], add_special_tokens=False)["input_ids"]})


class BatchedModel:
    """A network and its tokeniser, run on batches of texts of similar length.

    In fp32 a text's score does not depend on what it is batched with.
    """

    def __init__(self, model: Any, tokenizer: Any, most_tokens: int = 512) -> None:
        self.model = with_fast_matmul(model).to(default_device())
        self.tokenizer = tokenizer
        positions = getattr(model.config, "max_position_embeddings", 512)
        self.limit = min(tokenizer.model_max_length, positions - 2, most_tokens)
        self.pad: int = tokenizer.pad_token_id or 0

    def pieces(self, text: str, size: int, overlap: int = 0) -> list[str]:
        """Splits the text into windows of at most `size` tokens, which together cover it."""
        encoded = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        spans = encoded["offset_mapping"]
        if not spans:
            return [text]
        size -= SPARE_TOKENS
        pieces = []
        for first in range(0, max(len(spans) - overlap, 1), size - overlap):
            last = min(first + size, len(spans)) - 1
            pieces.append(text[spans[first][0] : spans[last][1]])
        return pieces or [text]

    def read(self, encoded: Encoded, keep: Callable[[Any, Tensor, Tensor], Any]) -> list[Any]:
        """Runs the network on the encoded rows, and returns a value for each, in order.

        `keep(outputs, ids, mask)` turns a padded batch into a value a row.
        """

        def run(batch: dict[str, Tensor]) -> Any:
            return keep(self.model(**batch), batch["input_ids"], batch["attention_mask"]).double().cpu().numpy()

        return self.map(run, encoded)

    @torch.inference_mode()
    def map(self, run: Callable[[dict[str, Tensor]], Iterable[Any]], encoded: Encoded) -> list[Any]:
        """Calls `run` on padded batches of rows of similar length, and returns its value for each row, in order."""
        lengths = [len(row) for row in encoded["input_ids"]]
        longest_first = sorted(range(len(lengths)), key=lambda row: -lengths[row])
        results: dict[int, Any] = {}
        while len(results) < len(lengths):
            start = len(results)
            width = lengths[longest_first[start]]
            rows = longest_first[start : start + max(TOKENS_A_BATCH[self.model.device.type] // width, 1)]
            rows = [row for row in rows if lengths[row] >= (1 - MOST_PADDING) * width]
            batch = {}
            for key, values in encoded.items():
                pad = self.pad if key == "input_ids" else 0
                padded = [values[row] + [pad] * (width - lengths[row]) for row in rows]
                batch[key] = torch.tensor(padded, device=self.model.device)
            results.update(zip(rows, run(batch), strict=True))
        return [results[row] for row in range(len(lengths))]
