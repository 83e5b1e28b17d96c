"""A strict stand-in for each provider. `owner/repo#N` is a GitHub thread.

A refusal that a stand-in's sources do not cover is worded from memory.
"""

import json
import re
from typing import ClassVar

from tests.engine.models.providers.anthropic_like import Anthropic
from tests.engine.models.providers.gemini_like import UNSIGNED, Gemini
from tests.engine.models.providers.openai_like import Azure, OpenAI
from tests.engine.models.providers.wire import Refusal, StandIn, error


def callers(body):
    return [message for message in body["messages"] if message.get("tool_calls")]


def format_of(body):
    return body.get("response_format", {}).get("type")


class DeepSeek(StandIn):
    """Sources: earendil-works/pi#3636 (reasoning), llm-exe/llm-exe#662 (schemas), presenton/presenton#676
    (tool_choice)."""

    prefix, model, thinking = "deepseek", "deepseek-v4-pro", 40
    reasoning_fields = frozenset({"reasoning_content"})
    wrong_key = error(
        401, "Authentication Fails, Your api key: ****6789 is invalid", type="authentication_error"
    )
    wrong_model = error(400, "Model Not Exist", "invalid_request_error")
    faults: ClassVar = {
        "cap": error(402, "Insufficient Balance", type="unknown_error"),
        "busy": error(503, "Service is too busy.", type="service_unavailable_error"),
        "overflow": error(400, "This model's maximum context length is 1048576 tokens."),
        "filter": error(400, "Content Exists Risk"),
    }

    def thinks(self, body):
        return body.get("thinking") != {"type": "disabled"}

    def check(self, body):
        if format_of(body) == "json_schema":
            raise error(400, "This response_format type is unavailable now")
        if format_of(body) == "json_object" and "json" not in json.dumps(body["messages"]).lower():
            raise error(400, "Prompt must contain the word 'json' in some form to use 'json_object'.")
        if self.thinks(body) and body.get("tool_choice", "auto") not in ("auto", "none"):
            raise error(400, "Thinking mode does not support this tool_choice")
        if self.thinks(body) and any("reasoning_content" not in message for message in callers(body)):
            raise error(400, "The `reasoning_content` in the thinking mode must be passed back to the API.")

    def dress(self, message, body):
        message["reasoning_content"] = self.new_state()


class Groq(StandIn):
    """Sources: groq/groq-typescript#28 (a malformed call), BerriAI/litellm#21242 (413), janhq/jan#8136
    (reasoning_content), vercel/ai#16540 (a schema with tools)."""

    prefix, model, base, given, thinking = "groq", "openai/gpt-oss-120b", "/openai/v1", "/openai/v1", 40
    reasoning_fields = frozenset({"reasoning"})
    faults: ClassVar = {
        "cap": error(
            400,
            "Organization has blocked API access because a spend limit was reached.",
            "blocked_api_access",
        ),
        "busy": error(498, "Flex tier capacity exceeded", "capacity_exceeded"),
        "overflow": error(
            413, "Request too large for model on tokens per minute (TPM).", "rate_limit_exceeded"
        ),
        "malformed": error(
            400, "Failed to call a function.", "tool_use_failed", failed_generation="<function=look"
        ),
    }

    def check(self, body):
        if body.get("reasoning_effort", "low") not in ("low", "medium", "high"):
            raise error(400, "`reasoning_effort` must be one of `low`, `medium`, or `high`")
        if body.get("tools") and format_of(body):
            raise error(400, "json mode cannot be combined with tool/function calling")

    def dress(self, message, body):
        message["reasoning"] = self.new_state()


def mistral_error(status, message, type):
    return Refusal(status, {"object": "error", "message": message, "type": type, "param": None})


class Mistral(StandIn):
    """Sources: charmbracelet/crush#1590 and editor-code-assistant/eca#231 (extra fields),
    mistralai/client-python#252 (content in parts), NousResearch/hermes-agent#84944 (the order of roles)."""

    prefix, model, thinking = "mistral", "magistral-medium-latest", 40
    wrong_key = Refusal(401, {"detail": "Unauthorized"})
    wrong_model = mistral_error(400, "Invalid model: {}", "invalid_model")
    faults: ClassVar = {
        "busy": mistral_error(
            429, "Service tier capacity exceeded for this model.", "service_tier_capacity_exceeded"
        ),
        "overflow": mistral_error(
            400,
            "Prompt contains 140000 tokens, too large for model with 131072 maximum context length",
            "invalid_request_invalid_args",
        ),
    }

    def new_id(self):
        return super().new_id()[-9:]

    def thinks(self, body):
        return True

    def check(self, body):
        extra = [
            ["body", name] for name in body.keys() & {"seed", "max_completion_tokens", "grammar", "store"}
        ]
        for at, message in enumerate(body["messages"]):
            unknown = message.keys() - {"role", "content", "tool_calls", "tool_call_id", "name"}
            extra += [["body", "messages", at, message["role"], name] for name in unknown]
        if extra:
            detail = [
                {"type": "extra_forbidden", "loc": place, "msg": "Extra inputs are not permitted"}
                for place in extra
            ]
            raise mistral_error(422, {"detail": detail}, "invalid_request_error")
        if "reasoning_effort" in body:
            raise mistral_error(
                400, "reasoning_effort is not enabled for this model", "invalid_request_invalid_args"
            )
        if "tool user" in " ".join(message["role"] for message in body["messages"]):
            raise mistral_error(
                400, "Unexpected role 'user' after role 'tool'", "invalid_request_message_order"
            )
        for call in (call for message in callers(body) for call in message["tool_calls"]):
            if not re.fullmatch(r"[A-Za-z0-9]{9}", call["id"]):
                problem = f"Tool call id was {call['id']} but must be a-z, A-Z, 0-9, with a length of 9."
                raise mistral_error(400, problem, "invalid_function_call")

    def dress(self, message, body):
        thinking = {"type": "thinking", "thinking": [{"type": "text", "text": self.new_state()}]}
        message["content"] = [thinking, {"type": "text", "text": message["content"] or ""}]


def routed_error(status, message, raw=None):
    metadata = {"metadata": {"raw": json.dumps({"error": {"message": raw}})}} if raw else {}
    return Refusal(status, {"error": {"message": message, "code": status, **metadata}})


class OpenRouter(StandIn):
    """Sources: LibreChat-AI/agents#37 (reasoning_details, and the cause in metadata.raw),
    continuedev/continue#11154 (credits)."""

    prefix, model, base, given, thinking = "openrouter", "google/gemini-3.5-flash", "/api/v1", "/api/v1", 40
    reasoning_fields = frozenset({"reasoning", "reasoning_details"})
    wrong_key = routed_error(401, "User not found.")
    wrong_model = routed_error(400, "{} is not a valid model ID")
    faults: ClassVar = {
        "cap": routed_error(402, "This request requires more credits, or fewer max_tokens."),
        "busy": Refusal(200, routed_error(502, "Provider returned error", "The model is overloaded.").body),
        "region": routed_error(403, "This model is not available in your region."),
        "overflow": routed_error(
            400, "Provider returned error", "The input token count exceeds the maximum."
        ),
        "filter": routed_error(403, 'The model requires moderation. Your input was flagged for "violence".'),
    }

    def authorize(self, exchange):
        if not exchange.path.endswith("/models"):  # Its list is public.
            super().authorize(exchange)

    def listing(self):
        supported = ["tools", "structured_outputs", "reasoning"]
        return {"data": [{"id": self.model, "context_length": 1_048_576, "supported_parameters": supported}]}

    def thinks(self, body):
        return body.get("reasoning") != {"effort": "none"}

    def check(self, body):
        if not self.thinks(body):
            raise routed_error(400, "Reasoning is mandatory for this endpoint and cannot be disabled.")
        for message in callers(body):
            if not any(self.issued(block.get("data")) for block in message.get("reasoning_details", ())):
                raise routed_error(400, "Provider returned error", UNSIGNED)

    def dress(self, message, body):
        message["reasoning"] = "Let me see."
        message["reasoning_details"] = [
            {"type": "reasoning.text", "index": 0, "text": "Let me see."},
            {"type": "reasoning.encrypted", "index": 0, "data": self.new_state()},
        ]


class Together(StandIn):
    """Sources: expectedparrot/edsl#2098 (credit), stanford-crfm/helm#2079 (an overflow)."""

    prefix, model = "together", "meta-llama/Llama-3.3-70B-Instruct-Turbo"
    wrong_model = error(404, "Unable to access model {}.", "model_not_available")
    faults: ClassVar = {
        "cap": error(402, "Credit limit exceeded.", type="credit_limit"),
        "busy": error(503, "The server is overloaded or not ready yet.", type="service_unavailable"),
        "overflow": error(
            422, "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 131073."
        ),
    }

    def listing(self):
        return [{"id": self.model, "type": "chat", "context_length": 131_072}]


class LmStudio(StandIn):
    """Sources: lmstudio-ai/lmstudio-bug-tracker#2322 (an overflow inside a 200), #189 (json_object) and #1773
    (a schema binds the reasoning), antropia-studio/linguito#21 (tool_choice)."""

    prefix, model, needs_key = "lmstudio", "qwen/qwen3.5-9b", False
    reasoning_fields = frozenset({"reasoning_content"})
    wrong_model = error(400, 'Invalid model identifier "{}".', "model_not_found")
    faults: ClassVar = {
        "overflow": Refusal(
            200, {"error": "The number of tokens to keep is greater than the context length."}
        ),
    }

    def route(self, exchange, path, body):
        if path != "/api/v0/models":
            return super().route(exchange, path, body)
        exchange.reply(200, {"data": [{"id": self.model, "type": "llm", "loaded_context_length": 16_384}]})

    def check(self, body):
        if format_of(body) == "json_object":
            raise Refusal(400, {"error": "'response_format.type' must be 'json_schema' or 'text'"})
        if isinstance(body.get("tool_choice"), dict):
            problem = "Invalid tool_choice type: 'object'. Supported string values: none, auto, required"
            raise Refusal(400, {"error": problem})

    def dress(self, message, body):
        if format_of(body) == "json_schema":
            message["reasoning_content"], message["content"] = message["content"], ""


class Ollama(StandIn):
    """Sources: ollama/ollama#12884 (a call that it cannot parse) and #17638 (the context)."""

    prefix, model, needs_key = "ollama", "gpt-oss:20b", False
    size, context = "20.9B", 4096
    reasoning_fields = frozenset({"reasoning"})
    wrong_model = error(404, "model '{}' not found", type="not_found_error")
    faults: ClassVar = {
        "busy": error(
            503, "server busy, please try again.  maximum pending requests exceeded", type="api_error"
        ),
        "malformed": error(
            500, "error parsing tool call: raw='{\"key\":', err=unexpected end", type="api_error"
        ),
    }

    def listing(self):
        return {"object": "list", "data": [{"id": self.model, "owned_by": "library"}]}

    def route(self, exchange, path, body):
        if path == "/api/show":
            self.require_model(body["model"])
            exchange.reply(
                200, {"details": {"parameter_size": self.size}, "capabilities": ["tools", "thinking"]}
            )
        elif path == "/api/generate":
            exchange.reply(200, {"done": True, "done_reason": "load"})
        elif path == "/api/ps":
            exchange.reply(200, {"models": [{"name": self.model, "context_length": self.context}]})
        else:
            super().route(exchange, path, body)

    def write(self, seen, limit, thinks):
        seen.texts = [seen.text[-(self.context - 1) * 4 :]]
        return super().write(seen, limit, thinks)

    def dress(self, message, body):
        message["reasoning"] = self.new_state()


class Vllm(StandIn):
    """Reached as `openai/NAME`. Source: vllm-project/vllm#39056 (a call inside the reasoning)."""

    prefix, model, weights = "openai", "house-model", "Qwen/Qwen3.5-27B"
    reasoning_fields = frozenset({"reasoning"})
    wrong_key = Refusal(401, {"error": "Unauthorized"})
    wrong_model = error(404, "The model `{}` does not exist.", 404, type="NotFoundError")
    faults: ClassVar = {"overflow": error(400, "This model's maximum context length is 32768 tokens.", 400)}

    def listing(self):
        return {
            "data": [{"id": self.model, "owned_by": "vllm", "root": self.weights, "max_model_len": 32_768}]
        }

    def thinks(self, body):
        return body.get("chat_template_kwargs", {}).get("enable_thinking", True)

    def dress(self, message, body):
        if isinstance(body.get("tool_choice"), dict):
            return
        for call in message.pop("tool_calls", ()):
            made = {"name": call["function"]["name"], "arguments": json.loads(call["function"]["arguments"])}
            message["reasoning"] = f"I will look.\n<tool_call>{json.dumps(made)}</tool_call>"


EVERY = (
    OpenAI,
    Azure,
    Anthropic,
    Gemini,
    DeepSeek,
    Groq,
    Mistral,
    OpenRouter,
    Together,
    LmStudio,
    Ollama,
    Vllm,
)
