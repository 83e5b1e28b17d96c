"""What can be learned of a model without paying: its profile, and whether its key and its name are right."""

import asyncio
import difflib
import re
import time
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

from optimizer.core.chunks import Json
from optimizer.core.errors import UsageError
from optimizer.core.faults import MISSHAPEN, Fault
from optimizer.core.profile import Profile, is_small, parameters_in
from optimizer.engine.models import prices
from optimizer.engine.models.embedded import weights
from optimizer.engine.models.embedded.engine import context_tokens, slots
from optimizer.engine.models.endpoint import Endpoint
from optimizer.engine.models.names import PROVIDERS, Provider
from optimizer.engine.models.retries import FIRST_CONTACT_SECONDS, explain

if TYPE_CHECKING:
    from optimizer.engine.models.model import Model

SELF_HOSTED = ("llama.cpp", "vllm", "ollama", "lmstudio")
_ROOMY_CONTEXT = 8192
_ASKING_SECONDS = 8.0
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


def guess(name: str, provider: Provider | None) -> Profile:
    """From the name and the price list, before the server has been asked."""
    if provider is None:
        small = is_small(weights.parameters(name) or 0)
        return Profile(
            name, small, context_tokens(), grammar=True, free=True, batch=slots(), server="llama.cpp"
        )
    model = name.partition("/")[2]
    server = _preset_at(provider)
    listed = None if server in SELF_HOSTED else prices.listed(model, provider)
    context = (listed and listed.context_window) or PROVIDERS[server].context_tokens
    return Profile(
        name,
        small=is_small(parameters_in(model)),
        context_tokens=context_tokens(context),
        schemas=server != "anthropic",  # Its chat completions take a response_format and ignore it.
        reasoning=bool(_THINKS.search(model.lower())),
        images=bool(_SEES.search(model.lower())),
        free=provider.free,
        server=server,
    )


def _entry_of(model: str, listing: list[Json]) -> Json | None:
    """Gemini lists "models/NAME", and Ollama "NAME:latest"."""
    spellings = (model, f"models/{model}", f"{model}:latest")
    return next((entry for entry in listing if entry.get("id") in spellings), None)


async def survey(model: "Model", listing: list[Json] | None = None) -> Profile:
    """`listing` is the endpoint's list of models, if it has been fetched."""
    guessed = guess(model.name, model.provider)
    if model.provider is None:
        return guessed
    endpoint = model.endpoint or model.connect()
    if listing is None:
        listing, _ = await _list_models(model, endpoint)
    profile = await _corrected(guessed, endpoint, listing)
    if profile.server == "ollama" and profile.context_tokens < _ROOMY_CONTEXT:
        model.notify(
            f"Ollama gives {model.name} a context of {profile.context_tokens:,} tokens, and silently "
            "drops what does not fit. For more, start it with OLLAMA_CONTEXT_LENGTH=16384."
        )
    return replace(profile, context_tokens=context_tokens(profile.context_tokens))


async def check(model: "Model", endpoint: Endpoint) -> None:
    """Raises UsageError for a wrong address, key, region or name."""
    listing, denial = await _list_models(model, endpoint) if model.provider else ([], None)
    model.surveyed = model.surveyed or await survey(model, listing)
    if fault := await _objection(model, endpoint, listing, denial):
        listed = [str(entry.get("id")).removeprefix("models/") for entry in listing]
        alike = [name for name in difflib.get_close_matches(model.id, listed) if name != model.id]
        hint = f" It lists {', '.join(alike)}." if alike and not model.name.startswith("azure/") else ""
        raise UsageError(f"{explain(model, fault, endpoint)}{hint}")


async def _list_models(model: "Model", endpoint: Endpoint) -> tuple[list[Json], Fault | None]:
    """Its entries, or what the endpoint said instead."""
    deadline = time.monotonic() + FIRST_CONTACT_SECONDS
    while True:
        try:
            reply = await _get(model, endpoint, "/models")
        except Fault as fault:
            if fault.cause == "unreachable" and time.monotonic() < deadline:
                await asyncio.sleep(0.5)
                continue
            if not endpoint.reached and (fault.cause == "unreachable" or fault.code == "timeout"):
                raise explain(model, fault, endpoint) from None
            endpoint.reached = True
            return [], fault
        entries = reply.get("data") if isinstance(reply, dict) else reply
        entries = entries if isinstance(entries, list) else []
        return [entry for entry in entries if isinstance(entry, dict)], None


async def _get(model: "Model", endpoint: Endpoint, route: str) -> Any:
    own = PROVIDERS["anthropic"].own_headers(endpoint.key) if model.name.startswith("anthropic/") else None
    return await endpoint.fetch(endpoint.url + route, headers=own, seconds=_ASKING_SECONDS)


async def _objection(
    model: "Model", endpoint: Endpoint, listing: list[Json], denial: Fault | None
) -> Fault | None:
    """The list of models is optional and may leave out aliases, so only a refusal counts."""
    # A key may be allowed to chat but not to read the list.
    denied = denial and denial.cause in ("key", "region") and not re.search("scope|permission", denial.text)
    unlisted = bool(listing) and not _entry_of(model.id, listing)
    if not (denied or unlisted or model.name.startswith("azure/")):  # Azure's list has no deployments.
        return None
    try:
        if unlisted and model.name.startswith("anthropic/"):  # It looks at a request's messages first.
            await _get(model, endpoint, f"/models/{quote(model.id, safe='')}")
    except Fault as fault:
        if fault.names_no_model:
            return fault
    try:  # No endpoint bills a request without messages, and most look at its key and its model first.
        empty = {"model": model.id, "messages": []}
        await endpoint.fetch(f"{endpoint.url}/chat/completions", empty, seconds=_ASKING_SECONDS)
    except Fault as fault:
        if fault.names_no_model or fault.cause in ("key", "region"):
            return fault
    return None


async def _corrected(guessed: Profile, endpoint: Endpoint, listing: list[Json]) -> Profile:
    """`guessed`, corrected by the endpoint's list of models and by the routes of the server that made it."""
    model = guessed.name.partition("/")[2]
    entry = _entry_of(model, listing) or {}
    owners = {entry.get("owned_by")} if entry else {listed.get("owned_by") for listed in listing}
    facts = _listed(entry)
    # Each server's routes are optional, and their shape is not ours to rely on.
    with suppress(Fault, *MISSHAPEN):
        if "llamacpp" in owners:
            await _ask_llama_cpp(facts, endpoint, entry or listing[0])  # Any name gets its one model.
        elif "vllm" in owners:
            facts["server"] = "vllm"
            facts["small"] = is_small(parameters_in(f"{model} {entry.get('root')}"))
        elif guessed.server == "lmstudio" or "organization_owner" in owners:
            await _ask_lm_studio(facts, endpoint, model)
        elif guessed.server == "ollama" or "library" in owners or _is_tagged(entry, guessed):
            await _ask_ollama(facts, endpoint, model)
    return replace(guessed, **facts)


def _preset_at(provider: Provider) -> str:
    """OPENAI_BASE_URL may hold another preset's address."""
    place = urlsplit(provider.base_url.replace("//localhost", "//127.0.0.1")).netloc
    presets = (prefix for prefix, preset in PROVIDERS.items() if urlsplit(preset.url).netloc == place)
    return next(presets, provider.prefix)


def _is_tagged(entry: Json, guessed: Profile) -> bool:
    """Ollama lists a model that is not from its library under its maker's name, but always with a tag."""
    return guessed.server == "openai" and bool(re.fullmatch(r"[^:]+:[^:]+", str(entry.get("id"))))


def _listed(entry: Json) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    for key in _CONTEXT_FIELDS:
        if isinstance(entry.get(key), int) and entry[key] > 0:
            facts["context_tokens"] = entry[key]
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


async def _ask_llama_cpp(facts: dict[str, Any], endpoint: Endpoint, entry: Json) -> None:
    facts.update(server="llama.cpp", grammar=True)
    parameters = (entry.get("meta") or {}).get("n_params")
    facts["small"] = is_small(parameters or parameters_in(entry["id"]))
    properties = await endpoint.fetch(f"{endpoint.root}/props", seconds=_ASKING_SECONDS)
    if context := properties["default_generation_settings"]["n_ctx"]:
        facts["context_tokens"] = int(context)
    facts["batch"] = int(properties["total_slots"])
    facts["images"] = bool(properties["modalities"]["vision"])
    facts["reasoning"] = "think" in properties["chat_template"]


async def _ask_lm_studio(facts: dict[str, Any], endpoint: Endpoint, model: str) -> None:
    listing = (await endpoint.fetch(f"{endpoint.root}/api/v0/models", seconds=_ASKING_SECONDS))["data"]
    entry = _entry_of(model, listing) or {}
    facts["server"] = "lmstudio"
    facts["context_tokens"] = entry.get("loaded_context_length") or PROVIDERS["lmstudio"].context_tokens
    facts["images"] = entry.get("type") == "vlm"


async def _ask_ollama(facts: dict[str, Any], endpoint: Endpoint, model: str) -> None:
    shown = await endpoint.fetch(f"{endpoint.root}/api/show", {"model": model}, seconds=_ASKING_SECONDS)
    size = shown["details"]["parameter_size"]
    facts["server"] = "ollama"
    facts["small"] = is_small(parameters_in(size))
    if able := shown.get("capabilities"):
        facts.update(tool_calls="tools" in able, images="vision" in able, reasoning="thinking" in able)
    if shown.get("remote_host"):  # A cloud model has its whole context.
        facts["context_tokens"] = PROVIDERS["openai"].context_tokens
        return
    own = re.search(r"^num_ctx\s+(\d+)", shown.get("parameters") or "", re.MULTILINE)
    facts["context_tokens"] = int(own[1]) if own else PROVIDERS["ollama"].context_tokens
    if not own and "embedding" not in (able or ()):
        # The server's default depends on its settings and its memory, and shows only once a model is loaded.
        await endpoint.fetch(f"{endpoint.root}/api/generate", {"model": model}, seconds=_LOADING_SECONDS)
        loaded = (await endpoint.fetch(f"{endpoint.root}/api/ps", seconds=_ASKING_SECONDS))["models"]
        entry = _entry_of(model, [{**running, "id": running["name"]} for running in loaded]) or {}
        facts["context_tokens"] = int(entry["context_length"])
