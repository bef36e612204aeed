"""Decoding on a GPU by replaying a CUDA graph, as launching a step's kernels takes longer than running them."""

import gc
from collections.abc import Callable
from functools import cache
from typing import Protocol

import torch
from torch import Tensor


class StaticStep(Protocol):
    """A decoding step whose shapes and addresses never change, and which never makes the host wait."""

    def logits(self, tokens: Tensor, position: Tensor) -> Tensor:
        """Feeds each row a token at this position (1,), and gives the next logits."""

    def reorder(self, parents: Tensor, filled: int) -> None:
        """Gives each row the first `filled` positions of its parent, which has the same source."""


class StaticDecoder:
    """Decodes through a static step. Rows that have been dropped still run, and nothing reads them."""

    fixed_rows = True

    def __init__(self, static: StaticStep, sources: int, samples: int, device: torch.device) -> None:
        self.static, self.samples = static, samples
        self.tokens = torch.zeros(sources * samples, dtype=torch.long, device=device)
        self.position = torch.zeros(1, dtype=torch.long, device=device)
        self.places: Tensor | None = None  # of the rows that were kept
        self.filled = 0
        self.graph = Graph(device) if device.type == "cuda" else None

    def step(self, tokens: Tensor) -> Tensor:
        self.tokens[slice(None) if self.places is None else self.places] = tokens
        self.filled += 1
        logits = self.graph.run(self._advance) if self.graph else self._advance()
        return logits if self.places is None else logits[self.places]

    def _advance(self) -> Tensor:
        logits = self.static.logits(self.tokens, self.position)
        self.position += 1
        return logits

    def keep(self, rows: Tensor) -> None:
        parents = rows if self.places is None else self.places[rows]
        sources = parents // self.samples
        everyone = torch.arange(len(self.tokens), device=rows.device)
        self.places = sources * self.samples + everyone[: len(rows)] - torch.searchsorted(sources, sources)
        self.static.reorder(everyone.index_copy(0, self.places, parents), self.filled)


class _Capturing:
    """What all the graphs of a device share: a stream to capture on, and one pool of memory."""

    def __init__(self, device: torch.device) -> None:
        self.stream = torch.cuda.Stream(device)
        self.latest: torch.cuda.CUDAGraph | None = None  # the pool lasts only while some graph has it


_capturing = cache(_Capturing)


class Graph:
    """Runs a function as it is the first time, captures it the second, and replays it from then on.

    The result is always in the same buffer, outside the pool, so another graph's replay cannot overwrite it.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.result: Tensor | None = None
        self.graph: torch.cuda.CUDAGraph | None = None

    def run(self, function: Callable[[], Tensor]) -> Tensor:
        if self.graph is None or self.result is None:
            shared, current = _capturing(self.device), torch.cuda.current_stream(self.device)
            shared.stream.wait_stream(current)
            with torch.cuda.stream(shared.stream):
                if self.result is None:
                    self.result = function()
                else:
                    self.graph = shared.latest = _captured(function, self.result, shared.latest)
            current.wait_stream(shared.stream)
        if self.graph:
            self.graph.replay()
        return self.result


def _captured(
    function: Callable[[], Tensor], result: Tensor, earlier: torch.cuda.CUDAGraph | None
) -> torch.cuda.CUDAGraph:
    """Captures without `torch.cuda.graph`, which would wait for the device and empty its allocator every time."""
    graph, was_collecting = torch.cuda.CUDAGraph(), gc.isenabled()
    gc.disable()  # freeing another graph would spoil the capture
    graph.capture_begin(earlier.pool() if earlier else None, capture_error_mode="thread_local")
    try:
        result.copy_(function())
    finally:
        graph.capture_end()
        if was_collecting:
            gc.enable()
    return graph
