"""The tests that every optimizer must pass, ours and yours. They run the real search on a simulated program.

class TestMine(OptimizerContract):
    optimizer = "my_module:search"
"""

import random
import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from typing import Any

from optimizer.core.errors import Outage
from optimizer.core.values import Outcome, Target, Task, Usage, Values
from optimizer.engine.journal.events import Result, Started
from optimizer.engine.journal.home import Home
from optimizer.engine.journal.store import Journal
from optimizer.engine.models import Profile
from optimizer.engine.options import Options
from optimizer.engine.scoring.budget import Budget
from optimizer.engine.scoring.evaluator import Reply
from optimizer.engine.search.engine import Problem, optimize
from optimizer.engine.verdict.splits import plan

__all__ = ["OptimizerContract"]

_TARGETS = (
    Target("prompt", "text", "Answer the question.", "simulated.py", 1),
    Target("temperature", "float", 0.9, "simulated.py", 2, low=0, high=1),
)
_TOPICS = 4
_BUDGET = 240


@dataclass
class _World:
    """A task passes by luck, if the temperature is low, or if the prompt has the rule for its topic.

    A failure's feedback names that rule, and the reflector writes down the rules that its prompt mentions.
    """

    luck: float = 0.2
    outage_at: int | None = None
    rollouts: list[tuple[str, int]] = field(default_factory=list)
    reflections: list[int] = field(default_factory=list)

    def rollout(self, values: Values, task: Task, seed: int) -> tuple[Outcome, Usage]:
        if len(self.rollouts) == self.outage_at:
            raise Outage("A simulated outage.")
        self.rollouts.append((repr(values), seed))
        rule = f"rule-{task.metadata['topic']}"
        chance = max(self.luck, 0.9 * (rule in values["prompt"]), 0.8 * (values["temperature"] < 0.6))
        passed = random.Random(repr((values, seed))).random() < chance
        return Outcome(float(passed), "" if passed else f"Follow {rule}.", str(passed)), Usage(1, 10, 2)

    def reflect(self, request: dict[str, Any]) -> Reply:
        self.reflections.append(request["seed"])
        prompt = request["messages"][0]["content"]
        rules = sorted(set(re.findall(r"rule-\d", prompt)))
        text = f"Answer the question. Follow {', '.join(rules)}. Version {request['seed'] % 1000}."
        reply = f"<new_value>{text}</new_value>" if "<new_value>" in prompt else text
        return Reply(reply, "stop", Usage(1, 100, 20))

    def cancel(self) -> None:
        """Nothing is ever in flight for long."""


class OptimizerContract:
    """Subclass it under a name that pytest collects. The program has a prompt and a number to tune."""

    optimizer: str
    """As it would follow --optimizer."""

    def test_it_finds_a_plain_gain(self) -> None:
        result = self._run(_World())
        assert result.verdict == "improved", f"A gain of 60 points was there to find: {result.verdict}."

    def test_it_works_with_few_tasks_and_a_small_budget(self) -> None:
        for tasks, budget in ((1, 40), (7, 60), (20, 60)):
            world = _World()
            result = self._run(world, tasks=tasks, budget=budget)
            assert result.usage.rollouts == len(world.rollouts) <= budget

    def test_it_stops_when_the_search_is_over(self) -> None:
        world = _World(luck=1)
        result = self._run(world, tasks=30)
        assert result.stop_reason == "perfect", "It must ask `over()` before each proposal, and then stop."
        assert not world.reflections, "It rewrote a prompt that never failed."

    def test_a_resume_pays_for_nothing_twice_and_ends_the_same(self) -> None:
        steady = _World()
        expected = self._run(steady)
        world = _World(outage_at=len(steady.rollouts) // 2)
        with _journal() as journal:
            with suppress(Outage):
                self._run(world, journal)
            world.outage_at = None
            resumed = self._run(world, journal)
        advice = (
            "It chose otherwise in a second run. Take all chance from `context.random`, and keep no state."
        )
        assert resumed == expected, advice
        assert (world.rollouts, world.reflections) == (steady.rollouts, steady.reflections), advice

    def _run(
        self, world: _World, journal: Journal | None = None, *, tasks: int = 90, budget: int = _BUDGET
    ) -> Result:
        if journal is None:
            with _journal() as fresh:
                return self._run(world, fresh, tasks=tasks, budget=budget)
        made = [Task(f"Question {at}", id=f"t{at}", metadata={"topic": at % _TOPICS}) for at in range(tasks)]
        splits, cap = plan(made, budget, seed=0, repeats=None, local=False)
        reflector = Profile("simulated", False, 32_000)
        problem = Problem(
            _TARGETS, made, "Answer well.", splits, Options(optimizer=self.optimizer), reflector
        )
        return optimize(problem, world, journal, Budget(cap, splits.reserved), threading.Event())


@contextmanager
def _journal() -> Iterator[Journal]:
    start = Started("simulated", "optimization", "simulated.py", asdict(Options()), targets=_TARGETS)
    with tempfile.TemporaryDirectory() as folder, Home(folder).create(start, {}) as journal:
        yield journal
