"""Where tasks have no expected answers, the baseline's own answers stand in for them."""

import re
from collections.abc import Sequence
from dataclasses import replace

from optimizer.core.errors import BudgetSpent, Stopped
from optimizer.engine.journal.events import RolledOut
from optimizer.engine.reports.faults import IN_GRADING, REFERENCE
from optimizer.engine.scoring import baseline as baseline_checks
from optimizer.engine.scoring.evaluator import Candidate, Case, Evaluator, Phase

NOTICE = (
    "The tasks have no expected answers, so a score is agreement with the baseline's answer: it says that a "
    "candidate answers alike, not that either is right."
)
PREFERENCE = (
    "The tasks have no expected answers and the outputs are free text, so a judge compares each with an "
    "answer of the baseline, in both orders: 100% is better, 50% as good and 0% worse. So the baseline "
    "scores about 50%, and a loss of 5 points is 10% more tasks lost than won."
)
FREE_TEXT_WORDS = 8
"""Two right answers of this length are rarely the same to the letter."""
_JSON = re.compile(r"""\s*(```(json)?\s*)?(\{\s*"|\[\s*["{]|\[\s*\d+\s*,)""")
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]")
"""A sign of Thai, Japanese or Chinese, which is about half a word."""


def is_free_text(records: Sequence[RolledOut]) -> bool:
    """Whether most of their outputs are prose, and not labels, numbers or JSON."""
    outputs = [record.outcome.output for record in records if _has_answer(record)]
    texts = [output for output in outputs if isinstance(output, str) and not _JSON.match(output)]
    words = [len(text.split()) + len(_UNSPACED.findall(text)) / 2 for text in texts]
    return 2 * sum(count >= FREE_TEXT_WORDS for count in words) > len(outputs)


def prepare_search(evaluator: Evaluator, train: Sequence[str], val: Sequence[str]) -> None:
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
