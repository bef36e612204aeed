"""Data that could be read as something else without any sign."""

import pandas as pd
import pytest

import rlnlg
from rlnlg.data.splits import load_splits
from tests.tiny import toy_rows, write_rows

TEXTS = ["The mill has shut for good.", "A cat sat on the mat today.", "Prices rose again in the spring."]


@pytest.mark.parametrize("line", ['{{"references": ["{}"]}}', '["{}"]', "{}\tIn other words."])
def test_references_that_are_not_bare_text_are_refused(line, tmp_path):
    (file := tmp_path / "references").write_text("\n".join(map(line.format, TEXTS)))
    with pytest.raises(rlnlg.UserError, match="every line of"):
        rlnlg.evaluate(TEXTS, references=file, metrics="bleu")


def test_a_file_of_references_needs_a_line_for_each_row(tmp_path):
    first, second = files = [tmp_path / name for name in "ab"]
    first.write_text("\n".join(TEXTS) + "\n\n")
    second.write_text("One.\nThree.\n")
    with pytest.raises(rlnlg.UserError, match="2 lines for 3 rows"):
        rlnlg.evaluate(TEXTS, references=files, metrics="bleu")
    second.write_text("One.\nTwo.\n\n")
    assert rlnlg.evaluate(TEXTS, references=files, metrics="bleu")["n"] == 3


def test_a_language_model_does_not_learn_the_held_out_references(tmp_path):
    rows = [{"source": f"source {number}", "references": [f"it is word{number}"]} for number in range(100)]
    rlnlg.lm(rows, out=tmp_path / "model.arpa")
    learnt = {word for word in (tmp_path / "model.arpa").read_text().split() if word.startswith("word")}
    assert learnt == {row.references[0].split()[-1] for row in load_splits(rows).train}
    assert len(learnt) == 80


def test_an_exchange_under_several_system_prompts_is_in_one_split():
    turns = [
        {"system": wording, "user": f"Document {number}.", "assistant": f"Summary {number}."}
        for number in range(50)
        for wording in ("Summarise.", "Be brief.")
    ]
    splits = load_splits([{"messages": [{"role": role, "content": row[role]} for role in row]} for row in turns])
    assert len(splits.test) == 10
    assert not {row.source for row in splits.test} & {row.source for row in splits.train}


@pytest.mark.parametrize(
    ("files", "trained"),
    [
        (["fine_tune_train.jsonl", "valid.jsonl"], ["fine_tune_train.jsonl"]),
        (shards := [f"train-0000{n}-of-00002-{str(n) * 16}.jsonl" for n in (0, 1)], shards),
    ],
)
def test_the_training_files_of_a_folder(files, trained, tmp_path):
    for name in files:
        write_rows(tmp_path / name, [{"source": name, "target": "text"}])
    assert [row.source for row in load_splits(tmp_path).train] == trained


def test_a_bare_text_file_beside_another_of_its_split_is_refused(tmp_path):
    for name in ("train.txt", "train_sample.jsonl"):
        write_rows(tmp_path / name, toy_rows(2))
    with pytest.raises(rlnlg.UserError, match="two train files"):
        load_splits(tmp_path)


def test_a_language_model_does_not_read_the_other_splits(tmp_path):
    write_rows(tmp_path / "train.jsonl", [{"body": "A long text.", "lede": "short"}])
    write_rows(tmp_path / "test.jsonl", [{"body": "Another."}])
    rlnlg.lm(tmp_path, out=tmp_path / "model.arpa", source_column="body", reference_column="lede")
    assert "short" in (tmp_path / "model.arpa").read_text()


def test_conversations_that_only_end_alike_are_split_apart():
    turns = [
        (("user", f"Topic {number}."), ("assistant", "Yes."), ("user", "Bye."), ("assistant", "Bye!"))
        for number in range(50)
    ]
    assert (
        len(load_splits([{"messages": [{"role": role, "content": text} for role, text in row]} for row in turns]).test)
        == 5
    )


@pytest.mark.parametrize(("language", "text"), [("en", "Aarhus is in Denmark."), ("ru", "Орхус находится в Дании.")])
def test_a_records_references_are_those_in_the_outputs_language(language, text, tmp_path):
    (tmp_path / "data.xml").write_text(
        "<benchmark><entry><modifiedtripleset><mtriple>Aarhus | country | Denmark</mtriple></modifiedtripleset>"
        '<lex lang="en">Aarhus is in Denmark.</lex><lex lang="ru">Орхус находится в Дании.</lex></entry></benchmark>'
    )
    found = rlnlg.evaluate([text], tmp_path / "data.xml", task="data-to-text", language=language, metrics="chrf")
    assert found["metrics"]["chrf"]["score"] == 100


def test_a_record_with_no_text_in_the_outputs_language_is_refused(tmp_path):
    entry = (
        "<benchmark><entry><modifiedtripleset><mtriple>a | b | c</mtriple></modifiedtripleset>{}</entry></benchmark>"
    )
    (tmp_path / "marked.xml").write_text(entry.format('<lex lang="ru">Да.</lex>'))
    with pytest.raises(rlnlg.UserError, match="entry 1 has texts only in ru, but --language is en"):
        rlnlg.evaluate(["Yes."], tmp_path / "marked.xml", metrics="chrf")
    (tmp_path / "unmarked.xml").write_text(entry.format("<lex>Genau.</lex>"))
    found = rlnlg.evaluate(["Genau."], tmp_path / "unmarked.xml", language="de", metrics="chrf")
    assert found["metrics"]["chrf"]["score"] == 100


def test_a_mistyped_column_is_refused_in_rlnlgs_own_form_too():
    rows = [{"id": "1", "source": "a b", "references": ["a"], "edited": "b"}]
    with pytest.raises(rlnlg.UserError, match="no editted among"):
        rlnlg.evaluate(["b"], rows, reference_column="editted")


def test_a_loaded_model_reads_a_row_or_a_data_frame(model_folder):
    model, rows = rlnlg.load(model_folder, max_output_tokens=10), toy_rows(2)
    expected = model([row["source"] for row in rows])
    assert (model(pd.DataFrame(rows)), model(rows[0])) == (expected, expected[0])
