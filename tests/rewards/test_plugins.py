import asyncio
import json
import subprocess
import sys
from collections import Counter

import pytest

import rlnlg
from rlnlg.cli import main
from rlnlg.config import Generation
from rlnlg.data.readers import as_row, read_examples
from rlnlg.rewards import RewardError, load_reward
from tests.rewards.test_mix import EXAMPLES, OUTPUTS
from tests.tiny import toy_rows, write_rows

JUDGES = """
class Judge:
    def __init__(self, scale, word="cat", strict=False):
        self.scale, self.word, self.strict = scale, word, strict
    def __call__(self, outputs):
        return [self.scale * (self.word in output) - self.strict for output in outputs]

def length(outputs, unit=1, **kwargs):
    return [len(output) / unit for output in outputs]

def by_place(outputs):
    return list(range(len(outputs)))
"""


@pytest.fixture(autouse=True)
def judges(tmp_path, monkeypatch):
    (tmp_path / "judges.py").write_text(JUDGES)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rlnlg.rewards.services.FIRST_WAIT", 0.001)


@pytest.mark.parametrize(
    ("spec", "paid"),
    [
        ("judges.py:Judge(scale=2)", [2, 2, 0]),
        ("judges.py:Judge(scale=1e+1, word=dog, strict=true)", [-1, -1, 9]),
        ("judges.py:Judge(scale=1, word='a|b, (c)+d:e') + 2*judges.py:Judge(scale=3)", [6, 6, 0]),
        ("judges.py:length(unit=0.5)-judges.py:length", [11, 7, 5]),
    ],
)
def test_options_reach_a_class_or_a_function(spec, paid):
    assert load_reward(spec)(OUTPUTS, EXAMPLES).total.tolist() == paid


def test_other_options_are_another_reward_and_a_wrong_one_is_named():
    assert load_reward("judges.py:Judge(scale=1)").fingerprint != load_reward("judges.py:Judge(scale=2)").fingerprint
    for spec in ("judges.py:Judge(scale=1, wird=a)", "judges.py:by_place(wird=a)"):
        with pytest.raises(RewardError, match=r"could not be built.*argument 'wird'"):
            load_reward(spec)


def test_an_installed_package_offers_a_reward_by_name(tmp_path, monkeypatch):
    (info := tmp_path / "judges-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: judges\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[rlnlg.rewards]\nour_judge = judges:Judge\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert load_reward("our_judge(scale=4)")(OUTPUTS, EXAMPLES).total.tolist() == [4, 4, 0]


def test_the_example_that_makes_a_batch_fail_is_named():
    def picky(outputs):
        return [1 / ("dog" not in output) for output in outputs]

    with pytest.raises(RewardError, match='picky failed on example "train-2": ZeroDivisionError'):
        load_reward(picky)(OUTPUTS, EXAMPLES)


def test_a_function_of_one_output_gets_single_values():
    def one(output, source, references, topic):
        return len(output) + len(source) + len(references) + int(topic[1])

    assert load_reward(one)(OUTPUTS, EXAMPLES).total.tolist() == [32, 29, 28]


def test_an_async_reward_keeps_to_its_limit_and_scores_equal_samples_once():
    calls, running, loops = Counter(), [0], set()

    async def service(completions, **kwargs):
        calls[completions[0], kwargs["id"][0]] += 1
        loops.add(asyncio.get_running_loop())
        running.append(running[-1] + 1)
        await asyncio.sleep(0.001)
        running.append(running[-1] - 1)
        return [len(text) for text in completions]

    outputs, reward = ["x" * (n % 5) for n in range(30)], load_reward(service, Generation(reward_concurrency=4))
    assert reward(outputs, EXAMPLES * 10).total.tolist() == [n % 5 for n in range(30)]
    assert (len(calls), max(calls.values()), max(running)) == (15, 1, 4)

    async def in_a_notebook():
        return reward(OUTPUTS, EXAMPLES).total.tolist()

    assert (asyncio.run(in_a_notebook()), len(loops)) == ([11, 7, 5], 1)


@pytest.mark.parametrize(("fault", "reason"), [("raises", "ConnectionError: busy"), ("hangs", "no answer in 0.2 s")])
def test_an_async_reward_is_retried_a_bounded_number_of_times(fault, reason):
    tries = Counter()

    async def flaky(output):
        tries[output] += 1
        if output == "a dog" and tries[output] < 3:
            if fault == "raises":
                raise ConnectionError("busy")
            await asyncio.Event().wait()
        return 1

    assert load_reward(flaky, Generation(reward_timeout=0.2))(OUTPUTS, EXAMPLES).total.tolist() == [1, 1, 1]
    tries.clear()
    with pytest.raises(RewardError, match=rf'flaky failed on example "train-2" \(tries: 2\): {reason}'):
        load_reward(flaky, Generation(reward_timeout=0.2, reward_retries=1))(OUTPUTS, EXAMPLES)
    assert tries["a dog"] == 2


def test_the_check_shows_what_a_reward_pays_for_degenerate_text():
    check = rlnlg.check_reward("judges.py:length", [{"source": "a b c d", "references": ["a b"]}])
    means = {kind: probe["mean"] for kind, probe in check["probes"].items()}
    assert means == {"reference": 3, "empty": 0, "copied": 7, "repeated": 11, "shuffled": 3}
    assert ([line.split()[0] for line in check["warnings"]], check["errors"]) == (
        ["copied", "repeated", "shuffled"],
        [],
    )
    assert rlnlg.check_reward("rouge2", toy_rows(20))["warnings"] == []
    assert "nothing to learn" in rlnlg.check_reward(lambda outputs: [1] * len(outputs))["warnings"][0]


def test_the_check_fails_a_reward_that_depends_on_order_or_gives_no_number(capsys):
    assert main(["check-reward", "judges.py:by_place", "--json"]) == 1
    assert "with the order of the batch" in json.loads(capsys.readouterr().out)["errors"][0]
    assert main(["check-reward", "--reward", "sari"]) == 0
    with pytest.raises(RewardError, match="returned nan"):
        rlnlg.check_reward(lambda outputs: [1.0 if output else float("nan") for output in outputs])


def test_no_model_or_extra_is_imported_until_a_reward_needs_it():
    code = "import sys, rlnlg; rlnlg.check_reward('sari'); print({'torch', 'kenlm'} & sys.modules.keys())"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


NEWS = [
    {"prompt": "The ferry sank off the cape.", "summary": "The ferry sank."},
    {"prompt": "Rain fell all week long.", "summary": "Rain fell all week"},
]


def by_name(completions, summary, prompt):
    return [len(gold.split()) + len(text.split()) / 10 for gold, text in zip(summary, prompt, strict=True)]


def by_lookup(completions, **columns):
    return by_name(completions, columns.get("summary", ["", ""]), columns.get("prompt", ["", ""]))


@pytest.mark.parametrize("reward", [by_name, by_lookup])
def test_the_columns_of_the_source_and_references_keep_their_own_names(reward, tmp_path):
    write_rows(tmp_path / "held-out.jsonl", map(as_row, read_examples(NEWS)))
    for data in (NEWS, tmp_path / "held-out.jsonl"):
        [(_, function)] = load_reward(reward).terms
        assert function(["a", "b"], read_examples(data)).tolist() == [3.6, 4.5]


def test_the_references_column_does_not_replace_a_setting_of_the_same_name():
    [(_, function)] = load_reward(lambda outputs, target=20: [target - len(output) for output in outputs]).terms
    assert function(["abc"], read_examples([{"source": "a", "target": "b"}])).tolist() == [17]


def test_a_reward_may_be_annotated_with_what_is_imported_only_for_type_checking():
    def length(outputs: Unimported) -> Unimported:  # noqa: F821
        return [len(output) for output in outputs]

    assert load_reward(length, Generation())(OUTPUTS, EXAMPLES).total.tolist() == list(map(len, OUTPUTS))
