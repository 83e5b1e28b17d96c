"""The simple alternatives that a result shows beside its winner."""

import json
import random
from dataclasses import replace
from string import ascii_lowercase

import pytest

from optimizer import Task, api
from optimizer.core.errors import Outage, Stopped
from optimizer.engine import reports
from optimizer.engine.cli.verdict import print_result
from optimizer.engine.journal.events import Proposed, RolledOut
from optimizer.engine.journal.home import Home
from optimizer.engine.options import Options
from optimizer.engine.reports import controls, markdown, wording
from tests import quiz
from tests.simulation import PROMPT, Simulated, lifted, new_journal, simulate

TOPICS = ("about my lost card", "concerning a late parcel", "on the weather today")
BUDGET = 160


def labelled(count=90):
    """A task's nearest neighbour has its answer."""
    rng = random.Random(0)

    def words():
        return " ".join("".join(rng.choices(ascii_lowercase, k=5)) for _ in range(4))

    return [
        Task(f"{words()} {TOPICS[at % 3]}", f"label {at % 3}", id=f"t{at}", metadata={"kind": at % 3})
        for at in range(count)
    ]


def exactly(graded):
    return [float(output == task.expected) for task, output in graded]


def shows_examples(values):
    return "<examples>" in values["prompt"]


def run(rate, tasks=None, grade=exactly, **options):
    return simulate(Simulated(rate), tasks or labelled(), grade=grade, max_rollouts=BUDGET, **options)


def test_where_the_search_finds_nothing_the_result_says_what_would_have_helped(tmp_path):
    def rate(values, task):
        return float(shows_examples(values) or task.metadata["kind"] == 0)

    with new_journal(Home(tmp_path), [PROMPT], Options()) as journal:
        result = run(rate, journal=journal)
        page = reports.html(journal)
        assert not any(shows_examples(event.values) for event in journal.all(Proposed))
        assert result.usage.rollouts == journal.count(RolledOut) <= BUDGET
        assert not [record for record in journal.all(RolledOut) if record.phase == "test"]
    examples, copy = result.controls
    assert (result.verdict, result.winner.values) == ("no_gain", {"prompt": PROMPT.value})
    assert (examples.name, examples.score, examples.examples, examples.split) == (
        "random_examples",
        1,
        16,
        "search",
    )
    assert examples.winner == pytest.approx(
        sum(int(task[1:]) % 3 == 0 for task in examples.tasks) / len(examples.tasks)
    )
    assert examples.as_good and copy.as_good and copy.score == 1
    said = " ".join(wording.warnings(result))
    assert 'add examples=16 to the marker of "prompt"' in said and 'File("pool.jsonl")' in said
    assert "16 random examples: 100%" in page and "16 random examples: 100%" in markdown.render(result)


def test_a_task_is_never_its_own_example():
    """No two tasks share an answer, so only a leak could score."""
    tasks = [replace(task, expected=f"answer {task.id}.") for task in labelled()]

    def rate(values, task):
        return float(task.expected in values["prompt"] or task.metadata["kind"] == 0)

    examples, copy = run(rate, tasks).controls
    assert (examples.lead.mean, examples.as_good, copy.score, copy.as_good) == (0, False, 0, False)


def test_a_stop_among_the_controls_resumes_to_the_same_result_and_a_larger_budget_holds(tmp_path):
    rate = lifted(0.1, 0.9)

    class Interrupted(Simulated):
        tried = 0

        def rollout(self, values, task, seed):
            self.tried += shows_examples(values)
            if self.tried == 4 and shows_examples(values):
                raise Stopped
            return super().rollout(values, task, seed)

    world = Interrupted(rate)
    with new_journal(Home(tmp_path), [PROMPT], Options()) as journal:
        settings = {"grade": exactly, "journal": journal, "max_rollouts": BUDGET}
        with pytest.raises(Stopped):
            simulate(world, labelled(), **settings)
        result = simulate(world, labelled(), **settings)
        assert result == run(rate) and world.rollouts == result.usage.rollouts <= BUDGET
        tested = {record.task for record in journal.all(RolledOut) if record.phase == "test"}
        longer = simulate(world, labelled(), **settings | {"max_rollouts": 2 * BUDGET})
    examples = result.controls[0]
    assert (result.verdict, examples.split, examples.as_good) == ("improved", "test", False)
    assert set(examples.tasks) <= tested and examples.lead.mean > 0
    assert longer.controls[0].tasks and world.rollouts == longer.usage.rollouts <= 2 * BUDGET


def test_a_control_that_fails_costs_no_verdict():
    def rate(values, task):
        if shows_examples(values):
            raise Outage("The endpoint is down.")
        return lifted(0.1, 0.9)(values, task)

    result = run(rate, grade=lambda graded: [None] * len(graded))
    assert result.verdict == "improved"
    examples, copy = (control.left_out for control in result.controls)
    assert examples == "The endpoint is down." and "fails on a bare answer" in copy


@pytest.mark.parametrize(
    ("tasks", "grade", "reason"),
    [
        (labelled(9), exactly, "too few tasks"),
        ([replace(task, files={"a": "b"}) for task in labelled(30)], exactly, "have files"),
        (labelled(30), lambda graded: [0.5] * len(graded), "does not give full marks"),
    ],
)
def test_where_they_would_mean_nothing_they_are_left_out_with_the_reason(tasks, grade, reason):
    def rate(values, task):
        assert not shows_examples(values)
        return lifted(0, 1)(values, task)

    result = run(rate, tasks, grade)
    assert [reason in control.left_out for control in result.controls] == [True, True]
    (line,) = controls.scores(result)
    assert reason in line


def test_there_are_none_without_answers_or_on_request():
    unlabelled = [replace(task, expected=None) for task in labelled(30)]
    assert run(lifted(0, 1), unlabelled).controls == ()
    assert run(lifted(0, 1), labelled(30), no_controls=True).controls == ()


PROGRAM = """\
import json

from optimizer import llm, optimize

ask = optimize("Classify: {message}")
tasks = "tasks.jsonl"


def main(task):
    return llm(ask.format(message=task.input))


def metric(task, rollout):
    return json.loads(rollout.output) == task.expected
"""


def test_the_programs_own_metric_scores_them_and_apply_writes_neither(tmp_path, monkeypatch, capsys):
    rows = [{"input": task.input, "expected": {"topic": task.metadata["kind"]}} for task in labelled(30)]
    (tmp_path / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (program := tmp_path / "program.py").write_text(PROGRAM)

    def model(body):
        asked = body["messages"][-1]["content"]
        if quiz.is_reflection(body):
            return "<new_value>Name the topic. Classify: {message}</new_value>"
        topic = next(at for at, words in enumerate(TOPICS) if asked.endswith(words))
        return json.dumps({"topic": topic if "Name" in asked or 'Output: {"topic"' in asked else "unknown"})

    with quiz.serving(monkeypatch, model):
        result = api.run(program, max_rollouts=80)
    assert [(control.score, control.as_good) for control in result.controls] == [(1, True), (1, True)]
    print_result(result, as_json=False)
    assert "did as well as the winner" in " ".join(capsys.readouterr().out.split())
    api.apply(result.run_id)
    assert program.read_text() == PROGRAM.replace("Classify", "Name the topic. Classify")
