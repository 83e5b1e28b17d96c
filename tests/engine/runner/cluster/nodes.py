"""A two-node Ray cluster on loopback."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from tests.rig import free_port, until

LOOPBACK_ONLY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "disabled",
}
"""For the nodes and the driver. Ray reads these when it is imported."""

# As ray.cluster_utils starts a node, but in a process of its own and without Ray's API server, which asks
# cloud metadata addresses where it is even when the dashboard and usage statistics are off.
_RAY = """
import json, signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._private.services import wait_for_node

Node.start_api_server = lambda *arguments, **keywords: None
given = json.loads(sys.argv[1])
parameters = RayParams(
    node_ip_address="127.0.0.1", num_cpus=1, num_gpus=0, object_store_memory=80_000_000, no_monitor=True,
    include_dashboard=False, include_log_monitor=False, node_manager_port=0, min_worker_port=0,
    max_worker_port=0, dashboard_agent_listen_port=0, **given,
)
node = Node(parameters, head="gcs_address" not in given)
wait_for_node(node.gcs_address, node.plasma_store_socket_name, 120)
print("The node is up.")
signal.pause()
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

    def __init__(self, logs: Path, hidden: Path | None, **parameters: object) -> None:
        command = [sys.executable, "-u", "-c", _RAY, json.dumps(parameters)]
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
                    lambda: "The node is up." in Path(log.name).read_text() or self.process.poll() is not None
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
        head = Node(Path(logs), hidden, gcs_server_port=port)
        stack.callback(head.kill)
        other = Node(Path(logs), hidden, gcs_address=f"127.0.0.1:{port}")
        stack.callback(other.kill)
        yield f"127.0.0.1:{port}", head, other
