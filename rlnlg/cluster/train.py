"""A group of workers under Ray Train, which starts them all again when one is lost."""

from pathlib import Path
from typing import Any

import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError, UserCallback
from ray.train.backend import Backend, BackendConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from rlnlg.config import Placement
from rlnlg.errors import UserError
from rlnlg.runtime.garbage import collect_rarely


class _SharedDevices(Backend):
    share_cuda_visible_devices = True  # NCCL reaches the other GPUs of a node directly


class _OwnProcessGroup(BackendConfig):
    """A backend that leaves the workers to form their process group: TorchTrainer's listens on every interface."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedDevices


class _TellOfLosses(UserCallback):
    def __init__(self, mailbox: Any) -> None:
        self.mailbox = mailbox

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        self.mailbox.tell.remote(("lost", None))


def keep_workers(mailbox: Any, placement: Placement, each: dict[str, float], folder: Path, is_private: bool) -> None:
    """Starts the workers and keeps them serving, until the driver ends or the restarts run out."""

    def work() -> None:
        collect_rarely()
        from rlnlg.cluster.collective import serve

        serve(mailbox, "GPU" in each, folder if is_private else None)

    retries = FailureConfig(max_failures=placement.restarts, controller_failure_limit=0 if placement.wait_for else 2)
    trainer = DataParallelTrainer(
        work,
        backend_config=_OwnProcessGroup(),
        scaling_config=ScalingConfig(num_workers=placement.workers, use_gpu="GPU" in each, resources_per_worker=each),
        run_config=RunConfig("train", str(folder), failure_config=retries, callbacks=[_TellOfLosses(mailbox)]),
    )
    try:
        trainer.fit()
    except (TrainingFailedError, ray.exceptions.RayError) as error:
        raise given_up(error, placement) from error


def given_up(error: BaseException, placement: Placement) -> UserError:
    """The error for restarts that have run out, with the most telling line of Ray's."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    cause = next((line for line in lines if "memory" in line.lower()), lines[-1])
    return UserError(
        f"workers were lost, or could not start, more often than restarts ({placement.restarts}) allows;"
        f" the same command resumes. Ray says: {cause[:400]}"
    )
