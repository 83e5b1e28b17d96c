import pytest

from optimizer import UsageError
from optimizer.engine.models.routing import Asked, Routing, providers, replacement


def serving(asked, *, model=None, provider=None, side=None, keep=()):
    asked = Asked(asked) if isinstance(asked, str) else asked
    return Routing(model, keep, print, provider=provider).serving(asked, side)


@pytest.mark.parametrize(
    ("asked", "flags", "served"),
    [
        ("gpt-4o-mini", {}, "local"),
        ("meta-llama/Llama-3", {}, "local"),
        ("default", {}, "local"),
        ("ollama/x", {}, "ollama/x"),
        ("gpt-4o", {"keep": ["gpt-4o"]}, "local"),
        ("ollama/x", {"model": "openai/a"}, "openai/a"),
        ("default", {"model": "openai/a"}, "openai/a"),
        ("ollama/x", {"model": "openai/a", "keep": ["ollama/x"]}, "ollama/x"),
        ("b", {"model": "groq/a", "keep": ["b", "c"]}, "groq/b"),
        ("b", {"model": "local", "keep": ["openai/b"]}, "openai/b"),
        ("gpt-4o", {"provider": "openai"}, "openai/gpt-4o"),
        ("openai/gpt-4o", {"provider": "openrouter"}, "openrouter/openai/gpt-4o"),
        (Asked("ollama/x", by_harness=True), {"provider": "openai"}, "ollama/x"),
        (Asked("claude", "anthropic"), {"provider": "openai,anthropic"}, "anthropic/claude"),
        ("big", {"provider": "openai", "model": "big=groq/a,other=groq/b"}, "groq/a"),
        ("small", {"provider": "openai", "model": "big=groq/a"}, "openai/small"),
        ("big", {"provider": "openai", "side": "openai/big=groq/a"}, "groq/a"),
        ("small", {"model": "openai/a", "side": "big=groq/a"}, "openai/a"),
        ("big", {"model": "big=openai/a", "side": "groq/b"}, "groq/b"),
        ("default", {"provider": "openai", "model": "default=groq/a"}, "groq/a"),
    ],
)
def test_who_serves_a_name(asked, flags, served):
    assert serving(asked, **flags) == served


@pytest.mark.parametrize(
    ("asked", "flags", "mend"),
    [
        ("small", {"model": "big=openai/a"}, "Add openai to --provider"),
        (Asked("claude", "anthropic"), {"provider": "openai"}, "Add anthropic to --provider"),
        ("default", {"provider": "openai"}, "--model default=PROVIDER/NAME"),
    ],
)
def test_a_name_that_nothing_serves_spends_nowhere(asked, flags, mend):
    with pytest.raises(UsageError, match=mend):
        serving(asked, **flags)


def test_a_provider_is_not_overruled_by_the_environment(monkeypatch):
    monkeypatch.setenv("OPTIMIZE_MODEL", "ollama/x")
    assert serving("gpt-4o", provider="openai") == "openai/gpt-4o"


def test_a_new_name_without_a_prefix_is_the_providers():
    assert str(replacement(" big = small, o3=groq/a,", "openai")) == "big=openai/small,o3=groq/a"


@pytest.mark.parametrize("text", ["a=", "=b", "a,b=c", "a,b", "a=b=c", "a=b,a=c"])
def test_a_bad_replacement_is_refused(text):
    with pytest.raises(UsageError, match=r"OLD=NEW|twice"):
        replacement(text)


def test_an_unknown_provider_is_refused_with_the_known_ones():
    with pytest.raises(UsageError, match=r'"opneai".*openai, openrouter'):
        providers("opneai")
