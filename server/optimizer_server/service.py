"""The server's life: start, serve, drain."""

import logging
import os
import secrets
import signal
import socket
import sys
import threading
from contextlib import closing
from types import FrameType

import uvicorn

from optimizer.core.errors import UsageError
from optimizer.engine.journal.home import Home
from optimizer.engine.models import Models
from optimizer_server import children
from optimizer_server.app import create_app
from optimizer_server.dispatcher import log
from optimizer_server.jobs import Jobs
from optimizer_server.settings import Settings


class _Server(uvicorn.Server):
    """Goes on answering while its jobs drain. A second signal ends the wait."""

    def __init__(self, config: uvicorn.Config, jobs: Jobs, drain: float) -> None:
        super().__init__(config)
        self._dispatcher = jobs.dispatcher
        self._drain = drain

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._dispatcher.drain(0 if self._dispatcher.draining else self._drain)

    def dispatch(self) -> None:
        try:
            self._dispatcher.run()
        finally:
            self.should_exit = True


def run(settings: Settings) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.handlers = [handler]
    log.propagate = False
    log.setLevel(logging.INFO)
    given = os.environ.get("OPTIMIZE_API_TOKEN", "").strip()
    token = given or secrets.token_urlsafe(24)
    with (
        _listen(settings) as listener,
        Models(notify=log.info) as models,
        closing(Jobs(settings, Home(), models)) as jobs,
    ):
        app = create_app(jobs, token, settings)
        config = uvicorn.Config(app, log_level="warning", access_log=False, timeout_graceful_shutdown=3)
        server = _Server(config, jobs, settings.drain)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, server.handle_exit)
        children.warm_up()
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        print(
            f"Serving on http://{host}:{listener.getsockname()[1]} with jobs in {jobs.queue.name}", flush=True
        )
        if not given:
            print(f"OPTIMIZE_API_TOKEN={token}", flush=True)
        threading.Thread(target=server.dispatch, daemon=True).start()
        server.run([listener])


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=1024)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise UsageError(
            f"Cannot listen on {settings.host}:{settings.port}: {cause}. Choose another --host or --port."
        ) from None
    # Connections inherit this. Without it, a reply's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
