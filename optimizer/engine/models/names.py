"""What a model's name means: an embedded model, or a provider's endpoint and the name to ask it for."""

import os
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from optimizer.core.errors import UsageError


@dataclass(frozen=True)
class Provider:
    """`PREFIX_BASE_URL` overrides `url`, and `PREFIX_API_KEY` holds the key."""

    prefix: str
    url: str
    free: bool = False
    context_tokens: int = 128_000
    path: str = ""
    """What follows an address that is given as the provider's own SDK takes it, without a version."""
    url_variables: tuple[str, ...] = ()
    key_variables: tuple[str, ...] = ()
    """The first of these that is set counts, where the provider's own SDK reads other names."""

    @property
    def url_variable(self) -> str:
        return _first_set(self.url_variables or (f"{self.prefix.upper()}_BASE_URL",))

    @property
    def key_variable(self) -> str:
        return _first_set(self.key_variables or (f"{self.prefix.upper()}_API_KEY",))

    @property
    def base_url(self) -> str:
        """Where its OpenAI-compatible routes lie."""
        url = os.environ.get(self.url_variable, "").strip() or self.url
        if self.prefix == "azure":  # Its portal shows the address of one deployment's route.
            url = re.sub(r"/openai(/.*)?$", "", url)
        url = url.rstrip("/").removesuffix("/chat/completions")
        return url if re.search(r"/(v\d\w*|openai)$", url) else url + self.path

    def address(self) -> tuple[str, str]:
        """The base URL and the key, which is empty for an endpoint that may not need one."""
        url = self.base_url
        key = os.environ.get(self.key_variable, "").strip()
        if _YOURS in url:
            raise UsageError(f"{self.url_variable} is not set. Set it to your own address, like {self.url}.")
        if not _is_http(url):
            raise UsageError(f"{self.url_variable} is not an http or https URL. Write it like {self.url}.")
        if not (key.isascii() and key.isprintable()):
            raise UsageError(f"{self.key_variable} holds a character that no key has. Copy the key again.")
        if not key and url == self.url and not self.free:
            raise UsageError(
                f"{self.key_variable} is not set, and {url} needs a key. Set it, point {self.url_variable} "
                "at your own endpoint, or use --model local."
            )
        return url, key

    def headers(self, key: str) -> dict[str, str]:
        """The credentials for its OpenAI-compatible routes."""
        headers = {"Authorization": f"Bearer {key or 'none'}"}
        if self.prefix == "azure":
            headers["api-key"] = key
        if self.prefix == "openai":
            ids = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}
            headers |= {header: os.environ[name] for header, name in ids.items() if os.environ.get(name)}
        return headers

    def own_headers(self, key: str) -> dict[str, str]:
        """The credentials for its own format."""
        if self.prefix == "gemini":
            return {"x-goog-api-key": key}
        if self.prefix != "anthropic":
            return self.headers(key)
        credential = self.headers(key) if self.key_variable == "ANTHROPIC_AUTH_TOKEN" else {"x-api-key": key}
        return {**credential, "anthropic-version": "2023-06-01"}


def _first_set(variables: tuple[str, ...]) -> str:
    return next((name for name in variables if os.environ.get(name, "").strip()), variables[0])


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


_YOURS = "YOUR-RESOURCE"
_PRESETS = (
    Provider("openai", "https://api.openai.com/v1"),
    Provider(
        "anthropic",
        "https://api.anthropic.com/v1",
        path="/v1",
        key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    ),
    Provider(
        "azure",
        f"https://{_YOURS}.openai.azure.com",
        path="/openai/v1",
        url_variables=("AZURE_OPENAI_ENDPOINT", "AZURE_BASE_URL"),
        key_variables=("AZURE_OPENAI_API_KEY", "AZURE_API_KEY"),
    ),
    Provider("deepseek", "https://api.deepseek.com/v1"),
    Provider(
        "gemini",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        path="/v1beta/openai",
        url_variables=("GEMINI_BASE_URL", "GOOGLE_GEMINI_BASE_URL"),
        key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    ),
    Provider("groq", "https://api.groq.com/openai/v1"),
    Provider("mistral", "https://api.mistral.ai/v1"),
    Provider("openrouter", "https://openrouter.ai/api/v1"),
    Provider("together", "https://api.together.xyz/v1"),
    Provider("lmstudio", "http://127.0.0.1:1234/v1", free=True, context_tokens=4096),
    Provider("ollama", "http://127.0.0.1:11434/v1", free=True, context_tokens=4096),
)
PROVIDERS = {preset.prefix: preset for preset in _PRESETS}

VARIABLES = frozenset(
    {f"{prefix.upper()}_{ending}" for prefix in PROVIDERS for ending in ("BASE_URL", "API_BASE", "API_KEY")}
    | {name for preset in _PRESETS for name in (*preset.url_variables, *preset.key_variables)}
)
"""Every variable that holds a provider's key or address."""


def default_model(requested: str | None) -> str:
    return requested or os.environ.get("OPTIMIZE_MODEL") or "local"


def is_embedded(name: str) -> bool:
    return name == "local" or name.startswith(("local/", "hf/"))


def is_qualified(name: str) -> bool:
    """Whether the name says who serves it, unlike the "gpt-4o-mini" of a program on the `openai` SDK."""
    prefix, _, rest = name.partition("/")
    return is_embedded(name) or (prefix in PROVIDERS and bool(rest))


def check_allowed(name: str) -> None:
    """OPTIMIZE_ALLOWED_MODELS lets whoever runs other people's programs limit what those may use."""
    patterns = [part.strip() for part in os.environ.get("OPTIMIZE_ALLOWED_MODELS", "").split(",") if part]
    if patterns and not any(fnmatchcase(name, pattern) for pattern in patterns):
        raise UsageError(f'The model "{name}" is not allowed here. Choose from: {", ".join(patterns)}.')


def provider(name: str) -> Provider:
    if not is_qualified(name):
        example = name if name and name.rstrip("/") not in PROVIDERS else "NAME"
        raise UsageError(
            f'The model "{name}" does not say who serves it. Write openai/{example} (any OpenAI-compatible '
            "endpoint, at OPENAI_BASE_URL), local, local/FILE.gguf, hf/OWNER/REPO, or PRESET/NAME with one "
            f"of: {', '.join(sorted(PROVIDERS))}."
        )
    return PROVIDERS[name.partition("/")[0]]
