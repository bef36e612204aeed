"""What a reward written for TRL is given, abstaining, reasons, and rewards of a whole group."""

import pytest

import rlnlg
from rlnlg.config import Generation
from rlnlg.data.readers import read_examples
from rlnlg.errors import UserError
from rlnlg.rewards import load_reward
from tests.tiny import assert_same_run, read_rows, toy_examples

QUESTION = [{"role": "system", "content": "Add."}, {"role": "user", "content": "Two and two?"}]


def steps_of(run):
    return [row for row in read_rows(run / "metrics.jsonl") if "loss" in row]


@pytest.mark.parametrize(
    ("prompt", "completion"), [(QUESTION, [{"role": "assistant", "content": "4"}]), ("Two and two?", "4")]
)
def test_a_completion_takes_the_form_of_its_prompt(prompt, completion):
    given = {}
    examples = read_examples([{"prompt": prompt, "answer": "4"}])
    load_reward(lambda **arguments: given.update(arguments) or [0])(["4"], examples)
    assert [given[key] for key in ("prompts", "completions", "answer", "outputs")] == [
        [prompt],
        [completion],
        ["4"],
        ["4"],
    ]


def test_the_prompt_goes_into_the_last_message():
    given = []
    reward = load_reward(lambda output, prompt: given.extend(prompt) or 0, Generation(prompt="Say: "))
    reward(["4"], read_examples([{"prompt": QUESTION}]))
    assert given == [QUESTION[0], {"role": "user", "content": "Say: Two and two?"}]


def test_a_reward_reads_the_step_and_logs_figures_columns_and_reasons(options, tmp_path):
    def chatty(completions, trainer_state, log_metric, log_extra):
        log_metric("progress", trainer_state.global_step)
        log_metric("progress", trainer_state.global_step + 1)
        log_extra("shouted", [text.upper() for text in completions])
        return [(len(text), f"{len(text)} letters") for text in completions]

    options |= {"reward": chatty, "samples": 3, "eval_every": 0}
    rlnlg.train(**options | {"out": tmp_path / "whole"}, steps=3)
    for steps in (1, 3):
        rlnlg.train(**options, steps=steps)
    assert_same_run(tmp_path / "whole", options["out"])
    assert [row["logged/progress"] for row in steps_of(options["out"])] == [0.5, 1.5, 2.5]
    notes = read_rows(options["out"] / "reasons.jsonl")
    assert [note["step"] for note in notes] == [1, 1, 1, 2, 2, 2, 3, 3, 3]
    for note in notes:
        text = note["output"]
        assert (note["value"], note["reason"], note["shouted"]) == (len(text), f"{len(text)} letters", text.upper())


def test_outside_a_step_the_trainer_is_at_its_end():
    reward = load_reward(lambda output, trainer_state: trainer_state.global_step / trainer_state.max_steps)
    assert reward(["cat"], toy_examples(1)).total.tolist() == [1]


def even_rows(outputs, id):
    return [None if int(row[4:]) % 2 else 10 for row in id]


def odd_rows(output, id):
    return 3 if int(id[4:]) % 2 else None


def test_a_reward_that_abstains_is_left_out_of_the_sum_and_of_its_own_mean(options):
    comparison = rlnlg.run(**options, reward={even_rows: 0.5, odd_rows: 1}, mle_steps=0, rl_steps=1, order="file")
    [step] = steps_of(options["out"] / "rl")
    names = ("reward", "reward/even_rows", "reward/odd_rows", "reward/odd_rows/abstained")
    assert [step[name] for name in names] == pytest.approx([4, 10, 3, 0.5])
    assert comparison["systems"][1]["metrics"]["even_rows"]["score"] == 10


def test_an_output_that_no_reward_scores_is_an_error():
    with pytest.raises(UserError, match='even_rows returned None for example "row-1", and no other reward scored it'):
        load_reward(even_rows)(["a", "b"], toy_examples(2))


def test_a_group_reward_sees_each_sources_samples_together_and_a_lone_output_meets_its_reference():
    calls = []

    def rank(group, source):
        calls.append((group, source))
        return [sorted(group, key=len).index(text) for text in group]

    first, second = toy_examples(2)
    paid = load_reward(rank)(["ccc", "a", "bb", "z" * 99], [first, first, first, second]).total
    assert paid.tolist() == [2, 0, 1, 1]
    assert calls == [(["ccc", "a", "bb"], first.source), (["z" * 99, second.references[0]], second.source)]


def test_a_column_named_group_is_still_a_column():
    examples = read_examples([{"source": "a", "group": 7}])
    assert load_reward(lambda outputs, group: group)(["x"], examples).total.tolist() == [7]


def test_training_gives_a_group_reward_whole_groups(options):
    sizes = []
    options |= {"reward": lambda group: sizes.append(len(group)) or list(map(len, group)), "samples": 5}
    rlnlg.train(**options, steps=1, eval_every=0, batch_tokens=80)
    assert sizes[-4:] == [5] * 4
    with pytest.raises(UserError, match="intermediate: a reward that ranks a group"):
        rlnlg.train(**options, intermediate=True)
