"""The processes of `torchrun` as a command's workers. The first runs the command, and the others serve its tasks."""

import atexit
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache, wraps
from typing import Any

from rlnlg.cluster.messages import Outcome, Payload
from rlnlg.errors import PeerLost, UserError
from rlnlg.redaction import safe_message
from rlnlg.runtime.group import Group
from rlnlg.runtime.signals import ignoring_stop_requests
from rlnlg.terminal import console

TIME_TO_FAIL = timedelta(minutes=1)

_doing: list[str] = []
"""What this process is inside of: a command, and then perhaps one of its tasks."""


def processes() -> int:
    """How many processes torchrun started, or 0 if it did not start this one."""
    return int(os.environ["WORLD_SIZE"]) if "TORCHELASTIC_RUN_ID" in os.environ else 0


def is_follower() -> bool:
    return bool(processes()) and os.environ["RANK"] != "0"


def is_leading() -> bool:
    """Whether the other processes are waiting for this one's tasks."""
    return _doing[-1:] == ["command"]


def on_first_process[**Arguments, Result](command: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Under torchrun, runs a command once with every process as a worker, and gives them all its result."""

    @wraps(command)
    def shared(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        if _doing or not processes():
            return command(*arguments, **options)
        try:
            return _follow() if is_follower() else _lead(lambda: command(*arguments, **options))
        except PeerLost as error:
            sys.stderr.write(f"process {os.environ['RANK']}: {safe_message(str(error))}\n")
            _leave()  # which tells any process that is waiting for this one
            raise UserError("one of torchrun's processes failed or was lost; the same command resumes") from None

    return shared


def call[Result](task: Callable[[Group], Result]) -> Result:
    """Runs the task in every process, and gives this one's result."""
    payload = Payload.of(task, False, console.width)
    _group().lead(lambda: payload)
    return _run(lambda: task)


def _lead[Result](command: Callable[[], Result]) -> Result:
    group = _group()
    try:
        with _inside("command"):
            result = command()
    except PeerLost:
        raise
    except (Exception, KeyboardInterrupt) as error:
        failure = Outcome.failed(error)
        with suppress(PeerLost):
            group.lead(lambda: failure)
        raise
    group.lead(lambda: Outcome(result))
    return result


def _follow() -> Any:
    """Serves tasks until the command ends. A signal is left to the leader, which saves first."""
    group, was_quiet = _group(), console.quiet
    console.quiet = True
    with ignoring_stop_requests():
        while isinstance(message := group.lead(lambda: None), Payload):
            Outcome.of(lambda: _run(message.open))  # the leader raises the same error
    console.quiet = was_quiet
    outcome: Any = message
    if outcome.error:
        raise outcome.error
    return outcome.value


def _run[Result](open_task: Callable[[], Callable[[Group], Result]]) -> Result:
    group, opened = _group(), []
    with _inside("task"):
        try:
            group.gather(lambda: opened.append(open_task()))
            return opened[0](group)
        except Exception as error:
            if isinstance(error, PeerLost) or _all_have_failed():
                raise
            raise PeerLost("".join(traceback.format_exception(error))) from error


def _all_have_failed() -> bool:
    """Waits a while for the others to fail as well, as they do on any error that has passed through the group."""
    import torch.distributed as dist

    try:
        dist.barrier(_joined()[1])
    except RuntimeError:
        return False
    return True


@contextmanager
def _inside(name: str) -> Iterator[None]:
    _doing.append(name)
    try:
        yield
    finally:
        _doing.pop()


def _group() -> Group:
    return _joined()[0]


def _leave() -> None:
    import torch.distributed as dist

    if dist.is_initialized():
        dist.destroy_process_group()


@cache
def _joined() -> tuple[Group, Any]:
    """The group, and a channel for failures. A machine's processes take its GPUs in turn, sharing them if need be."""
    import torch

    from rlnlg.cluster.distributed import DistributedGroup

    if gpus := torch.cuda.device_count():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % gpus)
    group = DistributedGroup()
    group.join("env://", int(os.environ["RANK"]), processes(), gpus >= int(os.environ["LOCAL_WORLD_SIZE"]))
    atexit.register(_leave)
    return group, torch.distributed.new_group(timeout=TIME_TO_FAIL, backend="gloo")
