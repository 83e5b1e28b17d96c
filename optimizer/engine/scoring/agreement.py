"""Where tasks have no expected answers, the baseline's own answers stand in for them."""

from collections.abc import Sequence
from dataclasses import replace

from optimizer.core.errors import BudgetSpent, Stopped
from optimizer.engine.journal.events import Noted, RolledOut
from optimizer.engine.reports.faults import IN_GRADING, REFERENCE
from optimizer.engine.scoring import baseline as baseline_checks
from optimizer.engine.scoring.evaluator import Candidate, Case, Evaluator, Phase

NOTICE = (
    "The tasks have no expected answers, so a score is agreement with the baseline's answer: it says that a "
    "candidate answers alike, not that either is right."
)


def prepare_search(evaluator: Evaluator, train: Sequence[str], val: Sequence[str]) -> None:
    evaluator.journal.append(Noted(NOTICE))
    try:
        adopt_answers(evaluator, val, "val")
        adopt_answers(evaluator, train, "train")
    except BudgetSpent as spent:
        raise Stopped(
            f"The {spent.cap} budget ended while the baseline answered the tasks. "
            f"Resume with a larger --max-{spent.cap}."
        ) from spent


def adopt_answers(evaluator: Evaluator, tasks: Sequence[str], phase: Phase) -> set[str]:
    """Make the baseline's output each task's expected answer. Returns the tasks for which it gave one."""
    # A copy, so that these rollouts are not among the baseline's scores.
    baseline = Candidate(0, evaluator.candidates[0].values)
    cases = [Case(task, REFERENCE - evaluator.first_occurrence) for task in dict.fromkeys(tasks)]
    if missing := [case for case in cases if not evaluator.record(baseline, case)]:
        evaluator.run([baseline], missing, phase)
    records = evaluator.records(baseline, cases)
    answered = list(filter(_has_answer, records))
    if not answered and phase == "val":
        baseline_checks.refuse_failures(records)
    for record in answered:
        evaluator.tasks[record.task] = replace(evaluator.tasks[record.task], expected=record.outcome.output)
    return {record.task for record in answered}


def _has_answer(record: RolledOut) -> bool:
    """The metric may well have failed, having had nothing to compare it with."""
    return record.outcome.fault in (None, *IN_GRADING) and record.outcome.output is not None
