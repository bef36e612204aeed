"""The judges of meaning and grammar, with their real models, on model-written cases."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForSequenceClassification

import rlnlg
from rlnlg.config import Generation
from rlnlg.data.example import Example
from rlnlg.data.records import read_record
from rlnlg.data.splits import read_split
from rlnlg.rewards import load_reward
from rlnlg.rewards.judges import grammar, meaning
from rlnlg.rewards.judges.english import may_be_english
from rlnlg.rewards.judges.networks import NETWORKS
from rlnlg.rewards.judges.normalise import normalised
from rlnlg.rewards.judges.premises import LONGEST_PREMISE, LONGEST_SENTENCE, evidence_of, fact_sentences, sentences_of
from rlnlg.rewards.learned.inference import InferenceModel

pytestmark = pytest.mark.xdist_group("judges")

COOKING = "Water boils at a lower temperature on a mountain, and food therefore needs more time to cook."
FILLER = " ".join(f"On day {day} rain fell over the hills, and the sheep stood still." for day in range(300))
ARTICLE = f"{FILLER} The council of Leeds voted on Monday to close the old library. It had become too costly to heat."
DIALOGUE = "Ana: Can you drive me to the airport on Friday?\nBen: Sorry, my car is broken.\nAna: I will take a taxi."


def judged(kind, task, source, outputs, strength="verdict"):
    reward = load_reward(f"{kind}(strength={strength})", Generation(task=task))
    return 100 * reward(outputs, [Example("1", source)] * len(outputs)).total


@pytest.mark.parametrize("strength", NETWORKS)
@pytest.mark.parametrize(
    ("task", "source", "true", "false"),
    [
        (
            "simplify",
            COOKING,
            "On a mountain, water boils at a lower temperature. So food needs more time to cook.",
            "On a mountain, water boils at a lower temperature. So food needs no time to cook.",
        ),
        ("summarize", ARTICLE, "Leeds council voted to close a library.", "Leeds council voted to build a library."),
        ("summarize", DIALOGUE, "Ben's car is broken.", "Ben will drive Ana to the airport."),
        (
            "data-to-text",
            "Ida Berg | birthDate | 1932-03-17",
            "Ida Berg was born on 17 March 1932.",
            "Ida Berg was born on 17 July 1932.",
        ),
    ],
    ids=["sentence", "article", "dialogue", "record"],
)
def test_a_true_output_beats_a_false_one_and_silence(task, source, true, false, strength):
    right, wrong, silent = judged("meaning", task, source, [true, false, " ."], strength)
    assert right > 60
    assert wrong < right - 20
    assert silent == 0


def test_in_training_a_records_text_gains_nothing_by_running_its_sentences_together():
    cases = {
        "Ida Berg | birthPlace | Oslo\nIda Berg | occupation | Pilot": ("Ida Berg was born in Oslo", "She is a pilot."),
        "Frost | author | Bo Li\nFrost | numberOfPages | 212": ("Frost is by Bo Li", "It has 212 pages."),
        "Elm Field | location | Peru\nElm Field | runwayLength | 900": (
            "Elm Field is in Peru",
            "The runway is 900 long.",
        ),
    }
    for source, (first, second) in cases.items():
        outputs = [f"{first}. {second}", f"{first} and {second.lower()}"]
        apart, joined = judged("meaning", "data-to-text", source, outputs, "training")
        assert joined < apart + 2


def test_a_relation_that_is_turned_round_is_unsupported():
    outputs = ["Mustard is an ingredient of a ham roll.", "A ham roll is an ingredient in mustard."]
    right, wrong = -judged("unsupported", "data-to-text", "Ham roll | ingredient | Mustard", outputs)
    assert right < 10 < 70 < wrong
    right, wrong = judged("meaning", "data-to-text", "Ham roll | ingredient | Mustard", outputs)
    assert wrong < right - 25


@pytest.mark.parametrize(
    ("task", "source", "part"),
    [
        ("simplify", COOKING, "Water boils."),
        ("data-to-text", "name[The Anchor], area[riverside], familyFriendly[no]", "The Anchor is by the riverside."),
    ],
)
def test_what_is_left_out_is_omitted_and_not_unsupported(task, source, part):
    unsupported, omitted = (-judged(kind, task, source, [part])[0] for kind in ("unsupported", "omitted"))
    assert unsupported < 10 < 40 < omitted
    assert judged("meaning", task, source, [part])[0] < 60


def test_a_summary_may_leave_things_out_and_each_of_its_sentences_counts():
    true, false = "The council voted to close the library.", "The council voted to build a stadium."
    scores = judged("meaning", "summarize", ARTICLE, [true, false, f"{true} {false}"])
    assert scores[0] == 100
    assert scores[1] < 10
    assert scores[2] == pytest.approx(scores[:2].mean(), abs=0.5)


def test_a_copied_sentence_is_supported_but_not_a_fragment_that_drops_its_negation():
    source = f"{FILLER} It is not true that the mayor stole the money."
    copied, fragment = judged(
        "faithfulness", "summarize", source, [sentences_of(source)[7], "The mayor stole the money."]
    )
    assert (copied, fragment < 10) == (100, True)


@pytest.mark.parametrize("strength", NETWORKS)
def test_broken_grammar_scores_under_plain_short_and_foreign_sentences(strength):
    sound = ["Food takes longer to cook on a mountain.", "It is cold.", "Zbigniew Wrzeszcz lives in Ouagadougou."]
    broken = ["Food therefore to needs more of the.", "Mountain a on boils water the at.", "He have went to the it."]
    least_sound, most_broken = {"verdict": (70, 60), "training": (45, 25)}[strength]
    assert min(judged("grammar", "simplify", COOKING, sound, strength)) > least_sound
    assert max(judged("grammar", "simplify", COOKING, broken, strength)) < most_broken


@pytest.mark.slow
def test_the_verdict_charges_for_a_fragment_unless_its_source_has_it():
    source, fragment = "The mill has two wheels, the larger one facing the river.", "The larger one facing the river."
    outputs = [f"The mill has two wheels. {last}" for last in ("The larger one is facing the river.", fragment)]
    pairs = [*((source, output) for output in outputs), (fragment, fragment), (source, "Ʃ" + " 1,2,3,4,5,6" * 99)]
    sound, broken, copied, truncated = grammar.read_grammar(pairs, NETWORKS["verdict"].grammar)
    assert (sound.unfinished, copied.unfinished, truncated.unfinished) == (0, 0, 0)
    assert broken.unfinished > 2
    assert grammar.grammar_score(broken) < grammar.grammar_score(sound) - 0.15


@pytest.mark.parametrize("kind", ["meaning", "grammar"])
def test_case_and_tokenisation_cost_nothing(kind):
    outputs = ["Food (on a mountain) doesn't cook quickly.", "food -lrb- on a mountain -rrb- does n't cook quickly ."]
    cased, tokenised = judged(kind, "simplify", COOKING, outputs)
    assert cased == pytest.approx(tokenised)


def test_the_strengths_share_no_model_and_signatures_give_each_revision():
    training, verdict = ({value for value in vars(one).values() if isinstance(value, str)} for one in NETWORKS.values())
    assert training.isdisjoint(verdict)
    score = rlnlg.evaluate([COOKING], [COOKING], task="simplify", metrics="meaning")["metrics"]["meaning"]
    models = score["signature"].split("models:")[1].split("|")[0].split("+")
    assert [model.split("@")[0] for model in models] == [NETWORKS["verdict"].inference, NETWORKS["verdict"].encoder]
    assert [len(model.split("@")[1]) for model in models] == [12, 12]
    assert NETWORKS["training"].inference in load_reward("meaning", Generation(task="simplify")).fingerprint


def test_a_verdicts_readings_are_cached_for_every_part_of_meaning(monkeypatch):
    outputs = ["Food cooks slowly up a mountain."]
    first = judged("meaning", "simplify", COOKING, outputs)
    monkeypatch.setattr(meaning, "inference_model", lambda name: pytest.fail("the model was asked again"))
    assert judged("meaning", "simplify", COOKING, outputs) == first
    assert judged("faithfulness", "simplify", COOKING, outputs) - judged(
        "unsupported", "simplify", COOKING, outputs
    ) == pytest.approx(100)


@pytest.mark.slow(but=["meaning"])
@pytest.mark.parametrize("reward", ["meaning", "grammar"])
def test_the_training_judges_pass_the_check_of_rewards(reward):
    found = rlnlg.check_reward(reward, read_split(rlnlg.__path__[0] + "/data/demo", "train")[:6], task="simplify")
    assert found["errors"] == []
    assert found["probes"]["reference"]["mean"] > found["probes"]["shuffled"]["mean"] + 0.15


def test_text_that_is_not_english_and_graphs_are_refused():
    german = ["Der Zug nach Berlin kommt heute wegen eines Sturms leider eine halbe Stunde zu spät an."] * 20
    with pytest.raises(rlnlg.UserError, match="not English"):
        rlnlg.evaluate(german, german, metrics="meaning")
    with pytest.raises(rlnlg.UserError, match="not English"):
        rlnlg.check_reward("grammar", german)
    with pytest.raises(rlnlg.UserError, match="AMR"):
        rlnlg.evaluate(["He sleeps."], ["(s / sleep-01 :ARG0 (h / he))"], task="data-to-text", metrics="meaning")


def test_a_premise_gathers_distant_sentences_and_nothing_else():
    source = f"Ida Berg won the prize. {FILLER} The ceremony was in Oslo."
    premise = evidence_of(source).premise("ida berg won at a ceremony in oslo.")
    assert premise == "ida berg won the prize. the ceremony was in oslo."


@given(st.lists(st.sampled_from(["cat", "ran.", "The", "dog", "Oslo", "\n", "!", "é", "x" * 90]), max_size=12))
def test_a_premise_is_short_however_long_the_source(tokens):
    source = " ".join(tokens * 40)
    assert all(len(sentence.split()) <= LONGEST_SENTENCE for sentence in sentences_of(source))
    assert len(evidence_of(source).premise("the cat and a dog ran to oslo").split()) <= LONGEST_PREMISE


def test_facts_become_sentences():
    triples = "Ida_Berg | birthDate | 1932-03-17\nFrost (album) | followedBy | Thaw (album)\nRhone | length | 813 (km)"
    assert fact_sentences(read_record(triples)) == [
        "The birth date of Ida Berg is March 17, 1932.",
        "Frost is followed by Thaw.",
        "The length of Rhone is 813 km.",
    ]
    assert fact_sentences(read_record("name[Oak], familyFriendly[no], near[Elm]")) == [
        "Oak is not family friendly.",
        "Oak is near Elm.",
    ]


def test_one_spelling():
    assert normalised("`` It ’s $ 1,604.0 , is n't it ? ''") == normalised("\"It's $1604, isn't it?\"")


def test_grammar_on_a_worked_reading():
    reading = grammar.GrammarReading([34.0, 24.0, 14.0], [False, True, False], [False, False, True], [9, 16], 2.0)
    charge = (30 + 0.25 * 20 + 0.3 * 10 + 1.5 * 2) / (3 + 4)
    assert grammar.grammar_score(reading) == pytest.approx(2.718281828 ** (-charge / 3), rel=1e-4)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("distilbert/distilbert-base-uncased", [0.917413, 0.851504, 0.767342]),
        ("FacebookAI/roberta-base", [0.942622, 0.911031, 0.849654]),
    ],
)
def test_bertscore_equals_its_authors_package(model, expected):
    """From bert-score 0.3.13's `score`, with the space before a RoBERTa text that it asks its tokeniser for."""
    cases = {
        "The council will close the old library.": ["The old library is to be shut by the council."],
        "Two dogs swam in a lake at dawn.": ["A cat slept.", "At sunrise, two dogs were swimming."],
        "Zoë paid £3.50, didn't she?": ["She paid three pounds fifty."],
        "": ["Nothing was said."],
    }
    rows = [Example("1", "source", tuple(references)) for references in cases.values()]
    assert load_reward(f"bertscore(model={model})")(list(cases), rows).total == pytest.approx([*expected, 0], abs=1e-5)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("José de la Cruz won the prize for his work in São Paulo.", True),
        ("cat red lake runs", True),
        ("Le train pour Paris est en retard et les gens attendent dans la gare.", False),
        ("El tren a Madrid llega con retraso por la tormenta.", False),
        ("Pociąg do Krakowa jest spóźniony i ludzie czekają na stacji.", False),
        ("Поезд опаздывает.", False),
    ],
)
def test_other_languages_are_told_from_english(text, expected):
    assert may_be_english([text] * 10) == expected


@pytest.mark.slow
def test_the_work_that_deberta_is_spared_changes_no_score():
    name = NETWORKS["training"].inference
    ours, theirs = InferenceModel(name, torch.float32), AutoModelForSequenceClassification.from_pretrained(name)
    for premise in ("It is.", COOKING, COOKING * 9, COOKING * 20):
        logits = theirs(**ours.reader.tokenizer(premise, "Food cooks.", return_tensors="pt")).logits[0].detach()
        expected = torch.logit(logits.double().softmax(0)[ours.label])
        assert ours.log_odds([(premise, "Food cooks.")]) == pytest.approx([float(expected)], abs=1e-3)


@pytest.mark.parametrize("kind", ["meaning", "grammar"])
def test_the_training_judges_pay_no_more_for_a_copy_than_for_sound_rewording(kind):
    reworded = "Water boils at a lower temperature on a mountain, so food needs more time to cook."
    assert judged(kind, "simplify", COOKING, [COOKING, reworded], "training").tolist() == [100, 100]


def test_in_training_sound_sentences_do_not_dilute_a_false_one():
    alone, beside = (meaning.MeaningReading(claims, distance=0.1) for claims in ([-2.0], [9.0, -2.0, 9.0]))
    assert meaning.meaning_of(beside, 1).meaning > meaning.meaning_of(alone, 1).meaning + 0.2
    assert meaning.meaning_to_train_on(beside, 1).meaning == meaning.meaning_to_train_on(alone, 1).meaning < 0.4
