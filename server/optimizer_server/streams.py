"""A job's journal as server-sent events.

The response is made here and not by a route that yields: FastAPI would then queue several whole events for a
client that has stopped reading, and log a traceback for each one that hangs up.
"""

import time
from collections.abc import AsyncIterator, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import replace

import anyio
from fastapi.sse import KEEPALIVE_COMMENT, EventSourceResponse, format_sse_event

from optimizer.core.errors import OptimizerError, Outage
from optimizer.engine.journal.events import Concluded, Proposed, Resumed, Started
from optimizer.engine.journal.store import Journal, encode
from optimizer_server import outages, views
from optimizer_server.guard import as_json
from optimizer_server.jobs import Jobs
from optimizer_server.queue import ACTIVE
from optimizer_server.schemas import Refusal

POLL_SECONDS = 0.2
KEEP_ALIVE_SECONDS = 15
PAGE_BYTES = 2**16
"""How much is read ahead for one client, and so about what a client that stops reading holds."""
_WITH_VALUES = (Started.tag, Resumed.tag, Proposed.tag, Concluded.tag)
_SERVERS_OWN = ("cwd", "ray", "root")


class Streams:
    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs
        # Threads of their own, so that many followers never delay a status request.
        self._threads = anyio.CapacityLimiter(4)

    def response(self, id: str, after: int, dashboard: str | None) -> EventSourceResponse:
        """The entries past `after`, then `end` with the job, once it is neither queued nor running."""
        headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        return EventSourceResponse(self._send(self._pages(id, after, dashboard)), headers=headers)

    async def _send(self, pages: Generator[bytes, None, None]) -> AsyncIterator[bytes]:
        spoke = time.monotonic()
        with closing(pages):
            while not self._jobs.dispatcher.drained:
                page = await anyio.to_thread.run_sync(lambda: next(pages, None), limiter=self._threads)
                if page is None:
                    return
                if page or time.monotonic() - spoke > KEEP_ALIVE_SECONDS:
                    spoke = time.monotonic()
                    yield page or KEEPALIVE_COMMENT
                else:
                    await anyio.sleep(POLL_SECONDS)

    def _pages(self, id: str, after: int, dashboard: str | None) -> Generator[bytes, None, None]:
        """An empty page says that nothing is new. A client that is cut off asks again, and learns why."""
        home, paths, told = self._jobs.home, self._jobs.paths, None
        with suppress(OptimizerError, Refusal):
            while True:
                try:
                    # The row is read first: if it says that the job has ended, the journal is complete.
                    ticket = self._jobs.queue.get(id)
                except Outage:
                    yield b""
                    continue
                with home.look(id) as journal:
                    if journal:
                        last = journal.last_seq()
                        yield from _gathered(self._entries(journal, after, last))
                        after = max(after, last)
                if ticket.status not in ACTIVE:
                    job = as_json(views.job(home, ticket, dashboard))
                    yield paths.hide(format_sse_event(event="end", data_str=job))
                    return
                if (outage := outages.current(home, ticket)) != told:
                    told = outage
                    yield paths.hide(format_sse_event(event="outage", data_str=as_json(told), id=str(after)))
                yield b""

    def _entries(self, journal: Journal, after: int, last: int) -> Iterator[bytes]:
        for seq, _, tag in journal.headings(after):
            if seq > last:
                return
            yield f"event: {tag}\ndata: ".encode()
            if tag in _WITH_VALUES:
                yield self._jobs.paths.hide_in_json(_for_client(journal, seq).encode())
            else:
                yield from self._jobs.paths.hide_in_parts(journal.text(seq))
            yield f"\nid: {seq}\n\n".encode()


def _for_client(journal: Journal, seq: int) -> str:
    """What names the server's own folders and cluster is of no use to a client."""
    event = next(journal.entries(seq - 1)).event
    if isinstance(event, Started | Resumed):
        options = {name: value for name, value in event.options.items() if name not in _SERVERS_OWN}
        event = replace(event, options=options)
    if isinstance(event, Started):
        event = replace(event, python="")
    return encode(event)


def _gathered(parts: Iterator[bytes]) -> Iterator[bytes]:
    page = bytearray()
    for part in parts:
        page += part
        if len(page) >= PAGE_BYTES:
            yield bytes(page)
            page.clear()
    if page:
        yield bytes(page)
