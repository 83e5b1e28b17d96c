"""The scripted server's HTTP: a thread per connection, which a script may block or drop."""

import contextlib
import json
import socket
import threading
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

_POLL_SECONDS = 0.05  # How long closing a listener may take.


class Exchange(BaseHTTPRequestHandler):
    """One connection, whose requests are each given to the listener's `answer`."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Any

    def _answer(self) -> None:
        self.server.answer(self)

    do_GET = do_POST = _answer

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def body(self) -> bytes:
        return self.rfile.read(int(self.headers.get("Content-Length") or 0))

    def reply(self, status: int, data: Any, headers: Mapping[str, str] | None = None) -> None:
        """Sends `data` as JSON, or as it is if bytes."""
        payload = data if isinstance(data, bytes) else json.dumps(data).encode()
        fields = {"Content-Type": "application/json", **(headers or {}), "Content-Length": str(len(payload))}
        if self.close_connection:
            fields["Connection"] = "close"
        self._send_head(status, fields)
        self.wfile.write(payload)

    def begin_events(self) -> None:
        self._send_head(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})

    def event(self, data: Any, name: str = "") -> None:
        text = data if isinstance(data, str) else json.dumps(data)
        payload = ((f"event: {name}\n" if name else "") + f"data: {text}\n\n").encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(payload), payload))

    def end_events(self) -> None:
        self.wfile.write(b"0\r\n\r\n")

    def _send_head(self, status: int, fields: Mapping[str, str]) -> None:
        self.send_response_only(status)
        for name, value in fields.items():
            self.send_header(name, value)
        self.end_headers()


class Listener(ThreadingTCPServer):
    """Serves from the moment it is made. Not `ThreadingHTTPServer`, which looks its own name up in DNS."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, answer: Callable[[Exchange], None], port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), Exchange)
        self.answer = answer
        self.port: int = self.server_address[1]
        self._connections: set[socket.socket] = set()
        threading.Thread(
            target=self.serve_forever, args=(_POLL_SECONDS,), name="listener", daemon=True
        ).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()
        for connection in list(self._connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def finish_request(self, request: Any, client_address: Any) -> None:
        self._connections.add(request)
        try:
            with contextlib.suppress(OSError):  # A client may go away at any time.
                super().finish_request(request, client_address)
        finally:
            self._connections.discard(request)


def error_body(message: str, code: str) -> dict[str, Any]:
    return {"error": {"message": message, "type": code, "code": code, "param": None}}
