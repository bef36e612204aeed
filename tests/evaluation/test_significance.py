import math

import numpy as np
import pytest

from rlnlg.data.example import Example
from rlnlg.evaluation.significance import Estimate, difference, estimates, holm, resampled_totals, source_numbers

EXAMPLES, PAIRS = 200, 2000


def total(totals):
    return totals[..., 0]


def estimate(runs):
    """From per-example scores (examples, seeds)."""
    [found] = estimates([(total, [run[:, None] / len(runs) for run in runs.T])], np.arange(len(runs)))
    return found


def share_significant(seeds=1, seed_spread=0.0, shift=0.0):
    """Of simulated pairs of systems whose per-example scores are skewed, and share each example's difficulty."""
    random = np.random.default_rng(0)
    scores = random.gamma(2, size=(EXAMPLES, PAIRS, 1, 1)) + random.gamma(2, size=(EXAMPLES, PAIRS, 2, seeds))
    scores += random.normal(0, seed_spread, (PAIRS, 2, seeds))
    scores[:, :, 1] += shift * 2 / math.sqrt(EXAMPLES)  # the standard error of a difference between single runs
    found = 0
    for part in np.split(scores, 8, axis=1):
        draws = resampled_totals([part.mean(-1).reshape(EXAMPLES, -1)])[0].T.reshape(-1, 2, 10_000) / EXAMPLES
        for pair, own in zip(part.swapaxes(0, 1), draws, strict=True):
            first, second = (Estimate(pair[:, n].mean(0), own[n], pair[:, n, :1], total) for n in (0, 1))
            found += difference(second, first)["p"] < 0.05
    print(f"{seeds} seeds, spread {seed_spread}, shift {shift}: {found / PAIRS:.2%}")
    return found / PAIRS


def test_equally_good_systems_come_out_significant_one_time_in_twenty():
    assert 0.035 <= share_significant() <= 0.065


@pytest.mark.slow(but=["3-1.5"])
@pytest.mark.parametrize(("seeds", "spread"), [(3, 0.15), (3, 1.5), (2, 1.5)])
def test_that_holds_when_they_also_differ_by_seed(seeds, spread):
    assert share_significant(seeds, spread) <= 0.08


def test_a_shift_of_three_standard_errors_is_usually_found():
    assert share_significant(shift=3) >= 0.75


def test_the_interval_and_p_value_agree_with_normal_theory():
    gains = np.random.default_rng(1).normal(size=(400, 1))
    gains = (gains - gains.mean()) / gains.std() + 0.1  # two standard errors
    found = difference(estimate(gains), estimate(gains * 0))
    assert found["ci"] == pytest.approx((0.1 - 0.098, 0.1 + 0.098), abs=0.004)
    assert found["p"] == pytest.approx(math.erfc(2 / math.sqrt(2)), abs=0.01)


def test_with_no_noise_from_examples_the_interval_is_students():
    runs = np.tile([9.0, 10.0, 11.0], (50, 1))
    reach = 4.303 / math.sqrt(3)
    assert difference(estimate(runs), estimate(runs * 0))["ci"] == pytest.approx((10 - reach, 10 + reach), abs=0.2)


def test_holms_correction_on_a_worked_case():
    assert holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])


@pytest.mark.slow(but=["False-40-10", "True-6-1"])
@pytest.mark.parametrize(("sources", "repeats", "least"), [(40, 10, 0.03), (6, 1, 0), (10, 1, 0), (40, 1, 0)])
@pytest.mark.parametrize("is_binary", [False, True])
def test_few_or_repeated_sources_keep_the_level(sources, repeats, least, is_binary):
    random, pairs = np.random.default_rng(0), 1000
    scores = random.gamma(2, size=(sources, pairs, 1)) + random.gamma(2, size=(sources, pairs, 2))
    rows = np.repeat(scores > 4 if is_binary else scores, repeats, axis=0).astype(float)
    numbers = source_numbers([Example(str(row), f"Source {row // repeats}") for row in range(len(rows))])
    systems = [(total, [column[:, None]]) for column in rows.reshape(len(rows), -1).T]
    found = estimates(systems, numbers)
    share = np.mean([difference(*found[at : at + 2])["p"] < 0.05 for at in range(0, 2 * pairs, 2)])
    print(f"{sources} sources, {repeats} rows each, binary {is_binary}: {share:.1%}")
    assert least / (1 + is_binary) <= share <= 0.07  # an exact test of a few counts cannot reach its level


@pytest.mark.parametrize("changed", [4, 6, 8, 20, 45])
def test_systems_that_differ_on_few_of_many_sources_keep_the_level(changed):
    gains = np.zeros((150, 1000))
    gains[:changed] = np.random.default_rng(0).normal(size=(changed, 1000))
    same, *systems = estimates([(total, [column[:, None]]) for column in (gains[:, 0] * 0, *gains.T)], np.arange(150))
    share = np.mean([difference(system, same)["p"] < 0.05 for system in systems])
    print(f"{changed} of 150 sources differ: {share:.1%}")
    assert share <= 0.06


@pytest.mark.parametrize("seed", range(8))
def test_five_sources_that_all_favour_one_system_have_the_sign_tests_p(seed):
    scores, gains = np.random.default_rng(seed).random((2, 100, 1))
    gains[5:] = 0
    assert difference(estimate(scores + gains), estimate(scores))["p"] == 2 / 2**5
