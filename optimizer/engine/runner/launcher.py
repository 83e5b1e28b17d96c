"""Start a program's processes, for rollouts and for `exec`. Each is forked from one warm process."""

import os
import re
import socket
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from optimizer.core.errors import Stopped
from optimizer.core.values import Credentials
from optimizer.engine.program.targets import Source
from optimizer.engine.runner import env_file, environment
from optimizer.engine.runner.caches import Caches
from optimizer.engine.runner.process import ProgramProcess
from optimizer.engine.runner.secrets import Secrets
from optimizer.engine.runner.stage import Stage
from optimizer.sandbox.forking.client import ForkServer
from optimizer.sandbox.forking.host import OwnHost
from optimizer.sandbox.network.dialer import Dialer
from optimizer.sandbox.network.hosts import Hosts
from optimizer.sandbox.policy import OURS, Policy, weaknesses
from optimizer.worker import disk
from optimizer.worker.faults import NO_CREDENTIALS
from optimizer.worker.loader import Layout
from optimizer.worker.messages import Call, Inspect, Setting

_LOOPBACK = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
_RUNS_TESTS = re.compile(
    r"(from optimizer[\w.]* import (\([^)]*|.*)|\boptimizer[\w.]*\.)"
    r"\b(pass_rate|run_tests|run_pytest|Suite)\b"
)


@dataclass(frozen=True)
class Shipped:
    """What a runner on another machine cannot find out from the files that it is sent."""

    root: str
    """The project's root where the run began."""
    from_file: env_file.FileVariables
    answer_columns: frozenset[str]
    answer_files: Sequence[str]


@dataclass(frozen=True)
class Place:
    """Where one process finds the program, and where it works."""

    layout: Layout
    dir: str
    """The task's folder."""
    cwd: str
    scratch: str
    """A folder of its own, which is removed after it."""
    texts: str
    """The mirror that holds the candidate's File targets. Empty where the originals serve."""


class Launcher:
    """Starts warming as soon as it is made. Any number of threads may use it at once.

    With a `console`, the descriptor that it prints to, the program runs as under plain `python`: with the
    user's rights, variables and terminal. `sandbox` then says only whether model-written code is confined.
    """

    def __init__(
        self,
        source: Source,
        *,
        sandbox: bool,
        secret: Sequence[Path] = (),
        shipped: Shipped | None = None,
        console: int | None = None,
        preload: bool = True,
    ) -> None:
        self._source, self._console, self._preload = source, console, preload
        self.confined = sandbox and console is None
        self.stage = Stage(source, sandbox or console is not None, shipped.root if shipped else None)
        self.stage.hide(secret)
        self.from_file = shipped.from_file if shipped else env_file.read(source)
        hides_settings = self.confined or source.access.project or source.access.env_file
        self._missing = env_file.missing(source, self.from_file) if hides_settings else {}
        self._emptied = env_file.emptied(source) if source.access.env_file else {}
        self.caches = Caches()
        self.declared = {**self.from_file, **environment.declared(source.access)}
        self.secrets = Secrets(self.declared, {} if self.confined else os.environ, source.files.values())
        self._text = b"\n".join(source.modules.values()).decode(errors="replace")
        self.runs_tests = bool(_RUNS_TESTS.search(self._text))
        self.host = OwnHost(source.python, sandbox=sandbox, secret=sorted(self.stage.secret))
        self._lock = threading.Lock()
        self._servers: list[ForkServer] = []
        """The last one serves. The folder of one that died may still be in use."""
        self._cancelled = False
        self._stop, self._stopper = os.pipe()
        self.server()
        if self.runs_tests and preload:
            self.host.start(load=["pytest"])

    @property
    def notices(self) -> list[str]:
        weaker = weaknesses(self.server().enforced()) if self.confined else []
        return [*weaker, *env_file.notices(self._source, self._missing)]

    def close(self) -> None:
        self.cancel()
        with self._lock:
            if self._servers:
                self.host.close()
                os.close(self._stop)
            while self._servers:
                self._servers.pop().close()

    def cancel(self) -> None:
        """End the processes under way. They, and all later ones, raise Stopped."""
        if not self._cancelled:
            self._cancelled = True
            os.close(self._stopper)

    def server(self) -> ForkServer:
        with self._lock, disk.writing():
            if self._cancelled:
                raise Stopped("The run was stopped.")
            if not (self._servers and self._servers[-1].alive()):
                self._servers.append(self._new_server())
                self.stage.hide([self._servers[-1].home])
            return self._servers[-1]

    @contextmanager
    def start(
        self,
        place: Place,
        order: object,
        credentials: Credentials,
        seed: int = 0,
        waiting: Callable[[], float] | None = None,
    ) -> Iterator[ProgramProcess]:
        """`waiting` tells the seconds spent so far on model calls."""
        server, layout, hosts = self.server(), place.layout, self._source.access.hosts
        server.enforced()
        home = f"{place.scratch}/tmp"
        os.mkdir(home)
        self.stage.furnish(home)
        self.caches.link_into(home)
        write = tuple(dict.fromkeys((place.dir, place.cwd, home)))
        read, browse = self.stage.rights() if self.confined else ((), ())
        own = filter(None, (layout.mirror, place.scratch, layout.program_text))
        policy = Policy((*own, *read, *self.caches.readable), write, _address(credentials), browse)
        dialer = Dialer(credentials, hosts) if self.confined else None
        toolchains = self.stage.toolchains()
        env = self._variables(server, home, order, credentials)
        setting = Setting(place.dir, place.cwd, home, env, list(toolchains), self.confined, seed)
        surroundings = self.stage.surroundings(place.texts, self._missing, self._emptied)
        places = {layout.copy: ".", layout.mirror: "", place.dir: ".", home: "$TMPDIR", place.scratch: "task"}
        with server.spawn("program", policy, self._stop, dialer) as child:
            process = ProgramProcess(
                child,
                entry=layout.entry,
                folder=place.scratch,
                places={path: name for path, name in places.items() if path},
                host=self.host,
                dialer=dialer,
                matches=self.stage.matches,
                scope=Policy(toolchains, write if self._console is None else ("/",)),
                waiting=waiting or (lambda: 0.0),
            )
            process.begin(layout, setting, surroundings, order)
            yield process

    def _variables(self, server: ForkServer, home: str, order: object, proxy: Credentials) -> dict[str, str]:
        models = NO_CREDENTIALS if isinstance(order, Inspect | Call) else proxy
        # Only a supervisor can tell the rollout's own services from this machine's. The proxy knows none.
        direct: tuple[str, ...] = _LOOPBACK if "gateway-address" in server.enforced() else ()
        if (hub := self.caches.hub) and not Hosts(self._source.access.hosts).allows(hub, 443):
            direct += (hub,)  # Its client takes a refused connection for being offline, but not a proxy's no.
        env = environment.variables(
            self._source, self.from_file, models, proxy if self.confined else None, direct
        )
        if self._console is None:
            env = self.caches.variables | env
            env["TMPDIR"] = home
            env.setdefault("HOME", home)
        if server.runtime:  # For the processes that the program starts.
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [*server.runtime, env.get("PYTHONPATH")]))
        return env

    def _new_server(self) -> ForkServer:
        return ForkServer(
            {"program": "optimizer.worker.job:job"},
            self._source.python,
            load=["program"],
            warm=[("optimizer.worker.libraries:warm", self._imports())] if self._preload else [],
            modules=sorted(self._source.imports),
            sandbox=self.confined,
            secret=sorted(self.stage.secret),
            env=environment.OFFLINE | self.caches.variables,
            console=self._console,
        )

    def _imports(self) -> list[str]:
        """The dotted names that the program seems to use. A wrong guess costs only time."""
        words = set(re.findall(r"\w+", self._text))
        names = set(re.findall(r"^\s*(?:import|from)\s+([\w.]+)", self._text, re.MULTILINE))
        names |= {".".join(pair) for pair in re.findall(r"from ([\w.]+) import (\w+)", self._text)}
        installed = {*sys.stdlib_module_names, *self._source.imports, *OURS} - self._source.local_names
        names = {name for name in names if name.partition(".")[0] in installed} | self._source.imports
        names |= {"asyncio"} if "async" in words else set()
        names |= {"mcp", "optimizer.tools.connections"} if {"tools", "mcp"} <= words else set()
        return sorted(names)


def _address(credentials: Credentials) -> tuple[str, int]:
    url = urlsplit(credentials.url)
    return socket.gethostbyname(url.hostname or ""), url.port or 80
