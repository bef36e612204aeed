"""Cut and leaked sources, full disks and exhausted memory."""

import errno
from pathlib import Path

import pytest
import torch

import rlnlg
from rlnlg.models.fast.scoring import PackedScoring
from rlnlg.models.pretrained import PretrainedPolicy
from tests.tiny import assert_same_run, load_alone, toy_rows


def test_cut_sources_and_held_out_sources_in_training_are_counted(options, capsys):
    rows = [{"source": "cat " * length, "references": "cat"} for length in (2, 4, 5, 9)]
    test = [{"source": " CAT cat", "references": "cat"}, {"source": "dog " * 9, "references": "dog"}]
    rlnlg.train(**options | {"data": rows}, test=test, validation=toy_rows(2), max_source_tokens=5, steps=1)
    said = capsys.readouterr().err
    assert "2 of 4 training sources are cut to max_source_tokens (5)" in said
    assert "1 of the 2 test sources also occur in training" in said
    rlnlg.evaluate(options["out"], test)
    said = capsys.readouterr().err
    assert "1 of 2 sources are cut" in said
    assert "was trained on 1 of these 2 sources" in said


def write_to_a_full_device(tensors, _):
    Path("/dev/full").write_bytes(b"a")


def fail_as_safetensors_does(*_):
    from safetensors import SafetensorError

    raise SafetensorError(f"Error while serializing: I/O error: No space left on device (os error {errno.ENOSPC})")


@pytest.mark.parametrize(
    ("target", "fault", "message"),
    [
        ("rlnlg.training.loop.save_file", write_to_a_full_device, "the disk is full; free some space"),
        ("rlnlg.training.loop.save_file", fail_as_safetensors_does, "the disk is full; free some space"),
        (
            "rlnlg.agents.mle.Mle.updates",
            lambda *_: torch.empty(2**58),
            "out of memory; give --activation-checkpointing",
        ),
    ],
)
def test_running_out_leaves_the_last_checkpoint_whole_and_says_what_to_change(
    target, fault, message, options, tmp_path
):
    options |= {"eval_every": 0}
    rlnlg.train(**options, steps=2)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(rlnlg.UserError, match=message):
        patch.setattr(target, fault)
        rlnlg.train(**options, steps=4)
    assert load_alone(options["out"] / "last")
    assert not list((options["out"] / ".pending").rglob("*.safetensors"))
    for out in (options["out"], tmp_path / "whole"):
        rlnlg.train(**options | {"out": out}, steps=4)
    assert_same_run(options["out"], tmp_path / "whole")


@pytest.mark.parametrize("agent", ["mle", "grpo"])
def test_a_micro_batch_that_does_not_fit_is_halved_and_the_run_is_the_same(agent, options, tmp_path, capsys):
    options |= {"agent": agent, "batch_size": 7, "steps": 3, "precision": "fp64", "dropout": False, "eval_every": 0}
    options |= {"order": "random", **({"kl": 0.1} if agent == "grpo" else {})}
    rlnlg.train(**options | {"out": tmp_path / "roomy"})
    score, fitted = PackedScoring.score, []

    def within_memory(encoding, actions, *rest):
        """Three sources fit once, so that the memory runs out with a gradient half summed."""
        if len(actions.ids) > (2 if any(fitted) else 3):
            raise torch.OutOfMemoryError("CUDA out of memory")
        fitted.append(torch.is_grad_enabled())
        return score(encoding, actions, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(PackedScoring, "score", within_memory)
        rlnlg.train(**options)
    assert capsys.readouterr().err.count("out of memory, so micro-batches now hold") >= 2
    assert_same_run(tmp_path / "roomy", options["out"], tolerance=1e-9)


def test_decoding_halves_a_batch_that_does_not_fit_until_one_source_does_not(model_folder, monkeypatch):
    generator, rows, generate = rlnlg.load(model_folder), toy_rows(9), PretrainedPolicy.generate
    expected = generator(rows)
    for most in (2, 0):
        monkeypatch.setattr(
            PretrainedPolicy,
            "generate",
            lambda policy, batch, most=most: generate(policy, batch) if len(batch) <= most else torch.empty(2**58),
        )
        if most:
            assert generator(rows) == expected
    with pytest.raises(RuntimeError, match="allocate"):
        generator(rows)
