import threading
from contextlib import closing

from optimizer.engine.journal.home import Home
from optimizer.engine.options import Options
from optimizer.engine.scoring.budget import Budget
from optimizer.engine.scoring.evaluator import Case, Evaluator
from tests.simulation import PROMPT, Simulated, new_journal, tasks


def test_two_candidates_take_turns_at_going_first_from_one_batch_to_the_next():
    given, order = tasks(4), []
    world = Simulated(lambda values, task: order.append(values[PROMPT.name]) or 1)
    with (
        new_journal(Home(), [PROMPT], Options()) as journal,
        closing(Evaluator(world, journal, given, Budget(8, 0), 0, threading.Event())) as evaluator,
    ):
        sides = [evaluator.add({PROMPT.name: text}, [], "baseline") for text in "ab"]
        for task in given:
            evaluator.run(sides, [Case(task.id)], "test")
    assert "".join(order) == "abbaabba"
