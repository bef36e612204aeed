"""Reusing the matrix products of sampling in the update, whose forward pass would only compute them again."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rlnlg.models.fast.packing import Packing
from rlnlg.models.fast.transformer import Linear
from rlnlg.runtime.matmul import known_linear


class Tape:
    """The tokens that a decoder was fed, and the product that each linear layer gave for each of them."""

    def __init__(self, sources: int, samples: int, positions: int, device: torch.device) -> None:
        self.shape = sources, samples
        self.rows = torch.arange(sources * samples, device=device)  # those that are still being decoded
        self.steps: list[tuple[Tensor, Tensor]] = []  # (rows, tokens)
        self.capacity, self.filled = sources * samples * positions, 0
        self.products: dict[int, Tensor] = {}  # by layer, each (capacity, outputs)
        self.order = torch.empty(0)

    def begin_step(self, tokens: Tensor) -> None:
        self.steps.append((self.rows, tokens))
        self.filled += len(tokens)

    def record(self, number: int, product: Tensor) -> None:
        """One buffer for each layer, since thousands of small tensors would fragment the heap."""
        if number not in self.products:
            self.products[number] = product.new_empty(self.capacity, product.shape[1])
        self.products[number][self.filled - len(product) : self.filled] = product

    def recording(self, number: int, layer: Linear) -> Linear:
        return _Recording(layer.weight, layer.bias, layer.adapter, layer, self, number)

    def holds(self, ids: Tensor, samples: int, packing: Packing) -> bool:
        """Whether these packed outputs are the first samples of each source. If so, it gets ready to replay them."""
        if samples > self.shape[1] or not self.steps:
            return False
        rows, tokens = (torch.cat(parts) for parts in zip(*self.steps, strict=True))
        positions = torch.cat([torch.full_like(rows, step) for step, (rows, _) in enumerate(self.steps)])
        places = rows.new_full((self.shape[0] * self.shape[1], max(len(self.steps), packing.width)), -1)
        places[rows, positions] = torch.arange(len(rows), device=rows.device)
        wanted = places.unflatten(0, self.shape)[:, :samples, : packing.width].flatten()
        self.order = wanted[packing.cells]
        order = self.order[: packing.count]
        return bool((order >= 0).all()) and torch.equal(tokens[order], ids)

    def replaying(self, number: int, layer: Linear) -> Linear:
        return _Replaying(layer.weight, layer.bias, layer.adapter, self, number)


@dataclass(frozen=True)
class _Recording(Linear):
    inner: Linear
    tape: Tape
    number: int

    def _product(self, inputs: Tensor) -> Tensor:
        product = self.inner._product(inputs)
        self.tape.record(self.number, product)
        return product


@dataclass(frozen=True)
class _Replaying(Linear):
    """It can be called once, and then frees what was recorded."""

    tape: Tape
    number: int

    def _product(self, inputs: Tensor) -> Tensor:
        product = self.tape.products.pop(self.number).index_select(0, self.tape.order)
        return known_linear(inputs, self.weight, self.bias, product)
