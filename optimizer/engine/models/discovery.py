"""Builds a model's profile from its name, the price list, and what its server tells without being paid."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from optimizer.core.chunks import Json
from optimizer.core.faults import Fault
from optimizer.core.profile import SMALL_BELOW, Profile, parameters_in
from optimizer.engine.models import prices
from optimizer.engine.models.names import PROVIDERS, Provider

if TYPE_CHECKING:
    from optimizer.engine.models.endpoint import Endpoint

ASKING_SECONDS = 8.0
SELF_HOSTED = ("llama.cpp", "vllm", "ollama", "lmstudio")
_LOADING_SECONDS = 120.0
_CONTEXT_FIELDS = (
    "max_model_len",
    "context_length",
    "context_window",
    "max_context_length",
    "max_input_tokens",
)
_SEES = re.compile(
    r"gpt-(4o|4\.\d|[5-9])|(^|/)o[134](?!-mini)|claude|gemini|pixtral|llama-4|llava|vision|-vl\b"
)
_THINKS = re.compile(
    r"gpt-([5-9]|oss)|(^|/)o[134]\b|claude-[a-z]+-[4-9]|gemini-(2\.5|[3-9])|deepseek-(r|v[4-9])|magistral"
    r"|qwen3|qwq|think"
)


def guess(name: str, provider: Provider) -> Profile:
    """The profile before the server has been asked."""
    model = name.partition("/")[2]
    server = _preset_at(provider)
    listed = None if server in SELF_HOSTED else prices.listed(model, provider)
    return Profile(
        name,
        small=_is_small(parameters_in(model)),
        context_tokens=(listed and listed.context_window) or PROVIDERS[server].context_tokens,
        schemas=server != "anthropic",  # Its chat completions take a response_format and ignore it.
        reasoning=bool(_THINKS.search(model.lower())),
        images=bool(_SEES.search(model.lower())),
        free=provider.free,
        server=server,
    )


def entry_of(model: str, listing: list[Json]) -> Json | None:
    """Gemini lists "models/NAME", and Ollama "NAME:latest"."""
    spellings = (model, f"models/{model}", f"{model}:latest")
    return next((entry for entry in listing if entry.get("id") in spellings), None)


def survey(guessed: Profile, endpoint: "Endpoint", listing: list[Json]) -> Profile:
    """`guessed`, corrected by the endpoint's list of models and by the routes of the server that made it."""
    model = guessed.name.partition("/")[2]
    entry = entry_of(model, listing) or {}
    owners = {entry.get("owned_by")} if entry else {listed.get("owned_by") for listed in listing}
    facts = _listed(entry)
    # Each server's routes are optional, and their shape is not ours to rely on.
    with suppress(Fault, LookupError, TypeError, AttributeError, ValueError):
        if "llamacpp" in owners:
            _ask_llama_cpp(facts, endpoint, entry or listing[0])  # It serves its one model under any name.
        elif "vllm" in owners:
            facts["server"] = "vllm"
            facts["small"] = _is_small(parameters_in(f"{model} {entry.get('root')}"))
        elif guessed.server == "lmstudio" or "organization_owner" in owners:
            _ask_lm_studio(facts, endpoint, model)
        elif guessed.server == "ollama" or "library" in owners or _is_tagged(entry, guessed):
            _ask_ollama(facts, endpoint, model)
    return replace(guessed, **facts)


def _preset_at(provider: Provider) -> str:
    """OPENAI_BASE_URL may hold another preset's address."""
    place = urlsplit(provider.base_url.replace("//localhost", "//127.0.0.1")).netloc
    presets = (prefix for prefix, preset in PROVIDERS.items() if urlsplit(preset.url).netloc == place)
    return next(presets, provider.prefix)


def _is_small(parameters: float | None) -> bool:
    return parameters is not None and parameters < SMALL_BELOW


def _is_tagged(entry: Json, guessed: Profile) -> bool:
    """Ollama lists a model that is not from its library under its maker's name, but always with a tag."""
    return guessed.server == "openai" and bool(re.fullmatch(r"[^:]+:[^:]+", str(entry.get("id"))))


def _listed(entry: Json) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    for field in _CONTEXT_FIELDS:
        if isinstance(entry.get(field), int) and entry[field] > 0:
            facts["context_tokens"] = entry[field]
    if isinstance(supported := entry.get("supported_parameters"), list):  # OpenRouter
        facts["tool_calls"] = "tools" in supported
        facts["schemas"] = "structured_outputs" in supported
        facts["reasoning"] = "reasoning" in supported
        facts["images"] = "image" in str((entry.get("architecture") or {}).get("input_modalities"))
    able = entry.get("capabilities")
    if isinstance(able, dict) and "function_calling" in able:  # Mistral
        facts["tool_calls"] = bool(able["function_calling"])
        facts["images"] = bool(able.get("vision"))
    return facts


def _ask_llama_cpp(facts: dict[str, Any], endpoint: "Endpoint", entry: Json) -> None:
    facts.update(server="llama.cpp", grammar=True)
    parameters = (entry.get("meta") or {}).get("n_params")
    facts["small"] = _is_small(parameters or parameters_in(entry["id"]))
    properties = endpoint.fetch(f"{endpoint.root}/props", seconds=ASKING_SECONDS)
    if context := properties["default_generation_settings"]["n_ctx"]:
        facts["context_tokens"] = int(context)
    facts["batch"] = int(properties["total_slots"])
    facts["images"] = bool(properties["modalities"]["vision"])
    facts["reasoning"] = "think" in properties["chat_template"]


def _ask_lm_studio(facts: dict[str, Any], endpoint: "Endpoint", model: str) -> None:
    listing = endpoint.fetch(f"{endpoint.root}/api/v0/models", seconds=ASKING_SECONDS)["data"]
    entry = entry_of(model, listing) or {}
    facts["server"] = "lmstudio"
    facts["context_tokens"] = entry.get("loaded_context_length") or PROVIDERS["lmstudio"].context_tokens
    facts["images"] = entry.get("type") == "vlm"


def _ask_ollama(facts: dict[str, Any], endpoint: "Endpoint", model: str) -> None:
    shown = endpoint.fetch(f"{endpoint.root}/api/show", {"model": model}, seconds=ASKING_SECONDS)
    size = shown["details"]["parameter_size"]
    facts["server"] = "ollama"
    facts["small"] = _is_small(parameters_in(size))
    if able := shown.get("capabilities"):
        facts.update(tool_calls="tools" in able, images="vision" in able, reasoning="thinking" in able)
    if shown.get("remote_host"):  # A cloud model has its whole context.
        facts["context_tokens"] = PROVIDERS["openai"].context_tokens
        return
    own = re.search(r"^num_ctx\s+(\d+)", shown.get("parameters") or "", re.MULTILINE)
    facts["context_tokens"] = int(own[1]) if own else PROVIDERS["ollama"].context_tokens
    if not own and "embedding" not in (able or ()):
        # The server's default depends on its settings and its memory, and shows only once a model is loaded.
        endpoint.fetch(f"{endpoint.root}/api/generate", {"model": model}, seconds=_LOADING_SECONDS)
        loaded = endpoint.fetch(f"{endpoint.root}/api/ps", seconds=ASKING_SECONDS)["models"]
        entry = entry_of(model, [{**running, "id": running["name"]} for running in loaded]) or {}
        facts["context_tokens"] = int(entry["context_length"])
