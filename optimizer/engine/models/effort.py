"""`reasoning_effort` in the form that each kind of server takes."""

from optimizer.core.chunks import Json
from optimizer.engine.models.tokens import limit_of

_NEAREST = {
    "none": ("none", "minimal", "low"),
    "minimal": ("minimal", "none", "low"),
    "low": ("low", "medium", "high"),
    "medium": ("medium", "high"),
    "xhigh": ("xhigh", "high"),
}
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 4096}
_LARGEST_BUDGET = 8192
_LEAST_BUDGET = 1024


def forms(server: str, body: Json) -> list[Json]:
    """The fields to send in place of the request's `reasoning_effort`, in the order to try them."""
    effort = str(body["reasoning_effort"])
    off = effort == "none"
    levels = _NEAREST.get(effort, (effort,))
    usual: list[Json] = [{"reasoning_effort": level} for level in levels]
    match server:
        case "openrouter":
            return [{"reasoning": {"effort": level}} for level in levels]
        case "anthropic" | "deepseek" if off:
            return [{"thinking": {"type": "disabled"}}]
        case "anthropic":
            adaptive = {"thinking": {"type": "adaptive"}, "output_config": {"effort": effort}}
            return [_budgeted(effort, body), adaptive]
        case "deepseek":
            return [{"thinking": {"type": "enabled"}, **form} for form in (usual[0], {})]
        case "together" if off:
            return [{"reasoning": {"enabled": False}}, *usual]
        case "llama.cpp" | "vllm":
            template = {**(body.get("chat_template_kwargs") or {}), "enable_thinking": not off}
            switch = {"chat_template_kwargs": template}
            return [switch] if off else [switch | usual[0], switch]
    return usual


def _budgeted(effort: str, body: Json) -> Json:
    """The budget must lie below the limit on output, which counts it."""
    budget = _BUDGETS.get(effort, _LARGEST_BUDGET)
    name, limit = limit_of(body)
    limit = limit or 2 * budget
    budget = max(_LEAST_BUDGET, min(budget, limit // 2))
    return {"thinking": {"type": "enabled", "budget_tokens": budget}, name: limit}
