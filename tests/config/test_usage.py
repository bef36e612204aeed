"""A key that would be ignored is refused by name, before any model loads."""

from pathlib import Path

import pytest
import yaml
from safetensors.torch import load_file

import rlnlg
from rlnlg.agents.algorithms import ALGORITHMS
from rlnlg.config import Config
from rlnlg.config.usage import KeyUsage
from tests.tiny import toy_rows

ROOT = Path(__file__).parents[2]
PARTS = {"model": "seq2seq", "embedding_size": 8, "hidden_size": 8}


class AcceptedError(Exception):
    pass


@pytest.fixture
def start(monkeypatch, tmp_path, no_model_loads):
    """Calls a command as far as its first stage of training."""

    def stop(*_):
        raise AcceptedError

    monkeypatch.setattr("rlnlg.api.train_stage", stop)
    monkeypatch.setattr("rlnlg.training.pipeline.train_stage", stop)

    def call(command, *texts, **options):
        files = [tmp_path / f"{number}.yaml" for number in range(len(texts))]
        for file, text in zip(files, texts, strict=True):
            file.write_text(text)
        with pytest.raises(AcceptedError):
            command(*files, data=toy_rows(20), out=tmp_path / "out", **options)

    return call


@pytest.mark.parametrize(
    ("ignored", "context", "remedy"),
    [
        ({"baseline": "learned"}, {"agent": "rloo"}, {"agent": "reinforce"}),
        ({"reward": "rouge"}, {"agent": "mle"}, {"agent": "rloo"}),
        ({"kl": 0.1}, {}, {"agent": "rloo"}),
        ({"hidden_size": 64}, {}, {"model": "seq2seq"}),
        ({"beams": 4}, {"task": "data-to-text", "overgenerate": 5}, {"overgenerate": 0}),
        ({"length_penalty": 2}, {}, {"beams": 2}),
        ({"mixer_tokens": 3}, {"agent": "scst"}, {"agent": "mixer"}),
        ({"candidates": 3}, {"agent": "rloo", "task": "extract"}, {"agent": "refresh"}),
        ({"decay_steps": 9}, {}, {"schedule": "linear"}),
        ({"guard_length": 2}, {"guard": False}, {"guard": True}),
        ({"feed_labels": True}, {}, {"task": "extract"}),
        ({"max_output_tokens": 9}, {"task": "extract"}, {"task": "summarize"}),
        ({"heads": 2}, PARTS, {"encoder": "transformer"}),
        ({"coverage_weight": 2}, PARTS, {"coverage": True}),
        ({"rl_lr": 0.1}, {}, {"agent": "rloo"}),
    ],
    ids=str,
)
def test_an_ignored_key_is_refused_until_something_uses_it(ignored, context, remedy, start):
    [key] = ignored
    with pytest.raises(rlnlg.UserError, match=f"^{key}: "):
        start(rlnlg.train, **ignored | context)
    start(rlnlg.train, **ignored | context | remedy)


def test_a_key_in_a_file_is_refused_with_the_files_name(start):
    with pytest.raises(rlnlg.UserError, match=r"0\.yaml: baseline: only --agent reinforce"):
        start(rlnlg.run, "agent: rloo\nbaseline: learned")
    with pytest.raises(rlnlg.UserError, match=r"0\.yaml: reward: the mle agent"):
        start(rlnlg.train, "agent: mle\nreward: nonsense")


def test_a_file_may_describe_more_than_a_command_trains(start):
    start(rlnlg.train, "agent: reinforce\nbaseline: learned", agent="rloo")
    start(rlnlg.train, "agent: scst\nkl: 0.1", agent="mle")
    start(rlnlg.train, (ROOT / "rlnlg/data/demo/demo.yaml").read_text())


def test_one_stage_of_a_run_is_enough_to_use_a_key(start):
    start(rlnlg.run, kl=0.1, dropout=True)
    with pytest.raises(rlnlg.UserError, match=r"^dropout: "):
        start(rlnlg.run, dropout=True, mle_steps=0, control=False)


def test_one_trial_of_a_sweep_is_enough_to_use_a_key(start, monkeypatch):
    monkeypatch.setattr("rlnlg.training.sweep._train", rlnlg.api.train_stage)
    start(rlnlg.sweep, grid={"agent": ["rloo", "reinforce"]}, baseline="learned")
    with pytest.raises(rlnlg.UserError, match=r"^baseline: "):
        start(rlnlg.sweep, grid={"baseline": ["average", "learned"]})


@pytest.mark.parametrize(
    ("system", "options"),
    [
        ("google-t5/t5-small", {"beams": 4, "overgenerate": 5, "task": "data-to-text"}),
        ("google-t5/t5-small", {"length_penalty": 2}),
        ("google-t5/t5-small", {"sentences": 2}),
        ("copy", {"max_output_tokens": 4}),
    ],
)
@pytest.mark.parametrize("command", [rlnlg.generate, rlnlg.evaluate])
def test_an_ignored_option_of_decoding_is_refused(command, system, options, no_model_loads):
    with pytest.raises(rlnlg.UserError, match=f"^{next(iter(options))}: "):
        command(system, toy_rows(3), **options)


@pytest.mark.parametrize("agent", ALGORITHMS)
def test_every_keys_conditions_can_be_evaluated_and_no_agent_ignores_its_own_keys(agent):
    config = Config(data="", agent=agent)
    unused = KeyUsage(config, ALGORITHMS[agent].configured(config)).unused_keys()
    assert "heads" in unused
    assert unused.isdisjoint(ALGORITHMS[agent].keys)


@pytest.mark.parametrize("model", ["seq2seq", "hierarchical"])
def test_auto_precision_keeps_a_model_built_from_parts_in_fp32(model, tmp_path, monkeypatch):
    monkeypatch.setattr("rlnlg.runtime.hardware.fastest_precision", lambda: "bf16")
    rlnlg.train(**PARTS | {"model": model}, precision="auto", data=toy_rows(20), out=tmp_path, steps=1, eval_every=0)
    assert {str(weight.dtype) for weight in load_file(tmp_path / "last/model.safetensors").values()} == {
        "torch.float32"
    }
    assert yaml.safe_load((tmp_path / "config.yaml").read_text())["precision"] == "fp32"
