"""`compare` and `eval`: their results, their words, and resuming them."""

import json
import threading

import pandas
import pytest

from optimizer import UsageError, api
from optimizer.core.errors import Stopped
from optimizer.engine.cli.optimization import compare_command
from optimizer.engine.cli.verdict import print_result
from optimizer.engine.journal.events import Faults, RolledOut
from optimizer.testing import Reply
from tests import quiz

TASKS = 16


@pytest.fixture
def programs(tmp_path):
    """A knows one kind of question of the four, and B the other three."""
    a = quiz.write(tmp_path, TASKS, quiz.PROGRAM.replace("Answer well.", "rule-0"))
    b = tmp_path / "b.py"
    b.write_text(quiz.PROGRAM.replace("Answer well.", "rule-1 rule-2 rule-3"))
    return a, b


def stopping_after(rollouts):
    stop, seen = threading.Event(), []

    def hear(event):
        if isinstance(event, RolledOut):
            seen.append(event)
            if len(seen) == rollouts:
                stop.set()

    return {"stop": stop, "on_event": hear, "workers": 1, "run_id": "r"}


def test_a_stopped_comparison_resumes_and_names_the_tasks_fixed_and_broken(programs, monkeypatch):
    a, b = programs
    with quiz.serving(monkeypatch) as server:
        with pytest.raises(Stopped):
            api.compare(a, b, price="1,2", **stopping_after(10))
        assert (api.show("r").status, api.show("r").gain) == ("stopped", None)
        text = b.read_text()
        b.write_text(text + "# edited\n")
        with pytest.raises(UsageError, match=r"b\.py has changed"):
            api.resume("r")
        b.write_text(text)
        found = api.resume("r", workers=4)
    assert len(server.requests) <= 2 * TASKS + 1
    assert (found.a.score, found.b.score, found.gain.mean, found.gain.tasks) == (0.25, 0.75, 0.5, TASKS)
    assert (found.verdict, found.broken, len(found.fixed)) == ("unclear", ("t0", "t4", "t8", "t12"), 12)
    assert 0 < found.a.usage.cost < found.b.usage.cost and found.a.seconds > 0
    assert found == api.show("r") and "t12" in api.report("r")
    with pytest.raises(UsageError, match="no winner to apply"):
        api.apply("r")


def test_a_worse_model_fails_the_gate_and_its_faults_are_shown(programs, monkeypatch, capsys):
    def model(body):
        return "yes" if body["model"] == "scripted" else Reply("ye", finish_reason="length")

    monkeypatch.setattr("signal.signal", lambda *handler: None)
    with quiz.serving(monkeypatch, model):
        options = {"against_model": "openai/small", "repeats": 1}
        status = compare_command(programs[0], None, fail_if_worse=True, json=True, **options)
    out, err = capsys.readouterr()
    found = json.loads(out)
    assert (status, found["verdict"], found["b"]["model"]) == (4, "worse", "openai/small")
    assert Faults(**found["faults"]) == Faults(0, TASKS)
    assert f"0 of A's and {TASKS} of B's" in err and "cut off at its limit" in err


def test_programs_whose_tasks_differ_are_refused_before_anything_is_spent(programs, monkeypatch):
    a, b = programs
    rows = (a.parent / "tasks.jsonl").read_text()
    (a.parent / "other.jsonl").write_text(rows.replace("number 3 ", "numeral 3 "))
    b.write_text(quiz.PROGRAM.replace("tasks.jsonl", "other.jsonl"))
    with quiz.serving(monkeypatch) as server:
        with pytest.raises(UsageError, match='"t3" is not the same in both'):
            api.compare(a, b)
        with pytest.raises(UsageError, match="with what"):
            api.compare(a)
    assert not api.runs() and not any("kind-" in str(request) for request in server.requests)


def test_a_stopped_evaluation_of_a_list_pays_for_nothing_twice(programs, monkeypatch):
    rows = [{"question": f"kind-{at % 2} {at}", "answer": "yes", "kind": at % 2} for at in range(8)]
    with quiz.serving(monkeypatch) as server:
        with pytest.raises(Stopped):
            api.evaluate(programs[0], tasks=rows, **stopping_after(4))
        assert (api.show("r").status, api.show("r").usage.rollouts) == ("stopped", 4)
        found = api.resume("r")
    assert (found.score, found.status, found.faults) == (0.5, "finished", 0)
    assert [task.input for task in found.tasks] == [row["question"] for row in rows]
    assert sum("kind-" in str(request) for request in server.requests) <= len(rows) + 1


def test_a_judges_failures_count_as_0_and_997_is_not_100(tmp_path, monkeypatch, capsys):
    program = tmp_path / "judged.py"
    program.write_text("def main(task):\n    return task.input\n")

    def judge(body):
        return "Hard to say." if "riddle" in str(body) else "Reason: good\nScore: 0.9997"

    with quiz.serving(monkeypatch, judge):
        found = api.evaluate(
            program, tasks=pandas.DataFrame({"input": ["fact", "riddle", "sum"]}), goal="Be right."
        )
    assert [task.score for task in found.tasks] == [0.9997, None, 0.9997]
    assert found.score == pytest.approx(2 * 0.9997 / 3) and not found.unmeasured
    print_result(found, as_json=False)
    out = capsys.readouterr().out
    assert "99.97%  task-1" in out and "gave 1 of 3 rollouts no score" in out
