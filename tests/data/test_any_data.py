"""Rows of any shape read by general options: prompts with columns, translation pairs, workbooks, bare references."""

import json

import openpyxl
import pytest

import rlnlg
from rlnlg.cli import main
from rlnlg.config import Columns, Generation, columns_for
from rlnlg.data.conversations import prompt_of
from rlnlg.data.readers import read_examples
from rlnlg.data.splits import read_split
from rlnlg.training.preparation import prepare
from tests.tiny import saved, tiny_model, tiny_policy, write_rows

INSTRUCTED = [
    {"instruction": "the old", "input": "cat sat on mat", "output": "cat"},
    {"instruction": "a new", "input": "", "output": "dog"},
]
ENGLISH, GERMAN = ["The gate is shut.", "Snow fell."], ["Das Tor ist zu.", "Es fiel Schnee."]
TRANSLATION = {"task": "translate", "source_language": "English", "language": "de"}


def read(data, **settings):
    generation = Generation(**{key: value for key, value in settings.items() if key in Generation.model_fields})
    return read_split(data, "test", columns=columns_for([settings], generation)), generation


def test_a_prompts_fields_are_filled_from_the_columns_and_are_the_source():
    rows, settings = read(INSTRUCTED, prompt="Do {instruction}\nTo {input}\nDone:")
    assert [(row.source, row.references) for row in rows] == [
        ("the old\ncat sat on mat", ("cat",)),
        ("a new", ("dog",)),
    ]
    assert [str(prompt_of(row, settings)) for row in rows] == [
        "Do the old\nTo cat sat on mat\nDone:",
        "Do a new\nTo \nDone:",
    ]


def test_a_long_source_is_cut_and_a_column_after_it_is_not():
    policy = tiny_policy(prompt="{source} {about.animal}", max_source_tokens=6)
    [row] = read_examples([{"source": "cat " * 9, "about": {"animal": "big red dog"}}])
    ids = policy.tokens.source(prompt_of(row, policy.settings))
    assert policy.tokens.tokenizer.decode(ids) == "cat cat big red dog </s>"


def test_a_run_remembers_its_prompts_columns_and_outputs_follow_them(options):
    rows = [{"source": "the cat sat on mat", "first": word, "references": [word]} for word in ("big dog", "old bird")]
    with pytest.raises(rlnlg.UserError, match=r"\{first\} is the reference"):
        rlnlg.train(**options | {"data": rows}, prompt="{first} {source}", steps=0, eval_every=0)
    rows = [{**row, "references": ["cat"]} for row in rows]
    rlnlg.train(**options | {"data": rows}, prompt="{first} {source}", steps=0, eval_every=0)
    expected = rlnlg.generate(options["model"], [f"{row['first']} {row['source']}" for row in rows])
    assert [rlnlg.generate(options["out"], [row])[0] for row in rows] == expected
    assert rlnlg.load(options["out"])(rows[1]) == expected[1] != expected[0]
    with pytest.raises(rlnlg.UserError, match=r"nothing fills \{first\}"):
        rlnlg.load(options["out"])("the cat")


def test_translation_pairs_read_alike_from_files_fields_and_columns(tmp_path):
    (tmp_path / "test.en").write_text("\n".join(ENGLISH))
    (tmp_path / "test.de").write_text("\n".join(GERMAN))
    pairs = [{"de": german, "en": english} for english, german in zip(ENGLISH, GERMAN, strict=True)]
    for data in (tmp_path, tmp_path / "test.de", pairs, [{"translation": pair} for pair in pairs]):
        rows, _ = read(data, **TRANSLATION)
        assert [(row.source, *row.references) for row in rows] == list(zip(ENGLISH, GERMAN, strict=True))
    scores = rlnlg.evaluate(GERMAN, tmp_path, **TRANSLATION)["metrics"]
    assert [round(scores[name]["score"]) for name in ("bleu", "chrf")] == [100, 100]
    with pytest.raises(rlnlg.UserError, match="give --task translate"):
        read(tmp_path)
    with pytest.raises(rlnlg.UserError, match=r"there is no .*test\.fr"):
        read(tmp_path, **TRANSLATION | {"source_language": "fr"})


@pytest.mark.parametrize(
    ("family", "prompt"),
    [
        ("t5", "translate English to German: "),
        ("marian", ""),
        ("llama", "Translate this text from English into German"),
    ],
)
def test_the_default_prompt_of_translation_suits_the_model(family, prompt, tmp_path):
    rows = [{"en": "the cat", "de": "Katze"}]
    given = {"model": str(saved(tmp_path, *tiny_model(family))), "data": rows, "eval_every": 0, **TRANSLATION}
    assert prepare([given], ["mle"])[0].config.prompt.partition(".")[0] == prompt


def test_a_workbook_reads_as_its_csv_would_and_two_sheets_are_refused(tmp_path):
    book = openpyxl.Workbook()
    for row in ([], ["id", "source", "target", "year"], [7, 'He said "no".\nShe\tleft.', "NA", 1999], [8, "Łódź", "x"]):
        book.active.append(row)
    book.create_sheet("empty")
    book.save(path := tmp_path / "rows.xlsx")
    assert [(row.id, row.source, row.references, row.columns) for row in read_examples(path)] == [
        ("7", 'He said "no".\nShe\tleft.', ("NA",), {"year": "1999"}),
        ("8", "Łódź", ("x",), {"year": ""}),
    ]
    book["empty"].append(["a note"])
    book.save(path)
    with pytest.raises(rlnlg.UserError, match="has the sheets Sheet and empty"):
        read_examples(path)


def test_a_table_of_cells_is_a_line_for_each_of_its_rows():
    table = [[{"value": "Year"}, {"value": "Boats"}], [{"value": "1901"}, {"value": "12"}]]
    row = {"table": table, "title": "The harbour", "notes": [{"text": "It had 12 boats."}]}
    [example] = read_examples([row], columns=Columns(source_column="title,table.value", reference_column="notes.text"))
    assert (example.source, example.references) == ("The harbour\nYear | Boats\n1901 | 12", ("It had 12 boats.",))


def test_references_with_no_sources_score_as_they_do_in_rows(tmp_path, capsys):
    groups = [["The inn is by the weir.", "By the weir is an inn."], ["A cafe sells cheap tea."]]
    outputs = ["An inn is by the weir.", "A cafe sells tea."]
    (grouped := tmp_path / "all.txt").write_bytes("\r\n\r\n".join(map("\r\n".join, groups)).encode() + b"\r\n\r\n")
    files = [tmp_path / "reference0", tmp_path / "reference1"]
    files[0].write_text(f"{groups[0][0]}\n{groups[1][0]}\n")
    files[1].write_text(f"{groups[0][1]}\n\n")
    rows = [{"source": f"row {number}", "references": group} for number, group in enumerate(groups)]
    expected = rlnlg.evaluate(outputs, rows, metrics="bleu,rougeL")["metrics"]
    for references in (grouped, files):
        assert rlnlg.evaluate(outputs, references=references, metrics="bleu,rougeL")["metrics"] == expected
    assert rlnlg.evaluate(outputs, ["a", "b"], references=files, metrics="bleu,rougeL")["metrics"] == expected

    (system := tmp_path / "outputs.json").write_text(json.dumps(outputs))
    report = ["--report", str(tmp_path / "report.html"), "--task", "data-to-text", "--json"]
    assert main(["compare", f"a={system}", f"b={system}", *report, "--references", str(grouped)]) == 0
    comparison = json.loads(capsys.readouterr().out)
    assert [list(system["metrics"]) for system in comparison["systems"]] == [["bleu", "chrf", "repetition"]] * 2
    for system, metrics in (("copy", "bleu"), (outputs, "sari"), (outputs, "meaning")):
        with pytest.raises(rlnlg.UserError, match="the sources; give --data"):
            rlnlg.evaluate(system, references=files, metrics=metrics)


def test_a_column_is_a_system_unless_it_is_the_references(tmp_path):
    rows = [{"source": "the cat sat", "target": "a cat", "theirs": text} for text in ("a cat", "dog")]
    data = write_rows(tmp_path / "rows.jsonl", rows)
    assert rlnlg.evaluate("column:theirs", data, metrics="rouge1")["metrics"]["rouge1"]["score"] == 50
    with pytest.raises(rlnlg.UserError, match="holds the references"):
        rlnlg.evaluate("column:target", data)
