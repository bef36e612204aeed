"""The processes of torchrun are a command's workers, with no Ray."""

import json
import os
import socket
import subprocess
import sys

import pytest

import rlnlg
from tests.tiny import assert_same_run

PROGRAM = """
import json, os, signal, sys
import rlnlg
from rlnlg.cli import main

options, rank = json.loads(sys.argv[1]), os.environ["RANK"]
said = []

def stopping(outputs, trainer_state):
    if trainer_state.global_step == 1 and not said:
        os.kill(os.getpid(), signal.SIGTERM)  # torchrun passes a signal to every process
    return [len(output) for output in outputs]

try:
    rlnlg.train(**options, reward=stopping, shard=True)
except KeyboardInterrupt as stop:
    said.append(str(stop))
said.append(rlnlg.train(**options, reward=stopping)["step"])
try:
    rlnlg.train(**options | {"out": options["out"] + "-3"}, workers=3)
except rlnlg.UserError as error:
    said.append(str(error))
said.append(main(["evaluate", options["out"], "--data", options["data"], "--json"]))
json.dump([*said, "ray" in sys.modules], open(f"said-{rank}.json", "w"))
"""


@pytest.mark.slow
def test_every_process_works_and_gets_the_result_and_one_prints_it(options, tmp_path):
    options |= {"agent": "rloo", "precision": "fp64", "batch_size": 3, "steps": 3, "eval_every": 0}
    (tmp_path / "program.py").write_text(PROGRAM)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    finished = subprocess.run(
        [sys.executable, *torchrun, "program.py", json.dumps(options, default=str)],
        env=os.environ | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stderr
    assert json.loads(finished.stdout)["n"] == 8
    assert finished.stderr.count("on 2 sharded workers") == 1
    for rank in range(2):
        stopped, *others = json.loads((tmp_path / f"said-{rank}.json").read_text())
        assert stopped.startswith("saved at step 2")
        assert others == [3, "workers: torchrun has started 2; leave --workers out", 0, False]

    def stopping(outputs):
        return [len(output) for output in outputs]

    rlnlg.train(**options | {"out": tmp_path / "alone"}, reward=stopping)
    assert_same_run(tmp_path / "alone", options["out"], tolerance=1e-8)
