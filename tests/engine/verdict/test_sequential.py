"""The final test's size, its early end, and what a resume adds to it."""

import re
from dataclasses import replace
from itertools import count
from statistics import NormalDist

import numpy as np
import pytest

from optimizer import UsageError
from optimizer.core.values import Outcome
from optimizer.engine.journal.events import Decided, Faults, RolledOut
from optimizer.engine.journal.home import Home
from optimizer.engine.options import Options
from optimizer.engine.verdict import power, rounds
from optimizer.engine.verdict.sequential import ALPHA, alpha_after, later_sizes, spending, tails
from optimizer.engine.verdict.splits import Aim, plan, remarks
from tests.simulation import PROMPT, Simulated, coin, lifted, new_journal, reworded, rules, simulate, tasks


@pytest.mark.parametrize(
    "planned, total, earlier", [((17, 34, 51, 68, 85), 85, 0), ((10,), 100, 0), ((20, 40, 60), 62, 85)]
)
def test_all_looks_together_err_as_often_as_one(planned, total, earlier):
    later = later_sizes(planned[-1], total)
    sizes, shares = planned + later, spending(planned, later)
    totals = earlier + np.array(sizes)
    steps = np.random.default_rng(0).normal(size=(400_000, len(sizes))) * np.sqrt(np.diff(totals, prepend=0))
    bounds = [NormalDist().inv_cdf(1 - tail) for tail in tails(sizes, ALPHA, earlier, shares)]
    crossed = (steps.cumsum(axis=1) / np.sqrt(totals) > bounds).any(axis=1)
    assert crossed.mean() == pytest.approx(ALPHA, abs=0.001)


def test_any_number_of_tests_stay_within_5_percent():
    assert 0.0499 < sum(map(alpha_after, range(10_000))) <= 0.05


def test_detect_sizes_the_test_and_says_when_the_tasks_cannot_fill_it():
    aim = Aim(detect=0.1)
    enough, _ = plan(tasks(2000), None, seed=0, repeats=None, local=False, aim=aim)
    assert power.detectable(enough.weight) <= 0.1 < power.detectable(enough.weight - 1)
    assert not remarks(enough, aim, 2000)
    few, _ = plan(tasks(200), None, seed=0, repeats=None, local=False, aim=aim)
    assert f"needs {enough.weight} test pairs, and these tasks give 100" in remarks(few, aim, 200)[0]
    with pytest.raises(UsageError, match=f"final test of {enough.weight} pairs need"):
        plan(tasks(2000), 300, seed=0, repeats=None, local=False, aim=aim)


def test_a_clear_gain_ends_the_test_at_its_first_look():
    result = simulate(Simulated(lifted(0, 1)), tasks(500))
    assert (result.verdict, result.stopped_early, result.gain.tasks) == ("improved", True, 17)


def test_a_clear_loss_ends_it_too():
    def rate(values, task):
        return float(bool(rules(values)) != (task.split == "test"))

    result = simulate(Simulated(rate), tasks(10, 10, 80))
    assert (result.verdict, result.stopped_early, result.gain.tasks) == ("no_gain", True, 16)


def test_a_group_counts_once_in_the_gain():
    assert simulate(Simulated(lifted(0, 1)), reworded(10)).gain.tasks == 5


def test_a_resume_settles_an_unconfirmed_gain_on_tasks_not_yet_seen(tmp_path):
    def rate(values, task):
        misses_every = 16 if task.split == "test" else 2
        return float(int(task.id[1:]) % misses_every > 0 or bool(rules(values)))

    world, given = Simulated(rate), tasks(10, 10, 900)
    with new_journal(Home(tmp_path), (PROMPT,), Options()) as journal:
        first = simulate(world, given, journal=journal, max_rollouts=150)
        assert first.verdict == "unconfirmed" and first.more_pairs > first.gain.tasks
        reflections = len(world.prompts)
        cap = rounds.cap_to_settle(first, rounds.recorded_splits(journal))
        second = simulate(world, given, journal=journal, max_rollouts=cap)
        tested = [one.task for one in journal.all(RolledOut) if one.phase == "test" and not one.candidate]
    assert (second.verdict, second.challenger.candidate) == ("improved", first.challenger.candidate)
    assert len(set(tested)) == len(tested) == second.gain.tasks > first.gain.tasks
    assert len(world.prompts) == reflections and second.usage.rollouts <= cap


@pytest.mark.parametrize("given", [tasks(1), tasks(10, 10, 900)], ids=["repeats", "held out"])
def test_what_the_search_leaves_settles_a_gain_that_the_planned_pairs_do_not(tmp_path, given):
    class RarelyWrong(Simulated):
        """The baseline fails all through the search, and then once in five."""

        turns = count()

        def rollout(self, values, task, seed):
            is_testing = journal.get(Decided, "round/0")
            passes = rules(values) or (is_testing and next(self.turns) % (5 if len(given) == 1 else 40))
            self.rate = lambda values, task: float(bool(passes))
            return super().rollout(values, task, seed)

    with new_journal(Home(tmp_path), (PROMPT,), Options()) as journal:
        result = simulate(RarelyWrong(coin), given, journal=journal, max_rollouts=600)
        planned = rounds.recorded_splits(journal).weight
    assert (result.stop_reason, result.verdict) == ("perfect", "improved")
    assert result.gain.tasks * result.gain.repeats > planned and result.usage.rollouts <= 600


def test_a_clear_gain_takes_no_more_pairs_however_much_is_left():
    result = simulate(Simulated(lifted(0, 1)), tasks(1), max_rollouts=10_000)
    assert (result.verdict, result.gain.repeats) == ("improved", 10)


class Failing(Simulated):
    """`failure(values, task)` gives the outcome of a rollout that goes wrong."""

    def __init__(self, rate, failure):
        super().__init__(rate)
        self.failure = failure

    def rollout(self, values, task, seed):
        outcome, usage = super().rollout(values, task, seed)
        return self.failure(values, task) or outcome, usage


CRASH = Outcome(0, "OSError: the database is gone", fault="program", mishap="crashed")


def test_faults_are_counted_by_side_with_the_commonest_cause():
    cut_off = Outcome(1, mishap="cut_off", cause="Cut off.")

    def failure(values, task):
        return {"t20": CRASH, "t21": CRASH, "t22": cut_off}.get(task.id) if rules(values) else None

    result = simulate(Failing(lifted(0, 1), failure), tasks(10, 10, 20))
    assert (result.faults, result.commonest_fault) == (Faults(0, 3), CRASH.feedback)


def test_a_test_in_which_both_sides_fail_alike_ends_at_once_and_says_so():
    world = Failing(lifted(0, 1), lambda values, task: CRASH if task.split == "test" else None)
    result = simulate(world, tasks(10, 10, 80))
    assert (result.faults, result.stopped_early) == (Faults(16, 16), False)
    assert result.verdict is None and re.search("32 of 32 rollouts.*database is gone", result.unmeasured)


def test_a_pair_that_the_judge_did_not_score_counts_against_the_gain():
    unscored = Outcome(0, "The judge gave no readable score in 3 tries.", fault="ungraded")
    world = Failing(lifted(0, 1), lambda values, task: unscored if task.id in ("t20", "t21") else None)
    result = simulate(world, tasks(10, 10, 20))
    assert (result.winner.score, result.gain.tasks) == (1, 18)
    assert result.notes[-1].startswith("2 of 20 pairs lack a score")
    assert result.gain.low < 0.5 < simulate(Simulated(lifted(0, 1)), tasks(10, 10, 18)).gain.low


@pytest.mark.parametrize(
    "outcome, message, most",
    [
        (replace(CRASH, feedback="NameError: name 'x' is not defined"), "no prompt can mend", 16),
        (Outcome(0, mishap="refused", cause="400: unknown parameter"), "no prompt can mend", 16),
        (CRASH, "4 rewrites did not mend", 120),
    ],
)
def test_a_run_in_which_all_fails_with_one_error_stops_early(outcome, message, most):
    world = Failing(coin, lambda values, task: outcome)
    with pytest.raises(UsageError, match=message):
        simulate(world, tasks(500))
    assert world.rollouts <= most
