"""The built-in rewards by name. One that holds a model loads it when it is first called."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from rlnlg.config import Generation
from rlnlg.config.languages import language_code
from rlnlg.data.example import Example
from rlnlg.errors import UserError
from rlnlg.metrics import METRIC_NAMES, get_metric
from rlnlg.metrics.metric import Array
from rlnlg.metrics.registry import is_english
from rlnlg.rewards.fluency import EstimatedFluency, Fluency, import_kenlm, load_language_model
from rlnlg.rewards.judges import JUDGES, Judge, Strength
from rlnlg.rewards.judges.networks import NETWORKS, content_name
from rlnlg.rewards.reward import MetricReward, Reward

Scoring = Callable[[Sequence[str], Sequence[Example]], Array]
LEARNED = {
    "entailment": ("entailment.Entailment", NETWORKS["training"].selective_inference, True),
    "relevance": ("relevance.Relevance", "sentence-transformers/all-MiniLM-L6-v2", False),
    "rougesal": ("saliency.RougeSal", "distilbert/distilbert-base-cased-distilled-squad", True),
}
"""For each reward: its class under `learned`, its English model, and whether it needs references."""
DRESS = "0.1*sari_deletion_precision + 0.9*reverse_sari + 0.25*{} + 0.5*fluency"
MIXES = {"dress": DRESS.format("relevance"), "dress_bleu": DRESS.format("source_bleu")}
BUILTIN_NAMES = (
    *METRIC_NAMES,
    "fluency",
    "perplexity",
    "aligned_precision",
    "bertscore",
    "reward_model",
    *JUDGES,
    *LEARNED,
    *MIXES,
)
OPTIONS = {
    **dict.fromkeys(LEARNED, ("model",)),
    **dict.fromkeys(JUDGES, ("model", "strength")),
    **dict.fromkeys(("fluency", "perplexity"), ("lm",)),
    "bertscore": ("model", "layer"),
    "reward_model": ("model", "label", "reads"),
}
BERTSCORE_MODELS = {"en": "FacebookAI/roberta-large", "zh": "google-bert/bert-base-chinese"}
BERTSCORE_LAYERS = {
    "roberta-large": 17,
    "roberta-base": 10,
    "distilroberta-base": 5,
    "xlm-roberta-large": 17,
    "xlm-roberta-base": 9,
    "bert-large-uncased": 18,
    "bert-base-uncased": 9,
    "distilbert-base-uncased": 5,
    "bert-base-multilingual-cased": 9,
    "bert-base-chinese": 8,
    "deberta-xlarge-mnli": 40,
}
"""The layers that BERTScore's authors chose."""


class Loaded(dict[Any, Any]):
    """A cache of models, so that a reward and a metric of one name hold one copy. Another process loads its own."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Loaded, ()


@dataclass(frozen=True)
class Context:
    """What a reward is built from, besides its own options."""

    settings: Generation = field(default_factory=Generation)
    training_rows: Callable[[], Sequence[Example]] | None = None
    """Gives the rows from which to learn an aligner, or a language model where none is named."""
    loaded: Loaded = field(default_factory=Loaded)
    key: str = "reward"
    """The config key that named the reward, for messages."""
    strength: Strength = "training"
    """The strength of a judge that names none."""


class ModelReward:
    """A built-in reward that runs a model. `build` loads the model on its first call."""

    needs_ids = False
    is_cost = False
    scale = 100.0
    settings = ""
    """What affects the score besides the model."""

    def __init__(self, name: str, model: str, needs_references: bool, build: Callable[[], Scoring]) -> None:
        self.name = name
        self.model = model
        self.needs_references = needs_references
        self.build = build

    @cached_property
    def fingerprint(self) -> str:
        """Identifies the reward's definition. A model's files count by content, so they may move."""
        return f"{self.name.partition('(')[0]}:{content_name(self.model)}{self.settings}"

    def __call__(self, outputs: Sequence[str], examples: Sequence[Example]) -> Array:
        if self.needs_references and (bare := [row.id for row in examples if not row.references]):
            raise UserError(f'{self.name} needs references, but example "{bare[0]}" has none')
        return self.build()(outputs, examples)


def builtin_reward(kind: str, name: str, options: Mapping[str, Any], context: Context) -> Reward:
    """Builds a built-in reward.

    `kind` is one of BUILTIN_NAMES other than a mix, and `name` is the same with its options, as written.
    """
    known = OPTIONS.get(kind, ())
    if unknown := options.keys() - set(known):
        only = f", only {' and '.join(known)}" if known else ""
        raise UserError(f"reward: {kind} has no option {min(unknown)}{only}")
    if kind in METRIC_NAMES:
        return MetricReward(get_metric(kind, context.settings.language))
    if kind in JUDGES:
        return Judge(kind, name, options, context.settings, context.strength)
    if kind == "bertscore":
        return _bertscore(name, options, context)
    if kind == "reward_model":
        return _reward_model(name, options, context)
    if kind in LEARNED:
        return _learned_reward(kind, name, options, context)
    if kind == "aligned_precision":
        return _aligned_precision(name, context)
    return _fluency(name, options.get("lm", context.settings.lm), context)


def _learned_reward(kind: str, name: str, options: Mapping[str, Any], context: Context) -> ModelReward:
    target, default_model, needs_references = LEARNED[kind]
    language = context.settings.language
    if "model" not in options and not is_english(language):
        raise UserError(f"{kind} is English-only by default; for {language}, name a model: {kind}(model=NAME)")
    model = str(options.get("model", default_model))
    arguments = {"stem": is_english(language)} if kind == "rougesal" else {}
    build = context.loaded.setdefault((kind, model), cache(lambda: _learned_class(target)(model, **arguments)))
    return ModelReward(name, model, needs_references, build)


def _learned_class(target: str) -> Any:
    module, _, name = target.partition(".")
    return getattr(import_module(f"rlnlg.rewards.learned.{module}"), name)


def _bertscore(name: str, options: Mapping[str, Any], context: Context) -> ModelReward:
    usual = BERTSCORE_MODELS.get(language_code(context.settings.language), "google-bert/bert-base-multilingual-cased")
    model = str(options.get("model", usual))
    layer = options.get("layer", BERTSCORE_LAYERS.get(model.rpartition("/")[2]))
    if not isinstance(layer, int):
        raise UserError(f"bertscore: give the layer of {model} to use, as in bertscore(model=NAME, layer=9)")
    build = cache(lambda: _learned_class("matching.BertScore")(model, layer))
    reward = ModelReward(name, model, True, context.loaded.setdefault(("bertscore", model, layer), build))
    reward.settings = f"|layer:{layer}|idf:no|rescale:no"
    return reward


def _reward_model(name: str, options: Mapping[str, Any], context: Context) -> ModelReward:
    model, label, reads = map(options.get, OPTIONS["reward_model"])
    if model is None or reads not in (None, "output", "pair"):
        raise UserError("reward: write reward_model(model=NAME), with any label=NAME and reads=output or reads=pair")
    build = cache(lambda: _learned_class("classifier.RewardModel")(str(model), context.settings, label, reads))
    key = ("reward_model", model, label, reads, context.settings.prompt, context.settings.system_prompt)
    reward = ModelReward(name, str(model), False, context.loaded.setdefault(key, build))
    reward.scale, reward.settings = 1.0, f"|label:{label}|reads:{reads}"
    return reward


def _aligned_precision(name: str, context: Context) -> ModelReward:
    rows = context.training_rows
    if rows is None:
        raise UserError(f"{name} learns its aligner from a training split, which this data lacks")
    build = context.loaded.setdefault(name, cache(lambda: _learned_class("aligner.AlignedPrecision")(rows())))
    return ModelReward(name, "<training rows>", True, build)


def _fluency(name: str, lm: str | None, context: Context) -> ModelReward:
    rows = context.training_rows
    if lm is None and rows is None:
        raise UserError(f"{name} needs a language model: give --lm, or data with a training split to estimate one from")
    if lm is None or Path(lm).expanduser().is_file():
        import_kenlm()

    def build() -> Scoring:
        return EstimatedFluency(rows()) if lm is None and rows else Fluency(load_language_model(str(lm)))

    return ModelReward(name, lm or "<training text>", False, context.loaded.setdefault(("lm", lm), cache(build)))
