"""Finding a model by its name, and what can be known of it before it is loaded. Nothing here imports torch."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from rlnlg.config import TASKS, Generation, Layer, parts
from rlnlg.config.languages import language_name
from rlnlg.config.migration import EARLIER_PARTS
from rlnlg.errors import UserError
from rlnlg.runtime.prompts import check_prompt
from rlnlg.storage import Checkpoint, find_checkpoint, is_address, open_store
from rlnlg.storage.checkpoints import is_for_resuming

ModelKind = Literal["pretrained", "parts", "extractor"]
"""A transformers model, an encoder-decoder built from parts, or a ranker of sentences."""

EXTRACTOR_ARCHITECTURE = "refresh"
ARCHITECTURES = (EXTRACTOR_ARCHITECTURE, *parts.ARCHITECTURES)
"""Names of models to train from scratch."""
LANGUAGES = ("language", "source_language")
CHOOSING_DECODING = {"beams", "length_penalty", "overgenerate", "sentences", "words"}
ADAPTER_CONFIG = "adapter_config.json"
WIDTH_KEYS, USUAL_WIDTH = ("hidden_size", "n_embd", "n_embed", "d_model"), 4096


@dataclass(frozen=True)
class ModelLocation:
    """Where a model is, before it is loaded."""

    place: str
    """A folder, a bucket's address, a hub name or the name of an architecture."""
    checkpoint: Checkpoint | None
    """The checkpoint at that place, if this package trained the model."""

    @classmethod
    def find(cls, name: str) -> Self:
        """Reads a name as an architecture, a run or checkpoint, a model's folder or a hub name, in that order."""
        if name in ARCHITECTURES:
            return cls(name, None)
        if checkpoint := find_checkpoint(name):
            return cls(str(checkpoint.store), checkpoint)
        path = Path(name).expanduser()
        if path.is_dir() or is_address(name):
            store = open_store(name)
            if store.read("config.json") is None and store.read(ADAPTER_CONFIG) is None:
                raise UserError(f"{name} is neither a run nor a model's folder: it has no config.json")
            return cls(str(store), None)
        if path.is_file():
            raise UserError(f"{name} is not a model's folder")
        is_hub_name = re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name)
        if not is_hub_name or path.suffix in (".txt", ".jsonl", ".json", ".gz"):
            raise UserError(f"{name} is not there, nor a hub name")
        return cls(name, None)

    def local(self) -> str:
        """A hub name or a folder on this machine to load the model from. A model in a bucket is fetched first."""
        if not is_address(self.place):
            return self.place
        return str(open_store(self.place).local(lambda name: not is_for_resuming(name)))

    @property
    def kind(self) -> ModelKind:
        """Which kind of model is here, or would be built for this architecture's name."""
        if self.is_architecture:
            return "extractor" if self.place == EXTRACTOR_ARCHITECTURE else "parts"
        if self.is_ranker:
            return "extractor"
        return "parts" if self.parts else "pretrained"

    @property
    def remembered(self) -> Layer:
        """The settings by which a checkpoint is prompted, decoded and scored. Any other model has none."""
        return self.checkpoint.remembered if self.checkpoint else {}

    def decoding_defaults(self, options: Layer) -> Layer:
        """What a checkpoint remembers, with the decoding that its run chose, unless the options choose their own."""
        if self.checkpoint is None or options.keys() & CHOOSING_DECODING:
            return self.remembered
        return {**self.remembered, **self.checkpoint.chosen_decoding}

    @property
    def parts(self) -> Layer:
        """The architecture's keys, for a checkpoint that was built from parts. Any other model has none."""
        saved = self.checkpoint.manifest["start"].get("parts") if self.checkpoint else None
        return {**EARLIER_PARTS, **saved} if saved else {}

    @property
    def is_architecture(self) -> bool:
        """Whether this names a model to train from scratch, which has no weights yet."""
        return self.place in ARCHITECTURES and not self.checkpoint

    @property
    def is_ranker(self) -> bool:
        """Whether this is the checkpoint of a trained extractor."""
        return self.remembered.get("task") == "extract"

    @cached_property
    def decoder_only_width(self) -> int | None:
        """The width of a decoder-only model, or of an adapter's base. Any other model has none."""
        if self.kind != "pretrained":
            return None
        config = self._json("config.json")
        if not config and (base := self._json(ADAPTER_CONFIG).get("base_model_name_or_path")):
            config = ModelLocation(base, None)._json("config.json")
        if not config or config.get("is_encoder_decoder"):
            return None
        config = config.get("text_config", config)
        return next((config[key] for key in WIDTH_KEYS if key in config), USUAL_WIDTH)

    def _json(self, file: str) -> dict[str, Any]:
        """A file of the model, or nothing if it cannot be read. Loading the model then says why."""
        with suppress(OSError, ValueError):
            if is_address(self.place) or Path(self.place).is_dir():
                return json.loads(open_store(self.place).read(file) or "{}")
            from huggingface_hub import hf_hub_download, try_to_load_from_cache

            cached = try_to_load_from_cache(self.place, file)
            return json.loads(
                Path(cached if isinstance(cached, str) else hf_hub_download(self.place, file)).read_bytes()
            )
        return {}

    def with_default_prompt[Settings: Generation](self, settings: Settings) -> Settings:
        """The settings, with the task's default prompt for this kind of model in place of that for the other kind."""
        if settings.task == "translate" and not settings.prompt and settings.task != self.remembered.get("task"):
            return settings.model_copy(update={"prompt": self._translation_prompt(settings)})
        task = TASKS[settings.task]
        defaults = (task.generation.get("prompt", ""), task.instruction)
        if not task.instruction or settings.prompt not in defaults or settings.task == self.remembered.get("task"):
            return settings
        return settings.model_copy(update={"prompt": defaults[bool(self.decoder_only_width)]})

    def _translation_prompt(self, settings: Generation) -> str:
        """T5 and decoder-only models are told the languages in words. Translation models have tokens for them."""
        if not (self.decoder_only_width or "t5" in self._json("config.json").get("model_type", "")):
            return ""
        if not settings.source_language:
            raise UserError("source_language: give it, and --language for the outputs, or give your own --prompt")
        source, target = language_name(settings.source_language), language_name(settings.language)
        if self.decoder_only_width:
            return f"Translate this text from {source} into {target}.\n\nText: {{source}}\n\nTranslation:"
        return f"translate {source} to {target}: "

    def has_languages(self, settings: Generation) -> bool:
        """Whether this checkpoint was trained with these languages, so its saved tokeniser needs no change."""
        return bool(self.checkpoint) and all(self.remembered.get(key) == getattr(settings, key) for key in LANGUAGES)

    def check_prompt(self, settings: Generation) -> None:
        """Refuses a prompt with a field that nothing fills, unless the checkpoint was trained with that prompt."""
        if settings.prompt != self.remembered.get("prompt"):
            check_prompt(settings)

    def check(self, settings: Generation) -> None:
        """Refuses a model that cannot be decoded with these settings."""
        self.check_prompt(settings)
        if self.is_architecture and self.kind == "parts":
            raise UserError(f"{self.place} is an architecture with no weights; train it with `rlnlg run --model`")
        if self.is_architecture or (settings.task == "extract" and not self.checkpoint):
            raise UserError(f"{self.place} is not a trained extractor; train one with `rlnlg run --task extract`")


def find_referrer(name: str) -> ModelLocation:
    """Finds the model that `--referrer` names, which must have been trained to write referring expressions."""
    location = ModelLocation.find(name)
    if location.remembered.get("task") != "refer":
        raise UserError(f"referrer: {name} is not a run of --task refer")
    return location
