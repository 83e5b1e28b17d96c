"""One optimization, from the baseline to the verdict. Calling it again on the same journal resumes it."""

import threading
from contextlib import closing

from optimizer.engine.journal.events import Concluded, Decided, Proposed, Result, RolledOut
from optimizer.engine.journal.store import Journal
from optimizer.engine.scoring import agreement
from optimizer.engine.scoring.budget import Budget
from optimizer.engine.scoring.evaluator import Candidate, Evaluator, World
from optimizer.engine.search.driver import check_optimizer, find_challenger
from optimizer.engine.search.epochs import Diverged, EpochEvaluator, current_epoch, next_epoch
from optimizer.engine.search.problem import Problem
from optimizer.engine.verdict import rounds
from optimizer.engine.verdict.final import FinalTest

__all__ = ["Problem", "check_optimizer", "optimize"]


def optimize(
    problem: Problem, world: World, journal: Journal, budget: Budget, stop: threading.Event
) -> Result:
    epoch = current_epoch(journal, problem.our_metrics)
    while True:
        evaluator = EpochEvaluator(epoch, world, journal, problem.tasks, budget, problem.options.seed, stop)
        try:
            with closing(evaluator):
                return _search_and_test(problem, evaluator)
        except Diverged:
            epoch = next_epoch(journal, epoch, epoch.metrics_revision)


def _search_and_test(problem: Problem, evaluator: EpochEvaluator) -> Result:
    journal = evaluator.journal
    if not evaluator.candidates:
        evaluator.add({target.name: target.value for target in problem.targets}, [], "baseline")
    conclusions = journal.count(Concluded)
    # Cost and time end a search at a moment that no replay would find again, so its end is recorded.
    name = f"search-end/{conclusions}"
    end = journal.get(Decided, name)
    if end is None:
        challenger_id, stop_reason = _choose(problem, evaluator)
        end = Decided(name, {"challenger": challenger_id, "stop_reason": stop_reason})
        journal.append(end)
    evaluator.budget.used = _spent_before_test(evaluator, conclusions)
    chosen = journal.get(Proposed, str(end.value["challenger"]))
    assert chosen is not None, "a candidate is recorded before it can be chosen"
    test = FinalTest(evaluator, problem.splits, problem.options, Candidate(chosen.id, chosen.values))
    concluded = test.conclude(end.value["stop_reason"])
    journal.append(concluded)
    return concluded.result


def _choose(problem: Problem, evaluator: EpochEvaluator) -> tuple[int, str | None]:
    """The candidate to test, and why the search ended."""
    splits = problem.splits
    unsettled = rounds.to_settle(evaluator.journal, splits)
    if unsettled and unsettled.challenger:
        return unsettled.challenger.candidate, unsettled.stop_reason
    if splits.agreement:
        agreement.prepare_search(evaluator, splits.train, splits.val)
    challenger, stop_reason = find_challenger(problem, evaluator)
    return challenger.id, stop_reason


def _spent_before_test(evaluator: Evaluator, number: int) -> int:
    """A test that starts again under other metrics has the rollouts of its first try before it too."""
    journal = evaluator.journal
    name = f"test-start/{number + evaluator.first_occurrence}"
    journal.append(Decided(name, journal.count(RolledOut)))
    decided = journal.get(Decided, name)
    return int(decided.value) if decided else 0
