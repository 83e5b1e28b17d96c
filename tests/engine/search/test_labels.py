"""What the search does differently for a classification."""

import json
import re
import threading
from dataclasses import replace

import pytest

from optimizer import Task, Usage
from optimizer.core.values import Outcome, Target
from optimizer.engine.journal.events import Proposed, Reflected
from optimizer.engine.journal.home import Home
from optimizer.engine.models import Profile
from optimizer.engine.options import Options
from optimizer.engine.scoring.budget import Budget
from optimizer.engine.scoring.evaluator import Reply
from optimizer.engine.search.engine import Problem, optimize
from optimizer.engine.search.proposers.labels import find_labels
from optimizer.engine.verdict.splits import plan
from tests.simulation import PROMPT, Simulated, new_journal

LABELS = ("easy", "hard", "harder")
SHOTS = Target("shots", "examples", [], "simulated.py", 2, high=3)
TASKS = [
    Task(f"{split} message {at}", LABELS[at % 3], id=f"{split}{at}", split=split)
    for split in ("train", "val", "test")
    for at in range(18)
]


class Classifier(Simulated):
    """Gets right the easy label, and any that its settings mention."""

    answer = "{}"

    def rollout(self, values, task, seed):
        label = task.expected if re.search(rf"\b{task.expected}\b", str(values)) else "easy"
        return Outcome(float(label == task.expected), "", self.answer.format(label)), Usage(1)

    def reflect(self, request):
        self.prompts.append(request["messages"][0]["content"])
        return Reply(json.dumps({"topics": ["some", "topics"]}), "stop", Usage(1))


def search(folder, world, target, tasks=TASKS):
    with new_journal(Home(folder), (target,), Options()) as journal:
        splits, cap = plan(tasks, 150, seed=0, repeats=None, local=True)
        problem = Problem((target,), tasks, "", splits, Options(), Profile("small", True, 8192))
        result = optimize(problem, world, journal, Budget(cap, splits.reserved), threading.Event())
        return result, list(journal.all(Proposed)), list(journal.all(Reflected))


def test_the_first_tasks_of_a_label_cover_its_usual_wordings():
    inputs = ["zebra", "lost my card", "card was lost", "lost card", "fee charged", "charged a fee"]
    tasks = [Task(each, "a", id=each) for each in inputs] + [Task("hello", "b", id="hello")]
    ranked = [task.input for task in find_labels(tasks)["a"]]
    assert ranked[0] == "lost card" and "fee" in ranked[1] and sorted(ranked) == sorted(inputs)


@pytest.mark.parametrize(
    "answer",
    [None, lambda at: str(at % 2), lambda at: f"city {at}", lambda at: {"a": at % 2}, lambda at: "one"],
)
def test_other_answers_are_no_labels(answer):
    assert not find_labels([replace(task, expected=answer and answer(at)) for at, task in enumerate(TASKS)])


def test_a_label_that_the_model_never_gives_still_gets_an_example(tmp_path):
    result, *_ = search(tmp_path, Classifier(None), SHOTS)
    shots = result.winner.values["shots"]
    assert result.winner.score == 1 and sorted(each["output"] for each in shots) == list(LABELS)
    assert all(each["input"].startswith("train") for each in shots)


def test_examples_are_successes_first_if_outputs_say_more_than_the_label(tmp_path):
    world = Classifier(None)
    world.answer = "It is {}."
    _, candidates, _ = search(tmp_path, world, SHOTS)
    assert {shot["output"] for shot in candidates[1].values["shots"]} == {"It is easy."}


def test_a_small_reflector_first_describes_each_label_from_training_tasks(tmp_path):
    result, _, reflections = search(tmp_path, world := Classifier(None), PROMPT)
    assert result.winner.score == 1 and reflections[0].usage.model_calls == len(LABELS)
    assert all(label in prompt for label, prompt in zip(LABELS, world.prompts, strict=True))
    assert "train message" in world.prompts[0] and "val message" not in str(world.prompts)


def test_a_glossary_covers_77_labels_with_a_few_calls(tmp_path):
    names = [f"{first}_{second}_issue" for first in "abcdefg" for second in "hijklmnopqr"]
    many = [
        Task(f"about {name.replace('_', '')} number {at}", name, id=f"{name}{at}")
        for at in range(8)
        for name in names
    ]
    result, _, reflections = search(tmp_path, Listed(None), PROMPT, many)
    assert all(f"Answer: {name}" in result.winner.values["prompt"] for name in names)
    assert result.winner.score == 1 and reflections[0].usage.model_calls <= 6


class Listed(Classifier):
    """Gets right the labels that have an entry, and otherwise gives the first or the last."""

    def rollout(self, values, task, seed):
        wrong = "g_r_issue" if task.expected == "a_h_issue" else "a_h_issue"
        label = task.expected if f"Answer: {task.expected}" in values["prompt"] else wrong
        return Outcome(float(label == task.expected), "", label), Usage(1)
