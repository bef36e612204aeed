"""A driver's connection to Ray, through which it runs tasks on Ray Train and Ray Tune."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rlnlg.cluster.capacity import shortage, usable_resources, worker_resources
from rlnlg.cluster.mailbox import Mailbox
from rlnlg.cluster.messages import Event, Payload
from rlnlg.config import Placement
from rlnlg.errors import UserError, safe_cause

PATIENCE_SECONDS = 1800
SETTLING_SECONDS = 5
"""How long to wait for a busy cluster, which takes a moment to notice that an earlier job has gone."""
SETTINGS = {
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_TRAIN_ENABLE_PRINT_PATCH": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
}


class Session:
    """Joins the cluster at an address, or starts a private one, and makes the mailbox."""

    def __init__(self, placement: Placement, folder: Path, address: str | None, home: str) -> None:
        self.placement = placement
        self.folder = folder
        self.is_private = address is None
        self.is_training = False
        os.environ.update(SETTINGS)
        if placement.wait_for:
            os.environ["RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S"] = str(PATIENCE_SECONDS)
        options: dict[str, Any] = {"runtime_env": {"env_vars": {"RAY_CHDIR_TO_TRIAL_DIR": "0"}}}
        if self.is_private:
            os.environ["RAY_TRAIN_ENABLE_PREEMPTION_WATCHER"] = "0"
            import_path = filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")])
            options["runtime_env"]["env_vars"] |= {"HOME": home, "PYTHONPATH": os.pathsep.join(import_path)}
            options |= {"include_dashboard": False, "_temp_dir": str(folder)}
        try:
            ray.init(address or "local", log_to_driver=False, **options)
        except (ConnectionError, ray.exceptions.AuthenticationError) as error:
            raise UserError(f"cannot join the Ray cluster at {address}: {error}") from safe_cause(error)
        beside_us = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self.mailbox: Any = ray.remote(num_cpus=0, scheduling_strategy=beside_us)(Mailbox).remote()
        self.resources = self._checked_resources()

    def _checked_resources(self) -> dict[str, float]:
        """What each worker asks for, once the cluster is known to have it or the user has chosen to wait."""
        threads = None if self.is_private else int(os.environ.get("OMP_NUM_THREADS") or 1)
        nodes = usable_resources([node["Resources"] for node in ray.nodes() if node["Alive"]], self.is_private)
        each = worker_resources(self.placement, nodes, threads)
        deadline = time.monotonic() + SETTLING_SECONDS
        while lack := shortage(self.placement.workers, each, nodes, ray.available_resources()):
            reason, may_pass = lack
            if self.placement.wait_for and not self.is_private:
                self.mailbox.tell.remote(("text", f"waiting up to {PATIENCE_SECONDS // 60} minutes, as {reason}\n"))
                break
            if not may_pass or time.monotonic() > deadline:
                advice = "ask for fewer" if self.is_private else "ask for fewer, or give --wait-for"
                raise UserError(f"workers: {reason}; {advice}")
            time.sleep(0.2)
        return each

    def relay(self, send: Callable[[Event], None]) -> None:
        """Passes each of the mailbox's events on to the command, for ever."""
        while True:
            send(ray.get(self.mailbox.next_event.remote()))

    def call(self, payload: Payload, _: int) -> None:
        """Posts a task for all the workers. The first call starts them, and they then serve the later ones."""
        ray.get(self.mailbox.post.remote([ray.put(payload)]))
        if not self.is_training:
            from rlnlg.cluster.train import keep_workers

            self.is_training = True
            try:
                keep_workers(self.mailbox, self.placement, self.resources, self.folder, self.is_private)
            finally:
                self.is_training = False  # the restarts ran out, so a later call needs new workers

    def each(self, payload: Payload, count: int) -> None:
        """Runs `count` independent tasks as trials of Ray Tune."""
        from rlnlg.cluster.tune import run_trials

        run_trials(self.mailbox, ray.put(payload), count, self.placement, self.resources, self.folder)
