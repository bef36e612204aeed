"""The document encoder and sentence extractor of REFRESH (Narayan et al., 2018), over any sentence encoder."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_sequence, pad_sequence

from rlnlg.data.documents import Document
from rlnlg.data.salience import FEATURES
from rlnlg.errors import UserError
from rlnlg.models.extractive.encoders import ConvolutionalEncoder, PretrainedEncoder, SentenceEncoder
from rlnlg.models.extractive.selector import Selector

MODEL_TYPE = "rlnlg-ranker"
CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
ENCODERS: dict[str, type[SentenceEncoder]] = {"convolutional": ConvolutionalEncoder, "pretrained": PretrainedEncoder}
DROPOUT = 0.3


@dataclass(frozen=True)
class RankerShape:
    """The settings that fix a ranker's architecture."""

    hidden_size: int
    surface_features: bool
    feed_labels: bool
    usual_words: float = 0.0
    """The words of a training reference, for a ranker with a selector. Otherwise 0."""
    most_sentences: int = 0
    """The longest extract that a selector may make."""


@dataclass(frozen=True)
class SentenceVectors:
    """Encoded documents, as the sentence extractor reads them."""

    inputs: Tensor  # (documents, sentences, width), padded at the end
    summary: tuple[Tensor, Tensor]  # the document encoder's last state


class Ranker(nn.Module):
    """A network that scores each sentence of a document for whether it belongs in the summary."""

    def __init__(self, encoder: SentenceEncoder, shape: RankerShape) -> None:
        super().__init__()
        self.encoder = encoder
        self.shape = shape
        width = encoder.width
        if shape.surface_features:
            self.cues = nn.Linear(len(FEATURES) + 1, shape.hidden_size)
            self.meaning = nn.Linear(width, shape.hidden_size)
            width = shape.hidden_size
        self.reader = nn.LSTM(width, shape.hidden_size)
        self.extractor = nn.LSTM(2 * width if shape.feed_labels else width, shape.hidden_size, batch_first=True)
        self.head = nn.Linear(shape.hidden_size, 1)  # a two-way softmax depends only on the difference of its logits
        self.selector = Selector(shape.hidden_size, shape.usual_words) if shape.usual_words else None

    def add_selector(self, usual_words: float, most_sentences: int) -> None:
        self.shape = replace(self.shape, usual_words=usual_words, most_sentences=most_sentences)
        self.selector = Selector(self.shape.hidden_size, usual_words)

    def read(self, documents: Sequence[Document], dtype: torch.dtype, dropout: bool) -> SentenceVectors:
        """Encodes each sentence, and then each document by reading its sentences from the last to the first."""
        sizes = [len(document) for document in documents]
        vectors = self.encoder.train(dropout)(documents, dtype).to(self.head.weight.dtype)
        inputs = F.dropout(vectors, DROPOUT, dropout)
        if self.shape.surface_features:
            centrality = torch.cat([_centrality(sentences) for sentences in vectors.split(sizes)])
            features = torch.cat([torch.from_numpy(document.features) for document in documents]).to(inputs)
            cues = torch.cat([features, 2 * centrality[:, None]], dim=1)
            inputs = self.meaning(inputs) / 4 + self.cues(4 * (cues - 0.8))
        backwards = pack_sequence([sentences.flip(0) for sentences in inputs.split(sizes)], enforce_sorted=False)
        padded = pad_sequence(list(inputs.split(sizes)), batch_first=True)
        _, last_state = self.reader(backwards)
        return SentenceVectors(padded, last_state)

    def extract(self, vectors: SentenceVectors, labels: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Each sentence's log-odds of being chosen (documents, sentences), and the state that gave them.

        Where labels are fed back, a step also reads the sentence before it, scaled by its label or, if no labels
        are given, by the probability just predicted for it (Cheng and Lapata, 2016).
        """
        inputs = vectors.inputs
        state = vectors.summary
        if not self.shape.feed_labels:
            states = self.extractor(inputs, state)[0]
        elif labels is not None:
            earlier = F.pad(inputs * labels[..., None], (0, 0, 1, -1))
            states = self.extractor(torch.cat([inputs, earlier], dim=-1), state)[0]
        else:
            steps = []
            earlier = torch.zeros_like(inputs[:, :1])
            for sentence in inputs.split(1, dim=1):
                step, state = self.extractor(torch.cat([sentence, earlier], dim=-1), state)
                steps.append(step)
                earlier = sentence * self.head(step).sigmoid()
            states = torch.cat(steps, dim=1)
        return self.head(states)[..., 0], states

    def save(self, folder: Path) -> None:
        kind = next(name for name, encoder in ENCODERS.items() if isinstance(self.encoder, encoder))
        (folder / CONFIG_FILE).write_text(json.dumps({"model_type": MODEL_TYPE, "encoder": kind, **asdict(self.shape)}))
        save_file({name: value.contiguous() for name, value in self._file_state().items()}, folder / WEIGHTS_FILE)
        self.encoder.save(folder)

    @classmethod
    def load(cls, folder: Path) -> Self:
        config = json.loads((folder / CONFIG_FILE).read_bytes())
        del config["model_type"]
        encoder = ENCODERS[config.pop("encoder")].load(folder)
        ranker = cls(encoder, RankerShape(**config))
        weights = load_file(folder / WEIGHTS_FILE)
        if weights.keys() != ranker._file_state().keys():
            raise UserError(f"model: {folder / WEIGHTS_FILE} does not match its {CONFIG_FILE}")
        ranker.load_state_dict(weights, strict=False)
        return ranker

    def _file_state(self) -> dict[str, Tensor]:
        """The weights of the ranker's file: all but a pretrained encoder's, which are kept in transformers' format."""
        state = {name: value for name, value in self.state_dict().items() if not name.startswith("encoder.")}
        return state | {f"encoder.{name}": value for name, value in self.encoder.ranker_file_state().items()}


def _centrality(sentences: Tensor) -> Tensor:
    """The cosine of each of a document's sentence vectors with their mean."""
    return F.cosine_similarity(sentences, sentences.mean(0, keepdim=True))
