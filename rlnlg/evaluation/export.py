"""A trained model as a folder to hand over: its files, and a model card that says how to use it."""

import re
import shutil
from pathlib import Path
from typing import Any, TypedDict

import jinja2

from rlnlg.config import Generation, resolve
from rlnlg.config.generation import FIELD
from rlnlg.errors import UserError
from rlnlg.evaluation.tables import markdown, markdown_text
from rlnlg.models.location import ModelLocation
from rlnlg.models.structured.linearise import LINEARISED_TASKS
from rlnlg.storage import Checkpoint, Folder, Store, open_checkpoint
from rlnlg.storage.checkpoints import FINISHED, FORMAT, MANIFEST, SOURCES, is_for_resuming
from rlnlg.version import VERSION

CARD = "README.md"
NOT_THE_MODEL = (SOURCES, "lora.safetensors")


class Export(TypedDict):
    """What `export` returns."""

    out: str
    files: dict[str, int]
    """Each file's size in bytes."""


def export_model(name: str, out: Store) -> Export:
    model = ModelLocation.find(name)
    if (checkpoint := model.checkpoint) is None:
        raise UserError(f"{name} is not a run or a checkpoint")
    if out.is_file() or out.children():
        raise UserError(f"out: {out} is not an empty folder; choose another")
    settings = resolve(Generation, [], remembered=model.decoding_defaults({}))
    if settings.referrer:
        raise UserError(f"{name} needs its referrer, {settings.referrer}, and an export holds one model")
    card = _card(model, checkpoint, settings)
    source, scratch = Path(model.local()), out.scratch()
    for file in checkpoint.manifest["files"]:
        if not (is_for_resuming(file) or file in NOT_THE_MODEL or file.endswith(".jsonl")):
            (scratch / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / file, scratch / file)
    if config := Folder(scratch).read_json("config.json"):
        config.pop("task_specific_params", None)  # which an earlier version kept from the base model
        Folder(scratch).write_json("config.json", _without_vectors_folder(config))
    out.take(scratch)
    out.write(CARD, card.encode())
    kept = settings.model_dump(mode="json", exclude={"metrics", "lm"})  # they may name the user's files
    history = [{**stage, "rewards": [Path(name).name for name in stage["rewards"]]} for stage in checkpoint.history]
    start = _without_vectors_folder(checkpoint.manifest["start"])
    manifest = {"format": FORMAT, "step": checkpoint.step, "start": start, "history": history}
    metrics = resolve(Generation, [{"task": settings.task}]).metrics
    out.write_json(MANIFEST, {**manifest, "config": {**kept, "metrics": metrics}, "files": out.sizes()})
    return Export(out=str(out), files=out.sizes())


def _without_vectors_folder(settings: Any) -> Any:
    """The settings, with any file of word vectors named without its folder. The weights already hold its vectors."""
    if not isinstance(settings, dict):
        return settings
    settings = {key: _without_vectors_folder(value) for key, value in settings.items()}
    vectors = Path(settings.get("word_vectors") or "")
    return settings | {"word_vectors": vectors.name} if vectors.is_absolute() else settings


def _card(model: ModelLocation, checkpoint: Checkpoint, settings: Generation) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rlnlg.evaluation", "page"),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"text": lambda value: markdown_text(str(value)), "python": _literal}
    config, comparison, base = checkpoint.manifest["config"], _comparison_of(checkpoint), _base_model(checkpoint)
    is_plain = model.kind == "pretrained" and settings.task not in LINEARISED_TASKS
    return environment.get_template("model_card.md").render(
        version=VERSION,
        settings=settings,
        base=Path(base).name if Path(base).is_absolute() or Path(base).exists() else base,
        data=Path(config.get("data", "")).name,
        reward=_without_folders(config.get("reward") or ""),
        keep=_without_folders(config.get("keep", "none")),
        history=checkpoint.history,
        results=_without_folders(markdown(comparison).decode()) if comparison else "",
        is_prompted=model.kind == "pretrained",
        snippet=_snippet_values(model, settings) if is_plain else None,
    )


def _comparison_of(checkpoint: Checkpoint) -> Any:
    """The comparison in which this checkpoint is a run's `rl`, if there is one."""
    folder = checkpoint.store.parent
    if checkpoint.store.name == FINISHED:
        run, is_reported = folder, True
    else:
        run = folder.parent
        is_reported = (folder.name, checkpoint.store.name) == ("rl", "best") and not open_checkpoint(run, FINISHED)
    return run.read_json("comparison.json") if is_reported and run.owner == "run" else None


def _base_model(checkpoint: Checkpoint) -> str:
    """The model that the checkpoint's stage began with or, in a run or a sweep, that its MLE stage began with."""
    start: str = checkpoint.manifest["config"].get("model", "")
    stage = checkpoint.store.parent
    for folder in (stage, stage.parent, stage.parent.parent):
        if folder.owner in ("run", "sweep"):
            mle = open_checkpoint(
                folder / "mle" if folder.owner == "run" else folder / "mle" / Path(start).name, "last"
            )
            return mle.manifest["config"]["model"] if mle else start
    return start


def _without_folders(text: str) -> str:
    """The text with each plug-in named by its file alone."""
    return re.sub(r"(?:[\w.~\\-]*/)+(?=[\w\\-]+\.py:)", "", text)


def _literal(value: Any) -> str:
    """A value as Python writes it, with no backtick that could end a block of code."""
    return repr(value).replace("`", "\\x60")


def _snippet_values(model: ModelLocation, settings: Generation) -> dict[str, Any]:
    """What the card's code needs in order to prompt the model as rlnlg does."""
    from rlnlg.runtime.chat import CausalPrompter
    from rlnlg.runtime.loading import load_tokenizer
    from rlnlg.runtime.prompter import Prompter

    is_causal = bool(model.decoder_only_width)
    prompter = (CausalPrompter if is_causal else Prompter)(load_tokenizer(model.local()), settings)
    is_chat = getattr(prompter, "is_chat", False)
    before, after = settings.prompt_around()
    opening = f"{settings.system_prompt}\n\n" if settings.system_prompt and not is_chat else ""
    if prompter.tag and not (opening + before).startswith(">>"):
        opening = f"{prompter.tag} {opening}"
    fields = settings.prompt_fields()

    def expression(text: str) -> str:
        pieces = FIELD.split(text) if fields else [text]  # texts, with a field's name between each two
        terms = [f"row[{_literal(piece)}]" if index % 2 else _literal(piece) for index, piece in enumerate(pieces)]
        return " + ".join(term for term in terms if term != "''") or "''"

    return {
        "is_causal": is_causal,
        "is_chat": is_chat,
        "fields": fields and list(dict.fromkeys([*fields, settings.main_field()])),
        "before": expression(opening + before),
        "text": f"row[{_literal(settings.main_field())}]" if fields else "source",
        "after": expression(after),
        "closing": prompter.closing_specials,
        "has_break_token": prompter.has_break_token,
    }
