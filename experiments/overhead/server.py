"""The scripted model in a process of its own, so that its CPU is charged to no optimizer."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from experiments.overhead import world
from optimizer.testing import ScriptedServer


@dataclass(frozen=True)
class Served:
    url: str
    log: Path

    def calls(self) -> list[tuple[float, str]]:
        """When each call arrived, and for which role. A rollout makes exactly one "draft" call."""
        lines = self.log.read_text().split("\n")[:-1]
        return sorted((float(at), role) for at, role in map(str.split, lines))


@contextmanager
def serving(folder: Path, kind: str, seed: int, latency: float) -> Iterator[Served]:
    log = folder / "calls.log"
    command = [sys.executable, "-m", __name__, kind, str(seed), str(latency), str(log)]
    pipe, root = subprocess.PIPE, Path(__file__).parents[2]
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, cwd=root) as process:
        assert process.stdout is not None
        yield Served(process.stdout.readline().decode().strip(), log)


def _serve(kind: str, seed: str, latency: str, path: str) -> None:
    model = world.Model(kind, int(seed))

    def script(body: dict[str, Any]) -> str:
        log.write(f"{time.time()} {world.role(body)}\n".encode())
        server.requests.clear()
        time.sleep(float(latency))
        return model(body)

    with open(path, "ab", buffering=0) as log, ScriptedServer(script) as server:
        print(server.url, flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    _serve(*sys.argv[1:])
