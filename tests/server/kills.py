"""Submits jobs while servers are killed, and counts what became of them."""

import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

from optimizer.engine.journal.events import Concluded, RolledOut, StatusChanged
from optimizer.engine.journal.home import Home
from optimizer.testing import ScriptedServer
from tests.rig import BETTER, PROGRAM, Server, script, submission, until

CONCURRENCY, WORKERS = 4, 2


@dataclass(frozen=True)
class Tally:
    submitted: int
    stored: int
    finished_once: int
    """Jobs that are finished, and whose journals hold one verdict, the right one, and one finish."""
    kills: int
    resumed: int
    """Jobs whose journals show more than one start."""
    rollouts: int
    repeated_calls: int
    """Agent calls that the model served beyond the journals' rollouts: those in flight at a kill."""
    seconds: float


def measure(folder: Path, jobs: int, database: str | None = None) -> Tally:
    """One server is killed three times. With `database` there is a second, and the last kill is for good."""
    flags = ["--concurrency", str(CONCURRENCY), *(["--database", database] if database else [])]
    began = time.monotonic()
    with ExitStack() as stack:
        model = stack.enter_context(ScriptedServer(script, latency=0.05))
        servers = [
            stack.enter_context(Server(folder, model.env, *flags)) for _ in range(2 if database else 1)
        ]
        victim, witness = servers[0], servers[-1]

        def submit(number: int) -> str:
            body = submission(
                PROGRAM.replace('"pear", "PEAR"', f'"pear {number}", "PEAR {number}"'), workers=WORKERS
            )
            turn = number

            def attempt() -> str | None:
                nonlocal turn
                turn += 1
                try:
                    key = {"Idempotency-Key": f"job-{number}"}
                    return str(servers[turn % len(servers)].request("POST", "/v1/jobs", body, key).json["id"])
                except (OSError, HTTPException):
                    return None

            return until(attempt)

        def count(*statuses: str) -> int:
            listed = witness.request("GET", "/v1/jobs?limit=1000").json["jobs"]
            return sum(each["status"] in statuses for each in listed)

        clients = stack.enter_context(ThreadPoolExecutor(4))
        submissions = []
        for kill in range(3):
            # A kill lands when a third of the jobs have just been sent, and others are under way.
            batch = range(jobs * kill // 3, jobs * (kill + 1) // 3)
            submissions += [clients.submit(submit, number) for number in batch[: len(batch) // 2 + 1]]
            calls = len(model.requests) + 4 * len(batch)
            until(lambda calls=calls: len(model.requests) > calls)  # type: ignore[misc]
            submissions += [clients.submit(submit, number) for number in batch[len(batch) // 2 + 1 :]]
            time.sleep(0.02)
            victim.kill()
            if kill < 2 or not database:
                victim.start()
        ids = [each.result() for each in submissions]
        while count("queued", "running"):
            time.sleep(1)
        finished = {id for id in ids if witness.job(id)["status"] == "finished"}
        stored = len(witness.request("GET", "/v1/jobs?limit=1000").json["jobs"])
        agent_calls = sum("<new_value>" not in json.dumps(each) for each in model.requests)
    once = resumed = rollouts = 0
    for id in finished:
        with Home(folder).open(id) as journal:
            statuses = Counter(each.status for each in journal.all(StatusChanged))
            winners = [each.result.winner.values for each in journal.all(Concluded)]
            once += statuses["finished"] == 1 and winners == [{"system": BETTER}]
            resumed += statuses["running"] > 1
            rollouts += journal.count(RolledOut)
    return Tally(
        jobs, stored, once, 3, resumed, rollouts, agent_calls - rollouts, round(time.monotonic() - began, 1)
    )
