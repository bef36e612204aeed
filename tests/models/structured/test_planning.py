import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rlnlg
from rlnlg.cli import main
from rlnlg.data.example import Example
from rlnlg.data.records import Fact
from rlnlg.models.structured import planner as planning
from rlnlg.models.structured.planner import Planner
from rlnlg.models.structured.plans import followed_plan, given_plan, triples_of, written
from rlnlg.models.structured.realiser import learn_plans
from tests.architectures import SIZES
from tests.tiny import assert_same_run, read_rows, write_rows

ROW = Example("1", "Ada_Byron | birthPlace | London\nLondon | country | England\nAda_Byron | field | logic")
FACTS = triples_of(ROW)
BORN, COUNTRY, FIELD = map(list, FACTS)
TEXT = "Logic was the field of Ada Byron. She was born in London, England."


@settings(max_examples=30)
@given(st.lists(st.tuples(*[st.sampled_from("abcd")] * 3), min_size=1, max_size=3))
def test_every_plan_has_each_triple_once_in_connected_sentences_and_can_be_given_back(triples):
    row = Example("1", "\n".join(map(" | ".join, triples)))
    facts = triples_of(row)
    for _, plan in Planner({}).ranked(facts, 10**6):
        assert sorted(move.fact for move in plan) == list(range(len(facts)))
        sentences = written(facts, plan)
        assert all(
            one[0] in {name for earlier in own[:at] for name in earlier[::2]}
            for own in sentences
            for at, one in enumerate(own)
            if at
        )
        assert written(facts, given_plan(replace(row, columns={"plan": json.dumps(sentences)}))) == sentences


def test_two_joined_triples_have_twelve_plans():
    # Two orders; as two sentences each goes either way, and as one the second must start from the shared entity.
    assert len(Planner({}).ranked(FACTS[:2], 100)) == 2 * (4 + 2)


def test_a_references_plan_is_read_off_its_entities():
    plan, sentences = followed_plan(FACTS, TEXT)
    assert written(FACTS, plan) == [[FIELD[::-1]], [BORN, COUNTRY]]
    assert sentences == ["Logic was the field of Ada Byron.", None]
    assert followed_plan(FACTS, "Ada Byron was born in London, England.") is None
    assert followed_plan(FACTS, TEXT + " How nice.") is None


def test_a_name_within_a_longer_one_is_no_mention():
    facts = [Fact("Aarhus Airport", "elevation", "25"), Fact("Aarhus Airport", "city served", "Aarhus")]
    assert followed_plan(facts, "Aarhus Airport is 25 metres up.") is None
    plan, _ = followed_plan(facts, "Aarhus Airport is 25 metres up. It serves Aarhus.")
    assert [move.starts_sentence for move in plan] == [True, True]


def test_the_planner_carries_what_references_do_over_to_other_entities():
    planner, rows = learn_plans([replace(ROW, references=(TEXT,))], Planner({}))
    assert [(row.source, row.references) for row in rows] == [("logic | field-of | Ada Byron", (TEXT[:33],))]
    other = Example("2", "Rome | country | Italy\nMax | field | art\nMax | birthPlace | Rome")
    expected = [[["art", "field", "Max"]], [["Max", "birth place", "Rome"], ["Rome", "country", "Italy"]]]
    assert written(*planner.plan(other)) == expected


@pytest.mark.parametrize("size", [7, 30, 200])
def test_the_search_weighs_a_bounded_number_of_plans(size, monkeypatch):
    weighed, events = [], planning._decisions
    monkeypatch.setattr(planning, "_decisions", lambda *given: weighed.append(1) or events(*given))
    assert len(Planner({}).best(tuple(Fact("hub", f"r{n}", f"e{n}") for n in range(size)))) == size
    assert len(weighed) <= 2 * max(planning.EFFORT, size**2) + 1000


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ([[BORN, COUNTRY]], "leaves out Ada Byron . field . logic"),
        ([[BORN, BORN]], "which its source lacks or has less often"),
        ([BORN, COUNTRY, FIELD], "must be a list of sentences"),
        ("first this", "must be a list of sentences"),
    ],
)
def test_a_bad_plan_is_named(plan, message):
    with pytest.raises(rlnlg.UserError, match=f'the plan of example "1" .*{message}'):
        given_plan(replace(ROW, columns={"plan": plan}))


def test_a_planned_model_resumes_shows_its_plan_follows_a_forced_one_and_learns_by_rl(tmp_path, capsys):
    source = "Max | home | Rome\nMax | job | cook"
    texts = ["Max lives in Rome. Max is a cook."] * 5 + [
        "A cook is Max. Rome is home to Max.",
        "Max of Rome is a cook.",
    ] * 2
    rows = [
        {"source": source, "references": texts},
        {"source": "Max | home | Rome", "references": "Max lives in Rome."},
    ]
    data = {"data": rows, "validation": rows, "test": rows, "eval_every": 0, "warmup": 2}
    options = {**SIZES, **data, "model": "pointer-generator", "task": "data-to-text", "plan": True, "lr": 0.02}
    for out, steps in (("whole", 3), ("resumed", 2), ("resumed", 3)):
        rlnlg.train(**options, steps=steps, out=tmp_path / out)
    assert_same_run(tmp_path / "whole", tmp_path / "resumed")
    rlnlg.train(**options, steps=120, out=tmp_path / "whole")

    home, job = ["Max", "home", "Rome"], ["Max", "job", "cook"]
    plans = [None, [[job[::-1]], [home]], [[home, job]]]
    file = write_rows(tmp_path / "asked.jsonl", [{"source": source, "plan": plan} for plan in plans])
    assert main(["generate", str(tmp_path / "whole"), "--data", str(file), "--plans"]) == 0
    assert [(row["output"], row["plan"]) for row in map(json.loads, capsys.readouterr().out.splitlines())] == [
        (texts[0], [[home], [job]]),
        ("A cook is Max. Max lives in Rome.", plans[1]),
        (texts[-1], plans[2]),
    ]
    bare = {**data, "data": [source]}
    rlnlg.train(
        **bare,
        keep="none",
        model=tmp_path / "resumed",
        reward="entity_coverage",
        lr=0.03,
        steps=12,
        guard=False,
        out=tmp_path / "rl",
    )
    log = read_rows(tmp_path / "rl/metrics.jsonl")
    assert log[-1]["reward"] > max(log[0]["reward"], 0.9)
