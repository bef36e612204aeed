"""`Seq2Seq`, the network that joins the parts: its distribution over the next token, and its files."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from rlnlg.config.migration import EARLIER_PARTS
from rlnlg.config.parts import Parts
from rlnlg.models.parts.decoder import DecoderOutput, DecoderState, RecurrentDecoder
from rlnlg.models.parts.encoders import forward_lstm
from rlnlg.models.parts.source_encoder import EncoderOutput, SourceEncoder
from rlnlg.models.parts.sources import Source
from rlnlg.models.parts.vocabulary import END, PAD, START, UNKNOWN, Vocabulary
from rlnlg.runtime.matmul import linear, with_fast_matmul

MODEL_TYPE = "rlnlg-parts"
CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
LEAST_PROBABILITY = 1e-30


class LexicalModel(nn.Module):
    """The lexical simplification model of DRESS-LS (Zhang and Lapata, 2017). It shares no weight with the rest."""

    def __init__(self, parts: Parts, tokens: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(tokens, parts.embedding_size)
        self.encoder = forward_lstm(parts.embedding_size, parts.hidden_size)
        self.head = nn.Linear(parts.hidden_size, tokens)


class Seq2Seq(nn.Module):
    """An encoder-decoder built from the parts that a config names. Its output layer is tied to its embeddings."""

    ends_sentence: Tensor
    never_written: Tensor

    def __init__(self, parts: Parts, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.parts = parts
        self.vocabulary = vocabulary
        size = parts.embedding_size
        self.embeddings = nn.Parameter(torch.randn(len(vocabulary), size) * size**-0.5)
        self.reader = SourceEncoder(parts, len(vocabulary.acts))
        act_slots = ["=" in name for name in vocabulary.acts]
        self.decoder = RecurrentDecoder(parts, self.reader.width, act_slots)
        self.readout = nn.Linear(self.decoder.feature_width, size)
        self.norm = nn.LayerNorm(size) if parts.scaled else nn.Tanh()
        self.bias = nn.Parameter(torch.zeros(len(vocabulary)))
        self.dropout = nn.Dropout(parts.dropout_rate)
        self.lexical = LexicalModel(parts, len(vocabulary)) if parts.lexical else None
        self.selector = nn.Linear(self.decoder.feature_width, 1) if parts.content_selection else None
        plain = parts.model_copy(update=dict.fromkeys(("right_to_left", "lexical", "content_selection"), False))
        self.right_to_left = Seq2Seq(plain, vocabulary) if parts.right_to_left else None
        never = torch.zeros(len(vocabulary)).index_fill_(0, torch.tensor([PAD, START]), -torch.inf)
        self.register_buffer("never_written", never, persistent=False)
        self.register_buffer("ends_sentence", torch.tensor(vocabulary.sentence_ends()), persistent=False)
        with_fast_matmul(self)

    def in_vocabulary(self, ids: Tensor) -> Tensor:
        """The ids, with the unknown token in place of each copied word that the vocabulary lacks."""
        return ids.masked_fill(ids >= len(self.vocabulary), UNKNOWN)

    def embed(self, ids: Tensor) -> Tensor:
        return self.dropout(F.embedding(self.in_vocabulary(ids), self.embeddings) * self.parts.embedding_size**0.5)

    def read(self, sources: Sequence[Source]) -> EncoderOutput:
        """Encodes the sources, ready for the decoder to attend over."""
        return self.decoder.with_keys(self.reader(sources, self.embed, self.bias.device))

    def is_stop(self, ids: Tensor) -> Tensor:
        """Whether each token is one that ends sentences."""
        return self.ends_sentence[self.in_vocabulary(ids)]

    def step(self, tokens: Tensor, state: DecoderState, memory: EncoderOutput) -> DecoderOutput:
        """Takes one step of the decoder, which updates `state`."""
        recurrence = self.decoder(self.embed(tokens), self.is_stop(tokens), state, memory)
        return self.decoder.read_out(recurrence, memory.ids.shape[1])

    def _logits(self, step: DecoderOutput) -> Tensor:
        hidden = self.norm(self.readout(self.dropout(step.features)))
        return linear(hidden, self.embeddings, self.bias + self.never_written)

    def probabilities(self, step: DecoderOutput, source_ids: Tensor, oov_count: int) -> Tensor:
        """The next token's distribution, over the vocabulary and then the source's out-of-vocabulary words.

        The probabilities of generating a word and of copying it add up (See et al., 2017).
        """
        vocabulary_probs = self._logits(step).softmax(-1)
        if not self.parts.copying:
            return vocabulary_probs
        generated = F.pad(vocabulary_probs * step.p_gen[:, None], (0, oov_count))
        return generated.scatter_add_(1, source_ids, step.copy_probs)

    def log_probability(
        self, step: DecoderOutput, source_ids: Tensor, targets: Tensor, smoothing: float = 0.0
    ) -> Tensor:
        """The log-probability of one target a row, in fewer passes over the vocabulary than `probabilities` takes.

        With label smoothing, that share of it is replaced by the mean log-probability of generating an ordinary token.
        """
        log_probs = self._logits(step).log_softmax(-1)
        chosen = -F.nll_loss(log_probs, self.in_vocabulary(targets), reduction="none")
        if self.parts.copying:
            copied = (step.copy_probs * (source_ids == targets[:, None])).sum(1)
            generated = step.p_gen * chosen.exp() * (targets < len(self.vocabulary))
            chosen = (copied + generated).clamp(LEAST_PROBABILITY).log()
        return chosen.lerp(log_probs[:, END:].mean(1), smoothing) if smoothing else chosen

    def lexical_states(self, memory: EncoderOutput) -> Tensor:
        """The lexical model's own encoding of the sources."""
        assert self.lexical
        embedded = self.lexical.embedding(self.in_vocabulary(memory.ids))
        return self.lexical.encoder(embedded, memory.segment_mask.any(1))[0]

    def lexical_logits(self, contexts: Tensor) -> Tensor:
        """The lexical model's logits for the next token, from its states as weighted by the decoder's attention."""
        assert self.lexical
        return self.lexical.head(contexts) + self.never_written

    def save(self, folder: Path) -> None:
        (folder / CONFIG_FILE).write_text(json.dumps({"model_type": MODEL_TYPE, **self.parts.model_dump()}, indent=1))
        save_file({name: value.contiguous() for name, value in self.state_dict().items()}, folder / WEIGHTS_FILE)
        self.vocabulary.save(folder)

    def restore(self, folder: Path) -> None:
        """Loads the weights back from a folder that `save` wrote."""
        self.load_state_dict(load_file(folder / WEIGHTS_FILE))

    @classmethod
    def load(cls, folder: Path, parts: Parts | None = None, dtype: torch.dtype = torch.float32) -> Self:
        """Builds a saved model. `parts` replaces the saved ones, so that a later stage can adjust its losses."""
        config = {**EARLIER_PARTS, **json.loads((folder / CONFIG_FILE).read_bytes())}
        parts = parts or Parts(**{key: value for key, value in config.items() if key != "model_type"})
        model = cls(parts, Vocabulary.load(parts, folder)).to(dtype)
        model.restore(folder)
        return model
