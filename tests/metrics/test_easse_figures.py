"""SARI and BLEU of published simplification systems, against the figures that EASSE 6a4352e gives for them."""

import gzip
import json
from dataclasses import replace

import pytest

from rlnlg.data.example import Example
from rlnlg.metrics import get_metric

SARI_PARTS = {"sari": "sari", "add": "sari_add", "keep": "sari_keep", "delete": "sari_delete"}
SARI_VARIANTS = {"sari_deletion_precision": "sari_deletion_precision", "sari_paper_version": "sari_paper"}
BLEU_VARIANTS = {"bleu": "bleu_lower", "bleu_cased": "bleu"}


def read_examples(path):
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [Example(row["id"], row["source"], tuple(row["references"])) for row in map(json.loads, lines)]


def totals(name, outputs, examples):
    return get_metric(name).statistics(outputs, examples).sum(axis=0)


def compare(expected, outputs, examples):
    """Yields each figure's label, our value and EASSE's."""
    legacy, legacy_totals = get_metric("sari_legacy"), totals("sari_legacy", outputs, examples)
    for part, value in expected["legacy"].items():
        metric = legacy if part == "sari" else replace(legacy, operations=(part,))
        yield f"legacy {part}", metric.score(legacy_totals), value
    if "default" not in expected:
        return
    sari_totals = totals("sari", outputs, examples)
    for key, name in SARI_PARTS.items():
        yield name, get_metric(name).score(sari_totals), expected["default"][key]
    for key, name in SARI_VARIANTS.items():
        yield name, get_metric(name).score(sari_totals), expected[key]
    for key, name in BLEU_VARIANTS.items():
        yield name, get_metric(name).score(totals(name, outputs, examples)), expected[key]
    rows = expected.get("sentence_sari", [])
    scores = get_metric("sari").sentence_scores(outputs[: len(rows)], examples[: len(rows)])
    for row, (score, value) in enumerate(zip(scores, rows, strict=True)):
        yield f"row {row}", score, value


@pytest.mark.slow(but=["legacy"])
@pytest.mark.parametrize(
    ("test_set", "figure_count"), [("asset_test", 332), ("turkcorpus_test", 332), ("turkcorpus_test_legacy", 20)]
)
def test_every_sari_and_bleu_figure_equals_easse(public_data, test_set, figure_count):
    folder = public_data / "easse-reference"
    expected = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
    examples = read_examples(public_data / expected["test_sets"][test_set])
    ours, theirs = {}, {}
    for name, system in expected["systems"].items():
        if test_set in system:
            text = (folder / system[test_set].get("file", system["file"])).read_text(encoding="utf-8")
            outputs = [line.strip() for line in text.splitlines()]
            for label, score, value in compare(system[test_set], outputs, examples):
                ours[name, label], theirs[name, label] = float(score), value
    assert len(theirs) == figure_count
    assert ours == pytest.approx(theirs, abs=1e-9)


def test_fkgl_is_within_its_stated_tolerance_of_easse(public_data):
    folder = public_data / "easse-reference"
    systems = json.loads((folder / "expected.json").read_text(encoding="utf-8"))["systems"]
    gaps = {}
    for name, system in systems.items():
        outputs = (folder / system["file"]).read_text(encoding="utf-8").splitlines()
        gaps[name] = float(get_metric("fkgl").score(totals("fkgl", outputs, [Example("", "")] * 359)) - system["fkgl"])
    assert len(gaps) == 11
    *others, worst = sorted(map(abs, gaps.values()))
    assert max(others) < 0.45
    assert worst < 1
