"""Runs in S3, against a server of the tests' own."""

import gzip
import itertools
import os
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

import rlnlg
from rlnlg.storage import bucket, open_checkpoint, open_store, writing_checkpoint
from tests.tiny import assert_same_run


@pytest.fixture
def store(s3, monkeypatch):
    monkeypatch.setattr(bucket, "RENEWAL_SECONDS", 0.2)
    return open_store(f"{s3}/{uuid.uuid4().hex}/")


def test_a_run_resumes_in_a_bucket_and_is_compared_from_there(store, options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in options["data"].iterdir():
        store.write(f"data/{path.name}.gz", gzip.compress(path.read_bytes()))
    options |= {"eval_every": 2, "mle_steps": 2}
    for steps in (2, 4):
        remote = rlnlg.run(**options | {"out": f"{store}/a-1", "data": f"{store}/data"}, rl_steps=steps)
    local = rlnlg.run(**options, rl_steps=4)
    assert_same_run(options["out"] / "rl", (store / "a-1/rl").local())
    assert [one["metrics"] for one in remote["systems"]] == [one["metrics"] for one in local["systems"]]
    assert any(name.startswith("rl/tensorboard/events") for name in (store / "a-1").sizes())

    rlnlg.generate(f"{store}/a-1", f"{store}/data/test.jsonl.gz", out=f"{store}/out.txt")
    systems = [options["out"], f"seeds={store}/a-*", f"{store}/a-1/outputs/rl.jsonl", f"{store}/out.txt"]
    again = rlnlg.compare(systems, options["data"], report=f"{store}/report.html")
    assert [one["metrics"]["rouge"]["delta"] for one in again["systems"][:4]] == [0, 0, 0, 0]
    assert again["systems"][1]["budget"]["steps"] == 6
    assert store.children() == ["a-1", "data", "out.txt", "report.html"]
    assert not (tmp_path / "s3:").exists()


def save(store, step):
    with writing_checkpoint(store, "last", {"step": step}) as files:
        for name in ("model.safetensors", "optimiser.safetensors"):
            files.write(name, str(step).encode())


def test_a_save_cut_short_at_any_request_leaves_one_whole_checkpoint(store):
    survivors, events = [], bucket._client().meta.events
    for budget in itertools.count():
        save(run := store / str(budget), 1)
        left = iter(range(budget))

        def mortal(request, left=left, **_):
            if request.method in ("PUT", "DELETE") and next(left, None) is None:
                raise SystemExit

        events.register("before-send.s3", mortal)
        try:
            save(run, 2)
            break
        except SystemExit, Exception:
            found = open_checkpoint(run, "last")
        finally:
            events.unregister("before-send.s3", mortal)
        assert {found.store.read(name) for name in found.manifest["files"]} == {str(found.step).encode()}
        survivors.append(found.step)
    assert survivors == sorted(survivors)
    assert set(survivors) == {1, 2}


def test_a_live_holder_keeps_the_lock_and_a_dead_one_loses_it(store, monkeypatch):
    monkeypatch.setattr(bucket, "MISSED_RENEWALS", 50)
    with store.claimed("train"), pytest.raises(rlnlg.UserError, match="another process"):
        open_store(str(store)).claimed("train").__enter__()
    monkeypatch.setattr(bucket, "MISSED_RENEWALS", 2)
    store.write(".lock", b"left by a dead process")
    with open_store(str(store)).claimed("train"), pytest.raises(rlnlg.UserError, match="taken over"):
        save(store, 1)
    assert store.read(".lock") is None


def test_neighbouring_names_are_left_alone(store):
    for name in ("rl/a", "rl-1/a", "rl.txt"):
        store.write(name, b"x")
    (store / "rl").delete()
    assert store.sizes() == {"rl-1/a": 1, "rl.txt": 1}


@pytest.mark.usefixtures("s3", "no_model_loads")
@pytest.mark.parametrize(("out", "message"), [("s3://nowhere/a", "NoSuchBucket"), ("gs://runs/a", "neither a path")])
def test_storage_that_is_not_there_is_one_line(out, message, options):
    with pytest.raises(rlnlg.UserError, match=message):
        rlnlg.train(**options | {"out": out})


@contextmanager
def hooked(event, handler):
    events = bucket._client().meta.events
    events.register_first(event, handler)
    try:
        yield
    finally:
        events.unregister(event, handler)


@pytest.mark.parametrize("lost", [0, 1], ids=["on taking it", "on renewing it"])
def test_a_lock_whose_reply_is_lost_is_still_held(lost, store):
    writes, statuses = itertools.count(), []

    def send_again(request_dict, response, **_):
        """As boto3 does when a write has been made and its reply does not come."""
        if request_dict["url_path"].endswith(".lock"):
            statuses.append(response[0].status_code)
            return 0 if next(writes) == lost else None
        return None

    with hooked("needs-retry.s3.PutObject", send_again), store.claimed("train"):
        deadline = time.monotonic() + 10
        while len(statuses) < lost + 3 and time.monotonic() < deadline:
            time.sleep(0.05)
    assert statuses[lost : lost + 3] == [200, 412, 200]
    assert store.read(".lock") is None


def test_one_file_is_read_and_written_without_listing_its_neighbours(s3):
    root, name, prefixes = open_store(s3), uuid.uuid4().hex, []
    root.write(f"{name}.jsonl", b'{"source": "a b", "references": "a"}\n')
    with hooked("provide-client-params.s3.ListObjectsV2", lambda params, **_: prefixes.append(params["Prefix"])):
        rlnlg.generate("copy", f"{s3}/{name}.jsonl", out=f"{s3}/{name}.txt")
        assert rlnlg.evaluate(f"{s3}/{name}.txt", f"{s3}/{name}.jsonl")["n"] == 1
    assert [prefix for prefix in prefixes if not prefix.startswith(name)] == []


def test_an_output_replaces_no_other_kind_of_file_in_a_bucket(store):
    for name in ("train.jsonl", "test.jsonl"):
        store.write(name, row := b'{"id": "1", "source": "a b", "references": "a"}\n')
    for name in ("train.jsonl", "test.jsonl"):
        with pytest.raises(rlnlg.UserError, match="would be overwritten"):
            rlnlg.generate("copy", f"{store}/test.jsonl", out=f"{store}/{name}")
        assert store.read(name) == row


def test_a_move_cut_short_at_any_request_is_finished_by_the_next_command(store):
    outcomes = set()
    for budget in itertools.count():
        run, left = store / str(budget), iter(range(budget))
        for name in (".rlnlg", "rl/a", "rl/b"):
            run.write(name, b"run")

        def mortal(request, left=left, **_):
            if request.method in ("PUT", "DELETE") and next(left, None) is None:
                raise SystemExit

        with hooked("before-send.s3", mortal), suppress(SystemExit, Exception):
            run.move("rl", "rl-1")
            break
        with run.claimed("run"):
            outcomes.add(tuple(name for name in run.sizes() if name[0] != "."))
    assert outcomes == {("rl/a", "rl/b"), ("rl-1/a", "rl-1/b")}


def test_downloads_of_a_killed_process_are_deleted_and_those_of_a_live_one_are_not(tmp_path):
    code = "from rlnlg.storage.downloads import downloads_folder as folder; print(folder(), flush=True); input()"
    command, env = [sys.executable, "-c", code], os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as first:
        folder = Path(first.stdout.readline().strip())
        subprocess.run(command, env=env, input=b"\n", check=True)
        assert list(tmp_path.iterdir()) == [folder]
        first.kill()
    subprocess.run(command, env=env, input=b"\n", check=True)
    assert list(tmp_path.iterdir()) == []
