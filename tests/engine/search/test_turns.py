"""Where the search spends its turns, and when it calls a candidate perfect."""

import re
from collections import Counter
from dataclasses import replace
from itertools import pairwise

import pytest

from optimizer.core.values import Target, Task
from optimizer.engine.cli.verdict import print_result
from optimizer.engine.journal.events import Proposed, Reflected, RolledOut
from optimizer.engine.journal.home import Home
from optimizer.engine.options import Options
from optimizer.engine.verdict.splits import plan
from tests.simulation import PROMPT, Simulated, additive, new_journal, rules, simulate, tasks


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


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("low", "high"), [(0, 0.4), (0.2, 0.3)])
def test_a_number_is_tried_over_its_range_before_it_is_given_up(seed, low, high):
    targets = (PROMPT, Target("temperature", "float", 0.9, "simulated.py", 2, low=0, high=1))

    def rate(values, task):
        return float(
            low <= values["temperature"] < high if task.metadata["kind"] % 2 else bool(rules(values))
        )

    result = simulate(Simulated(rate), tasks(40, 20, 20), targets, seed=seed, max_rollouts=600)
    assert result.winner.score == 1 and not any("changed no output" in note for note in result.notes)


def test_a_number_without_effect_costs_one_heat_a_try(tmp_path):
    targets = (PROMPT, Target("idle", "float", 0.9, "simulated.py", 2, low=0, high=1))
    with new_journal(Home(tmp_path), targets, Options()) as journal:
        world = Simulated(lambda values, task: float(bool(rules(values)) and task.id != "t0"))
        result = simulate(world, tasks(40, 60, 20), targets, journal=journal, max_rollouts=500)
        tried = {event.id: event.values["idle"] for event in journal.all(Proposed) if event.origin == "tpe"}
        spent = sum(record.candidate in tried for record in journal.all(RolledOut))
    assert sorted(tried.values()) == [0, 0.25, 0.5, 0.75, 1] and spent == 5 * 16
    assert any('"idle" changed no output in 5 tries' in note for note in result.notes)


@pytest.mark.parametrize("count", [40, 700])
@pytest.mark.parametrize("targets", [(PROMPT,), (PROMPT, replace(PROMPT, name="second"))])
def test_a_search_that_finds_nothing_uses_all_but_the_final_tests_rollouts(count, targets, capsys):
    world = Simulated(lambda values, task: float(task.metadata["kind"] < 2), errors=1)
    splits, _ = plan(tasks(count), 130, seed=0, repeats=None, local=False)
    result = simulate(world, tasks(count), targets, max_rollouts=130)
    assert result.stop_reason == "budget" and len(world.prompts) >= 8
    assert result.usage.rollouts > 130 - splits.reserved - 2 * splits.minibatch
    print_result(replace(result, status="stopped"), as_json=False)
    assert "kept for a final test, and no candidate earned one" in " ".join(capsys.readouterr().out.split())


def test_a_small_budget_buys_many_steps_each_with_new_failures():
    world = Simulated(additive)
    result = simulate(world, tasks(700), max_rollouts=130)
    assert len(rules(result.winner.values)) >= 6
    shown = set()
    for prompt in dict.fromkeys(world.prompts):
        failed = set(re.findall(r"Input: (.*)\nOutput: .*\nScore: 0", prompt))
        assert len(failed - shown) >= 2
        shown |= failed
