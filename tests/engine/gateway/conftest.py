from contextlib import ExitStack
from types import SimpleNamespace

import openai
import pytest

from optimizer.engine.gateway import Gateway
from optimizer.engine.models import Models
from optimizer.testing import ScriptedServer


@pytest.fixture
def rig(monkeypatch):
    """Builds a scripted server, a gateway in front of it, a session and an SDK client for that session."""
    with ExitStack() as stack:

        def build(script=lambda body: "Hi.", *, price=None, patience=600, latency=0, **options):
            server = stack.enter_context(ScriptedServer(script, latency=latency))
            monkeypatch.setenv("OPENAI_BASE_URL", server.url)
            monkeypatch.setenv("OPENAI_API_KEY", server.key)
            notices = []
            models = stack.enter_context(Models(price=price, patience=patience, notify=notices.append))
            gateway = stack.enter_context(Gateway(models, **{"model": "openai/scripted", **options}))
            session = stack.enter_context(gateway.session(0))
            client = stack.enter_context(
                openai.OpenAI(base_url=session.credentials.url, api_key=session.credentials.token)
            )

            def ask(prompt="Hello?", *, model="gpt-4o-mini", through=session, **more):
                chat = client.with_options(api_key=through.credentials.token).chat
                messages = [{"role": "user", "content": prompt}]
                return chat.completions.create(model=model, messages=messages, **more)

            return SimpleNamespace(
                server=server, gateway=gateway, session=session, client=client, ask=ask, notices=notices
            )

        yield build
