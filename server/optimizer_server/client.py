"""`--server URL`: runs a program there, and keeps a copy of its journal here."""

import json
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from httpx2 import ServerSentEvent
from pydantic import TypeAdapter

from optimizer.core.errors import OptimizerError, Stopped, UsageError
from optimizer.engine.journal.events import KINDS, Checked, Compared, Concluded, Event, RunKind, Started
from optimizer.engine.journal.home import Home, claim
from optimizer.engine.journal.store import Journal, decode
from optimizer.engine.options import Options, flag
from optimizer.engine.reports.summary import Summary, summarize
from optimizer.engine.runs.forecast import Forecast
from optimizer.engine.runs.loading import read
from optimizer_server.connection import Connection, Show
from optimizer_server.packing import pack

FORMAT = 1
_USED_HERE = ("run_id", "root")
"""Options that are no job's, but name the local copy of its run and choose what is uploaded."""


def run_remote(
    program: Path,
    options: Options,
    url: str,
    *,
    home: Home,
    show: Show,
    kind: RunKind = "optimization",
    against: Path | None = None,
) -> Summary:
    """Submit a job and follow it. Ctrl-C cancels it. The token is OPTIMIZE_API_TOKEN."""
    server = _connect(url, options, home, show)
    source = read(program, options, need_targets=kind == "optimization")
    other = read(against, options) if against else None
    job = server.submit(pack(source, options, home, server.note, other) | {"kind": kind})

    def create(started: Started) -> Journal:
        started = replace(
            started,
            run_id=options.run_id or job,
            program=str(source.program),
            entry=source.entry,
            import_roots=source.import_roots,
            against=str(other.program) if other else None,
        )
        journal = home.create(started, source.files)
        (journal.folder / "remote.json").write_text(
            json.dumps({"format": FORMAT, "url": server.url, "job": job})
        )
        show(started)
        return journal

    return _follow(server, job, create, known=0)


def dry_run_remote(program: Path, options: Options, url: str, *, home: Home, show: Show) -> Forecast:
    """What a run would take with the server's models. Nothing is stored here."""
    server = _connect(url, options, home, show)
    body = pack(read(program, options, need_targets=True), options, home, server.note)
    body["options"]["dry_run"] = True
    job = server.submit(body)
    with _cancelled_by_signal(server, job):
        [ending] = (json.loads(event.data) for event in _events(server, job))
    if ending["status"] != "finished":
        raise _no_run(ending)
    return TypeAdapter(Forecast).validate_python(server.call("GET", f"jobs/{job}/result"))


def _connect(url: str, options: Options, home: Home, show: Show) -> Connection:
    if options.base:
        raise UsageError("--base reads this machine's git history, which a server lacks. Leave out --server.")
    for option in fields(Options):
        is_the_operators = option.metadata["local"] and option.name not in _USED_HERE
        if is_the_operators and getattr(options, option.name) != option.default:
            raise UsageError(f"{flag(option.name)} is for the server's operator to decide. Leave it out.")
    if options.run_id:
        home.check_free(options.run_id)
    server = Connection(url, options.patience, show)
    server.call("GET", "jobs?limit=1")
    return server


def resume_remote(run_id: str, changes: Mapping[str, Any], *, home: Home, show: Show) -> Summary:
    """Follow the job behind a run, resuming it if need be. `changes` raise its caps."""
    remote = json.loads((home.folder(run_id) / "remote.json").read_text())
    if remote["format"] > FORMAT:
        raise UsageError(f"Run {run_id} was made by a newer release. Upgrade to resume it.")
    server = Connection(remote["url"], Options().patience, show)
    job = remote["job"]
    if changes or server.call("GET", f"jobs/{job}")["status"] in ("stopped", "cancelled", "failed"):
        server.call("POST", f"jobs/{job}/resume", {"options": dict(changes)})
    with home.open(run_id) as journal:
        known = sum(not isinstance(entry.event, Checked) for entry in journal.entries())
    return _follow(server, job, lambda _: home.open(run_id), known)


def _follow(server: Connection, job: str, open_run: Callable[[Started], Journal], known: int) -> Summary:
    """Mirror the job's events, of which the local journal has the first `known` already.

    Checks by people's labels are not counted, since either side may have made its own.
    """
    journal = None
    ending = {}
    with ExitStack() as stack:
        with _cancelled_by_signal(server, job), ExitStack() as claimed:
            messages = (message for message in _events(server, job) if message.event in (*KINDS, "end"))
            for message in messages:
                if message.event == "end":
                    ending = json.loads(message.data)
                elif isinstance(event := decode(message.event, message.data), Started):
                    journal = stack.enter_context(open_run(event))
                    claimed.enter_context(claim(journal))
                    journal.listeners.append(server.show)
                elif journal is not None and known <= 0:
                    journal.append(_renamed(event, journal.folder.name))
                known -= message.event != Checked.tag
        if journal is None:
            raise _no_run(ending)
        if ending["status"] == "failed":
            raise OptimizerError(f"Job {job} failed: {ending['error']}")
        if ending["error"]:
            server.note(ending["error"])
        if ending["mlflow_url"]:
            server.note(f"MLflow: {ending['mlflow_url']}")
        return replace(summarize(journal), status=ending["status"], mlflow_run_id=ending["mlflow_run_id"])


def _events(server: Connection, job: str) -> Iterator[ServerSentEvent]:
    for event in server.events(job):
        if event.event == "outage":
            server.note(json.loads(event.data) or "The model is answering again.")
        else:
            yield event


def _renamed(event: Event, run_id: str) -> Event:
    """The copy of a run may have another id than its job."""
    if isinstance(event, Concluded):
        return replace(event, result=replace(event.result, run_id=run_id))
    if isinstance(event, Compared):
        return Compared(replace(event.result, run_id=run_id))
    return event


def _no_run(job: Mapping[str, Any]) -> OptimizerError:
    if job["status"] == "failed":
        return UsageError(f"Job {job['id']} failed: {job['error']}")
    return Stopped(f"Job {job['id']} was {job['status']} before it began. {job['error'] or ''}".strip())


@contextmanager
def _cancelled_by_signal(server: Connection, job: str) -> Iterator[None]:
    """The first Ctrl-C cancels the job, whose events then end. The second leaves at once."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def cancel(number: int, _: object) -> None:
        signal.signal(number, signal.default_int_handler)
        server.cancel(job)

    before = {number: signal.signal(number, cancel) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
