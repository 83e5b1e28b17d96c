"""A small HTTP/1.1 server on loopback: a thread per connection, JSON and server-sent events."""

import contextlib
import json
import socket
import threading
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

MAX_BODY = 64 << 20
_POLL_SECONDS = 0.05  # How long closing a listener may take.


class Exchange(BaseHTTPRequestHandler):
    """One connection, whose requests are each given to the listener's `answer`."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Any

    def _answer(self) -> None:
        self.server.answer(self)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_HEAD = do_OPTIONS = do_CONNECT = _answer

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def body(self) -> bytes:
        """Raises ValueError for a body that is too large or badly framed."""
        if "chunked" not in self.headers.get("Transfer-Encoding", "").lower():
            return self._read(int(self.headers.get("Content-Length") or 0), MAX_BODY)
        data = bytearray()
        while size := int(self.rfile.readline(100).split(b";")[0], 16):
            data += self._read(size, MAX_BODY - len(data))
            self.rfile.readline(100)
        self.rfile.readline(100)
        return bytes(data)

    def _read(self, size: int, room: int) -> bytes:
        if not 0 <= size <= room:
            self.close_connection = True
            raise ValueError(f"a request may hold at most {MAX_BODY >> 20} MiB")
        if len(data := self.rfile.read(size)) < size:
            raise ConnectionResetError("the client went away in mid-request")
        return data

    def reply(
        self, status: int, data: Any, headers: Mapping[str, str] | None = None, reason: str = ""
    ) -> None:
        """Sends `data` as JSON, or as it is if bytes."""
        payload = data if isinstance(data, bytes) else json.dumps(data).encode()
        fields = {"Content-Type": "application/json", **(headers or {}), "Content-Length": str(len(payload))}
        if self.close_connection:
            fields["Connection"] = "close"
        self._send_head(status, fields, reason)
        self.wfile.write(payload)

    def begin_events(self) -> None:
        self._send_head(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})

    def event(self, data: Any, name: str = "") -> None:
        text = data if isinstance(data, str) else json.dumps(data)
        payload = ((f"event: {name}\n" if name else "") + f"data: {text}\n\n").encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(payload), payload))

    def end_events(self) -> None:
        self.wfile.write(b"0\r\n\r\n")

    def hung_up(self) -> bool:
        try:
            return not self.connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except BlockingIOError:
            return False
        except OSError:
            return True

    def _send_head(self, status: int, fields: Mapping[str, str], reason: str = "") -> None:
        self.send_response_only(status, reason.encode("latin-1", "replace").decode("latin-1") or None)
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
