"""What every stored run goes through: it is prepared, claimed, executed and left with a status."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from optimizer.core.errors import OptimizerError, Outage, Stopped, UsageError
from optimizer.core.values import Status
from optimizer.engine import reports
from optimizer.engine.gateway.declared import cost_caveat
from optimizer.engine.journal.events import Event, Noted, Resumed, RunKind, Spent, Started, StatusChanged
from optimizer.engine.journal.home import Home, new_run_id, started
from optimizer.engine.journal.store import Journal
from optimizer.engine.models import Models, is_embedded
from optimizer.engine.models.meter import Meter
from optimizer.engine.options import Options, flag
from optimizer.engine.program.targets import Source
from optimizer.engine.program.tasks import digest
from optimizer.engine.reports.summary import spending
from optimizer.engine.runs import live, stored_tasks
from optimizer.engine.runs.loading import LoadedProgram, inspect, require_metric, start_runner
from optimizer.engine.scoring.budget import Budget

Listener = Callable[[Event], None]


@dataclass(frozen=True)
class Caller:
    """Where the caller keeps runs, how it hears of their events, and how it stops them."""

    home: Home
    listener: Listener = lambda event: None
    stop: threading.Event = field(default_factory=threading.Event)
    tasks: Any = None
    """A list or a data frame of tasks, instead of the program's."""


@dataclass(frozen=True)
class Setup:
    """All that a run needs, started and checked."""

    loaded: LoadedProgram
    models: Models
    options: Options
    roles: dict[str, str]
    began: float

    @property
    def workers(self) -> int:
        """A server on the user's own hardware gains nothing from more requests than it has slots."""
        profile = self.models.describe(self.roles["agent"])
        return self.options.workers or (profile.batch if profile.free else live.REMOTE_WORKERS)

    @property
    def notices(self) -> list[str]:
        """What the user should know before the first rollout."""
        loaded = self.loaded
        caveat = cost_caveat(loaded.source.access)
        return [*loaded.read.notices, *loaded.runner.notices, *([caveat] if caveat else [])]


@contextmanager
def prepare(
    source: Source, options: Options, roles: dict[str, str], caller: Caller, resumed: Journal | None = None
) -> Iterator[Setup]:
    began = time.monotonic()
    embedded = {name for name in roles.values() if is_embedded(name)}
    models = Models(
        price=options.price, patience=options.patience, notify=lambda text: caller.listener(Noted(text))
    )
    with start_runner(source, options, caller.home) as runner, models:
        # Endpoints are checked while the sandbox warms up; a download waits until the program is known good.
        live.check(models, set(roles.values()) - embedded, options)
        live.check_prices(models, source, options, roles["agent"])
        loaded = inspect(source, runner, options, resumed, caller.tasks)
        require_metric(loaded, options)
        loading_began = time.monotonic()
        live.check(models, embedded, options)
        loading_time = time.monotonic() - loading_began
        yield Setup(loaded, models, options, roles, began + loading_time)


def free_run_id(options: Options, home: Home) -> str:
    run_id = options.run_id or new_run_id()
    home.check_free(run_id)
    return run_id


def create(
    run_id: str, kind: RunKind, setup: Setup, caller: Caller, against: Source | None = None
) -> Journal:
    """Store a new run, with its own copy of its program and tasks."""
    loaded = setup.loaded
    source = loaded.source
    start = Started(
        run_id,
        kind,
        str(source.program),
        asdict(setup.options),
        loaded.goal,
        source.targets,
        setup.roles,
        loaded.runner.enforced,
        digest(loaded.tasks),
        source.entry,
        source.import_roots,
        str(against.program) if against else None,
        python=source.python.executable,
    )
    journal = caller.home.create(start, source.files)
    stored_tasks.save(journal.folder, loaded.tasks, loaded.tasks_path, transient=loaded.tasks_are_transient)
    return journal


def refuse_options(options: Options, command: str, *names: str) -> None:
    """An option that a command would ignore is a misunderstanding."""
    for name in names:
        if getattr(options, name) is not None:
            raise UsageError(f"{flag(name)} has no meaning for `optimize {command}`. Leave it out.")


def stored_options(journal: Journal) -> Options:
    return Options(**(journal.last(Resumed) or started(journal)).options)


@contextmanager
def running(journal: Journal, setup: Setup, caller: Caller, cap: int, reserved: int) -> Iterator[Budget]:
    """Record how a claimed run starts and ends. Yields its budget, less the cost and time already spent."""
    options = setup.options
    budget = Budget(
        cap,
        reserved,
        Meter(options.max_cost, spending(journal)[0].cost or 0.0),
        options.max_cost,
        options.max_time,
        setup.began - _seconds_run(journal),
        setup.workers,
    )
    caller.listener(
        replace(started(journal), models=setup.roles, python=setup.loaded.source.python.executable)
    )
    journal.listeners.append(caller.listener)
    journal.append(StatusChanged("running"))
    try:
        if options != stored_options(journal):
            journal.append(Resumed(asdict(options)))
        yield budget
        journal.append(StatusChanged("finished"))
    except BaseException as error:
        resumable = isinstance(error, Outage | Stopped | KeyboardInterrupt)
        status: Status = "stopped" if resumable else "failed"
        with suppress(Outage):  # With a full disk the run reads as stopped all the same.
            journal.append(StatusChanged(status, str(error) or "Stopped on request."))
        if isinstance(error, OptimizerError):
            error.run_id = journal.folder.name
        raise


def connect(
    loaded: LoadedProgram, setup: Setup, journal: Journal, budget: Budget
) -> AbstractContextManager[live.Live]:
    return live.connect(
        loaded, setup.models, setup.options, budget.meter, lambda used: journal.append(Spent(used))
    )


@contextmanager
def reporting(journal: Journal) -> Iterator[None]:
    """Leave a report, however the run ends."""
    try:
        yield
    finally:
        with suppress(OSError, Outage):
            (journal.folder / "report.html").write_text(reports.html(journal), "utf-8", "replace")


def _seconds_run(journal: Journal) -> float:
    """From each start to the last event before the next, which also measures a run that was killed."""
    changes = journal.entries(kinds=(StatusChanged,))
    starts = [entry for entry in changes if entry.event == StatusChanged("running")]
    ends = [journal.time_before(start.seq) for start in starts[1:]] + [journal.time_before()]
    return sum(end - start.time for start, end in zip(starts, ends, strict=False))
