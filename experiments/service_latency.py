"""Times status requests against 10,000 stored jobs while other jobs run, beside /health as the floor.

python -m experiments.service_latency [--stored 10000] [--requests 4000] [--postgres]
"""

import argparse
import json
import random
import statistics
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from optimizer.engine.journal.home import Home
from optimizer.testing import ScriptedServer
from optimizer_server.endings import Ending
from optimizer_server.queue import Queue, Ticket
from tests.rig import Server, postgres, script, submission, until

RUNNING = 4


def store(home: Home, database: str | None, model_job: str, count: int) -> list[str]:
    """Finished jobs, each with its own copy of a real job's journal."""
    with home.open(model_job) as journal:  # The last to close it folds its log into the one file.
        content = journal.folder / "journal.db"
    ids, body = [], submission()
    with closing(Queue(database, home, limit=count)) as queue:
        for _ in range(count):
            asked = Ticket(kind="optimization", program=body["program"], options={}, fingerprint="")
            queue.submit(asked, {"files": body["files"]})
            ticket = queue.take("benchmark", lease=60)
            assert ticket is not None
            queue.settle(ticket, Ending("finished"))
            home.folder(ticket.id).mkdir()
            (home.folder(ticket.id) / "journal.db").write_bytes(content.read_bytes())
            ids.append(ticket.id)
    return ids


def cancel(server: Server, id: str) -> float:
    """Seconds from the request until the job reads as cancelled."""
    began = time.perf_counter()
    server.request("POST", f"/v1/jobs/{id}/cancel")
    until(lambda: server.job(id)["status"] == "cancelled")
    return time.perf_counter() - began


def measure(folder: Path, stored: int, requests: int, database: str | None = None) -> dict[str, object]:
    flags = ["--concurrency", str(RUNNING), *(["--database", database] if database else [])]
    with ScriptedServer(script) as model:
        with Server(folder, model.env, *flags) as server:
            first = server.ended(server.submit(submission()))["id"]
        ids = store(Home(folder), database, first, stored)
        model.latency = 0.2
        with Server(folder, model.env, *flags) as server:
            busy = [server.submit(submission(repeats=1000, max_rollouts=5000)) for _ in range(RUNNING)]
            until(lambda: all(server.job(id)["progress"]["rollouts"] for id in busy))
            rng, calls = random.Random(0), len(model.requests)
            times: dict[str, list[float]] = {"health": [], "stored job": [], "running job": [], "list": []}
            for _ in range(requests // len(times)):
                paths = ["/health", f"/v1/jobs/{rng.choice(ids)}", f"/v1/jobs/{rng.choice(busy)}", "/v1/jobs"]
                for taken, path in zip(times.values(), paths, strict=True):
                    began = time.perf_counter()
                    status = server.request("GET", path).status
                    taken.append(1000 * (time.perf_counter() - began))
                    if status != 200:
                        raise RuntimeError(f"{path} gave {status}.")
            meanwhile = len(model.requests) - calls
            still = sum(server.job(id)["status"] == "running" for id in busy)
            slowest = max(cancel(server, id) for id in busy)
    cuts = {name: statistics.quantiles(taken, n=100) for name, taken in times.items()}
    figures = {name: {"p50_ms": round(cut[49], 1), "p99_ms": round(cut[98], 1)} for name, cut in cuts.items()}
    return {
        "stored": stored,
        "running to the end": still,
        "model calls meanwhile": meanwhile,
        "slowest cancel_s": round(slowest, 2),
        **figures,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stored", type=int, default=10_000)
    parser.add_argument("--requests", type=int, default=4000)
    parser.add_argument("--postgres", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        database = stack.enter_context(postgres()) if arguments.postgres else None
        print(json.dumps(measure(Path(folder), arguments.stored, arguments.requests, database), indent=2))


if __name__ == "__main__":
    main()
