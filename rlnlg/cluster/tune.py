"""Independent tasks as trials of Ray Tune, which starts a lost one again."""

from pathlib import Path
from typing import Any

import ray
from ray import tune

from rlnlg.cluster.capacity import hide_gpus
from rlnlg.cluster.mailbox import Member
from rlnlg.cluster.messages import Outcome
from rlnlg.cluster.train import given_up
from rlnlg.config import Placement
from rlnlg.errors import Interrupted
from rlnlg.runtime.garbage import collect_rarely


def run_trials(
    mailbox: Any, reference: Any, count: int, placement: Placement, each: dict[str, float], folder: Path
) -> None:
    """Runs each task as a trial on one worker, and sends its outcome to the mailbox."""

    def trial(config: dict[str, int]) -> None:
        collect_rarely()
        if "GPU" not in each:
            hide_gpus()
        member = Member(mailbox)
        payload = ray.get(reference)

        def work() -> Any:
            if signal := member.stop_signal():
                raise Interrupted("the same command resumes", signal)
            with member.writing(payload):
                task_at = payload.open()
                task = task_at(config["index"])
                return task(member)

        member.tell("outcome", Outcome.of(work, config["index"]))

    results = tune.Tuner(
        tune.with_resources(trial, tune.PlacementGroupFactory([each])),
        param_space={"index": tune.grid_search(range(count))},
        tune_config=tune.TuneConfig(max_concurrent_trials=placement.workers, reuse_actors=True),
        run_config=tune.RunConfig(
            storage_path=str(folder), failure_config=tune.FailureConfig(placement.restarts), verbose=0
        ),
    ).fit()
    if results.errors:
        raise given_up(results.errors[0], placement)
