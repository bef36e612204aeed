import re
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import rlnlg.envs  # noqa: F401
from tests.tiny import write_rows

ROWS = [
    {"source": "The big cat sat. A dog ran. The big cat swam. Fish fly.", "references": ["the big cat sat fish swim"]},
    {"source": "One. Two. Three. Four. Five.", "references": ["two"]},
]


def started(name, **settings):
    env = gymnasium.make(f"rlnlg/{name}-v0", data=ROWS, reward="rouge1", **settings)
    return env, *env.reset(options={"indices": [0]})


def test_every_environment_pays_the_same_for_one_extract():
    stepwise, observation, info = started("SentenceExtraction", sentences=2)
    assert observation["action_mask"].tolist() == info["action_mask"].tolist() == [1, 1, 1, 1, 0]
    observation, reward, terminated, *_ = stepwise.step(0)
    assert (reward, terminated) == (0, False)
    assert stepwise.unwrapped.action_masks().tolist() == [False, True, False, True, False]  # "the big cat" is blocked
    _, reward, terminated, _, info = stepwise.step(3)
    assert (reward, terminated, info["output"]) == (pytest.approx(5 / 6), True, "The big cat sat.\nFish fly.")
    assert started("Extraction")[0].step(np.array([1, 0, 1, 1, 1]))[1] == reward
    assert started("Generation")[0].step(info["output"])[1] == reward


def test_a_masked_action_ends_the_episode_with_what_was_chosen():
    env = started("SentenceExtraction")[0]
    env.step(3)
    _, reward, terminated, _, info = env.step(3)
    assert (reward, terminated, info["output"]) == (pytest.approx(1 / 4), True, "Fish fly.")


def test_the_users_features_and_slots_shape_the_observation():
    _, observation, _ = started("Extraction", slots=3, features=lambda sentences: [[len(one)] for one in sentences])
    assert observation["features"].tolist() == [[16], [10], [17]]


@pytest.mark.slow
def test_the_manuals_maskable_ppo_example_learns(tmp_path, monkeypatch):
    """The reference is the one long sentence, which the surface features show."""
    generator, rows = np.random.default_rng(0), []
    for _ in range(200):
        sentences = [" ".join(f"w{n}" for n in generator.integers(999, size=3)) + " ." for _ in range(8)]
        place = generator.integers(generator.integers(6, 9))
        sentences[place] = " ".join(f"w{n}" for n in generator.integers(999, size=40)) + " ."
        rows.append({"source": "\n".join(sentences[: max(place + 1, 6)]), "references": [sentences[place]]})
    write_rows(tmp_path / "articles.jsonl", rows)
    manual = (Path(__file__).parents[2] / "docs/environments.md").read_text()
    [example] = [code for code in re.findall(r"```python\n(.*?)```", manual, re.S) if "MaskablePPO" in code]
    monkeypatch.chdir(tmp_path)
    exec(example, names := {})
    assert names["before"] < 0.6
    assert names["after"] > 0.8
