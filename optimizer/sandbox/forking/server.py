"""The fork server: a warm process with one thread, which forks sandboxes and supervises them.

It is started with a clean environment and never sees a key or a task: a child gets those from its caller,
over a channel of its own. A request is one byte on a control socket, with sockets attached. The first is the
leash, which carries the order in and the exit status out; when it closes, the child and all that it started
are killed. So nothing outlives a caller, however the caller ends.
"""

import gc
import json
import os
import resource
import select
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any, NoReturn

from optimizer.core.errors import UsageError
from optimizer.sandbox import folders, policy, processes
from optimizer.sandbox.finder import Finder
from optimizer.sandbox.forking import wire
from optimizer.sandbox.jail import LINUX, Jail, lead_own_tree
from optimizer.sandbox.linux.supervisor import Supervisor, adopt_orphans
from optimizer.sandbox.policy import Policy

_TICK = 1.0
_PER_SCOPE = 64
_OPEN_FILES = 10240


class _Tree:
    """One child and whatever it starts."""

    def __init__(self, pid: int, leash: socket.socket, layers: tuple[Policy, ...]) -> None:
        self.pid, self.leash, self.layers = pid, leash, layers
        self.started = time.monotonic()
        self.held: list[int] = []
        self.reason: str | None = None
        self.dialer: socket.socket | None = None


def _function(name: str) -> Any:
    module, _, function = name.partition(":")
    return getattr(import_module(module), function)


def _say_missing(package: str | None, channel: socket.socket) -> None:
    wire.send(channel, {"missing": package})


def _policy(fields: list[Any]) -> Policy:
    read, write, gateway, browse, loopback, local_ports = fields
    return Policy(
        read=tuple(map(str, read)),
        write=tuple(map(str, write)),
        gateway=(str(gateway[0]), int(gateway[1])) if gateway else None,
        browse=tuple(map(str, browse)),
        loopback=bool(loopback),
        local_ports=tuple(map(int, local_ports)),
    )


class Server:
    def __init__(
        self, control: socket.socket, jail: Jail | None, jobs: dict[str, str], attached: bool
    ) -> None:
        """An `attached` child keeps the user's terminal, and what it leaves running when it ends lives on."""
        self._attached = attached
        self._control, self._jail, self._jobs = control, jail, jobs
        self._loaded: dict[str, Callable[[socket.socket], None]] = {}
        self._poll = select.poll()
        self._handlers: dict[int, Callable[[int], None]] = {}
        self._trees: dict[int, _Tree] = {}
        self._open = True

    def load(self, job: str) -> Callable[[socket.socket], None]:
        """A job's module warms itself when it is imported."""
        if job not in self._loaded:
            try:
                self._loaded[job] = _function(self._jobs[job])
            except ModuleNotFoundError as error:
                self._loaded[job] = partial(_say_missing, error.name)
            gc.freeze()  # So that a child's collector does not touch, and thereby copy, every page.
        return self._loaded[job]

    def serve(self) -> None:
        wake, waker = os.pipe()
        os.set_blocking(waker, False)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._watch(wake, partial(self._reap, wake))
        self._watch(self._control.fileno(), partial(self._request, self._control, ()))
        measured = time.monotonic()
        while self._open:
            ready = self._poll.poll(_TICK * 1000 if self._trees else None)
            for fd, events, handler in [(fd, events, self._handlers[fd]) for fd, events in ready]:
                if self._handlers.get(fd) is handler:
                    handler(events)
            if time.monotonic() > measured + _TICK:
                measured = time.monotonic()
                self._measure()

    def _watch(self, fd: int, handler: Callable[[int], None]) -> None:
        self._handlers[fd] = handler
        self._poll.register(fd, select.POLLIN)

    def _forget(self, fd: int) -> None:
        if self._handlers.pop(fd, None):
            self._poll.unregister(fd)

    def _request(self, control: socket.socket, scope: tuple[Policy, ...], events: int) -> None:
        """Whoever holds a scoped control socket can give a child no more than that scope allows."""
        try:
            kind, fds, _, _ = socket.recv_fds(control, 1, 4)
        except OSError:
            kind, fds = b"", []
        if not kind:
            self._forget(control.fileno())
            control.close()
            self._open = self._open and control is not self._control
            return
        # The sender may be a sandbox, so no mistake of its own may stop or stall the server.
        with suppress(OSError, ValueError, TypeError, LookupError):
            leash = socket.socket(fileno=os.dup(fds[0]))
            length = leash.recv(4, socket.MSG_DONTWAIT)
            body = leash.recv(min(int.from_bytes(length, "big"), 1 << 20), socket.MSG_DONTWAIT)
            order = wire.take(bytearray(length + body)) or {}
            layers = (*scope, _policy(order["policy"]))
            if kind == b"s" and not scope:
                self._watch(leash.fileno(), partial(self._request, leash, layers))
            elif not scope or self._running_in(scope[0]) < _PER_SCOPE:
                tree = self._fork(self.load(order["job"]), layers, leash, fds[1], fds[2])
                if fds[3:] and not scope:  # A dialer is given the listener, so it must not be a sandbox.
                    tree.dialer = socket.socket(fileno=fds.pop())
        for fd in fds:
            os.close(fd)

    def _running_in(self, scope: Policy) -> int:
        return sum(tree.layers[0] is scope for tree in self._trees.values())

    def _fork(
        self,
        job: Callable[[socket.socket], None],
        layers: tuple[Policy, ...],
        leash: socket.socket,
        channel: int,
        output: int,
    ) -> _Tree:
        here, there = socket.socketpair()
        if (pid := os.fork()) == 0:
            self._be_child(job, layers, channel, output, there)
        there.close()
        tree = self._trees[pid] = _Tree(pid, leash, layers)
        self._watch(leash.fileno(), partial(self._obey_leash, tree))
        self._watch(here.fileno(), partial(self._attach_supervisor, tree, here))
        return tree

    def _be_child(
        self,
        job: Callable[[socket.socket], None],
        layers: tuple[Policy, ...],
        channel: int,
        output: int,
        parent: socket.socket,
    ) -> NoReturn:
        status = 70
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            if not self._attached:
                os.dup2(output, 1)
                os.dup2(output, 2)
                lead_own_tree()
            socket.send_fds(parent, [b"y"], self._jail.enter(layers) if self._jail else [])
            os.dup2(channel, 3, inheritable=False)
            os.closerange(4, _OPEN_FILES)
            gc.enable()
            job(socket.socket(fileno=3))
            status = 0
        except BaseException:
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(status)

    def _attach_supervisor(self, tree: _Tree, line: socket.socket, events: int) -> None:
        self._forget(line.fileno())
        with line:
            confined, fds, _, _ = socket.recv_fds(line, 1, 2)
        if not confined:
            tree.reason = tree.reason or "unconfined"
        if self._jail and fds and self._trees.get(tree.pid) is tree:
            own_network = self._jail.has_own_network(tree.layers)
            supervisor = Supervisor(
                fds[0], tree.pid, tree.layers, own_network=own_network, dialer=tree.dialer
            )
            self._watch(fds[0], partial(self._supervise, supervisor))
            tree.held = fds
        else:
            for fd in fds:
                os.close(fd)

    def _supervise(self, supervisor: Supervisor, events: int) -> None:
        if events & select.POLLIN:
            supervisor.answer()
        else:
            self._forget(supervisor.listener)

    def _obey_leash(self, tree: _Tree, events: int) -> None:
        """A byte on the leash nudges the child or ends its children; the leash's closing ends them all."""
        with suppress(OSError):
            if (request := tree.leash.recv(1, socket.MSG_DONTWAIT)) == b"n":
                os.kill(tree.pid, signal.SIGUSR2)
                return
            if request:
                processes.kill_below(tree.pid)
                tree.leash.send(wire.encode({"swept": True}), socket.MSG_DONTWAIT)
                return
        self._forget(tree.leash.fileno())
        tree.reason = tree.reason or "asked"
        for pid in processes.tree(tree.pid) if self._attached else [tree.pid]:
            processes.kill(pid)

    def _measure(self) -> None:
        for tree in self._trees.values():
            aged = time.monotonic() > tree.started + _TICK
            if self._jail and aged and processes.memory(tree.pid) > 2 * policy.MEMORY:
                tree.reason = "memory"
                processes.kill(tree.pid)

    def _reap(self, wake: int, events: int) -> None:
        os.read(wake, 4096)
        ended = []
        with suppress(ChildProcessError):
            while (found := os.waitpid(-1, os.WNOHANG))[0]:
                if tree := self._trees.pop(found[0], None):
                    ended.append((tree, os.waitstatus_to_exitcode(found[1])))
        for tree, _ in ended:
            for fd in tree.held:  # With its supervisor gone, nothing in the tree can fork.
                self._forget(fd)
                os.close(fd)
            if tree.dialer:
                tree.dialer.close()
            with suppress(OSError):
                if not LINUX:
                    os.killpg(tree.pid, signal.SIGKILL)
        if ended:
            processes.reap_strays(set(self._trees))
        for tree, status in ended:
            self._forget(tree.leash.fileno())
            with tree.leash, suppress(OSError):
                tree.leash.send(wire.encode({"status": status, "reason": tree.reason}), socket.MSG_DONTWAIT)


def main(home: str, fd: int) -> None:
    gc.disable()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    control = socket.socket(fileno=os.dup2(fd, 3))
    os.closerange(4, fd + 1)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most if 0 <= most < _OPEN_FILES else _OPEN_FILES, most))
    with open(f"{home}/settings.json") as file:
        settings = json.load(file)
    try:
        places = policy.packages([*policy.OURS, *settings["modules"]])
        readable = policy.base([*places.values(), *settings["shown"]], settings["secret"])
        try:
            jail = Jail(readable) if settings["sandbox"] else None
        except UsageError as error:
            wire.send(control, {"error": str(error)})
            return
        wire.send(control, {"enforced": jail.enforced if jail else ()})
        if settings["attached"]:
            signal.signal(
                signal.SIGINT, lambda *_: None
            )  # Ctrl-C reaches the caller too, which ends the child.
        elif LINUX:
            adopt_orphans()
        server = Server(control, jail, settings["jobs"], settings["attached"])
        for function, *arguments in settings["warm"]:
            _function(function)(*arguments)
        for job in settings["load"]:
            server.load(job)
        later = policy.packages({name for name in sys.modules if "." not in name} - sys.stdlib_module_names)
        if jail:
            for name in later.keys() - places:
                jail.allow(list(policy.carve(later[name], settings["secret"])))
        sys.meta_path.append(Finder(places | later))
        server.serve()
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        processes.reap_strays(set())
        folders.remove(home)
        os._exit(0)
