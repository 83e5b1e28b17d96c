"""Real servers, a real PostgreSQL and a scripted model on loopback, for benchmarks and tests."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, Self, TypeVar

T = TypeVar("T")
TOKEN = "rig-token"
PROGRAM = """\
from optimizer import Task, llm, optimize

system = optimize("Repeat the word.")
goal = "Repeat the word in capitals."
tasks = [Task("pear", "PEAR")]


def main(task):
    return llm(task.input, system=system)


def metric(task, rollout):
    return rollout.output == task.expected
"""
BETTER = "Repeat the word, in capitals."


def script(body: dict[str, Any]) -> str:
    """Plays both the agent of `PROGRAM` and its reflector."""
    first, last = (str(body["messages"][at]["content"]) for at in (0, -1))
    if "<new_value>" in last:
        return f"<new_value>{BETTER}</new_value>"
    return last.upper() if "capitals" in first else last


def submission(program: str = PROGRAM, **options: Any) -> dict[str, Any]:
    return {"files": {"shout.py": program}, "program": "shout.py", "options": options}


def until(condition: Callable[[], T | None], seconds: float = 180) -> T:
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Still waiting after {seconds} s.")
        time.sleep(0.1)
    return found


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@dataclass(frozen=True)
class Response:
    status: int
    headers: Mapping[str, str]
    text: str

    @property
    def json(self) -> Any:
        return json.loads(self.text)


class Server:
    """`optimize serve` in a process of its own. It keeps its port when started again."""

    def __init__(self, home: Path, environment: Mapping[str, str], *flags: str) -> None:
        self.home, self.port, self.token, self.flags = home, 0, TOKEN, flags
        self.environment = {
            **os.environ, "OPTIMIZE_HOME": str(home), "OPTIMIZE_API_TOKEN": TOKEN, "OPTIMIZE_TRACKING": "off",
            **environment,
        }  # fmt: skip
        home.mkdir(parents=True, exist_ok=True)
        self.log = home / "server.log"
        self.start()

    def start(self) -> None:
        command = [sys.executable, "-m", "optimizer", "serve", "--port", str(self.port), *self.flags]
        with open(self.log, "a") as log:
            self.process = subprocess.Popen(
                command, env=self.environment, cwd=self.home, stdout=subprocess.PIPE, stderr=log, text=True
            )
        assert self.process.stdout
        if not (greeting := self.process.stdout.readline()):
            self.kill()
            raise RuntimeError(self.log.read_text())
        self.url = greeting.split()[2]
        self.port = int(self.url.rpartition(":")[2])

    def kill(self) -> None:
        self.process.kill()
        self.process.communicate()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.process.returncode is None:
            self.kill()

    def request(self, method: str, path: str, body: Any = None, headers: Mapping[str, str] = {}) -> Response:
        """A `body` that is a dict is sent as JSON."""
        connection = HTTPConnection("127.0.0.1", self.port, timeout=180)
        try:
            usual = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
            connection.request(
                method, path, json.dumps(body) if isinstance(body, dict) else body, {**usual, **headers}
            )
            response = connection.getresponse()
            named = {name.lower(): value for name, value in response.getheaders()}
            return Response(response.status, named, response.read().decode())
        finally:
            connection.close()

    def submit(self, body: dict[str, Any]) -> str:
        response = self.request("POST", "/v1/jobs", body)
        if response.status != 202:
            raise RuntimeError(response.text)
        return str(response.json["id"])

    def job(self, id: str) -> Any:
        return self.request("GET", f"/v1/jobs/{id}").json

    def ended(self, id: str) -> Any:
        """The job, once it is neither queued nor running."""
        return until(lambda: job if (job := self.job(id))["status"] not in ("queued", "running") else None)


def postgres_programs() -> Path | None:
    on_path = shutil.which("initdb")
    found = [
        *Path("/usr/lib/postgresql").glob("*/bin/initdb"),
        *([Path(on_path).resolve()] if on_path else []),
    ]
    return found[-1].parent if found else None


@contextmanager
def postgres() -> Iterator[str]:
    """The URL of a throw-away cluster."""
    programs, port = postgres_programs(), free_port()
    if programs is None:
        raise RuntimeError("PostgreSQL is not installed. Run .ci/postgres.")
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        if user:
            shutil.chown(folder, user)

        def run(name: str, *arguments: str) -> None:
            command = [str(programs / name), "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "-U", "jobs", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        run("pg_ctl", "-w", "-l", f"{folder}/log", "-o", f"-h 127.0.0.1 -p {port} -k {folder}", "start")
        try:
            yield f"postgresql://jobs@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "-w", "-m", "immediate", "stop")
