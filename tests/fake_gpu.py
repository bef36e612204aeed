"""A GPU for a machine with none: tensors stay on the CPU, but are marked as on `cuda` and held to its rules."""

from contextlib import contextmanager
from functools import partial

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
COPIES = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "backward", "__deepcopy__", "expand_as", "view_as"}
"""These take tensors from both devices."""
READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "nonzero", "unique", "cpu", "equal"}
"""These make the host wait for the device."""


class WrongDevice(Exception):
    pass


def is_on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "is_on_gpu", False)


def tensors_in(values):
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor) and not value.is_sparse]


def placed(values, on_gpu):
    for tensor in tensors_in(values):
        tensor.untyped_storage().is_on_gpu = on_gpu
    return values


class FakeGpu(TorchFunctionMode):
    is_capturing = False
    products = 0
    """How many linear layers have run on the GPU, which shows that a test has used it."""

    def __torch_function__(self, function, _, arguments=(), options=None):
        name, options = getattr(function, "__name__", ""), dict(options or {})
        if name == "__get__":
            return self.attribute(function, *arguments)
        if name == "_pack_padded_sequence":  # its lengths must be on the CPU, and its batch sizes stay there
            if is_on_gpu(arguments[1]):
                raise WrongDevice("lengths must be on the CPU")
            data, sizes = function(*arguments, **options)
            return placed(data, is_on_gpu(arguments[0])), sizes
        if name == "_parse_to":
            return function(*arguments, **options)
        if name in READS and is_on_gpu(arguments[0]):
            self.refuse_in_graph(name)
        if name in ("to", "cpu"):
            return self.moved(*(arguments if name == "to" else (arguments[0], CPU)), **options)
        if (device := options.get("device")) is not None and str(device) != "meta":
            if name in ("tensor", "as_tensor"):
                self.refuse_in_graph(name)
                return self.moved(function(*arguments, **options | {"device": CPU}), device)
            return placed(function(*arguments, **options | {"device": CPU}), torch.device(device).type == "cuda")
        given = tensors_in((arguments, options))
        on_gpu = list(filter(is_on_gpu, given))
        if on_gpu and name not in COPIES:
            self.check(name, arguments, given)
        self.products += bool(on_gpu) and name == "linear"
        result = function(*arguments, **options)
        if name == "_pad_packed_sequence":
            return placed(result[0], bool(on_gpu)), result[1]
        return placed(result, is_on_gpu(given[0]) if name in COPIES else True) if on_gpu else result

    def check(self, name, arguments, given):
        if name in ("numpy", "__array__"):
            raise WrongDevice("numpy cannot read a tensor on the GPU")
        on_cpu = [tensor for tensor in given if tensor.dim() and not is_on_gpu(tensor)]
        if name in ("lstm", "gru", "_pad_packed_sequence"):
            on_cpu = [tensor for tensor in on_cpu if tensor is not arguments[1] or tensor.is_floating_point()]
        if name in ("__getitem__", "__setitem__", "index_put_"):
            indices = tensors_in(arguments[1])
            if on_cpu or any(index.dtype == torch.bool for index in indices):
                self.refuse_in_graph(name)
            if not indices and name == "__setitem__":
                return  # a copy into a slice
            if is_on_gpu(arguments[0]):
                on_cpu = [tensor for tensor in on_cpu if not any(tensor is index for index in indices)]
        if on_cpu:
            raise WrongDevice(f"{name} got tensors on both devices")

    def refuse_in_graph(self, name):
        if self.is_capturing:
            raise WrongDevice(f"{name} waits for the device, which a CUDA graph cannot hold")

    def attribute(self, getter, tensor):
        name, value = getattr(getter.__self__, "__name__", ""), getter(tensor)
        if name in ("device", "is_cuda", "is_cpu") and is_on_gpu(tensor):
            return {"device": CUDA, "is_cuda": True, "is_cpu": False}[name]
        return placed(value, is_on_gpu(tensor)) if name == "grad" else value

    def moved(self, tensor, *arguments, copy=False, **options):
        other = next(iter(tensors_in(arguments)), None)
        if other is None:
            device, dtype, *_ = torch._C._nn._parse_to(*arguments, **options)
        else:
            device, dtype = CUDA if is_on_gpu(other) else CPU, other.dtype
        on_gpu = is_on_gpu(tensor) if device is None else device.type == "cuda"
        if on_gpu != is_on_gpu(tensor):
            self.refuse_in_graph("to")
        return placed(tensor.to(dtype or tensor.dtype, copy=copy or on_gpu != is_on_gpu(tensor)), on_gpu)

    def capture(self, function):
        self.is_capturing = True
        try:
            return function()
        finally:
            self.is_capturing = False


@contextmanager
def fake_gpu():
    """Puts every model that is loaded inside on the GPU. It does not see into the backward pass."""
    gpu, fork = FakeGpu(), torch.random.fork_rng
    with pytest.MonkeyPatch.context() as patch, gpu:
        for module in ("models.factory", "runtime.inference", "runtime.hardware"):
            patch.setattr(f"rlnlg.{module}.default_device", lambda: CUDA)
        for module in ("fast.causal", "fast.causal_model", "fast.transformer", "general"):
            patch.setattr(f"rlnlg.models.{module}.checkpoint", lambda function, *arguments, **_: function(*arguments))
        patch.setattr("rlnlg.models.fast.cuda_graph.Graph.run", lambda _, function: gpu.capture(function))
        patch.setattr("rlnlg.training.memory.free_gpu_bytes", lambda: 2**26)
        patch.setattr(torch.cuda, "get_device_name", lambda _: "a fake GPU")
        patch.setattr(torch.backends.cudnn, "is_acceptable", lambda _: False)  # its kernels take real GPU tensors only
        patch.setattr(torch.random, "fork_rng", lambda **_: fork(devices=[]))
        patch.setattr(torch, "autocast", partial(_cpu_autocast, torch.autocast))
        yield gpu


def _cpu_autocast(autocast, device_type, *arguments, **options):
    return autocast("cpu", *arguments, **options)
