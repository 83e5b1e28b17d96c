"""What clients are told about a job, read from its row and its journal."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from optimizer.engine import reports, tracking
from optimizer.engine.journal import agent_events
from optimizer.engine.journal.events import Planned, Proposed, RolledOut, Validated
from optimizer.engine.journal.home import Home, started
from optimizer.engine.journal.store import Damaged, Journal, encode
from optimizer.engine.reports.markdown import render
from optimizer.engine.reports.summary import summarize
from optimizer.engine.runs import checking, shipping
from optimizer_server import links, outages
from optimizer_server.queue import ACTIVE, Ticket
from optimizer_server.schemas import Interrupt, Job, Progress, Refusal
from optimizer_server.workspace import Workspace


def job(home: Home, ticket: Ticket, dashboard: str | None) -> Job:
    """`dashboard` is MLflow's address for this client."""
    found = Job.model_validate(ticket)
    found.outage = outages.current(home, ticket)
    try:
        with home.look(ticket.id) as journal:
            if journal is None:
                return found
            if ticket.kind == "agent":
                found.interrupts = interrupts(journal, ticket)
            else:
                found.progress = progress(journal)
    except Damaged:
        found.error = f"Its journal is damaged. Restore it on the server, or DELETE /v1/jobs/{ticket.id}."
    found.mlflow_run_id = tracking.mlflow_run_id(home, ticket.id)
    if dashboard and found.mlflow_run_id:
        found.mlflow_url = tracking.run_url(home, ticket.id, dashboard)
    else:
        note = links.NOT_RECORDED if dashboard else links.NO_DASHBOARD
        found.mlflow_note = note.format(id=ticket.id)
    return found


def interrupts(journal: Journal, ticket: Ticket) -> list[Interrupt]:
    if ticket.status != "paused" and not (ticket.status in ACTIVE and ticket.answers):
        return []
    requests = (asked.request for asked in agent_events.pending(journal))
    return [
        Interrupt(id=request.id, effect=request.effect, message=request.message, data=request.data)
        for request in requests
        if request.id not in ticket.answers
    ]


def progress(journal: Journal) -> Progress:
    plan = journal.last(Planned)
    best = [score.score for score in journal.all(Validated) if score.best]
    return Progress(
        rollouts=journal.count(RolledOut),
        # A gate's repeats go beyond the plan.
        max_rollouts=max(plan.max_rollouts, journal.count(RolledOut)) if plan else None,
        candidates=journal.count(Proposed),
        best_score=best[-1] if best else None,
    )


def result(home: Home, ticket: Ticket) -> str:
    if ticket.status in ACTIVE:
        raise Refusal(
            409, f"Job {ticket.id} is {ticket.status}. Wait for it, or cancel it to keep the best so far."
        )
    workspace = Workspace(home, ticket.id)
    if workspace.forecast.exists():
        return workspace.forecast.read_text()
    with _journal(home, ticket) as journal:
        if ticket.kind == "agent":
            return encode(replace(agent_events.result(journal), status=ticket.status))
        found = vars(summarize(journal))
    found = found | {"status": ticket.status, "mlflow_run_id": tracking.mlflow_run_id(home, ticket.id)}
    return encode(found)


def diff(home: Home, ticket: Ticket) -> str:
    """Its paths are those of the upload."""
    if not ticket.searches:
        raise Refusal(409, f"Job {ticket.id} searches for nothing, so it has no patch.")
    with _journal(home, ticket) as journal:
        return shipping.diff(journal, prefix=ticket.program.removesuffix(started(journal).entry))


def report(home: Home, ticket: Ticket, patch_command: str) -> str:
    if ticket.kind == "agent":
        raise Refusal(409, f"Job {ticket.id} is an agent's, so it has no report.")
    with _journal(home, ticket) as journal:
        return reports.html(journal, patch_command)


def markdown(home: Home, ticket: Ticket) -> str:
    if ticket.kind == "agent":
        raise Refusal(409, f"Job {ticket.id} is an agent's, so it has no summary.")
    with _journal(home, ticket) as journal:
        return render(summarize(journal))


@contextmanager
def _journal(home: Home, ticket: Ticket) -> Iterator[Journal]:
    with home.look(ticket.id) as journal:
        if journal is None:
            raise Refusal(
                409, f"Job {ticket.id} is {ticket.status} and has stored no run. {ticket.error or ''}".strip()
            )
        checking.check_labels(journal, home)  # Another job's labels may be of the same outputs.
        yield journal
