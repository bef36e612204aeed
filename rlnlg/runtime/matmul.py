"""Faster linear layers on AMD's CPUs with AVX-512, where oneDNN takes large fp32 products twice as fast as MKL."""

from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LEAST_MULTIPLICATIONS = 2**24


@cache
def _prefers_onednn() -> bool:
    cpu = torch.cpu.get_capabilities()
    return torch.backends.mkldnn.is_available() and "AMD" in cpu.get("cpu_name", "") and bool(cpu.get("avx512_f"))


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, through oneDNN where that is faster."""
    can_use = weight.is_cpu and weight.dtype == torch.float32 and not torch.compiler.is_compiling()
    if can_use and inputs.numel() * len(weight) >= LEAST_MULTIPLICATIONS and _prefers_onednn():
        rows = inputs.flatten(0, -2)
        with torch.no_grad():
            product = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
        return known_linear(rows, weight, bias, product).unflatten(0, inputs.shape[:-1])
    return F.linear(inputs, weight, bias)


def known_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None, product: Tensor) -> Tensor:
    """Gives the gradients of `linear` to its result, which is known already. `inputs` is a matrix."""
    return _KnownLinear.apply(inputs, weight, bias, [product]) if torch.is_grad_enabled() else product


class _KnownLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, product: list[Tensor]) -> Tensor:
        """The product is in a list, so that autograd takes it for a new result and not for a view of an input."""
        ctx.save_for_backward(inputs if ctx.needs_input_grad[1] else None, weight)
        return product[0]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        gradient = gradients[0].contiguous()
        needs = ctx.needs_input_grad
        return (
            linear(gradient, weight.T) if needs[0] else None,
            linear(gradient.T, inputs.T) if needs[1] else None,
            gradient.sum(0) if needs[2] else None,
            None,
        )


class _FastLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if torch.is_autocast_enabled(input.device.type):
            return super().forward(input)
        return linear(input, self.weight, self.bias)


def with_fast_matmul(model: Any) -> Any:
    """Makes the model's plain linear layers use `linear`, in place, and returns the model."""
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = _FastLinear
    return model
