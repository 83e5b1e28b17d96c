"""One attempt at a job, in the job's own process: start its run if it has no journal, or else resume it."""

import os
import signal
import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from optimizer.core.errors import OptimizerError, Outage, Stopped
from optimizer.core.values import Status
from optimizer.engine.journal.agent_events import pending
from optimizer.engine.journal.events import StatusChanged
from optimizer.engine.journal.home import Home, RunBusy
from optimizer.engine.journal.store import encode
from optimizer.engine.options import Options
from optimizer.engine.runs import agent, lifecycle, resuming
from optimizer.engine.runs.preparation import Caller
from optimizer_server.admission import check_programs, run_options
from optimizer_server.endings import Ending, has_finished
from optimizer_server.outages import Outages
from optimizer_server.queue import RESUMED, Ticket
from optimizer_server.schemas import RESUME_OPTIONS, Refusal
from optimizer_server.settings import Allowance
from optimizer_server.workspace import Upload, Workspace

_SERVERS_SECRETS = ("OPTIMIZE_API_TOKEN", "OPTIMIZE_DATABASE", "PGPASSWORD")


def attempt(
    home: Home,
    ticket: Ticket,
    upload: Upload,
    allowance: Allowance,
    ray: str | None,
    environment: Mapping[str, str],
) -> Ending:
    workspace = Workspace(home, ticket.id)
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    for name in _SERVERS_SECRETS:
        os.environ.pop(name, None)
    os.environ.update(environment, OPTIMIZE_WITHIN=str(workspace.files))
    try:
        with workspace.lock():
            if has_finished(home, ticket.id, ticket.mark):
                return Ending("finished")
            with open(workspace.log, "a") as log:
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
            if not home.has(ticket.id):
                workspace.unpack(upload)
            # Again, as this server may allow less than the one that accepted the job.
            check_programs(workspace.files, ticket.program, ticket.kind, ticket.options, allowance)
            caller = Caller(home, stop=stop, on_outage=Outages(workspace).tell)
            if ticket.kind == "agent":
                status, error = _run_agent(caller, ticket, workspace)
            else:
                status, error = _measure(caller, ticket, workspace, ray), ""
    except RunBusy:
        return Ending("queued", wait=1)
    except (OptimizerError, Refusal, OSError) as raised:
        return _cut_short(home, ticket, workspace.relative(str(raised)), raised)
    return Ending(status, workspace.relative(error) if error and status != "paused" else None)


def _cut_short(home: Home, ticket: Ticket, cause: str, error: Exception) -> Ending:
    refused = not isinstance(error, Outage | Stopped | OSError)
    if has_finished(home, ticket.id, 0):
        return Ending("finished", f"The search could not go on, and its result stands. {cause}", refused=True)
    if refused and ticket.resumed:
        return Ending("stopped", f"It could not go on as the last resume asked. {cause}", refused=True)
    return Ending("failed" if refused else "stopped", cause)


def _measure(caller: Caller, ticket: Ticket, workspace: Workspace, ray: str | None) -> Status:
    if caller.home.has(ticket.id):
        return lifecycle.resume(ticket.id, _changes(ticket) | {"ray": ray}, caller).status
    program = workspace.files / ticket.program
    options = replace(_options(ticket, workspace), ray=ray)
    if ticket.options.get("dry_run"):
        workspace.forecast.write_text(encode(lifecycle.dry_run(program, options, caller)))
        return "finished"
    against = workspace.files / ticket.options["against"] if "against" in ticket.options else None
    return lifecycle.start(ticket.kind, program, options, caller, against).status


def _run_agent(caller: Caller, ticket: Ticket, workspace: Workspace) -> tuple[Status, str]:
    home, given = caller.home, ticket.options
    if not home.has(ticket.id):
        ended = agent.execute(
            workspace.files / ticket.program,
            home=home,
            options=_options(ticket, workspace),
            input=given.get("input"),
            approve=given.get("approve", ()),
            reject=given.get("reject", ()),
            sandboxed=True,
            on_outage=caller.on_outage,
        )
        return ended.status, ended.message
    with home.open(ticket.id) as journal:
        last = journal.last(StatusChanged)
        waiting = {asked.request.id for asked in pending(journal)}
    answers = {id: agent.Answer(**answer) for id, answer in ticket.answers.items() if id in waiting}
    if last and (last.status == "failed" or (last.status == "paused" and not answers)):
        return last.status, last.message
    ended = agent.resume(
        ticket.id, home=home, answers=answers, on_outage=caller.on_outage, **_changes(ticket)
    )
    return ended.status, ended.message


def taken_by(ticket: Ticket, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that a resume of its kind of run may change."""
    names = resuming.AGENTS_CHANGES if ticket.kind == "agent" else RESUME_OPTIONS
    return {name: value for name, value in options.items() if name in names}


def _changes(ticket: Ticket) -> dict[str, Any]:
    # Earlier releases put a resume's options among the job's own.
    return taken_by(ticket, ticket.options.get(RESUMED, ticket.options))


def _options(ticket: Ticket, workspace: Workspace) -> Options:
    # The upload is never the working folder: Ray would put that on its workers' import path.
    options = run_options(ticket.all_options)
    tasks = options.tasks and str(workspace.files / options.tasks)
    return replace(options, run_id=ticket.id, root=str(workspace.files), tasks=tasks)
