"""A command's workers: this process alone, torchrun's, or Ray's, which start when they are first needed."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable
from functools import cached_property, partial
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, Self

from rlnlg.cluster import private, torchrun
from rlnlg.cluster.messages import Outcome, Payload
from rlnlg.config import Placement
from rlnlg.errors import Interrupted, UserError
from rlnlg.redaction import masked
from rlnlg.runtime.group import ALONE, Group
from rlnlg.runtime.signals import stop_requests
from rlnlg.terminal import console, say

START_DRIVER = (
    "import sys; sys.path.insert(0, sys.argv[1]); from rlnlg.cluster.driver import main; main(int(sys.argv[2]))"
)
LOG = "driver.log"


class Workers:
    """Runs tasks on a command's workers. As a context manager, it ends any Ray driver that it started."""

    def __init__(self, placement: Placement | None = None) -> None:
        self.placement = Placement(**(placement or Placement()).model_dump(include=set(Placement.model_fields)))
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Closes the driver's connection, on which it ends all that it started, as it does if this process dies."""
        if self._process:
            self.__dict__.pop("_connection").close()
            self._process.wait()
            self._process = None
            shutil.rmtree(self._folder, ignore_errors=True)
            console.show_cursor()

    def call[Result](self, task: Callable[[Group], Result]) -> Result:
        """Runs the task on every worker and gives the leader's result. It starts again if a worker is lost."""
        if self._takes_torchrun():
            return torchrun.call(task)
        if not uses_ray(self.placement):
            return task(ALONE)
        return self._request("call", Payload.of(task, console.is_terminal, console.width), 1)[0]

    def each[Result](self, tasks: list[Callable[[Group], Result]]) -> list[Result]:
        """Runs each task on one worker, as a trial of Ray Tune, and gives their results in order."""
        if not tasks:
            return []
        if self._takes_torchrun():
            return torchrun.call(lambda group: group.map(lambda share: [task(ALONE) for task in share], tasks))
        task_at = partial(list.__getitem__, tasks)
        return self._request("each", Payload.of(task_at, False, console.width), len(tasks))

    def _takes_torchrun(self) -> bool:
        if torchrun.is_leading() and self.placement.workers not in (1, torchrun.processes()):
            raise UserError(f"workers: torchrun has started {torchrun.processes()}; leave --workers out")
        return torchrun.is_leading()

    @cached_property
    def _connection(self) -> Connection:
        """The connection to the driver, which is started on first use."""
        ours, theirs = Pipe()
        self._folder = private.new_folder()
        address = _given_address()
        command = [sys.executable, "-P", "-c", START_DRIVER, str(Path(__file__).parents[2]), str(theirs.fileno())]
        say(f"connecting to Ray at {address}" if address else "starting a private Ray cluster")
        with theirs, (self._folder / LOG).open("wb") as log:
            options: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            options["pass_fds"] = [theirs.fileno()]
            if address:
                self._process = subprocess.Popen(command, start_new_session=True, **options)
            else:
                self._process = private.launch(command, self._folder, **options)
        ours.send((self.placement, self._folder, address, str(Path.home())))
        return ours

    def _request(self, kind: str, payload: Payload, count: int) -> list[Any]:
        try:
            with stop_requests() as signals:
                self._connection.send((kind, payload, count))
                outcomes = self._outcomes(count, signals)
        except EOFError, ConnectionError:
            log_lines = (self._folder / LOG).read_text(errors="replace").strip().splitlines()
            last_words = log_lines[-1] if log_lines else ""
            raise UserError(f"Ray's driver ended unexpectedly; the same command resumes. {last_words}") from None
        payload.enter_folder()
        if error := next((outcome.error for outcome in outcomes if outcome.error), None):
            raise error
        if signals:
            raise Interrupted("", signals[0])
        return [outcome.value for outcome in sorted(outcomes, key=lambda outcome: outcome.index)]

    def _outcomes(self, count: int, signals: list[int]) -> list[Outcome]:
        """Waits for `count` outcomes, or the first error, and shows the workers' text meanwhile.

        A signal is passed on while some task has work to save, and otherwise stops the command at once.
        """
        outcomes: dict[int, Outcome] = {}
        saving = 0
        is_stopping = False
        while len(outcomes) < count:
            if signals and not is_stopping:
                if not saving:
                    raise Interrupted("", signals[0])
                hint = "; Ctrl-C again stops without saving" if signals[0] == signal.SIGINT else ""
                say(f"stopping after this step{hint}")
                self._connection.send(("stop", signals[0], 0))
                is_stopping = True
            if not self._connection.poll(0.1):
                continue
            kind, content = self._connection.recv()
            if kind == "text":
                console.file.write(masked(content))
                console.file.flush()
            elif kind == "saving":
                saving += content
            elif kind == "lost":
                saving = 0
                say("a worker was lost; starting again from the last checkpoint")
            elif content.error and not isinstance(content.error, Interrupted):
                return [content]
            else:
                outcomes[content.index] = content
        return list(outcomes.values())


def uses_ray(placement: Placement) -> bool:
    """Whether tasks run in other processes than the command's. A job's starts on the head, with no GPU reserved."""
    return not torchrun.processes() and (placement.workers > 1 or "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ)


def _given_address() -> str | None:
    """The address of the cluster that this process has joined, or that the environment names, as in a job."""
    ray = sys.modules.get("ray")
    address = ray.get_runtime_context().gcs_address if ray and ray.is_initialized() else os.environ.get("RAY_ADDRESS")
    if address and "://" in address:
        raise UserError(f"RAY_ADDRESS is {address}; from outside a cluster use `rlnlg submit`, or else unset it")
    return None if address == "local" else address or None


HERE = Workers()
