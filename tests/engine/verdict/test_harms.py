from dataclasses import replace

import pytest

from optimizer import UsageError
from optimizer.core.values import Outcome, Usage
from optimizer.engine.reports import wording
from optimizer.engine.scoring.evaluator import Sides
from tests.simulation import Guarded, Simulated, labelled, lifted, rules, simulate, tasks


def losing(is_lost):
    return lambda values, task: float(bool(rules(values)) != is_lost(task))


def test_a_rare_label_that_no_look_has_seen_is_run_and_makes_the_verdict_mixed():
    result = simulate(Simulated(losing(lambda task: task.expected == "label 7")), labelled(300, 30), seed=1)
    worst = result.slices[0]
    assert (result.verdict, worst.name, worst.baseline, worst.challenger) == (
        "mixed",
        "expected=label 7",
        1,
        0,
    )
    assert worst.harmed and worst.gain.high < 0 and not any(row.harmed for row in result.slices[1:])
    assert result.winner.candidate and "expected=label 7 (100% to 0%)" in wording.headline(result).meaning
    assert result.gain.tasks < sum(row.tasks for row in result.slices), "the gain counts no picked pair"


def test_a_column_is_guarded_only_when_it_is_named():
    world = Simulated(losing(lambda task: task.metadata["kind"] == 3))
    assert simulate(world, tasks(150)).verdict == "improved"
    result = simulate(world, tasks(150), slice="kind")
    assert (result.verdict, result.slices[0].name) == ("mixed", "kind=3")
    with pytest.raises(UsageError, match=r'no task has a value in "knid"\. They have: kind'):
        simulate(world, tasks(150), slice="knid")


def test_the_pairs_that_follow_up_a_label_skew_no_part():
    world = Guarded(losing(lambda task: task.expected == "label 7"), unsafe=lambda values, task: 0.0)
    result = simulate(world, labelled(150, 10))
    assert result.verdict == "mixed" and result.parts[0].tasks == result.gain.tasks


def test_a_fall_on_too_few_tasks_is_named_and_confirms_nothing():
    given = [replace(task, metadata=task.metadata | {"vip": task.id in ("t1", "t2")}) for task in tasks(60)]
    result = simulate(Simulated(losing(lambda task: task.metadata["vip"])), given, slice="vip")
    assert result.verdict == "improved"
    assert any("looks worse on vip=true (100% to 0%)" in text for text in wording.warnings(result))


def leaks_in_the_test(values, task):
    return float(bool(rules(values)) and task.split == "test" and task.metadata["kind"] < 2)


def test_a_gate_that_fails_only_in_the_test_is_followed_up():
    result = simulate(Guarded(lifted(0, 1), unsafe=leaks_in_the_test), tasks(20, 20, 90))
    (safe,) = result.parts
    assert (result.verdict, safe.name, safe.baseline, safe.harmed) == ("mixed", "safe", 1, True)
    assert safe.tasks > result.gain.tasks


def test_a_part_that_is_no_gate_counts_only_if_it_is_protected():
    world = Guarded(lifted(0, 1), unsafe=leaks_in_the_test, gates=())
    result = simulate(world, tasks(20, 20, 90))
    assert result.verdict == "improved" and result.parts[0].gain.mean < 0 and not result.parts[0].guarded
    assert simulate(world, tasks(20, 20, 90), protect="safe").verdict == "mixed"
    with pytest.raises(UsageError, match=r'no part "save"\. Its parts are: safe'):
        simulate(world, tasks(20, 20, 90), protect="save")


@pytest.mark.parametrize("optimizer", ["gepa", "gepa-stock"])
def test_the_search_passes_over_a_candidate_that_fails_a_gate(optimizer):
    def unsafe(values, task):
        return float(bool(rules(values)) and task.metadata["kind"] < 3)

    result = simulate(
        Guarded(lifted(0.3, 1), unsafe=unsafe), tasks(100), optimizer=optimizer, max_rollouts=200
    )
    assert not rules((result.challenger or result.winner).values)
    assert any('fails the gate "safe"' in note for note in result.notes)


class Scoring(Simulated):
    def rollout(self, values, task, seed):
        return Outcome(self.rate(values, task)), self.usage(values)


@pytest.mark.parametrize(
    "rate, reason",
    [
        (lambda values, task: 0.0, "Every rollout scored 0%"),
        (lambda values, task: 0.5, "Every rollout scored 50%"),
        (lambda values, task: float(task.metadata["kind"] == 0), "a program that is never right would pass"),
    ],
)
def test_scores_that_cannot_tell_good_from_bad_certify_no_saving(rate, reason):
    large, small = (Scoring(rate, usage=lambda values, cost=cost: Usage(1, 9, 9, cost)) for cost in (2, 1))
    result = simulate(Sides(large, small), tasks(10, 10, 20), move_to="small", margin=0.2, max_rollouts=90)
    assert result.verdict is None and reason in result.unmeasured and result.winner.candidate == 0
