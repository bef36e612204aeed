from unittest.mock import Mock

import pytest

import rlnlg
from rlnlg.cluster.workers import Workers
from rlnlg.config.search import trial_name, trials
from rlnlg.runtime.group import ALONE
from rlnlg.storage import find_checkpoint
from tests.agents.test_constraints import scripted
from tests.tiny import toy_rows


def has_cat(outputs):
    return [float("cat" in output.split()) for output in outputs]


@pytest.fixture
def without_ray(monkeypatch):
    monkeypatch.setattr(Workers, "each", lambda _, tasks: [task(ALONE) for task in tasks])


@pytest.mark.usefixtures("without_ray")
def test_the_test_rows_play_no_part_in_the_choice(options):
    options |= {"agent": "mle", "steps": 20, "grid": {"lr": [0, 0.003]}, "guard": False, "dropout": False}
    first = rlnlg.sweep(**options, validation=options["data"] / "train.jsonl")
    rows = toy_rows(30, seed=4)
    loser = rlnlg.generate(options["out"] / first["sweep"]["settings"][1]["runs"][0], rows)
    rigged = [row | {"references": [output]} for row, output in zip(rows, loser, strict=True)]
    second = rlnlg.sweep(**options, validation=options["data"] / "train.jsonl", test=rigged)
    assert second["sweep"] == first["sweep"]
    assert second["systems"][1]["metrics"]["rouge"]["delta"] > 0


@pytest.mark.usefixtures("without_ray")
def test_a_failed_trial_is_named_and_rewards_that_differ_are_judged_by_one_metric(options, tmp_path):
    (tmp_path / "huge.py").write_text("def score(outputs): return [1e300 * (-1) ** n for n in range(len(outputs))]\n")
    grid = [f"reward=rouge1,bleu,{tmp_path}/huge.py:score"]
    result = rlnlg.sweep(**options, agent="rloo", mle_steps=0, rl_steps=2, reward_spread=0, grid=grid)
    assert result["sweep"]["select"] == "rouge"
    assert [bool(setting["errors"]) for setting in result["sweep"]["settings"]] == [False, False, True]
    assert "is left out: the loss or its gradient is not finite" in result["verdicts"][1]


@pytest.mark.usefixtures("without_ray")
def test_a_sweep_stands_for_the_trial_of_its_report_until_the_next_report(options):
    options |= {"agent": "mle", "steps": 1, "guard": False}
    rlnlg.sweep(**options, grid={"seed": [0]})
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("rlnlg.training.sweep.compare_on_test", Mock(side_effect=KeyboardInterrupt))
        rlnlg.sweep(**options, grid={"seed": [1]})
    assert find_checkpoint(str(options["out"])).manifest["config"]["seed"] == 0
    rlnlg.sweep(**options, grid={"seed": [1]})
    assert find_checkpoint(str(options["out"])).manifest["config"]["seed"] == 1


@pytest.mark.usefixtures("without_ray")
def test_each_setting_is_decoded_in_its_own_way(options):
    result = rlnlg.sweep(**options, agent="mle", steps=1, guard=False, grid=["max-output-tokens=1,10"])
    assert sorted(system["diagnostics"]["words"] > 1 for system in result["systems"][:2]) == [False, True]


@pytest.mark.usefixtures("no_model_loads")
@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({}, "needs --grid"),
        ({"grid": ["lr=0.1,-1"]}, "lr: should be greater"),
        ({"grid": ["rate=1,2"]}, "unknown key rate"),
        ({"grid": ["lr"]}, "give its values"),
        ({"grid": ["lr=1", "lr=2"]}, "swept twice"),
        ({"grid": ["workers=1,2"]}, "cannot be swept"),
        ({"grid": ["seed=0,1"], "eval_every": 0}, "chooses on validation"),
        ({"grid": {"seed": range(2000)}}, "2000 trials"),
        ({"random": ["lr=loguniform(0,1)"]}, "above 0"),
        ({"grid": {"test": [toy_rows(3), toy_rows(4)]}}, "share their test rows"),
    ],
)
def test_a_mistake_in_any_trial_is_refused_before_the_first_starts(space, message, options):
    with pytest.raises(rlnlg.UserError, match=message):
        rlnlg.sweep(**options, **space)
    assert not options["out"].exists()


def test_random_draws_stay_in_range_cross_the_grid_and_extend_earlier_ones():
    space = ["lr=loguniform(1e-5,1e-1)", "kl=uniform(0,2)", "samples=randint(2,5)", "agent=scst,rloo"]
    few, many = trials(["seed=0,1"], space, 3), trials(["seed=0,1"], space, 200)
    assert (len(few), few) == (6, many[:6])
    assert few[0] | {"seed": "1"} == few[1]
    assert all(1e-5 <= one["lr"] <= 0.1 and 0 <= one["kl"] <= 2 for one in many)
    assert 0.4 < sum(one["lr"] < 1e-3 for one in many) / len(many) < 0.6
    assert {(one["samples"], one["agent"]) for one in many} == {
        (n, agent) for n in (2, 3, 4) for agent in ("scst", "rloo")
    }


def test_values_with_commas_and_slashes_give_distinct_safe_names():
    found = trials(['prompt=["a, b: ", "a/ b: ", "A, b: ", "../../x"]', "reward=my.py:J(a=1,b=2),sari"], (), None)
    assert found[0] == {"prompt": "a, b: ", "reward": "my.py:J(a=1,b=2)"}
    names = {trial_name(trial).lower() for trial in found}
    assert len(names) == 8
    assert not set("".join(names)) & set("/\\: ")


@pytest.mark.usefixtures("without_ray")
def test_a_setting_that_only_kept_its_degenerate_start_is_not_chosen(options, monkeypatch, tmp_path):
    results = iter([scripted(5, "repetition"), scripted(1, "empty"), scripted(5, "repetition"), scripted(4)])
    monkeypatch.setattr("rlnlg.training.loop.validate", lambda *_: next(results))
    options = {key: options[key] for key in ("model", "data", "out", "max_output_tokens", "precision")}
    settings = {"reward": has_cat, "keep": "rouge1", "mle_steps": 0, "rl_steps": 1, "eval_every": 1}
    assert rlnlg.sweep(**options, **settings, grid={"rl_lr": [0.5, 0.001]})["sweep"]["chosen"] == "rl_lr=0.001"
    rlnlg.export(options["out"], out=tmp_path / "export")
    assert ", from model," in (tmp_path / "export/README.md").read_text()
