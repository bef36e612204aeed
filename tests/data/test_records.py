import pytest
from hypothesis import given
from hypothesis import strategies as st

import rlnlg
from rlnlg.data.masking import Mask
from rlnlg.data.readers import read_examples
from rlnlg.data.records import read_record
from rlnlg.data.splits import evenly_spaced, read_split
from rlnlg.rewards.judges.premises import fact_sentences
from tests.architectures import SIZES
from tests.tiny import write_rows

GRAPH = '(w / want-01 :ARG0 (b / boy :wiki - :name (n / name :op1 "Al"))\n  :ARG1 (g / go-02 :ARG0 b :polarity -))'


@pytest.mark.parametrize(
    ("source", "linearised"),
    [
        (
            'Apollo_11 | backupPilot | Bo_Li\r\nBo_Li | motto | "Up | up"@en',
            "Apollo 11 | backup pilot | Bo Li ; Bo Li | motto | Up | up",
        ),
        ("name[The Mill], priceRange[£20-25] ", "name : The Mill ; price range : £20-25"),
        ("?select(name='a b';food=dont_care;near)", "select ; name : a b ; food : any ; near : ?"),
        ("goodbye()", "goodbye"),
        ('name[A, "B" [C]], name[D (E)]', 'name : A, "B" [C] ; name : D (E)'),
        ("inform(name='a; b's (c)';near=\"d=e\";name=f, g)", "inform ; name : a; b's (c) ; near : d=e ; name : f, g"),
        ('(n / name :op1 "a (b" :op2 ":)")', "name :op1 a (b :op2 :)"),
        ("name: al\nbirth_date: 1: may", "name : al ; birth date : 1: may"),
        (
            '{"name": "Al", "spouse": "", "jobs": ["cook", "poet"], "home": {"No.": 5}}',
            "name : Al ; jobs : cook ; jobs : poet ; home no : 5",
        ),
        ("name: Al, home: Rome, Italy, job: cook", "name : Al ; home : Rome, Italy ; job : cook"),
        ("title: Star Wars, Episode IV: A New Hope", "title : Star Wars, Episode IV: A New Hope"),
        ('Penyet | dish | "Smashed" fried chicken', 'Penyet | dish | "Smashed" fried chicken'),
        ("inform(name='Al', job='cook')", "inform ; name : Al ; job : cook"),
        ("give_opinion(name[Al], job[cook])", "give opinion ; name : Al ; job : cook"),
        ("Al | job | cook ; Al | birthPlace | Rome", "Al | job | cook ; Al | birth place | Rome"),
        ("# ::id 1\n# ::snt The boy goes.\n(g / go-02~e.2 :ARG0~e.0 (b / boy~e.1))", "go :ARG0 boy"),
        (GRAPH, "want :ARG0 ( boy :name ( name :op1 Al ) ) :ARG1 ( go :ARG0 boy :polarity - )"),
    ],
)
def test_each_notation_is_linearised(source, linearised):
    assert read_record(source).linearised() == linearised


@pytest.mark.parametrize(
    "text", ["The cat sat.", "(An aside) and more", "It rained. Then: snow", "a[" * 9999, " " * 9999 + "a"]
)
def test_prose_is_no_record(text):
    assert read_record(text) is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(a / b :c (", "not PENMAN"),
        ("(a / b) :c (d / e)", "not PENMAN"),
        ("(a / b / c)", "not PENMAN"),
        ("(a / b :c (a / d))", "one variable to two nodes"),
        ("(a / b :c)", "nothing after :c"),
        ("(a / b :c " * 999, "nested more than"),
    ],
    ids=range(6),
)
def test_a_broken_graph_is_named_by_file_and_line(text, message, tmp_path):
    write_rows(tmp_path / "rows.jsonl", [{"source": source} for source in (GRAPH, GRAPH, text)])
    (tmp_path / "bank.txt").write_text(f"(a / b)\n\n# ::snt A.\n{text}\n")
    for name in ("rows.jsonl", "bank.txt"):
        with pytest.raises(rlnlg.UserError, match=f"{name}, line 3: the graph that starts .*{message}"):
            rlnlg.generate("copy", tmp_path / name, task="data-to-text")


@pytest.mark.parametrize("source", ["{}", '{"name": " ", "born": null, "teams": []}'])
def test_a_json_record_with_no_values_is_refused_by_its_line(source, tmp_path):
    write_rows(tmp_path / "rows.jsonl", [{"source": '{"name": "Al"}'}, {"source": source}])
    with pytest.raises(rlnlg.UserError, match=r"rows\.jsonl, line 2: the record has no values"):
        rlnlg.generate("copy", tmp_path / "rows.jsonl", task="data-to-text")


def test_the_longest_value_is_hidden_first_and_yes_is_left():
    mask = Mask.of(
        read_record("name[Mill], near[The Mill Inn], familyFriendly[yes], food[Thai]"),
        ["name", "near", "family_friendly"],
    )
    assert mask.hide("yes, Mill's Thai, by The Mill Inn, Millers") == "yes, NAME_1's Thai, by NEAR_1, Millers"


@pytest.mark.parametrize(
    ("value", "text", "hidden"),
    [
        ("Asphalt", "It is asphalt.", "It is ENTITY_2."),
        ("Köln,_Germany", "It is in Koln.", "It is in ENTITY_2."),
        ("1932-03-15", "On March 15th, 1932 or 15 March 1932.", "On ENTITY_2 or ENTITY_2."),
        ("2500.0 (metres)", "It is 2,500 metres, not 2500.5 or 1.2500.", "It is ENTITY_2, not 2500.5 or 1.2500."),
        ("Aarhus", "Aarhus airport serves Aarhus.", "ENTITY_1 serves ENTITY_2."),
    ],
)
def test_a_value_is_hidden_however_the_reference_writes_it(value, text, hidden):
    assert Mask.of(read_record(f"Aarhus_Airport | has | {value}"), ["all"]).hide(text) == hidden


values = st.text("ab .'-ß", min_size=1, max_size=5).map(str.strip).filter(bool)


@given(st.lists(values, min_size=2, max_size=4), st.lists(st.integers(0, 3) | values), st.sampled_from(["", " ", ", "]))
def test_restoring_is_the_exact_inverse_of_hiding_values_as_they_are_written(names, pieces, gap):
    text = gap.join(names[piece % len(names)] if isinstance(piece, int) else piece for piece in pieces)
    mask = Mask.of(read_record("\n".join(f"{names[0]} | is | {name}" for name in names[1:])), ["all"])
    assert mask.restore(mask.hide(text)) == text


def test_an_unseen_name_changes_only_that_name_in_the_output(tmp_path):
    def row(name, food):
        return {"source": f"name[{name}], food[{food}]", "references": [f"{name} serves {food} food."]}

    rows = [row(name, food) for name in ("Zizzi", "The Mill") for food in ("Thai", "French")]
    options = {
        "task": "data-to-text",
        "model": "seq2seq",
        **SIZES,
        "lr": 0.03,
        "delexicalise": "name",
        "lowercase": True,
        "metrics": "bleu",
    }
    rlnlg.run(
        **options,
        data=rows * 2,
        validation=rows,
        test=rows,
        mle_steps=90,
        rl_steps=1,
        eval_every=0,
        keep="none",
        control=False,
        out=tmp_path,
    )
    new = [row("Łódź Grill", food)["source"] for food in ("Thai", "French")]
    assert rlnlg.load(tmp_path / "mle")(new) == ["Łódź Grill serves thai food.", "Łódź Grill serves french food."]


def test_triples_and_fields_stand_in_for_a_source():
    rows = read_examples([{"triples": [["A_b", "isPartOf", "C"]]}, {"fields": {"name": "al\nbo", "age": 7}}])
    assert [read_record(row.source).linearised() for row in rows] == ["A b | is part of | C", "name : al bo ; age : 7"]


def test_a_sets_own_file_gives_a_row_for_each_input(tmp_path):
    (path := tmp_path / "dev.csv").write_bytes(
        '\ufeffMR,ref\r\n"a[b], c[d]",One.\r\na[e],NA\r\n\r\n"a[b], c[d]","Two,\r\ntoo."\r\n'.encode()
    )
    assert [(row.source, row.references) for row in read_examples(path)] == [
        ("a[b], c[d]", ("One.", "Two,\ntoo.")),
        ("a[e]", ("NA",)),
    ]


@pytest.mark.parametrize("text", ["A title\nmr;ref\na[b], c[d]; One. \n \n", 'mr\tref\n"a[b], c[d]"\tOne.\n'])
def test_a_table_as_a_spreadsheet_saves_it_reads_the_same(text, tmp_path):
    (tmp_path / "dev.csv").write_text(text)
    assert [(row.source, row.references) for row in read_examples(tmp_path / "dev.csv")] == [("a[b], c[d]", ("One.",))]


@pytest.mark.parametrize(
    ("name", "kind", "opening"),
    [
        ("webnlg/7triples_Monument_dev_challenge.xml", "triples", "The 11th"),
        ("webnlg-enriched/5triples_ComicsCharacter_test.xml", "triples", ""),
        ("e2e/devset.csv", "slots", "There is a place"),
        ("e2e/devel-fixed.no-ol.csv", "slots", "There is a place"),
        ("rnnlg/test.json", "slots", "piperade is good"),
        ("amr/little-prince-v3.0.txt", "graph", "Chapter 1"),
        ("wikibio/test.box", "infobox", "leonard shenoff"),
    ],
)
def test_the_published_files_are_read(name, kind, opening, public_data):
    rows = read_examples(public_data / "native" / name, need_references=True)
    assert {read_record(row.source).kind for row in rows} == {kind}
    assert any(text.startswith(opening) for text in rows[0].references)
    assert len({row.source for row in rows}) == len(rows)


@pytest.mark.parametrize("name", ["webnlg", "e2e", "rnnlg-restaurant", "wikibio", "amr-little-prince", "amr-bio"])
def test_public_rows_are_records_whose_references_lose_no_value_to_masking(name, public_data):
    for row in evenly_spaced(read_split(public_data / name, "test"), 300):
        mask = Mask.of(read_record(row.source), ["all"])
        for hidden in map(mask.hide, row.references):
            assert mask.hide(mask.restore(hidden)) == hidden


def test_no_break_spaces_can_surround_the_bars_of_a_triple():
    assert read_record("Elm_Hall\u00a0|\u00a0city\u00a0|\u00a0Leeds").facts == (("Elm Hall", "city", "Leeds"),)


def test_a_rows_fields_and_triples_keep_their_structure():
    rows = [{"fields": {"name": "Al", "spouse": "", "No. of kids": 2}}, {"triples": [["AC | DC", "genre", "rock"]]}]
    records = [read_record(read_examples([row])[0].source).linearised() for row in rows]
    assert records == ["name : Al ; no of kids : 2", "AC / DC | genre | rock"]


def test_a_value_is_hidden_in_text_without_spaces():
    mask = Mask.of(read_record("name[金龙饭店], near[火车站]"), ["all"])
    assert mask.hide("金龙饭店在火车站附近。") == "NAME_1在NEAR_1附近。"


def test_the_judge_reads_a_planned_triple_as_the_fact_that_it_is():
    turned, given = (
        fact_sentences(read_record(text)) for text in ("Rome | birth place-of | Al", "Al | birthPlace | Rome")
    )
    assert turned == given
