"""Calling an async reward: a few samples at a time, each with a timeout and a few retries."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Sequence
from functools import cache
from typing import Any

from rlnlg.config import Generation
from rlnlg.rewards.reward import RewardError
from rlnlg.rewards.user_code import explain, users_prints
from rlnlg.runtime.devices import current_gpu, use_gpu

FIRST_WAIT, LONGEST_WAIT = 0.5, 30.0
"""Seconds before a retry. The wait doubles each time."""

Call = Callable[[], Awaitable[Any]]


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """The event loop of all async rewards, in a thread of its own.

    So a client's connections outlast a step, and a notebook's loop is left alone.
    """
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def call_all(calls: Sequence[Call], failures: Sequence[str], settings: Generation) -> list[Any]:
    """Runs the calls concurrently, and gives their results in order.

    The first call that runs out of retries cancels the others, and raises with its message from `failures`.
    """
    running = asyncio.run_coroutine_threadsafe(_gather(calls, failures, settings, current_gpu()), _loop())
    try:
        with users_prints():
            return running.result()
    except ExceptionGroup as group:
        raise group.exceptions[0] from None
    finally:
        running.cancel()


async def _gather(calls: Sequence[Call], failures: Sequence[str], settings: Generation, gpu: int | None) -> list[Any]:
    use_gpu(gpu)
    slots = asyncio.Semaphore(settings.reward_concurrency)

    async def attempt(call: Call, failure: str) -> Any:
        async with slots:
            tries = 0
            while True:
                tries += 1
                try:
                    async with asyncio.timeout(settings.reward_timeout) as timer:
                        return await call()
                except Exception as error:
                    if tries > settings.reward_retries:
                        reason = f"no answer in {settings.reward_timeout:g} s" if timer.expired() else explain(error)
                        raise RewardError(f"{failure} (tries: {tries}): {reason}") from error
                await asyncio.sleep(min(FIRST_WAIT * 2 ** (tries - 1), LONGEST_WAIT))

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(attempt(*pair)) for pair in zip(calls, failures, strict=True)]
    return [task.result() for task in tasks]
