"""A group of processes over torch.distributed: gloo for objects and on CPUs, NCCL between GPUs."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from rlnlg.cluster.messages import Outcome
from rlnlg.errors import PeerLost
from rlnlg.runtime.group import Group, in_buckets

PATIENCE = timedelta(days=30)
"""How long to wait for a slow worker. One that has gone is noticed at once, by its closed connection."""
BUCKET_BYTES = 2**26


class DistributedGroup(Group):
    """A process's place in the group, which gathers results and sums gradients."""

    is_distributed = True

    def join(self, rendezvous: str, rank: int, size: int, has_own_gpu: bool) -> None:
        self.rank, self.size = rank, size
        backend = "cpu:gloo,cuda:nccl" if has_own_gpu else "gloo"
        dist.init_process_group(backend, rendezvous, PATIENCE, size, rank)

    def gather[Result](self, work: Callable[[], Result]) -> list[Result]:
        outcomes: list[Any] = [None] * self.size
        local_outcome = Outcome.of(work)
        with self.exchanging():
            dist.all_gather_object(outcomes, local_outcome)
        if error := next((outcome.error for outcome in outcomes if outcome.error), None):
            raise error
        return [outcome.value for outcome in outcomes]

    def sum_gradients(self, weights: Mapping[str, Any]) -> None:
        """Leaves each member with the sum of all members' gradients. Small ones travel together, in buckets.

        A weight that no member used keeps no gradient, so that Adam leaves it alone as in one process.
        """
        used_by_each = self.gather(lambda: [name for name, weight in weights.items() if weight.grad is not None])
        used = set().union(*used_by_each)
        weights = {name: weight for name, weight in weights.items() if name in used}
        for weight in weights.values():
            weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad.contiguous()
        for names in in_buckets(weights, BUCKET_BYTES):
            gradients = [weights[name].grad.view(-1) for name in names]
            bucket = torch.cat(gradients) if len(gradients) > 1 else gradients[0]
            with self.exchanging():
                dist.all_reduce(bucket)
            if len(gradients) > 1:
                torch.split_with_sizes_copy(bucket, list(map(len, gradients)), out=gradients)

    @contextmanager
    def exchanging(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise PeerLost(str(error)) from error
