"""A saving on free text without expected answers is scored by a judge's preference."""

import json
import re

import pytest

from optimizer import Task, api
from optimizer.core.values import Outcome, Usage
from optimizer.engine.journal.events import RolledOut
from optimizer.engine.reports.faults import unmeasured
from optimizer.engine.scoring.agreement import is_free_text
from optimizer.engine.scoring.costs import cost_of
from tests import quiz

PROSE = "Your parcel left our warehouse today, and arrives on Friday."


def model(body):
    """Both models word a good answer in their own way. The small one must be told to give a date."""
    last = body["messages"][-1]["content"]
    if quiz.is_reflection(body):
        return "<new_value>Answer, with a date.</new_value>"
    if compared := re.findall("<[AB]>(.*)</", last):
        a, b = ("Friday" in text for text in compared)
        return f"Reason: A date helps.\nBetter: {'tie' if a == b else 'A' if a else 'B'}"
    if body["model"] == "scripted":
        return PROSE
    return "It is on its way" + (", and comes on Friday." if "date" in json.dumps(body) else ".")


def test_a_small_model_that_answers_as_well_in_other_words_is_cheaper(tmp_path, monkeypatch):
    program = tmp_path / "ask.py"
    program.write_text(
        'from optimizer import llm, optimize\nsystem = optimize("Answer.")\n'
        "def main(task):\n    return llm(task.input, system=system)\n"
    )
    tasks = [Task(str(at)) for at in range(24)]
    prices = "openai/scripted=10,40;openai/small=1,4"
    with quiz.serving(monkeypatch, model):
        result = api.run(
            program, tasks=tasks, move_to="openai/small", price=prices, margin=0.3, max_rollouts=90
        )
    assert (result.verdict, result.baseline.score, result.winner.score) == ("cheaper", 0.5, 0.5)
    assert result.winner.values == {"system": "Answer, with a date."} and not result.metric_errors
    assert result.judged and any("scores about 50%" in note for note in result.notes)


def rolled_out(outcome):
    return RolledOut(0, "task", 0, "test", outcome, Usage(), started=10, ended=13)


@pytest.mark.parametrize(
    "outputs, is_free",
    [
        ([PROSE, PROSE, "No."], True),
        (["您的包裹今天已经发出，预计周五送达，请耐心等待。"], True),
        ([PROSE, "refund", "shipping"], False),
        ([json.dumps({"reply": PROSE}), f'```json\n["{PROSE}"]\n```', {"reply": PROSE}], False),
        ([], False),
    ],
)
def test_only_prose_needs_a_judge(outputs, is_free):
    assert is_free_text([rolled_out(Outcome(0, output=output)) for output in outputs]) is is_free


def test_ties_are_a_measurement_unless_the_judge_goes_by_position():
    def ties(identical, swayed):
        return [Outcome(0.5, parts={"identical": identical, "swayed": swayed})] * 20

    assert unmeasured([ties(1, 0), ties(1, 0)], 20) is None
    assert unmeasured([ties(1, 0), ties(0, 0)], 20) is None
    assert "20 of 20 comparisons the judge chose the same position" in unmeasured(
        [ties(1, 0), ties(0, 1)], 20
    )


def test_the_time_that_a_judge_takes_is_no_cost_of_the_program():
    assert cost_of(rolled_out(Outcome(1, judging_seconds=2)), "time") == 1
