import gc
import logging
import os
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tiny models gain nothing from threads; the tests run side by side

os.environ.update(HF_DATASETS_OFFLINE="1", HF_UPDATE_DOWNLOAD_COUNTS="0")  # the tests' data sets are their own folders

gc.set_threshold(20_000)  # with the usual 700, collecting takes a large share of a test of a tiny model

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the tests that are marked slow")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        slow = [item for item in items if is_slow(item)]
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if item not in slow]


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem(name):
    """Refuses a `slow(but=...)` that names no case, as it would take that case out of the quick tests unnoticed."""
    made = yield
    cases = made if isinstance(made, list) else []
    for part in {part for case in cases for mark in case.iter_markers("slow") for part in mark.kwargs.get("but", ())}:
        if not any(part in case.callspec.id for case in cases):
            pytest.fail(f"{name} has no case with {part!r} in its id", pytrace=False)
    return made


def is_slow(item):
    mark = item.get_closest_marker("slow")
    return mark is not None and not any(part in item.callspec.id for part in mark.kwargs.get("but", ()))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skips a test that asks for an n-gram model where KenLM is not installed."""
    from rlnlg.errors import UserError

    try:
        return (yield)
    except UserError as error:
        if "needs KenLM" in str(error) and not find_spec("kenlm"):
            pytest.skip("KenLM is not installed")
        raise


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["RLNLG_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def no_waiting():
    """Asks the hub about each file once, and waits for no disk. Neither changes what a test sees."""
    from huggingface_hub import file_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    ask, answers = file_download.get_hf_file_metadata, {}

    def ask_once(url, **options):
        if url not in answers:
            try:
                answers[url] = ask(url, **options)
            except RemoteEntryNotFoundError as error:
                answers[url] = error
        if isinstance(answers[url], Exception):
            raise answers[url].with_traceback(None)
        return answers[url]

    file_download.get_hf_file_metadata = ask_once
    os.fsync = lambda _: None


@pytest.fixture
def no_default_judges(monkeypatch):
    """For a test of something else, as loading them takes seconds."""
    from rlnlg.config import TASKS

    for name, task in TASKS.items():
        monkeypatch.setitem(TASKS, name, replace(task, judges=()))


@pytest.fixture(scope="session")
def s3():
    """A bucket on a server of the tests' own, with made-up credentials so that boto3 looks for no others."""
    import boto3
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        AWS_ACCESS_KEY_ID="made-up",
        AWS_SECRET_ACCESS_KEY="made-up",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
    )
    boto3.client("s3").create_bucket(Bucket="runs")
    yield "s3://runs"
    server.stop()


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets, which is not part of the repository."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are absent")
    return folder


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    return taught_a_little("flan-t5", tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def causal_folder(tmp_path_factory):
    return taught_a_little("llama", tmp_path_factory.mktemp("causal"))


def taught_a_little(family, folder):
    """A tiny model that has learnt a little of the toy task, so that its outputs end and are not degenerate."""
    import rlnlg
    from tests.tiny import load_alone, saved, tiny_model, toy_rows

    rlnlg.train(
        model=saved(folder / "random", *tiny_model(family)),
        data=toy_rows(600, seed=9),
        out=folder / "run",
        **{"steps": 120, "lr": 0.01, "eval_every": 0, "precision": "fp32", "dropout": False, "order": "random"},
    )
    model, tokenizer = load_alone(folder / "run" / "last")
    return saved(folder / "model", model, tokenizer)


@pytest.fixture
def options(model_folder, tmp_path):
    """Enough for `train` or `run` to take a few quick steps."""
    from tests.tiny import toy_rows, write_rows

    for seed, (split, count) in enumerate({"train": 12, "validation": 8, "test": 8}.items()):
        write_rows(tmp_path / "data" / f"{split}.jsonl", toy_rows(count, seed))
    sizes = {"batch_size": 4, "max_output_tokens": 10, "lr": 0.002, "warmup": 2, "precision": "fp32"}
    no_opponent = {"control": False, "tune_decoding": False, "prune": False}
    return {"model": model_folder, "data": tmp_path / "data", "out": tmp_path / "out", **sizes, **no_opponent}


@pytest.fixture
def no_model_loads(monkeypatch):
    def fail(*_, **__):
        pytest.fail("a model was loaded")

    monkeypatch.setattr("transformers.AutoModelForSeq2SeqLM.from_pretrained", fail)
