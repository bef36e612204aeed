"""The optimiser's momentum, and the running average of the weights that validation sees."""

import pytest
import torch
from safetensors.torch import load_file

import rlnlg
from tests.tiny import assert_same_run


def weights(checkpoint):
    return load_file(checkpoint / "model.safetensors")


@pytest.fixture
def options(options, tmp_path):
    """Each validation scores higher than the one before, so `best` is always the latest."""
    (tmp_path / "clock.py").write_text("import time\nrising = lambda outputs: [time.monotonic()] * len(outputs)\n")
    return options | {"metrics": f"{tmp_path}/clock.py:rising", "guard": False, "eval_every": 2, "precision": "fp64"}


@pytest.mark.parametrize("lora", [0, 2])
def test_best_is_the_weighted_mean_of_the_steps_and_training_is_unchanged(options, lora, tmp_path):
    plain, steps = options | {"out": tmp_path / "plain", "lora": lora}, []
    for step in range(1, 5):
        rlnlg.train(**plain, steps=step)
        steps.append(weights(plain["out"] / "last"))
    result = rlnlg.train(**options, lora=lora, steps=4, average=True)
    assert result["best_step"] == 4
    torch.testing.assert_close(weights(options["out"] / "last"), steps[-1], atol=0, rtol=0)

    best = weights(options["out"] / "best")
    assert any(not torch.equal(best[name], steps[-1][name]) for name in best)
    if not lora:  # the adapters' two factors are averaged, and not their product
        shares = [step * (step + 1) / 40 for step in range(1, 5)]
        mean = {name: sum(share * one[name] for share, one in zip(shares, steps, strict=True)) for name in best}
        torch.testing.assert_close(best, mean)


def test_validation_scores_the_average_and_it_resumes_exactly(options, tmp_path):
    options |= {"metrics": "rouge1", "select": "rouge1", "average": True, "momentum": 0.3, "lr": 0.01}
    result = rlnlg.train(**options | {"out": tmp_path / "whole"}, steps=12)
    for steps in (4, 12):
        rlnlg.train(**options, steps=steps)
    assert_same_run(tmp_path / "whole", options["out"])
    torch.testing.assert_close(weights(tmp_path / "whole/best"), weights(options["out"] / "best"), atol=0, rtol=0)
    scored = rlnlg.evaluate(options["out"], options["data"] / "validation.jsonl", metrics="rouge1")
    assert result["best_step"] > 0
    assert scored["metrics"]["rouge1"]["score"] == pytest.approx(result["validation"]["rouge1"])


def test_momentum_is_the_share_of_the_first_moment_that_a_step_keeps(options, tmp_path):
    def first_moments(momentum):
        out = tmp_path / str(momentum)
        rlnlg.train(**options | {"out": out, "eval_every": 0}, steps=1, momentum=momentum)
        state = load_file(out / "last/optimiser.safetensors")
        return torch.cat([value.flatten() for name, value in state.items() if name.endswith("/exp_avg")])

    gradient = first_moments(0)
    assert gradient.any()
    torch.testing.assert_close(first_moments(0.75), gradient / 4)


def test_an_average_that_was_not_kept_up_is_dropped(options):
    rlnlg.train(**options, steps=2, average=True)
    rlnlg.train(**options | {"eval_every": 0}, steps=3)
    assert rlnlg.train(**options, steps=4)["best_step"] == 4
    torch.testing.assert_close(weights(options["out"] / "best"), weights(options["out"] / "last"), atol=0, rtol=0)


def test_pruning_keeps_only_the_average(options):
    rlnlg.run(**options | {"prune": True}, steps=2, average=True, reward="rouge1", samples=2)
    assert [path.parent.name for path in (options["out"] / "mle").glob("*/model.safetensors")] == ["best"]
