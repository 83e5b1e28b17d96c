"""The client's requests to a server, which wait out its restarts and a full queue."""

import json
import os
import secrets
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from http.client import HTTPException, HTTPResponse
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit

from optimizer.core.errors import Outage, UsageError
from optimizer.engine.journal.events import (
    Event,
    Noted,
)

Show = Callable[[Event], None]


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *arguments: Any) -> None:
        """urllib would send the token along."""


class Connection:
    def __init__(self, url: str, patience: float, show: Show) -> None:
        self.url = url.rstrip("/")
        self.show = show
        self._patience = patience
        try:
            parts = urlsplit(url)
            valid = (
                parts.scheme in ("http", "https")
                and parts.hostname
                and parts.port != 0
                and not parts.username
            )
        except ValueError:
            valid = False
        if not valid:
            raise UsageError("--server must be a URL such as http://127.0.0.1:8000, with no password in it.")
        self._token = os.environ.get("OPTIMIZE_API_TOKEN", "").strip()
        if not self._token or not self._token.isprintable():
            raise UsageError(f"Set OPTIMIZE_API_TOKEN to the token of {self.url}.")
        self._opener = urllib.request.build_opener(_NoRedirects)
        self._reached = False

    def note(self, message: str) -> None:
        self.show(Noted(message))

    def submit(self, body: Mapping[str, Any]) -> str:
        job = str(self.call("POST", "", body, {"Idempotency-Key": secrets.token_hex(16)})["id"])
        self.note(f"Job {job} is queued: {self.url}/jobs/{job}")
        return job

    def open(
        self,
        method: str,
        path: str,
        body: object = None,
        headers: Mapping[str, str] = {},
        timeout: float = 120,
    ) -> HTTPResponse:
        request = urllib.request.Request(
            f"{self.url}/v1/jobs{path}",
            None if body is None else json.dumps(body).encode(),
            {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json", **headers},
            method=method,
        )
        response: HTTPResponse = self._opener.open(request, timeout=timeout)
        self._reached = True
        return response

    def call(self, method: str, path: str, body: object = None, headers: Mapping[str, str] = {}) -> Any:
        since = None
        while True:
            try:
                with self.open(method, path, body, headers) as response:
                    return json.load(response)
            except ValueError:
                raise UsageError(
                    f"{self.url} does not answer as `optimize serve` does. Check --server."
                ) from None
            except (OSError, HTTPException) as error:
                since = self._wait_out(error, since)

    def events(self, job: str) -> Iterator[tuple[str, str]]:
        """Each event's name and data, through `end`, across dropped connections and restarts."""
        last = "0"
        since = None
        while True:
            try:
                with self.open("GET", f"/{job}/events", headers={"Last-Event-ID": last}) as response:
                    since = None
                    event = {}
                    for line in response:
                        if line != b"\n":
                            name, _, value = line.decode().rstrip("\n").partition(": ")
                            event[name] = value
                        elif "event" in event:
                            yield event["event"], event["data"]
                            if event["event"] == "end":
                                return
                            last = event["id"]
                            event = {}
                raise ConnectionError("the stream ended early")
            except (OSError, HTTPException) as error:
                since = self._wait_out(error, since)

    def _wait_out(self, error: Exception, since: float | None) -> float:
        """Pause before another try, and return when the trouble began. Raises if waiting cannot help."""
        cause = str(getattr(error, "reason", error))
        if isinstance(error, HTTPError):
            try:
                cause = str(json.load(error)["detail"])
            except (OSError, HTTPException, ValueError, LookupError, TypeError):
                cause = f"HTTP {error.code} {error.reason}."
            if error.code == 401:
                raise UsageError(f"{self.url} refused OPTIMIZE_API_TOKEN. Set it to that server's token.")
            if error.code < 500 and error.code != 429:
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
