"""The list of jobs: what each one found, in a line or two."""

import json
from dataclasses import dataclass, field
from typing import Literal

from optimizer.core.errors import OptimizerError
from optimizer.core.values import Status, Usage
from optimizer.engine.journal import agent_events
from optimizer.engine.journal.events import Comparison, Gain, Result, RunKind, RunUsage, Saving
from optimizer.engine.journal.home import Home
from optimizer.engine.journal.store import Journal
from optimizer.engine.labels.store import Labels
from optimizer.engine.reports import controls, wording
from optimizer.engine.reports.changes import shown
from optimizer.engine.reports.numbers import counted, dollars, percent
from optimizer.engine.reports.summary import Evaluation, Summary, judged, spending, summarize
from optimizer.engine.runs import checking
from optimizer_server import outages, views
from optimizer_server.queue import Queue, Ticket
from optimizer_server.schemas import Progress
from optimizer_server.workspace import Workspace

JOBS_A_PAGE = 50
MOST_SEARCHED = 500
"""Outcomes are in the journals, so a filter on them looks through this many jobs for one page."""
LONGEST_REMARK = 1000
Outcome = Literal["ship", "doubtful", "trouble"]
OUTCOMES = {"ship": "ready to ship", "doubtful": "doubtful", "trouble": "worse or failed"}


@dataclass(frozen=True)
class Filters:
    outcome: Outcome | Literal[""] = ""
    status: Status | Literal[""] = ""
    kind: RunKind | Literal[""] = ""
    search: str = ""


@dataclass(frozen=True)
class Finding:
    headline: wording.Headline | None = None
    """None while there is no result."""
    scores: dict[str, float | None] = field(default_factory=dict)
    gain: Gain | None = None
    saving: Saving | None = None
    usage: Usage | RunUsage | None = None
    progress: Progress | None = None
    remark: str = ""
    basis: str = ""
    """Who is to be believed, where a judge gave the scores."""
    is_corrected: bool = False
    """Whether the gain is by people's labels. The scores are the judge's all the same."""


@dataclass(frozen=True)
class Row:
    ticket: Ticket
    finding: Finding
    outage: str | None

    @property
    def outcome(self) -> Outcome | None:
        if headline := self.finding.headline:
            by_tone: dict[str, Outcome] = {"good": "ship", "doubtful": "doubtful", "bad": "trouble"}
            return by_tone.get(headline.tone)
        return "trouble" if self.ticket.status in ("failed", "stopped") else None


class Listing:
    def __init__(self, home: Home, queue: Queue) -> None:
        self._home = home
        self._queue = queue
        self._known: dict[str, tuple[tuple[float, int, int], Finding]] = {}
        """A finding may take all of a run's rollouts to make, and every open list asks each other second."""

    def page(self, filters: Filters, cursor: int | None) -> tuple[list[Row], int | None]:
        """Newest first, with the next page's cursor if there is one."""
        tickets, older = self._queue.page(
            MOST_SEARCHED if filters.outcome else JOBS_A_PAGE,
            cursor,
            filters.status or None,
            filters.kind or None,
            filters.search.strip(),
        )
        rows: list[Row] = []
        for ticket in tickets:
            if len(rows) == JOBS_A_PAGE:
                return rows, rows[-1].ticket.number
            row = Row(ticket, self.finding(ticket), outages.current(self._home, ticket))
            if filters.outcome in ("", row.outcome):
                rows.append(row)
        return rows, older

    def finding(self, ticket: Ticket) -> Finding:
        try:
            with self._home.look(ticket.id) as journal:
                return self._read(ticket, journal) if journal else _of_dry_run(self._home, ticket)
        except OptimizerError as error:
            return Finding(wording.Headline("Unreadable", "", "bad"), remark=str(error))

    def _read(self, ticket: Ticket, journal: Journal) -> Finding:
        labels = Labels(self._home).path
        labelled = labels.stat().st_mtime_ns if judged(journal) and labels.exists() else 0
        version = ticket.updated, journal.last_seq(), labelled
        known = self._known.get(ticket.id)
        if known is None or known[0] != version:
            checking.check_labels(journal, self._home)
            finding = _of_agent(journal, ticket) if ticket.kind == "agent" else _of_run(journal)
            known = self._known[ticket.id] = version, finding
        return known[1]


def _of_dry_run(home: Home, ticket: Ticket) -> Finding:
    file = Workspace(home, ticket.id).forecast
    if ticket.status != "finished" or not file.exists():
        return Finding()
    forecast = json.loads(file.read_text())
    price = "" if forecast["cost"] is None else f", for about {dollars(forecast['cost'])}"
    return Finding(
        remark=f"The run would take up to {counted(forecast['plan']['max_rollouts'], 'rollout')}{price}."
    )


def _of_agent(journal: Journal, ticket: Ticket) -> Finding:
    result = agent_events.result(journal)
    asked = [f"{request.effect}: {request.message}" for request in views.interrupts(journal, ticket)]
    if asked:
        remark = f"It asks to {asked[0]}" if len(asked) == 1 else f"It has {len(asked)} requests."
    else:
        remark = "" if result.output is None else f"Output: {shown(result.output)}"
    return Finding(usage=result.usage, remark=remark[:LONGEST_REMARK])


def _of_run(journal: Journal) -> Finding:
    summary, progress = summarize(journal), views.progress(journal)
    usage = spending(journal)[0]
    if not wording.has_verdict(summary):
        return Finding(usage=usage, progress=progress)
    headline = wording.headline(summary)
    if summary.unmeasured:
        return Finding(headline, usage=usage, progress=progress, remark=summary.unmeasured)
    return Finding(
        headline,
        wording.side_scores(summary),
        summary.gain if isinstance(summary, Result | Comparison) else None,
        summary.saving if isinstance(summary, Result) else None,
        usage,
        progress,
        _remark(summary, headline),
        _basis(summary),
        bool(summary.judged and summary.judged.corrected),
    )


def _remark(summary: Summary, headline: wording.Headline) -> str:
    if isinstance(summary, Result | Comparison) and summary.verdict == "mixed":
        return headline.meaning
    as_good = controls.warnings(summary) if isinstance(summary, Result) else ()
    return " ".join([*as_good, *wording.faults(summary)])


def _basis(summary: Summary) -> str:
    if summary.judged is None:
        return ""
    if isinstance(summary, Evaluation) and summary.judged.corrected:  # Its headline has the judge's score.
        return f"{percent(summary.judged.corrected.mean, 1)} {wording.basis(summary.judged)}"
    return wording.basis(summary.judged)
