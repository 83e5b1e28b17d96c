"""`--fail-if-worse` repeats the tasks that differ. `experiments.gate` measures how often it errs."""

import pytest

from optimizer.core.errors import BudgetSpent
from tests.simulation import by_position, compare, tasks


def gated(a, b, **options):
    return compare(by_position(*a), by_position(*b), tasks(len(a)), fail_if_worse=True, **options)


def test_breaks_that_the_interval_cannot_confirm_are_repeated_and_fail():
    a, b = [1] * 20, [0] * 4 + [1] * 16
    assert compare(by_position(*a), by_position(*b), tasks(20)).verdict == "unclear"
    found = gated(a, b)
    assert (found.verdict, found.gate.passed, found.gate.won) == ("worse", False, 0)
    assert [(task.id, task.a, task.b) for task in found.gate.repeated] == [
        (f"t{at}", 1, 0) for at in range(4)
    ]
    assert (found.b.score, found.b.usage.rollouts) == (0.8, 20 + found.gate.lost)


def test_nothing_is_repeated_where_no_task_looks_broken():
    found = gated([1, 1, 1, 0, 0], [1, 1, 1, 1, 0])
    assert (found.gate.passed, found.gate.repeated, found.b.usage.rollouts) == (True, (), 5)


def test_as_many_fixes_as_breaks_are_not_worse():
    found = gated([1] * 3 + [0] * 3, [0] * 3 + [1] * 3)
    assert (found.verdict, found.broken) == ("unclear", ("t0", "t1", "t2"))


def test_breaks_are_told_from_noise():
    noise = [0.8] * 16
    assert all(gated([1] * 4 + noise, [0] * 4 + noise, seed=seed).verdict == "worse" for seed in range(5))
    assert all(gated(noise, noise, seed=seed).gate.passed for seed in range(5))


def test_a_cap_that_ends_the_repeats_gives_no_pass():
    with pytest.raises(BudgetSpent):
        gated([1] * 10, [0] + [1] * 9, max_rollouts=24)
