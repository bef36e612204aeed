"""Generating an output for each of many examples, in batches, with any policy. Nothing here imports torch."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING

from rlnlg.data.completion import Completion
from rlnlg.data.example import Example
from rlnlg.errors import is_out_of_memory
from rlnlg.runtime.devices import current_gpu
from rlnlg.terminal import progress

if TYPE_CHECKING:
    from rlnlg.models.policy import Policy

DECODING_TOKENS = 16384
"""Source and output tokens of one batch outside training. A GPU takes this many for each `GPU_BYTES` that are free."""
GPU_BYTES = 10 * 2**30


def decode(policy: Policy, examples: Sequence[Example], quietly: bool = False) -> list[Completion]:
    """The policy's output for each example."""
    outputs = in_batches(policy.generate, examples, list(map(policy.generation_size, examples)), quietly)
    for example, output in zip(examples, outputs, strict=True):
        note_unread(policy, example, [output])
    return outputs


def in_batches[Result](
    work: Callable[[Sequence[Example]], Sequence[Result]],
    examples: Sequence[Example],
    costs: Sequence[int],
    quietly: bool,
) -> list[Result]:
    """The work's result for each example. It is done longest first, in batches of similar length.

    If the memory runs out, the batches are halved.
    """
    budget = _decoding_tokens()
    order = sorted(range(len(examples)), key=lambda index: -costs[index])
    results: dict[int, Result] = {}
    progress_bar = nullcontext(lambda done, note: None) if quietly else progress("decoding", len(examples))
    with progress_bar as show:
        while (done := len(results)) < len(examples):
            batch_size = max(budget // costs[order[done]], 1)
            batch = order[done : done + batch_size]
            try:
                results.update(zip(batch, work([examples[index] for index in batch]), strict=True))
            except (RuntimeError, MemoryError) as error:
                if len(batch) == 1 or not is_out_of_memory(error):
                    raise
                budget = len(batch) // 2 * costs[batch[0]]
            show(len(results), "")
    return [results[index] for index in range(len(examples))]


def _decoding_tokens() -> int:
    if current_gpu() is None:
        return DECODING_TOKENS
    from rlnlg.runtime.hardware import free_gpu_bytes

    return DECODING_TOKENS * max(free_gpu_bytes() // GPU_BYTES, 1)


def note_unread(policy: Policy, example: Example, outputs: Sequence[Completion]) -> None:
    """Records on an example's outputs how much of its source the policy could not read."""
    is_cut, lost = policy.is_cut(example), policy.lost_characters(example)
    for output in outputs:
        output.source_cut, output.lost_characters = is_cut, lost
