"""Older and stricter kernels are played by using only their features on this one."""

import socket
import subprocess
import sys

import pytest

from optimizer import Task, UsageError
from optimizer.sandbox.forking import client

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Landlock and seccomp")

KERNEL = """
from optimizer.sandbox import jail
actual, can_filter = jail.landlock.abi(), jail._can_filter
jail.landlock.abi = lambda: min({abi}, actual)
jail._can_filter = lambda supervised: ({supervised} or not supervised) and can_filter(supervised)
"""
PROBE = """
import os, socket
from urllib.parse import urlsplit
from optimizer import Access
from optimizer.sandbox import run_command

access = Access(folders=["shown"])

def works(attempt):
    try:
        attempt()
    except OSError:
        return False
    return True

def main(task):
    root, other = task.input
    port, shown = urlsplit(os.environ["OPENAI_BASE_URL"]).port, f"{root}/shown"
    attempts = {
        "gateway": lambda: socket.create_connection(("127.0.0.1", port)),
        "read shown": lambda: open(shown).read(),
        "write": lambda: open("a", "w").write("a"),
        "command": lambda: open("b") if run_command("echo > b", ".").status == 0 else open("none"),
        "other address": lambda: socket.create_connection(("127.0.0.2", port)),
        "read": lambda: open(f"{root}/kept").read(),
        "truncate": lambda: os.truncate(shown, 0),
        "open truncating": lambda: os.open(shown, os.O_RDONLY | os.O_TRUNC),
        "signal": lambda: os.kill(other, 0),
        "command outside": lambda: open("none") if run_command("cat kept", root).status else None,
    }
    works(lambda: os.fchmod(os.open(shown, os.O_RDONLY), 0o777))
    return [name for name, attempt in attempts.items() if works(attempt)]

def metric(task, rollout):
    return 1
"""


@pytest.fixture
def probe(bench_for, monkeypatch):
    def probe(abi, supervised=True):
        monkeypatch.setattr(client, "_START", KERNEL.format(abi=abi, supervised=supervised) + client._START)
        with bench_for(PROBE, {"shown": "shown", "kept": "kept"}) as rig, rig.gateway.session(0) as session:
            port = int(session.credentials.url.rpartition(":")[2].partition("/")[0])
            enforced = rig.runner.enforced
            assert any("weaker" in notice for notice in rig.runner.notices) != supervised
            with socket.create_server(("127.0.0.2", port)), subprocess.Popen(["sleep", "300"]) as other:
                try:
                    allowed = rig.run(Task([str(rig.root), other.pid])).output
                finally:
                    other.kill()
            assert (rig.root / "shown").stat().st_mode & 0o111 == 0
            return enforced, allowed

    return probe


@pytest.mark.parametrize("abi", [1, 3, 4, 99])
def test_every_landlock_version_gives_the_same_walls(probe, abi):
    enforced, allowed = probe(abi)
    assert allowed == ["gateway", "read shown", "write", "command"] and "gateway-address" in enforced


def test_without_a_supervisor_the_record_says_that_only_the_port_is_checked(probe):
    try:
        enforced, allowed = probe(99, supervised=False)
    except UsageError:
        pytest.skip("This kernel's Landlock cannot filter ports.")
    assert allowed == ["gateway", "read shown", "write", "command", "other address"]
    assert "gateway-port" in enforced and "gateway-address" not in enforced and "processes" not in enforced


@pytest.mark.parametrize(("abi", "supervised"), [(0, True), (3, False)])
def test_where_no_sandbox_can_start_it_refuses_and_names_the_mend(probe, abi, supervised):
    with pytest.raises(UsageError, match=r"No sandbox can start.*--no-sandbox"):
        probe(abi, supervised)
