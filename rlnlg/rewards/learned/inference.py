"""Natural language inference: how sure a model is that a premise entails a claim."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlnlg.errors import UserError
from rlnlg.metrics.metric import Array
from rlnlg.runtime.inference import BatchedModel
from rlnlg.runtime.loading import load_network, load_tokenizer


class InferenceModel:
    """An NLI classifier: any sequence classifier that has a label for entailment."""

    def __init__(self, name: str, dtype: torch.dtype) -> None:
        network = load_network(name, "AutoModelForSequenceClassification", dtype=dtype)
        self.reader = BatchedModel(network, load_tokenizer(name))
        labels = network.config.id2label
        entailing = [index for index, label in labels.items() if label.lower().startswith("entail")]
        if len(entailing) != 1 or len(labels) < 2:
            raise UserError(f"model: {name} has no label for entailment among {', '.join(labels.values())}")
        self.label = int(entailing[0])
        if network.config.model_type == "deberta-v2" and getattr(network.config, "position_buckets", 0) > 0:
            _crop_relative_positions(network)
            _finish_first_token_only(network)

    def log_odds(self, pairs: Sequence[tuple[str, str]]) -> Array:
        """For each (premise, claim), the log-odds of entailment against the model's other labels."""
        if not pairs:
            return np.zeros(0)
        premises, claims = map(list, zip(*pairs, strict=True))
        limits = {"truncation": True, "max_length": self.reader.limit}
        encoded = self.reader.tokenizer(premises, claims, split_special_tokens=True, **limits)
        return np.array(self.reader.read(encoded, self._log_odds))

    def _log_odds(self, outputs: Any, *_: Tensor) -> Tensor:
        logits = outputs.logits.float()  # (pairs, labels)
        others = [label for label in range(logits.shape[1]) if label != self.label]
        return logits[:, self.label] - logits[:, others].logsumexp(1)


def _crop_relative_positions(network: Any) -> None:
    """Makes DeBERTa score each token against only the distances that its batch can hold.

    It would score all 512 and discard most of them, which is a quarter of its work on a pair of sentences.
    """
    encoder = network.base_model.encoder
    table = encoder.get_rel_embedding().detach()  # (2 * span, width), from distance -span
    span = len(table) // 2

    def crop(_: Any, __: Any, inputs: dict[str, Tensor]) -> None:
        reach = min(inputs["input_ids"].shape[1], span)  # a distance's bucket is never further than the distance
        encoder.get_rel_embedding = lambda: table[span - reach : span + reach]
        for layer in encoder.layer:
            layer.attention.self.pos_ebd_size = reach

    network.register_forward_pre_hook(crop, with_kwargs=True)


def _finish_first_token_only(network: Any) -> None:
    """Drops the other tokens after DeBERTa's last attention, since the classifier reads only the first."""
    projection = network.base_model.encoder.layer[-1].attention.output
    projection.register_forward_pre_hook(lambda _, states: tuple(state[:, :1] for state in states))
