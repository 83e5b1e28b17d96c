"""A final test that a simulated judge scores, and people who label its outputs without error."""

import random
import threading
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from optimizer.core.values import Outcome, Task, Usage, Values
from optimizer.engine.journal.store import Journal
from optimizer.engine.labels.store import Item, Label
from optimizer.engine.options import Options
from optimizer.engine.scoring.budget import Budget
from optimizer.engine.scoring.evaluator import Case, Evaluator
from optimizer.engine.verdict import rounds, sample
from optimizer.engine.verdict.final import FinalTest
from optimizer.engine.verdict.harms import Harms
from optimizer.engine.verdict.splits import Splits
from tests.simulation import PROMPT, Simulated, rules, tasks


@dataclass
class Judging(Simulated):
    """`rate` is the share of good outputs. The judge is `right` so often, unless the winner `fools` it."""

    right: float = 0.9
    fools: float = 0.0

    def rollout(self, values: Values, task: Task, seed: int) -> tuple[Outcome, Usage]:
        outcome, usage = super().rollout(values, task, seed)
        rng = random.Random(f"judge {values} {seed}")
        score = outcome.score if rng.random() < self.right else 1 - outcome.score
        is_fooled = bool(rules(values)) and rng.random() < self.fools
        output = f"{'good' if outcome.score else 'bad'} {rng.random()}"
        return replace(outcome, score=max(score, is_fooled), output=output, judge="simulated"), usage


def final_test(
    world: Simulated, journal: Journal, pairs: int, seed: int = 0, spare: int = 0, **fields: Any
) -> None:
    """Of a challenger that no search had to find. Unconfirmed, it goes on with the `spare` tasks."""
    given = tasks(1 + pairs + spare)
    val, *test = (task.id for task in given)
    splits = replace(Splits.all_test(test[:pairs], 1), val=[val], spare=test[pairs:], **fields)
    rounds.record_splits(journal, splits)
    budget = Budget(1 + 2 * len(test), splits.reserved)
    with closing(Evaluator(world, journal, given, budget, seed, threading.Event())) as evaluator:
        baseline = evaluator.add({PROMPT.name: PROMPT.value}, [], "baseline")
        challenger = evaluator.add({PROMPT.name: "rule-1"}, [baseline], "reflection")
        evaluator.run([baseline], [Case(val)], "val")
        test_run = FinalTest(evaluator, splits, Options(), challenger, Harms(splits, {}, []))
        journal.append(test_run.conclude("budget"))


def labelled(journal: Journal, pairs: int | None = None) -> dict[str, Label]:
    """The first so many of its sample."""
    items = [Item.of(record) for records in sample.draws(journal)[:pairs] for record in records]
    return {item.id: Label(item, item.output.startswith("good"), run_id="simulated") for item in items}
