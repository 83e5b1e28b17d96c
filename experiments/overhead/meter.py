"""Runs a command and adds up the CPU of every process that it starts, orphans included. Linux only."""

import ctypes
import json
import os
import resource
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36


def metered(command: Sequence[str], folder: Path, env: Mapping[str, str] | None = None) -> dict[str, float]:
    """`seconds` until the last process ends, their `cpu`, and two peaks of memory.

    `megabytes` is the first process's, and `largest_megabytes` that of whichever process took the most.
    """
    done = subprocess.run(
        [sys.executable, "-I", __file__, *command], cwd=folder, env=env, capture_output=True
    )
    if done.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stderr.decode()[-3000:]}")
    return dict(json.loads(done.stdout))


def _run(command: Sequence[str]) -> None:
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    began, peaks = time.monotonic(), [0]
    process = subprocess.Popen(command, stdout=sys.stderr)

    def watch() -> None:
        with suppress(OSError, IndexError):
            while True:
                status = Path(f"/proc/{process.pid}/status").read_text()
                peaks[0] = int(status.split("VmHWM:")[1].split()[0])
                time.sleep(0.1)

    threading.Thread(target=watch, daemon=True).start()
    status = process.wait()
    with suppress(ChildProcessError):
        while True:
            os.wait()
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu, seconds = used.ru_utime + used.ru_stime, time.monotonic() - began
    memory = {"megabytes": peaks[0] / 1024, "largest_megabytes": used.ru_maxrss / 1024}
    print(json.dumps({"seconds": seconds, "cpu": cpu, **memory}))
    sys.exit(status)


if __name__ == "__main__":
    _run(sys.argv[1:])
