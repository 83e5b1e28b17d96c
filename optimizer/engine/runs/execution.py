"""What every stored run goes through: it is created, claimed, executed and left with a status."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, replace
from functools import partial

from optimizer.core.errors import OptimizerError, Outage, Stopped
from optimizer.core.files import write_files
from optimizer.core.values import Status
from optimizer.engine import tracking
from optimizer.engine.journal.events import Noted, Planned, Spent, Started, StatusChanged
from optimizer.engine.journal.home import claim, started
from optimizer.engine.journal.store import Journal
from optimizer.engine.labels.store import Labels
from optimizer.engine.models.meter import Meter
from optimizer.engine.program.tasks import digest
from optimizer.engine.reports.summary import spending
from optimizer.engine.runs import alignment, checking, live, loading, pace, resuming, stored_tasks
from optimizer.engine.runs.preparation import Setup
from optimizer.engine.scoring.budget import Budget
from optimizer.engine.scoring.evaluator import World
from optimizer.engine.verdict import rounds, sample
from optimizer.engine.verdict.splits import Splits

AGAINST = "against"
"""A comparison's folder for B's files."""


def create(setup: Setup) -> Journal:
    """Store a new run, with its own copy of its programs and tasks."""
    loaded, *others = setup.programs
    source = loaded.source
    start = Started(
        setup.run_id,
        setup.kind,
        str(source.working_root / source.entry),
        asdict(setup.options),
        loaded.goal,
        source.targets,
        setup.roles,
        loaded.runner.enforced,
        digest(loaded.tasks),
        source.entry,
        source.import_roots,
        str(others[0].source.program) if others else None,
        python=source.python.executable,
        commit=source.revision.commit if source.revision else None,
        aligns=source.aligns is not None,
    )
    files = (source.aligns or source).files
    journal = setup.afterwards.enter_context(setup.caller.home.create(start, files))
    stored_tasks.save(journal.folder, loaded.tasks, loaded.tasks_path, transient=loaded.tasks_are_transient)
    loading.store_ratings(setup.programs[-1], setup.caller.home, setup.run_id)
    sample.record_aligned(journal, Labels(setup.caller.home).all())
    if setup.spent.model_calls:
        journal.append(Spent(setup.spent))
    for other in others:
        write_files({journal.folder / AGAINST / name: data for name, data in other.source.files.items()})
    return journal


@contextmanager
def running(
    journal: Journal, setup: Setup, splits: Splits, plan: Planned, notices: Iterable[str]
) -> Iterator[tuple[World, Budget]]:
    """Claim the run and announce its plan. The budget is less the cost and time already spent."""
    options = setup.options
    with ExitStack() as stack:
        stack.enter_context(claim(journal))
        used = spending(journal)[0]
        budget = Budget(
            plan.max_rollouts,
            plan.reserved if setup.kind == "optimization" else 0,
            Meter(options.max_cost, used.cost or used.priced_cost or 0.0),
            options.max_cost,
            options.max_time,
            setup.began - resuming.seconds_run(journal),
            setup.workers,
        )
        if setup.kind != "evaluation":
            stack.callback(checking.leave_report, journal)
            setup.afterwards.enter_context(tracking.follow(setup.caller.home, journal.folder.name))
        stack.enter_context(_recording_status(journal, setup))
        if setup.loaded.source.aligns:
            alignment.begin(journal, setup.loaded.tasks, setup.caller.home)
        rounds.record_splits(journal, splits)
        journal.append(plan)
        for notice in notices:
            journal.append(Noted(notice))
        stack.enter_context(pace.telling(journal, setup, plan))
        connect = partial(live.connect, wasted=lambda used: journal.append(Spent(used)))
        programs = [replace(setup.loaded, stand_in="prefer")] if splits.preference else setup.programs
        worlds = [
            stack.enter_context(connect(program, setup.models, options, budget.meter)) for program in programs
        ]
        yield live.sides(worlds, is_for_search=setup.kind == "optimization"), budget
        checking.check_labels(journal, setup.caller.home)


@contextmanager
def _recording_status(journal: Journal, setup: Setup) -> Iterator[None]:
    listener = setup.caller.listener
    listener(replace(started(journal), models=setup.roles, python=setup.loaded.source.python.executable))
    journal.listeners.append(listener)
    journal.append(StatusChanged("running"))
    try:
        resuming.store_options(journal, setup.options)
        yield
        journal.append(StatusChanged("finished"))
    except BaseException as error:
        resumable = isinstance(error, Outage | Stopped | KeyboardInterrupt)
        status: Status = "stopped" if resumable else "failed"
        with suppress(Outage):  # With a full disk the run reads as stopped all the same.
            resuming.drop_failed_cap(journal, error)
            journal.append(StatusChanged(status, str(error) or "Stopped on request."))
        if isinstance(error, OptimizerError):
            error.run_id = journal.folder.name
        raise
