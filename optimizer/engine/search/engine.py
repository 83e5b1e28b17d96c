"""One optimization, from the baseline to the verdict. Calling it again on the same journal resumes it."""

import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from optimizer.core.errors import BudgetSpent, Stopped
from optimizer.engine.journal.events import Concluded, Decided, Noted, Proposed, Result, RolledOut
from optimizer.engine.journal.store import Journal
from optimizer.engine.options import Options
from optimizer.engine.scoring import agreement
from optimizer.engine.scoring import baseline as baseline_checks
from optimizer.engine.scoring.budget import MARGIN, Budget
from optimizer.engine.scoring.costs import measure
from optimizer.engine.scoring.evaluator import Candidate, Evaluator, World
from optimizer.engine.search import controls, restoring
from optimizer.engine.search.epochs import Diverged, EpochEvaluator, current_epoch, next_epoch
from optimizer.engine.search.leads import Costs
from optimizer.engine.search.problem import Problem
from optimizer.engine.search.search import Search
from optimizer.engine.search.strategies.choices import LAZY, check_optimizer, find_optimizer
from optimizer.engine.search.strategies.race import Race
from optimizer.engine.search.strategies.saving import SavingRace
from optimizer.engine.search.training import BATCH, Training
from optimizer.engine.verdict import rounds
from optimizer.engine.verdict.final import FinalTest
from optimizer.engine.verdict.harms import Harms
from optimizer.engine.verdict.slices import find_slices
from optimizer.engine.verdict.splits import Splits

__all__ = ["Problem", "check_optimizer", "optimize"]


def optimize(
    problem: Problem, world: World, journal: Journal, budget: Budget, stop: threading.Event
) -> Result:
    options = problem.options
    harms = Harms(problem.splits, find_slices(problem.tasks, options.slice_columns), options.protected)
    for_harms = harms.reserve(budget.rollouts)
    for_controls = controls.reserve(problem.tasks, problem.splits, options, budget.rollouts - for_harms)
    budget.reserved += for_harms + for_controls
    epoch = current_epoch(journal, problem.our_metrics)
    while True:
        evaluator = EpochEvaluator(epoch, problem, world, journal, budget, stop)
        try:
            with closing(evaluator):
                return _search_and_test(problem, evaluator, harms, for_controls)
        except Diverged:
            epoch = next_epoch(journal, epoch, epoch.metrics_revision)


def _search_and_test(problem: Problem, evaluator: EpochEvaluator, harms: Harms, for_controls: int) -> Result:
    journal = evaluator.journal
    if not evaluator.candidates:
        evaluator.add({target.name: target.value for target in problem.targets}, [], "baseline")
    number = journal.count(Concluded)
    # Cost and time end a search at a moment that no replay would find again, so its end is recorded.
    end = _decided(journal, f"search-end/{number}", partial(_end_of_search, problem, evaluator))
    challenger = end["challenger"]
    if "rollouts" in end:
        evaluator.budget.used = end["rollouts"]
        restored = partial(restoring.without_idle_changes, problem, evaluator, challenger)
        challenger = _decided(journal, f"restored/{number}", restored)
    # A test that starts again under other metrics has the rollouts of its first try before it too.
    start = f"test-start/{number + evaluator.first_occurrence}"
    evaluator.budget.used = _decided(journal, start, partial(journal.count, RolledOut))
    chosen = journal.get(Proposed, str(challenger))
    assert chosen is not None, "a candidate is recorded before it can be chosen"
    if end["stop_reason"] != "budget":  # The search would have left these to the test.
        evaluator.budget.reserved -= for_controls
    test = FinalTest(evaluator, problem.splits, problem.options, Candidate(chosen.id, chosen.values), harms)
    concluded = test.conclude(end["stop_reason"])
    result = controls.with_controls(concluded.result, problem, evaluator, test.pairs.all)
    journal.append(replace(concluded, result=result))
    return result


def _decided(journal: Journal, name: str, decide: Callable[[], Any]) -> Any:
    decided = journal.get(Decided, name) or Decided(name, decide())
    journal.append(decided)
    return decided.value


def _end_of_search(problem: Problem, evaluator: EpochEvaluator) -> dict[str, Any]:
    """With "rollouts", how many had been used, if the challenger is a new one."""
    unsettled = rounds.to_settle(evaluator.journal, problem.splits)
    if unsettled and unsettled.challenger:
        return {"challenger": unsettled.challenger.candidate, "stop_reason": unsettled.stop_reason}
    budget = evaluator.budget
    reserved = budget.reserved
    try:
        challenger, stop_reason = _search(problem, evaluator)
    finally:
        budget.reserved = reserved
    used = evaluator.journal.count(RolledOut)
    return {"challenger": challenger.id, "stop_reason": stop_reason, "rollouts": used}


def _search(problem: Problem, evaluator: EpochEvaluator) -> tuple[Candidate, str]:
    """The candidate to test, and why the search ended."""
    if problem.splits.agreement:
        agreement.prepare_search(evaluator, problem.splits.train, problem.splits.val)
    baseline = evaluator.candidates[0]
    origin = _origin(evaluator, problem.options)
    inherited = evaluator.candidates[max(evaluator.epoch.best, origin.id)]
    # A best without scores earned its place under other metrics, and must race for it again.
    race = _race(problem, evaluator, origin, inherited if inherited.scores else origin)
    race.leader = inherited
    try:
        if race.best is baseline or not baseline.scores:
            race.introduce(baseline)
        _check_baseline(problem, evaluator)
        if race.best is not baseline:
            race.introduce(race.best)
        race.enter(inherited)
        race.leader = None
        share = evaluator.budget.rollouts - evaluator.budget.reserved
        search = Search(problem, race, restoring.reserve(problem.splits, len(problem.targets), share))
        find_optimizer(problem.options.optimizer)(search)
        stop_reason = search.stop_reason or "no_new_proposals"
    except BudgetSpent as spent:
        if spent.cap != "rollout" and len(evaluator.candidates) == 1:
            raise Stopped(_too_small(spent, evaluator.budget, problem.splits)) from spent
        stop_reason = "budget"
    evaluator.check_replayed()
    return race.challenger(), stop_reason


def _origin(evaluator: Evaluator, options: Options) -> Candidate:
    """What the search starts from: the baseline, or its values on the model that the run moves to."""
    baseline, *others = evaluator.candidates
    if not options.move_to:
        return baseline
    return others[0] if others else evaluator.add(baseline.values, [baseline], "moved")


def _race(problem: Problem, evaluator: EpochEvaluator, origin: Candidate, best: Candidate) -> Race:
    options = problem.options
    training = Training(evaluator, problem.splits)
    minimized = measure(options)
    costs = Costs(evaluator, minimized) if minimized else None
    if costs and options.minimize:
        return SavingRace(training, origin, best, costs, options.margin)
    return Race(training, origin, best, costs, lazy=options.optimizer in LAZY)


def _check_baseline(problem: Problem, evaluator: Evaluator) -> None:
    baseline = evaluator.candidates[0]
    records = evaluator.records(baseline, list(baseline.scores)[:BATCH])
    baseline_checks.check(records, problem.lacks_expected)
    baseline_checks.check_parts(records, problem.options.protected)
    for message in baseline_checks.warnings(problem.tracer, records):
        evaluator.journal.append(Noted(message))


def _too_small(spent: BudgetSpent, budget: Budget, splits: Splits) -> str:
    cap = spent.cap
    cost, seconds = budget.estimate(splits.least)
    if cap == "cost":
        # A call's worst case is set aside first, and for the reflector that can be more than all rollouts.
        amount = f"${max(MARGIN * cost, (budget.cost or 0) + spent.shortfall):.2g}"
    else:
        amount = f"{MARGIN * seconds + 1:.0f} s"
    estimate = f" The baseline, one proposal and the test need about {amount}." if seconds else ""
    return f"The {cap} budget ended before the first proposal.{estimate} Resume with a larger --max-{cap}."
