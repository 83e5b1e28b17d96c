"""Gathers what the pages about jobs show."""

import json
from contextlib import suppress
from typing import Any

from optimizer.core.errors import OptimizerError
from optimizer.engine import reports, tracking
from optimizer.engine.journal import agent_events
from optimizer.engine.journal.events import Planned
from optimizer.engine.journal.home import Home, started
from optimizer.engine.journal.store import Damaged, Journal
from optimizer.engine.reports.page import report
from optimizer_server import views
from optimizer_server.queue import Ticket
from optimizer_server.workspace import Workspace

MOST_STEPS = 50


def verdict(home: Home, ticket: Ticket) -> str | None:
    if ticket.status == "finished":
        with suppress(OptimizerError), home.open(ticket.id) as journal:
            return reports.verdict(journal)
    return None


def version(home: Home, ticket: Ticket) -> str:
    """Changes whenever the job's page would, and is much cheaper to find."""
    last = 0
    with suppress(OptimizerError), home.open(ticket.id) as journal:
        last = journal.last_seq()
    return f'"{ticket.updated}-{last}-{tracking.mlflow_run_id(home, ticket.id)}"'


def job(home: Home, ticket: Ticket, dashboard: str | None, patch_command: str) -> dict[str, Any]:
    forecast = Workspace(home, ticket.id).forecast
    found: dict[str, Any] = {
        "ticket": ticket,
        "job": views.job(home, ticket, dashboard),
        "forecast": json.loads(forecast.read_text()) if forecast.exists() else None,
        **dict.fromkeys(("goal", "plan", "report", "agent")),
    }
    if home.has(ticket.id):
        with suppress(Damaged), home.open(ticket.id) as journal:  # The job's `error` tells of damage.
            found |= {"goal": started(journal).goal, "plan": journal.last(Planned)}
            found |= _agent(journal) if ticket.kind == "agent" else {"report": report(journal, patch_command)}
    return found


def _agent(journal: Journal) -> dict[str, Any]:
    steps = list(enumerate(agent_events.steps(journal), 1))
    return {
        "agent": agent_events.result(journal),
        "launched": journal.get(agent_events.Launched),
        "steps": steps[-MOST_STEPS:],
    }


def patch_lines(patch: str) -> list[tuple[str, str]]:
    """Each line after its mark: "file", "added", "removed" or none."""
    lines = []
    in_hunk = False
    for line in patch.removesuffix("\n").split("\n"):
        if line.startswith(("diff --git ", "@@")):
            in_hunk = line.startswith("@@")
        mark = {"+": "added", "-": "removed"}.get(line[:1], "") if in_hunk else "file"
        lines.append((mark, line))
    return lines
