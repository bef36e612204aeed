"""Two workers on real Ray do what one process does."""

import os
import shutil
import threading

import cloudpickle
import pytest

import rlnlg
from rlnlg.agents.loading import agent_name
from rlnlg.cluster.capacity import shortage, worker_resources
from rlnlg.cluster.workers import Workers
from rlnlg.config import Placement
from rlnlg.rewards import load_reward
from rlnlg.storage import Folder
from tests.agents.test_own_algorithms import LEAVE_ONE_OUT
from tests.tiny import assert_same_run, read_rows, toy_examples, toy_rows

pytestmark = [pytest.mark.xdist_group("pair")]
on_ray = pytest.mark.usefixtures("on_the_pair")


def alone_and_shared(options, tmp_path, **settings):
    runs = tmp_path / "alone", tmp_path / "shared"
    for workers, out in enumerate(runs, 1):
        rlnlg.train(**options | settings | {"out": out}, workers=workers)
    return runs


@pytest.mark.slow(but=["mle of 4", "rloo of 3", "scst of 1"])
@on_ray
@pytest.mark.parametrize(
    "settings",
    [
        {"agent": "mle", "batch_size": 4},
        {"agent": "mle", "batch_size": 5, "lora": 2, "fast": False},
        {"agent": "rloo", "batch_size": 4, "kl": 0.1},
        {"agent": "reinforce", "batch_size": 5, "baseline": "learned", "entropy": 0.01, "mle_weight": 0.1},
        {"agent": "scst", "batch_size": 1, "intermediate": True},
        {"agent": "grpo", "batch_size": 11, "batch_tokens": 100},
        {"agent": "mle", "batch_size": 3, "model": "dca", "coverage": True, "hidden_size": 8, "embedding_size": 8},
        {"agent": "mixer", "batch_size": 3, "mixer_tokens": 4, "mixer_shift": 2, "mixer_every": 3},
        {"agent": "mine.py:mine", "batch_size": 5, "epochs": 2},
        {"agent": "rloo", "batch_size": 3, "keep": "rouge1,chrf>=30"},
        {"agent": rlnlg.Algorithm(lambda rewards: rewards - rewards.amin(1, keepdim=True)), "batch_size": 3},
    ],
    ids=lambda settings: f"{agent_name(settings['agent'])} of {settings['batch_size']}",
)
def test_one_worker_and_two_draw_the_same_samples_and_reach_the_same_weights(settings, options, trouble, tmp_path):
    options |= {"precision": "fp64", "dropout": False, "steps": 10, "eval_every": 5, "eval_rows": 5, **settings}
    options |= {} if settings["agent"] == "mle" else {"reward": f"{trouble}/trouble.py:Length"}
    if settings["agent"] == "mine.py:mine":
        (tmp_path / "mine.py").write_text(LEAVE_ONE_OUT)
        options["agent"] = f"{tmp_path}/mine.py:mine"
    samples = []
    for workers in (1, 2):
        (trouble / "samples.log").write_text("")
        rlnlg.train(**options | {"out": tmp_path / str(workers)}, workers=workers)
        samples.append(sorted((trouble / "samples.log").read_text().splitlines()))
    assert samples[0] == samples[1]
    assert len(samples[0]) > 30 or settings["agent"] == "mle"
    assert_same_run(tmp_path / "1", tmp_path / "2", tolerance=1e-9)


@pytest.mark.slow(but=["ppo-model", "dpo-causal"])
@on_ray
@pytest.mark.parametrize(
    ("agent", "model"),
    [("ppo", "model"), ("nlpo", "causal"), ("dpo", "causal"), ("mrt", "model"), ("best-of-n", "causal")],
)
def test_two_workers_give_the_same_run_and_the_same_reasons(agent, model, options, request, tmp_path):
    def length(output, log_metric):
        log_metric("length", len(output))
        return len(output), "its length"

    options |= {"model": request.getfixturevalue(f"{model}_folder"), "precision": "fp64", "eval_every": 0}
    runs = alone_and_shared(options, tmp_path, agent=agent, reward=length, steps=4, batch_size=3)
    assert_same_run(*runs, tolerance=1e-8)
    assert read_rows(runs[0] / "reasons.jsonl") == read_rows(runs[1] / "reasons.jsonl")


@on_ray
def test_a_run_saved_on_two_workers_resumes_on_one_and_back(options, tmp_path):
    options |= {"precision": "fp64", "agent": "reinforce", "batch_size": 5, "eval_every": 0}
    options["reward"] = lambda outputs: [len(output) for output in outputs]  # a worker has not this module's source
    rlnlg.train(**options | {"out": tmp_path / "whole"}, steps=9)
    for steps, workers in ((3, 2), (6, 1), (9, 2)):
        rlnlg.train(**options, steps=steps, workers=workers)
    assert_same_run(tmp_path / "whole", options["out"], tolerance=1e-9)


@on_ray
def test_a_worker_whose_advantages_are_all_zero_takes_its_part(options, tmp_path):
    def odd_rows_tie(outputs, id):
        return [len(output) * (int(row[4:]) % 2 == 0) for output, row in zip(outputs, id, strict=True)]

    settings = {"precision": "fp64", "order": "file", "kl": 0, "guard": False, "steps": 3}
    assert_same_run(*alone_and_shared(options, tmp_path, reward=odd_rows_tie, **settings), tolerance=1e-9)


@on_ray
@pytest.mark.parametrize("agent", ["mle", "refresh", "rloo"])
def test_an_extractor_trains_alike(agent, options, tmp_path):
    rows = [
        {
            "source": ". ".join(row["source"] for row in toy_rows(6, seed)) + ".",
            "references": [toy_rows(6, seed)[2]["source"]],
        }
        for seed in range(20)
    ]
    settings = {"model": "refresh", "data": rows, "agent": agent, "hidden_size": 8, "dropout": False, "batch_size": 3}
    del options["max_output_tokens"]
    runs = alone_and_shared(options, tmp_path, **settings, steps=3)
    losses = [[row["loss"] for row in read_rows(run / "metrics.jsonl") if "loss" in row] for run in runs]
    assert losses[0] == pytest.approx(losses[1], abs=1e-3)
    assert rlnlg.generate(runs[1], rows, ranking=True, workers=2)[3]["sentences"][0]["text"] in rows[3]["source"]


@on_ray
@pytest.mark.parametrize("count", [5, 1])
def test_evaluation_counts_each_example_once(count, options, trouble, tmp_path, monkeypatch):
    rows, metrics = toy_rows(count), f"rougeL,{trouble}/trouble.py:Length"
    shared = rlnlg.evaluate(options["model"], rows, metrics=metrics, max_output_tokens=9, workers=2)
    assert sorted(line.split()[0] for line in (trouble / "samples.log").read_text().splitlines()) == [
        row["id"] for row in rows
    ]
    outputs = rlnlg.generate(options["model"], rows, workers=2)
    compared = rlnlg.compare([options["model"], "copy"], rows, metrics=metrics, workers=2)
    monkeypatch.setenv("RLNLG_CACHE", str(tmp_path / "empty"))
    assert shared == rlnlg.evaluate(options["model"], rows, metrics=metrics, max_output_tokens=9)
    assert shared["n"] == count
    assert outputs == rlnlg.generate(options["model"], rows)
    assert compared == rlnlg.compare([options["model"], "copy"], rows, metrics=metrics)


@on_ray
def test_workers_open_a_language_model_themselves(options, tmp_path):
    rlnlg.lm(options["data"], out=tmp_path / "toy.arpa")
    settings = {"reward": f"fluency+fluency(lm={tmp_path}/toy.arpa)", "precision": "fp64", "steps": 2}
    assert_same_run(*alone_and_shared(options, tmp_path, **settings), tolerance=1e-9)


def test_a_reward_whose_files_are_only_in_the_driver_scores_the_same_on_workers(pair, trouble):
    reward, rows = load_reward(f"2*{trouble}/trouble.py:Length"), toy_examples(3)
    expected, pickled = reward(["a", "b c", ""], rows).total.tolist(), cloudpickle.dumps(reward)
    shutil.rmtree(trouble)

    def score():
        return os.getpid(), cloudpickle.loads(pickled)(["a", "b c", ""], rows).total.tolist()

    pids, scores = zip(*pair.call(lambda group: group.gather(score)), strict=True)
    assert len({os.getpid(), *pids}) == 3
    assert scores == (expected, expected) == ([0.2, 0.6, 0], [0.2, 0.6, 0])


@on_ray
def test_a_reward_that_cannot_travel_is_refused_with_advice(options):
    lock = threading.Lock()
    with pytest.raises(rlnlg.UserError, match=r"cannot be sent.*as a class"):
        rlnlg.train(**options, reward=lambda outputs: [lock.locked()] * len(outputs), workers=2)


def test_a_closure_annotated_with_an_unimported_name_is_refused_with_advice():
    def task(group: Unimported):  # noqa: F821
        return group.rank

    with pytest.raises(rlnlg.UserError, match=r"cannot be sent.*Unimported.*as a class"):
        Workers(Placement(workers=2)).call(task)


@on_ray
def test_an_error_is_kept_while_the_commands_folder_is_gone(pair, tmp_path, monkeypatch):
    """As it is for a moment in a job, when a second node on the same machine unpacks it anew."""
    (folder := tmp_path / "job").mkdir()
    monkeypatch.chdir(folder)

    def fail():
        os.chdir(tmp_path)
        shutil.rmtree(folder, ignore_errors=True)
        raise rlnlg.UserError("the cause")

    with pytest.raises(rlnlg.UserError, match="the cause"):
        pair.call(lambda group: group.lead(fail))


@pytest.mark.slow
@on_ray
def test_a_relative_out_is_where_the_command_was_run(options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options |= {"out": "runs/a", "data": "data", "control": True, "tune_decoding": True}
    comparison = rlnlg.run(**options, steps=1, workers=2)
    assert (tmp_path / "runs/a/decoding.json").is_file()
    assert comparison["n"] == 8
    assert (tmp_path / "runs/a/rl/last/model.safetensors").is_file()


@on_ray
def test_storage_that_a_worker_cannot_see_fails_before_the_first_step(options, tmp_path, monkeypatch):
    monkeypatch.setattr(Folder, "__getstate__", lambda self: vars(self) | {"root": tmp_path / "another machine"}, False)
    with pytest.raises(rlnlg.UserError, match=r"a worker on .* cannot see"):
        rlnlg.train(**options, workers=2)
    assert not (tmp_path / "another machine").exists()


@pytest.mark.slow
@on_ray
def test_workers_train_and_resume_in_s3(options, s3, tmp_path):
    for steps in (2, 4):
        rlnlg.train(**options | {"out": f"{s3}/shared"}, steps=steps, agent="rloo", workers=2)
    rlnlg.train(**options, steps=4, agent="rloo", eval_every=2, workers=2)
    assert_same_run(options["out"], rlnlg.storage.open_store(f"{s3}/shared").local())


def test_each_worker_gets_a_gpu_where_there_are_gpus_and_a_shortage_is_named():
    nodes = [{"CPU": 4}, {"CPU": 16, "GPU": 4}, {"CPU": 16, "GPU": 2}]
    each = worker_resources(Placement(workers=6), nodes, threads=1)
    assert each == {"GPU": 1, "CPU": 1}
    assert shortage(6, each, nodes, {"CPU": 36, "GPU": 6}) is None
    assert shortage(7, each, nodes, {}) == (
        "the cluster has room for 6, not 7 workers with 1 GPU and 1 CPU each",
        False,
    )
    assert shortage(6, each, nodes, {"CPU": 36, "GPU": 2})[1]
    assert worker_resources(Placement(workers=2), [{"CPU": 9}], threads=None) == {"CPU": 4}
    assert worker_resources(Placement(workers=2, wait_for="gpus"), [{"CPU": 2}], threads=1) == each
