"""A ranker of sentences as a policy, whose outputs are extracts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rlnlg.config import Generation
from rlnlg.data.completion import Completion, Extract
from rlnlg.data.documents import Document, Rules, read_document
from rlnlg.data.example import Example
from rlnlg.metrics.oracle import oracle_extracts
from rlnlg.models.decoding import draw
from rlnlg.models.extractive.encoders import PretrainedEncoder
from rlnlg.models.extractive.ranker import Ranker, SentenceVectors
from rlnlg.models.extractive.selector import PartialExtracts
from rlnlg.models.policy import Actions, Sampling, Scores
from rlnlg.runtime.hardware import copy_network

STOP = -1
"""The action that ends an extract. It is the last column of a distribution over actions."""
FINISHED = frozenset([STOP])


@dataclass(frozen=True)
class Labels(Actions):
    """One extract a document, as a 0 or a 1 for each sentence. Its score is the cross-entropy of that labelling."""


@dataclass(frozen=True)
class RankerEncoding:
    """A batch of documents as a ranker has encoded them. `ExtractivePolicy.encode` returns it."""

    documents: list[Document]
    ranker: Ranker
    vectors: SentenceVectors

    @cached_property
    def extracted(self) -> tuple[Tensor, Tensor]:
        """Each sentence's logit and state, computed once for sampling and scoring."""
        return self.ranker.extract(self.vectors)


class Offer(NamedTuple):
    """The next action after some extracts. Both tensors are (extracts, sentences and the stop)."""

    log_probs: Tensor
    allowed: Tensor


class ExtractivePolicy:
    """The `Policy` of a `Ranker`. An action is the number of a sentence that is still allowed, or `STOP`."""

    def __init__(self, ranker: Ranker, settings: Generation, dtype: torch.dtype = torch.float32) -> None:
        """`dtype` is that of a pretrained encoder's matmuls in training."""
        self.ranker = ranker
        self.settings = settings
        self.dtype = dtype
        self.stops_itself = ranker.selector is not None and not (settings.sentences or settings.words)
        self.rules = Rules.of(settings)
        if self.stops_itself:
            self.rules = replace(self.rules, sentences=ranker.shape.most_sentences)
        self.device = ranker.head.weight.device
        self.max_actions = self.rules.sentences
        self.state_width = ranker.shape.hidden_size

    def document(self, example: Example) -> Document:
        """The example's source as sentences, with the rules for choosing among them."""
        return read_document(example.source, self.rules)

    def trainable(self) -> dict[str, nn.Parameter]:
        return {name: weight for name, weight in self.ranker.named_parameters() if weight.requires_grad}

    def source_size(self, example: Example) -> int:
        return self.ranker.encoder.cost(self.document(example))

    def is_cut(self, example: Example) -> bool:
        return False

    def lost_characters(self, example: Example) -> int:
        return 0  # an extract is cut from the source's own text

    def generation_size(self, example: Example) -> int:
        return 8 * len(self.document(example)) + self.source_size(example)

    def encode(self, examples: Sequence[Example], dropout: bool = False) -> RankerEncoding:
        documents = [self.document(example) for example in examples]
        return RankerEncoding(documents, self.ranker, self.ranker.read(documents, self.dtype, dropout))

    def sample(
        self, encoding: RankerEncoding, noise: Tensor, sampling: Sampling, prefix: Actions | None = None
    ) -> Actions:
        sources, samples, _ = noise.shape
        given = [[] for _ in range(sources)] if prefix is None else _chosen(prefix)
        rows = [list(chosen) for chosen in given for _ in range(samples)]
        forced = torch.tensor([len(row) for row in rows])
        _ = encoding.extracted  # with gradients, since scoring shares it
        while True:
            with torch.no_grad():
                offer = self._offer(encoding, rows, sampling.temperature)
            log_probs, allowed = offer.log_probs.cpu(), offer.allowed.cpu()
            running = allowed.any(-1).nonzero()[:, 0]
            if not len(running):
                return _actions(Actions, rows, sources, forced)
            if not log_probs[allowed].isfinite().all():
                raise FloatingPointError
            uniform = noise.flatten(0, 1)[running, torch.tensor([len(rows[row]) for row in running])]
            offered = log_probs[running]
            likeliest = torch.where(offered[:, STOP].exp() > 0.5, STOP, offered[:, :STOP].argmax(-1))
            drawn = draw(offered, uniform)
            picks = torch.where(uniform < 0, likeliest, drawn.where(drawn < offered.shape[1] - 1, STOP))
            for row, pick in zip(running.tolist(), picks.tolist(), strict=True):
                rows[row].append(pick)

    def _offer(self, encoding: RankerEncoding, rows: Sequence[Sequence[int]], temperature: float) -> Offer:
        """The distribution of the next action after each of these extracts, which are in groups, one a document."""
        logits, states = encoding.extracted
        extracts, places = _distinct(encoding.documents, rows, logits)
        owners, chosen, allowed = extracts
        if self.ranker.selector:
            next_logits, stop_logit = self.ranker.selector(encoding.documents, logits, states, extracts)
        else:
            next_logits, stop_logit = logits.index_select(0, owners), logits.new_zeros(len(owners))
        may_stop = chosen.any(-1) & allowed.any(-1) & self.stops_itself
        barred = ~allowed & allowed.any(-1, keepdim=True)  # a finished row bars nothing, so it stays finite
        sentence = (next_logits / temperature).masked_fill(barred, -torch.inf).log_softmax(-1)
        going_on = F.logsigmoid(-stop_logit / temperature) * may_stop
        stopping = F.logsigmoid(stop_logit / temperature).masked_fill(~may_stop, -torch.inf)
        return Offer(
            torch.cat([sentence + going_on[:, None], stopping[:, None]], dim=-1).index_select(0, places),
            torch.cat([allowed, may_stop[:, None]], dim=-1)[places],
        )

    @torch.no_grad()
    def generate(self, examples: Sequence[Example]) -> list[Completion]:
        documents = [self.document(example) for example in examples]
        encoding = RankerEncoding(documents, self.ranker, self.ranker.read(documents, torch.float32, dropout=False))
        chosen = _chosen(self.sample(encoding, -torch.ones(len(documents), 1, self.max_actions), Sampling()))
        return list(map(_ranked_extract, documents, encoding.extracted[0].cpu(), chosen, strict=True))

    def score(
        self,
        encoding: RankerEncoding,
        actions: Actions,
        sampling: Sampling,
        *,
        entropy: bool = False,
        states: bool = False,
    ) -> Scores:
        ids = actions.ids.to(self.device)
        mask = actions.mask.to(self.device)
        if isinstance(actions, Labels):
            logits = self.label_logits(encoding, actions)
            return Scores(F.logsigmoid(torch.where(ids == 1, logits, -logits)) * mask)
        earlier_picks = [row[:pick] for row in _chosen(actions) for pick in range(ids.shape[-1])]
        offer = self._offer(encoding, earlier_picks, sampling.temperature)
        log_probs = offer.log_probs.view(*ids.shape, -1)  # (sources, samples, picks, sentences and the stop)
        finite = log_probs.masked_fill(~offer.allowed.view_as(log_probs), 0)
        hidden = encoding.extracted[1][:, None]
        return Scores(
            log_probs=finite.gather(-1, ids[..., None] % finite.shape[-1])[..., 0] * mask,
            entropy=-(log_probs.exp() * finite).sum(-1) * mask if entropy else None,
            states=(log_probs[..., :STOP].exp() @ hidden).detach() * mask[..., None] if states else None,
        )

    def label_logits(self, encoding: RankerEncoding, labels: Labels) -> Tensor:
        """The log-odds of each sentence's label being 1, given the labels before it, in the shape of the ids."""
        if not self.ranker.shape.feed_labels:
            return encoding.extracted[0][:, None]
        return self.ranker.extract(encoding.vectors, labels.ids[:, 0].to(self.device))[0][:, None]

    def labels(self, examples: Sequence[Example], extracts: Sequence[Sequence[int]]) -> Labels:
        """Turns each example's extract, given as the numbers of its sentences, into a label for every sentence."""
        rows = []
        for example, chosen in zip(examples, extracts, strict=True):
            rows.append([int(index in chosen) for index in range(len(self.document(example)))])
        return _actions(Labels, rows, len(rows), torch.zeros(len(rows), dtype=torch.int64))

    def supervised_loss(self, encoding: RankerEncoding, targets: Actions, step: int) -> Tensor:
        return -self.score(encoding, targets, Sampling()).log_probs.sum()

    def targets(self, examples: Sequence[Example], references: Sequence[str]) -> Labels:
        rows = [replace(example, references=(text,)) for example, text in zip(examples, references, strict=True)]
        return self.labels(examples, oracle_extracts(rows, self.settings))

    def texts(self, examples: Sequence[Example], actions: Actions) -> list[Completion]:
        documents = [self.document(example) for example in examples for _ in range(actions.ids.shape[1])]
        return [Completion(document.text(row), row) for document, row in zip(documents, _chosen(actions), strict=True)]

    def frozen(self, weights: Mapping[str, Tensor] | None = None) -> ExtractivePolicy:
        encoder = self.ranker.encoder
        shared = {id(encoder): encoder} if isinstance(encoder, PretrainedEncoder) and not encoder.tuned else {}
        ranker = copy_network(self.ranker, shared)
        ranker.load_state_dict(weights or {}, strict=False)
        return ExtractivePolicy(ranker, self.settings, self.dtype)

    def save(self, folder: Path) -> None:
        self.ranker.save(folder)

    def restore(self, folder: Path) -> None:
        self.ranker.load_state_dict(Ranker.load(folder).state_dict())


def _ranked_extract(document: Document, logits: Tensor, chosen: list[int]) -> Extract:
    """An extract, with the rank and score of every sentence of its document."""
    order = logits[: len(document)].argsort(descending=True, stable=True)
    ranks = (order.argsort() + 1).tolist()
    scores = logits.sigmoid().tolist()
    extract = Extract(document.text(chosen), chosen)
    extract.sentences = [
        {"text": text, "rank": ranks[index], "score": scores[index], "chosen": index in chosen}
        for index, text in enumerate(document.sentences)
    ]
    return extract


def _distinct(
    documents: Sequence[Document], rows: Sequence[Sequence[int]], logits: Tensor
) -> tuple[PartialExtracts, Tensor]:
    """The distinct extracts among the rows, which are in groups, one a document, and each row's place among them.

    Samples share most of their extracts so far, and the order of an extract's choices changes nothing.
    """
    samples = len(rows) // len(documents)
    numbers: dict[tuple[int, frozenset[int]], int] = {}
    keys = ((index // samples, FINISHED if STOP in row else frozenset(row)) for index, row in enumerate(rows))
    places = [numbers.setdefault(key, len(numbers)) for key in keys]
    chosen, allowed = np.zeros((2, len(numbers), logits.shape[1]), dtype=bool)
    for place, (owner, extract) in enumerate(numbers):
        if extract != FINISHED:
            chosen[place, list(extract)] = True
            allowed[place, : len(documents[owner])] = documents[owner].allowed(list(extract))
    on_device = partial(torch.as_tensor, device=logits.device)
    owners = [owner for owner, _ in numbers]
    return PartialExtracts(on_device(owners), on_device(chosen), on_device(allowed)), on_device(places)


def _chosen(actions: Actions) -> list[list[int]]:
    """The numbers of the sentences that each output takes."""
    pairs = zip(actions.ids.flatten(0, 1).tolist(), actions.lengths.flatten().tolist(), strict=True)
    if isinstance(actions, Labels):
        return [[index for index in range(length) if row[index]] for row, length in pairs]
    return [[index for index in row[:length] if index != STOP] for row, length in pairs]


def _actions[ActionsType: Actions](
    kind: type[ActionsType], rows: Sequence[list[int]], sources: int, forced: Tensor
) -> ActionsType:
    """Pads rows of ids, which are in equal groups for each source, into actions of this class."""
    width = max(map(len, rows))
    lengths = torch.tensor([len(row) for row in rows]).view(sources, -1)
    ids = torch.tensor([row + [0] * (width - len(row)) for row in rows]).view(sources, -1, width)
    return kind(ids, forced.view(sources, -1), lengths, torch.zeros_like(lengths, dtype=torch.bool))
