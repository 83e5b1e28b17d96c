"""A two-node Ray cluster on loopback, and what a rollout on it costs beside one on this machine.

python -m experiments.service_cluster [--rollouts 400] [--workers 8]
"""

import argparse
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from experiments.service_rig import PROGRAM, free_port, script, until
from optimizer.core.values import Task
from optimizer.gateway import Gateway
from optimizer.models import Models
from optimizer.rollouts import Runner
from optimizer.targets import read_program
from optimizer.testing import ScriptedServer

LOOPBACK_ONLY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "disabled",
}
"""For the nodes and the driver. Ray reads these when it is imported."""

# Even with the dashboard and usage statistics off, Ray's API server asks cloud metadata addresses where it is.
_RAY = """
from ray._private.node import Node
from ray.scripts.scripts import main
Node.start_api_server = lambda *arguments, **keywords: None
main()
"""
_UNSHARE = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]


def can_hide_folders() -> bool:
    with suppress(OSError), tempfile.TemporaryDirectory() as folder:
        return not subprocess.run(
            [*_UNSHARE, "mount", "-t", "tmpfs", "x", folder], capture_output=True
        ).returncode
    return False


class Node:
    """With `hidden`, the node has an empty disk of its own there, which is also its temporary folder."""

    def __init__(self, logs: Path, hidden: Path | None, *flags: str) -> None:
        command = [sys.executable, "-u", "-c", _RAY, "start", "--block", "--disable-usage-stats", *flags]
        command += shlex.split(
            "--node-ip-address 127.0.0.1 --num-cpus 1 --num-gpus 0 --object-store-memory 80000000 "
            "--min-worker-port 0 --max-worker-port 0 --dashboard-agent-listen-port 0"
        )
        if hidden:
            mount = 'mount -t tmpfs x "$0" && TMPDIR="$0" exec "$@"'
            command = [*_UNSHARE, "sh", "-c", mount, str(hidden), *command]
        env = {
            name: value for name, value in os.environ.items() if not name.startswith(("OPENAI_", "OPTIMIZE_"))
        }
        env |= LOOPBACK_ONLY | {"RAY_TMPDIR": str(logs)}
        with tempfile.NamedTemporaryFile(dir=logs) as log:
            self.process = subprocess.Popen(command, env=env, cwd=logs, stdout=log, stderr=log)
            try:
                until(
                    lambda: "block forever" in Path(log.name).read_text() or self.process.poll() is not None
                )
                if self.process.poll() is not None:
                    raise RuntimeError(Path(log.name).read_text())
            except BaseException:
                self.kill()
                raise

    def kill(self) -> None:
        """As a power cut would: everything is frozen first, so that nothing sees anything else die."""
        if self.process.poll() is None:
            top = psutil.Process(self.process.pid)
            everything = [top, *top.children(recursive=True)]
            for number in (signal.SIGSTOP, signal.SIGKILL):
                for each in everything:
                    with suppress(psutil.NoSuchProcess):
                        each.send_signal(number)
        self.process.wait()


@contextmanager
def cluster(hidden: Path | None = None) -> Iterator[tuple[str, Node, Node]]:
    """Yields the address, the head and the other node."""
    port = free_port()
    with tempfile.TemporaryDirectory(dir="/tmp") as logs, ExitStack() as stack:
        head = Node(
            Path(logs), hidden, "--head", "--no-monitor", "--include-dashboard=false", f"--port={port}"
        )
        stack.callback(head.kill)
        other = Node(Path(logs), hidden, f"--address=127.0.0.1:{port}")
        stack.callback(other.kill)
        yield f"127.0.0.1:{port}", head, other


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rollouts", type=int, default=400)
    parser.add_argument("--workers", type=int, default=8)
    arguments = parser.parse_args()
    os.environ.update(LOOPBACK_ONLY)
    from optimizer.cluster import RayRunner

    def measure(runner: Runner | RayRunner) -> dict[str, float]:
        def rollout(seed: int) -> float:
            with gateway.session(seed) as session:
                return runner.run(
                    {}, Task("A", "A"), session.door, seed=seed, goal="", waiting=session.waiting
                ).score

        with runner, ThreadPoolExecutor(arguments.workers) as pool:
            if not runner.enforced or not all(pool.map(rollout, range(16))):
                raise RuntimeError("The rollouts are not sandboxed, or they fail.")
            began, cpu = time.perf_counter(), time.process_time()
            count = sum(pool.map(rollout, range(arguments.rollouts)))
            seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
        return {"rollouts_per_s": round(count / seconds, 1), "driver_cpu_ms": round(1000 * cpu / count, 1)}

    with ExitStack() as stack:
        program = Path(stack.enter_context(tempfile.TemporaryDirectory()), "shout.py")
        program.write_text(PROGRAM)
        source, address = read_program(program), stack.enter_context(cluster())[0]
        os.environ.update(stack.enter_context(ScriptedServer(script)).env)
        gateway = stack.enter_context(Gateway(stack.enter_context(Models()), model="openai/scripted"))
        print(
            json.dumps(
                {"one machine": measure(Runner(source)), "ray": measure(RayRunner(source, address=address))}
            )
        )


if __name__ == "__main__":
    main()
