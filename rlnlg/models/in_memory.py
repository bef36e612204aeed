"""Taking a transformers model that is already loaded in Python. It is saved to the cache, and used from there."""

import tempfile
from pathlib import Path
from typing import Any

from rlnlg.errors import UserError
from rlnlg.storage.cache import cache_folder, digest_files, make_room
from rlnlg.terminal import say


def is_loaded_model(value: object) -> bool:
    """Whether this is a transformers model, or a pair of one and its tokeniser."""
    model = value[0] if isinstance(value, tuple) and len(value) == 2 else value
    return hasattr(model, "save_pretrained")


def saved_copy(loaded: Any) -> str:
    """The folder of a copy of the model. Equal models get the same folder, and the caller's is never changed."""
    from rlnlg.runtime.loading import load_tokenizer, quietly

    model, tokenizer = loaded if isinstance(loaded, tuple) else (loaded, None)
    if hasattr(model, "peft_config"):
        raise UserError("model: it has PEFT adapters; give model.merge_and_unload(), or the adapter's folder")
    if tokenizer is None:
        if not model.name_or_path:
            raise UserError("model: it was not loaded by name, so give its tokeniser too, as (model, tokenizer)")
        say(f"the model was given without a tokeniser, so that of {model.name_or_path} is used")
        tokenizer = load_tokenizer(model.name_or_path)

    models = cache_folder() / "models"
    models.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=models) as scratch, quietly():
        written = Path(scratch, "model")
        model.save_pretrained(written)
        tokenizer.save_pretrained(written)
        folder = models / digest_files(sorted(path for path in written.iterdir() if path.is_file()))[:16]
        if not folder.exists():
            written.rename(folder)
    make_room(folder)
    return str(folder)
