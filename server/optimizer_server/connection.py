"""The client's requests to a server, which wait out its restarts and a full queue."""

import json
import os
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import httpx2

from optimizer.core.errors import Outage, Stopped, UsageError
from optimizer.engine.journal.events import Event, Noted

Show = Callable[[Event], None]


class Connection:
    def __init__(self, url: str, patience: float, show: Show) -> None:
        self.url = url.rstrip("/")
        self.show = show
        self._patience = patience
        self._reached = False
        if not _is_address(url):
            raise UsageError("--server must be a URL such as http://127.0.0.1:8000, with no password in it.")
        token = os.environ.get("OPTIMIZE_API_TOKEN", "").strip()
        if not token or not token.isprintable():
            raise UsageError(f"Set OPTIMIZE_API_TOKEN to the token of {self.url}.")
        self._client = httpx2.Client(
            base_url=f"{self.url}/v1",
            headers={b"Authorization": f"Bearer {token}".encode(), b"Content-Type": b"application/json"},
            timeout=120,
            limits=httpx2.Limits(max_keepalive_connections=0),  # So there is nothing to close.
            event_hooks={"response": [self._check]},
        )

    def note(self, message: str) -> None:
        self.show(Noted(message))

    def submit(self, body: Mapping[str, Any]) -> str:
        job = str(self.call("POST", "jobs", body, {"Idempotency-Key": secrets.token_hex(16)})["id"])
        self.note(f"Job {job} is queued: {self.url}/jobs/{job}")
        return job

    def cancel(self, job: str) -> None:
        """Tried once, since the user is waiting to leave."""
        try:
            self._client.post(f"jobs/{job}/cancel", timeout=5)
        except httpx2.HTTPError as error:
            has_ended = isinstance(error, httpx2.HTTPStatusError) and error.response.status_code == 409
            if not has_ended:
                raise Stopped(f"Job {job} could not be cancelled, and goes on at {self.url}.") from None

    def call(self, method: str, path: str, body: object = None, headers: Mapping[str, str] = {}) -> Any:
        content = None if body is None else json.dumps(body)
        since = None
        while True:
            try:
                return self._client.request(method, path, content=content, headers=headers).json()
            except ValueError:
                raise UsageError(
                    f"{self.url} does not answer as `optimize serve` does. Check --server."
                ) from None
            except httpx2.HTTPError as error:
                since = self._wait_out(error, since)

    def events(self, job: str) -> Iterator[httpx2.ServerSentEvent]:
        """Each event through `end`, across dropped connections and restarts."""
        headers: dict[str, str] = {}
        since = None
        while True:
            try:
                with self._client.sse(f"jobs/{job}/events", headers=headers, max_event_size=None) as events:
                    since = None
                    for event in events:
                        yield event
                        if event.event == "end":
                            return
                        headers["Last-Event-ID"] = event.id
                raise httpx2.ReadError("the stream ended early")
            except httpx2.HTTPError as error:
                since = self._wait_out(error, since)

    def _check(self, response: httpx2.Response) -> None:
        if not response.is_success:
            response.read()
            response.raise_for_status()
        self._reached = True

    def _wait_out(self, error: httpx2.HTTPError, since: float | None) -> float:
        """Pause before another try, and return when the trouble began. Raises if waiting cannot help."""
        cause = str(error)
        if isinstance(error, httpx2.HTTPStatusError):
            status = error.response.status_code
            cause = f"HTTP {status} {error.response.reason_phrase}."
            with suppress(ValueError, LookupError, TypeError):
                cause = str(error.response.json()["detail"])
            if status == 401:
                raise UsageError(f"{self.url} refused OPTIMIZE_API_TOKEN. Set it to that server's token.")
            if status < 500 and status != 429:
                raise UsageError(f"{self.url} refused: {cause}")
        elif not self._reached:
            raise UsageError(f"Cannot reach {self.url}: {cause}. Is `optimize serve` running there?")
        if since is None:
            since = time.monotonic()
            self.note(f"Waiting for {self.url}: {cause}")
        if time.monotonic() - since > self._patience:
            raise Outage(f"Gave up on {self.url}: {cause.rstrip('.')}. A job that it accepted goes on there.")
        time.sleep(1)
        return since


def _is_address(text: str) -> bool:
    try:
        url = httpx2.URL(text)
    except httpx2.InvalidURL:
        return False
    has_port = url.port is None or 0 < url.port < 2**16
    return url.scheme in ("http", "https") and bool(url.host) and has_port and not url.userinfo
