import textwrap
from contextlib import nullcontext

import pytest

import rlnlg.api
from rlnlg.cluster.workers import Workers
from rlnlg.config import Placement

TROUBLE = """
    import json, os, pathlib, signal, threading, time
    from helper import scaled

    HERE = pathlib.Path(__file__).parent


    def die(*_):
        os.kill(os.getpid(), signal.SIGKILL)


    class Length:
        '''Carries out plan.json, once, at a given call on a given worker.'''

        def __init__(self):
            self.lock, self.calls = threading.Lock(), 0

        def __call__(self, outputs, id):
            import torch.distributed as dist

            with self.lock:
                self.calls += 1
            with (HERE / "samples.log").open("a") as log:
                log.write("".join(f"{row} {output}\\n" for row, output in zip(id, outputs)))
            file, rewards = HERE / "plan.json", [scaled(output) for output in outputs]
            try:
                plan = json.loads(file.read_text())
            except (OSError, ValueError):
                return rewards
            if not dist.is_initialized() or [dist.get_rank(), self.calls] != [plan["rank"], plan["call"]]:
                return rewards
            file.unlink()
            if plan["act"] == "die":
                die()
            if plan["act"] == "die in the next save":
                pathlib.Path.hardlink_to = lambda target, source: die(target.write_bytes(b"half"))
            if plan["act"] == "wait":
                (HERE / "waiting").write_text(os.environ["HOME"])
                while (HERE / "waiting").exists():
                    time.sleep(0.05)
            changed = {"overflow": [1e308, -1e308] * 99, "break": [None] * 99, "tie": [1] * 99}
            return changed.get(plan["act"], rewards)[: len(outputs)]
"""


PAIR = Workers(Placement(workers=2, restarts=10))
"""Its cluster starts when a test first gives it work."""


def pytest_runtest_teardown(nextitem):
    """Ends the shared cluster with its group of tests. Idle, it would take a seventh of a core from the rest."""
    group = nextitem and nextitem.get_closest_marker("xdist_group")
    if not group or group.args != ("pair",):
        PAIR.__exit__()


@pytest.fixture(scope="session")
def pair(s3):
    with PAIR:
        yield PAIR


@pytest.fixture
def on_the_pair(pair, monkeypatch):
    """Commands given `workers=2` share one cluster, which saves starting one for each."""
    own = rlnlg.api._workers
    monkeypatch.setattr(
        rlnlg.api, "_workers", lambda *layers: nullcontext(pair) if layers[-1].get("workers") == 2 else own(*layers)
    )


@pytest.fixture
def trouble(tmp_path):
    """A folder with a reward that imports a sibling and holds a lock."""
    (folder := tmp_path / "reward").mkdir()
    (folder / "trouble.py").write_text(textwrap.dedent(TROUBLE))
    (folder / "helper.py").write_text("def scaled(text):\n    return len(text) / 10\n")
    return folder
