from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from optimizer.engine.gateway import Gateway
from optimizer.engine.models import Models
from tests.engine.models.providers.minds import treasure_hunt


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start(stack, monkeypatch):
    """Starts a stand-in, and puts its address and key where its preset looks for them."""

    def start(kind, mind=treasure_hunt):
        provider = stack.enter_context(closing(kind(mind)))
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        return provider

    return start


@pytest.fixture
def rollout(stack, monkeypatch):
    """Opens a gateway and a session, through which `llm` then goes."""

    def rollout(model, *, price=None, **options):
        notices = []
        models = stack.enter_context(Models(price=price, patience=20, notify=notices.append))
        gateway = stack.enter_context(Gateway(models, model=model, **options))
        session = stack.enter_context(gateway.session(0))
        monkeypatch.setenv("OPTIMIZE_GATEWAY_URL", gateway.url)
        monkeypatch.setenv("OPTIMIZE_GATEWAY_TOKEN", session.credentials.token)
        return SimpleNamespace(
            models=models,
            gateway=gateway,
            session=session,
            notices=notices,
            url=gateway.url,
            root=gateway.url.removesuffix("/v1"),
            token=session.credentials.token,
        )

    return rollout
