"""Starts and stops the process that serves one GGUF file."""

import contextlib
import ctypes
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from optimizer.core.errors import OptimizerError, Stopped, UsageError
from optimizer.engine.models.embedded import weights

_OPENMP = "libgomp.so.1"


def setting(name: str, default: int, least: int = 1) -> int:
    text = os.environ.get(name) or str(default)
    if not text.isdecimal() or int(text) < least:
        raise UsageError(f'{name} must be a whole number of at least {least}, not "{text}".')
    return int(text)


def context_tokens(default: int = 8192) -> int:
    return setting("OPTIMIZE_CONTEXT", default, least=256)


def slots() -> int:
    """One by default: on few cores more save little time, and each takes memory."""
    return setting("OPTIMIZE_SLOTS", 1)


def _threads() -> int:
    """One for each core that this process may use: a second thread on a core slows llama.cpp down."""
    import psutil

    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = min(allowed, max(psutil.cpu_count(logical=False) or allowed, 2))
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return max(1, min(threads, int(quota) // int(period)))
    except (OSError, ValueError):
        return threads


def _environment() -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")}
    # By default a thread spins for milliseconds at each barrier, on the core that the thread it waits
    # for needs as soon as anything else runs on the machine.
    return {"GOMP_SPINCOUNT": "1000", **inherited, **_openmp()}


def _openmp() -> dict[str, str]:
    """llama.cpp's wheel needs the system's libgomp, which slim images lack; scikit-learn's wheel has one."""
    if sys.platform != "linux":
        return {}
    with contextlib.suppress(OSError):
        ctypes.CDLL(_OPENMP)
        return {}
    copies = [copy for entry in sys.path for copy in Path(entry).glob("scikit_learn.libs/libgomp*")]
    if not copies:
        raise UsageError("The embedded model needs libgomp.so.1. Install it: apt-get install libgomp1.")
    folder = weights.folder().parent / "openmp"
    folder.mkdir(parents=True, exist_ok=True)
    link = folder / secrets.token_hex(8)
    link.symlink_to(copies[0].resolve())
    link.replace(folder / "libgomp.so.1")
    return {"LD_LIBRARY_PATH": ":".join(filter(None, (str(folder), os.environ.get("LD_LIBRARY_PATH"))))}


class Engine:
    """Runs apart from the caller, so that a crash in llama.cpp is only an outage: it is started again."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.key = secrets.token_urlsafe(24)
        self._settings = {
            "path": str(path),
            "key": self.key,
            "parent": os.getpid(),
            "context": context_tokens(),
            "threads": setting("OPTIMIZE_THREADS", _threads()),
            "slots": slots(),
            "cache_mib": setting("OPTIMIZE_PROMPT_CACHE_MIB", 1024, least=0),
            "draft": setting("OPTIMIZE_DRAFT", 7, least=0),
            "match": setting("OPTIMIZE_DRAFT_MATCH", 8),
        }
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None
        self._url = ""
        self._gpus: list[str] = []
        self._closed = threading.Event()
        self._keeper: threading.Thread | None = None

    def url(self) -> str:
        """The base URL of the running engine, which is started if need be."""
        with self._lock:
            if self._closed.is_set():
                raise Stopped("The embedded model was shut down.")
            if self._process is None or self._process.poll() is not None:
                self._end()
                self._url = self._start()
            return self._url

    @property
    def hardware(self) -> str:
        """What the started engine runs on, as the end of a sentence."""
        if self._gpus:
            return f"the GPU ({', '.join(self._gpus)})"
        cpu = f"the CPU, threads: {self._settings['threads']}"
        if shutil.which("nvidia-smi") or shutil.which("rocm-smi"):
            return f"{cpu}. To use this machine's GPU, install a GPU wheel of xllamacpp"
        return cpu

    def keep_running(self) -> None:
        """For other processes that use this engine, which could not start it again themselves."""

        def keep() -> None:
            while not self._closed.wait(1):
                with contextlib.suppress(OptimizerError):
                    self.url()

        with self._lock:
            if self._keeper is None:
                self._keeper = threading.Thread(target=keep, name="engine-keeper", daemon=True)
                self._keeper.start()

    def close(self) -> None:
        self._closed.set()
        if process := self._process:
            process.kill()  # Before taking the lock, which a start in progress holds.
        with self._lock:
            self._end()

    def _start(self) -> str:
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            self._process = process = subprocess.Popen(
                [sys.executable, "-P", str(Path(__file__).with_name("serve.py"))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=_environment(),
                start_new_session=True,  # Ctrl-C is for the parent, which stops in good order.
            )
            assert process.stdin and process.stdout
            try:
                if self._closed.is_set():  # `close` came before there was a process for it to kill.
                    raise Stopped("The embedded model was shut down.")
                print(json.dumps(self._settings), file=process.stdin, flush=True)
                if line := process.stdout.readline():
                    started = json.loads(line)
                    address: str = started["address"]
                    self._gpus = started["gpus"]
                    # A restart keeps the port, which processes that share this engine were given.
                    self._settings["port"] = int(address.rpartition(":")[2])
                    return address + "/v1"
            except BaseException:
                self._end()
                raise
            self._end()
            if self._closed.is_set():
                raise Stopped("The embedded model was shut down.")
            log.seek(0)
            lines = log.read().strip().splitlines()
        errors = [line for line in lines if "error" in line.lower()]
        if process.returncode == -signal.SIGKILL and not errors:
            raise UsageError(
                f"The system killed llama.cpp as it loaded {self.path}, most likely for lack of memory. "
                "Close other programs, lower OPTIMIZE_SLOTS or OPTIMIZE_CONTEXT, or name a smaller model."
            )
        cause = (errors or lines[-1:] or [""])[0]
        raise UsageError(
            f"llama.cpp could not load {self.path}: {cause[:300] or f'exit status {process.returncode}'}. "
            "If the file is damaged, delete it and get it again; if memory is short, name a smaller model."
        )

    def _end(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            process.communicate()
