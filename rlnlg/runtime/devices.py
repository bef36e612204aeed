"""Which GPU a process and its threads may use. Nothing here imports torch."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

KEEPS_TO_CPU = ContextVar("keeps_to_cpu", default=False)


@contextmanager
def keeping_to_cpu(is_wanted: bool = True) -> Iterator[None]:
    """Puts the models that are loaded inside on the CPU, so that a command takes no memory from its workers' GPUs."""
    token = KEEPS_TO_CPU.set(is_wanted or KEEPS_TO_CPU.get())
    try:
        yield
    finally:
        KEEPS_TO_CPU.reset(token)


def current_gpu() -> int | None:
    """The number of this thread's GPU, if the process has begun to use one."""
    torch = sys.modules.get("torch")
    return torch.cuda.current_device() if torch and torch.cuda.is_initialized() else None


def use_gpu(number: int | None) -> None:
    """Makes a GPU this thread's own. A new thread starts on the first GPU, whichever its parent had."""
    if number is not None:
        sys.modules["torch"].cuda.set_device(number)
