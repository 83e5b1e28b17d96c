"""Resumes a stored optimization, evaluation or comparison, whichever it is."""

from dataclasses import replace
from typing import Any

from optimizer.core.errors import UsageError
from optimizer.engine.journal.events import Planned, StatusChanged
from optimizer.engine.journal.home import claim, started
from optimizer.engine.journal.store import Journal
from optimizer.engine.options import CAPS, RESUMABLE, Options, flag
from optimizer.engine.reports.summary import Summary, is_concluded
from optimizer.engine.runs import comparison, evaluation, optimization, shipping
from optimizer.engine.runs.execution import Caller, stored_options

_RESUME = {
    "optimization": optimization.resume,
    "evaluation": evaluation.resume,
    "comparison": comparison.resume,
}


def resume(run_id: str, changes: dict[str, Any], caller: Caller) -> Summary:
    if fixed := changes.keys() - set(RESUMABLE):
        raise UsageError(f"A resume cannot change {flag(min(fixed))}. Start a new run for that.")
    with caller.home.open(run_id) as journal:
        kind = started(journal).kind
        if kind == "agent":
            raise UsageError(f"Run {run_id} is an agent's. Continue it with `api.answer`.")
        options = replace(stored_options(journal), **changes)
        searches_on = _raises_a_cap(journal, options) and kind == "optimization"
        if searches_on or not is_concluded(journal):
            _RESUME[kind](journal, options, caller)
        else:
            _mark_finished(journal)
    return shipping.show(run_id, caller.home)


def _raises_a_cap(journal: Journal, after: Options) -> bool:
    before = stored_options(journal)
    if planned := journal.last(Planned):
        before = replace(before, max_rollouts=planned.max_rollouts)
    raised = False
    for name in CAPS:
        old, new = getattr(before, name), getattr(after, name)
        if old is None or new is None:
            continue
        if new < old:
            raise UsageError(f"A resume can only raise {flag(name)}, which is {old:g}.")
        raised = raised or new > old
    return raised


def _mark_finished(journal: Journal) -> None:
    """For a run that may have been killed just after its result was stored."""
    with claim(journal):
        if journal.last(StatusChanged) != StatusChanged("finished"):
            journal.append(StatusChanged("finished"))
