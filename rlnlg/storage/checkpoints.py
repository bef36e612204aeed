"""Checkpoints that are whole or absent, wherever a save is cut short.

A checkpoint counts once its manifest, written last, exists. A new one is written under `.pending` and only then
copied over the old, so one of the two is always whole.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from rlnlg.config import Generation
from rlnlg.config.generation import FIELD
from rlnlg.errors import UserError
from rlnlg.redaction import redact_all
from rlnlg.storage.folder import Folder
from rlnlg.storage.origins import at_origins
from rlnlg.storage.places import open_store
from rlnlg.storage.store import Store
from rlnlg.terminal import say

FORMAT = 1
MANIFEST = "rlnlg.json"
GENERATION_CONFIG = "generation_config.json"
PENDING = ".pending"
STANDS_IN = "stands_in"
"""In the manifest of a `best`: whether it is degenerate, and is kept only until a checkpoint passes validation."""
FINISHED = ".finished"
"""The checkpoint that a run's report describes, kept while the run trains again."""
METRICS = "metrics.jsonl"
SWEEP = "sweep.json"
SOURCES = "sources.json"
"""A digest of each source that this stage or an earlier one trained on."""
OPTIMISER, AGENT = "optimiser.safetensors", "agent.safetensors"
OPTIMISERS = "optimiser*.safetensors"
"""A sharded run may write several."""
PRUNED = "pruned"
"""The key of a manifest that says what a finished run has deleted: its "state", or its "weights" too."""
NAMING_REWARDS = ("history", "validation")
"""The parts of a manifest that name rewards and metrics, and so are redacted."""


def is_for_resuming(name: str) -> bool:
    """Whether only resuming reads this file of a checkpoint."""
    return name == AGENT or Path(name).match(OPTIMISERS)


@dataclass(frozen=True)
class Checkpoint:
    store: Store
    manifest: dict[str, Any]

    @property
    def step(self) -> int:
        return self.manifest["step"]

    @property
    def remembered(self) -> dict[str, Any]:
        """How the model is prompted, decoded and scored."""
        settings = {"prompt_columns": not FIELD.search(self.manifest["config"]["prompt"].replace("{source}", ""))}
        settings |= self.manifest["config"]  # version 0.1 sent a prompt's other fields as they were
        settings = at_origins(settings, self.manifest.get("origins", {}))
        return {key: value for key, value in settings.items() if key in Generation.model_fields}

    @property
    def chosen_decoding(self) -> dict[str, Any]:
        """The decoding that its run chose for it on validation, where that differs from the stage's own."""
        return self.manifest.get("decoding", {})

    def record_decoding(self, chosen: Mapping[str, Any]) -> None:
        """Makes these the settings that the checkpoint is decoded by, in transformers too."""
        if chosen == self.chosen_decoding:
            return
        if generation := self.store.read_json(GENERATION_CONFIG):
            settings = {**self.remembered, **chosen}
            generation["num_beams"] = settings["beams"]
            generation.pop("length_penalty", None)
            if settings["beams"] > 1:
                generation["length_penalty"] = settings["length_penalty"]
            self.store.write_json(GENERATION_CONFIG, generation)
        self.store.write_json(MANIFEST, {**self.manifest, "decoding": chosen})

    @cached_property
    def history(self) -> list[dict[str, Any]]:
        """Each stage that led here. A stage's budget includes the steps it took after the one that was kept."""
        try:
            last = _stage_manifest(self._run) if self._run else None
        except UserError as error:
            say(f"{error}, so the budget of {self.store} is counted only to its own step")
            last = None
        stage = (last or self.manifest)["history"][-1]
        return [*self.manifest["history"][:-1], {**stage, "kept_step": self.step}]

    def sources(self) -> set[str]:
        return set(self.store.read_json(SOURCES) or ())

    def log(self, name: str = METRICS) -> list[dict[str, Any]]:
        """The rows of one of the stage's logs. A damaged log does not stop the use of a whole model."""
        try:
            return (self._run or self.store).read_rows(name)
        except UserError as error:
            say(f"{error}, so its curves are left out")
            return []

    def check_resumable(self) -> None:
        """Refuses a checkpoint whose optimiser state, agent state or logs are missing or damaged."""
        folder = self.store.local()
        for name, size in self.manifest["files"].items():
            if not _is_whole(folder / name, size):
                raise UserError(
                    f"{self.store} is damaged, so training cannot resume: {name} is missing or cut short;"
                    f" restore it, or delete {self.store} to train this stage from its start"
                )

    @property
    def _run(self) -> Store | None:
        """The stage's folder, unless the checkpoint has been taken out of it."""
        parent = self.store.parent
        return parent if self.store.name in ("best", "last") and parent.owner == "train" else None


@contextmanager
def writing_checkpoint(run: Store, name: str, manifest: dict[str, Any]) -> Iterator[Folder]:
    """Yields a place for the files, which replace the checkpoint of this name when the block ends."""
    _check_claim(run)
    publish_pending(run, name)
    pending = run / PENDING / name
    scratch = pending.scratch()
    try:
        yield Folder(scratch)
    except Exception:
        Folder(scratch).delete()  # on a full disk, this gives the space back
        raise
    pending.take(scratch)
    _check_claim(run)
    pending.write_json(MANIFEST, {"format": FORMAT, **manifest, "files": pending.sizes()})
    publish_pending(run, name)


def _check_claim(run: Store) -> None:
    if not run.is_claimed():
        raise UserError(f"out: another process has taken over {run}, or it has been deleted")


def publish_pending(run: Store, name: str) -> None:
    """Finishes a save that got as far as its manifest, and discards one that did not."""
    pending, target = run / PENDING / name, run / name
    if checkpoint := _read(pending):
        _replace(target, checkpoint, checkpoint.manifest)
        pending.delete(MANIFEST)
    pending.delete()


def _replace(target: Store, checkpoint: Checkpoint, manifest: dict[str, Any]) -> None:
    """Copies a checkpoint over another. Files that neither lists, such as a model card, are kept."""
    earlier = None
    with suppress(UserError):
        earlier = _read_manifest(target)
    listed, present = {*manifest["files"], *(earlier["files"] if earlier else ())}, target.sizes()
    for name in sorted(listed & present.keys()):
        target.delete(name)
    target.delete(MANIFEST)
    checkpoint.store.copy(manifest["files"], target)
    target.write_json(MANIFEST, manifest)


def keep_finished(run: Store) -> None:
    """Copies the model that the report of a run or sweep describes. The run stands for it until `release_finished`."""
    if run.read("comparison.json") is None or (run / FINISHED).read(MANIFEST) is not None:
        return
    try:
        stage = _final_stage(run)
        last, checkpoint = _stage_manifest(stage), _best_of(stage)
    except UserError:  # it has been deleted or damaged, and is about to be trained again
        return
    if not (last and last["finished"]):  # it was started after the report, in place of a deleted one
        return
    sizes = checkpoint.store.sizes()
    files = {name: sizes[name] for name in checkpoint.manifest["files"] if name in sizes}
    files = {name: size for name, size in files.items() if not is_for_resuming(name) and name != METRICS}
    (run / FINISHED).write_rows(METRICS, checkpoint.log())
    _replace(run / FINISHED, checkpoint, checkpoint.manifest | {"history": checkpoint.history, "files": files})


def release_finished(run: Store) -> None:
    """Lets the run stand for its new result, once that has been reported."""
    (run / FINISHED).delete(MANIFEST)
    (run / FINISHED).delete()


def open_checkpoint(run: Store, name: str) -> Checkpoint | None:
    return _read(run / PENDING / name) or _read(run / name)


def find_checkpoint(place: str) -> Checkpoint | None:
    """The checkpoint that a path stands for: itself, or a run's best. None if it is not one of ours."""
    store = open_store(place)
    if store.owner is not None:
        if finished := _read(store / FINISHED):
            say(f"the latest training in {store} has not finished, so it stands for the model of its report")
        return finished or _best_of(_final_stage(store))
    if store.name not in ("best", "last") or store.parent.owner != "train":
        return _read(store)
    if checkpoint := open_checkpoint(store.parent, store.name):
        if checkpoint.manifest.get(PRUNED) == "weights":
            raise UserError(f"{store} was pruned when its run finished; use {store.parent}, or run with --prune off")
        return checkpoint
    raise UserError(f"{store.parent} has no {store.name} checkpoint")


def _final_stage(store: Store) -> Store:
    """A run's RL stage, a sweep's chosen trial, or the folder itself if it is a stage."""
    if (owner := store.owner) == "sweep":
        if (choice := store.read_json(SWEEP)) is None:
            raise UserError(f"{store} has not chosen a setting yet")
        return store / choice["best"]
    return store / "rl" if owner == "run" else store


def _best_of(stage: Store) -> Checkpoint:
    if checkpoint := open_checkpoint(stage, "best"):
        return checkpoint
    if checkpoint := open_checkpoint(stage, "last"):
        say(f"{stage} has no best checkpoint, as none passed validation; using its last")
        return checkpoint
    raise UserError(f"{stage} has no checkpoint yet")


def _stage_manifest(stage: Store) -> dict[str, Any] | None:
    """The manifest of a stage's last checkpoint, whatever the state of its other files."""
    return _read_manifest(stage / PENDING / "last") or _read_manifest(stage / "last")


def _read_manifest(store: Store) -> dict[str, Any] | None:
    if (manifest := store.read_json(MANIFEST)) is None:
        return None
    try:
        if manifest["format"] > FORMAT:
            raise UserError(f"{store} is in format {manifest['format']}, from a later rlnlg; upgrade to read it")
        manifest["files"] = dict(manifest["files"])
    except ValueError, KeyError, TypeError:
        raise UserError(f"{store / MANIFEST} is damaged") from None
    return {key: redact_all(value) if key in NAMING_REWARDS else value for key, value in manifest.items()}


def _read(store: Store) -> Checkpoint | None:
    if (manifest := _read_manifest(store)) is None:
        return None
    sizes = store.sizes()
    # Only weights are held to their size: people edit a config by hand, and delete optimiser state to share a model.
    for name in (name for name, size in manifest["files"].items() if sizes.get(name) != size):
        if Path(name).name.startswith("model"):
            raise UserError(f"{store} is damaged: {name} is missing or has changed size")
        if name.endswith(".json") and name != SOURCES:
            store.read_json(name)  # refuses one that was cut short
    return Checkpoint(store, manifest)


def _is_whole(path: Path, size: int) -> bool:
    if path.suffix == ".safetensors":
        with suppress(SafetensorError, OSError), safe_open(path, framework="numpy"):
            return True
        return False
    return path.suffix != ".jsonl" or (path.is_file() and path.stat().st_size >= size)
