"""The search from end to end: score the baseline, let the optimizer work, and name the challenger."""

from collections.abc import Sequence

from optimizer.core.errors import BudgetSpent, Stopped, UsageError
from optimizer.core.values import Target
from optimizer.engine.journal.events import Noted
from optimizer.engine.options import Options
from optimizer.engine.scoring import baseline as baseline_checks
from optimizer.engine.scoring.budget import MARGIN, Budget
from optimizer.engine.scoring.costs import measure
from optimizer.engine.scoring.evaluator import Candidate, Evaluator
from optimizer.engine.search.costs import Costs
from optimizer.engine.search.epochs import EpochEvaluator
from optimizer.engine.search.problem import Problem
from optimizer.engine.search.search import Search
from optimizer.engine.search.strategies.choices import LAZY, find_optimizer
from optimizer.engine.search.strategies.race import Race
from optimizer.engine.search.strategies.saving import SavingRace
from optimizer.engine.search.training import BATCH, Training
from optimizer.engine.verdict.splits import Splits


def check_optimizer(name: str, targets: Sequence[Target]) -> None:
    find_optimizer(name)
    texts = [target for target in targets if target.kind == "text"]
    if name == "tpe" and len(texts) == len(targets):
        raise UsageError(
            "--optimizer tpe searches numbers, choices and examples, and this program marks only text. "
            "Use gepa or greedy."
        )
    if name == "gepa-stock" and not texts:
        raise UsageError(
            "--optimizer gepa-stock rewrites text, and this program marks none. Use gepa or tpe."
        )


def find_challenger(problem: Problem, evaluator: EpochEvaluator) -> tuple[Candidate, str]:
    """The candidate to test, and why the search ended."""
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
        search = Search(problem, race)
        find_optimizer(problem.options.optimizer)(search)
        stop_reason = search.stop_reason or "no_new_proposals"
    except BudgetSpent as spent:
        if spent.cap != "rollout" and len(evaluator.candidates) == 1:
            raise Stopped(_too_small(spent.cap, evaluator.budget, problem.splits)) from spent
        stop_reason = "budget"
    evaluator.check_replayed()
    return race.leader or race.best, stop_reason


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
        return SavingRace(training, origin, best, costs, options.margin, racing=problem.racing)
    return Race(training, origin, best, costs, racing=problem.racing, lazy=options.optimizer in LAZY)


def _check_baseline(problem: Problem, evaluator: Evaluator) -> None:
    baseline = evaluator.candidates[0]
    records = evaluator.records(baseline, list(baseline.scores)[:BATCH])
    baseline_checks.check(records)
    for message in baseline_checks.warnings(problem.targets, records):
        evaluator.journal.append(Noted(message))


def _too_small(cap: str, budget: Budget, splits: Splits) -> str:
    cost, seconds = budget.estimate(splits.least)
    needed = MARGIN * (cost if cap == "cost" else seconds)
    amount = f"${needed:.2g}" if cap == "cost" else f"{needed + 1:.0f} s"
    estimate = f" The baseline, one proposal and the test need about {amount}." if needed else ""
    return f"The {cap} budget ended before the first proposal.{estimate} Resume with a larger --max-{cap}."
