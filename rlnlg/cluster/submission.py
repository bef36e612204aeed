"""Sending a command to a cluster through Ray's Jobs API, and following it."""

import json
import logging
import os
import shlex
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.metadata import requires
from pathlib import Path
from typing import Any, TypedDict
from unittest.mock import patch

from packaging.requirements import Requirement
from ray.exceptions import AuthenticationError
from ray.job_submission import JobSubmissionClient

from rlnlg.cluster import job
from rlnlg.cluster.bundle import Bundle
from rlnlg.errors import UserError, safe_cause
from rlnlg.redaction import MaskedStream, mask, mask_secrets_in, redact, safe_message, secrets_in
from rlnlg.storage import Place, is_address, open_store
from rlnlg.storage.origins import ORIGINS
from rlnlg.terminal import console, say

SECONDS_TO_INSTALL = 7200
"""Ray would allow ten minutes, which is less than PyTorch with CUDA can take."""
SECONDS_TO_SAVE = 600
"""The time that a stopped job has to save, in place of Ray's three seconds."""
LOOK_AROUND = "import sys; from rlnlg.cluster.job import look_around; look_around(sys.argv[1])"
NAMES_SHOWN = 12
SETUP_HOOK = {"__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR": f"{job.__name__}.put_python_on_path"}
"""The variable that Ray's `worker_process_setup_hook` sets. That option itself does not run before a job's command."""


class Job(TypedDict):
    """A submitted job, as `submit` returns it."""

    id: str
    out: str
    status: str
    """Ray's status: PENDING or RUNNING if detached, and otherwise SUCCEEDED, FAILED or STOPPED."""
    exit_code: int


def submit_job(
    bundle: Bundle,
    arguments: Sequence[str],
    address: str,
    out: Place,
    env: Sequence[str],
    pip: Sequence[str],
    detach: bool,
) -> Job:
    """Uploads the bundle, starts the job and, unless `detach`, follows its log to the end.

    `arguments` follow `rlnlg`, and name the bundle's files.
    """
    values = _env_values(env)
    requirements = _requirements(pip)
    names = list(bundle.sizes)
    open_store(out)  # refuses an address that holds credentials
    address = address if "://" in address else f"http://{address}"
    mask_secrets_in(address)
    shown = ", ".join(names[:NAMES_SHOWN])
    if len(names) > NAMES_SHOWN:
        shown += ", …"
    say(f"uploading rlnlg and {len(names)} files ({sum(bundle.sizes.values()) / 2**20:.1f} MiB): {shown}")
    with _reaching(address):
        client = _client(address)
        runtime = {"working_dir": str(bundle.root), "env_vars": SETUP_HOOK}
        place, lacking = _survey(client, runtime, out)
        if lacking:
            say(f"the cluster lacks {', '.join(lacking)}, which Ray will install for the job")
        job_settings = {
            job.FORWARDED: " ".join(values),
            ORIGINS: json.dumps(bundle.origins),
            "RAY_JOB_STOP_WAIT_TIME_S": str(SECONDS_TO_SAVE),
        }
        packages = [*lacking, *requirements]
        identifier = client.submit_job(
            entrypoint=shlex.join(["exec", "python", "-m", "rlnlg", *arguments, f"--out={place}"]),
            submission_id=f"rlnlg-{uuid.uuid4().hex[:10]}",
            runtime_env={
                **runtime,
                "env_vars": {**values, **job_settings, **SETUP_HOOK},
                **({"pip": packages, "config": {"setup_timeout_seconds": SECONDS_TO_INSTALL}} if packages else {}),
            },
        )
    ray_job = f"--address {shlex.quote(redact(address))} {identifier}"
    say(f"job {identifier} writes its results to {place}")
    say(f"to follow it: ray job logs --follow {ray_job}")
    say(f"to save and stop it: ray job stop {ray_job}")
    try:
        with _reaching(address, f"; the job may still be running: ray job status {ray_job}"):
            info = client.get_job_info(identifier) if detach else _follow(client, identifier)
    except KeyboardInterrupt:
        raise KeyboardInterrupt(f"the job goes on; to stop it: ray job stop {ray_job}") from None
    status = info.status.value
    if not detach:
        say(f"job {identifier} {status.lower()}; what it saved is in {place}")
    code = {"FAILED": max(info.driver_exit_code or 1, 1), "STOPPED": 143}.get(status, 0)
    return Job(id=identifier, out=place, status=status, exit_code=code)


def _env_values(names: Sequence[str]) -> dict[str, str]:
    """The variables to forward. An entry is NAME, whose value is this environment's, or NAME=VALUE."""
    values = {}
    for entry in names:
        name, is_given, value = entry.partition("=")
        if not is_given and name not in os.environ:
            raise UserError(f"env: {name} is not set here")
        values[name] = value if is_given else os.environ[name]
        if "${" in values[name]:
            raise UserError(f"env: the value of {name} holds ${{, which Ray would expand")
        mask(values[name], f"${name}")
    return values


def _requirements(pip: Sequence[str]) -> list[str]:
    """The lines for pip. Ray keeps them in the job's metadata and logs, so none may hold a secret."""
    lines = [line for requirement in pip for line in _lines(requirement)]
    for line in lines:
        if secrets_in(line):
            raise UserError(f"pip: {line} holds a secret; write ${{NAME}} in its place, and give --env NAME")
    return lines


def _lines(requirement: str) -> list[str]:
    is_file = requirement.endswith(".txt") and Path(requirement).is_file()
    return Path(requirement).read_text("utf-8-sig").splitlines() if is_file else [requirement]


def _client(address: str) -> JobSubmissionClient:
    logging.getLogger("ray").setLevel(logging.ERROR)
    logging.getLogger("ray.dashboard.modules.dashboard_sdk").setLevel(logging.ERROR)
    with patch.dict(os.environ, RAY_API_SERVER_ADDRESS=address):
        return JobSubmissionClient()  # which prefers the environment's address to one that it is given


@contextmanager
def _reaching(address: str, advice: str = "") -> Iterator[None]:
    """Turns a failure to reach the Jobs API into an error that says what to do."""
    try:
        yield
    except AuthenticationError as error:
        settings = "set RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH, or RAY_AUTH_MODE=disabled if it has none"
        raise UserError(f"address: the token of {address} is missing or wrong; {settings}") from safe_cause(error)
    except (OSError, RuntimeError) as error:
        reason = safe_message(str(error)).strip().partition("\n")[0][:300]
        raise UserError(f"address: cannot use Ray's Jobs API at {address}: {reason}{advice}") from safe_cause(error)


def _survey(client: JobSubmissionClient, runtime: dict[str, Any], out: Place) -> tuple[str, list[str]]:
    """Runs a short job to learn where the results will go and which packages the cluster lacks.

    A relative `out` is refused unless it means the same place on the cluster.
    """
    path = Path(out).expanduser()
    with ExitStack() as cleanup:
        marker = ""
        if not is_address(out) and not Path(out).is_absolute():
            path = path.absolute()
            path.parent.mkdir(parents=True, exist_ok=True)
            marker = cleanup.enter_context(tempfile.NamedTemporaryFile(dir=path.parent, prefix=".rlnlg-")).name
        probe = client.submit_job(
            entrypoint=shlex.join(["python", "-c", LOOK_AROUND, marker]), runtime_env=dict(runtime)
        )
        while not (info := client.get_job_info(probe)).status.is_terminal():
            time.sleep(0.2)
    _, has_answered, answer = client.get_job_logs(probe).rpartition(job.ANSWER)
    client.delete_job(probe)
    if not has_answered:
        raise UserError(f"the cluster cannot run rlnlg, which needs Python 3.14: {(info.message or '').strip()[-300:]}")
    survey = json.loads(answer.partition("\n")[0])
    if marker and not survey["sees"]:
        raise UserError(f"out: the cluster cannot see {path}; give a full path on its shared storage, or s3://")
    return os.fspath(out if is_address(out) else path), lacking(survey["versions"])


def lacking(versions: dict[str, str]) -> list[str]:
    """The requirements of rlnlg, Ray Train and Ray Tune that a cluster with these versions does not meet."""
    missing = {}
    for package, extra in (("rlnlg", ""), ("ray", "train")):
        for requirement in map(Requirement, requires(package) or ()):
            if requirement.marker and not requirement.marker.evaluate({"extra": extra}):
                continue
            version = versions.get(job.package_name(requirement.name))
            if version is None or not requirement.specifier.contains(version, prereleases=True):
                missing[requirement.name] = f"{requirement.name}{requirement.specifier}"
    if "ray" in missing:
        raise UserError(f"the cluster has Ray {versions.get('ray')}, and rlnlg needs {missing['ray']}")
    return list(missing.values())


def _follow(client: JobSubmissionClient, identifier: str) -> Any:
    """Shows a job's log as it grows, and gives Ray's record of the job once it has ended."""
    stream = MaskedStream(console.file)
    shown = 0
    while True:
        info = client.get_job_info(identifier)
        log = client.get_job_logs(identifier)
        stream.write(log[shown:])
        stream.flush()
        shown = max(len(log), shown)
        if info.status.is_terminal():
            if info.status == "FAILED" and info.driver_exit_code is None:  # before the command began
                stream.write(f"{info.message}\n")
            return info
        time.sleep(1)
