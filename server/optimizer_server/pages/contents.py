"""Gathers what the pages about a job show."""

import json
import secrets
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from optimizer.core.errors import OptimizerError, UsageError
from optimizer.engine import tracking
from optimizer.engine.journal import agent_events
from optimizer.engine.journal.events import Planned, StatusChanged
from optimizer.engine.journal.home import Home, started
from optimizer.engine.journal.store import Damaged, Journal
from optimizer.engine.reports.page import report
from optimizer.engine.runs.resuming import changed_options
from optimizer_server import outages, views
from optimizer_server.execution import taken_by
from optimizer_server.jobs import Jobs
from optimizer_server.privacy import Paths
from optimizer_server.queue import Ticket
from optimizer_server.workspace import Workspace

MOST_STEPS = 50
ANSWERED_SHOWN = 3
"""Requests before the first open one, on a page that has just been opened."""
_THIS_PROCESS = secrets.token_hex(4)
"""A server that is started again may have other settings, or be another release."""


@dataclass(frozen=True)
class Card:
    """An agent's request. It keeps its place on the page, whatever becomes of it."""

    request: agent_events.Interrupt
    answer: dict[str, Any] | None
    is_open: bool


def version(home: Home, ticket: Ticket) -> str:
    """Changes whenever the job's page would, and is much cheaper to find."""
    last = 0
    with suppress(OptimizerError), home.open(ticket.id) as journal:
        last = journal.last_seq()
    facts = ticket.updated, last, tracking.mlflow_run_id(home, ticket.id), outages.current(home, ticket)
    return f'"{_THIS_PROCESS}-{hash(facts):x}"'


def job(
    jobs: Jobs, ticket: Ticket, dashboard: str | None, patch_command: str, first: int | None
) -> dict[str, Any]:
    """`first` is the first of an agent's requests that the reader's page has."""
    home = jobs.home
    forecast = Workspace(home, ticket.id).forecast
    found: dict[str, Any] = {
        "ticket": ticket,
        "job": views.job(home, ticket, dashboard),
        "forecast": json.loads(forecast.read_text()) if forecast.exists() else None,
        "options": ticket.all_options,
        "is_over": False,
        "first": 0,
        **dict.fromkeys(("goal", "plan", "report", "agent")),
    }
    with suppress(Damaged), home.look(ticket.id) as journal:  # The job's `error` tells of damage.
        if journal:
            found |= {"goal": started(journal).goal, "plan": journal.last(Planned)}
            with suppress(UsageError):
                found["options"] = vars(changed_options(journal, taken_by(ticket, ticket.resumed)))
            if ticket.kind == "agent":
                found |= _agent(journal, jobs.paths) | _requests(journal, ticket, first)
            else:
                found["report"] = report(journal, patch_command)
    return found


def _agent(journal: Journal, paths: Paths) -> dict[str, Any]:
    last = journal.last(StatusChanged)
    steps = list(enumerate(agent_events.steps(journal), 1))[-MOST_STEPS:]
    result = agent_events.result(journal)
    texts = ("input", "output", "error")  # The page folds them, and half a path could not be found later.
    return {
        "agent": replace(result, output=paths.hide_in(result.output)),
        "is_over": last is not None and last.status == "failed",
        "launched": journal.get(agent_events.Launched),
        "steps": [
            (number, replace(step, **{name: paths.hide_in(getattr(step, name)) for name in texts}))
            for number, step in steps
        ],
    }


def _requests(journal: Journal, ticket: Ticket, first: int | None) -> dict[str, Any]:
    """In the order of their asking, so that a new one moves no other."""
    waiting = {request.id for request in views.interrupts(journal, ticket)}
    requests = [asked.request for asked in journal.all(agent_events.Asked)]
    cards = [Card(request, ticket.answers.get(request.id), request.id in waiting) for request in requests]
    if first is None:
        answered = next((place for place, card in enumerate(cards) if not card.answer), len(cards))
        first = max(0, answered - ANSWERED_SHOWN)
    return {"cards": cards[first:], "first": first}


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
