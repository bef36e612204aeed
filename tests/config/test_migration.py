"""Runs and config files from before `reward_spread`, when `config.yaml` held every key."""

import json
from itertools import product

import pytest
import torch
import yaml
from safetensors.torch import load_file, save_file

import rlnlg
from rlnlg.config import Config, parts, read_layers, resolve
from rlnlg.config.migration import EARLIER_VALUES, upgraded_agent_state


def every_key(**settings):
    config = Config(data="rows.jsonl").model_dump(mode="json", exclude=set(EARLIER_VALUES), exclude_none=True)
    own = () if "encoder" in settings else parts.PARTS_ONLY_KEYS
    return yaml.safe_dump({key: value for key, value in config.items() if key not in own} | settings)


def make_earlier(checkpoint):
    """Takes out what the earlier version did not store, and another key that a version might lack."""
    if tensors := load_file(agent := checkpoint / "agent.safetensors"):
        names = ("mean", "spread", "weight")
        kept = {f"averages.0.{name}": tensors[f"statistics.0.average.{name}"].clone() for name in names}
        save_file(kept | {"averages.0.sentences": torch.ones(())}, agent)
    manifest = json.loads((checkpoint / "rlnlg.json").read_text())
    del manifest["predates"]
    for key in (*EARLIER_VALUES, "mixer_shift"):
        del manifest["config"][key]
        manifest["identity"].pop(key, None)
    manifest["files"][agent.name] = agent.stat().st_size
    (checkpoint / "rlnlg.json").write_text(json.dumps(manifest))


def test_an_earlier_run_resumes_in_its_rewards_own_units(options, tmp_path):
    options |= {"agent": "reinforce", "samples": 2, "intermediate": True, "eval_every": 0}
    rlnlg.train(**options | {"out": tmp_path / "whole"}, reward_spread=0, steps=4)
    rlnlg.train(**options, reward_spread=0, steps=2)
    make_earlier(options["out"] / "last")
    with pytest.raises(rlnlg.UserError, match=r"other settings: reward_spread \(was 0.0, now 0.1\)"):
        rlnlg.train(**options, reward_spread=0.1, steps=3)
    for steps in (3, 4):
        rlnlg.train(**options, steps=steps)
    whole, resumed = (load_file(run / "last/model.safetensors") for run in (tmp_path / "whole", options["out"]))
    torch.testing.assert_close(resumed, whole, atol=0, rtol=0)
    assert yaml.safe_load((options["out"] / "config.yaml").read_text())["reward_spread"] == 0


def test_an_earlier_run_on_records_is_not_paid_by_a_judge(options):
    rows = [{"source": f"Bridge {n} | city | Oslo", "references": [f"Bridge {n} is in Oslo."]} for n in range(20)]
    options |= {"task": "data-to-text", "data": rows, "validation": rows[:4], "agent": "rloo", "eval_every": 0}
    rlnlg.train(**options, keep="none", reward_spread=0, steps=1)
    make_earlier(options["out"] / "last")
    assert rlnlg.train(**options, steps=2)["step"] == 2
    assert yaml.safe_load((options["out"] / "config.yaml").read_text())["reward"] == "bleu + entity_coverage"


def test_an_earlier_run_keeps_the_defaults_that_it_began_with(options):
    out, options = options["out"], {key: options[key] for key in options.keys() - {"lr", "control", "tune_decoding"}}
    options |= {"task": "simplify", "metrics": "sari", "samples": 2}
    then = {"steps": 2, "lr": 3e-4, "schedule": "constant", "temperature": 1, "kl": 0.005, "rl_select": "reward"}
    then |= {"agent": "rloo", "reward": "sari"}
    rlnlg.run(**options, **then, keep="none", reward_spread=0, control=False, tune_decoding=False)
    for stage in ("mle", "rl"):
        make_earlier(out / stage / "last")
    comparison = rlnlg.run(**options, rl_steps=3)
    assert [(system["name"], system["budget"]["steps"]) for system in comparison["systems"][:-1]] == [
        ("mle", 2),
        ("rl", 5),
    ]
    written = yaml.safe_load((out / "config.yaml").read_text())
    assert (written["keep"], written["temperature"], written["rl"]["select"]) == ("none", 1, "reward")
    assert (written["agent"], written["reward"]) == ("rloo", "sari")
    assert not (out / "rl-1").exists()


def test_an_earlier_config_opens_with_the_keys_that_its_run_ignored(options, tmp_path):
    (file := tmp_path / "config.yaml").write_text(every_key(agent="rloo", baseline="learned", hidden_size=7, samples=2))
    rlnlg.train(file, **options, steps=1, eval_every=0)
    written = yaml.safe_load((options["out"] / "config.yaml").read_text())
    assert written["reward_spread"] == 0
    assert not written.keys() & {"baseline", "hidden_size"}


def test_an_earlier_model_built_from_parts_goes_on_in_fp32(tmp_path):
    (file := tmp_path / "config.yaml").write_text(every_key(encoder="lstm", precision="bf16"))
    assert resolve(Config, read_layers([file], {}), "mle").precision == "fp32"


def test_a_stored_average_of_first_sentences_is_dropped_and_the_rest_is_kept():
    kept = {"statistics.0.average.mean": 1, "statistics.0.later_sentences.mean": 2}
    assert upgraded_agent_state(kept | {"statistics.0.first_sentences.mean": 3}) == kept


def test_a_run_that_lacks_only_later_keys_keeps_its_agent_and_its_control(options):
    options |= {"steps": 2, "samples": 2, "schedule": "cosine", "control": True}
    rlnlg.run(**options, agent="rloo")
    for file in options["out"].glob("*/*/rlnlg.json"):
        manifest = json.loads(file.read_text())
        for part, key in product(("config", "identity"), ("momentum", "average")):
            del manifest[part][key]
        file.write_text(json.dumps(manifest))
    rlnlg.run(**options)
    assert list(options["out"].glob("*-1")) == []
