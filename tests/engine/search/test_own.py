"""The contract of optimizers, a user's own, and the gepa library's."""

import json
import random
import sys

import pytest

from optimizer import api
from optimizer.core.errors import UsageError
from optimizer.core.values import Target, Task, Usage
from optimizer.engine.journal.events import Proposed, Reflected, RolledOut, Validated
from optimizer.engine.journal.home import Home
from optimizer.engine.options import Options
from optimizer.engine.scoring.evaluator import Reply
from optimizer.testing.optimizers import OptimizerContract
from tests import quiz
from tests.paths import ROOT
from tests.simulation import PROMPT, Simulated, additive, new_journal, noisy, simulate, tasks

EXAMPLE = "programs.optimizers.best_of_three:search"
STEPS = Target("steps", "int", 3, "simulated.py", 2, low=1, high=5)


class TestDefault(OptimizerContract):
    optimizer = "gepa"


class TestStock(OptimizerContract):
    optimizer = "gepa-stock"


class TestGreedy(OptimizerContract):
    optimizer = "greedy"


class TestTpe(OptimizerContract):
    optimizer = "tpe"


class TestExample(OptimizerContract):
    optimizer = EXAMPLE

    def test_it_is_short(self):
        source = ROOT / "programs/optimizers/best_of_three.py"
        assert len(source.read_text().splitlines()) <= 40


@pytest.fixture
def own(monkeypatch):
    def named(function):
        monkeypatch.setattr(sys.modules[__name__], "search", function, raising=False)
        return f"{__name__}:search"

    return named


def test_the_contract_fails_an_optimizer_with_chance_of_its_own(own):
    chance = random.Random(0)

    def search(context):
        while not context.over():
            context.offer(context.change(context.best, {"temperature": chance.random()}))

    contract = OptimizerContract()
    contract.optimizer = own(search)
    with pytest.raises(AssertionError, match=r"context\.random"):
        contract.test_a_resume_pays_for_nothing_twice_and_ends_the_same()


def test_the_contract_fails_an_optimizer_that_does_nothing(own):
    contract = OptimizerContract()
    contract.optimizer = own(lambda context: None)
    for test in (contract.test_it_finds_a_plain_gain, contract.test_it_stops_when_the_search_is_over):
        with pytest.raises(AssertionError):
            test()


def test_an_own_optimizer_sees_only_training_tasks_and_is_guarded(own):
    template = Target("prompt", "text", "Answer {question}.", "simulated.py", 1, placeholders=("{question}",))

    def search(context):
        assert {task.split for task in context.tasks} == {"train"}
        assert context.change(context.best, {"prompt": "Answer."}) is None
        context.best.values["prompt"] = "Changed in place."
        rules = " ".join(f"rule-{kind}" for kind in range(10))
        assert context.offer(context.change(context.best, {"prompt": "Answer {question}. " + rules}))

    result = simulate(Simulated(additive), tasks(20, 20, 20), (template,), optimizer=own(search))
    assert (result.verdict, result.baseline.values["prompt"]) == ("improved", "Answer {question}.")


@pytest.mark.parametrize(
    ("search", "message"),
    [
        (lambda context: 1 / 0, "ZeroDivisionError"),
        (lambda context: context.change(context.best, {"step": 1}), "There are: prompt, steps"),
        (lambda context: context.change(context.best, {"steps": 9}), '"steps" cannot be 9'),
        (lambda context: context.rewrite(context.best, "steps", "?"), "is no text"),
        (lambda context: context.run(context.best, [Task("", id="t59")]), "not one of the training tasks"),
    ],
)
def test_an_own_optimizers_error_names_its_line(own, search, message):
    with pytest.raises(UsageError, match=rf"test_own\.py, line \d+: .*{message}"):
        simulate(Simulated(additive), tasks(20, 20, 20), (PROMPT, STEPS), optimizer=own(search))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": "no_such_module:search"}, "cannot be loaded.*current folder"),
        ({"optimizer": "json:search"}, "cannot be loaded.*no attribute"),
        ({"optimizer": "json:JSONDecoder"}, "must be a function"),
        ({"optimizer": "folder/mine.py"}, "module:name"),
        ({"optimizer": "gepa-stock", "minimize": "tokens"}, "only raises the score"),
    ],
)
def test_an_unusable_optimizer_is_refused_before_anything_is_spent(options, message, monkeypatch):
    program = ROOT / "programs/classifier.py"
    with quiz.serving(monkeypatch, lambda body: "") as server, pytest.raises(UsageError, match=message):
        api.run(program, model="openai/scripted", **options)
    assert not server.requests


def test_what_an_optimizer_prints_stays_out_of_the_json(tmp_path, monkeypatch):
    (tmp_path / "chatty.py").write_text("def search(context):\n    print('Thinking aloud.')\n")
    with quiz.serving(monkeypatch):
        ran = quiz.cli("run", quiz.write(tmp_path), "--optimizer", "chatty:search", "--json", cwd=tmp_path)
    assert json.loads(ran.stdout)["status"] == "finished"
    assert "Thinking aloud." in ran.stderr


def test_stock_gepa_asks_its_own_prompt_and_validates_in_full(tmp_path):
    class Fenced(Simulated):
        def reflect(self, request):
            prompt = request["messages"][0]["content"]
            words = dict.fromkeys(word.strip(".") for word in prompt.split() if word.startswith("rule-"))
            return Reply(f"Here:\n```\nAnswer. {' '.join(words)}\n```", "stop", Usage(1, 100, 20))

    with new_journal(Home(tmp_path), (PROMPT,), Options()) as journal:
        result = simulate(Fenced(noisy), tasks(30, 40, 40), journal=journal, optimizer="gepa-stock")
        assert all(event.prompt.startswith("I provided an assistant") for event in journal.all(Reflected))
        validated = [event for event in journal.all(Validated) if event.candidate]
        assert validated and {event.tasks for event in validated} == {40}
        assert result.challenger.candidate == max(validated, key=lambda event: event.score).candidate
        assert sum(record.candidate == 1 for record in list(journal.all(RolledOut))[:46]) == 3
        assert not any("`" in event.values["prompt"] for event in journal.all(Proposed))
