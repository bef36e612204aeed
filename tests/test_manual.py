"""Runs each page's commands and snippets in order, with a tiny model, toy data and one step in one process.

Ray's own commands and the scripts are run by tests/cluster and tests/test_catalogue.py.
"""

import contextlib
import csv
import gzip
import json
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

import rlnlg
from rlnlg.cli import main
from rlnlg.config import STAGES, TASKS, Config, merged, read_layers, resolve
from rlnlg.config.defaults import default_text
from rlnlg.data.readers import read_examples
from tests.articles import tiny_encoder
from tests.tiny import toy_rows, write_rows

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
TINY = {"batch_size": 2, "max_output_tokens": 6, "eval_every": 0, "precision": "fp32"}
QUICK = {"keep": "none", "control": False, "tune_decoding": False}  # tests/training has these defaults
NEED_A_RUN = ("evaluate", "compare", "export")
REWARDS = """
def score(outputs, references):
    return [-len(set(output.split()) ^ set(own[0].split())) for output, own in zip(outputs, references)]
brevity = score
"""


def blocks(page):
    return re.findall(r"(?ms)^```(bash|python|json|yaml)\n(.*?)^```", page.read_text())


@pytest.fixture(scope="module")
def workplace(tmp_path_factory, model_folder):
    """The files that the manual speaks of."""
    folder = tmp_path_factory.mktemp("manual")
    for name in ("envs", "rewards", "agents"):
        shutil.copytree(ROOT / name, folder / name)
    texts = toy_rows(4)
    triples = [{"source": f"cat | sat | mat{n}", "references": f"cat sat mat{n}", "seen": n < 2} for n in range(4)]
    expressions = [{"tag": "AGENT-1", "entity": "cat", "text": "it"}]
    sets = {
        **dict.fromkeys(["my-data", "my-articles", "data/cnndm", "data/dialogsum"], texts),
        "data/google_compression_lower": texts,
        "data/webnlg": triples,
        "data/webnlg-enriched": [
            row | {"annotations": [{"template": "AGENT-1 sat", "referring_expressions": expressions}]}
            for row in triples
        ],
        **dict.fromkeys(["data/e2e", "data/rnnlg-restaurant"], [{"source": "name[cat]", "references": "cat sat"}] * 4),
    }
    for name, rows in sets.items():
        for split in ("train", "validation", "test"):
            write_rows(folder / name / f"{split}.jsonl", rows)
    (folder / "data/asset").mkdir()
    for split in ("validation", "test"):
        packed = folder / f"data/asset/{split}.jsonl.gz"
        packed.write_bytes(gzip.compress(write_rows(folder / "new.jsonl", toy_rows(20)).read_bytes()))
    for name, header in {"news.csv": ("body", "lede"), "sentences.csv": ("hard", "easy")}.items():
        with (folder / name).open("w") as file:
            csv.writer(file).writerows([header, *((row["source"], row["references"][0]) for row in toy_rows(9))])
    for name in ("new.txt", "theirs.txt", "outputs.txt", "simple-sentences.txt"):
        (folder / name).write_text("the cat sat\n" * 4)
    (folder / "my.py").write_text(REWARDS)
    (folder / "my.yaml").write_text("data: my-data\n")
    tiny_encoder(folder / "encoder")
    rlnlg.run(model=model_folder, data=folder / "my-data", steps=1, **TINY, **QUICK, out=folder / "earlier")
    return folder


@pytest.fixture
def shrunk(workplace, model_folder, s3, tmp_path, monkeypatch, no_default_judges):
    shutil.copytree(workplace, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rlnlg.evaluation.reward_metrics.JudgeMetric.most_rows", 2)

    def tiny_layers(files, options):
        given = merged(layers := read_layers(files, options))
        if "data" not in given:  # the options of a command that does not train
            return layers
        is_hub = given.get("model", "google").startswith(("google", "my-", "HuggingFaceTB"))
        model = (
            {"model": str(workplace / "encoder" if given.get("task") == "extract" else model_folder)} if is_hub else {}
        )
        steps = {"steps": 1} | ({"mle_steps": 0} if str(given.get("mle_steps")) == "0" else {})
        sizes = {key: TINY[key] for key in TINY if (key, given.get("task")) != ("max_output_tokens", "extract")}
        sizes |= {"word_vectors": ""} if given.get("word_vectors") else {}
        quick = {key: off for key, off in QUICK.items() if key not in given}
        return [
            *layers,
            {**quick, **sizes, **steps, **model, "workers": 1, "eval_every": 1, "guard": False, "eval_rows": 2},
        ]

    def run_the_job_here(bundle, arguments, address, out, *_):
        with contextlib.chdir(bundle.root):
            return {"id": "job", "exit_code": main([*arguments, f"--out={out.replace('s3://bucket', s3)}"])}

    monkeypatch.setattr("rlnlg.cluster.workers.Workers.each", lambda self, tasks: list(map(self.call, tasks)))
    monkeypatch.setattr("rlnlg.api.read_layers", tiny_layers)
    monkeypatch.setattr("rlnlg.cluster.submission.submit_job", run_the_job_here)


def commands(text, s3):
    for line in text.replace("\\\n", " ").replace("s3://bucket", s3).replace("--draws 20", "--draws 2").splitlines():
        words = shlex.split(line, comments=True)
        if words[0] == "rlnlg":
            yield [one for word in words[1:] for one in expanded(word)]
        else:
            assert words[0] in ("ray", "kubectl", "pip") or (ROOT / words[words[0].endswith("python")]).is_file()


def expanded(word):
    found = re.fullmatch(r"(.*)\{(.*,.*)\}(.*)", word)
    return [found[1] + choice + found[3] for choice in found[2].split(",")] if found else [word]


@pytest.mark.usefixtures("shrunk")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=[pytest.mark.slow] if page.stem in ("cluster", "results") else [])
        for page in filter(blocks, PAGES)
    ],
)
def test_a_pages_commands_and_snippets_run(page, s3):
    names = {"rlnlg": rlnlg, "my_function": lambda outputs: [0] * len(outputs)}
    for kind, text in blocks(page):
        if kind == "json":
            assert read_examples([json.loads(text)])
        elif named := re.match(r"# (\w+\.(?:py|yaml))\n", text):
            Path(named[1]).write_text(text)
        elif kind == "python" and "MaskablePPO" not in text:  # which tests/envs/test_extraction.py runs, and sees learn
            shutil.rmtree("runs", ignore_errors=True)
            exec(text, names)
        for arguments in commands(text, s3) if kind == "bash" else ():
            for name in ("runs/a", "runs/scst-0") if arguments[0] in NEED_A_RUN or page.stem == "sampling" else ():
                if not Path(name).exists():
                    shutil.copytree("earlier", name)
            assert main(arguments) == 0, arguments


def test_the_tables_of_keys_are_those_that_the_schema_gives():
    script = runpy.run_path(ROOT / "scripts/write_configuration.py")
    assert script["PAGE"].read_text() == script["page"](), "run scripts/write_configuration.py"


@pytest.mark.parametrize("task", TASKS)
def test_the_documented_defaults_are_those_that_a_run_takes(task):
    mle, rl = (resolve(Config, [{"task": task, "data": "rows"}], stage) for stage in STAGES)
    assert default_text("temperature", task) == f"{rl.temperature:g}"
    assert default_text("kl", task) == f"{rl.kl:g}"
    assert default_text("lr", task) == f"{mle.lr:g} in MLE, {rl.lr:g} in RL"
    assert default_text("guard", task).startswith("on" if mle.guard else "off")
    assert default_text("keep", task) == rl.keep


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_pages_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings], (path, anchor)
