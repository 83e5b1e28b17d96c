"""What the baseline's rollouts show about the program itself, before anything is spent on rewriting it."""

import re
from collections import Counter
from collections.abc import Sequence

from optimizer.core.errors import UsageError
from optimizer.engine.journal.events import RolledOut
from optimizer.engine.program.targets import Tracer, unsent
from optimizer.engine.reports.faults import IN_GRADING, NEARLY_ALL, cause_of

NO_EXPECTED = "The metric reads task.expected, which is None. Is --expected-column missing?"
_BUG = re.compile(r"\b(NameError|UnboundLocalError|ImportError|ModuleNotFoundError): ")
"""Errors in a program's own code, whatever the model wrote."""
_TOO_LONG = re.compile(r"context|too long|too many tokens|content.?(filter|policy)", re.IGNORECASE)
"""Refusals that depend on the prompt."""


def check(records: Sequence[RolledOut], lacks_expected: bool) -> None:
    """Refuse a program whose failures no prompt could mend."""
    for record in records:
        if record.outcome.fault == "interrupt":
            raise UsageError(record.outcome.feedback)
    if lacks_expected and len({record.outcome.score for record in records}) == 1:
        raise UsageError(
            "The metric reads task.expected, but no task has one. Name the column that holds the answers "
            "with --expected-column, or add one called expected. `optimize tasks PROGRAM` shows the tasks."
        )
    if all(record.outcome.fault in IN_GRADING for record in records):
        raise UsageError(f"The metric failed on every rollout of the baseline. {records[0].outcome.feedback}")
    refuse_failures(records)


def check_parts(records: Sequence[RolledOut], protected: Sequence[str]) -> None:
    """A rollout that failed, or failed a gate, may lack a part that the metric has."""
    outcomes = [record.outcome for record in records if not record.outcome.fault]
    known = {name: None for outcome in outcomes for name in outcome.parts}
    any_is_whole = any(all(outcome.parts[gate] == 1 for gate in outcome.gates) for outcome in outcomes)
    if any_is_whole and (unknown := [name for name in protected if name not in known]):
        raise UsageError(
            f'--protect: the score has no part "{unknown[0]}". Its parts are: {", ".join(known) or "none"}. '
            f'Give it on every task, as in Score(value, parts={{"{unknown[0]}": 1}}).'
        )


def refuse_failures(records: Sequence[RolledOut]) -> None:
    outcomes = [record.outcome for record in records]
    first = outcomes[0].feedback
    if all(outcome.fault == "denied" for outcome in outcomes):
        raise UsageError(f"The sandbox stopped every rollout of the baseline. {first}")
    main_failed = all(outcome.fault not in (None, *IN_GRADING) for outcome in outcomes)
    if main_failed and not any(record.usage.model_calls for record in records):
        raise UsageError(f"Every rollout of the baseline failed before it called a model. {first}")
    hopeless = [record.outcome for record in records if _is_beyond_prompts(record)]
    for cause, count in Counter(map(cause_of, hopeless)).most_common(1):
        if count >= NEARLY_ALL * len(records):
            example = next(outcome for outcome in hopeless if cause_of(outcome) == cause)
            raise UsageError(
                f"{count} of the baseline's {len(records)} rollouts failed with one error that no prompt can "
                f"mend. {example.feedback if example.fault else cause}"
            )


def warnings(tracer: Tracer, records: Sequence[RolledOut]) -> list[str]:
    """Raises UsageError if the targets are all files that no rollout read."""
    if all(record.outcome.fault for record in records):
        return [
            f"Every rollout of the baseline failed, which a prompt may mend. {records[0].outcome.feedback}"
        ]
    sent = tracer.sent({}, *(record.outcome.steps for record in records))
    unused = [target for target in tracer.targets if target.kind == "text" and target.name not in sent]
    marked = [target for target in tracer.targets if not target.inside]
    if unused and len(unused) == len(marked) and all(target.in_file for target in unused):
        raise UsageError(" ".join(map(unsent, unused)))
    return list(map(unsent, unused))


def _is_beyond_prompts(record: RolledOut) -> bool:
    outcome = record.outcome
    if outcome.score > 0:
        return False
    if outcome.mishap == "refused":
        return not _TOO_LONG.search(outcome.cause)
    if outcome.fault in (None, *IN_GRADING):
        return False
    return outcome.fault == "denied" or not record.usage.model_calls or bool(_BUG.search(outcome.feedback))
