import re
from dataclasses import replace

import pytest

from optimizer import Task, UsageError
from optimizer.engine.verdict.splits import plan
from tests.simulation import tasks


def splits(given, budget=None, seed=0):
    return plan(given, budget, seed=seed, repeats=None, local=False)[0]


def test_splits_are_seeded_and_disjoint():
    first = splits(tasks(60))
    assert first == splits(tasks(60)) != splits(tasks(60), seed=1)
    assert sorted(first.train + first.val + first.test) == sorted(task.id for task in tasks(60))


def test_duplicates_never_straddle_splits():
    given = [Task(f"question {at % 20}", id=str(at)) for at in range(60)]
    found = splits(given)
    groups = [{int(each) % 20 for each in ids} for ids in (found.train, found.val, found.test)]
    assert all(groups) and sum(map(len, groups)) == 20


def test_a_training_task_that_duplicates_a_test_task_is_left_out():
    given = tasks(10, 5, 5)
    found = splits([*given, replace(given[-1], id="copy", split="train")])
    assert "copy" not in found.train + found.val + found.test and found.dropped == 1


def test_the_split_column_is_obeyed_and_validation_is_carved_from_train():
    found = splits(tasks(20, 0, 7))
    assert sorted(found.test) == [f"t{at}" for at in range(20, 27)]
    assert len(found.train) == len(found.val) == 10


def test_a_split_column_with_nothing_to_learn_from_is_refused():
    with pytest.raises(UsageError, match='Mark more of them "train"'):
        splits(tasks(0, 5, 5))


def test_many_tasks_and_a_small_budget_still_make_a_useful_run():
    found = splits(tasks(10_000), 300)
    assert len(found.test) >= 50 and len(found.val) >= 30 and found.proposals(300) >= 5


@pytest.mark.parametrize("count", [1, 4, 14, 15, 500])
def test_a_budget_too_small_names_the_least_that_is_enough(count):
    with pytest.raises(UsageError) as refusal:
        splits(tasks(count), 2)
    needed = int(re.search(r"need (\d+)", str(refusal.value))[1])
    assert splits(tasks(count), needed).proposals(needed) >= 1
    with pytest.raises(UsageError):
        splits(tasks(count), needed - 1)
