"""A causal language model's surprisal at each token of many texts, which reads a common start once."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch

from rlnlg.rewards.judges.english import FINITE_VERBS
from rlnlg.runtime.inference import BatchedModel, first_tokens
from rlnlg.runtime.loading import load_network, load_tokenizer

WINDOW = 256
TOKENS_A_PASS = {"cpu": WINDOW, "cuda": 4096}
"""Attention is over the whole tree of a pass, so on a CPU small ones are cheaper."""
SIZE_MULTIPLE = 64
"""A CPU generates a bf16 kernel for each new shape, so trees are padded to a few sizes."""
LOGIT_ROWS = 8

Ids = tuple[int, ...]


class Token(NamedTuple):
    """A token without its spaces, and what the model expected in its place."""

    text: str
    end: int
    """The characters of the whole text, up to this token's last."""
    nats: float
    verb: float
    """The log-probability of one of FINITE_VERBS. It is high where a subject still awaits its verb."""


class SurprisalModel:
    """Reads texts as a prefix tree. The samples of one source share about half of their tokens in this way."""

    def __init__(self, name: str, dtype: torch.dtype) -> None:
        self.reader = BatchedModel(load_network(name, "AutoModelForCausalLM", dtype=dtype), load_tokenizer(name))
        line_break = self.reader.tokenizer("\n", add_special_tokens=False)["input_ids"]
        self.start: int = line_break[-1] if line_break else self.reader.pad
        self.verbs = first_tokens(self.reader.tokenizer, FINITE_VERBS)

    def read(self, texts: Sequence[str]) -> list[list[Token]]:
        """Each text's tokens. A long text is read in windows."""
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        encoded = self.reader.tokenizer(list(texts), return_offsets_mapping=True, **options)
        windows = [
            [tuple(ids[start : start + WINDOW]) for start in range(0, len(ids), WINDOW)] for ids in encoded["input_ids"]
        ]
        measures: dict[Ids, list[list[float]]] = {}
        for batch, nodes in _trees(sorted(set(chain(*windows))), TOKENS_A_PASS[self.reader.model.device.type]):
            measures.update(zip(batch, self._measure(batch, nodes), strict=True))
        results = []
        for text, spans, rows in zip(texts, encoded["offset_mapping"], windows, strict=True):
            tokens = zip(spans, chain(*(measures[row] for row in rows)), strict=True)
            results.append([Token(text[start:end].strip(), end, *values) for (start, end), values in tokens])
        return results

    @torch.inference_mode()
    def _measure(self, rows: Sequence[Ids], nodes: dict[Ids, int]) -> list[list[list[float]]]:
        """One pass over a tree. Each node reads the last token of its prefix, and attends to its ancestors."""
        model = self.reader.model
        size = len(nodes) + -len(nodes) % SIZE_MULTIPLE
        ids, positions = np.full(size, self.start), np.zeros(size, dtype=int)
        is_visible = np.eye(size, dtype=bool)
        for prefix, node in nodes.items():
            if prefix:
                ids[node], positions[node] = prefix[-1], len(prefix)
                is_visible[node] |= is_visible[nodes[prefix[:-1]]]
        bias = torch.from_numpy(np.where(is_visible, 0, -np.inf)).to(model.device, model.dtype)
        logits = model(
            input_ids=torch.tensor(ids, device=model.device)[None],
            position_ids=torch.tensor(positions, device=model.device)[None],
            attention_mask=bias[None, None],
            use_cache=False,
        ).logits[0]  # (nodes, vocabulary)
        totals = torch.cat([chunk.float().logsumexp(1) for chunk in logits.split(LOGIT_ROWS)])
        parents = [nodes[prefix] for row in rows for prefix in _prefixes(row)]
        nats = totals[parents] - logits[parents, [token for row in rows for token in row]].float()
        verbs = logits[:, self.verbs].float().logsumexp(1) - totals
        measures = torch.stack([nats, verbs[parents]], dim=1)  # (tokens, 2)
        return [values.tolist() for values in measures.cpu().split(list(map(len, rows)))]


def _trees(rows: Sequence[Ids], most_nodes: int) -> Iterator[tuple[list[Ids], dict[Ids, int]]]:
    """Divides sorted rows into batches, each with a number for every prefix that a token of it follows."""
    batch: list[Ids] = []
    nodes: dict[Ids, int] = {(): 0}
    for row in rows:
        if len(nodes) + sum(prefix not in nodes for prefix in _prefixes(row)) > most_nodes:
            yield batch, nodes
            batch, nodes = [], {(): 0}
        batch.append(row)
        for prefix in _prefixes(row):
            nodes.setdefault(prefix, len(nodes))
    if batch:
        yield batch, nodes


def _prefixes(row: Ids) -> Iterator[Ids]:
    return (row[:end] for end in range(len(row)))
