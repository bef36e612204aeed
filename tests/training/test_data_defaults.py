"""The defaults that follow from the data and from the reward."""

import pytest

import rlnlg
from rlnlg.config import read_layers
from rlnlg.rewards import load_reward
from rlnlg.training.preparation import prepare
from tests.tiny import read_rows, toy_rows

ENGLISH = [
    {
        "source": f"The committee, which met on day {number}, has approved all of the plans for the new bridge.",
        "references": [f"The committee met on day {number}. It approved the plans for the new bridge."],
    }
    for number in range(20)
]
TRIPLES = [
    {"source": f"Bridge {n} | city | Oslo", "references": [f"Bridge {n} is in the city of Oslo."]} for n in range(20)
]
GERMAN = [
    {"source": f"Der Ausschuss hat am Tag {n} die Pläne genehmigt.", "references": ["Der Ausschuss stimmte zu."]}
    for n in range(20)
]


def stages(rows, names=("mle", "rl"), **options):
    return prepare(read_layers([], {"data": rows, "validation": rows[:4], "test": rows[4:8], **options}), names)


def rows_of(count, source_words, reference_words):
    return [{"source": f"{n} " * source_words, "references": ["word " * reference_words]} for n in range(count)]


def brevity(outputs):
    return [-len(output) for output in outputs]


def verbosity(outputs):
    return [len(output) for output in outputs]


@pytest.mark.parametrize(
    ("rows", "mle_steps", "rl_steps"),
    [
        ((50, 10, 10), 100, 175),  # the least
        ((4000, 10, 10), 1000, 250),  # 8 passes at 32 rows a step, and half a pass at 8
        ((4000, 250, 16), 225, 200),  # 2,000,000 words at 250 + 16 a row, and 600,000 at 250 + 8 * 16
        ((4000, 1000, 16), 150, 175),  # a source counts for at most 384 words
    ],
)
def test_the_budget_follows_the_size_and_the_lengths_of_the_data(rows, mle_steps, rl_steps):
    mle, rl = stages(rows_of(*rows))
    assert (mle.config.steps, rl.config.steps) == (mle_steps, rl_steps)
    assert mle.config.patience > 0 == rl.config.patience


def test_given_steps_are_all_trained_and_leave_the_schedule_alone():
    usual, _ = stages(rows := rows_of(4000, 10, 10))
    mle, rl = stages(rows, mle_steps=7)
    assert (mle.config.steps, mle.config.patience, rl.config.steps) == (7, 0, 250)
    assert (mle.config.decay_steps, mle.config.eval_every) == (usual.config.decay_steps, usual.config.eval_every)


@pytest.mark.parametrize(
    ("options", "select"),
    [
        ({}, "rouge"),
        ({"metrics": "chrf,rouge"}, "chrf"),
        ({"reward": "rouge + 0.1*chrf"}, "reward"),
        ({"select": "reward"}, "reward"),
        ({"metrics": "length_ratio"}, "reward"),
    ],
)
def test_rl_is_selected_by_the_primary_metric_unless_it_was_given_another_aim(options, select):
    [rl] = stages(toy_rows(20), ["rl"], **options)
    assert rl.select == select


@pytest.mark.parametrize(
    ("rows", "options", "kept"),
    [
        (ENGLISH, {"task": "simplify"}, ["meaning", "grammar"]),
        (ENGLISH, {"task": "summarize", "reward": brevity}, ["meaning", "grammar"]),
        (TRIPLES, {"task": "data-to-text"}, ["meaning", "grammar"]),
        (ENGLISH, {"task": "simplify", "reward": ["sari", verbosity]}, ["meaning", "grammar"]),
        (ENGLISH, {"task": "simplify", "reward": ["sari", brevity]}, ["faithfulness", "grammar"]),
        (ENGLISH, {"task": "simplify", "reward": brevity, "keep": "meaning"}, ["meaning"]),
        (ENGLISH, {"task": "simplify", "keep": "none"}, []),
        (ENGLISH, {"task": "text-to-text"}, []),
        (ENGLISH, {"task": "extract"}, []),
        (GERMAN, {"task": "simplify"}, []),
        (GERMAN, {"task": "summarize", "language": "de"}, []),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) and "reward" not in value else "",
)
def test_a_task_keeps_its_judges_where_they_can_read_the_data(rows, options, kept):
    mle, rl = stages(rows, **options)
    assert [constraint.name for constraint in rl.constraints] == kept
    assert rl.config.keep == (",".join(kept) or "none")
    assert not mle.constraints


@pytest.mark.parametrize(
    ("options", "paid"),
    [
        ({}, "bleu + 0.5*meaning"),
        ({"keep": "meaning>=50"}, "bleu + 0.5*meaning"),
        ({"keep": "none"}, "bleu + entity_coverage"),
        ({"language": "de"}, "0.5*bleu + 0.5*chrf"),
        ({"reward": "bleu + entity_coverage"}, "bleu + entity_coverage"),
    ],
    ids=str,
)
def test_a_records_text_is_paid_for_its_meaning_where_that_judge_is_kept(options, paid, capsys):
    mle, rl = stages(TRIPLES, task="data-to-text", **options)
    assert (rl.config.reward, rl.select, mle.reward) == (paid, "reward" if "meaning" in paid else "bleu", None)
    assert rl.reward.fingerprint == load_reward(paid, rl.config.generation).fingerprint
    is_fallback = "meaning" not in paid and not options.keys() & {"reward", "language"}
    assert capsys.readouterr().err.count(f"its reward is {paid}") == is_fallback


def test_a_judge_that_was_asked_for_is_never_dropped():
    with pytest.raises(rlnlg.UserError, match="English-only"):
        stages(GERMAN, task="simplify", keep="meaning")


def test_mle_stops_once_validation_has_stalled_and_goes_on_with_more_patience(options, capsys):
    def trained(**changes):
        rlnlg.train(**options | {"lr": 0, "eval_every": 2, "guard": False} | changes)
        return read_rows(options["out"] / "metrics.jsonl")[-1]["step"]

    assert trained() == trained() == 6
    assert "raise --patience to go on" in capsys.readouterr().err
    assert trained(patience=4) == 8
    assert trained(steps=11) == 11


def test_a_new_best_renews_the_patience(options, tmp_path):
    (tmp_path / "scores.py").write_text(
        "VALUES = iter([1, 0, 2, 0, 0, 9])\n\ndef score(outputs):\n    return [next(VALUES)] * len(outputs)\n"
    )
    result = rlnlg.train(**options, select=f"{tmp_path}/scores.py:score", eval_every=1, patience=2, guard=False)
    assert (result["step"], result["best_step"]) == (4, 2)


def test_a_decoder_only_models_rate_follows_its_width_unless_one_is_given(tmp_path):
    (tmp_path / "config.json").write_text('{"n_embd": 1000}')

    def rates(**options):
        return [stage.config.lr for stage in stages(ENGLISH, model=str(tmp_path), **options)]

    assert rates() == [1e-4, 1.5e-5]
    assert rates(rl_lora=8, mle_lr=0.5) == [0.5, 1.5e-4]


def test_a_gpu_gets_larger_batches_more_of_them_and_micro_batches_that_fit_it():
    rows = rows_of(4000, 10, 10)
    mle, rl = (stage.config for stage in stages(rows, sized_for="gpu"))
    assert (mle.batch_size, mle.steps, rl.batch_size, rl.steps, rl.batch_tokens) == (64, 500, 32, 500, 0)
    _, rl = (stage.config for stage in stages(rows, sized_for="gpu", batch_size=16, batch_tokens=99))
    assert (rl.batch_size, rl.steps, rl.batch_tokens) == (16, 1000, 99)


@pytest.mark.parametrize(("first", "batch_size"), [("gpu", 64), ("cpu", 32)])
def test_a_run_keeps_its_sizes_when_it_resumes_on_another_device(first, batch_size, options, monkeypatch):
    del options["batch_size"]
    for steps, device in enumerate((first, "cpu" if first == "gpu" else "gpu"), 1):
        found = lambda experiment, device=device: experiment.with_settings(sized_for=device)  # noqa: E731
        monkeypatch.setattr("rlnlg.training.data_defaults._with_device", found)
        assert rlnlg.train(**options, steps=steps, eval_every=0)["step"] == steps
    assert f"batch_size: {batch_size}\n" in (options["out"] / "config.yaml").read_text()
