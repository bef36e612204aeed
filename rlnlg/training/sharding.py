"""Training with the weights, their gradients and the optimiser's state divided between the workers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.distributed.tensor import DTensor

from rlnlg.config import Config
from rlnlg.errors import PeerLost
from rlnlg.models.lora import linear_matrices
from rlnlg.models.policy import Policy, PolicyWrapper, unwrapped
from rlnlg.models.pretrained import PretrainedPolicy
from rlnlg.models.shards import Shards, part_of
from rlnlg.runtime.group import Group, in_buckets
from rlnlg.storage.checkpoints import OPTIMISERS
from rlnlg.training.optimiser import Optimiser

FILE_BYTES = 2**28
"""How much of the optimiser's state the leader holds at a time, as it saves."""


class ShardedGroup(Group):
    """Workers that hold a part of the weights each.

    Inside `gather`, a worker may ask the others for one of `services`, such as to reduce its gradients. Those whose own
    work is done go on serving until no one asks, so all make the same collective calls whatever their shares.
    """

    is_sharded = True

    def __init__(self, inner: Group, shards: Shards) -> None:
        self.inner, self.shards = inner, shards
        self.rank, self.size = inner.rank, inner.size
        self.services: dict[str, Callable[..., Any]] = {"backward": lambda: shards.backward(None)}

    def gather[Result](self, work: Callable[[], Result]) -> list[Result]:
        def work_and_serve() -> Result:
            try:
                result = work()
            except PeerLost:
                raise
            except BaseException:
                self._serve_the_rest()
                raise
            self._serve_the_rest()
            return result

        return self.inner.gather(work_and_serve)

    def _serve_the_rest(self) -> None:
        while request := next(filter(None, self.inner.gather(lambda: None)), None):
            self._serve(*request)

    def together(self, service: str, *arguments: Any) -> Any:
        """Runs a service in every worker. It is called inside `gather`, by one or by all."""
        self.inner.gather(lambda: (service, *arguments))
        return self._serve(service, *arguments)

    def _serve(self, service: str, *arguments: Any) -> Any:
        with self.exchanging():
            return self.services[service](*arguments)

    def backward(self, loss: Tensor) -> None:
        self.inner.gather(lambda: ("backward",))
        self.shards.backward(loss)

    def sum_gradients(self, weights: Mapping[str, Any]) -> None:
        """Sums the agent's own gradients. The policy's were summed by `backward`."""
        used = set().union(*self.inner.gather(lambda: self.shards.used))
        self.shards.used = set()
        for name in self.shards.parts.keys() - used:
            self.shards.parts[name].grad = None
        self.inner.sum_gradients({name: weight for name, weight in weights.items() if name not in self.shards.parts})

    @contextmanager
    def using(self, policy: Any) -> Iterator[None]:
        with self.exchanging():
            self.shards.release()
            policy.shards.gather()
        try:
            yield
        finally:
            with self.exchanging():
                policy.shards.release()
                self.shards.gather()

    def whole(self, tensors: Mapping[str, Tensor], names: Sequence[str]) -> dict[str, Tensor]:
        """The named tensors, which only the leader keeps, on its CPU."""
        joined = ((name, _joined(tensors[name].detach())) for name in names)
        return {name: tensor.cpu() for name, tensor in joined if self.is_leader}

    def exchanging(self) -> AbstractContextManager[None]:
        return self.inner.exchanging()

    def stop_requests(self) -> AbstractContextManager[Callable[[], int]]:  # type: ignore[override]
        return self.inner.stop_requests()


def _joined(tensor: Tensor) -> Tensor:
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def divided(policy: Policy, group: Group) -> ShardedPolicy:
    """The policy with its trained weights divided. It sends nothing, and has no weights until they are gathered."""
    pretrained = unwrapped(policy)
    assert isinstance(pretrained, PretrainedPolicy)
    pretrained.decoding_dtype = pretrained.dtype  # no worker has the weights in any other precision
    matrices, weights = set(linear_matrices(pretrained.model)), policy.trainable()
    shards = Shards(weights, {name: pretrained.dtype if w in matrices else w.dtype for name, w in weights.items()})
    shards.release()
    sharded = ShardedGroup(group, shards)
    sharded.services |= {"gather": shards.gather, "weights": lambda: sharded.whole(shards.parts, list(weights))}
    return ShardedPolicy(policy, shards, sharded)


class ShardedPolicy(PolicyWrapper):
    """A policy that trains its parts of the weights. Its reference is the same model, with other weights gathered."""

    def __init__(self, inner: Policy, shards: Shards, group: ShardedGroup) -> None:
        super().__init__(inner)
        self.shards, self.group = shards, group

    def trainable(self) -> dict[str, nn.Parameter]:
        return self.shards.parts

    def frozen(self, weights: Mapping[str, Tensor] | None = None) -> ShardedPolicy:
        """The policy as it is now. It can run only inside the group's `using`."""
        assert weights is None
        return ShardedPolicy(self.inner, Shards(self.shards.weights), self.group)

    def save(self, folder: Path) -> None:
        with self.shards.standing_in(self.group.together("weights")):
            self.inner.save(folder)

    @torch.no_grad()
    def restore(self, folder: Path) -> None:
        saved = {name: torch.empty(part.shape, dtype=part.dtype) for name, part in self.shards.parts.items()}
        with self.shards.standing_in(saved):
            self.inner.restore(folder)
        for name, part in self.shards.parts.items():
            part.copy_(part_of(saved.pop(name), part))
        self.group.together("gather")


class ShardedOptimiser(Optimiser):
    """Updates this worker's parts of the weights, and then gathers them all again."""

    def __init__(self, policy: ShardedPolicy, agent: Mapping[str, nn.Parameter], config: Config) -> None:
        super().__init__(policy, agent, config)
        self.group = policy.group
        self.group.services["state"] = lambda names: self.group.whole(self.state(), names)

    def update(self, step: int) -> dict[str, float]:
        figures = super().update(step)
        self._gather()
        return figures

    def _swap_with_average(self) -> None:
        if self.config.average:
            super()._swap_with_average()
            self._gather()

    def _gather(self) -> None:
        with self.group.exchanging():
            self.group.shards.gather()

    def _whole(self, tensor: Tensor) -> Tensor:
        with self.group.exchanging():
            return _joined(tensor)

    def _placed(self, value: Tensor, weight: Tensor) -> Tensor:
        return part_of(value, weight).clone() if isinstance(weight, DTensor) else super()._placed(value, weight)

    def save(self, folder: Path) -> None:
        """Writes whole tensors, a file of them at a time, so that any number of workers can resume from them."""
        for number, names in enumerate(in_buckets(self.state(), FILE_BYTES, by_dtype=False) or [[]]):
            name = OPTIMISERS.replace("*", f"-{number}" if number else "")
            save_file(self.group.together("state", names), folder / name)
