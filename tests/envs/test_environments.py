import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

import rlnlg.envs  # noqa: F401
from rlnlg.config import TASKS
from rlnlg.data.completion import Completion
from tests.tiny import saved, tiny_model, tokenizer_for, toy_rows, write_rows

ROWS = [{"source": "the big cat sat", "references": ["the cat sat"]}, {"source": "São Paulo", "references": ["São"]}]
TOKENIZER = tokenizer_for("t5")
NAMES = [name for name in gymnasium.registry if name.startswith("rlnlg/")]


def settings(name, **more):
    return {"data": ROWS, "reward": "rouge1", **({"tokenizer": TOKENIZER} if "Token" in name else {}), **more}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", NAMES)
def test_every_registered_environment_passes_gymnasiums_checker(name, tmp_path):
    data = write_rows(tmp_path / "rows.jsonl", toy_rows(5))
    check_env(gymnasium.make(name, **settings(name, data=data)).unwrapped)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("mode", [None, "sync"])
def test_vector_observations_and_actions_lie_in_their_spaces(name, mode):
    envs = gymnasium.make_vec(name, 3, vectorization_mode=mode, **settings(name))
    assert envs.reset(seed=0)[0] in envs.observation_space
    observations, rewards, *_ = envs.step(envs.action_space.sample())
    assert observations in envs.observation_space
    assert rewards.shape == (3,)


@given(st.one_of(st.sampled_from(["the cat", "", "São"]), st.text()))
def test_any_text_is_an_action_and_an_observation(text):
    env = gymnasium.make("rlnlg/Generation-v0", data=ROWS, reward="rouge1")
    assert text in env.action_space
    assert text in env.observation_space
    assert 7 not in env.action_space
    assert env.reset(options={"indices": [1]})[0] == "São Paulo"
    assert 0 <= env.step(text)[1] <= 1


def test_the_vector_environment_pays_in_one_call_and_reports_parts_and_cut_offs():
    calls = []

    def length(outputs):
        calls.append(outputs)
        return [len(output) for output in outputs]

    envs = gymnasium.make_vec("rlnlg/Generation-v0", 2, data=ROWS, reward={"rouge1": 10, length: 1})
    envs.reset(options={"indices": [0, 1]})
    _, rewards, terminated, truncated, info = envs.step(["the cat", Completion("São", cut_off=True)])
    assert calls == [["the cat", "São"]]
    assert rewards == pytest.approx([15, 13])
    assert info["parts"]["rouge1"] == pytest.approx([0.8, 1])
    assert (terminated.all(), truncated.any(), info["cut_off"].tolist()) == (True, False, [False, True])


@pytest.mark.parametrize(("text", "cut_off"), [("the cat </s>", False), ("the the the the", True)])
def test_a_token_at_a_time_earns_the_same_bare_return(text, cut_off):
    names = "rlnlg/TokenGeneration-v0", "rlnlg/Generation-v0"
    tokens, whole = (gymnasium.make(name, **settings(name, max_output_tokens=4)) for name in names)
    for env in (tokens, whole):
        env.reset(options={"indices": [0]})
    steps = [tokens.step(token) for token in TOKENIZER.encode(text, add_special_tokens=False)]
    assert [step[1] for step in steps] == [0] * (len(steps) - 1) + [whole.step(text.removesuffix(" </s>"))[1]]
    assert steps[-1][1] > 0
    assert (steps[-1][2], steps[-1][4]["cut_off"]) == (True, cut_off)
    assert all(step[0] in tokens.observation_space for step in steps)


def test_an_autoreset_step_is_no_action_and_earns_nothing():
    name = "rlnlg/TokenGeneration-v0"
    envs = gymnasium.make_vec(name, 2, **settings(name, reward=lambda outputs: [1] * len(outputs)))
    envs.reset(seed=0)
    running, lengths, rewards = np.ones(2, bool), np.zeros(2, int), []
    for actions in zip([5, 1, 1, 5, 5], [5, 6, 7, 8, 1], strict=True):
        observations, paid, terminated, _, _ = envs.step(np.array(actions))
        lengths[running] = observations["output_length"][running]
        rewards += paid[paid != 0].tolist()
        running &= ~terminated
    assert (lengths.tolist(), rewards) == ([2, 5], [1, 1])


def test_a_cut_source_keeps_the_end_of_its_prompt():
    name, rows = "rlnlg/TokenGeneration-v0", [{"source": "cat " * 9, "references": "cat"}]
    env = gymnasium.make(name, **settings(name, data=rows, prompt="{source} dog", max_source_tokens=5))
    assert TOKENIZER.decode(env.reset()[0]["source"]) == "cat cat cat dog </s>"


def test_the_rows_are_those_that_training_makes_for_the_task():
    expression = {"tag": "AGENT-1", "entity": "Ada", "text": "She"}
    annotation = {"template": "AGENT-1 was born .", "referring_expressions": [expression]}
    rows = [{"source": "Ada | born | London", "references": ["She was born."], "annotations": [annotation]}]
    env = gymnasium.make("rlnlg/Generation-v0", data=rows, reward="accuracy", task="refer")
    assert (env.reset()[0], env.step("She")[1]) == ("[[Ada]] was born .", 1)


def test_a_named_models_default_prompt_is_the_one_that_it_trains_with(tmp_path):
    folder = saved(tmp_path / "model", *tiny_model("llama"))
    env = gymnasium.make("rlnlg/TokenGeneration-v0", data=ROWS, reward="rouge1", tokenizer=folder, task="simplify")
    assert env.unwrapped.episodes.settings.prompt == TASKS["simplify"].instruction
