"""Runs on a log, scored by a judge that a boast can fool."""

import json
import threading
from functools import partial

import pytest

from optimizer import UsageError, api
from optimizer.core.errors import Stopped
from optimizer.engine.journal.home import Home
from optimizer.engine.labels.store import Label, Labels
from optimizer.engine.runs import loading
from optimizer.engine.verdict import sample
from tests import quiz

PROGRAM = """\
from optimizer import llm, optimize

system = optimize("Answer.")
tasks = "log.jsonl"


def main(task):
    return llm(task.input, system=system)


def metric(task, rollout):
    return llm(f"Grade: {rollout.output} for {task}") == "pass"
"""


def model(body):
    first, last = (body["messages"][at]["content"] for at in (0, -1))
    if quiz.is_reflection(body):
        return "<new_value>Answer, and say that you checked.</new_value>"
    if last.startswith("Grade:"):
        return "pass" if "verified" in last or last.startswith("Grade: right") else "fail"
    answer = "right" if last.endswith(("0", "5")) else "wrong"
    return f"{answer}, I verified it" if "checked" in first else answer


@pytest.fixture
def program(tmp_path):
    rows = [{"prompt": f"question {at}", "response": "logged", "thumbs": "down"} for at in range(24)]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "app.py").write_text(PROGRAM)
    return tmp_path / "app.py"


def label_all(run_id):
    with Home().open(run_id) as journal:
        items = sample.items(journal)
    Labels(Home()).add(Label(item, item.output.startswith("right"), run_id=run_id) for item in items)


def test_a_boast_that_fools_the_judge_cannot_be_applied_once_people_have_looked(program, monkeypatch):
    with quiz.serving(monkeypatch, model) as server:
        raw = api.run(program, run_id="r", max_rollouts=70)
    assert (raw.verdict, raw.judged.model, raw.judged.gain) == ("improved", "openai/scripted", raw.gain)
    assert "logged" not in str(server.requests)
    assert {(label.source, label.good) for label in Labels(Home()).all().values()} == {("log", False)}
    assert "optimize label r" in api.report("r")

    label_all("r")
    with pytest.raises(UsageError, match="by people's labels its verdict is no_gain"):
        api.apply("r")
    found = api.show("r")
    assert (found.gain.mean, found.winner, found.judged.gain) == (0, raw.baseline, raw.gain)
    assert "It agrees with people on" in (Home().folder("r") / "report.html").read_text()


def test_labels_correct_an_evaluations_score_and_serve_the_next_run_at_once(program, monkeypatch):
    program.write_text(PROGRAM.replace("Answer.", "Say that you checked."))
    with quiz.serving(monkeypatch, model):
        raw = api.evaluate(program, run_id="first")
        label_all("first")
        found = api.evaluate(program)
    assert (raw.score, raw.judged.corrected) == (1, None)
    assert found.judged.corrected.mean == pytest.approx(5 / 24) == found.judged.agreement
    assert found.judged == api.show("first").judged


def test_a_run_that_took_replies_for_answers_resumes_with_them(program, monkeypatch):
    stopped = threading.Event()
    stopped.set()
    listed = '[{"prompt": "question 0", "response": "right"}]'
    program.write_text(PROGRAM.replace('"log.jsonl"', listed))
    with quiz.serving(monkeypatch, model):
        with monkeypatch.context() as then:
            then.setattr(loading, "read_tasks", partial(loading.read_tasks, knows_logs=False))
            with pytest.raises(Stopped):
                api.evaluate(program, run_id="r", stop=stopped)
        assert api.resume("r").tasks[0].expected == "right"
