"""What the API's verbs do."""

import hashlib
import json
import os
import sys
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future, wait
from itertools import chain, combinations
from pathlib import Path
from typing import Any

from optimizer.core.errors import UsageError
from optimizer.engine.journal.events import StatusChanged
from optimizer.engine.journal.home import Home
from optimizer.engine.journal.store import Journal
from optimizer.engine.models import Models, default_model
from optimizer.engine.models.names import is_embedded
from optimizer.engine.options import CAPS
from optimizer.engine.program.python import examined
from optimizer.engine.runs import resuming
from optimizer_server import admission, deletion, execution, views
from optimizer_server.children import Child
from optimizer_server.dispatcher import Dispatcher
from optimizer_server.endings import Ending
from optimizer_server.privacy import Paths
from optimizer_server.queue import ACTIVE, RESUMED, Queue, Ticket
from optimizer_server.schemas import Answer, Body, Refusal, Resumption, Submission
from optimizer_server.settings import Allowance, Settings
from optimizer_server.workspace import Upload

CANCEL_SECONDS = 2.0
DEFAULT_MODELS = ("local", "openai/*")


class Jobs:
    def __init__(self, settings: Settings, home: Home, models: Models) -> None:
        self.home = home
        self._settings = settings
        self._models = models
        allowed = [os.environ.get("OPTIMIZE_MODEL"), *(settings.allow_model or DEFAULT_MODELS)]
        self._allowance = Allowance(
            models=tuple(dict.fromkeys(filter(None, allowed))),
            workers=settings.max_workers,
            hosts=tuple(settings.allow_host or ()),
            folders=tuple(str(Path(folder).expanduser().resolve()) for folder in settings.allow_folder or ()),
            env=tuple(settings.allow_env or ()),
        )
        self.queue = Queue(settings.database, home, limit=settings.max_queued)
        # Always named, so that no job is run by an environment that it uploaded.
        python = examined(settings.python or os.environ.get("OPTIMIZE_PYTHON") or sys.executable, "--python")
        self.paths = Paths(home, python, self.queue.name)
        self._environment = {
            "OPTIMIZE_HOME": str(home.path),
            "OPTIMIZE_ALLOWED_MODELS": ",".join(self._allowance.models),
            "OPTIMIZE_PYTHON": python.executable,
        }
        self._holding_upload = threading.Lock()
        """Jobs that start together would each have their files in memory."""
        self.dispatcher = Dispatcher(self.queue, home, settings, self._start)

    def submit(self, body: Submission, key: str | None) -> Ticket:
        options = _given(body.options)
        inner = options.pop("kind", None)
        if body.kind and inner and body.kind != inner:
            raise Refusal(422, f'kind is "{body.kind}" but options.kind is "{inner}". Give only one.')
        kind = body.kind or inner or "optimization"
        admission.check_options(options, kind, self._allowance)
        if body.against is not None:
            if kind != "comparison":
                raise Refusal(422, 'against is for comparisons. Set "kind": "comparison", or leave it out.')
            options["against"] = body.against
        elif kind == "comparison" and "against_model" not in options:
            raise Refusal(422, "A comparison needs its B: a program in against, or options.against_model.")
        upload = {"files": body.files, "binary_files": body.binary_files}
        fingerprint = _fingerprint([kind, body.program, options, upload])
        ticket = Ticket(kind=kind, program=body.program, options=options, key=key, fingerprint=fingerprint)
        if earlier := self.queue.earlier(ticket):
            return earlier
        if self.dispatcher.draining:
            raise Refusal(503, "This server is shutting down. Try again.")
        admission.check_upload(upload, body.program, kind, options, self._allowance)
        ticket = self.queue.submit(ticket, upload)
        self.dispatcher.wake()
        return ticket

    def cancel(self, id: str) -> Ticket:
        """Returns once the job has stopped, or when it should have."""
        ticket = self.queue.cancel(id)
        deadline = time.monotonic() + CANCEL_SECONDS
        self.dispatcher.wake()
        while ticket.status == "running" and time.monotonic() < deadline:
            time.sleep(0.05)
            ticket = self.queue.get(id)
        return ticket

    def resume(self, id: str, body: Resumption) -> Ticket:
        """What can be told to fail is refused here. A later refusal, by the run, undoes the changes."""
        ticket, changes, mark = self.queue.get(id), _given(body.options), 0
        admission.check_options(changes, ticket.kind, self._allowance)
        if ticket.status == "paused":
            raise Refusal(409, f"Job {id} waits for an answer: POST /v1/jobs/{id}/interrupts/INTERRUPT_ID")
        if ticket.status == "finished" and not ticket.searches:
            raise Refusal(409, f"Job {id} has finished, and has nothing left to do. Submit a new one.")
        with self.home.look(id) as journal:
            if journal:
                mark = journal.last_seq(StatusChanged)
                if ticket.status not in ACTIVE:
                    _check_resume(journal, ticket, ticket.resumed | changes)
        ticket = self.queue.resume(id, self._submitted(ticket), changes, mark)
        self.dispatcher.wake()
        return ticket

    def _submitted(self, ticket: Ticket) -> dict[str, Any]:
        """Its own options. Earlier releases put a resume's caps among them, which the fingerprint betrays."""
        if ticket.status == "failed" and RESUMED not in ticket.options and not self.home.has(ticket.id):
            upload = self.queue.files(ticket.id)
            for added in chain.from_iterable(combinations(CAPS, count) for count in range(len(CAPS) + 1)):
                options = {name: value for name, value in ticket.options.items() if name not in added}
                if _fingerprint([ticket.kind, ticket.program, options, upload]) == ticket.fingerprint:
                    return options
        return ticket.options

    def answer(self, id: str, interrupt: str, body: Answer) -> Ticket:
        ticket = self.queue.get(id)
        pending = [request.id for request in views.job(self.home, ticket, None).interrupts]
        if interrupt not in pending and interrupt not in ticket.answers:
            raise Refusal(404, f"Job {id} has no pending interrupt {interrupt[:100]!r}. It has: {pending}.")
        ticket = self.queue.answer(id, interrupt, body.model_dump())
        self.dispatcher.wake()
        return ticket

    def delete(self, id: str) -> str:
        return deletion.delete(self.queue, self.home, id)

    def close(self) -> None:
        self.queue.close()

    def _start(self, ticket: Ticket, stop: threading.Event) -> Child[Ending] | None:
        with self._holding_upload:
            embedded = self._embedded(ticket, self.queue.files(ticket.id))
        environment = dict(self._environment)
        for name in embedded:
            # The first job may wait minutes for a download, and must still be quick to cancel.
            sharing: Future[dict[str, str]] = Future()
            threading.Thread(target=self._share, args=(name, sharing), daemon=True).start()
            while not wait([sharing], 0.1).done:
                if stop.is_set():
                    return None
            environment |= sharing.result()
        with self._holding_upload:
            upload = self.queue.files(ticket.id)
            return Child(
                execution.attempt, self.home, ticket, upload, self._allowance, self._settings.ray, environment
            )

    def _share(self, name: str, sharing: "Future[dict[str, str]]") -> None:
        try:
            sharing.set_result(self._models.share(name))
        except Exception as error:
            sharing.set_exception(error)

    def _embedded(self, ticket: Ticket, upload: Upload) -> list[str]:
        """The embedded models that a job's options or its program name."""
        names = [model for _, model in admission.models_named(ticket.all_options)]
        if not (ticket.options.get("model") or ticket.options.get("provider")):
            names.append(default_model(None))
        code = [text for path, text in upload["files"].items() if path.endswith(".py")]
        for name in self._allowance.models:
            if any(f'"{name}"' in text or f"'{name}'" in text for text in code):
                names.append(name)
        return [
            name for name in dict.fromkeys(names) if is_embedded(name) and self._allowance.has_model(name)
        ]


def _check_resume(journal: Journal, ticket: Ticket, changes: Mapping[str, Any]) -> None:
    last = journal.last(StatusChanged)
    if ticket.kind == "agent" and last and last.status == "failed":
        raise Refusal(409, f"Job {ticket.id} has failed, and an agent cannot go on from that.")
    try:
        options = resuming.changed_options(journal, execution.taken_by(ticket, changes))
    except UsageError as error:
        raise Refusal(422, str(error)) from None
    if ticket.status == "finished" and not resuming.raises_a_cap(journal, options):
        example = '{"options": {"max_rollouts": N}}'
        raise Refusal(409, f"Job {ticket.id} has finished. To search on, raise one of its caps: {example}")


def _fingerprint(content: object) -> str:
    digest = hashlib.sha256()
    for part in json.JSONEncoder(sort_keys=True).iterencode(content):
        digest.update(part.encode())
    return digest.hexdigest()


def _given(options: Body) -> dict[str, Any]:
    return options.model_dump(exclude_defaults=True)
