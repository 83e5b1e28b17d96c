"""A program in its surroundings, in a rollout and under `exec` alike."""

import os
import socket
import sys
from contextlib import suppress
from dataclasses import replace
from typing import Any

from optimizer.sandbox.commands import move_in
from optimizer.sandbox.forking import host
from optimizer.sandbox.forking.client import Spawner
from optimizer.sandbox.python import Python
from optimizer.worker import watch
from optimizer.worker.advice import Advisor
from optimizer.worker.data import jsonable
from optimizer.worker.loader import Layout
from optimizer.worker.messages import (
    Borrow,
    Channel,
    Glob,
    Missed,
    Recall,
    Remember,
    Setting,
    Surroundings,
    Value,
)


class Program:
    def __init__(self, engine: Channel, layout: Layout, setting: Setting, surroundings: Surroundings) -> None:
        self.engine, self.layout, self.setting, self.surroundings = engine, layout, setting, surroundings
        self.watch = watch.Watch(layout, setting, surroundings.home)
        writable = (setting.dir, setting.cwd, setting.home)
        self.advisor = Advisor(layout, surroundings, self.watch, writable, setting.sandbox)
        self._pid = os.getpid()

    def move_in(self) -> None:
        setting = self.setting
        host.use(_EngineHost(self.engine, setting.toolchains))
        if not setting.sandbox:
            os.environ.clear()
        os.environ.update(setting.env)
        move_in(setting.cwd)
        if not (setting.sandbox or self.layout.program_text):
            # Or python-dotenv would take this for a notebook, and look for no .env beside the program.
            sys.modules["__main__"].__file__ = self.layout.program
        watch.redirect(self.surroundings.redirects)
        self.watch.begin()

    def report(self, message: object) -> None:
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        if os.getpid() != self._pid:  # The program forked, and let its child return.
            os._exit(0)
        self.engine.send(message)

    def misses(self) -> list[Missed]:
        for pattern, users in list(self.watch.patterns.items()) if os.getpid() == self._pid else ():
            self.watch.note_matches(pattern, self.engine.ask(Glob(users), Value).value)
        return [replace(miss, text=jsonable(miss.text)) for miss in self.advisor.misses()]


class _EngineHost:
    """The engine lends the sandboxes in which model-written code runs, and remembers across rollouts."""

    def __init__(self, engine: Channel, toolchains: list[str]) -> None:
        self.python = Python.running()
        self.toolchains = tuple(toolchains)
        self._engine = engine
        self._spawner: Spawner | None = None

    def spawner(self) -> Spawner:
        with self._engine.lock:
            if self._spawner is None:
                self._engine.send(Borrow())
                _, (descriptor,), _, _ = socket.recv_fds(self._engine.line, 1, 1)
                os.set_inheritable(descriptor, False)
                self._spawner = Spawner(socket.socket(fileno=descriptor))
            return self._spawner

    def recall(self, key: str) -> Any:
        return self._engine.ask(Recall(key), Value).value

    def remember(self, key: str, value: Any) -> None:
        self._engine.send(Remember(key, value))
