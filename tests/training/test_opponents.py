"""What a run sets RL against by default: the control, the starting model, and each one's best decoding."""

import json
import math

import pytest

import rlnlg
from rlnlg.agents.mle import reference_loss
from rlnlg.storage.store import DECODING
from tests.tiny import generate_alone, load_alone, read_rows, toy_rows


@pytest.fixture
def options(options):
    """With the control and the choice of decoding left at their defaults."""
    usual = {key: value for key, value in options.items() if key not in ("control", "tune_decoding")}
    return usual | {"steps": 2, "guard": False, "samples": 2}


def names(comparison):
    return [system["name"] for system in comparison["systems"]]


def test_the_first_sentence_sets_rl_against_the_strongest_opponent(options):
    comparison = rlnlg.run(**options | {"lr": 0.05, "eval_every": 0, "mle_steps": 6, "test": toy_rows(40, 7)})
    mle, rl, control, start, _ = comparison["systems"]
    assert names(comparison) == ["mle", "rl", "control", "start", "copy"]
    assert start["metrics"]["rouge"]["score"] > max(one["metrics"]["rouge"]["score"] for one in (mle, control))
    assert (rl["opponent"], rl["verdict"]) == ("start", "worse")
    assert comparison["verdicts"][0].startswith("rl is worse than start, the strongest of mle, control and start")


def test_each_system_is_decoded_as_it_does_best_on_validation_here_and_in_transformers(options, request):
    options |= {"validation": toy_rows(40, 5), "test": toy_rows(40, 6)}
    out, comparison = options["out"], rlnlg.run(**options)
    choices = json.loads((out / DECODING).read_text())
    assert choices.keys() == {"mle", "rl", "control", "start"}
    for choice in choices.values():
        best = max(choice["tried"], key=lambda trial: trial["rouge"])
        assert choice["chosen"] == {key: best[key] for key in best.keys() & {"beams", "length_penalty"}}
    # Rounding decides which of these toy models gain from beams.
    name = next(name for name in ("rl", "mle", "control") if choices[name]["chosen"].get("beams") == 4)
    chosen, model = choices[name]["chosen"], out if name == "rl" else out / name

    sources = [row["source"] for row in options["test"]]
    reported = [row["output"] for row in read_rows(out / f"outputs/{name}.jsonl")]
    assert reported == rlnlg.generate(model, sources, **chosen) != rlnlg.generate(model, sources, beams=1)
    assert reported == rlnlg.generate(model, sources) == rlnlg.load(model)(sources)
    assert reported == generate_alone(*load_alone(out / name / "best"), sources)
    request.getfixturevalue("no_model_loads")
    assert rlnlg.run(**options) == comparison


def test_a_start_that_no_decoding_could_save_is_not_searched(options):
    rows = [{"source": row["source"], "references": ["cat"]} for row in toy_rows(24)]
    rlnlg.run(**options | {"data": rows, "validation": rows[:8], "lr": 0.01, "mle_steps": 12, "rl_steps": 1})
    choices = json.loads((options["out"] / DECODING).read_text())
    assert choices["mle"]["tried"][0]["rouge"] > 2 * choices["start"]["tried"][0]["rouge"]
    assert [len(choices[name]["tried"]) for name in ("mle", "rl", "control", "start")] == [3, 3, 3, 1]


def test_decoding_that_was_given_is_not_chosen_again(options):
    rlnlg.run(**options, beams=1, control=False)
    assert not (options["out"] / DECODING).exists()
    with pytest.raises(rlnlg.UserError, match="tune_decoding: it chooses what --beams"):
        rlnlg.run(**options, beams=2, tune_decoding=True)


def test_a_run_leaves_the_users_own_checkpoint_as_it_was(options, tmp_path, monkeypatch):
    monkeypatch.setattr("rlnlg.training.decoding_search.search", lambda *_: ({"beams": 4, "length_penalty": 1}, []))
    own = tmp_path / "own"
    rlnlg.train(**{key: options[key] for key in options.keys() - {"samples", "out"}}, out=own)
    before = {path: path.read_bytes() for path in (own / "best").iterdir()}
    comparison = rlnlg.run(**options | {"model": own, "mle_steps": 0})
    assert names(comparison) == ["mle", "rl", "control", "copy"]
    assert json.loads((options["out"] / DECODING).read_text())["mle"]["chosen"] == {"beams": 4, "length_penalty": 1}
    assert {path: path.read_bytes() for path in (own / "best").iterdir()} == before


def test_data_without_references_has_no_control(options):
    def brevity(outputs):
        return [-len(output) for output in outputs]

    rows = [{"source": row["source"]} for row in toy_rows(30)]
    comparison = rlnlg.run(**options | {"data": rows, "mle_steps": 0, "reward": brevity})
    assert names(comparison) == ["mle", "rl", "copy"]


@pytest.mark.parametrize("key", ["control", "tune_decoding"])
def test_only_a_run_takes_a_runs_keys(key, options):
    with pytest.raises(rlnlg.UserError, match=f"{key}: only `rlnlg run` uses it"):
        rlnlg.train(**options, agent="rloo", **{key: True})


def test_the_control_goes_on_to_the_next_references_and_anneals_within_its_time(options, monkeypatch):
    def recorded(policy, encoding, batch):
        taught.append(batch.references)
        return reference_loss(policy, encoding, batch)

    taught = []
    monkeypatch.setattr("rlnlg.agents.mle.reference_loss", recorded)
    rows = [{"source": row["source"], "references": ["cat", "dog", "red"]} for row in toy_rows(4)]
    schedule = {"schedule": "cosine", "decay_steps": 10**6, "eval_every": 0, "order": "file", "tune_decoding": False}
    rlnlg.run(**options | schedule | {"data": rows, "validation": rows, "test": toy_rows(4, 3)})
    assert [references[0] for references in taught[:3]] == ["cat", "dog", "red"]

    def stage(name):
        return json.loads((options["out"] / name / "last/rlnlg.json").read_text())

    mle, rl = (stage(name)["history"][-1]["seconds"] for name in ("mle", "rl"))
    assert stage("control")["config"]["decay_steps"] == math.ceil(rl / mle * 2)


def test_a_control_that_a_callback_ended_goes_on_when_rl_does(options):
    options |= {"mle_steps": 0, "tune_decoding": False, "eval_every": 0}
    rlnlg.run(**options, rl_steps=2, callbacks=[lambda row: row["step"] >= 1])
    rlnlg.run(**options, rl_steps=8, callbacks=[lambda _: False])
    rl, control = (
        sum(row["seconds"] for row in read_rows(options["out"] / name / "metrics.jsonl")) for name in ("rl", "control")
    )
    assert control >= rl
