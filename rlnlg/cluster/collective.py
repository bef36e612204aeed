"""The workers of Ray Train as a group, which serves the tasks that the command posts."""

import logging
import os
import socket
import uuid
from pathlib import Path
from typing import Any

import psutil
import ray.train
import torch
from ray.train.collective import broadcast_from_rank_zero

from rlnlg.cluster.capacity import hide_gpus
from rlnlg.cluster.distributed import DistributedGroup
from rlnlg.cluster.mailbox import Member
from rlnlg.cluster.messages import Outcome


def serve(mailbox: Any, has_gpu: bool, private_folder: Path | None) -> None:
    """A worker's main loop: runs each task that is posted, beginning with any that earlier workers left unfinished."""
    logging.getLogger().setLevel(logging.WARNING)  # Ray Train lowers it, and every library would chatter
    group = TorchGroup(mailbox, has_gpu, private_folder)
    task_number = 0
    while True:
        task_number, [reference] = ray.get(mailbox.task_after.remote(task_number))
        payload = ray.get(reference)
        with group.writing(payload):
            outcome = Outcome.of(lambda: payload.open()(group))  # noqa: B023
        if outcome.error is None:
            group.gather(lambda: None)
        if outcome.error or group.is_leader:
            ray.get(mailbox.finish.remote(task_number, outcome))


class TorchGroup(Member, DistributedGroup):
    """A worker of Ray Train, linked both to the command and to the other workers."""

    def __init__(self, mailbox: Any, has_gpu: bool, private_folder: Path | None) -> None:
        super().__init__(mailbox)
        context = ray.train.get_context()
        address = ray.util.get_node_ip_address()
        if has_gpu:
            from ray.train.torch import get_device

            torch.cuda.set_device(get_device())
        else:
            hide_gpus()
        for name, bindings in psutil.net_if_addrs().items():
            # Left to itself, gloo goes by the host's name, which is often 127.0.1.1.
            if any(binding.address == address for binding in bindings):
                os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
        rendezvous = f"file://{private_folder}/{uuid.uuid4().hex}" if private_folder else _free_port(address)
        self.join(broadcast_from_rank_zero(rendezvous), context.get_world_rank(), context.get_world_size(), has_gpu)


def _free_port(address: str) -> str:
    is_v6 = ":" in address
    with socket.create_server((address, 0), family=socket.AF_INET6 if is_v6 else socket.AF_INET) as server:
        host = f"[{address}]" if is_v6 else address
        return f"tcp://{host}:{server.getsockname()[1]}"
