"""Starting Ray so that it listens on loopback alone, wants a token, and contacts nothing outside the machine."""

import os
import secrets
import site
import socket
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any


def new_folder() -> Path:
    """Makes a folder for all that a cluster writes.

    Its sockets' paths must stay short, so this follows Ray in ignoring TMPDIR.
    """
    return Path(tempfile.mkdtemp(prefix="rlnlg-", dir=os.environ.get("RAY_TMPDIR", "/tmp")))


def private_environment(folder: Path) -> dict[str, str]:
    """The environment variables of a private cluster's processes. The same folder gives the same ones."""
    home = folder / "home"
    token = folder / "token"
    home.mkdir(exist_ok=True)
    # A head that finds no such file in its home asks the metadata addresses of three clouds where it is.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    if not token.exists():
        token.write_text(secrets.token_hex(32))
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_AUTH_", "RAY_ADDRESS"))}
    return inherited | {
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),  # where `pip install --user` put things, under the real home
        "TMPDIR": str(folder),
        "RAY_TMPDIR": str(folder),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN_PATH": str(token),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this makes the node's address 127.0.0.1
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "none:",  # `ray start` reports even that statistics are off
        "GLOO_SOCKET_IFNAME": socket.if_indextoname(1),
        "NCCL_SOCKET_IFNAME": socket.if_indextoname(1),
    }


def launch(command: Sequence[str], folder: Path, **options: Any) -> subprocess.Popen[bytes]:
    """Runs a command that starts a node, out of reach of the terminal's Ctrl-C."""
    return subprocess.Popen(command, env=private_environment(folder), start_new_session=True, **options)
