"""What a program's imports and declarations say, before it runs, about the models that it will call."""

import os
import re
from collections.abc import Collection, Iterable

from optimizer.core.errors import UsageError
from optimizer.core.values import Access
from optimizer.engine.models.names import PROVIDERS, VARIABLES

_GENAI = re.compile(rb"^\s*((from|import) google\.genai|from google import .*\bgenai)\b", re.MULTILINE)
_HARNESS = re.compile(rb"^\s*from optimizer import [^#\n]*\b(a?llm|Conversation)\b", re.MULTILINE)
MODEL_HOSTS = re.compile(
    r"(^|[./])(openai|anthropic|deepseek|groq|cohere|voyageai|deepinfra|replicate|together)\.(com|ai|xyz)\b"
    r"|\.ai(:|/|$)|(generativelanguage|aiplatform|\*)\.googleapis\.com|bedrock|\*\.amazonaws\.com"
    r"|(openai|cognitiveservices|\.ai|\*)\.azure\.com|(router|api-inference|\*)\.huggingface\.co"
    r"|serving-endpoints|llm|:(11434|1234)\b"
)


def cost_caveat(access: Access) -> str | None:
    """What to say beside a run's cost, if the program may reach a model past the gateway."""
    hosts = [host for host in access.hosts if MODEL_HOSTS.search(host.lower())]
    if not hosts and VARIABLES.intersection(access.env):
        hosts = list(access.hosts)
    if not hosts:
        return None
    return (
        f"The program may call a model at {', '.join(hosts)} by itself: such calls are not in this cost, and "
        "--max-cost does not limit them. The openai, anthropic and google-genai SDKs are metered if "
        "Access declares neither their host nor their key."
    )


def require_model(
    imports: Collection[str], access: Access, named: Collection[str | None], code: Iterable[bytes] = ()
) -> None:
    """Raises UsageError if the program's only SDK would find no model, before `local` is got for nothing."""
    text = b"\n".join(code)
    local_would_serve = "openai" in imports or "dspy" in imports or _HARNESS.search(text)
    if any(named) or os.environ.get("OPTIMIZE_MODEL") or local_would_serve or cost_caveat(access):
        return
    used = {"anthropic": "anthropic" in imports, "gemini": bool(_GENAI.search(text))}
    for provider, is_used in used.items():
        has_own_key = not set(access.env).isdisjoint(PROVIDERS[provider].key_variables)
        if is_used and not has_own_key:
            raise UsageError(
                f"The program calls {provider} through its SDK, but no model was named, and a key never "
                f"spends by itself. Pass --provider {provider} for its own models, --model {provider}/NAME "
                "for one, or --model with any other model to have its calls translated."
            )
