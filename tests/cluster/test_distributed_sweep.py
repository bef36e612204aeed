"""A sweep on Ray Tune. This file sorts first of those that share a cluster, so they reuse the one that it starts."""

import json

import pytest

import rlnlg
from tests.cluster.test_sweep import has_cat
from tests.tiny import assert_same_run, read_rows

pytestmark = [pytest.mark.xdist_group("pair"), pytest.mark.usefixtures("on_the_pair")]


@pytest.mark.slow
def test_a_sweep_on_tune_shares_mle_stages_averages_seeds_and_chooses_on_validation(options, tmp_path, request, pair):
    pair.__exit__()  # any workers from an earlier test would hold the CPUs that the trials need
    options |= {"reward": has_cat, "mle_steps": 2, "rl_steps": 20, "samples": 8, "guard": False}
    out, grid = options["out"], {"rl_lr": [0, 0.01], "seed": [0, 1]}
    result = rlnlg.sweep(**options, grid=grid, workers=2)
    assert sorted(path.name for path in (out / "mle").iterdir()) == ["seed=0", "seed=1"]
    assert [system["name"] for system in result["systems"]] == ["mle", "rl_lr=0.01", "rl_lr=0", "copy"]
    assert len(result["systems"][1]["metrics"]["has_cat"]["seeds"]) == 2
    chosen = result["sweep"]["settings"][0]
    logged = [
        max(row.get("validation/reward", 0) for row in read_rows(out / run / "metrics.jsonl")) for run in chosen["runs"]
    ]
    assert (result["sweep"]["chosen"], chosen["validation"]) == ("rl_lr=0.01", sum(logged) / 2)
    assert result["sweep"] == json.loads((out / "sweep.json").read_text())
    assert rlnlg.generate(out, options["data"]) == rlnlg.generate(out / result["sweep"]["best"], options["data"])

    rlnlg.run(**options | {"out": tmp_path / "alone"}, rl_lr=0.01, seed=1)
    assert_same_run(tmp_path / "alone/rl", out / "rl/rl_lr=0.01,seed=1")
    request.getfixturevalue("no_model_loads")
    assert rlnlg.sweep(**options, grid=grid, workers=9999) == result
