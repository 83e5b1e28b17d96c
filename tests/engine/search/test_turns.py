"""Where the search spends its turns, and when it calls a candidate perfect."""

from collections import Counter
from itertools import pairwise

import pytest

from optimizer.core.values import Target, Task
from optimizer.engine.journal.events import Reflected, RolledOut
from optimizer.engine.journal.home import Home
from optimizer.engine.options import Options
from tests.simulation import PROMPT, Simulated, new_journal, rules, simulate, tasks


@pytest.mark.parametrize("labelled", [True, False])
def test_a_rare_failure_is_found_before_a_candidate_is_called_perfect(labelled):
    """Three tasks in a hundred fail, and none of them is a validation task."""

    def task(at, split):
        kind = int(split != "val" and at % 33 == 32)
        expected = ("common", "rare")[kind] if labelled else None
        return Task(
            f"question {split} {at}", expected, id=f"{split}{at}", split=split, metadata={"kind": kind}
        )

    def rate(values, task):
        return float(not task.metadata["kind"] or "rule-1" in rules(values))

    made = [
        task(at, split) for split, count in (("train", 200), ("val", 20), ("test", 33)) for at in range(count)
    ]
    for seed in range(3):
        result = simulate(Simulated(rate), made, seed=seed, max_rollouts=500)
        assert "rule-1" in result.challenger.values["prompt"]


def test_a_target_without_effect_stops_getting_turns(tmp_path):
    targets = (PROMPT, Target("footer", "text", "Thanks.", "simulated.py", 2))

    def rate(values, task):
        return float(f"rule-{task.metadata['kind']}" in values["prompt"])

    with new_journal(Home(tmp_path), targets, Options()) as journal:
        result = simulate(Simulated(rate), tasks(20, 10, 10), targets, journal=journal, max_rollouts=900)
        turns = Counter(event.target for event in journal.all(Reflected))
    assert result.winner.score == 1
    assert turns["footer"] <= 6 < turns["prompt"]
    assert any('"footer" changed no output' in note for note in result.notes)


def test_with_one_worker_a_candidate_keeps_the_model_for_several_rollouts(tmp_path):
    def rate(values, task):
        return float(bool(rules(values)))

    with new_journal(Home(tmp_path), (PROMPT,), Options()) as journal:
        simulate(Simulated(rate), tasks(20, 10, 20), journal=journal, max_rollouts=200, workers=1)
        tested = [record for record in journal.all(RolledOut) if record.phase == "test"]
    changes = sum(before.candidate != after.candidate for before, after in pairwise(tested))
    assert 2 < changes <= len(tested) / 4
