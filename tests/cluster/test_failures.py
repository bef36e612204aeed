"""Processes of a real Ray cluster are killed, and the run ends as if they had not been."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from pathlib import Path

import psutil
import pytest

import rlnlg
from rlnlg.cluster.workers import Workers
from rlnlg.config import Placement
from tests.tiny import assert_same_run, flags, read_rows

pytestmark = [pytest.mark.xdist_group("pair"), pytest.mark.usefixtures("on_the_pair")]


@pytest.fixture
def options(options, trouble):
    reward = f"{trouble}/trouble.py:Length"
    return options | {
        "reward": reward,
        "agent": "reinforce",
        "steps": 8,
        "save_every": 2,
        "eval_every": 4,
        "workers": 2,
    }


def plan(trouble, act, rank, call):
    """A worker's first call is in the validation of step 0, and its sixth in that of step 4."""
    (trouble / "plan.json").write_text(json.dumps({"act": act, "rank": rank, "call": call}))


def assert_undisturbed(options, trouble):
    assert not (trouble / "plan.json").exists()
    rlnlg.train(**options | {"out": (whole := options["out"].with_name("whole"))})
    assert_same_run(whole, options["out"])
    assert (whole / "best/model.safetensors").read_bytes() == (options["out"] / "best/model.safetensors").read_bytes()


def test_a_leader_that_is_killed_as_it_saves_is_replaced(options, trouble, capsys):
    """The sharded run's test kills another worker, in the middle of a step."""
    plan(trouble, "die in the next save", rank=0, call=8)
    assert rlnlg.train(**options)["step"] == 8
    assert "a worker was lost" in (messages := capsys.readouterr().err)
    assert "from step 6" in messages
    assert_undisturbed(options, trouble)


@pytest.mark.parametrize(
    ("act", "message", "saved"),
    [("break", "returned None .* saved at step 3", 3), ("overflow", "not finite at step 4", 2)],
)
def test_a_fault_on_one_worker_stops_all_with_no_retry_and_a_whole_checkpoint(act, message, saved, options, trouble):
    plan(trouble, act, rank=1, call=5)
    with pytest.raises(rlnlg.UserError, match=message):
        rlnlg.train(**options)
    assert read_rows(options["out"] / "last/metrics.jsonl")[-1]["step"] == saved
    rlnlg.train(**options)
    assert_undisturbed(options, trouble)


@contextmanager
def command_in_mid_step(options, trouble, home, call):
    """Yields the command and its cluster's processes, and checks afterwards that nothing of them is left."""
    plan(trouble, "wait", rank=1, call=call)
    command = [sys.executable, "-m", "rlnlg", "train", *flags(options)]
    settings = {"env": os.environ | {"HOME": str(home)}, "stderr": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen(command, text=True, **settings) as process:
        try:
            while not (trouble / "waiting").exists():
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.1)
            cluster = psutil.Process(process.pid).children(recursive=True)
            folder = Path(cluster[0].environ()["RAY_TMPDIR"])
            yield process, cluster
        finally:
            process.kill()
    assert psutil.wait_procs(cluster[1:], timeout=60)[1] == []
    while folder.exists() and cluster[0].status() != psutil.STATUS_ZOMBIE:
        time.sleep(0.1)
    assert not folder.exists()


def assert_private(cluster):
    listening, heads = [], []
    for process in cluster:
        with suppress(psutil.NoSuchProcess):
            listening += [one.laddr.ip for one in process.net_connections() if one.status == "LISTEN"]
            heads += [process.environ()] if any("dashboard/dashboard.py" in part for part in process.cmdline()) else []
    assert len(listening) > 5
    assert all(ip_address(address.removeprefix("::ffff:")).is_loopback for address in listening)
    [head] = heads
    assert Path(head["HOME"], "ray_bootstrap_config.yaml").is_file()
    assert (head["RAY_AUTH_MODE"], head["RAY_USAGE_STATS_ENABLED"]) == ("token", "0")


def test_a_killed_command_and_ctrl_c_leave_no_cluster_and_lose_nothing(options, trouble, tmp_path):
    (home := tmp_path / "home").mkdir()
    with command_in_mid_step(options, trouble, home, call=5) as (process, cluster):
        assert_private(cluster)
        assert (trouble / "waiting").read_text() == str(home)
    (trouble / "waiting").unlink()
    assert read_rows(options["out"] / "last/metrics.jsonl")[-1]["step"] == 2

    with command_in_mid_step(options, trouble, home, call=4) as (process, cluster):
        os.killpg(process.pid, signal.SIGINT)
        assert any(line.startswith("stopping") for line in process.stderr)
        time.sleep(1)
        (trouble / "waiting").unlink()
        assert "saved at step 5" in process.stderr.read()
        assert process.wait() == 130
        assert not any(one.is_running() for one in cluster)
    assert list(home.iterdir()) == []
    rlnlg.train(**options)
    assert_undisturbed(options, trouble)


def test_restarts_that_run_out_are_named_and_the_next_call_gets_new_workers():
    with Workers(Placement(workers=2, restarts=0)) as workers:
        with pytest.raises(rlnlg.UserError, match=r"more often than restarts \(0\) allows"):
            workers.call(lambda _: os._exit(1))
        assert workers.call(lambda group: group.gather(lambda: group.rank)) == [0, 1]


def test_more_workers_than_there_is_room_for_are_refused():
    with (
        pytest.raises(rlnlg.UserError, match=r"room for \d+, not 9999 workers"),
        Workers(Placement(workers=9999)) as many,
    ):
        many.call(print)
