"""Starts and resumes an optimization, an evaluation or a comparison."""

from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

from optimizer.core.errors import UsageError
from optimizer.engine.journal.events import Planned, RunKind, StatusChanged
from optimizer.engine.journal.home import claim, started
from optimizer.engine.journal.store import Journal
from optimizer.engine.options import CAPS, COMMANDS, RESUMABLE, Options, flag
from optimizer.engine.program.targets import Source
from optimizer.engine.reports.summary import Summary, is_concluded
from optimizer.engine.runs import comparison, evaluation, forecast, live, loading, optimization, shipping
from optimizer.engine.runs.execution import AGAINST, stored_options
from optimizer.engine.runs.preparation import Caller, Setup, prepare

_RUN = {"optimization": optimization.run, "evaluation": evaluation.run, "comparison": comparison.run}


def start(
    kind: RunKind, program: Path, options: Options, caller: Caller, against: Path | None = None
) -> Summary:
    """`against` is a comparison's second program."""
    with _prepare_new(kind, program, options, caller, against) as setup:
        _RUN[kind](setup, None)
    return shipping.show(setup.run_id, caller.home)


def dry_run(program: Path, options: Options, caller: Caller) -> forecast.Forecast:
    with _prepare_new("optimization", program, replace(options, run_id=None), caller) as setup:
        return forecast.dry_run(setup)


def _prepare_new(
    kind: RunKind, program: Path, options: Options, caller: Caller, against: Path | None = None
) -> AbstractContextManager[Setup]:
    options.check_for(COMMANDS[kind])
    if kind == "comparison" and against is None and not options.against_model:
        raise UsageError(f"Compare {program} with what? Name a second program, or pass --against-model NAME.")
    if options.run_id:
        caller.home.check_free(options.run_id)
    options = live.settled(options)
    sources = [loading.read(program, options, need_targets=kind == "optimization")]
    if against:
        sources.append(loading.read(against, options))
    return prepare(kind, sources, options, caller)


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
            with prepare(kind, _unchanged_sources(journal, options), options, caller, journal) as setup:
                _RUN[kind](setup, journal)
        else:
            _mark_finished(journal)
    return shipping.show(run_id, caller.home)


def _unchanged_sources(journal: Journal, options: Options) -> list[Source]:
    """A stored run's programs, unless the user has changed them."""
    start = started(journal)
    sources = [loading.read_again(start)]
    if start.against:
        sources.append(loading.read(Path(start.against), options))
    for source, copy in zip(sources, ("source", AGAINST), strict=False):
        if changed := loading.first_changed(source.files, journal.folder / copy):
            raise UsageError(
                f"{source.root / changed} has changed since the run began, so its scores no longer hold. "
                f"Restore it from {journal.folder / copy}, or start a new run."
            )
    return sources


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
