"""The same rows, in every format and as people save them."""

import csv
import gzip
import io
import json
import sys

import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rlnlg
from rlnlg.cluster.bundle import Bundle
from rlnlg.config import Columns, read_layers
from rlnlg.data.example import Example
from rlnlg.data.lines import LONGEST_ROW
from rlnlg.data.outputs import read_outputs
from rlnlg.data.readers import read_examples
from rlnlg.data.splits import load_splits, read_split

PAIRS = [("NA", "null"), ("007", "1e3"), ('"Hi," he said; so\u2028be\x85it', "é, ü")]
ROWS = [{"Article": source, "HIGHLIGHTS": reference} for source, reference in PAIRS]


def pairs(examples):
    return [(row.source, *row.references) for row in examples]


def table(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


CSV = table([("article", "highlights"), *PAIRS])
FILES = {
    "clean.csv": CSV,
    "marked.CSV": "\ufeff" + CSV,
    "packed.csv.gz": CSV,
    "semicolons.csv": "sep=;\r\n" + table([(" Document ", " Summary ", ""), ("", "", ""), *PAIRS, ()], delimiter=";"),
    "titled.csv": "Text\nMy data, 2024\n\n" + CSV,
    "indexed.csv": pandas.DataFrame(ROWS).to_csv(),
    "joined.csv": table([("src", "tgt"), PAIRS[0], ("src", "tgt"), *PAIRS[1:]]),
    "quoted.tsv": table([("src", "tgt"), *PAIRS], delimiter="\t"),
    "bare.tsv": "".join("\t".join(row) + "\n" for row in [("src", "tgt"), *PAIRS]),
    "tabs.txt": table([("source", "target"), *PAIRS], delimiter="\t"),
    "list.json": json.dumps(ROWS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}),
    "columns.json": pandas.DataFrame(ROWS).to_json(),
    "lines.json": "\n".join(map(json.dumps, ROWS)),
    "lines.txt": "\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_gives_the_same_rows_however_it_was_saved(name, tmp_path):
    content = FILES[name].encode()
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith("gz") else content)
    assert pairs(read_examples(tmp_path / name)) == PAIRS


texts = st.text("ab ,;|\"'\n[é", min_size=1, max_size=8).map(str.strip).filter(lambda text: text[:1] not in "[")


@given(st.lists(st.tuples(texts, texts), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_whatever_a_csv_writer_wrote_is_read_back(tmp_path_factory, rows, separator):
    (path := tmp_path_factory.getbasetemp() / "any.csv").write_bytes(
        table([("src", "tgt"), *rows], delimiter=separator).encode()
    )
    assert pairs(read_examples(path)) == rows


def test_several_references_are_numbered_columns_or_a_list_as_any_library_writes_it(tmp_path):
    cells = ['["it\'s", "b"]', "[\"it's\", 'b']", "[\"it's\"\n 'b']", "[1] is a citation"]
    (tmp_path / "lists.csv").write_text(table([("source", "references"), *(("a", cell) for cell in cells)]))
    assert [row.references for row in read_examples(tmp_path / "lists.csv")] == [("it's", "b")] * 3 + [(cells[3],)]
    frame = pandas.DataFrame(
        {"ID": [7], "dialogue": [["a", "b"]], "summary1": ["x"], "Summary 2": [float("nan")], "summary_3": ["y"]}
    )
    assert read_examples(frame) == [Example("7", "a\nb", ("x", "y"))]


def test_a_folder_has_shards_of_parquet(tmp_path):
    for name, rows in {"train-00000-of-00002": ROWS[:2], "train-00001-of-00002": ROWS[2:], "test": ROWS[:1]}.items():
        pandas.DataFrame(rows).to_parquet(tmp_path / f"{name}.parquet")
    (tmp_path / "test_outputs.jsonl").write_text("")
    assert (pairs(read_split(tmp_path, "train")), pairs(read_split(tmp_path, "test"))) == (PAIRS, PAIRS[:1])
    (tmp_path / "train-00000-of-00002.parquet").unlink()
    with pytest.raises(rlnlg.UserError, match="has 1 of train's 2 shards"):
        read_split(tmp_path, "train")


@pytest.mark.parametrize(
    "names", [("test.src", "test.tgt"), ("src-test.txt", "tgt-test.txt"), ("a.test.orig", "a.test.simp.0")]
)
def test_parallel_files_stay_in_step_and_travel_together(names, tmp_path):
    (data := tmp_path / "data").mkdir()
    for name, lines, end in zip(names, zip(*PAIRS, strict=True), ("\r\n", "\n\n\n"), strict=True):
        (data / name).write_bytes(("\ufeff" + end[-2:].replace("\n\n", "\n").join(lines) + end).encode())
    assert pairs(read_examples(data / names[0])) == pairs(read_split(data, "test")) == PAIRS
    for place in (data, data / names[0]):
        root = tmp_path / f"job-{place.name}"
        assert pairs(read_split(root / Bundle(root).setting("data", str(place)), "test")) == PAIRS
    with pytest.raises(rlnlg.UserError, match="is the data, which would be overwritten"):
        rlnlg.generate("copy", data / names[0], out=data / names[1])
    (data / names[1]).write_text("a\nb\n")
    with pytest.raises(rlnlg.UserError, match=f"{names[1]} has ended before .*{names[0]}, line 3"):
        read_split(data, "test")


def test_numbered_references_are_in_order_and_a_lone_file_is_sources(tmp_path):
    for name in ("orig", "simp", *(f"simp.{number}" for number in range(11))):
        (tmp_path / f"a.{name}").write_text(name)
    assert pairs(read_examples(tmp_path / "a.orig")) == [("orig", *(f"simp.{number}" for number in range(11)))]
    (tmp_path / "new.txt").write_text("(CNN) News.\n\n# More\n")
    assert rlnlg.generate("copy", tmp_path / "new.txt") == ["(CNN) News.", "# More"]


def test_stories_are_a_folder_or_a_split(tmp_path):
    (folder := tmp_path / "test").mkdir()
    (folder / "a1.story").write_bytes(
        b"One.\r\n\r\nTwo.\r\n\r\n@highlight\r\n\r\nFirst\r\n\r\n@highlight\r\n\r\nSecond"
    )
    (folder / "a2.story").write_text("\n\n@highlight\n\nNo article")
    assert (
        read_split(folder, "train") == read_split(tmp_path, "test") == [Example("a1", "One.\nTwo.", ("First\nSecond",))]
    )


def test_the_hub_library_reads_a_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    (folder := tmp_path / "set").mkdir()
    for split in ("train", "validation", "test"):
        (folder / f"{split}.csv").write_bytes(CSV.encode())
    splits = load_splits(f"hf:{folder}")
    assert (pairs(splits.train), pairs(splits.test), splits.carved) == (PAIRS, PAIRS, ())
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(rlnlg.UserError, match="pip install datasets"):
        load_splits(f"hf:{folder}")


def test_other_columns_are_named_and_keep_clear_of_the_rows_own(options):
    rows = [{"source": "Reuters", "Body": f"the cat sat {n}", "gist": "the cat", "lede": "sat"} for n in range(12)]
    named = {"source_column": "body", "reference_column": "gist,lede"}
    assert read_examples(rows[:1], columns=Columns(**named)) == [
        Example("1", "the cat sat 0", ("the cat", "sat"), {"source_column": "Reuters"})
    ]
    assert rlnlg.run(**options | {"data": rows}, **named, steps=1)["n"] == 1
    held_out = options["out"] / "mle/held-out/test.jsonl"
    assert rlnlg.evaluate(["sat"], held_out, metrics="rouge1", **named)["metrics"]["rouge1"]["score"] == 100


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "body,gist\na,b\n", "line 1: no source among the columns body, gist; name it with --source-column"),
        ("a.csv", "text,gist\na,b\n", "line 2: .*among the columns gist, set --reference-column"),
        ("a.csv", "source,article,summary\na,b,c\n", "source and article could each be the source"),
        ("a.csv", "article,summary,highlights\na,b,c\n", "summary and highlights could each be the references"),
        ("a.csv", "src,tgt,tgt\na,b,c\n", "two columns are named tgt"),
        ("a.csv", 'src,tgt\n"a\nb",c\nd,e,f\n', "line 4: 3 cells under 2 columns"),
        ("a.csv", 'src,tgt\na,"b\nc,d\n', "line 2: .*quote marks"),
        ("a.csv", "\0".join("src,tgt\n"), "UTF-16"),
        ("a.json", '{"train": [{}], "test": [{}]}', "rows under train and test"),
        ("a.json", "[" * 100_000, "nested more than 200 deep"),
        ("a.json", "[1]", "entry 1: expected a row of named columns"),
        ("a.parquet", "text", "as Parquet"),
        ("a.xlsx", "PK", "save it as CSV"),
        ("a.jsonl", "a" * (LONGEST_ROW + 1), "line 1: a row can have 10,000,000 characters"),
        ("a.json", json.dumps(["a" * (LONGEST_ROW + 1)]), "entry 1: "),
    ],
    ids=range(15),
)
def test_an_ambiguous_or_broken_file_is_refused_by_its_cause(name, content, message, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(rlnlg.UserError, match=message):
        read_examples(tmp_path / name, need_references=True)


@pytest.mark.parametrize(
    ("text", "message"), [("a: " + "[" * 5000, "nested more than 20"), ("#" * 10**6, "too large")], ids=range(2)
)
def test_a_config_past_its_limits_is_refused(text, message, tmp_path):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(rlnlg.UserError, match=message):
        read_layers([tmp_path / "a.yaml"], {})


def test_a_table_of_outputs_is_matched_by_id(tmp_path):
    (tmp_path / "out.csv").write_text("ID;Output\n2;\n007;NA\n")
    assert read_outputs(tmp_path / "out.csv", [Example("007", "a"), Example("2", "b")], "") == ["NA", ""]


@pytest.mark.parametrize(
    ("name", "rows", "references"),
    [
        ("asset", 10, 10),
        ("summarisation", 3, 1),
        ("summarisation/compression.src.txt", 20, 1),
        ("summarisation/dialogsum.test.jsonl", 3, 3),
    ],
)
def test_the_published_text_files_are_read(name, rows, references, public_data):
    assert [len(row.references) for row in read_split(public_data / "native" / name, "test")] == [references] * rows
