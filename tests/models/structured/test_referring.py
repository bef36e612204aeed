import pytest

import rlnlg
from rlnlg.data.completion import Completion
from rlnlg.data.example import Example
from rlnlg.data.readers import read_examples
from rlnlg.data.tasks import task_rows
from rlnlg.models.structured.referring import ReferringPolicy
from tests.architectures import SIZES

EXPRESSIONS = {
    "[[Ada_Byron]] was born in Kent. Ada_Byron wrote.": "Ada Byron",
    "Ada_Byron was born in [[Kent]]. Ada_Byron wrote.": "Kent",
    "Ada_Byron was born in Kent. [[Ada_Byron]] wrote.": "she",
    "Ada_Byron was born in Kent. [[Ada_Byron]] notes remain.": "her",
}


@pytest.mark.slow
def test_an_entity_gets_its_name_first_then_the_pronoun_that_the_right_context_asks_for(tmp_path):
    rows = [{"source": source, "references": text} for source, text in EXPRESSIONS.items()]
    data = {"data": rows * 2, "validation": rows, "test": rows, "eval_every": 0, "lr": 0.02, "steps": 100, **SIZES}
    rlnlg.train(model="neuralreg", **data, out=tmp_path / "reg")
    assert rlnlg.load(tmp_path / "reg")(EXPRESSIONS) == list(EXPRESSIONS.values())
    found = rlnlg.compare([tmp_path / "reg"], rows)["systems"]
    assert [(one["name"][-3:], one["metrics"]["accuracy"]["score"]) for one in found] == [("reg", 100), ("mes", 50)]

    text = "Ada Byron was born in Kent. Ada Byron wrote."
    rows = [{"source": "Ada_Byron | birthPlace | Kent", "references": text}]
    data |= {"data": rows * 2, "validation": rows, "test": rows}
    rlnlg.train(model="seq2seq", task="data-to-text", **data, out=tmp_path / "says")
    assert rlnlg.generate(tmp_path / "says", rows) == [text]
    assert rlnlg.generate(tmp_path / "says", rows, referrer=tmp_path / "reg") == [text[:28] + "She wrote."]
    with pytest.raises(rlnlg.UserError, match="is not a run of --task refer"):
        rlnlg.generate(tmp_path / "says", rows, referrer=tmp_path / "says")


def test_a_first_mention_keeps_its_name_an_article_is_not_doubled_and_a_possessive_stays():
    class Says:
        def generate(self, examples):
            return [Completion("Al is from the United States. Al's dog met Al. Al ran.")]

    policy = ReferringPolicy(Says(), lambda rows: ["He", "the U.S.", "<unk>", "he"][: len(rows)])
    assert policy.generate([Example("1", "Al | country | United_States")]) == [
        "Al is from the U.S. Al's dog met Al. He ran."
    ]


def test_an_enriched_row_gives_a_row_for_each_expression():
    expressions = [("AGENT-1", "Al_Bean", "Al"), ("PATIENT-1", "Waco,_Texas", "Waco , Texas")]
    annotation = {
        "template": "AGENT-1 is from @ PATIENT-1 .",
        "referring_expressions": [dict(zip(("tag", "entity", "text"), one, strict=True)) for one in expressions],
    }
    rows = task_rows([Example("a", "x | y | z", (), {"annotations": [annotation], "seen": True})], "refer")
    assert rows == [
        Example("a/1", "[[Al_Bean]] is from Waco,_Texas .", ("Al",), {"seen": True, "entity": "Al Bean"}),
        Example("a/2", "Al_Bean is from [[Waco,_Texas]] .", ("Waco, Texas",), {"seen": True, "entity": "Waco, Texas"}),
    ]
    with pytest.raises(rlnlg.UserError, match="row 2: a source to refer from marks one entity"):
        task_rows(read_examples(["[[a]]", "b"]), "refer")


def test_the_enriched_sets_own_file_has_the_expressions(public_data):
    rows = task_rows(read_examples(public_data / "native/webnlg-enriched/5triples_ComicsCharacter_test.xml"), "refer")
    assert (rows[1].source[:35], rows[1].references) == ("Baymax was created by [[Americans]]", ("American",))
