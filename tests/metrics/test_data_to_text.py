import pytest
import sacrebleu

import rlnlg
from rlnlg.data.example import Example
from rlnlg.data.records import read_record
from rlnlg.data.splits import evenly_spaced, read_split
from rlnlg.metrics import get_metric
from rlnlg.metrics.mentions import Text
from rlnlg.metrics.slots import slot_errors
from rlnlg.rewards import load_reward

PUB = "name[The Indian Mill], eatType[pub], priceRange[less than £20], familyFriendly[no]"
PILOT = "Al_Bean | birthDate | 1932-03-15\nAl_Bean | country | United_States\nAl_Bean | birthPlace | Köln,_Germany"


def scores(name, outputs, source, references=()):
    return get_metric(name).sentence_scores(outputs, [Example("1", source, references)] * len(outputs)).tolist()


@pytest.mark.parametrize(
    ("output", "errors"),
    [
        ("The Indian Mill is a cheap pub for adults only.", ([], [], [])),
        ("Children are not welcome at Indian Mill, a pub with prices under £20.", ([], [], [])),
        ("The Indian Mill is a low-priced, non family-friendly pub.", ([], [], [])),
        ("It is a cheap pub that isn't kid friendly.", (["name"], [], [])),
        ("The Indian Mill is a pub.", (["price range", "family friendly"], [], [])),
        ("The Indian Mill is an expensive, family-friendly pub.", ([], [], ["price range", "family friendly"])),
        ("The Indian Mill is a cheap French pub near Avalon since 1990. No kids.", ([], ["food", "near", "1990"], [])),
    ],
)
def test_slot_errors_allow_for_paraphrase(output, errors):
    assert slot_errors(output, read_record(PUB)) == (*errors, 4)
    assert scores("slot_error", [output], PUB) == [25 * sum(map(len, errors))]


def test_the_reward_prefers_all_the_slots_to_some_and_some_to_silence():
    outputs = ["The Indian Mill is a cheap pub for adults only.", "The Indian Mill is a pub.", ""]
    assert load_reward("slot_error")(outputs, [Example("1", PUB)] * 3).total.tolist() == [0, -0.5, -1]


def test_entities_are_found_as_people_write_them():
    outputs = ["American Al Bean was born in Koln on March 15th, 1932.", "Al Bean was born in 1932 in Germany.", ""]
    assert scores("entity_coverage", outputs, PILOT) == [100, 25, 0]


@pytest.mark.parametrize(
    ("value", "right", "wrong"),
    [
        ("Austria", "It is Austrian.", "It is in Australia."),
        ("Belgium", "It is Belgian.", "It is in Belgrade."),
        ("Portugal", "It is Portuguese.", "It is in Portumna."),
        ("India", "It is Indian.", "It is in Indiana."),
        ("Christina Johnson", "It is Johnson, Christina.", "It is Christopher Johnston."),
        ("United States", "It is in the US.", "Bob told us so."),
        ("March 3, 1987", "On 3 March 1987.", "On March 3, 1950."),
        ("-5", "It is minus 5.", "It is 5 degrees."),
        ("上海", "他出生于上海。", "他出生于海南，在北京上学。"),
    ],
)
def test_a_similar_entity_is_no_mention(value, right, wrong):
    assert (Text(right).mentions(value), Text(wrong).mentions(value)) == (True, False)


@pytest.mark.parametrize(
    ("slot", "output", "errors"),
    [
        ("customer rating[high]", "Aromi is not highly rated.", 1),
        ("priceRange[high]", "Aromi is not very expensive.", 1),
        ("area[city centre]", "Aromi is not in the city centre.", 1),
        ("familyFriendly[yes]", "Aromi is not cheap. It is family friendly.", 0),
        ("familyFriendly[no]", "Aromi is not expensive and is family friendly.", 1),
        ("familyFriendly[no]", "Aromi is not very\nfamily friendly.", 0),
        ("eatType[pub], familyFriendly[no]", "Aromi is not a pub for families.", 0),
        ("eatType[pub], near[Yum! Indian]", "Aromi is a pub by Yum! Indian.", 0),
    ],
)
def test_a_negation_denies_its_value_and_ends_with_its_clause(slot, output, errors):
    assert scores("slot_error", [output], f"name[Aromi], {slot}") == [50 * errors]


def test_an_addition_costs_something_where_the_record_has_no_slots():
    assert scores("slot_error", ["Goodbye.", "Call 555."], "goodbye()") == [0, 100]


def test_a_graphs_entities_are_its_names_and_numbers():
    graph = '(h / have-03 :ARG0 (p / person :name (n / name :op1 "Al")) :ARG1 (c / cat :quant 3))'
    assert scores("entity_coverage", ["Al has three", "A person has a cat named Al"], graph) == [100, 50]


def test_parent_against_a_case_worked_by_hand():
    # Of "a b c x" and the values "a b" and "c d": precision 3/4, (2 + 1/2)/3, (1 + 2/3)/2 and 3/4.
    precision = (3 / 4 * 2.5 / 3 * (5 / 3) / 2 * 3 / 4) ** 0.25
    recall = ((3 / 4 * 2 / 3 * 1 / 2 * 1e-5) ** 0.25 * (1 + 1 / 2) / 2) ** 0.5
    found = scores("parent", ["a b c x", "a b c d", ""], "one: a b\ntwo: c d", ("a b c d",))
    assert found == pytest.approx([200 * precision * recall / (precision + recall), 100, 0])


def test_ter_is_sacrebleus():
    outputs, references = (
        ["on the mat the cat sat", "A dog ran."],
        [["The cat sat on the mat", "a dog ran fast."], ["a cat sat", "dogs run"]],
    )
    rows = [{"source": "a", "references": list(own)} for own in zip(*references, strict=True)]
    assert rlnlg.evaluate(outputs, rows, metrics="ter")["metrics"]["ter"]["score"] == pytest.approx(
        sacrebleu.corpus_ter(outputs, references).score
    )


def test_a_source_that_is_no_record_is_named():
    with pytest.raises(rlnlg.UserError, match=r"entity_coverage needs triples.*'The cat sat\.'"):
        scores("entity_coverage", ["a"], "The cat sat.")


def test_results_are_split_by_a_column(capsys):
    rows = [{"source": PILOT, "seen": seen} for seen in (True, False, True)]
    first, second, settings = (
        ["Al Bean", "", "Al Bean, Koln"],
        ["Al Bean"] * 3,
        {"metrics": "entity_coverage", "group_by": "seen"},
    )
    groups = rlnlg.evaluate(first, rows, **settings)["groups"]
    assert {key: (one["n"], one["metrics"]["entity_coverage"]["score"]) for key, one in groups.items()} == {
        "false": (1, 0),
        "true": (2, 37.5),
    }
    groups = rlnlg.compare({"a": first, "b": second}, rows, **settings)["groups"]
    assert [one["systems"][1]["metrics"]["entity_coverage"]["delta"] for one in groups.values()] == [25, -12.5]
    with pytest.raises(rlnlg.UserError, match='no row has a column "kind"; their other columns are seen'):
        rlnlg.evaluate(first, rows, metrics="entity_coverage", group_by="kind")


@pytest.mark.parametrize("name", ["e2e", "rnnlg-restaurant"])
def test_few_human_references_are_found_to_miss_or_misstate_a_slot(name, public_data):
    pairs = evenly_spaced(
        [(text, row.source) for row in read_split(public_data / name, "test") for text in row.references], 1000
    )
    found = [slot_errors(text, read_record(source)) for text, source in pairs]
    assert sum(bool(one.missing or one.wrong) for one in found) < 0.05 * len(found)
