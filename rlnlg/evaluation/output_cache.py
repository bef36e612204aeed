"""A cache of generators' outputs, keyed by the model's files, the sources, the settings and the decoding code."""

import json
from collections.abc import Callable, Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path

from rlnlg.config import Drawing, Generation, Scope
from rlnlg.data import facts
from rlnlg.data.completion import Completion
from rlnlg.data.conversations import PROMPT_MESSAGES
from rlnlg.data.example import Example
from rlnlg.data.prompt_fields import filled_prompt
from rlnlg.models.location import ADAPTER_CONFIG, ModelLocation
from rlnlg.models.structured import plans
from rlnlg.storage.cache import cached, digest_files
from rlnlg.storage.checkpoints import AGENT, MANIFEST, OPTIMISERS, SOURCES

READ_COLUMNS = (facts.COLUMN, plans.COLUMN, PROMPT_MESSAGES)
NOT_THE_MODEL = (MANIFEST, SOURCES, OPTIMISERS, AGENT, "*.jsonl")
LIBRARIES = ("torch", "transformers", "tokenizers", "sentencepiece", "peft")


def cached_outputs(
    models: Sequence[ModelLocation],
    examples: Sequence[Example],
    settings: Generation,
    decode: Callable[[], Sequence[Completion]],
    drawing: Drawing | None = None,
) -> list[Completion]:
    """The outputs that these models gave before for these sources and settings, or else those of `decode`."""

    def compute(_: list[int]) -> list[bytes]:
        return [json.dumps([(output, vars(output)) for output in decode()]).encode()]

    key = {
        "code": _code_identity(),
        "models": [(_identity(model.local()), model.remembered) for model in models],
        "sources": [(row.source, repr([row.columns.get(name) for name in READ_COLUMNS])) for row in examples],
        "prompts": [filled_prompt(row, settings) for row in examples] if settings.prompt_fields() else None,
        "settings": settings.model_dump(mode="json", exclude=set(Generation.keys_in(Scope.SCORING))),
        "drawing": drawing and (drawing.count, drawing.temperature, drawing.seed),
    }
    [stored] = cached("outputs", [key], compute)
    return [Completion(text, **attributes) for text, attributes in json.loads(stored)]


@cache
def _code_identity() -> list[str]:
    """A digest of this package's source, which changes more often than its version, and its libraries' versions."""
    return [digest_files(sorted(Path(__file__).parents[1].rglob("*.py"))), *map(version, LIBRARIES)]


def _identity(place: str) -> list[object]:
    """What identifies a model: the content of a folder's files, or a hub model's commit, and an adapter's base too."""
    folder = Path(place)
    if folder.is_dir():
        files = [path for path in folder.iterdir() if path.is_file() and not any(map(path.match, NOT_THE_MODEL))]
        contents = {path.name: digest_files([path]) for path in files}
        if ADAPTER_CONFIG not in contents:
            return [contents]
    from rlnlg.runtime.loading import adapter_base, hub_commit  # slow to import, and most folders do without it

    identity = contents if folder.is_dir() else (place, hub_commit(place))
    base = adapter_base(place)
    return [identity, _identity(base)] if base else [identity]
