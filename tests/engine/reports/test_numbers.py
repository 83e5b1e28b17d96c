import pytest

from optimizer.engine.reports.numbers import dollars, percent, points, signed


@pytest.mark.parametrize(
    ("score", "whole", "finer"),
    [
        (299 / 300, "99.7%", "99.7"),
        (0.99996, "99.996%", "99.996"),
        (0.0003, "0.03%", "0.03"),
        (0.804, "80%", "80.4"),
        (1.0, "100%", "100"),
        (sum([0.1] * 10), "100%", "100"),
        (0.0, "0%", "0"),
    ],
)
def test_only_all_or_nothing_reads_as_all_or_nothing(score, whole, finer):
    assert (percent(score), points(score)) == (whole, finer)


def test_a_small_gain_or_cost_is_not_shown_as_none():
    assert [signed(gain) for gain in (0.0002, -0.125, -1e-17)] == ["+0.02", "−12.5", "0"]
    assert [dollars(cost) for cost in (0.00002, 0.0358, 0, None)] == [
        "$0.000020",
        "$0.0358",
        "$0.00",
        "no price",
    ]
