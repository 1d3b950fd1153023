from fractions import Fraction
from math import comb, sqrt

import pytest

from orchestrator.measure.intervals import interval, labels_needed


def chance(counts, total, share):
    share = Fraction(share)
    return float(sum(comb(total, k) * share**k * (1 - share) ** (total - k) for k in counts))


@pytest.mark.parametrize(("wrong", "total"), [(1, 2), (1, 10), (9, 10), (10, 155), (77, 155)])
def test_each_end_leaves_exactly_its_tail(wrong, total):
    low, high = interval(wrong, total)
    assert chance(range(wrong + 1), total, high) == pytest.approx(0.025)
    assert chance(range(wrong, total + 1), total, low) == pytest.approx(0.025)


@pytest.mark.parametrize("total", [1, 20, 10**6])
def test_none_wrong_and_all_wrong_have_closed_forms(total):
    assert interval(0, total) == (0, pytest.approx(1 - 0.025 ** (1 / total)))
    assert interval(total, total) == (pytest.approx(0.025 ** (1 / total)), 1)


def test_a_huge_sample_meets_the_normal_interval():
    margin = 1.959964 * sqrt(0.05 * 0.95 / 10**8)
    assert interval(5 * 10**6, 10**8) == pytest.approx((0.05 - margin, 0.05 + margin), abs=3e-8)


def test_the_sample_size_is_the_least_that_gives_the_bound():
    assert labels_needed(0.05) == 72
    assert interval(0, 72)[1] <= 0.05 < interval(0, 71)[1]


def test_the_sample_size_allows_for_the_rate_seen():
    needed = labels_needed(0.05, 0.02)
    assert needed > 72 and interval(round(needed * 0.02), needed)[1] <= 0.05
    assert labels_needed(0.05, 0.05) is None
