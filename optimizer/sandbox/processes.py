"""Find, measure and end a tree of processes."""

import os
import signal
import sys
import time
from contextlib import suppress

LISTED = os.path.exists(f"/proc/self/task/{os.getpid()}/children")
"""Whether the system lists a process's children. If not, psutil finds them."""


def threads(pid: int) -> list[int]:
    try:
        return [int(each) for each in os.listdir(f"/proc/{pid}/task")]
    except OSError:
        return []


def children(pid: int) -> list[int]:
    if not LISTED:
        import psutil

        with suppress(psutil.Error):
            return [each.pid for each in psutil.Process(pid).children()]
        return []
    found: list[int] = []
    for thread in threads(pid):
        with suppress(OSError), open(f"/proc/{pid}/task/{thread}/children", "rb", buffering=0) as file:
            found += map(int, file.read().split())
    return found


def tree(pid: int) -> list[int]:
    """`pid` and all below it. A sandbox's first process adopts its orphans, so none is missed."""
    found = [pid]
    for each in found:
        found += children(each)
    return found


def status(pid: int) -> dict[str, str]:
    with suppress(OSError), open(f"/proc/{pid}/status", errors="replace") as file:
        return {name: value.strip() for name, _, value in (line.partition(":") for line in file)}
    return {}


def memory(pid: int) -> int:
    """Bytes that a tree holds, with pages that a fork shares counted once."""
    total = 0
    for each in tree(pid):
        with suppress(OSError), open(f"/proc/{each}/smaps_rollup") as file:
            total += sum(int(line.split()[1]) for line in file if line.startswith(("Pss_Anon", "Pss_Shmem")))
    return total << 10


def kill(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, signal.SIGKILL)


def kill_below(pid: int) -> None:
    """End everything that `pid` started, and wait until it is dead."""
    deadline = time.monotonic() + 5
    while time.monotonic() < deadline:
        below = tree(pid)[1:]
        for each in below:
            kill(each)
        if sys.platform != "linux" or all(status(each).get("State", "Z")[0] == "Z" for each in below):
            return
        time.sleep(0.002)


def reap_strays(keep: set[int]) -> None:
    """End and collect every child of this process but `keep`, and then the orphans that they leave."""
    while strays := set(children(os.getpid())) - keep:
        for each in strays:
            for member in tree(each):
                kill(member)
        for each in strays:
            with suppress(ChildProcessError):
                os.waitpid(each, 0)
