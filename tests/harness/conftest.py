import uuid
from contextlib import ExitStack

import pytest

from optimizer.testing import ScriptedServer


@pytest.fixture
def scripted(monkeypatch):
    """Serves `llm` the given replies in turn, or one function of the request. Returns the requests made."""
    with ExitStack() as stack:

        def serve(*replies):
            waiting = list(replies)
            script = replies[0] if callable(replies[0]) else lambda body: waiting.pop(0)
            server = stack.enter_context(ScriptedServer(script))
            # A process keeps one client for each model's name.
            for name, value in (server.env | {"OPTIMIZE_MODEL": f"openai/{uuid.uuid4()}"}).items():
                monkeypatch.setenv(name, value)
            return server.requests

        yield serve
