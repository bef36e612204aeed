"""Workers that divide the weights between them train as one process does."""

import json

import pytest
import torch
from safetensors.torch import load_file

import rlnlg
from rlnlg.storage import Folder
from rlnlg.training.preparation import prepare
from tests.tiny import assert_same_run, read_rows

pytestmark = [pytest.mark.xdist_group("pair"), pytest.mark.usefixtures("on_the_pair")]
SHARDED = {"workers": 2, "shard": True}


@pytest.fixture
def options(options, pair):
    """With units and files so small that a tiny model has many of each."""

    def shrink(_):
        from rlnlg.models import shards
        from rlnlg.training import sharding

        shards.UNIT_BYTES, sharding.FILE_BYTES = 40_000, 200_000

    pair.call(shrink)
    return options | {"precision": "fp64", "dropout": False, "steps": 3, "eval_every": 0}


@pytest.mark.slow(but=["model-mle", "causal-rloo"])
@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("model", {"agent": "mle", "batch_size": 5, "batch_tokens": 30, "weight_decay": 0.1, "clip": 0.1}),
        ("causal", {"agent": "rloo", "batch_size": 3, "batch_tokens": 100, "kl": 0.1}),
        ("model", {"agent": "ppo", "batch_size": 1, "epochs": 2, "activation_checkpointing": True}),
        ("causal", {"agent": "dpo", "batch_size": 3, "lora": 1, "fast": False}),
    ],
    ids=lambda value: value if isinstance(value, str) else value["agent"],
)
def test_a_sharded_run_equals_one_process_on_uneven_shares(model, settings, options, request, tmp_path):
    options |= {"model": request.getfixturevalue(f"{model}_folder"), **settings}
    rlnlg.train(**options | {"out": tmp_path / "alone"})
    rlnlg.train(**options, **SHARDED)
    assert_same_run(tmp_path / "alone", options["out"], tolerance=1e-8)


def test_a_sharded_run_resumes_unsharded_and_back_with_its_constraints(options, tmp_path):
    options |= {"agent": "rloo", "batch_size": 3, "keep": "rouge1", "eval_every": 2, "eval_rows": 3, "average": True}
    rlnlg.train(**options | {"out": tmp_path / "whole", "steps": 6})
    for steps, placement in ((2, SHARDED), (4, {}), (6, SHARDED)):
        rlnlg.train(**options | {"steps": steps}, **placement)
        assert (len(list((options["out"] / "last").glob("optimiser*"))) > 2) == bool(placement)
    assert_same_run(tmp_path / "whole", options["out"], tolerance=1e-8)
    best = [load_file(run / "best/model.safetensors") for run in (tmp_path / "whole", options["out"])]
    torch.testing.assert_close(*best)


@pytest.mark.slow
def test_a_sharded_run_outlives_a_failed_reward_and_a_killed_worker(options, trouble, tmp_path, capsys):
    options |= {"agent": "rloo", "reward": f"{trouble}/trouble.py:Length", "steps": 5, "save_every": 1}
    options |= {"batch_tokens": 100, "reward_spread": 0, "kl": 0}  # so that a reward fails between two reductions
    (trouble / "plan.json").write_text(json.dumps({"act": "break", "rank": 1, "call": 4}))
    with pytest.raises(rlnlg.UserError, match="saved at step 1"):
        rlnlg.train(**options, **SHARDED)
    (trouble / "plan.json").write_text(json.dumps({"act": "die", "rank": 1, "call": 4}))
    rlnlg.train(**options, **SHARDED)
    assert "a worker was lost" in capsys.readouterr().err
    rlnlg.train(**options | {"out": tmp_path / "whole"})
    assert_same_run(tmp_path / "whole", options["out"], tolerance=1e-8)


@pytest.mark.slow
def test_a_worker_holds_half_of_everything_but_one_copy_of_the_matrices_in_bf16(options, causal_folder, pair):
    out = options.pop("out")
    [experiment] = prepare([options | SHARDED | {"model": str(causal_folder), "precision": "bf16"}], ["rl"])

    def held(group):
        from rlnlg.training.loop import Trainer

        trainer = Trainer(experiment, Folder(out), group)
        weights, waiting = trainer.policy.inner.trainable(), []

        def count(_):
            waiting.append(sum(weight.grad.numel() for weight in weights.values() if weight.grad is not None))

        for weight in weights.values():
            weight.register_post_accumulate_grad_hook(count)
        trainer.train_step()
        state = [value for name, value in trainer.optimiser.state().items() if name.endswith("exp_avg")]
        divided = trainer.policy.trainable().values(), trainer.agent.reference.trainable().values(), state
        total = sum(weight.numel() for weight in weights.values())
        shares = [sum(part.to_local().numel() for part in parts) / total for parts in divided]
        return shares, max(waiting) / total, {name: weight.dtype for name, weight in weights.items()}

    shares, most_gradients, dtypes = pair.call(held)
    assert shares == pytest.approx([0.5] * 3, abs=0.01)
    assert most_gradients < 0.7
    assert dtypes["model.layers.0.mlp.up_proj.weight"] == torch.bfloat16
    assert dtypes["model.norm.weight"] == torch.float32


def test_a_sharded_run_in_bf16_saves_fp32_weights_and_validates(options):
    rlnlg.train(**options | {"precision": "bf16", "eval_every": 3}, **SHARDED)
    weights = load_file(options["out"] / "last/model.safetensors").values()
    assert all(weight.dtype == torch.float32 and not weight.equal(weight.bfloat16().float()) for weight in weights)
    assert read_rows(options["out"] / "metrics.jsonl")[-1]["validation/rouge"] > 10


def test_an_agent_that_needs_two_whole_models_is_refused(options):
    with pytest.raises(rlnlg.UserError, match="shard: nlpo samples with two whole models"):
        rlnlg.train(**options, **SHARDED, agent="nlpo")
