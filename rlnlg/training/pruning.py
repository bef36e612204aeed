"""Freeing the disk that a finished run does not need."""

from collections.abc import Iterable

from rlnlg.storage import Store, open_checkpoint
from rlnlg.storage.checkpoints import MANIFEST, PRUNED, is_for_resuming


def prune(run: Store, stages: Iterable[str]) -> None:
    """Leaves each of these finished stages with its best checkpoint and its logs.

    The last checkpoint keeps its weights only where it is the best one. Training such a stage further starts it again.
    """
    for stage in (run / name for name in stages):
        last, best = open_checkpoint(stage, "last"), open_checkpoint(stage, "best")
        if not (last and best and last.manifest["finished"]) or last.manifest.get(PRUNED):
            continue
        files = last.manifest["files"]
        is_best = last.step == best.step and not last.manifest["config"].get("average")
        unneeded = [name for name in files if is_for_resuming(name) or (name.endswith(".safetensors") and not is_best)]
        kept = {name: size for name, size in files.items() if name not in unneeded}
        last.store.write_json(MANIFEST, {**last.manifest, "files": kept, PRUNED: "state" if is_best else "weights"})
        for name in unneeded:
            last.store.delete(name)
