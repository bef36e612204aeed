"""An exported model, run by its card's own code in plain transformers."""

import json
import re

import pytest

import rlnlg
from tests.tiny import edit_json, toy_rows

ROWS = [{**row, "hint": "big red"} for row in toy_rows(6)] + [{"source": "the cat sat on mat " * 9, "hint": "old"}]


def cards_generate(folder, monkeypatch):
    [code] = re.findall(r"(?s)```python\n(.*?)```", (folder / "README.md").read_text())
    monkeypatch.chdir(folder)
    exec(code, names := {})
    return names["generate"], code


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("model", {"prompt": "old {source} `new` near", "beams": 2, "lora": 2}),
        ("model", {"prompt": "{source} {hint}", "system_prompt": "a lake"}),
        ("causal", {"prompt": "{source} near", "system_prompt": "a lake"}),
        ("causal", {"prompt": "{hint} {source}", "chat_template": False}),
    ],
)
def test_the_cards_snippet_writes_what_rlnlg_does_on_long_sources_too(
    model, settings, options, request, tmp_path, monkeypatch
):
    options |= {"model": request.getfixturevalue(f"{model}_folder"), "data": ROWS[:6], "max_source_tokens": 16}
    rlnlg.train(**options, **settings, steps=1, eval_every=0)
    rlnlg.export(options["out"], out=(folder := tmp_path / "export"))
    expected = rlnlg.generate(options["out"], ROWS)
    generate, code = cards_generate(folder, monkeypatch)
    assert [generate(row if "{hint}" in settings["prompt"] else row["source"]) for row in ROWS] == expected
    assert rlnlg.load(folder)(ROWS) == expected
    assert "rlnlg" not in code
    assert len(set(expected)) > 2


def test_an_export_holds_only_the_model_and_a_card_with_its_verdict(options, tmp_path):
    (tmp_path / "mine.py").write_text("def length(outputs):\n    return list(map(len, outputs))\n")
    comparison = rlnlg.run(**options, steps=1, reward=f"{tmp_path}/mine.py:length")
    edit_json(options["out"] / "rl/best/config.json", task_specific_params={"summarization": {"prefix": "summarize: "}})
    files = rlnlg.export(options["out"], out=(folder := tmp_path / "export"))["files"]
    assert {name for name in files if not name.startswith("tokenizer")} == {
        *("README.md", "config.json", "generation_config.json", "model.safetensors", "rlnlg.json")
    }
    card = (folder / "README.md").read_text()
    assert "The reward was mine.py:length." in card
    assert comparison["verdicts"][0].partition("(")[0][:12] in card
    assert "task_specific_params" not in json.loads((folder / "config.json").read_text())
    assert tmp_path.name not in card.replace("\\", "") + (folder / "rlnlg.json").read_text()
    with pytest.raises(rlnlg.UserError, match="not an empty folder"):
        rlnlg.export(options["out"], out=folder)


def test_a_model_built_from_parts_is_run_by_rlnlg(options, tmp_path, monkeypatch):
    (vectors := tmp_path / "vectors.txt").write_text("cat 1 2 3 4 5 6 7 8\ndog 8 7 6 5 4 3 2 1\n")
    rlnlg.train(
        **options | {"model": "seq2seq"}, hidden_size=8, embedding_size=8, steps=1, eval_every=0, word_vectors=vectors
    )
    rlnlg.export(options["out"], out=tmp_path / "export")
    assert not any(tmp_path.name in file.read_text() for file in (tmp_path / "export").glob("*.json"))
    generate, _ = cards_generate(tmp_path / "export", monkeypatch)
    assert generate(ROWS) == rlnlg.generate(options["out"], ROWS)


def test_while_a_run_is_redone_its_verdict_goes_with_the_model_that_it_is_about(options, tmp_path):
    rlnlg.run(**options, steps=1)
    with pytest.raises(rlnlg.UserError):
        rlnlg.run(**options, steps=1, reward="bleu", callbacks=[lambda row: row["step"] and row["absent"]])
    cards = []
    for name in (".", "rl"):
        rlnlg.export(options["out"] / name, out=(folder := tmp_path / f"export-{len(cards)}"))
        cards.append((folder / "README.md").read_text())
    assert ["| rouge1 |" in card for card in cards] == [True, False]
    assert all(", from model, on data" in card for card in cards)
