"""The judges' models. Each is loaded once in a process, in the precision that is fastest there."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from rlnlg.storage.cache import digest_files

if TYPE_CHECKING:
    import torch

    from rlnlg.rewards.learned.cloze import ClozeModel
    from rlnlg.rewards.learned.inference import InferenceModel
    from rlnlg.rewards.learned.matching import TokenMatcher
    from rlnlg.rewards.learned.surprisal import SurprisalModel

Strength = Literal["training", "verdict"]


@dataclass(frozen=True)
class Networks:
    """The models of one strength. The strengths share none, so RL is not judged by what it was trained against."""

    selective_inference: str
    """The NLI model for outputs that may leave things out."""
    inference: str
    """The NLI model for outputs that should say all that a text source does."""
    encoder: str
    layer: int
    reach: float
    """The mean distance in that layer, from a source's tokens to the output's, at which completeness is 1/e."""
    grammar: str
    """The language model that judges grammar."""
    is_masked: bool
    """Whether that is a masked language model, and not a causal one."""


NETWORKS: dict[Strength, Networks] = {
    "verdict": Networks(
        selective_inference="MoritzLaurer/deberta-v3-base-zeroshot-v2.0",
        inference="MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli",
        encoder="FacebookAI/roberta-base",
        layer=10,
        reach=0.42,
        grammar="google-bert/bert-base-uncased",
        is_masked=True,
    ),
    "training": Networks(
        selective_inference="cross-encoder/nli-deberta-v3-xsmall",
        inference="cross-encoder/nli-deberta-v3-xsmall",
        encoder="sentence-transformers/all-MiniLM-L6-v2",
        layer=6,
        reach=0.78,
        grammar="HuggingFaceTB/SmolLM2-135M",
        is_masked=False,
    ),
}


def precision() -> str:
    """The name of the precision that the judges run in on this machine."""
    from rlnlg.runtime.hardware import fastest_precision

    return fastest_precision()


def _dtype() -> torch.dtype:
    from rlnlg.runtime.hardware import DTYPES

    return DTYPES[precision()]


def _held[Model](most: int) -> Callable[[Callable[..., Model]], Callable[..., Model]]:
    """Keeps the latest models that a function has loaded. One that was kept to the CPU is not reused for a GPU."""

    def decorate(load: Callable[..., Model]) -> Callable[..., Model]:
        cached = lru_cache(most)(lambda _, *arguments: load(*arguments))
        return lambda *arguments: cached(_device(), *arguments)

    return decorate


def _device() -> torch.device:
    from rlnlg.runtime.hardware import default_device

    return default_device()


@_held(3)
def inference_model(name: str) -> InferenceModel:
    from rlnlg.rewards.learned.inference import InferenceModel

    return InferenceModel(name, _dtype())


@_held(2)
def token_matcher(name: str, layer: int) -> TokenMatcher:
    from rlnlg.rewards.learned.matching import TokenMatcher

    return TokenMatcher(name, layer, _dtype())


@_held(2)
def cloze_model(name: str) -> ClozeModel:
    from rlnlg.rewards.learned.cloze import ClozeModel

    return ClozeModel(name, _dtype())


@_held(1)
def surprisal_model(name: str) -> SurprisalModel:
    from rlnlg.rewards.learned.surprisal import SurprisalModel

    return SurprisalModel(name, _dtype())


def content_name(model: str) -> str:
    """A hub model's name, or a digest of a local one's weights, so that its files may move."""
    path = Path(model).expanduser()
    files = []
    if path.is_file():
        files = [path]
    elif path.is_dir():
        files = sorted(path.glob("*.safetensors"))
    return digest_files(files)[:12] if files else model


def revised_name(model: str) -> str:
    """A hub model's name with its commit, or a digest of a local one's files."""
    if (path := Path(model).expanduser()).exists():
        return digest_files(sorted(filter(Path.is_file, [path, *path.glob("*")])))[:12]
    from rlnlg.runtime.loading import hub_commit

    return f"{model}@{hub_commit(model)[:12]}"
