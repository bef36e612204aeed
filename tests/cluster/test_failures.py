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
def command_with_cluster(options, home, is_ready):
    """Yields the command and its cluster's processes, and checks afterwards that nothing of them is left."""
    settings = {"env": os.environ | {"HOME": str(home)}, "stderr": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen([sys.executable, "-m", "rlnlg", "train", *flags(options)], text=True, **settings) as process:
        try:
            while not is_ready(process):
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.1)
            cluster = descendants(process)
            folder = Path(cluster[0].environ()["RAY_TMPDIR"])
            yield process, cluster
        finally:
            process.kill()
    assert psutil.wait_procs(cluster[1:], timeout=60)[1] == []
    while folder.exists() and cluster[0].status() != psutil.STATUS_ZOMBIE:
        time.sleep(0.1)
    assert not folder.exists()
    assert list(home.iterdir()) == []


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def has_an_actor(process):
    with suppress(psutil.NoSuchProcess):
        return any(one.name().startswith("ray::Mailbox") for one in descendants(process))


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


def test_a_commands_cluster_is_private_and_ends_when_the_command_is_killed(options, tmp_path_factory):
    with command_with_cluster(options, tmp_path_factory.mktemp("home"), has_an_actor) as (_, cluster):
        assert len(cluster) > 5
        assert_private(cluster)


@pytest.mark.slow
def test_ctrl_c_leaves_no_cluster_and_loses_nothing(options, trouble, tmp_path_factory):
    home, waiting = tmp_path_factory.mktemp("home"), trouble / "waiting"
    plan(trouble, "wait", rank=1, call=4)
    with command_with_cluster(options, home, lambda _: waiting.exists()) as (process, cluster):
        assert_private(cluster)
        assert waiting.read_text() == str(home)
        os.killpg(process.pid, signal.SIGINT)
        assert any(line.startswith("stopping") for line in process.stderr)
        time.sleep(1)
        waiting.unlink()
        assert "saved at step 3" in process.stderr.read()
        assert process.wait() == 130
        assert not any(one.is_running() for one in cluster)
    rlnlg.train(**options)
    assert_undisturbed(options, trouble)


@pytest.mark.slow
def test_restarts_that_run_out_are_named_and_the_next_call_gets_new_workers():
    with Workers(Placement(workers=2, restarts=0)) as workers:
        with pytest.raises(rlnlg.UserError, match=r"more often than restarts \(0\) allows"):
            workers.call(lambda _: os._exit(1))
        assert workers.call(lambda group: group.gather(lambda: group.rank)) == [0, 1]


@pytest.mark.slow
def test_more_workers_than_there_is_room_for_are_refused():
    with (
        pytest.raises(rlnlg.UserError, match=r"room for \d+, not 9999 workers"),
        Workers(Placement(workers=9999)) as many,
    ):
        many.call(print)
