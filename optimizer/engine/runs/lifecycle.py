"""Starts and resumes an optimization, an evaluation or a comparison."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from optimizer.core.errors import UsageError
from optimizer.engine.journal.events import RunKind, StatusChanged
from optimizer.engine.journal.home import claim, started
from optimizer.engine.journal.store import Journal
from optimizer.engine.options import COMMANDS, Options
from optimizer.engine.program.revisions.base import at_revision
from optimizer.engine.program.targets import Source, judges
from optimizer.engine.reports.summary import Summary, is_concluded
from optimizer.engine.runs import (
    alignment,
    comparison,
    evaluation,
    forecast,
    live,
    loading,
    optimization,
    resuming,
    shipping,
)
from optimizer.engine.runs.execution import AGAINST
from optimizer.engine.runs.preparation import Caller, Setup, prepare

_RUN = {"optimization": optimization.run, "evaluation": evaluation.run, "comparison": comparison.run}


def start(
    kind: RunKind, program: Path, options: Options, caller: Caller, against: Path | None = None
) -> Summary:
    """`against` is a comparison's second program."""
    with _prepare_new(kind, program, options, caller, against) as setup:
        _RUN[kind](setup, None)
    return shipping.show(setup.run_id, caller.home)


def align(program: Path, options: Options, caller: Caller) -> Summary:
    """Optimize the program's judge."""
    options.check_for("align")
    if options.run_id:
        caller.home.check_free(options.run_id)
    options = live.settled(options)
    source = loading.read(program, options)
    judge = alignment.program(source, options, caller)
    caller = replace(caller, tasks=alignment.tasks(source, caller.home))
    with prepare("optimization", [judge], alignment.on_judges_model(options, source), caller) as setup:
        optimization.run(setup, None)
    return shipping.show(setup.run_id, caller.home)


def dry_run(program: Path, options: Options, caller: Caller) -> forecast.Forecast:
    with _prepare_new("optimization", program, replace(options, run_id=None), caller) as setup:
        return forecast.dry_run(setup)


@contextmanager
def _prepare_new(
    kind: RunKind, program: Path, options: Options, caller: Caller, against: Path | None = None
) -> Iterator[Setup]:
    options.check_for(COMMANDS[kind])
    if kind == "comparison" and not (against or options.base or options.against_model):
        raise UsageError(
            f"Compare {program} with what? Name a second program, or pass --base REF or --against-model NAME."
        )
    if against and options.base:
        raise UsageError(f"--base compares one program with its own past. Leave out {program}, or --base.")
    if options.run_id:
        caller.home.check_free(options.run_id)
    options = live.settled(options)
    sources = [loading.read(program, options, need_targets=kind == "optimization")]
    if against:
        sources.append(loading.read(against, options))
    with ExitStack() as stack:
        if options.base:
            sources.insert(0, stack.enter_context(at_revision(sources[0], options.base)))
        yield stack.enter_context(prepare(kind, sources, options, caller))


def resume(run_id: str, changes: dict[str, Any], caller: Caller) -> Summary:
    with caller.home.open(run_id) as journal:
        kind = started(journal).kind
        if kind == "agent":
            raise UsageError(f"Run {run_id} is an agent's. Continue it with `api.answer`.")
        options = resuming.changed_options(journal, changes)
        searches_on = resuming.raises_a_cap(journal, options) and kind == "optimization"
        if searches_on or not is_concluded(journal):
            with _prepare_again(journal, options, caller) as setup:
                _RUN[kind](setup, journal)
        else:
            _mark_finished(journal)
    return shipping.show(run_id, caller.home)


@contextmanager
def _prepare_again(journal: Journal, options: Options, caller: Caller) -> Iterator[Setup]:
    start = started(journal)
    sources = [loading.read(Path(start.against), options)] if start.against else []
    for second in sources:
        _check_unchanged(second, journal.folder / AGAINST)
    with ExitStack() as stack:
        if options.base and start.commit:
            first = stack.enter_context(at_revision(sources[0], options.base, start.commit))
        else:
            first = loading.read_again(start)
        _check_unchanged(first, journal.folder / "source")
        if start.aligns:
            first = judges.as_program(first, {target.name: target.value for target in start.targets})
        yield stack.enter_context(prepare(start.kind, [first, *sources], options, caller, journal))


def _check_unchanged(source: Source, copy: Path) -> None:
    if changed := loading.first_changed(source.files, copy):
        raise UsageError(
            f"{source.working_root / changed} has changed since the run began, so its scores no longer hold. "
            f"Restore it from {copy}, or start a new run."
        )


def _mark_finished(journal: Journal) -> None:
    """For a run that may have been killed just after its result was stored."""
    with claim(journal):
        if journal.last(StatusChanged) != StatusChanged("finished"):
            journal.append(StatusChanged("finished"))
