import json
import random

import pytest
from safetensors.torch import load_file

import rlnlg
from rlnlg.cli import main
from tests.articles import MARK, article, articles, tiny_encoder
from tests.tiny import read_rows, write_rows

SIZES = {"task": "extract", "sentences": 1, "hidden_size": 16, "batch_size": 8, "warmup": 1, "precision": "fp32"}
ROWS = {"data": articles(96), "validation": articles(16, seed=1), "test": articles(16, seed=2)}


def marked(outputs):
    return [float(MARK in output) for output in outputs]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return tiny_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out, sizes = tmp_path_factory.mktemp("extractor"), {"surface_features": False, "lr": 0.01, "eval_every": 0}
    rlnlg.train(**SIZES, **ROWS, **sizes, model="refresh", steps=80, out=out)
    return out / "last"


@pytest.mark.slow(but=["'rloo'"])
@pytest.mark.parametrize(
    "settings",
    [
        {"agent": "mle", "feed_labels": True},
        {"agent": "refresh", "candidates": 1, "kl": 0.01, "entropy": 0.01, "mle_weight": 0.1},
        {"agent": "reinforce", "baseline": "learned"},
        {"agent": "scst", "guard": True},
        {"agent": "rloo", "entropy": 0.01, "mle_weight": 0.1},
        {"agent": "grpo", "pretrained": True},
        {"agent": "mle", "pretrained": True, "tune_encoder": True},
    ],
    ids=str,
)
def test_every_agent_learns_to_find_the_marked_sentence(settings, encoder, tmp_path):
    settings = {**settings, "surface_features": False, "lr": 0.01, "steps": 60, "eval_every": 60}
    settings |= {} if settings["agent"] == "mle" else {"reward": marked}
    rlnlg.train(
        **SIZES, **ROWS, model=encoder if settings.pop("pretrained", 0) else "refresh", **settings, out=tmp_path
    )
    assert sum(marked(rlnlg.generate(tmp_path / "last", articles(40, seed=3)))) >= 32  # 7 by chance


def test_a_run_is_compared_with_lead_3_and_the_oracle(encoder, tmp_path):
    comparison = rlnlg.run(**SIZES, **ROWS, model=encoder, steps=2, out=tmp_path)
    assert [system["name"] for system in comparison["systems"]] == ["mle", "rl", "control", "lead-3", "oracle"]
    del comparison["systems"][2]
    assert comparison["systems"][3]["metrics"]["rouge"]["score"] == 100
    again = rlnlg.compare([tmp_path / "mle", tmp_path], ROWS["test"])
    assert [one["metrics"] for one in again["systems"]] == [one["metrics"] for one in comparison["systems"]]
    logged = [row["output"] for row in read_rows(tmp_path / "rl/best/outputs.jsonl")]
    assert rlnlg.load(tmp_path)([row["source"] for row in ROWS["validation"]]) == logged


@pytest.mark.parametrize("agent", ["mle", "refresh", "rloo"])
@pytest.mark.parametrize("kind", ["refresh", "frozen", "tuned"])
def test_resuming_is_exact(agent, kind, encoder, tmp_path):
    model = {"model": "refresh" if kind == "refresh" else encoder, "tune_encoder": kind == "tuned"}
    for name, stops in {"whole": [4], "parts": [2, 4]}.items():
        for steps in stops:
            rlnlg.train(**SIZES, **ROWS, **model, agent=agent, steps=steps, eval_every=0, out=tmp_path / name)
    for file in (tmp_path / "whole/last").rglob("model.safetensors"):
        resumed = load_file(tmp_path / "parts" / file.relative_to(tmp_path / "whole"))
        assert all(value.equal(resumed[name]) for name, value in load_file(file).items())
    if kind != "refresh":
        before, after = (load_file(f / "model.safetensors") for f in (encoder, tmp_path / "parts/last/encoder"))
        assert all(value.equal(before[name]) for name, value in after.items()) == (kind == "frozen")


@pytest.mark.slow
def test_sentence_1500_of_2000_can_be_chosen(trained):
    row = article(random.Random(0), 2000, 1499)
    [found] = rlnlg.generate(trained, [row], ranking=True)
    assert found["output"] == row["references"][0] == rlnlg.generate("oracle", [row])[0]
    assert len(found["sentences"]) == 2000
    assert found["sentences"][1499]["rank"] == 1


@pytest.mark.parametrize(
    "sentences",
    [["Only one"], ["It rained.", "No final stop"], ["Dr. Lee paid $3.50 in the U.S. shop.", "It rose 2.5%."], ["?"]],
    ids=str,
)
def test_a_short_document_is_given_whole(trained, sentences):
    assert rlnlg.load(trained, sentences=3)(" ".join(sentences)) == "\n".join(sentences)


def test_the_command_gives_ranks_and_scores_and_keeps_a_word_budget(trained, tmp_path, capsys):
    data = write_rows(tmp_path / "rows.jsonl", ROWS["test"])
    assert main(["generate", str(trained), "--data", str(data), "--ranking", "--sentences", "9", "--words", "12"]) == 0
    rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert len(rows) == 16
    for row in rows:
        ranked = sorted(row["sentences"], key=lambda sentence: sentence["rank"])
        assert [one["score"] for one in ranked] == sorted((one["score"] for one in ranked), reverse=True)
        assert row["output"].split("\n") == [one["text"] for one in row["sentences"] if one["chosen"]]
        assert ranked[0]["chosen"]
        assert len(row["output"].split("\n")) == 2  # of five words each


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "simplify", "agent": "refresh"}, "agent: refresh needs --task extract"),
        ({"task": "summarize", "words": 50}, "words: only --task extract"),
        ({"task": "extract", "lora": 4}, "lora: an extractor"),
        ({"task": "extract", "word_vectors": "v.txt"}, "word_vectors: .*or refresh"),
        ({"task": "extract", "mle_steps": 0}, "must be a trained extractor"),
    ],
)
def test_options_that_do_not_fit_are_refused(settings, message, tmp_path):
    with pytest.raises(rlnlg.UserError, match=message):
        rlnlg.run(**ROWS, **settings, out=tmp_path)


def test_word_vectors_start_the_convolution(tmp_path):
    word = ROWS["data"][0]["source"].split()[1].lower()
    (tmp_path / "vectors.txt").write_text(word + " 1 -1" * 100)
    settings = {"model": "refresh", "word_vectors": tmp_path / "vectors.txt", "steps": 0, "eval_every": 0}
    rlnlg.train(**SIZES, **ROWS, **settings, out=tmp_path / "run")
    row = json.loads((tmp_path / "run/last/vocabulary.json").read_text()).index(word) + 2
    vector = load_file(tmp_path / "run/last/model.safetensors")["encoder.embedding.weight"][row]
    assert (vector / vector[0]).tolist() == [1, -1] * 100


def test_the_wrong_kind_of_model_is_refused(model_folder, encoder, trained, tmp_path):
    with pytest.raises(rlnlg.UserError, match="not a sentence encoder"):
        rlnlg.train(**ROWS, task="extract", model=model_folder, out=tmp_path)
    with pytest.raises(rlnlg.UserError, match="its task is extract"):
        rlnlg.train(**ROWS, task="summarize", model=trained, out=tmp_path)
    with pytest.raises(rlnlg.UserError, match="not a trained extractor"):
        rlnlg.generate(encoder, ROWS["test"], task="extract")


@pytest.mark.parametrize(
    ("settings", "rate"),
    [({}, 8e-4), ({"agent": "refresh"}, 2e-4), ({"agent": "refresh", "lr": 0.1}, 0.1)],
)
def test_rl_has_a_lower_rate_for_refresh(settings, rate, encoder, tmp_path):
    settings = {"agent": "rloo", "steps": 1, "eval_every": 0, **settings}
    rlnlg.train(**SIZES, **settings, data=articles(8), model=encoder, out=tmp_path)
    assert read_rows(tmp_path / "metrics.jsonl")[0]["lr"] == pytest.approx(rate, rel=1e-4)


def test_a_tuned_encoder_moves_by_a_small_share_of_the_rankers_step(encoder, tmp_path):
    settings = {"data": articles(8), "model": encoder, "tune_encoder": True, "steps": 1, "eval_every": 0}
    for rate in (0, 0.01):
        rlnlg.train(**SIZES, **settings, lr=rate, out=tmp_path / str(rate))

    def largest_move(file):  # Adam's first step is its rate
        before, after = (load_file(tmp_path / run / "last" / file) for run in ("0", "0.01"))
        return max((after[name] - before[name]).abs().max().item() for name in before)

    assert largest_move("model.safetensors") == pytest.approx(0.01, rel=0.01)
    assert largest_move("encoder/model.safetensors") == pytest.approx(0.0003, rel=0.01)
