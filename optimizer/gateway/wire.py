"""A small HTTP/1.1 server on loopback: a thread per connection, JSON and server-sent events."""

import contextlib
import json
import socket
import threading
import time
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler
from typing import Any

MAX_BODY = 64 << 20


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
        """Sends `data` as JSON, or as it is if bytes, in one write."""
        payload = data if isinstance(data, bytes) else json.dumps(data).encode()
        fields = {"Content-Type": "application/json", **(headers or {}), "Content-Length": str(len(payload))}
        if self.close_connection:
            fields["Connection"] = "close"
        self.wfile.write(self._head(status, fields, reason) + payload)

    def begin_events(self) -> None:
        self.wfile.write(
            self._head(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        )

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

    def _head(self, status: int, fields: Mapping[str, str], reason: str = "") -> bytes:
        lines = [f"HTTP/1.1 {status} {reason or self.responses.get(status, ('',))[0]}"]
        lines += [f"{name}: {value}" for name, value in fields.items()]
        return ("\r\n".join(lines) + "\r\n\r\n").encode("latin-1", "replace")


class Listener:
    """Not `ThreadingHTTPServer`, which looks its own name up in DNS to start and polls to stop."""

    def __init__(self, answer: Callable[[Exchange], None], port: int = 0) -> None:
        self.answer = answer
        self._socket = socket.create_server(("127.0.0.1", port), backlog=1024)
        self.port: int = self._socket.getsockname()[1]
        self._open: set[socket.socket] = set()
        self._closed = False
        self._thread = threading.Thread(target=self._accept, name="listener", daemon=True)
        self._thread.start()

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        with contextlib.suppress(OSError):
            socket.create_connection(("127.0.0.1", self.port), timeout=5).close()  # Wakes `accept`.
        self._thread.join(5)
        self._socket.close()
        for connection in list(self._open):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        while not self._closed:
            try:
                connection, address = self._socket.accept()
            except OSError:  # Out of descriptors for now.
                time.sleep(0.05)
                continue
            self._open.add(connection)
            threading.Thread(target=self._serve, args=(connection, address), daemon=True).start()

    def _serve(self, connection: socket.socket, address: Any) -> None:
        try:
            with connection, contextlib.suppress(OSError):
                Exchange(connection, address, self)  # type: ignore[arg-type]
        finally:
            self._open.discard(connection)


def error_body(message: str, code: str) -> dict[str, Any]:
    return {"error": {"message": message, "type": code, "code": code, "param": None}}
