"""Starts and checks all that a run needs, before anything is stored or spent."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from itertools import filterfalse
from typing import Any

from optimizer.core.errors import UsageError
from optimizer.core.profile import Profile
from optimizer.core.values import Usage
from optimizer.engine.gateway.declared import cost_caveat
from optimizer.engine.journal.events import Event, Noted, RunKind
from optimizer.engine.journal.home import Home, new_run_id
from optimizer.engine.journal.store import Journal
from optimizer.engine.models import Models, is_embedded
from optimizer.engine.models.meter import Meter
from optimizer.engine.models.model import OnOutage
from optimizer.engine.options import Options
from optimizer.engine.program.targets import Source
from optimizer.engine.program.tasks import digest
from optimizer.engine.runs import live, roles
from optimizer.engine.runs.loading import LoadedProgram, inspect, inspect_older, require_metric, start_runner
from optimizer.engine.search.engine import check_optimizer


@dataclass(frozen=True)
class Caller:
    """Where the caller keeps runs, how it hears of their events, and how it stops them."""

    home: Home
    listener: Callable[[Event], None] = lambda event: None
    stop: threading.Event = field(default_factory=threading.Event)
    tasks: Any = None
    """A list or a data frame of tasks, instead of the program's."""
    told: set[str] = field(default_factory=set)
    on_outage: OnOutage | None = None

    def notify(self, text: str) -> None:
        """Once, though each side of a comparison, and each check of a search for prompts, may say it."""
        if text not in self.told:
            self.told.add(text)
            self.listener(Noted(text))


@dataclass(frozen=True)
class Setup:
    """All that a run needs, started and checked."""

    run_id: str
    kind: RunKind
    programs: Sequence[LoadedProgram]
    """The run's program, and then a comparison's second one."""
    models: Models
    options: Options
    roles: dict[str, str]
    caller: Caller
    began: float
    afterwards: ExitStack
    """Closed last, so that the model is unloaded before MLflow is waited for."""
    spent: Usage = field(default_factory=Usage)
    """On finding out which models the program calls."""

    @property
    def loaded(self) -> LoadedProgram:
        return self.programs[0]

    @property
    def agent(self) -> Profile:
        return roles.agent_profile(self.models, self.roles)

    @property
    def workers(self) -> int:
        """A server on the user's own hardware gains nothing from more requests than it has slots."""
        profile = self.agent
        return self.options.workers or (profile.batch if profile.free else live.REMOTE_WORKERS)

    @property
    def notices(self) -> list[str]:
        """What the user should know before the first rollout."""
        found: list[str | None] = []
        for program in self.programs:
            found += [*program.read.notices, *program.runner.notices, cost_caveat(program.source.access)]
        return list(filter(None, found))


@contextmanager
def prepare(
    kind: RunKind,
    sources: Sequence[Source],
    options: Options,
    caller: Caller,
    resumed: Journal | None = None,
    *,
    needs_metric: bool = True,
) -> Iterator[Setup]:
    began = time.monotonic()
    if kind == "optimization":
        check_optimizer(options.optimizer, sources[0].targets)
    serving = roles.assign(sources[0], options, rewrites=kind == "optimization")
    if kind == "comparison":
        serving["against"] = options.against_model or roles.agent(sources[-1], options)
    wanted = roles.models_in(serving.values())
    models = Models(
        price=options.price,
        patience=options.patience,
        notify=caller.notify,
        on_outage=caller.on_outage,
    )
    with ExitStack() as afterwards, ExitStack() as started, models:
        runners = [started.enter_context(start_runner(source, options, caller.home)) for source in sources]
        # Endpoints are checked while the sandbox warms up; a download waits until the program is known good.
        roles.check(models, filterfalse(is_embedded, wanted), options)
        roles.check_prices(models, sources[0], options, serving["agent"])
        programs = []
        for source, runner in zip(sources, runners, strict=True):
            if source.revision:
                continue
            programs.append(inspect(source, runner, options, resumed, caller.tasks))
            if needs_metric:
                require_metric(programs[-1], options)
        if revision := sources[0].revision:
            programs.insert(0, inspect_older(sources[0], revision, runners[0], programs[0]))
        if len(programs) > 1:
            _pair_up(*programs)
        loading_began = time.monotonic()
        roles.check(models, filter(is_embedded, wanted), options)
        loading_time = time.monotonic() - loading_began
        run_id = resumed.folder.name if resumed else options.run_id or new_run_id()
        setup = Setup(
            run_id, kind, programs, models, options, serving, caller, began + loading_time, afterwards
        )
        yield _with_reflector(setup) if kind == "optimization" and not resumed else setup


def _with_reflector(setup: Setup) -> Setup:
    """Where the reflector follows from the program, the options name it, for the judge and for a resume."""
    options = setup.options
    used: list[Usage] = []
    reflector = setup.roles.get("reflector")
    if reflector is None:
        with live.connect(setup.loaded, setup.models, options, Meter(options.max_cost), used.append) as world:
            reflector = world.main_model()
    elif options.model or reflector == "local":
        return setup
    return replace(
        setup,
        options=replace(options, reflection_model=reflector),
        roles={**setup.roles, "reflector": reflector},
        spent=sum(used, Usage()),
    )


def _pair_up(a: LoadedProgram, b: LoadedProgram) -> None:
    _check_same_tasks(a, b)
    # The two may keep the same answers in different files.
    a.runner.hide_tasks(b.tasks, b.tasks_path)
    b.runner.hide_tasks(a.tasks, a.tasks_path)


def _check_same_tasks(a: LoadedProgram, b: LoadedProgram) -> None:
    ours, theirs = ({task.id: task for task in side.tasks} for side in (a, b))
    if digest([ours[id] for id in sorted(ours)]) == digest([theirs[id] for id in sorted(theirs)]):
        return
    if alone := sorted(ours.keys() ^ theirs.keys()):
        how = f'they have {len(ours):,} and {len(theirs):,}, and only one has "{alone[0]}"'
    else:
        different = next(id for id in ours if digest([ours[id]]) != digest([theirs[id]]))
        how = f'"{different}" is not the same in both'
    raise UsageError(
        f"The tasks of {a.source.program} and {b.source.program} differ: {how}. A comparison needs the same "
        "tasks on both sides. Pass --tasks FILE."
    )
