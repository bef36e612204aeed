import json
import re
import signal
import subprocess
import sys
import time

import pytest

from rlnlg.agents.algorithms import ALGORITHMS
from rlnlg.cli import main
from rlnlg.config import Config
from tests.tiny import flags, read_rows, toy_rows

COMMAND = [sys.executable, "-m", "rlnlg"]


@pytest.mark.usefixtures("no_model_loads")
@pytest.mark.parametrize("command", ["run", "train"])
@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"lr": "-1"}, "lr: should be greater"),
        ({"precision": "fp16"}, "use bf16"),
        ({"learning_rate": "1"}, "--learning-rate"),
        ({"data": "bad.jsonl"}, "bad.jsonl, line 2"),
        ({"test": "bad.jsonl"}, "bad.jsonl, line 2"),
        ({"data": "missing.jsonl"}, "missing.jsonl"),
        ({"reward": "rogue"}, "reward: rogue"),
        ({"agent": "rloo", "samples": 1}, "samples: rloo compares the samples of a source, so it needs at least 2"),
        ({"agent": "loo"}, "agent: loo is not FILE.py:NAME, MODULE:NAME or one of mle, rloo"),
        ({"agent": "bad.py:absent"}, "agent bad.py:absent: bad.py has no"),
        ({"agent": "none.py:mine"}, "there is no file none.py"),
        ({"reward": "bad.py:nan"}, 'bad.py:nan returned nan for example "row-0"'),
        ({"reward": "bad.py:crash"}, "ValueError: two lines (bad.py, line 2)"),
        ({"metrics": "bleu,blue"}, "blue"),
        ({"select": "length_ratio"}, "select: length_ratio"),
        ({"model": "./no/such/folder"}, "./no/such/folder"),
        ({"out": "bad.py/run"}, "bad.py/run"),
    ],
)
def test_a_mistake_is_one_line_before_any_model_loads(
    command, mistake, message, options, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bad.jsonl").write_text('{"source": "a", "references": ["b"]}\n{"source": \n')
    (tmp_path / "bad.py").write_text(
        "def nan(outputs): return [float('nan')] * len(outputs)\ndef crash(outputs): raise ValueError('two\\nlines')\n"
    )
    capsys.readouterr()
    assert main([command, *flags(options | mistake)]) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n"), err[:7]) == ("", 1, "error: ")
    assert message in err
    assert not options["out"].exists()


def test_json_is_all_that_reaches_standard_output(options, tmp_path, capsys):
    (tmp_path / "chatty.py").write_text("def score(outputs):\n    print('hello')\n    return [1] * len(outputs)\n")
    assert main(["run", *flags(options), "--steps", "1", "--reward", f"{tmp_path}/chatty.py:score", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["n"] == 8

    assert main(["generate", str(options["out"]), "--data", str(options["data"])]) == 0
    (tmp_path / "outputs.txt").write_text(capsys.readouterr().out)
    assert (
        main(["compare", str(options["out"]), "--data", str(options["data"]), str(tmp_path / "outputs.txt"), "--json"])
        == 0
    )
    comparison = json.loads(capsys.readouterr().out)
    assert [system["metrics"]["bleu"]["p"] == 1 for system in comparison["systems"]] == [True, True, False]


def test_tables_show_scores_and_signatures(options, capsys):
    arguments = ["--data", str(options["data"]), "--metrics", "length_ratio,bleu"]
    main(["evaluate", "copy", *arguments])
    assert "1.00" in (table := capsys.readouterr().out)
    assert "case:mixed|eff:no|tok:13a" in table
    main(["compare", "copy", "lead-3", *arguments])
    assert "+0.00 [+0.00, +0.00] p=1" in capsys.readouterr().out


def test_scoring_a_file_needs_neither_torch_nor_ray(options, tmp_path):
    (tmp_path / "outputs.txt").write_text("".join(row["references"][0] + "\n" for row in toy_rows(8, seed=2)))
    script = "import sys; sys.modules.update(torch=None, ray=None); import rlnlg.cli as c; sys.exit(c.main())"
    arguments = ["evaluate", tmp_path / "outputs.txt", "--data", options["data"], "--json"]
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, check=True)
    assert json.loads(done.stdout)["metrics"]["rougeL"]["score"] == 100


def test_outputs_are_printed_in_utf8_whatever_the_locale(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    (tmp_path / "a.txt").write_bytes(text := "Łódź\n".encode())
    assert subprocess.check_output([*COMMAND, "generate", "copy", "--data", tmp_path / "a.txt"]) == text


def test_help_imports_nothing_heavy():
    script = "import sys, rlnlg.cli; print({'torch', 'ray', 'numpy', 'transformers'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_sigterm_ends_the_process_with_its_work_saved(options):
    with subprocess.Popen(
        [*COMMAND, "train", *flags(options), "--steps", "100000", "--eval-every", "0"],
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        while process.poll() is None and not (options["out"] / "metrics.jsonl").exists():
            time.sleep(0.05)
        process.send_signal(signal.SIGTERM)
        message = process.stderr.read()
    step = read_rows(options["out"] / "last/metrics.jsonl")[-1]["step"]
    assert process.returncode == 143
    assert f"saved at step {step} in" in message


def shown(capsys, *arguments):
    with pytest.raises(SystemExit, match="0"):
        main(arguments)
    return capsys.readouterr().out


def test_help_opens_with_ten_options_and_keeps_the_architectures_for_help_all(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")
    usual, everything = (shown(capsys, "run", flag) for flag in ("--help", "--help-all"))
    opening = usual.partition("Most used:\n")[2].partition("\n\n")[0]
    assert len(re.findall(r"(?m)^  --", opening)) == 10
    assert all(agent in opening for agent in ALGORITHMS)
    assert "(default: 1; summarize: 0.7; extract: 0.4; data-to-text: 0.7)" in usual
    assert "--kernel-width" not in usual
    assert all(f"  --{key.replace('_', '-')} " in everything for key in Config.model_fields)


def test_a_command_that_has_loaded_triton_ends_with_no_report_of_leaks(tmp_path):
    pytest.importorskip("triton")
    (tmp_path / "a.txt").write_text("A cat sat.\n")
    script = "import sys, triton, rlnlg.cli; sys.exit(rlnlg.cli.main())"
    command = [sys.executable, "-c", script, "generate", "copy", "--data", tmp_path / "a.txt"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout == "A cat sat.\n"
    assert "leak" not in done.stderr
