import re

import numpy as np
import pytest
import torch

from rlnlg.config import Generation
from rlnlg.data.completion import Completion
from rlnlg.data.example import Example
from rlnlg.errors import UserError
from rlnlg.rewards import load_reward

EXAMPLES = [Example(f"train-{n}", "the big cat sat down", ("the cat sat",), {"topic": f"t{n}"}) for n in range(3)]
OUTPUTS = ["the cat sat", "the cat", "a dog"]
BREVITY = "def brevity(outputs, sources):\n    return [1 - len(o) / len(s) for o, s in zip(outputs, sources)]\n"


def test_a_mix_is_the_weighted_sum_and_keeps_each_part(tmp_path):
    (tmp_path / "my.py").write_text(BREVITY)
    payout = load_reward(f"0.7*rougeL+0.3*{tmp_path}/my.py:brevity")(OUTPUTS, EXAMPLES)
    assert payout.parts["rougeL"] == pytest.approx([1, 0.8, 0])
    assert payout.parts[f"{tmp_path}/my.py:brevity"] == pytest.approx([0.45, 0.65, 0.75])
    assert payout.total == pytest.approx([0.835, 0.755, 0.225])


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("sari", [(1, "sari")]),
        (" 2 * sari + bleu ", [(2, "sari"), (1, "bleu")]),
        ("sari-0.5*repetition", [(1, "sari"), (-0.5, "repetition")]),
        ("sari - repetition", [(1, "sari"), (-1, "repetition")]),
        ("sari-repetition", [(1, "sari"), (-1, "repetition")]),
        ("0.1*fkgl", [(-0.1, "fkgl")]),
        ("2*sari | bleu + chrf", [(1, "sari"), (0.5, "bleu"), (0.5, "chrf")]),
        ("-length_ratio", [(-1, "length_ratio")]),
        ("1e-3*sari+-1e+1*bleu", [(0.001, "sari"), (-10, "bleu")]),
        ("rouge-bonus.py:brevity", [(1, "rouge-bonus.py:brevity")]),
        ("sari+.5*my v-2/r.py:brevity-2*bleu", [(1, "sari"), (0.5, "my v-2/r.py:brevity"), (-2, "bleu")]),
    ],
)
def test_mixes_are_read_as_written(text, terms, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my v-2").mkdir()
    for name in ("rouge-bonus.py", "my v-2/r.py"):
        (tmp_path / name).write_text(BREVITY)
    assert [(weight, reward.name) for weight, reward in load_reward(text).terms] == terms


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("sary", "sary"),
        ("0.5*", "0.5*"),
        ("sari*2", "sari*2"),
        ("", "empty"),
        ("sari|", "|"),
        ("sari(n=2)", "sari has no option n"),
        ("json:loads(1)", "key=value"),
        ("no.py:f", "no.py"),
        ("json:no", "json"),
    ],
)
def test_a_bad_reward_is_named(text, named):
    with pytest.raises(UserError, match=f"reward.*{re.escape(named)}"):
        load_reward(text)


@pytest.mark.parametrize("name", ["sari", "sari_delete", "rouge", "bleu", "chrf", "reverse_sari", "compression"])
def test_silence_is_paid_least(name):
    rewards = load_reward(name)(["", " . ", "the big cat sat down"[4:]], EXAMPLES).total
    assert rewards[0] == rewards[1] == 0 < rewards[2]


@pytest.mark.parametrize("bad", [None, float("nan"), float("inf"), "1", [1.0]])
def test_a_value_that_is_no_number_names_the_reward_and_the_example(bad):
    def judge(outputs):
        return [1, bad, 0]

    with pytest.raises(UserError, match=r'reward judge returned .* for example "train-1"'):
        load_reward(judge)(OUTPUTS, EXAMPLES)


@pytest.mark.parametrize(
    ("result", "found"), [([1, 2], "2 values"), (0.5, "a float"), (None, "a NoneType"), ({0: 1, 1: 1, 2: 1}, "a dict")]
)
def test_the_wrong_count_names_the_reward_and_the_example(result, found):
    with pytest.raises(UserError, match=f'<lambda> returned {found} for 3 outputs from example "train-0"'):
        load_reward(lambda outputs: result)(OUTPUTS, EXAMPLES)


@pytest.mark.parametrize("kind", [list, tuple, iter, np.array, torch.tensor])
def test_any_sequence_of_numbers_will_do(kind):
    assert load_reward(lambda outputs: kind([1, 0, 2]))(OUTPUTS, EXAMPLES).total.tolist() == [1, 0, 2]


def test_a_function_gets_the_arguments_it_names():
    seen = {}

    def named(references, topic, outputs, unrelated=5):
        seen.update(references=references, topic=topic, outputs=outputs, unrelated=unrelated)
        return [0]

    load_reward(named)(OUTPUTS[:1], EXAMPLES[:1])
    assert seen == {"references": [["the cat sat"]], "topic": ["t0"], "outputs": ["the cat sat"], "unrelated": 5}


def test_a_trl_style_reward_drops_in():
    def trl(prompts, completions, completion_ids, **kwargs):
        assert (prompts, completions, kwargs["topic"]) == (["Shorten: the big cat sat down"], ["hi"], ["t0"])
        return [len(ids) for ids in completion_ids]

    assert load_reward(trl, Generation(prompt="Shorten:"))([Completion("hi", [7, 1])], EXAMPLES[:1]).total == [2]


def test_an_argument_that_the_data_lacks_is_named():
    with pytest.raises(UserError, match=r"takes topics, but .*topic, outputs"):
        load_reward(lambda outputs, topics: []).try_out(EXAMPLES)


def test_a_class_is_built_once_and_can_import_a_sibling(tmp_path):
    (tmp_path / "reward_sibling.py").write_text("STEP = 10\n")
    (tmp_path / "counter.py").write_text(
        "from reward_sibling import STEP\n"
        "class Counter:\n"
        "    calls = 0\n"
        "    def __call__(self, outputs):\n"
        "        self.calls += STEP\n"
        "        return [self.calls] * len(outputs)\n"
    )
    reward = load_reward(f"{tmp_path}/counter.py:Counter")
    assert [reward(OUTPUTS, EXAMPLES).total[0] for _ in range(2)] == [10, 20]


def test_an_exception_says_where_in_the_users_file_it_arose(tmp_path):
    (tmp_path / "broken.py").write_text("def score(outputs):\n    return 1 / 0\n")
    with pytest.raises(UserError, match=r'"train-0": ZeroDivisionError.*\(broken.py, line 2\)'):
        load_reward(f"{tmp_path}/broken.py:score")(OUTPUTS, EXAMPLES)


def test_silence_is_the_worst_case_of_a_cost():
    rewards = load_reward("fkgl")(["", "The cat sat.", "Considerable feline indolence."], EXAMPLES).total
    assert rewards[0] == -1 <= rewards[2] < rewards[1] == 0


def test_rewards_take_turns_by_step_and_only_one_is_computed():
    mix = load_reward(["rouge1 | 2*rouge2", lambda outputs: [10] * 3])
    first, second, third = (mix(OUTPUTS, EXAMPLES, step) for step in range(3))
    assert first.total.tolist() == third.total.tolist() == pytest.approx([11, 10.8, 10])
    assert second.total == pytest.approx([12, 10 + 4 / 3, 10])
    assert second.parts.keys() == {"rouge2", "<lambda>"}
    assert mix(OUTPUTS, EXAMPLES).total == pytest.approx((first.total + second.total) / 2)


def test_callables_of_one_name_stay_separate_parts():
    payout = load_reward({(lambda outputs: [1] * 3): 2, (lambda outputs: [10] * 3): 3})(OUTPUTS, EXAMPLES)
    assert payout.total.tolist() == [32] * 3


@pytest.mark.parametrize("name", ["sari", "fkgl", "compression"])
def test_a_marker_alone_is_an_empty_output(name):
    empty, *marked = load_reward(name)(["", "<br>", "</s>"], EXAMPLES).total
    assert marked == [empty, empty]


def test_line_breaks_within_a_sentence_earn_nothing_unless_a_reference_has_them():
    outputs, reward = ["on the mat the cat sat.", "on the mat\nthe cat sat."], load_reward("rougeLsum")
    assert reward(outputs, [Example("1", "a", ("the cat sat on the mat.",))] * 2).total == pytest.approx([0.5, 0.5])
    assert reward(outputs, [Example("1", "a", ("the cat sat\non the mat.",))] * 2).total[1] == 1
    a_word_a_line = outputs[0].replace(" ", "\n")
    assert (
        reward([a_word_a_line], [Example("1", "a", ("the cat sat\non the mat.",))]).total
        == reward(outputs[:1], [Example("1", "a", ("the cat sat\non the mat.",))]).total
    )
