"""What each worker asks a cluster for, and whether the cluster can give it."""

import os
from collections.abc import Mapping, Sequence

from rlnlg.config import Placement

Resources = Mapping[str, float]


def usable_resources(nodes: Sequence[Resources], is_private: bool) -> Sequence[Resources]:
    """The nodes' resources, less GPUs that PyTorch cannot use. Ray counts Apple's, and any under a CPU-only build."""
    if not any(node.get("GPU") for node in nodes):
        return nodes
    import torch

    # The head of a given cluster may have no GPU of its own.
    can_use = torch.cuda.is_available() if is_private else torch.backends.cuda.is_built()
    return nodes if can_use else [{**node, "GPU": 0} for node in nodes]


def hide_gpus() -> None:
    """Keeps a worker that was given no GPU off those of others. Ray leaves them all visible to it."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


def worker_resources(placement: Placement, nodes: Sequence[Resources], threads: int | None) -> dict[str, float]:
    """The CPUs and GPU that each worker asks for.

    With no number of threads, the cluster is private and its cores are shared out.
    """
    cores_each = threads or int(nodes[0].get("CPU", 0) // placement.workers)
    has_gpus = any(node.get("GPU") for node in nodes)
    if placement.wait_for == "gpus" or (not placement.wait_for and has_gpus):
        return {"GPU": 1, "CPU": cores_each}
    return {"CPU": max(cores_each, 1)}


def shortage(workers: int, each: Resources, nodes: Sequence[Resources], free: Resources) -> tuple[str, bool] | None:
    """Why the workers cannot start now, and whether they could once other work ends."""

    def room(node: Resources) -> int:
        return min(int(node.get(kind, 0) // amount) for kind, amount in each.items() if amount)

    wanted = " and ".join(f"{amount:g} {kind}" for kind, amount in each.items() if amount)
    noun = "workers" if workers > 1 else "worker"
    asked = f"{workers} {noun} with {wanted} each"
    most = sum(map(room, nodes))
    if most < workers:
        return f"the cluster has room for {most}, not {asked}", False
    if room(free) < workers:
        return f"the cluster is busy: it has room for {room(free)} now, not {asked}", True
    return None
