"""The one way to get a policy: `create_policy` for training, and `load_policy` for decoding.

Both look the model's kind up in `BUILDERS`, and then wrap the policy for its task.
"""

import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from rlnlg.config import Config, Generation, resolve
from rlnlg.config.generation import FIELD
from rlnlg.data.aligner import Aligner
from rlnlg.data.documents import Rules
from rlnlg.data.example import Example
from rlnlg.data.prompt_fields import filled_prompt
from rlnlg.data.splits import Splits
from rlnlg.errors import UserError
from rlnlg.models.extractive.encoders import ConvolutionalEncoder, PretrainedEncoder, SentenceEncoder
from rlnlg.models.extractive.policy import ExtractivePolicy
from rlnlg.models.extractive.ranker import Ranker, RankerShape
from rlnlg.models.extractive.selector import usual_extract
from rlnlg.models.generation import decode
from rlnlg.models.location import ModelKind, ModelLocation, find_referrer
from rlnlg.models.lora import Lora, linear_matrices
from rlnlg.models.parts.model import Seq2Seq
from rlnlg.models.parts.policy import LossSchedule, PartsPolicy
from rlnlg.models.parts.sources import record_in
from rlnlg.models.parts.vocabulary import Vocabulary
from rlnlg.models.parts.word_vectors import pretrained_subwords, start_from_vectors
from rlnlg.models.policy import Policy
from rlnlg.models.pretrained import PretrainedPolicy, decoding_dtype
from rlnlg.models.structured.linearise import linearised_example
from rlnlg.models.structured.planner import Planner
from rlnlg.models.structured.policy import wrap_for_task
from rlnlg.models.structured.realiser import learn_plans
from rlnlg.models.structured.referring import ReferringPolicy
from rlnlg.models.vocabulary import add_characters, unknown_characters
from rlnlg.runtime.hardware import DTYPES, default_device
from rlnlg.runtime.languages import set_languages
from rlnlg.runtime.loading import load_model, load_tokenizer
from rlnlg.terminal import say

StartRecord = dict[str, Any]
"""What a run's manifest keeps of how its policy was created, so that a resumed run can create the same one."""


@dataclass(frozen=True)
class Start:
    """A policy before its first training step, with the rows that it trains on."""

    policy: Policy
    record: StartRecord
    rows: Sequence[Example]
    """The training split or, with plans, its sentences."""


@dataclass(frozen=True)
class Builder:
    """How one kind of model becomes a policy."""

    create: Callable[[Config, ModelLocation, Splits, StartRecord | None], tuple[Policy, StartRecord]]
    """For training. Its arguments are those of `create_policy`."""
    load: Callable[[ModelLocation, Generation, bool], Policy]
    """For decoding. Its arguments are those of `load_policy`."""


def create_policy(config: Config, location: ModelLocation, splits: Splits, record: StartRecord | None) -> Start:
    """Creates the policy that a stage of training starts from. `record` is given only when the stage resumes."""
    if record is None:
        location.check_prompt(config.generation)
    planner = None
    if config.plan:
        planner, sentences = learn_plans(splits.train, Planner.load(_folder(location)))
        splits = replace(splits, train=sentences)
        if record is None:
            say(f"the references' plans give {len(sentences)} distinct sentences' worth of triples to train on")
    policy, record = BUILDERS[_kind_to_train(config)].create(config, location, splits, record)
    return Start(wrap_for_task(policy, config, planner), record, splits.train)


def load_policy(location: ModelLocation, settings: Generation, uses_cache: bool = True) -> Policy:
    """Loads a model to decode with. `uses_cache` lets an extractor keep its sentence vectors on disk."""
    location.check(settings)
    policy = BUILDERS[location.kind].load(location, settings, uses_cache)
    if location.kind == "extractor":
        return policy  # it copies whole sentences, so plans and referring expressions do not apply
    planner = Planner.load(_folder(location)) if settings.plan else None
    policy = wrap_for_task(policy, settings, planner)
    return _with_referrer(policy, settings.referrer) if settings.referrer else policy


def _kind_to_train(config: Config) -> ModelKind:
    """The kind of model that a config trains. It is not always its start's: an extractor can start from an encoder."""
    if config.encoder:
        return "parts"
    return "extractor" if config.task == "extract" else "pretrained"


def _with_referrer(policy: Policy, name: str) -> Policy:
    location = find_referrer(name)
    referrer = load_policy(location, resolve(Generation, [], remembered=location.remembered))
    return ReferringPolicy(policy, partial(decode, referrer, quietly=True))


def _create_pretrained(
    config: Config, location: ModelLocation, splits: Splits, record: StartRecord | None
) -> tuple[Policy, StartRecord]:
    """A transformers model, with tokens added for the characters of the data that it lacks, and LoRA if asked for."""
    settings = config.generation
    sets_languages = not location.has_languages(settings) if record is None else record.get("sets_languages", False)
    model, tokenizer = _model_and_tokenizer(location, settings, sets_languages)
    checksum = _verified_checksum(model.parameters(), config.model, record)
    if record is None:
        characters = _characters_to_add(tokenizer, config, splits)
        record = {"checksum": checksum, "characters": characters, "sets_languages": sets_languages}
    new_tokens = add_characters(model, tokenizer, record["characters"])
    model.to(torch.float64 if config.precision == "fp64" else torch.float32)
    lora = Lora(model, config.lora, new_tokens, config.seed) if config.lora else None
    if lora and config.precision == "bf16":
        lora.narrow()
    for module in filter(None, (model, lora)):
        module.to(default_device())
    speed = {"fast": config.fast, "compiled": config.compile, "checkpointed": config.activation_checkpointing}
    return PretrainedPolicy(model, tokenizer, settings, dtype=DTYPES[config.precision], lora=lora, **speed), record


def _load_pretrained(location: ModelLocation, settings: Generation, uses_cache: bool) -> Policy:
    model, tokenizer = _model_and_tokenizer(location, settings, sets_languages=not location.has_languages(settings))
    dtype = decoding_dtype(settings, model.dtype)
    if dtype == torch.bfloat16:
        for matrix in linear_matrices(model):
            matrix.data = matrix.data.to(dtype)
    elif settings.eval_precision == "bf16":
        say("this machine has no fast bf16, so decoding is in fp32")
    policy = PretrainedPolicy(model.to(default_device()), tokenizer, settings, dtype=dtype)
    policy.fix_weights()
    return policy


def _model_and_tokenizer(location: ModelLocation, settings: Generation, sets_languages: bool) -> tuple[Any, Any]:
    place = location.local()
    model = load_model(place)
    tokenizer = load_tokenizer(place)
    if sets_languages:
        set_languages(tokenizer, settings, model)
    return model, tokenizer


def _characters_to_add(tokenizer: Any, config: Config, splits: Splits) -> str:
    """The characters of the prompt and the data that the tokeniser lacks. Test references stay unseen."""
    texts = _texts((*splits.train, *splits.validation), config)
    test_sources = (row.source for row in splits.test)
    rows = chain(splits.train, splits.validation, splits.test) if config.prompt_fields() else ()
    around = [FIELD.sub("", text) if config.prompt_fields() else text for text in config.prompt_around()]
    prompts = chain([config.system_prompt, *around], (str(filled_prompt(row, config)) for row in rows))
    characters = unknown_characters(tokenizer, chain(prompts, texts, test_sources))
    if characters:
        say(f"added {len(characters)} of the data's characters to the vocabulary: {' '.join(characters[:20])}")
    return "".join(characters)


def _create_parts(
    config: Config, location: ModelLocation, splits: Splits, record: StartRecord | None
) -> tuple[Policy, StartRecord]:
    """A model built from parts: a new one, or a checkpoint's.

    Seeded weights may differ between versions of PyTorch, so it is the vocabulary that a resumed run must match.
    """
    dtype = DTYPES.get(config.precision, torch.float32)
    linearised = [linearised_example(row, config) for row in splits.train] if config.reads_records else []
    if location.parts:
        model = Seq2Seq.load(_folder(location), config.parts, dtype)
    else:
        vocabulary = Vocabulary.fit(config.parts, _texts(splits.train, config), pretrained_subwords(config.parts))
        if config.decoder == "sc-lstm":
            vocabulary = vocabulary.with_acts(map(record_in, linearised))
        model = _new_seq2seq(config, vocabulary)
        if record is None:
            weights = sum(weight.numel() for weight in model.parameters())
            say(f"built {config.model} with {weights:,} weights and {len(model.vocabulary):,} tokens")
    checksum = zlib.crc32(json.dumps(model.vocabulary.tokens).encode())
    if record and record["checksum"] != checksum:
        raise UserError(
            "vocabulary: the same rows now give another one, so this run cannot go on; start from its `last`"
        )
    aligner = _fit_aligner(linearised) if config.content_selection else None
    sampling = config.scheduled_sampling, config.sampling_ramp
    schedule = LossSchedule(*sampling)
    if not config.reward:  # RL's cross-entropy is plain, and has the coverage loss from the start
        word_dropout = config.word_dropout if config.copying and config.vocabulary == "word" else 0.0
        schedule = LossSchedule(*sampling, config.coverage_from, word_dropout, config.label_smoothing)
    policy = PartsPolicy(model.to(default_device(), dtype), config.generation, aligner, schedule)
    return policy, {"checksum": checksum, "parts": config.parts.model_dump(exclude_none=True)}


def _load_parts(location: ModelLocation, settings: Generation, uses_cache: bool) -> Policy:
    return PartsPolicy(Seq2Seq.load(_folder(location)).to(default_device()), settings)


def _new_seq2seq(config: Config, vocabulary: Vocabulary) -> Seq2Seq:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.seed)
        model = Seq2Seq(config.parts, vocabulary)
    if config.word_vectors:
        start_from_vectors(model.embeddings, vocabulary.ids, config.word_vectors, bool(vocabulary.subwords))
    return model


def _fit_aligner(linearised: Sequence[Example]) -> Aligner | None:
    pairs = [(record_in(row), reference) for row in linearised for reference in row.references]
    return Aligner(pairs) if pairs else None


def _create_extractor(
    config: Config, location: ModelLocation, splits: Splits, record: StartRecord | None
) -> tuple[Policy, StartRecord]:
    """A ranker of sentences: a checkpoint's, or a new one over a new or a pretrained sentence encoder."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.seed)
        ranker = Ranker.load(_folder(location)) if location.is_ranker else _new_ranker(config, location, splits.train)
        if config.selector and ranker.selector is None:
            ranker.add_selector(*usual_extract(splits.train, Rules.of(config)))
    pretrained_weights: Iterable[Tensor] = ()
    if isinstance(ranker.encoder, PretrainedEncoder):
        pretrained_weights = ranker.encoder.parameters()
        if config.tune_encoder:
            ranker.encoder.tune()
    checksum = _verified_checksum(pretrained_weights, config.model, record)
    policy = ExtractivePolicy(ranker.to(default_device()), config.generation, DTYPES[config.precision])
    return policy, {"checksum": checksum}


def _load_extractor(location: ModelLocation, settings: Generation, uses_cache: bool) -> Policy:
    ranker = Ranker.load(_folder(location)).to(default_device())
    if isinstance(ranker.encoder, PretrainedEncoder):
        ranker.encoder.uses_cache = uses_cache
    return ExtractivePolicy(ranker, settings)


def _new_ranker(config: Config, location: ModelLocation, rows: Sequence[Example]) -> Ranker:
    encoder: SentenceEncoder
    if location.is_architecture:
        encoder = ConvolutionalEncoder.for_texts(row.source for row in rows)
        if config.word_vectors:
            start_from_vectors(encoder.embedding.weight, encoder.ids, config.word_vectors)
    else:
        encoder = PretrainedEncoder(location.local())
    return Ranker(encoder, RankerShape(config.hidden_size, config.surface_features, config.feed_labels))


BUILDERS: dict[ModelKind, Builder] = {
    "pretrained": Builder(_create_pretrained, _load_pretrained),
    "parts": Builder(_create_parts, _load_parts),
    "extractor": Builder(_create_extractor, _load_extractor),
}


def _folder(location: ModelLocation) -> Path:
    return Path(location.local())


def _texts(rows: Iterable[Example], config: Config) -> Iterator[str]:
    """Each source and reference, as the model will read it."""
    for row in rows:
        linearised = linearised_example(row, config)
        yield linearised.source
        yield from linearised.references


def _verified_checksum(weights: Iterable[Tensor], name: str, record: StartRecord | None) -> int:
    """The checksum of pretrained weights. A resumed run is refused if it began with other weights."""
    checksum = 0
    for weight in weights:
        checksum = zlib.crc32(weight.detach().contiguous().numpy().data, checksum)
    if record and record["checksum"] != checksum:
        raise UserError(f"model: the weights of {name} have changed since this run began")
    return checksum
