"""Shows and resumes a stored optimization, evaluation or comparison, whichever it is."""

from typing import Any

from optimizer.engine.journal.home import Home, started
from optimizer.engine.reports import summary
from optimizer.engine.reports.summary import Summary
from optimizer.engine.runs import comparison, evaluation, execution, optimization, shipping
from optimizer.engine.runs.execution import Caller


def show(run_id: str, home: Home) -> Summary:
    with home.open(run_id) as journal:
        kind = started(journal).kind
        if kind == "evaluation":
            return summary.evaluation(journal)
    return comparison.show(run_id, home) if kind == "comparison" else shipping.show(run_id, home)


def resume(run_id: str, changes: dict[str, Any], caller: Caller) -> Summary:
    with caller.home.open(run_id) as journal:
        kind = started(journal).kind
        if kind in ("evaluation", "comparison"):
            if not summary.is_concluded(journal):
                go_on = evaluation.resume if kind == "evaluation" else comparison.resume
                return go_on(journal, changes, caller)
            execution.mark_finished(journal)
            return show(run_id, caller.home)
    return optimization.resume(run_id, changes, caller)
