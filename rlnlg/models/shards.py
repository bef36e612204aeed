"""A model's weights, divided between the workers by FSDP2, and gathered when the model has to run.

Sampling reads every weight for each token, so gathering a layer at a time would send the whole model for each token.
The weights are gathered once for an update, in the precision of the matrix products, and the model runs on that copy.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor

from rlnlg.errors import PeerLost
from rlnlg.runtime.group import in_buckets

UNIT_BYTES = 2**26
"""The size of the weights that travel together."""


def part_of(whole: Tensor, like: Tensor) -> Tensor:
    """This worker's part of a tensor, divided as `like` is. Nothing is sent."""
    assert isinstance(like, DTensor)
    return distribute_tensor(whole.to(like.dtype), like.device_mesh, like.placements, src_data_rank=None)


class _Unit(nn.Module):
    """Holds some weights for FSDP2. Its forward pass gathers them, and its backward pass reduces their gradients."""

    def __init__(self, weights: list[nn.Parameter], is_trained: bool) -> None:
        super().__init__()
        self.weights = nn.ParameterList(nn.Parameter(weight.detach().contiguous(), is_trained) for weight in weights)

    def forward(self, anything: Tensor) -> Tensor:
        return anything.clone()


class Shards:
    """This worker's part of one set of values for a model's weights. A method is collective unless it says not."""

    def __init__(self, weights: Mapping[str, nn.Parameter], dtypes: Mapping[str, torch.dtype] | None = None) -> None:
        """Divides the weights' present values, and sends nothing. With `dtypes` to gather them in, they are trained."""
        self.weights = weights
        self.device = next(iter(weights.values())).device
        self.units: list[tuple[Any, list[str]]] = []
        self.parts: dict[str, nn.Parameter] = {}
        mesh = DeviceMesh.from_group(dist.group.WORLD, self.device.type)  # type: ignore[arg-type]
        gathered = dtypes or {name: weight.dtype for name, weight in weights.items()}
        for dtype in dict.fromkeys(gathered.values()):
            alike = {name: weight for name, weight in weights.items() if gathered[name] == dtype}
            for names in in_buckets(alike, UNIT_BYTES):
                unit: Any = _Unit([weights[name] for name in names], dtypes is not None)
                precision = MixedPrecisionPolicy(dtype, reduce_dtype=weights[names[0]].dtype, cast_forward_inputs=False)
                fully_shard(unit, mesh=mesh, reshard_after_forward=False, mp_policy=precision)
                unit.set_reshard_after_backward(False)
                unit.set_gradient_divide_factor(1.0)  # losses are already shares of the whole batch's
                unit.set_force_sum_reduction_for_comms(True)
                self.units.append((unit, names))
                self.parts |= dict(zip(names, unit.weights, strict=True))
        order = list(weights)
        self.units.sort(key=lambda unit: -order.index(unit[1][0]))  # about as the backward pass finishes them
        self.parts = {name: self.parts[name] for name in weights}
        self.unreduced: list[tuple[Any, list[str]]] = []
        self.used: set[str] = set()

    @torch.no_grad()
    def gather(self) -> None:
        """Makes the model's weights these values."""
        self.release()
        for unit, names in self.units:
            unit(torch.zeros((), device=self.device))
            for name, whole in zip(names, unit.weights, strict=True):
                self.weights[name].data = whole.data

    def release(self) -> None:
        """Leaves the model with no weights. It is not collective."""
        for weight in self.weights.values():
            weight.data = weight.new_empty(0)
        for unit, _ in self.units:
            unit.reshard()

    def backward(self, loss: Tensor | None) -> None:
        """Adds every worker's gradient to the parts. A worker with no loss gives zeros.

        Each unit's gradients are sent and freed as soon as they are complete, and always in the same order.
        """
        self.unreduced = list(self.units)
        ready: set[str] = set()

        def on_gradient(name: str, _: Tensor) -> None:
            ready.add(name)
            while self.unreduced and ready.issuperset(self.unreduced[0][1]):
                self._reduce(*self.unreduced.pop(0))

        hooks = [
            weight.register_post_accumulate_grad_hook(partial(on_gradient, name))
            for name, weight in self.weights.items()
        ]
        try:
            if loss is not None:
                loss.backward()
        finally:
            for hook in hooks:
                hook.remove()
            self.used |= ready
            while self.unreduced:
                self._reduce(*self.unreduced.pop(0))

    @torch.enable_grad()
    def _reduce(self, unit: Any, names: list[str]) -> None:
        try:
            for name, whole in zip(names, unit.weights, strict=True):
                weight = self.weights[name]
                gradient = torch.zeros_like(whole) if weight.grad is None else weight.grad
                whole.grad = gradient.to(whole.grad_dtype)
                weight.grad = None
            unit(torch.zeros((), device=self.device, requires_grad=True)).backward()
        except RuntimeError as error:  # the others would take the next unit for this one
            self.unreduced.clear()
            raise PeerLost(str(error)) from error

    @contextmanager
    def standing_in(self, values: Mapping[str, Tensor]) -> Iterator[None]:
        """Makes the model's weights these tensors for a while. It is not collective."""
        gathered = {name: weight.data for name, weight in self.weights.items()}
        for name, weight in self.weights.items():
            weight.data = values[name]
        try:
            yield
        finally:
            for name, weight in self.weights.items():
                weight.data = gathered[name]
