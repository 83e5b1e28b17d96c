from collections import Counter
from uuid import UUID

import pytest

from optimizer import Task, UsageError
from optimizer.engine.verdict.groups import find_groups
from optimizer.engine.verdict.splits import Aim, plan, remarks
from tests.simulation import WORDINGS

QUESTIONS = [
    "how do I reset my password",
    "where can I download last month's invoice",
    "why was my card declined at the airport",
    "can I change the delivery address of an order",
    "what happens to my data when I close the account",
    "is there a discount for students and teachers",
    "when does the free trial of the team plan end",
    "who can see the files in a shared folder",
    "which browsers does the editor work in",
    "how long does a refund take to arrive",
]


def named(*tasks):
    return [Task(**{"id": f"t{at}"} | task) for at, task in enumerate(tasks)]


def splits(tasks, budget=None, seed=0):
    return plan(tasks, budget, seed=seed, repeats=None, local=False)[0]


@pytest.mark.parametrize("expected", [str, lambda question: None], ids=["answers", "no answers"])
def test_wordings_of_one_question_are_one_group_in_one_split(expected):
    rows = [{"input": form.format(q), "expected": expected(q)} for q in QUESTIONS for form in WORDINGS]
    tasks = named(*rows)
    grouping = find_groups(tasks)
    assert [len(group) for group in grouping.groups] == [12] * 10
    assert "120 tasks count as 10" in grouping.notices[0]
    found = splits(tasks)
    asked = [{int(task[1:]) // 12 for task in ids} for ids in (found.train, found.val, found.test)]
    assert all(asked) and sum(map(len, asked)) == 10 and found.weight == len(asked[2])


@pytest.mark.parametrize("expected", [str, lambda question: None], ids=["answers", "no answers"])
@pytest.mark.parametrize(
    "numbered",
    [
        lambda question, at: {"input": f"Ticket #{1000 + at}: {question}?"},
        lambda question, at: {"input": question.replace(" ", f" ({UUID(int=7919**9 * at)}) ", 1)},
        lambda question, at: {"input": {"row": at, "text": question}},
        lambda question, at: {"input": question, "metadata": {"sent": f"2024-03-01T{at // 60}:{at % 60}"}},
    ],
    ids=["a ticket", "a UUID", "a field", "a column"],
)
def test_a_serial_number_keeps_no_tasks_apart(numbered, expected):
    rows = [numbered(q, at) | {"expected": expected(q)} for at, q in enumerate(QUESTIONS * 12)]
    assert [len(group) for group in find_groups(named(*rows)).groups] == [12] * 10


@pytest.mark.parametrize(
    "rows",
    [
        [{"input": f"What is {a} + {b}?", "expected": a + b} for a in range(10, 20) for b in range(6)],
        [{"input": f"What is {a} + {b}?"} for a in range(10, 20) for b in range(6)],
        [{"input": f"Is {at} {('odd', 'prime', 'square', 'even')[at % 4]}?"} for at in range(40)],
        [{"input": f"Translate this word into French for me, please: {q.split()[-1]}"} for q in QUESTIONS],
        [{"input": f"doc {at % 10}", "expected": at, "metadata": {"question": at}} for at in range(500)],
    ],
    ids=["sums", "sums without answers", "short questions", "one template", "questions on ten documents"],
)
def test_tasks_that_only_look_alike_stay_apart(rows):
    grouping = find_groups(named(*rows))
    assert len(grouping.groups) == len(rows) and not grouping.notices


def test_tasks_that_differ_in_their_files_stay_apart(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "code.py").write_text(name)
    tasks = named(*({"input": "Fix it.", "files": tmp_path / name} for name in "aba"))
    assert [[task.id for task in group] for group in find_groups(tasks).groups] == [["t0", "t2"], ["t1"]]


def test_only_a_column_that_the_program_reads_tells_tasks_apart():
    tasks = named(*({"input": "Hi", "metadata": {"user": at % 2, "row": at}} for at in range(6)))
    assert [len(find_groups(tasks, columns).distinct) for columns in (set(), {"user"}, None)] == [1, 2, 6]


def test_one_question_with_two_answers_is_two_tasks_and_is_pointed_out():
    grouping = find_groups(named({"input": "Up?", "expected": "yes"}, {"input": "Up?", "expected": "no"}))
    assert len(grouping.groups) == 2 and "no prompt can satisfy both" in grouping.notices[0]


def test_a_declared_group_stays_in_one_split():
    found = splits(named(*({"input": at, "group": f"g{at % 20}"} for at in range(100))))
    groups = [{int(task[1:]) % 20 for task in ids} for ids in (found.train, found.val, found.test)]
    assert all(groups) and sum(map(len, groups)) == 20


def test_too_few_declared_groups_are_refused():
    with pytest.raises(UsageError, match="form 2 groups"):
        splits(named(*({"input": at, "group": f"g{at % 2}"} for at in range(40))))


@pytest.mark.parametrize("seed", range(10))
def test_a_rare_label_has_its_share_of_every_split(seed):
    tasks = named(*({"input": at, "expected": "rare" if at < 9 else "usual"} for at in range(300)))
    found = splits(tasks, seed=seed)
    for ids in (found.train, found.val, found.test):
        assert abs(Counter(int(task[1:]) < 9 for task in ids)[True] - 0.03 * len(ids)) < 1


def test_tasks_that_the_budget_leaves_out_are_announced():
    tasks = named(*({"input": at, "split": ("train", "val", "val", "test")[at % 4]} for at in range(400)))
    found = splits(tasks, 200)
    assert remarks(found, Aim(), 400)[0].startswith(f"{200 - len(found.val)} of the 400 tasks are left out")
