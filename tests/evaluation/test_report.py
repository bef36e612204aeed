import csv
import re
import shutil

import pytest
from playwright.sync_api import sync_playwright

import rlnlg
from rlnlg.cli import main
from rlnlg.evaluation.headings import short_names
from tests.tiny import read_rows, toy_rows, write_rows

ROWS = toy_rows(60)
HOSTILE = ["</script><script>document.title = 'ran'</script>", "<img src=x onerror=\"document.title = 'ran'\">", "=1+1"]
FIRST = [" ".join(row["source"].split()[:2]) + " zebra" for row in ROWS]
SECOND = [*HOSTILE, *FIRST[3:50], ROWS[50]["references"][0], *FIRST[51:]]


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def opened(browser):
    page, trouble = browser.new_context(offline=True).new_page(), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("request", lambda request: request.is_navigation_request() or trouble.append(request.url))
    yield lambda path: page.goto(path.as_uri()) and page
    assert trouble == []


def column(page, index):
    return page.locator(f"#outputs tbody td:nth-child({index}) .text").all_inner_texts()


def test_outputs_stay_text_and_can_be_searched_sorted_and_paged(opened, tmp_path):
    rlnlg.compare({"<b>first": FIRST, "second": SECOND}, ROWS, report=tmp_path / "report.html")
    page = opened(tmp_path / "report.html")
    assert (column(page, 4), page.title(), page.locator("b, img").count()) == (SECOND[:25], "rlnlg comparison", 0)
    page.click("#next")
    assert (column(page, 3), page.inner_text("#count")) == (FIRST[25:50], "26–50 of 60")
    page.select_option("#order", label="Largest gain first")
    top = page.locator("#outputs tbody tr").first
    assert column(page, 4)[0] == SECOND[50]
    assert [top.locator(tag).all_inner_texts() for tag in ("del", "ins")] == [["zebra"], SECOND[50].split()[2:]]
    page.fill("#search", "ONERROR")
    assert column(page, 4) == [HOSTILE[1]]


def test_a_runs_report_has_its_verdict_curves_and_gains_by_length(opened, options):
    comparison = rlnlg.run(**options, agent="rloo", steps=4, eval_every=2, keep="rouge1")
    page = opened(options["out"] / "report.html")
    assert page.inner_text(".verdict") == f"rl: {comparison['systems'][1]['verdict']}"
    titles = [title.split()[0] for title in page.locator("figcaption").all_inner_texts()]
    assert titles == ["Validation", "Reward", "Kept:", "Weight", "KL", "Length,"]
    reward = page.locator("figure").nth(1)
    assert (reward.locator("polyline").count(), reward.locator("circle").count()) == (2, 3)
    assert page.locator(".breakdown th small").all_inner_texts() == ["2 examples"] * 4
    sources = {row["source"] for row in read_rows(options["data"] / "validation.jsonl")}
    assert set(page.locator(".history .source").all_inner_texts()) < sources


def test_twelve_systems_fit_a_laptop_and_a_phone_with_their_wording_and_columns(opened, tmp_path):
    rows = [{**row, "topic": ("law", "<i>art")[number % 2]} for number, row in enumerate(ROWS)]
    files = [tmp_path / "a-long-folder" / f"system-{number}.txt" for number in range(12)]
    files[0].parent.mkdir()
    for number, file in enumerate(files):
        file.write_text("\n".join(f"well {text[:-6]}" if row < 5 * number else text for row, text in enumerate(FIRST)))
    rlnlg.compare(files, rows, report=tmp_path / "report.html")
    page = opened(tmp_path / "report.html")
    page.set_viewport_size({"width": 1400, "height": 900})
    assert page.locator(".scores th[scope]").all_inner_texts()[:12] == [file.stem for file in files]
    assert page.evaluate("[...document.querySelectorAll('.wide')].every(box => box.scrollWidth <= box.clientWidth)")
    assert page.locator("#outputs th").all_inner_texts()[2:] == ["system-0", "system-1"]
    wording = [text.split("\n")[1] for text in page.locator(".wording .lists > div").all_inner_texts()[:3]]
    assert wording == ["well 0% → 8%", "zebra 100% → 92%", "well 0% → 8%"]
    assert page.locator(".breakdown").nth(1).locator("th").nth(1).inner_text() == "<i>art\n30 examples"
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_a_papers_table_has_the_best_in_bold_marks_signatures_and_every_pair(tmp_path):
    systems = {"base": FIRST, "good": [row["references"][0] for row in ROWS], "same": FIRST}
    tables = [tmp_path / "t.tex", tmp_path / "t.md"]
    for _ in range(2):  # each is known as a table, and so is replaced
        comparison = rlnlg.compare(systems, ROWS, metrics="rougeL,ter", all_pairs=True, table=tables)
    latex, markdown = (table.read_text() for table in tables)
    assert r"System & ROUGE-L $\uparrow$ & TER $\downarrow$ &" in latex
    assert r"good & \textbf{100.00}$^{**}$ & \textbf{0.00}$^{**}$ &" in latex
    assert "\\textbf" not in next(line for line in latex.splitlines() if line.startswith("same &"))
    assert "Signatures: ROUGE-L" in latex
    assert "**100.00**" in markdown
    gain = comparison["systems"][1]["metrics"]["rougeL"]
    assert [(pair["system"], pair["against"], pair["delta"], pair["p_holm"]) for pair in comparison["pairs"]] == [
        ("good", "base", gain["delta"], pytest.approx(3 * gain["p"])),
        ("same", "base", 0, 1),
        ("same", "good", -gain["delta"], pytest.approx(3 * gain["p"])),
    ]


def test_results_are_tables_in_a_notebook_and_data_frames():
    comparison = rlnlg.compare({"<b>a": FIRST, "b": SECOND}, ROWS, metrics="rouge1,bleu")
    assert "<th>&lt;b&gt;a</th>" in comparison._repr_html_()
    frame = comparison.to_frame().set_index(["system", "metric"])
    assert frame.loc[("b", "bleu"), "ci_high"] == comparison["systems"][1]["metrics"]["bleu"]["ci"][1]
    assert list(rlnlg.evaluate(FIRST, ROWS, metrics="rouge1,bleu").to_frame()["metric"]) == ["rouge1", "bleu"]


def test_a_short_name_keeps_what_tells_a_system_from_the_others():
    names = ["runs/a/mle", "runs/b/mle", "runs/b", "runs/b/rl/best", "out/x.txt", "out/x.csv", "google/flan-t5-small"]
    assert short_names(names) == ["a/mle", "b/mle", "b", "rl/best", "out/x.txt", "out/x.csv", "flan-t5-small"]


def test_tables_keep_users_text_as_text(tmp_path):
    (system := tmp_path / "a|b_&%.txt").write_text("\n".join(SECOND))
    arguments = [f"@sum={system}", f"x|y_&%={system}", "--data", str(write_rows(tmp_path / "rows.jsonl", ROWS))]
    tables = [part for name in ("t.md", "t.tex", "t.csv") for part in ("--table", str(tmp_path / name))]
    assert main(["compare", *arguments, *tables, "--outputs", str(tmp_path / "o.csv"), "--metrics", "rouge1"]) == 0
    score = rlnlg.evaluate(SECOND, ROWS)["metrics"]["rouge1"]["score"]
    assert r"| metric | @sum | x\|y\_\&% | copy |" in (tmp_path / "t.md").read_text()
    assert rf"x\textbar{{}}y\_\&\% & {score:.2f} & $+0.00\ [+0.00, +0.00]$ & 1 \\" in (tmp_path / "t.tex").read_text()
    with (tmp_path / "t.csv").open(encoding="utf-8-sig") as scores, (tmp_path / "o.csv").open() as outputs:
        first = next(csv.DictReader(scores))
        assert (first["system"], float(first["score"])) == ("'@sum", score)
        assert [row["x|y_&%"] for row in csv.DictReader(outputs)] == [*HOSTILE[:2], "'=1+1", *SECOND[3:]]


def test_a_table_does_not_overwrite_a_system_and_needs_a_known_format(tmp_path):
    (system := tmp_path / "outputs.csv").write_text("\n".join(FIRST))
    with pytest.raises(rlnlg.UserError, match="is one of the systems"):
        rlnlg.compare([system], ROWS, table=system)
    with pytest.raises(rlnlg.UserError, match=r"must be named \.md, \.tex, \.csv"):
        rlnlg.compare([system], ROWS, table=tmp_path / "table.xlsx")


@pytest.mark.slow
@pytest.mark.xdist_group("judges")
def test_one_click_gives_the_most_damaged_output_with_its_unsupported_sentence_marked(opened, tmp_path):
    rows = [
        {"source": f"The shop on {name} Street sells bread. It opens at six.", "references": ["Bread."]}
        for name in "ABC"
    ]
    first = [row["source"] for row in rows]
    second = [*first[:2], "The shop on C Street sells bread. It never opens."]
    rlnlg.compare({"mle": first, "rl": second}, rows, task="summarize", report=tmp_path / "report.html")
    page = opened(tmp_path / "report.html")
    page.click("#damaged")
    assert column(page, 4)[0] == second[2]
    assert page.locator("#outputs mark").all_inner_texts() == ["It never opens."]
    scores = page.locator("#outputs tbody td:nth-child(4) small").first.inner_text()
    assert re.fullmatch(r"rouge .*\nmeaning 50\.\d\d \(-(50|49)\.\d\d\)\ngrammar .*", scores)
