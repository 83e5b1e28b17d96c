"""Starting an agent run and resuming it, with its status kept true whichever way it ends."""

import os
import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from optimizer.core.errors import BudgetSpent, OptimizerError, UsageError
from optimizer.engine import tracking
from optimizer.engine.journal.agent_events import (
    AgentResult,
    Begun,
    Launched,
    Returned,
    pending,
    result,
    steps,
)
from optimizer.engine.journal.events import Event, Started, StatusChanged
from optimizer.engine.journal.home import Home, claim, new_run_id, started
from optimizer.engine.journal.store import Journal
from optimizer.engine.models import Models
from optimizer.engine.models.model import OnOutage
from optimizer.engine.options import Options
from optimizer.engine.program.targets import Source
from optimizer.engine.runner.process import NoReport
from optimizer.engine.runs import live, loading, removal, resuming, roles
from optimizer.engine.runs.agent.attempt import WORDING_REVISION, Attempt
from optimizer.engine.runs.agent.launch import Launch, Notify, given_tasks, launch_of
from optimizer.harness.calls.recorder import Answer
from optimizer.worker.agent.messages import Over


def execute(
    program: Path,
    *,
    home: Home,
    options: Options,
    input: str | None = None,
    dir: Path | None = None,
    approve: Sequence[str] = (),
    reject: Sequence[str] = (),
    interactive: bool = False,
    sandboxed: bool = False,
    quiet_stdout: bool = False,
    notify: Notify = lambda text: None,
    on_outage: OnOutage | None = None,
) -> AgentResult:
    """Run a program's `main` once, in a process of its own. `quiet_stdout` sends its prints to stderr."""
    program = Path(program).expanduser().resolve()
    source = loading.read(program, options)
    if dir is not None and not Path(dir).is_dir():
        raise UsageError(
            f"--dir {dir} is not a folder. Name one that exists, or leave it out to work on a copy."
        )
    if sandboxed and options.no_sandbox:
        raise UsageError("A run cannot be both sandboxed and --no-sandbox.")
    run_id = options.run_id or new_run_id()
    home.check_free(run_id)
    options = live.settled(options)
    tasks = given_tasks(options, notify)
    launch = Launch(
        input=input,
        dir=None if dir is None else str(Path(dir).resolve()),
        approve=_effects(approve),
        reject=_effects(reject),
        sandboxed=sandboxed,
        cwd=os.getcwd(),
    )
    with _models(options, on_outage) as models:
        serving = {"agent": roles.agent(source, options)} if options.model or options.provider else {}
        roles.check(models, roles.models_in(serving.values()), options)
        first = Started(
            run_id,
            "agent",
            str(program),
            vars(options) | vars(launch),
            targets=source.targets,
            models=serving,
            entry=source.entry,
            import_roots=source.import_roots,
            harness=WORDING_REVISION,
            python=source.python.executable,
        )
        with home.create(first, source.files) as journal:
            attempt = Attempt(journal, source, {}, options, launch, models, tasks=tasks, notify=notify)
            attempt.interactive, attempt.quiet_stdout = interactive, quiet_stdout
            try:
                with _tracked(home, journal), claim(journal):
                    _conduct(attempt)
            except UsageError:
                if journal.get(Launched) is None and not journal.count(Begun):
                    removal.remove(home, run_id)  # It never began, so its id is free for the next try.
                raise
            return result(journal)


def resume(
    run_id: str,
    *,
    home: Home,
    answers: Answer | Mapping[str, Answer] | None = None,
    interactive: bool = False,
    quiet_stdout: bool = False,
    on_outage: OnOutage | None = None,
    **changes: Any,
) -> AgentResult:
    """Continue a paused or stopped run. `answers` go by interrupt id, or one goes to all that wait."""
    with home.open(run_id) as journal:
        first = started(journal)
        if first.kind != "agent":
            raise UsageError(f"Run {run_id} is an optimization, which has no requests to answer.")
        # Before the claim: if another resume gets there first, this answer must not reach a later request.
        waiting = [asked.request.id for asked in pending(journal)]
        given = dict.fromkeys(waiting, answers) if isinstance(answers, Answer) else answers or {}
        with _tracked(home, journal), claim(journal):
            if _is_over(journal, given, answering=bool(answers), interactive=interactive):
                return replace(result(journal), status="finished")  # Our claim makes it look running.
            options, launch = resuming.changed_options(journal, changes), launch_of(first)
            source = loading.read_again(first)
            if launch.dir and not Path(launch.dir).is_dir():
                raise UsageError(f"Run {run_id} works in {launch.dir}, which is gone. Put it back to resume.")
            patch = source.patch(_original_values(first, source))
            with _models(options, on_outage) as models:
                if "embedding_model" in changes:
                    options = replace(options, embedding_model=roles.settled(options).embedding_model)
                    roles.check(models, filter(None, [options.embedding_model]), options)
                resuming.store_options(journal, options)
                attempt = Attempt(journal, source, patch, options, launch, models, given)
                attempt.interactive, attempt.quiet_stdout = interactive, quiet_stdout
                if journal.get(Launched) is None:
                    attempt.tasks = given_tasks(options, attempt.notify)
                _conduct(attempt)
        return result(journal)


def _effects(names: Sequence[str]) -> tuple[str, ...]:
    names = [names] if isinstance(names, str) else names
    return tuple(each.strip() for name in names for each in name.split(","))


def _models(options: Options, on_outage: OnOutage | None) -> Models:
    return Models(price=options.price, patience=options.patience, on_outage=on_outage)


def _original_values(first: Started, source: Source) -> dict[str, object]:
    kinds = {each.name: each.kind for each in source.targets}
    return {each.name: each.value for each in first.targets if kinds.get(each.name) == each.kind}


def _is_over(journal: Journal, given: Mapping[str, Answer], *, answering: bool, interactive: bool) -> bool:
    """Whether there is nothing left to run. Raises UsageError if the answers do not fit the run."""
    run_id, last = journal.folder.name, journal.last(StatusChanged)
    status = last.status if last else "stopped"
    waiting = [each.request.id for each in pending(journal)]
    if status == "failed":
        raise UsageError(f"Run {run_id} failed, and cannot go on. See why with: optimize logs {run_id}")
    if answering and (status == "finished" or not waiting):
        hint = "It has finished." if status == "finished" else f"To go on: optimize resume {run_id}"
        raise UsageError(f"Run {run_id} is not waiting for an answer. {hint}")
    if unknown := given.keys() - waiting:
        raise UsageError(f"Run {run_id} has no pending request {min(unknown)}. It has: {', '.join(waiting)}.")
    if status == "paused" and not (given or interactive):
        raise UsageError(
            f"Run {run_id} is waiting for an answer. Pass --approve or --reject; "
            f"`optimize logs {run_id}` shows the request."
        )
    return status == "finished"


def _conduct(attempt: Attempt) -> None:
    """Run the attempt and record how it ended. A UsageError is raised once it has been recorded."""
    journal = attempt.journal
    before = journal.last(StatusChanged)
    was_paused = before is not None and before.status == "paused"
    waiting = pending(journal)
    journal.append(StatusChanged("running"))
    try:
        with _stopped_by_signals(attempt.stop):
            over = attempt.run()
    except NoReport as error:
        journal.append(StatusChanged("stopped", str(error)))
        return
    except BudgetSpent as error:
        journal.append(StatusChanged("stopped", f"{error} Resume with a larger --max-{error.cap}."))
        return
    except OptimizerError as error:
        resuming.drop_failed_cap(journal, error)
        untouched = was_paused and pending(journal) == waiting
        journal.append(before if before and untouched else StatusChanged("stopped", str(error)))
        if isinstance(error, UsageError):
            raise
        return
    if over.how == "diverged":
        untouched = was_paused and pending(journal) == waiting
        journal.append(before if before and untouched else StatusChanged("stopped", over.message))
        raise UsageError(
            f"Run {journal.folder.name} no longer matches its code. {over.message}\nThe saved run is whole. "
            f"Undo the change (the code it began with is in {journal.folder / 'source'}), or, if the "
            "difference comes from a clock, a random number or a file, read that inside step(). "
            "See docs/agent.md."
        )
    if over.how == "finished":
        journal.append(Returned(over.output))
        journal.append(StatusChanged("finished"))
    elif over.how == "paused":
        journal.append(StatusChanged("paused", _warning(over, journal)))
    else:
        journal.append(StatusChanged("failed", over.message))
        if over.how == "refused":
            raise UsageError(over.message)


def _warning(over: Over, journal: Journal) -> str:
    lines = over.message.splitlines()
    # The gateway cannot see where an SDK's call came from, so it is placed by its time.
    direct = {begun.path: begun.started for begun in journal.all(Begun) if not begun.replayed}
    recorded = [step for step in steps(journal) if step.path not in direct]
    done = [step for step in recorded if step.kind in ("tool", "step") and step.ended]
    if any(not any(step.started <= at <= step.ended for step in done) for at in direct.values()):
        lines.append("model calls by the program's own client, not by llm()")
    if not lines:
        return ""
    listed = "".join(f"  {each}\n" for each in lines)
    return (
        f"Warning: these ran outside a recorded call, and a resume will run them again:\n{listed}"
        "Wrap such code in step(fn) to have it run once. See docs/agent.md."
    )


@contextmanager
def _tracked(home: Home, journal: Journal) -> Iterator[None]:
    """Mirror the run to MLflow from the moment that it is known to be a real one."""
    with ExitStack() as stack:

        def start(event: Event) -> None:
            if isinstance(event, Begun) or journal.get(Launched):
                journal.listeners.remove(start)
                stack.enter_context(tracking.follow(home, journal.folder.name))

        journal.listeners.append(start)
        yield


@contextmanager
def _stopped_by_signals(stop: threading.Event) -> Iterator[None]:
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = [signal.signal(each, lambda *_: stop.set()) for each in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)
