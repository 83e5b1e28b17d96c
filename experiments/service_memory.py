"""The server's memory under clients that do not read their event streams, and under large uploads."""

import argparse
import socket
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import psutil

from experiments.results import publish, table
from experiments.storage import ROOMY, Reading, reader
from optimizer.testing import ScriptedServer
from tests.rig import Server, submission

STEPS = 40
"""The job's stream is then about 20 MB, far more than a socket's buffers hold."""
UPLOADS = 8
UPLOAD_BYTES = 15_000_000
STALL_SECONDS = 15


def stall(server: Server, job: str, clients: int) -> None:
    headers = f"Host: 127.0.0.1\r\nAuthorization: Bearer {server.token}\r\n"
    request = f"GET /v1/jobs/{job}/events HTTP/1.1\r\n{headers}\r\n"
    with ExitStack() as stack:
        for _ in range(clients):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            client.sendall(request.encode())
            if not client.recv(100).startswith(b"HTTP/1.1 200"):
                raise RuntimeError("The stream was refused.")
        time.sleep(STALL_SECONDS)


def upload(server: Server) -> None:
    body = submission()
    body["files"]["data.txt"] = "x" * UPLOAD_BYTES
    with ThreadPoolExecutor(UPLOADS) as pool:
        list(pool.map(server.submit, [body] * UPLOADS))


def memory_during(server: Server, load: Callable[[], None]) -> tuple[int, int]:
    """The resident bytes of the server's process before the load, and at most during it."""
    process = psutil.Process(server.process.pid)
    before = most = process.memory_info().rss
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(load)
        while not running.done():
            most = max(most, process.memory_info().rss)
            time.sleep(0.005)
        running.result()
    return before, most


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=60)
    clients = parser.parse_args().clients
    with (
        ScriptedServer(Reading(STEPS)) as model,
        tempfile.TemporaryDirectory() as folder,
        Server(Path(folder), model.env | ROOMY) as server,
    ):
        job = server.submit(submission(reader(), kind="agent"))
        if server.ended(job)["status"] != "finished":
            raise RuntimeError(server.job(job)["error"])
        loads = {
            f"{clients} clients that read nothing": lambda: stall(server, job, clients),
            f"{UPLOADS} uploads of {UPLOAD_BYTES // 10**6} MB at once": lambda: upload(server),
        }
        memory = {name: memory_during(server, load) for name, load in loads.items()}
    lines = [
        [name, f"{before / 1e6:.0f}", f"{(most - before) / 1e6:.0f}", f"{most / before:.2f}"]
        for name, (before, most) in memory.items()
    ]
    metrics = {f"added_{number}": most - before for number, (before, most) in enumerate(memory.values())}
    publish("service_memory", table(["Load", "Before, MB", "Added, MB", "Times before"], lines), metrics)


if __name__ == "__main__":
    main()
