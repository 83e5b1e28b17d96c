import subprocess
import sys
import textwrap
from collections import Counter
from contextlib import ExitStack

import pytest

from optimizer.engine.journal.home import Home
from optimizer.engine.options import Options
from optimizer.engine.runs.agent import Answer, execute, result, resume
from optimizer.engine.runs.agent.logs import lines
from optimizer.testing import ScriptedServer

PRELUDE = """\
import asyncio, os, sys, time
from optimizer import Rejected, Task, approve, handle, interrupt, llm, optimize, parallel, reject, step, tool
def effect(name): open({effects!r}, "a", buffering=1).write(name + "\\n"); return name
"""


class Agent:
    """One program and its run. `effect(name)` in the program leaves a line that `effects` counts."""

    def __init__(self, folder):
        self.folder, self.home = folder, Home()
        self.program = folder / "program.py"
        self._effects = folder / "effects.txt"

    def write(self, source):
        self.program.write_text(PRELUDE.format(effects=str(self._effects)) + textwrap.dedent(source))
        return self

    def edit(self, old, new):
        text = self.program.read_text()
        assert old in text
        self.program.write_text(text.replace(old, new))

    def place(self, text):
        numbers = [n for n, line in enumerate(self.program.read_text().splitlines(), 1) if text in line]
        return f"program.py:{numbers[0]}"

    def run(self, options=None, **launch):
        return execute(self.program, home=self.home, options=Options(run_id="r", **options or {}), **launch)

    def resume(self, answers=None, **more):
        return resume("r", home=self.home, answers=answers, **more)

    def approve(self, value=None):
        return self.resume(Answer(True, value))

    def result(self):
        with self.home.open("r") as journal:
            return result(journal)

    def log(self, **how):
        with self.home.open("r") as journal:
            return "\n".join(lines(journal, **how))

    @property
    def effects(self):
        return Counter(self._effects.read_text().splitlines() if self._effects.exists() else ())

    def start(self, *arguments):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(
            [sys.executable, "-m", "optimizer", *arguments], cwd=self.folder, text=True, **pipes
        )

    def command(self, *arguments, input=""):
        process = self.start(*arguments)
        out, err = process.communicate(input)
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)


@pytest.fixture
def agent(tmp_path, monkeypatch, isolated):
    monkeypatch.setenv("OPTIMIZE_TRACKING", "off")
    return Agent(tmp_path)


@pytest.fixture
def model(monkeypatch):
    """Serves a script as the run's model, and returns the server."""
    with ExitStack() as stack:

        def serve(script, **options):
            server = stack.enter_context(ScriptedServer(script, **options))
            for name, value in server.env.items():
                monkeypatch.setenv(name, value)
            return server

        yield serve
