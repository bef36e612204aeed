import pytest

from rlnlg.data.example import Example
from rlnlg.metrics import get_metric


def test_length_ratio_divides_total_words_and_ignores_punctuation():
    metric = get_metric("length_ratio")
    statistics = metric.statistics(["a b .", "a"], [Example("1", "a, b"), Example("2", "a b c d e f g h i j")])
    assert metric.score(statistics).tolist() == [1, 0.1]
    assert metric.score(statistics.sum(axis=0)) == 0.25


def test_repetition_is_pooled_and_counts_only_repeats_within_an_output():
    metric = get_metric("repetition")
    statistics = metric.statistics(["A b c. a b c", "a b c", "a"], [Example("1", "")] * 3)
    assert metric.score(statistics).tolist() == [25, 0, 0]
    assert metric.score(statistics.sum(axis=0)) == pytest.approx(20)


def test_fkgl_and_compression_on_worked_cases():
    output, row = "The little committee made a decision. It was simple.", Example("1", "x" * 104)
    assert get_metric("fkgl").sentence_scores([output], [row])[0] == pytest.approx(0.39 * 5.5 + 11.8 * 15 / 11 - 15.59)
    assert get_metric("compression").sentence_scores([output, output * 3], [row] * 2).tolist() == [50, 0]


@pytest.mark.parametrize("name", ["fkgl", "meteor"])
def test_a_paragraph_break_changes_no_score(name):
    first, second = (
        "The committee deliberated extensively. Nobody agreed.",
        "Negotiations continued. Eventually they won.",
    )
    row = Example("1", "a", (f"{first} {second}",))
    whole, broken = get_metric(name).sentence_scores([f"{first} {second}", f"{first}\n\n{second}"], [row] * 2)
    assert whole == broken > 0
