"""Choosing the device, and the precision and kernels that are fastest on it."""

import copy
from typing import Any, Literal

import torch

from rlnlg.runtime.devices import KEEPS_TO_CPU

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp64": torch.float64}


def default_device() -> torch.device:
    """The device for a model. Every model is placed through here, so this also rules out cuDNN's attention."""
    # That kernel builds a plan for each new shape, a rollout has a hundred shapes, and it has given NaN gradients.
    torch.backends.cuda.enable_cudnn_sdp(False)
    if KEEPS_TO_CPU.get() or not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", torch.cuda.current_device())


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"


def free_gpu_bytes() -> int:
    """What this process could still allocate on its GPU."""
    free, total = torch.cuda.mem_get_info()
    allowed = int(total * torch.cuda.get_per_process_memory_fraction())
    return min(free + torch.cuda.memory_reserved(), allowed) - torch.cuda.memory_allocated()


def copy_network[Network: torch.nn.Module](network: Network, shared: dict[int, Any]) -> Network:
    """A deep copy whose recurrent weights lie in one block, as cuDNN needs. `shared` maps ids to what is not copied."""
    copied = copy.deepcopy(network, shared)
    for module in copied.modules():
        if isinstance(module, torch.nn.RNNBase):
            module.flatten_parameters()
    return copied


def fastest_precision() -> Literal["fp32", "bf16"]:
    """The precision that is fastest here: bf16 where it is native, since emulated it is slower than fp32."""
    if torch.cuda.is_available():
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    return "bf16" if torch.cpu.get_capabilities().get("avx512_bf16") else "fp32"


def can_prepack(weight: torch.Tensor) -> bool:
    """Whether oneDNN has a layout of its own for this matrix: on x86, in fp32 or in a bf16 that it supports."""
    if not (weight.is_cpu and torch.backends.mkldnn.is_available() and torch.cpu.get_capabilities().get("avx2")):
        return False
    is_bf16 = weight.dtype == torch.bfloat16
    return torch.ops.mkldnn._is_mkldnn_bf16_supported() if is_bf16 else weight.dtype == torch.float32


def least_matmul_rows(dtype: torch.dtype) -> int:
    """The number of rows to pad a small matrix product to, or 0.

    On a CPU with AMX, oneDNN multiplies 33 rows in bf16 up to twice as fast as it does 32 or fewer.
    """
    return 33 if dtype == torch.bfloat16 and torch.cpu.get_capabilities().get("amx_bf16") else 0
