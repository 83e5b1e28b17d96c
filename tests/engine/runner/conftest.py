import time
from contextlib import ExitStack, contextmanager

import pytest

from optimizer import Task
from optimizer.engine.gateway import Gateway
from optimizer.engine.models import Models
from optimizer.engine.program.targets import read_program
from optimizer.engine.runner import Runner
from optimizer.testing import Reply, ScriptedServer


class Rig:
    """A program under a real runner and gateway. Only the model is scripted: it echoes the last message."""

    def __init__(self, runner, gateway, source):
        self.runner, self.gateway, self.source, self.root = runner, gateway, source, source.root

    def output(self, code, values=None, **fields):
        """For a program that evaluates its input."""
        outcome = self.run(Task(code, **fields), patch=self.source.patch(values or {}))
        assert outcome.fault is None, outcome.feedback
        return outcome.output

    def run(self, task=None, *, patch=None, seed=1):
        with self.gateway.session(seed) as session:
            return self.runner.run(
                patch or {},
                task or Task(),
                session.credentials,
                seed=seed,
                goal="Win.",
                waiting=session.waiting,
            )


def echo(body):
    text = body["messages"][-1]["content"]
    if text == "slow":
        time.sleep(4)
    if text.startswith("refuse"):
        return Reply(f"The request req_{hash(text) % 10**9:09} broke a rule.", status=400)
    if text == "ramble":
        return Reply("{", finish_reason="length")
    return text


@pytest.fixture(scope="session")
def scripted():
    with ScriptedServer(echo) as server:
        yield server


@pytest.fixture(autouse=True)
def endpoint(isolated, scripted, monkeypatch):
    for name, value in scripted.env.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="session")
def bench_for(tmp_path_factory):
    @contextmanager
    def bench_for(program, files=None, *, entry="program.py", secret=(), **options):
        root = tmp_path_factory.mktemp("project")
        for name, text in {entry: program, **(files or {})}.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        source = read_program(root / entry)
        with ExitStack() as stack:
            models = stack.enter_context(Models())
            gateway = stack.enter_context(Gateway(models, model="openai/scripted", hosts=source.access.hosts))
            runner = stack.enter_context(Runner(source, secret=[root / each for each in secret], **options))
            yield Rig(runner, gateway, source)

    return bench_for
