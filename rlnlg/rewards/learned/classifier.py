"""Any sequence classifier or regressor as a reward."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from rlnlg.config import Generation
from rlnlg.data.conversations import prompt_messages
from rlnlg.data.example import Example
from rlnlg.errors import UserError
from rlnlg.metrics.metric import Array
from rlnlg.runtime.inference import BatchedModel
from rlnlg.runtime.loading import load_network, load_tokenizer

MOST_TOKENS = 4096


class RewardModel:
    """A regressor's output, or a classifier's probability of one label."""

    def __init__(self, name: str, settings: Generation, label: str | int | None, reads: str | None) -> None:
        """`reads` is `output` or `pair`. By default a regressor reads the prompt too, and a classifier does not."""
        network = load_network(name, "AutoModelForSequenceClassification")
        self.reader = BatchedModel(network, load_tokenizer(name), MOST_TOKENS)
        self.settings = settings
        config = network.config.get_text_config()
        if config.pad_token_id is None:  # a decoder is read at its last token that is not padding
            config.pad_token_id = config.vocab_size - 1
        self.reader.pad = config.pad_token_id
        self.label = _label_index(name, list(network.config.id2label.values()), label)
        self.is_multi_label = network.config.problem_type == "multi_label_classification"
        self.is_regressor = network.config.num_labels == 1 or network.config.problem_type == "regression"
        self.reads_prompt = reads == "pair" if reads else self.is_regressor

    def __call__(self, outputs: Sequence[str], examples: Sequence[Example]) -> Array:
        return np.array(self.reader.read(self._encoded(list(map(str, outputs)), examples), self._values))

    def _encoded(self, outputs: list[str], examples: Sequence[Example]) -> Any:
        """A pair that is too long loses the end of its longer text, and a conversation loses its start."""
        tokenizer, limit = self.reader.tokenizer, self.reader.limit
        cut = {"truncation": True, "max_length": limit, "split_special_tokens": True}
        if not self.reads_prompt:
            rows = tokenizer(outputs, **cut)["input_ids"]
            return _unpadded([ids or [tokenizer.eos_token_id] for ids in rows])  # an empty text may have no token
        prompts = [prompt_messages(example, self.settings) for example in examples]
        if not tokenizer.chat_template:
            return tokenizer(["\n\n".join(turn["content"] for turn in prompt) for prompt in prompts], outputs, **cut)
        pairs = zip(prompts, outputs, strict=True)
        chats = [[*prompt, {"role": "assistant", "content": output}] for prompt, output in pairs]
        return _unpadded([ids[-limit:] for ids in tokenizer.apply_chat_template(chats, return_dict=False)])

    def _values(self, outputs: Any, *_: Tensor) -> Tensor:
        logits = outputs.logits  # (texts, labels)
        if self.is_regressor:
            return logits[:, self.label]
        return (logits.sigmoid() if self.is_multi_label else logits.softmax(-1))[:, self.label]


def _unpadded(rows: list[list[int]]) -> dict[str, list[list[int]]]:
    return {"input_ids": rows, "attention_mask": [[1] * len(ids) for ids in rows]}


def _label_index(name: str, labels: Sequence[str], wanted: str | int | None) -> int:
    """The index of a label that is given by its name or number. Only a model with one output needs none."""
    if wanted is None and len(labels) == 1:
        return 0
    for index, label in enumerate(labels):
        if wanted == index or str(wanted).lower() == label.lower():
            return index
    raise UserError(f"reward_model: give the label of {name} to pay for, as label=NAME; it has {', '.join(labels)}")
