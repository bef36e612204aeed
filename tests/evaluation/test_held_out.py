"""No verdict rests on rows that a system was trained on."""

import csv
import re

import pytest

import rlnlg
from tests.tiny import read_rows, toy_rows

ROWS = toy_rows(60)


@pytest.fixture(scope="module")
def trained(model_folder, tmp_path_factory):
    """A run on one table, whose columns only its options name."""
    folder = tmp_path_factory.mktemp("one-file")
    with (folder / "calls.csv").open("w") as file:
        csv.writer(file).writerows([("said", "noted"), *((row["source"], row["references"][0]) for row in ROWS)])
    settings = {"steps": 2, "batch_size": 4, "samples": 2, "max_output_tokens": 10, "precision": "fp32"}
    columns = {"source_column": "said", "reference_column": "noted"}
    comparison = rlnlg.run(model=model_folder, data=folder / "calls.csv", out=folder / "run", **settings, **columns)
    return folder / "run", folder / "calls.csv", comparison


def test_the_file_that_a_run_was_split_from_gives_its_test_rows_and_columns(trained):
    run, table, own = trained
    comparison = rlnlg.compare([run / "mle", run], table)
    assert comparison["n"] == own["n"] == 6
    assert comparison["systems"][1]["metrics"]["rouge"] == own["systems"][1]["metrics"]["rouge"]
    assert rlnlg.evaluate(run, table)["n"] == 6


def test_outputs_for_the_whole_file_or_for_its_test_rows_can_stand_beside_the_run(trained, tmp_path):
    run, table, _ = trained
    (tmp_path / "all.txt").write_text("\n".join(row["references"][0] for row in ROWS))
    systems = rlnlg.compare([run, tmp_path / "all.txt", run / "outputs/rl.jsonl"], table, metrics="rouge1")["systems"]
    assert systems[1]["metrics"]["rouge1"]["score"] == 100
    assert systems[2]["identical"]


def test_where_some_rows_were_trained_on_the_verdict_rests_on_the_others(trained, tmp_path):
    run = trained[0]
    held_out = {row["source"] for path in (run / "rl/held-out").iterdir() for row in read_rows(path)}
    seen, unseen = [row for row in ROWS if row["source"] not in held_out], toy_rows(8, seed=77)
    unseen = [row | {"id": f"new-{row['id']}"} for row in unseen]
    outputs = [row["references"][0] for row in seen] + rlnlg.generate(run, unseen)
    comparison = rlnlg.compare(
        [run, outputs], [*seen, *unseen], metrics="rouge1", all_pairs=True, table=tmp_path / "t.tex"
    )
    system = comparison["systems"][1]
    assert system["metrics"]["rouge1"]["p"] < 0.05
    assert (system["verdict"], comparison["held_out"]["n"]) == ("no evidence", 8)
    assert "The verdicts rest on the 8 of 56 rows that no system was trained on." in comparison["verdicts"]
    assert re.search(
        "trained on 48 of the examples.*on the 8 examples that", (tmp_path / "t.tex").read_text(), re.DOTALL
    )


def test_training_rows_alone_get_no_verdict(trained):
    run, table, _ = trained
    comparison = rlnlg.compare([run / "mle", run], table, split="train")
    assert [system["verdict"] for system in comparison["systems"]] == [None] * 3
    assert comparison["verdicts"][0].startswith("There is no verdict")


def test_outputs_for_a_file_whose_equal_entries_were_joined_keep_their_rows(model_folder, tmp_path):
    texts = [f"A{number} is B{number}" for number in (0, 1, 2, *range(30))]
    triples = (
        f"<modifiedtripleset><mtriple>{text.replace('is', '| p |')}</mtriple></modifiedtripleset>" for text in texts
    )
    entries = "".join(f"<entry>{triple}<lex>{text}</lex></entry>" for triple, text in zip(triples, texts, strict=True))
    (data := tmp_path / "data.xml").write_text(f"<benchmark><entries>{entries}</entries></benchmark>")
    rlnlg.train(model=model_folder, data=data, out=tmp_path / "run", steps=1, eval_every=0, max_output_tokens=10)
    assert (
        rlnlg.compare([tmp_path / "run", texts], data, metrics="rouge1")["systems"][1]["metrics"]["rouge1"]["score"]
        == 100
    )
