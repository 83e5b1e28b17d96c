"""The variables that a program starts with, in a rollout and under `exec` alike."""

import os
from collections.abc import Sequence
from urllib.parse import quote, urlsplit

from optimizer.core.values import Access, Credentials
from optimizer.engine.program.targets import Source
from optimizer.engine.runner.env_file import FileVariables, provider_variable
from optimizer.sandbox import policy
from optimizer.sandbox.network import certificates

OFFLINE = {
    "HF_HUB_DISABLE_TELEMETRY": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "OPENAI_AGENTS_DISABLE_TRACING": "true",
}
"""Libraries read these when they are imported, and would otherwise go to the network."""
_DEFAULTS = {"OPENAI_API_VERSION": "2024-10-21"}
"""Azure's client does not start without one."""
_OTHER_SDKS = (
    ({"ANTHROPIC_BASE_URL": "", "ANTHROPIC_API_BASE": ""}, ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")),
    ({"GOOGLE_GEMINI_BASE_URL": "", "GEMINI_API_BASE": "/v1beta"}, ("GEMINI_API_KEY", "GOOGLE_API_KEY")),
    ({"AZURE_OPENAI_ENDPOINT": "", "AZURE_API_BASE": ""}, ("AZURE_OPENAI_API_KEY", "AZURE_API_KEY")),
)
"""The variables in which each looks for its address, with their paths on the gateway, and for its key.

Those that end in API_BASE are LiteLLM's.
"""
_COMPATIBLE = ("deepseek", "groq", "mistral", "openrouter")
"""Their clients speak OpenAI's format, and get a path that says whose they are."""


def declared(access: Access) -> dict[str, str]:
    """The values, on this machine, of the variables that the program declares."""
    return {name: os.environ[name] for name in access.env if name in os.environ}


def variables(
    source: Source,
    from_file: FileVariables,
    models: Credentials,
    proxy: Credentials | None,
    direct: Sequence[str],
) -> dict[str, str]:
    """Every model call goes through the gateway, an SDK's too. There is no `proxy` outside a sandbox.

    HTTP clients ask for the `direct` hosts without it.
    """
    access = source.access
    own = declared(access)
    gateway = _gateway(models, own) | (_compatible(source, from_file, models) if proxy else {})
    given = _settings(from_file, gateway, models.token) | own
    if proxy:
        trust = certificates.variables() if access.hosts else {}
        routes = _proxy(proxy, [urlsplit(models.url).netloc, *direct])
        return OFFLINE | _DEFAULTS | trust | given | gateway | routes
    inherited = dict(os.environ)
    inherited.pop("OPTIMIZE_WORKING_COPY", None)
    if "ANTHROPIC_API_KEY" in gateway:
        inherited.pop("ANTHROPIC_AUTH_TOKEN", None)
    if source.python.runtime:
        inherited["PATH"] = policy.environment("", source.python.executable)["PATH"]
    inherited["PYTHONHASHSEED"] = "0"  # A resume must walk a set in the same order.
    return _DEFAULTS | inherited | OFFLINE | given | gateway


def _settings(from_file: FileVariables, gateway: dict[str, str], token: str) -> dict[str, str]:
    """An application may keep a provider's key or address under a name of its own, and insist on it."""
    return {
        name: token if value is None else gateway.get(provider_variable(name) or "", value)
        for name, value in from_file.items()
    }


def _gateway(credentials: Credentials, own: dict[str, str]) -> dict[str, str]:
    url, token = credentials.url, credentials.token
    found = dict.fromkeys(("OPTIMIZE_GATEWAY_URL", "OPENAI_BASE_URL", "OPENAI_API_BASE"), url)
    found |= dict.fromkeys(("OPTIMIZE_GATEWAY_TOKEN", "OPENAI_API_KEY"), token)
    for addresses, keys in _OTHER_SDKS:
        if own.keys().isdisjoint(keys):  # A program that declares the key reaches its provider by itself.
            found |= {name: url.removesuffix("/v1") + path for name, path in addresses.items()}
            found |= {key: token for key in keys if key.endswith("_API_KEY")}
    return found


def _compatible(source: Source, from_file: FileVariables, credentials: Credentials) -> dict[str, str]:
    """Only for a provider that is in use, since a program may choose one by the keys that it finds."""
    found: dict[str, str] = {}
    for provider in _COMPATIBLE:
        prefix = provider.upper()
        key = f"{prefix}_API_KEY"
        is_in_use = key in os.environ or key in from_file or any(provider in name for name in source.imports)
        if is_in_use and key not in source.access.env:
            address = f"{credentials.url.removesuffix('/v1')}/{provider}"
            found |= {f"{prefix}_BASE_URL": address, f"{prefix}_API_BASE": address, key: credentials.token}
    return found


def _proxy(credentials: Credentials, direct: Sequence[str]) -> dict[str, str]:
    gateway = urlsplit(credentials.url).netloc
    proxy = f"http://rollout:{quote(credentials.token, safe='')}@{gateway}"
    lower = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": ",".join(direct)}
    return lower | {name.upper(): value for name, value in lower.items()}
