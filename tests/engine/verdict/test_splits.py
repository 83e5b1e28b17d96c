import re
from dataclasses import replace

import pytest

from optimizer import Task, UsageError
from optimizer.engine.verdict.splits import Aim, plan, remarks
from tests.simulation import tasks


def splits(given, budget=None, seed=0):
    return plan(given, budget, seed=seed, repeats=None, local=False)[0]


def places(found):
    by_split = {"train": found.train, "val": found.val, "test": found.test + found.spare}
    return {task: split for split, ids in by_split.items() for task in ids}


def after(earlier, given, **settings):
    return plan(given, None, seed=1, repeats=None, local=False, earlier=earlier, **settings)[0]


def test_a_seed_or_the_order_of_the_file_moves_no_task():
    first, second = splits(tasks(60)), splits(tasks(60)[::-1], seed=1)
    assert sorted(first.train + first.val + first.test) == sorted(task.id for task in tasks(60))
    assert (places(first), first.test) == (places(second), second.test)
    assert first.train != second.train and first == splits(tasks(60))


@pytest.mark.parametrize("labels", [1, 7])
@pytest.mark.parametrize("added", [0, 1, 2, 40, 500])
def test_a_task_keeps_its_split_as_others_are_added(added, labels):
    given = [replace(task, expected=f"label {at % labels}") for at, task in enumerate(tasks(100 + added))]
    before = places(splits(given[:100]))
    found = places(after(before, given))
    assert {task: found[task] for task in before} == before
    assert list(found.values()).count("test") == len(given) // 3


def test_a_larger_test_takes_no_task_that_was_learnt_from():
    first = splits(tasks(300))
    assert after(places(first), tasks(300), aim=Aim(detect=0.1)).test == first.test + first.spare
    with pytest.raises(UsageError, match="Stored runs have learnt from 200 tasks"):
        after(places(first), tasks(300), aim=Aim(margin=0.03))


def test_a_task_marked_test_that_was_learnt_from_is_left_out():
    found = after({"t20": "train", "t21": "val", "t22": "test"}, tasks(10, 10, 10))
    assert places(found).keys() == {f"t{at}" for at in range(30)} - {"t20", "t21"}
    assert remarks(found, Aim(), 30) == ['2 tasks marked "test" are left out: stored runs learnt from them.']


def test_with_too_few_unlearnt_tasks_a_small_set_repeats_and_a_large_one_is_refused():
    learnt = dict.fromkeys((f"t{at}" for at in range(14)), "train")
    assert (after(learnt, tasks(18)).evidence, len(after(learnt, tasks(18)).test)) == ("repeats", 18)
    assert sorted(after(learnt, tasks(19)).test) == [f"t{at}" for at in range(14, 19)]
    with pytest.raises(UsageError, match="learnt from 57 of the tasks, which leaves 3 to hold out"):
        after(dict.fromkeys((f"t{at}" for at in range(57)), "val"), tasks(60))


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
