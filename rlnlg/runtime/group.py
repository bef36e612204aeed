"""The processes that share one piece of work. Each makes the same calls of its group, in the same order."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, cast

from rlnlg.runtime.signals import stop_requests


class Group:
    """The workers of one job, and their collective operations. This base class is a group of one.

    The cluster's workers replace `gather`, `sum_gradients` and `stop_requests`.
    """

    rank = 0
    size = 1
    is_distributed = False
    is_sharded = False
    """Whether the members have room for only one whole model at a time."""

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def gather[Result](self, work: Callable[[], Result]) -> list[Result]:
        """Runs the work in every member, and returns all of their results.

        If the work raises in any member, it raises in all. It must not use the group.
        """
        return [work()]

    def backward(self, loss: Any) -> None:
        """Adds the gradient of one micro-batch. It is the one call that the work inside `gather` may make."""
        loss.backward()

    def using(self, policy: Any) -> AbstractContextManager[None]:
        """Lets the reference policy run. Under sharding the trained one cannot, meanwhile."""
        return nullcontext()

    def exchanging(self) -> AbstractContextManager[None]:
        """Takes a failed exchange of tensors to mean that another worker has gone."""
        return nullcontext()

    def sum_gradients(self, weights: Mapping[str, Any]) -> None:
        """Leaves each member with the sum of all members' gradients."""

    @contextmanager
    def stop_requests(self) -> Iterator[Callable[[], int]]:
        """Turns a signal into a request to stop. Yields a function that gives its number, or 0."""
        with stop_requests() as received:
            yield lambda: next(iter(received), 0)

    def lead[Result](self, work: Callable[[], Result]) -> Result:
        """Runs the work in the leader alone, and returns its result to every member."""
        return cast(Result, self.gather(lambda: work() if self.is_leader else None)[0])

    def share[Item](self, items: Sequence[Item]) -> Sequence[Item]:
        """This member's part of the items, which may be empty. Nothing is repeated to even the parts out."""
        return items[self.rank :: self.size]

    def map[Item, Result](
        self, work: Callable[[Sequence[Item]], Sequence[Result]], items: Sequence[Item]
    ) -> list[Result]:
        """Divides the items between the members, and returns to each a result for every item, in order."""

        def work_on_share() -> Sequence[Result]:
            share = self.share(items)
            return work(share) if len(share) else ()

        parts = self.gather(work_on_share)
        return [parts[index % self.size][index // self.size] for index in range(len(items))]


ALONE = Group()


def in_buckets(tensors: Mapping[str, Any], most_bytes: int, by_dtype: bool = True) -> list[list[str]]:
    """The tensors' names, in order, in groups that can be sent or saved together. A larger tensor is alone."""
    buckets: list[list[str]] = []
    filled, dtype = 0, None
    for name, tensor in tensors.items():
        size = tensor.numel() * tensor.element_size()
        if not buckets or filled + size > most_bytes or (by_dtype and tensor.dtype != dtype):
            buckets.append([])
            filled, dtype = 0, tensor.dtype
        buckets[-1].append(name)
        filled += size
    return buckets
