"""One attempt at a job, in the job's own process: start its run if it has no journal, or else resume it."""

import os
import signal
import threading
from collections.abc import Mapping
from dataclasses import replace

from optimizer.core.errors import OptimizerError, Outage, Stopped
from optimizer.core.values import Status
from optimizer.engine.journal.agent_events import pending
from optimizer.engine.journal.events import StatusChanged
from optimizer.engine.journal.home import Home, RunBusy
from optimizer.engine.journal.store import encode
from optimizer.engine.options import Options
from optimizer.engine.runs import agent, lifecycle
from optimizer.engine.runs.preparation import Caller
from optimizer_server.admission import check_programs, run_options
from optimizer_server.endings import Ending, has_finished
from optimizer_server.queue import Ticket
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
            if ticket.kind == "agent":
                status, error = _run_agent(home, ticket, workspace)
            else:
                status, error = _measure(home, ticket, workspace, ray, stop), ""
    except RunBusy:
        return Ending("queued", wait=1)
    except (OptimizerError, Refusal, OSError) as raised:
        status = "stopped" if isinstance(raised, Outage | Stopped | OSError) else "failed"
        error = str(raised)
        if has_finished(home, ticket.id, 0):
            status = "finished"  # A resume was refused, and the result stands.
    return Ending(status, workspace.relative(error) if error and status != "paused" else None)


def _measure(
    home: Home, ticket: Ticket, workspace: Workspace, ray: str | None, stop: threading.Event
) -> Status:
    caller = Caller(home, stop=stop)
    if home.has(ticket.id):
        changes = {name: value for name, value in ticket.options.items() if name in RESUME_OPTIONS}
        return lifecycle.resume(ticket.id, changes | {"ray": ray}, caller).status
    program = workspace.files / ticket.program
    options = replace(_options(ticket, workspace), ray=ray)
    if ticket.options.get("dry_run"):
        workspace.forecast.write_text(encode(lifecycle.dry_run(program, options, caller)))
        return "finished"
    against = workspace.files / ticket.options["against"] if "against" in ticket.options else None
    return lifecycle.start(ticket.kind, program, options, caller, against).status


def _run_agent(home: Home, ticket: Ticket, workspace: Workspace) -> tuple[Status, str]:
    given = ticket.options
    if not home.has(ticket.id):
        ended = agent.execute(
            workspace.files / ticket.program,
            home=home,
            options=_options(ticket, workspace),
            input=given.get("input"),
            approve=given.get("approve", ()),
            reject=given.get("reject", ()),
            sandboxed=True,
        )
        return ended.status, ended.message
    with home.open(ticket.id) as journal:
        last = journal.last(StatusChanged)
        waiting = {asked.request.id for asked in pending(journal)}
    answers = {id: agent.Answer(**answer) for id, answer in ticket.answers.items() if id in waiting}
    if last and (last.status == "failed" or (last.status == "paused" and not answers)):
        return last.status, last.message
    ended = agent.resume(
        ticket.id, home=home, answers=answers, max_cost=given.get("max_cost"), max_time=given.get("max_time")
    )
    return ended.status, ended.message


def _options(ticket: Ticket, workspace: Workspace) -> Options:
    # The upload is never the working folder: Ray would put that on its workers' import path.
    options = run_options(ticket.options)
    tasks = options.tasks and str(workspace.files / options.tasks)
    return replace(options, run_id=ticket.id, root=str(workspace.files), tasks=tasks)
