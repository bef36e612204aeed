import json

import pytest

import rlnlg
from rlnlg.cli import main
from rlnlg.data.completion import Completion
from tests.tiny import read_rows, saved, tiny_model, toy_rows, write_rows

ROWS = toy_rows(40)
PERFECT = [row["references"][0] for row in ROWS]
HALF = [text if index % 2 else f"zebra {index}" for index, text in enumerate(PERFECT)]


def test_a_system_against_itself_is_an_exact_tie():
    second = rlnlg.compare([HALF, HALF], ROWS, metrics="rouge1,bleu,sari,chrf")["systems"][1]
    assert [(score["delta"], score["ci"], score["p"]) for score in second["metrics"].values()] == [(0, [0, 0], 1)] * 4


def test_systems_keep_their_order_before_the_baseline_and_differ_from_the_first():
    comparison = rlnlg.compare({"half": HALF, "perfect": PERFECT}, ROWS, task="summarize", metrics=["rouge1"])
    assert [system["name"] for system in comparison["systems"]] == ["half", "perfect", "lead-3"]
    score = comparison["systems"][1]["metrics"]["rouge1"]
    assert (score["score"], score["delta"]) == (100, 50)
    reach = 2.023 * 50 / 39**0.5  # Student's, for 40 differences of which half are 100 and half 0
    assert score["ci"] == pytest.approx([50 - reach, 50 + reach], abs=0.3)
    assert score["p"] < 0.001
    assert comparison["verdicts"][0].startswith("perfect is better than half (+50.00 rouge1")
    assert comparison == rlnlg.compare({"half": HALF, "perfect": PERFECT}, ROWS, task="summarize", metrics=["rouge1"])


def test_a_win_on_one_or_two_examples_is_no_evidence():
    assert rlnlg.compare([["no"] * 2, PERFECT[:2]], ROWS[:2])["systems"][1]["metrics"]["rouge1"]["p"] == 0.5
    assert rlnlg.compare([["no", *PERFECT[1:]], PERFECT], ROWS)["systems"][1]["metrics"]["rouge1"]["p"] > 0.5


def test_a_higher_score_from_degraded_text_says_so():
    stuttering = [" ".join([text] * 3) for text in PERFECT]
    comparison = rlnlg.compare({"poor": [f"zebra {n}" for n in range(40)], "gamed": stuttering}, ROWS)
    assert "repetition" in {flag["kind"] for flag in comparison["systems"][1]["flags"]}
    assert comparison["systems"][1]["verdict"] == "higher-scoring but degraded"
    assert "trigrams repeat" in comparison["verdicts"][0]


def test_every_model_is_decoded_by_the_options_but_with_its_own_prompt(options, tmp_path):
    runs = [tmp_path / "a", tmp_path / "b"]
    rlnlg.train(**options | {"out": runs[0], "max_output_tokens": 2}, steps=0, guard=False)
    rlnlg.train(**options | {"out": runs[1]}, steps=0, prompt="red lake", guard=False)
    alike = rlnlg.generate(runs[1], ROWS, max_output_tokens=2)
    assert rlnlg.generate(runs[1], ROWS) != alike != rlnlg.generate(runs[0], ROWS)
    found = rlnlg.compare(runs, ROWS, metrics="chrf", max_output_tokens=2)["systems"][1]["metrics"]["chrf"]["score"]
    assert found == rlnlg.evaluate(alike, ROWS, metrics="chrf")["metrics"]["chrf"]["score"]


def test_a_character_model_is_not_cut_off_at_a_word_models_limit(options, tmp_path):
    runs = [tmp_path / "word", tmp_path / "character"]
    for run, limit in zip(runs, (2, 30), strict=True):
        lengths = {"min_output_tokens": limit, "max_output_tokens": limit}
        rlnlg.train(**options | {"out": run, "model": "seq2seq", **lengths}, vocabulary=run.name, steps=0, agent="mle")

    def length(comparison):
        return comparison["systems"][1]["metrics"]["length_ratio"]["score"]

    alone = rlnlg.evaluate(runs[1], ROWS, metrics="length_ratio")["metrics"]["length_ratio"]["score"]
    assert length(rlnlg.compare(runs, ROWS)) == alone
    assert length(rlnlg.compare(runs, ROWS, min_output_tokens=2, max_output_tokens=2)) < alone


def test_load_and_generate_agree_and_the_file_scores_the_same(options, tmp_path):
    outputs = rlnlg.generate(options["model"], ROWS, out=tmp_path / "new" / "out.jsonl")
    model = rlnlg.load(options["model"])
    assert (
        model([row["source"] for row in ROWS])
        == outputs
        == [row["output"] for row in read_rows(tmp_path / "new/out.jsonl")]
    )
    assert model(ROWS[3]["source"]) == outputs[3]
    assert rlnlg.evaluate(tmp_path / "new/out.jsonl", ROWS) == rlnlg.evaluate(model, ROWS)


def test_generate_does_not_overwrite_its_data(options):
    for data in (options["data"], options["data"] / "test.jsonl"):
        with pytest.raises(rlnlg.UserError, match="is the data"):
            rlnlg.generate("copy", data, out=options["data"] / "test.jsonl")


def partly_right(count):
    return [text if index < count else f"red zebra {index}" for index, text in enumerate(PERFECT)]


def test_each_verdict_and_the_correction_for_trying_many_systems():
    systems = {name: partly_right(count) for name, count in {"first": 20, "a": 26, "b": 40, "c": 2, "d": 20}.items()}
    assert rlnlg.compare([systems["first"], systems["a"]], ROWS)["systems"][1]["verdict"] == "better"
    found = rlnlg.compare(systems, ROWS)["systems"]
    assert [one["verdict"] for one in found[:5]] == [None, "no evidence", "better", "worse", "no evidence"]
    assert found[1]["metrics"]["rouge"]["p_holm"] == pytest.approx(2 * found[1]["metrics"]["rouge"]["p"])


def test_spreading_the_work_over_processes_changes_nothing(monkeypatch):
    systems = [HALF, [Completion(text, cut_off=True) for text in PERFECT]]
    alone = rlnlg.compare(systems, ROWS)
    monkeypatch.setattr("rlnlg.evaluation.scoring.LEAST_CHARACTERS", 0)
    monkeypatch.setattr("rlnlg.evaluation.scoring.EXAMPLES_A_PART", 17)
    assert rlnlg.compare(systems, ROWS) == alone


def test_without_a_task_summaries_are_set_beside_lead_3():
    rows = [{**row, "source": f"{row['source']} . " * 5} for row in ROWS]
    assert [system["name"] for system in rlnlg.compare({"a": HALF}, rows)["systems"]] == ["a", "lead-3"]


def test_lower_is_better_for_a_cost():
    hard = [f"Considerable administrative complications materialised {n}." for n in range(40)]
    assert rlnlg.compare([hard, PERFECT], ROWS, metrics="fkgl")["systems"][1]["verdict"] == "better"


def test_it_says_when_the_trivial_baseline_does_better():
    lines = rlnlg.compare({"weak": partly_right(5), "good": PERFECT}, ROWS)["verdicts"]
    assert [line.split(" (")[0] for line in lines[-1:]] == ["The trivial baseline copy does better than weak"]


def test_a_pattern_groups_seeds_whose_spread_widens_the_interval(tmp_path, capsys):
    for name, count in {"base": 10, "rl-0": 12, "rl-1": 25, "rl-2": 38}.items():
        (tmp_path / f"{name}.txt").write_text("\n".join(partly_right(count)))
    arguments = [str(tmp_path / "base.txt"), f"rl={tmp_path}/rl-*", f"one={tmp_path}/rl-1.txt"]
    assert main(["compare", *arguments, "--data", str(write_rows(tmp_path / "rows.jsonl", ROWS)), "--json"]) == 0
    _, group, one, _ = json.loads(capsys.readouterr().out)["systems"]
    score = group["metrics"]["rouge2"]
    assert (group["name"], score["seeds"], score["score"], score["delta"]) == ("rl", [30, 62.5, 95], 62.5, 37.5)
    assert (group["verdict"], one["verdict"]) == ("no evidence", "better")
    with pytest.raises(rlnlg.UserError, match="nothing matches"):
        rlnlg.compare([f"rl={tmp_path}/none-*"], ROWS)


def test_budgets_and_training_rows_carry_through_the_stages(options, tmp_path):
    rlnlg.train(**options | {"out": tmp_path / "mle"}, steps=3, eval_every=0)
    rlnlg.train(
        **options | {"model": tmp_path / "mle", "data": toy_rows(30, seed=7)}, steps=2, reward="rouge2", eval_every=0
    )
    rows = [{**row, "id": n, "source": row["source"].upper()} for n, row in enumerate(ROWS[:5] + toy_rows(9, seed=8))]
    comparison = rlnlg.compare({"hub": options["model"], "rl": options["out"]}, rows)
    plain, trained, _ = comparison["systems"]
    logged = [row for run in (tmp_path / "mle", options["out"]) for row in read_rows(run / "metrics.jsonl")]
    assert (plain["budget"], trained["budget"]["steps"], trained["seen_in_training"]) == (None, 5, 5)
    assert trained["budget"]["seconds"] == pytest.approx(sum(row["seconds"] for row in logged))
    assert "rl was trained on 5 of these 14 sources" in " ".join(comparison["verdicts"])
    assert "rl was rewarded with rouge" in " ".join(comparison["verdicts"])


def test_outputs_are_cached_by_model_data_and_decoding(tmp_path, monkeypatch):
    decoded, decode = [], rlnlg.evaluation.systems.decode
    monkeypatch.setattr("rlnlg.evaluation.systems.decode", lambda *given: decoded.append(1) or decode(*given))
    model = saved(tmp_path, *tiny_model(seed=41))
    first = rlnlg.generate(model, ROWS[:4], max_output_tokens=5)
    assert (rlnlg.generate(model, ROWS[:4], max_output_tokens=5, metrics="bleu"), len(decoded)) == (first, 1)
    rlnlg.generate(model, ROWS[1:5], max_output_tokens=5)
    rlnlg.generate(model, ROWS[:4], max_output_tokens=5, beams=2)
    rlnlg.generate(saved(tmp_path, *tiny_model(seed=42)), ROWS[:4], max_output_tokens=5)
    assert len(decoded) == 4


def test_rows_of_one_source_count_once_and_a_note_says_that_they_could_be_joined():
    tenfold = [
        {"source": row["source"], "references": [f"{row['references'][0]} w{n}"]} for row in ROWS for n in range(10)
    ]
    outputs = [[text for text in texts for _ in range(10)] for texts in (HALF, PERFECT)]
    repeated = rlnlg.compare(outputs, tenfold, metrics="rouge1")
    once = rlnlg.compare([HALF, PERFECT], tenfold[::10], metrics="rouge1")
    assert repeated["systems"][1]["metrics"]["rouge1"]["ci"] == pytest.approx(
        once["systems"][1]["metrics"]["rouge1"]["ci"]
    )
    assert repeated["verdicts"][-1].startswith("These 400 rows have only 40 sources.")
    assert rlnlg.evaluate(outputs[0], tenfold)["notes"] == repeated["verdicts"][-1:]
    assert not any("sources" in line for line in once["verdicts"])


def test_a_cost_that_rises_spoils_a_gain():
    rows = [
        {"source": f"name[Inn {n}], food[Thai], area[riverside]", "references": [f"Inn {n} is a place that we like."]}
        for n in range(30)
    ]
    complete = [f"Thai food, riverside: Inn {n}." for n in range(30)]
    system = rlnlg.compare([complete, [row["references"][0] for row in rows]], rows, metrics="bleu,slot_error")
    assert system["systems"][1]["verdict"] == "higher-scoring but degraded"
    assert "slot_error rose from 0 to 66.67" in system["verdicts"][0]


def test_the_wording_claims_no_more_than_was_shown():
    nearly = ["no", *HALF[1:]]
    verdicts = rlnlg.compare({"a": HALF, "b": HALF, "c": ["cat", *nearly[1:]], "d": PERFECT}, ROWS)["verdicts"]
    assert verdicts[0] == "b is identical to a: every output is the same."
    assert verdicts[1].startswith("c is not shown to differ from a")
    assert "p < 0.0006" in verdicts[2]


def test_scores_has_a_line_for_each_row_and_system_in_the_datas_order(tmp_path):
    data, scores = write_rows(tmp_path / "rows.jsonl", ROWS), tmp_path / "scores.jsonl"
    (tmp_path / "half.txt").write_text("\n".join(HALF))
    for _ in range(2):  # the second replaces the first
        arguments = [f"half={tmp_path / 'half.txt'}", "--data", str(data), "--metrics", "rouge1,length_ratio"]
        assert main(["compare", *arguments, "--scores", str(scores)]) == 0
    rows = read_rows(scores)
    assert [(row["system"], row["output"]) for row in rows[:2]] == [("half", HALF[0]), ("copy", ROWS[0]["source"])]
    assert [row["rouge1"] for row in rows[::2]] == [0, 100] * 20
    assert list(rows[1].items())[-1] == ("length_ratio", 1)
    with pytest.raises(rlnlg.UserError, match="is the data"):
        rlnlg.evaluate(HALF, data, scores=data)


def test_cut_sources_are_in_the_results_cached_or_not(model_folder):
    for _ in range(2):
        comparison = rlnlg.compare([model_folder], ROWS, max_source_tokens=3, max_output_tokens=3)
        assert [system["cut_sources"] for system in comparison["systems"]] == [40, 0]
        assert "read only the start of 40 of 40 sources" in comparison["verdicts"][-1]


def test_a_groups_name_and_a_systems_name_stay_text(tmp_path, capsys):
    rows = [row | {"kind": "\x1b[2Jred"} for row in ROWS]
    for name, texts in (("a.txt", HALF), ("b.txt", PERFECT)):
        (tmp_path / name).write_text("\n".join(texts))
    systems = [str(tmp_path / "a.txt"), f"# h={tmp_path / 'b.txt'}", f"1. - x={tmp_path / 'b.txt'}"]
    files = ["--data", str(write_rows(tmp_path / "rows.jsonl", rows)), "--table", str(tmp_path / "t.md")]
    assert main(["compare", *systems, *files, "--group-by", "kind"]) == 0
    assert "\x1b" not in capsys.readouterr().out
    assert "\n- \\# h is better" in (tmp_path / "t.md").read_text()
    assert "\n- 1\\. - x is better" in (tmp_path / "t.md").read_text()
