import random

import pytest

import rlnlg
from rlnlg.data.splits import read_split
from rlnlg.evaluation.habits import pattern_flags

DEMO = read_split(rlnlg.__path__[0] + "/data/demo", "test")
SOUND = [row.references[0] for row in DEMO]


def kinds(system):
    return {flag["kind"] for flag in system["flags"]}


def summaries(openers, naming):
    """Forty, of which so many open with the second speaker and so many name the first."""
    return [
        f"{'#Person2#' if row < openers else f'Someone{row}'} tells {'#Person1#' if row < naming else 'it'} w{row}."
        for row in range(40)
    ]


def test_collapse_onto_one_speaker_is_flagged_and_spoils_a_gain():
    rows = [{"source": f"talk {n}", "references": [text]} for n, text in enumerate(summaries(13, 33))]
    poor = [f"Nobody{row} spoke{row} to{row} #Person1#." for row in range(40)]
    system = rlnlg.compare([poor, summaries(40, 0)], rows, metrics="rouge1")["systems"][1]
    messages = [flag["message"] for flag in system["flags"] if flag["kind"] == "pattern"]
    assert messages[1] == '0% of outputs contain "#Person1#", against 82% of references'
    assert system["verdict"] == "higher-scoring but degraded"


def test_an_overused_opening_is_named_and_is_not_new_if_the_first_system_has_it():
    outputs, references = summaries(40, 33), summaries(13, 33)
    [(flag, is_new)] = pattern_flags(outputs, references, references, "references")
    assert (flag["message"], is_new) == ('100% of outputs begin with "#Person2#", against 32% of references', True)
    assert [is_new for _, is_new in pattern_flags(outputs, references, summaries(38, 33), "references")] == [False]


def test_two_samples_of_sound_text_show_no_pattern():
    for seed in range(100):
        texts = random.Random(seed).sample(SOUND, 50)
        assert pattern_flags(texts[:25], texts[25:], texts[25:], "references") == []


@pytest.mark.parametrize(
    ("restyle", "kind"), [(str.lower, "case"), (lambda text: text.replace(".", " ."), "tokenisation")]
)
def test_another_case_or_tokenisation_is_flagged_and_earns_no_verdict(restyle, kind):
    outputs = [f"{text} Then Mr Berg left." for text in SOUND]
    system = rlnlg.compare([list(map(restyle, outputs)), outputs], DEMO, metrics="ter" if kind != "case" else "bleu")
    system = system["systems"][1]
    assert next(iter(system["metrics"].values()))["p"] < 0.05
    assert (kind in kinds(system), system["verdict"]) == (True, "no evidence")
    assert "written alike: +0.00" in system["flags"][-1]["message"]


@pytest.mark.parametrize("broken_rows", [12, len(SOUND)])
def test_line_breaks_within_sentences_are_flagged_and_earn_no_verdict(broken_rows):
    plain = [" ".join(reversed(text.replace(".", "").split())) + "." for text in SOUND]
    broken = [text.replace(" ", "\n") for text in plain[:broken_rows]] + plain[broken_rows:]
    system = rlnlg.compare([plain, broken], DEMO, metrics="rougeLsum")["systems"][1]
    assert system["metrics"]["rougeLsum"]["p"] < 0.05 < system["metrics"]["rougeLsum"]["delta"]
    assert ("line-breaks" in kinds(system), system["verdict"]) == (True, "no evidence")
    assert "written alike: +0.00" in system["flags"][-1]["message"]


def test_references_that_are_lists_do_not_hide_line_breaks():
    rows = [{"source": "A list.", "references": [f"red {n} fox runs\nblue {n} bird sings"]} for n in range(30)]
    plain = [f"runs fox {n} red" for n in range(30)]
    broken = [text.replace(" ", "\n") for text in plain]
    system = rlnlg.compare([plain, broken], rows, metrics="rougeLsum")["systems"][1]
    assert system["metrics"]["rougeLsum"]["delta"] > 20
    assert ("line-breaks" in kinds(system), system["verdict"]) == (True, "no evidence")


@pytest.mark.parametrize("quoted", ["", ' He said " no . "'])
def test_a_sentence_on_each_line_is_not_flagged(quoted):
    outputs = [f"{text}{quoted} Then Mr Berg left." for text in SOUND]
    system = rlnlg.compare([outputs, [text.replace(" Then", "\nThen") for text in outputs]], DEMO)["systems"][1]
    assert "line-breaks" not in kinds(system)
