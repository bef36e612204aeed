"""An encoder-decoder built from parts, as a policy."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor, nn

from rlnlg.config import Generation
from rlnlg.data.aligner import Aligner
from rlnlg.data.completion import Completion
from rlnlg.data.example import Example
from rlnlg.data.words import words
from rlnlg.models import decoding
from rlnlg.models.beam import likeliest
from rlnlg.models.parts.model import Seq2Seq
from rlnlg.models.parts.sources import Source, SourceReader, record_in
from rlnlg.models.parts.teacher_forcing import AlignedTargets, PartsEncoding
from rlnlg.models.parts.vocabulary import END, PAD, START
from rlnlg.models.policy import Actions, Sampling, Scores
from rlnlg.runtime.hardware import copy_network

COMMON_WORDS = 50
"""The commonest words, which have the first ids, are never dropped."""


@dataclass(frozen=True)
class LossSchedule:
    """What is added to plain cross-entropy, and how that changes with the step."""

    scheduled_sampling: float = 0.0
    sampling_ramp: int = 0
    coverage_from: int = 0
    word_dropout: float = 0.0
    label_smoothing: float = 0.0

    def sampling_rate(self, step: int) -> float:
        """The chance that the decoder reads its own token in place of the reference's."""
        return self.scheduled_sampling * min((step + 1) / max(self.sampling_ramp, 1), 1)


class PartsPolicy:
    """The `Policy` of a `Seq2Seq` model. It reads the bare source, as a prompt would tell it nothing."""

    def __init__(
        self, model: Seq2Seq, settings: Generation, aligner: Aligner | None = None, schedule: LossSchedule | None = None
    ) -> None:
        """The aligner labels the references for content selection."""
        self.model = model
        self.settings = settings
        self.aligner = aligner
        self.schedule = schedule or LossSchedule()
        self.vocabulary = model.vocabulary
        self.device = model.bias.device
        self.state_width = model.decoder.size
        self.max_actions = settings.max_output_tokens
        self.output_format = decoding.OutputFormat((START,), END, PAD, self.max_actions)
        self.source_reader = SourceReader(model.vocabulary, settings)

    def trainable(self) -> dict[str, nn.Parameter]:
        return dict(self.model.named_parameters())

    def source_size(self, example: Example) -> int:
        return len(self.source_reader.read(example).ids)

    def is_cut(self, example: Example) -> bool:
        return self.source_reader.read(example).is_cut

    def lost_characters(self, example: Example) -> int:
        return self.source_reader.read(example).lost_characters

    def generation_size(self, example: Example) -> int:
        return self.settings.beams * (self.source_size(example) + self.max_actions)

    def encode(self, examples: Sequence[Example], dropout: bool = False) -> PartsEncoding:
        sources = self.source_reader.read_batch(examples)
        if dropout and self.schedule.word_dropout:
            sources = list(map(self._with_words_dropped, sources))
        return PartsEncoding(self.model, sources, dropout)

    def _with_words_dropped(self, source: Source) -> Source:
        """Each source has a rate of its own, so that some have no unknown word and some have many."""
        rarer = [word for word in dict.fromkeys(source.ids) if COMMON_WORDS <= word < len(self.vocabulary)]
        level, *draws = torch.rand(1 + len(rarer), device="cpu").tolist()
        rate = level ** (1 / self.schedule.word_dropout - 1)  # whose mean is word_dropout
        return source.hiding([word for word, draw in zip(rarer, draws, strict=True) if draw < rate], self.vocabulary)

    def sample(
        self, encoding: PartsEncoding, noise: Tensor, sampling: Sampling, prefix: Actions | None = None
    ) -> Actions:
        return decoding.sample(encoding, self.output_format, noise.to(self.device), sampling, prefix)

    @torch.no_grad()
    def generate(self, examples: Sequence[Example]) -> list[Completion]:
        sources = self.source_reader.read_batch(examples)
        encoding = PartsEncoding(self.model, sources, dropout=False, lexical_weight=self.settings.lexical_weight)
        encoding.replaces_unknown = not self.model.parts.writes_unknown
        return self.texts(examples, likeliest(encoding, self.output_format, self.device, self.settings))

    def score(
        self,
        encoding: PartsEncoding,
        actions: Actions,
        sampling: Sampling,
        *,
        entropy: bool = False,
        states: bool = False,
    ) -> Scores:
        return encoding.score(actions, sampling, self.output_format.eos_banned(actions, sampling), entropy, states)

    def supervised_loss(self, encoding: PartsEncoding, targets: Actions, step: int) -> Tensor:
        if any(source.hidden for source in encoding.batch):
            rows = zip(encoding.batch, targets.ids[:, 0].tolist(), strict=True)
            ids = torch.tensor([[[source.hidden.get(word, word) for word in row]] for source, row in rows])
            targets = replace(targets, ids=ids.to(targets.ids))
        losses = encoding.supervised_losses(targets, self.schedule.sampling_rate(step), self.schedule.label_smoothing)
        if step < self.schedule.coverage_from:
            del losses["coverage"]
        return torch.stack(list(losses.values())).sum()

    def targets(self, examples: Sequence[Example], references: Sequence[str]) -> Actions:
        tokenised = [self.vocabulary.split(reference) for reference in references]
        bodies = [
            self.vocabulary.encode(
                tokens, self.source_reader.read(example).oov_words if self.model.parts.copying else ()
            )
            for example, tokens in zip(examples, tokenised, strict=True)
        ]
        actions = self.output_format.reference_actions(bodies)
        if self.aligner is None:
            return actions
        supported = torch.zeros(actions.ids.shape)
        after_bos = supported[:, 0, 1:]
        for labels, example, reference, tokens in zip(after_bos, examples, references, tokenised, strict=True):
            aligned = self.aligner.aligned(record_in(example), reference)
            is_supported = [any(map(aligned.get, words(token))) for token in tokens[: len(labels)]]
            labels[: len(tokens)] = torch.tensor(is_supported)
        return AlignedTargets(**vars(actions), supported=supported)

    def texts(self, examples: Sequence[Example], actions: Actions) -> list[Completion]:
        samples = actions.ids.shape[1]
        sources = [self.source_reader.read(example) for example in examples for _ in range(samples)]
        outputs = zip(self.output_format.bodies(actions), sources, actions.cut_off.flatten().tolist(), strict=True)
        return [Completion(self.vocabulary.decode(ids, source.oov_words), ids, cut) for ids, source, cut in outputs]

    def frozen(self, weights: Mapping[str, Tensor] | None = None) -> PartsPolicy:
        reference = copy.copy(self)
        reference.model = copy_network(self.model, {id(self.vocabulary): self.vocabulary}).requires_grad_(False)
        reference.model.load_state_dict(weights or {}, strict=False)
        return reference

    def save(self, folder: Path) -> None:
        self.model.save(folder)

    def restore(self, folder: Path) -> None:
        self.model.restore(folder)
