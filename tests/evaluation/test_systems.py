"""How models are decoded among other systems, and what they leave unread."""

import pytest

import rlnlg
from rlnlg.data.readers import read_examples
from rlnlg.evaluation import output_cache, systems
from rlnlg.evaluation.systems import System, collect_outputs, shared_settings
from tests.families import write_family
from tests.tiny import read_rows, toy_rows

ROWS = toy_rows(12)


@pytest.fixture
def run_with(options, tmp_path):
    def train(name, **settings):
        rlnlg.train(**options | {"out": tmp_path / name, **settings}, steps=0, eval_every=0)
        return str(tmp_path / name)

    return train


@pytest.fixture
def decodings(monkeypatch):
    """Grows by one whenever a model is decoded and not read from the cache."""
    calls, decode = [], systems.decode
    monkeypatch.setattr(systems, "decode", lambda *arguments: calls.append(1) or decode(*arguments))
    return calls


def scores(order):
    found = rlnlg.compare(order, ROWS)["systems"]
    return {one["name"]: [(name, metric["score"]) for name, metric in one["metrics"].items()] for one in found}


@pytest.mark.parametrize(
    "other",
    [{"max_source_tokens": 2}, {"max_output_tokens": 1, "beams": 2}, {"task": "simplify"}, {"metrics": "chrf"}],
    ids=str,
)
def test_the_order_of_systems_changes_no_score(other, run_with, model_folder, no_default_judges):
    first, second, untrained = run_with("a"), run_with("b", **other), str(model_folder)
    forwards = scores([first, second, untrained])
    assert forwards == scores([second, untrained, first])
    for run in (first, second):
        name, score = forwards[run][0]
        assert score == rlnlg.evaluate(run, ROWS, metrics=name)["metrics"][name]["score"]


def test_unlike_decoding_is_said_with_the_option_that_ends_it(run_with, capsys):
    runs = [run_with("a"), run_with("b", beams=2)]
    rlnlg.compare(runs, ROWS)
    assert "each model has its own beams (1, 2); --beams sets one for all" in capsys.readouterr().err
    rlnlg.compare(runs, ROWS, beams=2)
    assert "has its own" not in capsys.readouterr().err


@pytest.mark.parametrize(("key", "values"), [("language", ("de", "fr")), ("task", ("simplify", "summarize"))])
@pytest.mark.usefixtures("no_default_judges")
def test_runs_that_would_be_scored_differently_need_the_option(key, values, run_with):
    runs = [run_with(value, **{key: value}) for value in values]
    with pytest.raises(rlnlg.UserError, match=f"give --{key}"):
        rlnlg.compare(runs, ROWS)
    assert [one["name"] for one in rlnlg.compare(runs, ROWS, **{key: values[0]})["systems"]][:2] == runs


def test_a_run_keeps_its_language_under_another_task(run_with):
    assert shared_settings([System(run_with("a", language="de"))], {"task": "simplify"}).language == "de"


def test_cut_sources_and_lost_characters_are_kept_and_said_cached_or_not(tmp_path, capsys, decodings):
    system, examples = (
        System(write_family(tmp_path, "t5"), "t5"),
        read_examples(["Łódź", "中文 字", "cat " * 20, "cat"]),
    )
    for _ in range(2):
        [outputs] = collect_outputs([system], examples, {"max_source_tokens": 12, "max_output_tokens": 2}, "rows")
        assert [output.lost_characters for output in outputs] == [3, 3, 0, 0]
        assert [output.source_cut for output in outputs] == [False, False, True, False]
        said = capsys.readouterr().err
        assert "t5: 1 of 4 sources are cut" in said
        assert "t5: 6 characters in 2 of 4 sources are lost" in said
    assert len(decodings) == 1


def test_generate_writes_what_was_not_read_beside_each_output(tmp_path):
    out, sources = tmp_path / "outputs.jsonl", ["Łódź", "cat " * 20, "cat"]
    rlnlg.generate(write_family(tmp_path, "t5"), sources, out=out, max_source_tokens=12, max_output_tokens=2)
    extras = [{key: row[key] for key in row.keys() - {"id", "output"}} for row in read_rows(out)]
    assert extras == [{"lost_characters": 3}, {"source_cut": True}, {}]


def test_released_flan_t5_counts_what_it_cannot_read():
    policy = rlnlg.load("google/flan-t5-small").policy
    examples = read_examples(["Łódź", "你好，世界", "café <unk>"])
    assert list(map(policy.lost_characters, examples)) == [2, 4, 0]


@pytest.mark.parametrize(
    ("model", "writes_unknown", "lost"), [("seq2seq", True, 5), ("seq2seq", False, 0), ("pointer-generator", True, 0)]
)
def test_a_word_model_loses_the_unknown_words_that_it_cannot_copy(model, writes_unknown, lost, run_with):
    run = run_with("a", model=model, writes_unknown=writes_unknown, hidden_size=8, embedding_size=8)
    [[output]] = collect_outputs([System(run)], read_examples(["the zebra"]), {}, "rows")
    assert output.lost_characters == lost


def test_cached_outputs_are_not_used_under_other_languages_or_other_code(tmp_path, decodings, monkeypatch):
    folder = write_family(tmp_path, "m2m100")
    for source, target in ("en", "de"), ("en", "fr"), ("de", "fr"), ("en", "de"):
        rlnlg.generate(folder, ROWS, source_language=source, language=target, max_output_tokens=2)
    assert len(decodings) == 3

    code = tmp_path / "rlnlg/evaluation/output_cache.py"
    code.parent.mkdir(parents=True)
    monkeypatch.setattr(output_cache, "__file__", str(code))
    monkeypatch.setattr(output_cache, "_code_identity", output_cache._code_identity.__wrapped__)
    for text in ("one version", "another"):
        code.write_text(text)
        rlnlg.generate(folder, ROWS, source_language="en", language="de", max_output_tokens=2)
    assert len(decodings) == 5
