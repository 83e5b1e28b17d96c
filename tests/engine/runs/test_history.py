"""What stored runs have learnt from is no evidence for a later run or comparison."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from optimizer import Task, api
from optimizer.engine.journal.events import Proposed, RolledOut, Served, Started
from optimizer.engine.journal.home import Home
from optimizer.engine.program.tasks import digest
from optimizer.engine.runs import stored_tasks
from optimizer.engine.runs.history import read_history
from optimizer.engine.verdict import rounds
from optimizer.engine.verdict.splits import Splits
from tests import quiz
from tests.formats.record import restore

PROGRAM = Path("/project/eval.py")
OLD = [
    Task("how do I reset the password of my account", "account", id="0"),
    Task("where can I download the invoice for last month", "billing", id="1"),
    Task("why was my card declined at the airport today", "cards", id="2"),
    Task("can I still change the address of this order", "orders", id="3"),
]


def store(home, tasks, *, proposals=1):
    """A run that trained on the first task, validated on the second and held out the rest."""
    start = Started("old", "optimization", str(PROGRAM), {}, tasks_digest=digest(tasks))
    ids = [task.id for task in tasks]
    with home.create(start, {"eval.py": b""}) as journal:
        stored_tasks.save(journal.folder, tasks, None, transient=True)
        rounds.record_splits(journal, Splits("held_out", ids[:1], ids[1:2], ids[2:], 1, 1, 1))
        for number in range(1 + proposals):
            journal.append(Proposed(number, {}))


@pytest.mark.parametrize(
    "edit",
    [
        lambda task: task,
        lambda task: replace(task, id=f"new {task.id}"),
        lambda task: replace(task, input=task.input.upper(), expected="corrected"),
        lambda task: replace(task, metadata={"checked": True}),
    ],
    ids=["none", "ids", "answers", "a new column"],
)
def test_a_task_is_known_again_after_an_edit(edit):
    store(Home(), OLD)
    edited = list(map(edit, OLD))
    history = read_history(Home(), PROGRAM, [Task("something new", id="new"), *edited[::-1]], None)
    assert history.splits == dict(
        zip((task.id for task in edited), ("train", "val", "test", "test"), strict=True)
    )


def test_a_rewording_of_a_task_that_was_learnt_from_and_is_gone_counts_as_learnt():
    store(Home(), OLD)
    today = [replace(OLD[0], input=f"Hello, {OLD[0].input}?"), *OLD[2:]]
    assert read_history(Home(), PROGRAM, today, None).splits == {"0": "train", "2": "test", "3": "test"}


def test_questions_on_one_document_are_told_apart():
    tasks = [Task("the document", "yes", id=str(at), metadata={"question": at}) for at in range(4)]
    store(Home(), tasks[:3])
    assert read_history(Home(), PROGRAM, tasks, None).splits == {"0": "train", "1": "val", "2": "test"}


def test_a_run_that_proposed_nothing_has_learnt_nothing_and_a_damaged_one_is_named():
    store(Home(), OLD, proposals=0)
    assert read_history(Home(), PROGRAM, OLD, None).splits == {}
    (Home().folder("old") / "journal.db").write_text("damaged " * 100)
    assert "Run old may have learnt" in read_history(Home(), PROGRAM, OLD, None).notices[0]


def test_a_run_of_the_first_release_counts_though_it_kept_no_copy_of_its_tasks(tmp_path):
    restore(json.loads((Path(quiz.__file__).parent / "formats/format-1.json").read_text()), tmp_path)
    home = Home(tmp_path / "home")
    with home.open("finished") as journal:
        searched = {one.task: one for one in journal.all(RolledOut) if one.phase != "test"}
    today = [Task(one.input, one.expected, id=f"new {task}") for task, one in searched.items()]
    history = read_history(home, PROGRAM, today, None)
    assert today and all(history.splits[task.id] in ("train", "val") for task in today)


def test_a_prompt_that_has_memorized_a_runs_tasks_is_not_better_on_held_out_ones(tmp_path, monkeypatch):
    def memorizer(body):
        system, question = (message["content"] for message in body["messages"])
        return "yes" if f"<{question}>" in system else "no"

    events = []
    program, after = quiz.write(tmp_path, 18, kinds=1), tmp_path / "after.py"
    with quiz.serving(monkeypatch):
        first = api.run(program, max_rollouts=40, on_event=events.append)
        learnt = {one.input for one in events if isinstance(one, RolledOut) and one.phase != "test"}
        quiz.write(tmp_path, 19, kinds=1)
        second = api.run(program, max_rollouts=40, seed=1)
    assert (first.served, second.served) == (Served(0, 0), Served(6, 1))

    after.write_text(quiz.PROGRAM.replace("Answer well.", " ".join(f"<Question: {text}>" for text in learnt)))
    with quiz.serving(monkeypatch, memorizer):
        found = api.compare(program, after)
    assert (found.verdict, found.evidence, found.b.score) == ("unclear", "held_out", 0)
    assert len(found.fixed) == len(learnt) == 12 and found.served == Served(6, 2)
    assert any("rest on the others" in note for note in found.notes)


def test_eval_and_compare_weigh_a_repeated_request_once(tmp_path, monkeypatch):
    rows = [{"input": "usual kind-0", "expected": "yes", "kind": 0}] * 6
    rows += [{"input": f"rare kind-1 {word}", "expected": "yes", "kind": 1} for word in "abcd"]
    a, b = tmp_path / "a.py", tmp_path / "b.py"
    for program, rule in ((a, "rule-0"), (b, "rule-1")):
        program.write_text(quiz.PROGRAM.replace("Answer well.", rule))
    with quiz.serving(monkeypatch):
        alone, found = api.evaluate(a, tasks=rows), api.compare(a, b, tasks=rows)
    assert (alone.score, found.a.score, found.b.score) == (0.2, 0.2, 0.8)
    assert all("weighs each of the 5 groups alike" in " ".join(one.notes) for one in (alone, found))
