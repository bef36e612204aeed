"""Jobs on a head and a second node, each a `ray start` process."""

import json
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

import rlnlg
from rlnlg.cluster import private
from tests.tiny import flags, read_rows

pytestmark = [pytest.mark.xdist_group("jobs")]

REWARD = """
import os, pathlib
from helper import scaled

def length(outputs):
    import ray
    node = ray.get_runtime_context().get_node_id() if ray.is_initialized() else "none"
    print("scored by", __file__, "on", node, "with", os.environ["JUDGE_KEY"])
    return [scaled(output) * float((pathlib.Path(__file__).parent / "weight.txt").read_text()) for output in outputs]
"""
RAY_ON_LOOPBACK = """
from ray._private import ray_constants, services
ray_constants.ENABLE_RAY_CLUSTER, services.node_ip_address_from_perspective = True, lambda *_: "127.0.0.1"
from ray.scripts.scripts import main
main()
"""
"""Ray's own command, which would otherwise let a second node join only on a routable address."""
SECRET = "a-made-up-value-7c1f"


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@pytest.fixture(scope="module")
def cluster():
    folder, nodes = private.new_folder(), []
    port, dashboard, client, *agents = free_ports(5)
    start = [sys.executable, "-c", RAY_ON_LOOPBACK, "start", "--block", "--num-cpus=1", "--min-worker-port=0"]
    roles = ["--head", f"--port={port}", f"--dashboard-port={dashboard}", f"--ray-client-server-port={client}"]
    second = [f"--address=127.0.0.1:{port}", f"--temp-dir={folder / 'b'}"]  # its own files, as on another machine
    try:
        for role, agent in zip((roles, second), agents, strict=True):
            command = [*start, "--max-worker-port=0", *role, f"--dashboard-agent-listen-port={agent}"]
            with (log := folder / f"{agent}.log").open("wb") as file:
                nodes.append(private.launch(command, folder, cwd=folder, stdout=file, stderr=file))
            while "--block" not in log.read_text():
                assert nodes[-1].poll() is None, log.read_text()
                time.sleep(0.2)
        yield f"http://127.0.0.1:{dashboard}", folder
    finally:
        for process in [
            one for node in nodes if node.poll() is None for one in (*psutil.Process(node.pid).children(True), node)
        ]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def submit(cluster, tmp_path):
    address, folder = cluster

    def run(*arguments, **variables):
        env = private.private_environment(folder) | {"JUDGE_KEY": SECRET, "RAY_ADDRESS": "127.0.0.1:1", **variables}
        command = [sys.executable, "-m", "rlnlg", "submit", "--address", address, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=env, text=True, capture_output=True, timeout=600)

    return run


def test_a_job_runs_on_two_nodes_with_a_reward_from_the_client_and_compare_reads_it(
    submit, cluster, options, tmp_path, tmp_path_factory
):
    outside = tmp_path_factory.mktemp("elsewhere") / "size.py"
    outside.write_text("def seven(outputs):\n    return [7.0] * len(outputs)\n")
    files = {"my/reward.py": REWARD, "my/helper.py": "scaled = len\n", "my/weight.txt": "0.1", ".gitignore": "data/\n"}
    files["my/agent.py"] = "def centred(rewards):\n    return rewards - rewards.mean(1, keepdim=True)\n"
    for name, text in (files | {".env": SECRET, "my/.env": SECRET, "runs/old/big": "0" * 999}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "short.yaml").write_text("steps: 2\nreward: my/reward.py:length\nagent: my/agent.py:centred\n")
    job = flags(options | {"data": "data", "out": "runs/new", "workers": 2, "metrics": f"rouge,{outside}:seven"})
    done = submit("--env", "JUDGE_KEY", "--", "run", "short.yaml", *job)
    assert done.returncode == 0, done.stderr

    out, scorers = tmp_path / "runs/new", [line.split() for line in done.stderr.splitlines() if "scored by" in line]
    assert f"writes its results to {out}" in done.stderr
    assert f"ray job stop --address {cluster[0]} {done.stdout.strip()}" in done.stderr
    assert len({words[4] for words in scorers} - {"none"}) == 2
    assert not any(words[2].startswith(str(tmp_path)) for words in scorers)
    assert "reward/my/reward.py:length" in read_rows(out / "rl/metrics.jsonl")[1]
    ours, theirs = rlnlg.compare([out / "mle", out], options["data"]), json.loads((out / "comparison.json").read_text())
    assert ours["systems"][1]["metrics"]["rouge"] == theirs["systems"][1]["metrics"]["rouge"]
    assert ours["systems"][1]["metrics"][f"{outside}:seven"]["score"] == 7

    assert theirs["systems"][1]["budget"]["stages"][-1]["agent"] == "my/agent.py:centred"

    uploaded = Path(scorers[0][2]).parents[1]
    assert {path.name for path in uploaded.iterdir()} == {"rlnlg", "my", "data", "shipped"}
    assert "with $JUDGE_KEY" in done.stderr
    assert SECRET not in done.stderr
    logs = list(cluster[1].glob("*/session_2*/logs/**/*"))
    assert {path.relative_to(cluster[1]).parts[0] for path in logs} == {"ray", "b"}
    written = [*out.rglob("*"), *uploaded.rglob("*"), *logs]
    assert [path for path in written if path.is_file() and SECRET.encode() in path.read_bytes()] == []


@pytest.mark.slow
def test_a_job_that_fails_gives_its_message_and_its_status(submit, options):
    done = submit("--", "train", *flags(options), "--workers", "3")
    assert done.returncode == 2
    assert "error: workers: the cluster has room for 2, not 3 workers" in done.stderr


def test_a_wrong_token_and_a_wrong_address_are_one_line(submit, options, tmp_path):
    (tmp_path / "wrong").write_text("0" * 64)
    done = submit("--", "train", *flags(options), RAY_AUTH_TOKEN_PATH=str(tmp_path / "wrong"))
    assert (done.returncode, "is missing or wrong" in done.stderr.splitlines()[-1]) == (2, True)
    done = submit("--address", f"http://127.0.0.1:{free_ports(1)[0]}", "--", "train", *flags(options))
    assert (done.returncode, "cannot use Ray's Jobs API" in done.stderr.splitlines()[-1]) == (2, True)
