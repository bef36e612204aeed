import math
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoConfig, AutoModelForCausalLM

import rlnlg
from rlnlg.cli import main
from rlnlg.config import Generation
from rlnlg.data.example import Example
from rlnlg.rewards import Context, load_reward
from rlnlg.rewards.kneser_ney import arpa_lines
from tests.tiny import read_rows, saved, tokenizer_for

CHEAP_UNKNOWN = "\\data\\\nngram 1=7\nngram 2=1\n\n\\1-grams:\n{}\n\\2-grams:\n-1\t<s> the\n\n\\end\\\n".format(
    "-0.1\t<unk>\t0\n0\t<s>\t0\n" + "".join(f"-1\t{word}\t0\n" for word in ("</s>", "the", "cat", "sat", "U.S."))
)


def paid(outputs, lm):
    return load_reward("fluency", Generation(lm=str(lm)))(outputs, [Example("1", "a")] * len(outputs)).total


@pytest.fixture
def arpa(tmp_path):
    (tmp_path / "cheap.arpa").write_text(CHEAP_UNKNOWN)
    return tmp_path / "cheap.arpa"


def test_three_words_that_score_minus_four_have_perplexity_ten(arpa):
    found = rlnlg.evaluate(["the cat sat"], ["a"], metrics="perplexity,fluency", lm=arpa)["metrics"]
    assert [found[name]["score"] for name in found] == pytest.approx([10, 10])
    assert paid(["The cat SAT", "the U.S. sat"], arpa) == pytest.approx([0.1, 0.1])


def test_the_reward_prefers_neither_unknown_words_nor_silence(arpa):
    known, *others = paid(["the cat sat", "the cat zzz", "zzz zzz zzz", "<unk> <s> </s>", "", "..."], arpa)
    assert known > others[0] > others[1] > others[3] == others[4] == 0
    assert others[2] < others[0]
    assert load_reward(f"-perplexity(lm={arpa})")(["the cat sat"], [Example("1", "a")]).total == pytest.approx(0.1)


def test_a_small_model_has_the_probabilities_worked_by_hand():
    """Discounts of 0.5, 1 and 1.5. Words seen after a, b and </s> differ in 1, 2 and 1 ways, and 4 can be predicted."""
    lines = [line.rstrip("\n").split("\t") for line in arpa_lines([["a", "b"], ["b"]], 2) if "\t" in line]
    found = {line[1]: 10 ** float(line[0]) for line in lines}
    unigrams = {"<unk>": 1 / 8, "<s>": 1, "a": 1 / 8 + 1 / 8, "b": 1 / 4 + 1 / 8, "</s>": 1 / 8 + 1 / 8}
    bigrams = {"<s> a": 1 / 4 + 1 / 8, "<s> b": 1 / 4 + 3 / 16, "a b": 1 / 2 + 3 / 16, "b </s>": 1 / 2 + 1 / 8}
    assert found == pytest.approx(unigrams | bigrams)


@settings(max_examples=25)
@given(
    st.lists(st.lists(st.sampled_from("abcdef"), min_size=1, max_size=8), min_size=1, max_size=40), st.integers(2, 5)
)
def test_every_context_has_probabilities_that_add_up_to_one(tmp_path_factory, sentences, order):
    kenlm = pytest.importorskip("kenlm")
    (path := tmp_path_factory.getbasetemp() / "any.arpa").write_text("".join(arpa_lines(sentences, order)))
    model, vocabulary = kenlm.Model(str(path)), {word for sentence in sentences for word in sentence}
    for context in ([], sentences[0][:1], sentences[-1], ["zzz", "a"]):
        scores = [list(model.full_scores(" ".join([*context, word]))) for word in (*vocabulary, "zzz", "")]
        assert sum(10 ** own[len(context)][0] for own in scores) == pytest.approx(1, abs=1e-4)


def test_the_command_estimates_from_text_or_from_references(tmp_path, options):
    references = [text for row in read_rows(options["data"] / "train.jsonl") for text in row["references"]]
    (tmp_path / "text.txt").write_text("\r\n".join(references), encoding="utf-8-sig")
    for name, data in {"a.arpa": tmp_path / "text.txt", "b.arpa": options["data"]}.items():
        assert main(["lm", "--data", str(data), "--out", str(tmp_path / name)]) == 0
    assert (tmp_path / "a.arpa").read_text() == (tmp_path / "b.arpa").read_text()
    seen, reversed_ = paid([references[0], " ".join(references[0].split()[::-1])], tmp_path / "a.arpa")
    assert seen > 2 * reversed_
    comparison = rlnlg.run(**options, steps=1, reward="rouge1 + fluency")
    named = rlnlg.evaluate(options["out"], options["data"], metrics="fluency", lm=tmp_path / "a.arpa")["metrics"]
    assert comparison["systems"][1]["metrics"]["fluency"]["score"] == named["fluency"]["score"]


def test_the_default_model_does_not_pay_a_training_row_for_matching_its_reference():
    rows = [Example(str(n), f"source {n}", (f"the cat w{n} sat",)) for n in range(20)]
    reward = load_reward("fluency", Context(training_rows=lambda: rows))
    for number, row in enumerate(rows):
        own, unknown = reward([f"the cat w{number} sat", "the cat zzz sat"], [row] * 2).total
        assert own == unknown
    known, unknown = reward(["the cat w0 sat", "the cat zzz sat"], [Example("held out", "other")] * 2).total
    assert known > 2 * unknown


def test_without_kenlm_only_asking_for_it_fails_and_before_training(options, monkeypatch, no_model_loads):
    monkeypatch.setitem(sys.modules, "kenlm", None)
    assert rlnlg.evaluate("copy", options["data"])["n"] == 8
    with pytest.raises(rlnlg.UserError, match="scripts/install-kenlm"):
        rlnlg.train(**options, reward="dress_bleu")


def test_a_missing_or_unreadable_model_is_named(tmp_path):
    pytest.importorskip("kenlm")
    (tmp_path / "notes.txt").write_text("not a model\n")
    for lm, message in ((None, "give --lm"), ("no.arpa", "no file no.arpa"), (tmp_path / "notes.txt", "not an ARPA")):
        with pytest.raises(rlnlg.UserError, match=message):
            rlnlg.evaluate(["a"], ["a"], metrics="perplexity", lm=lm)


def test_a_causal_model_scores_as_its_own_loss_does_and_reads_all_of_a_long_text(tmp_path):
    tokenizer = tokenizer_for("bart")
    sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 16, "initializer_range": 0.5}
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model("gpt2", vocab_size=len(tokenizer), **sizes)).eval()
    texts = ["the cat sat", "a dog ran near the lake", "", "the cat " * 20 + "sat", "the cat " * 20 + "ran"]
    found = paid(texts, saved(tmp_path, model, tokenizer))
    rows = [tokenizer(text, return_tensors="pt")["input_ids"][:, :-1] for text in texts[:2]]
    assert found[:3] == pytest.approx([*(math.exp(-model(ids, labels=ids).loss.item()) for ids in rows), 0], rel=1e-4)
    assert not np.isclose(found[3], found[4])
