"""Passing each row of a stage's log to the user's callbacks, and to Weights & Biases or MLflow."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, Protocol

from rlnlg.errors import UserError
from rlnlg.rewards.user_code import users_code
from rlnlg.storage import Store
from rlnlg.terminal import say

Callback = Callable[[dict[str, Any]], Any]
"""It gets each row of `metrics.jsonl`, and returns True to end the stage."""


class Tracker(Protocol):
    def log(self, step: int, figures: dict[str, float]) -> None: ...

    def close(self) -> None: ...


class Wandb:
    """A run of Weights & Biases for each stage, which a resumed stage goes on with. Its own variables configure it."""

    def __init__(self, store: Store, key: str, settings: dict[str, Any]) -> None:
        import wandb

        quiet = wandb.Settings(silent=True, console="off", x_disable_meta=True)  # a command line may hold a secret
        place = (store / "wandb").scratch()
        self.run = wandb.init(id=key, name=str(store), config=settings, dir=place, resume="allow", settings=quiet)
        self.run.define_metric("*", step_metric="step")

    def log(self, step: int, figures: dict[str, float]) -> None:
        self.run.log({"step": step, **figures})

    def close(self) -> None:
        self.run.finish()


class Mlflow:
    """A run of MLflow for each stage, which a resumed stage goes on with. Its own variables configure it."""

    def __init__(self, store: Store, key: str, settings: dict[str, Any]) -> None:
        import mlflow

        self.mlflow = mlflow
        earlier = mlflow.search_runs(filter_string=f"tags.rlnlg = '{key}'", output_format="list")
        if earlier:
            mlflow.start_run(earlier[0].info.run_id, nested=True)
        else:
            mlflow.start_run(run_name=str(store), tags={"rlnlg": key}, nested=True)
            mlflow.log_params({name: str(value)[:500] for name, value in settings.items()})

    def log(self, step: int, figures: dict[str, float]) -> None:
        self.mlflow.log_metrics({re.sub(r"[^\w./ -]|\.\.|^/|//", "_", name): figures[name] for name in figures}, step)

    def close(self) -> None:
        self.mlflow.end_run()


TRACKERS: dict[str, Callable[[Store, str, dict[str, Any]], Tracker]] = {"wandb": Wandb, "mlflow": Mlflow}


def check_trackers(names: Sequence[str]) -> None:
    for name in names:
        if not find_spec(name):
            raise UserError(f"report_to: {name} is not installed; run `pip install {name}`")


class Watchers:
    """Those who are told of a stage's rows. A tracker that fails is left out, so that training goes on."""

    def __init__(
        self, store: Store, settings: dict[str, Any], callbacks: Sequence[Callback], origin: Any, follows: bool
    ) -> None:
        """`origin` tells this stage from an earlier one in the same folder.

        A tracker that cannot start is an error, unless the stage `follows` another of its run.
        """
        self.callbacks, self.wants_stop = callbacks, False
        self.trackers: dict[str, Tracker] = {}
        key = hashlib.sha256(repr((str(store), origin)).encode()).hexdigest()[:16]
        for name in settings.get("report_to", ()):
            with self._trying(name) if follows else users_code(f"report_to: {name} could not start", UserError):
                self.trackers[name] = TRACKERS[name](store, key, settings)

    def tell(self, row: dict[str, Any], figures: dict[str, float]) -> None:
        for name, tracker in list(self.trackers.items()):
            with self._trying(name):
                tracker.log(row["step"], figures)
        for callback in self.callbacks:
            with users_code(f"callbacks: {getattr(callback, '__name__', 'one')} failed", UserError):
                answer = callback(dict(row))
                self.wants_stop |= bool(answer) and str(answer) == "True"  # NumPy's own True too

    def close(self) -> None:
        for name, tracker in list(self.trackers.items()):
            with self._trying(name):
                tracker.close()

    @contextmanager
    def _trying(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            say(f"{name} failed, and gets no more of this stage: {error}")
            self.trackers.pop(name, None)
