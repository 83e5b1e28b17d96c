"""OpenAI and Azure OpenAI, with the Responses API."""

import json
from typing import ClassVar

from tests.engine.models.providers.wire import KEY, Call, Refusal, Seen, StandIn, error, pieces, texts_of

CHAT_FIELDS = {
    "model", "messages", "max_completion_tokens", "temperature", "top_p", "seed", "stream", "stream_options",
    "tools", "tool_choice", "parallel_tool_calls", "response_format", "reasoning_effort", "n", "stop",
}  # fmt: skip
RESPONSES_FIELDS = {
    "model", "input", "instructions", "max_output_tokens", "temperature", "store", "include", "stream",
    "tools", "tool_choice", "parallel_tool_calls", "text", "reasoning",
}  # fmt: skip


class OpenAI(StandIn):
    """Sources: BerriAI/litellm#34569 and openai/openai-openapi#541 (tools), livekit/agents#7169 (efforts),
    ItzCrazyKns/Vane#1173 (temperature), weave-os/router#589 (a limit used up by reasoning), and the `openai`
    SDK's types (fields)."""

    prefix, model, thinking = "openai", "gpt-5.6-luna", 40
    wrong_key = error(401, "Incorrect API key provided: sk-wr*********6789.", "invalid_api_key")
    faults: ClassVar = {
        "cap": error(429, "You exceeded your current quota, please check your plan.", "insufficient_quota"),
        "busy": error(429, "Rate limit reached for requests", "rate_limit_exceeded"),
        "region": error(
            403, "Country, region, or territory not supported", "unsupported_country_region_territory"
        ),
        "overflow": error(
            400, "Input tokens exceed the configured limit of 922000 tokens.", "context_length_exceeded"
        ),
        "filter": error(
            400,
            "Invalid prompt: your prompt was flagged as potentially violating our usage policy.",
            "invalid_prompt",
        ),
    }

    def check(self, body):
        if "max_tokens" in body:
            message = "Unsupported parameter: 'max_tokens' is not supported with this model."
            raise error(400, f"{message} Use 'max_completion_tokens' instead.", param="max_tokens")
        self._check_settings(body, CHAT_FIELDS, body.get("reasoning_effort"))
        if body.get("tools") and self.thinks(body):
            raise error(
                400,
                f"Function tools with reasoning_effort are not supported for {self.model} in "
                "/v1/chat/completions. To use function tools, use /v1/responses or set reasoning_effort to "
                "'none'.",
                param="reasoning_effort",
            )

    def route(self, exchange, path, body):
        if path != f"{self.base}/responses":
            return super().route(exchange, path, body)
        self.require_model(body["model"])
        effort = (body.get("reasoning") or {}).get("effort")
        self._check_settings(body, RESPONSES_FIELDS, effort)
        if body.get("max_output_tokens", 16) < 16:
            raise error(
                400, "Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16."
            )
        seen = self._read(body, effort != "none")
        answer, written, thought = self.write(seen, body.get("max_output_tokens"), effort != "none")
        response = {
            "id": f"resp_{self.new_id()}",
            "object": "response",
            "model": self.model,
            "status": "incomplete" if answer is None else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if answer is None else None,
            "output": self._output(answer, thought),
            "usage": {
                "input_tokens": seen.tokens,
                "output_tokens": written,
                "total_tokens": seen.tokens + written,
            },
        }
        if not body.get("stream"):
            return exchange.reply(200, response)
        exchange.begin_events()
        deltas = pieces(answer) if isinstance(answer, str) else []
        for delta in deltas:
            exchange.event(
                {"type": "response.output_text.delta", "delta": delta}, "response.output_text.delta"
            )
        ending = f"response.{response['status']}"
        exchange.event({"type": ending, "response": response}, ending)
        exchange.end_events()

    def _check_settings(self, body, known, effort):
        for name in body.keys() - known:
            raise error(400, f"Unknown parameter: '{name}'.", "unknown_parameter", param=name)
        if effort == "minimal":
            message = "Unsupported value: 'reasoning_effort' does not support 'minimal' with this model."
            raise error(400, message, "unsupported_value", param="reasoning_effort")
        if body.get("temperature", 1) != 1 and effort != "none":
            message = (
                f"Unsupported value: 'temperature' does not support {body['temperature']} with this model."
            )
            raise error(400, f"{message} Only the default (1) value is supported.", param="temperature")

    def _read(self, body, thinks):
        seen = Seen(
            texts_of(body.get("instructions")), tools=[tool.get("name") for tool in body.get("tools", ())]
        )
        items = [{"content": body["input"]}] if isinstance(body["input"], str) else body["input"]
        for before, item in zip([{}, *items], items, strict=False):
            if (
                item.get("type") == "function_call"
                and thinks
                and not self.issued(before.get("encrypted_content"))
            ):
                raise error(
                    400, "Item of type 'function_call' was provided without its required 'reasoning' item."
                )
            if item.get("type") == "function_call_output":
                seen.results.append(item["output"])
            else:
                seen.texts += texts_of(item.get("content"))
        return seen

    def _output(self, answer, thought):
        output = []
        if thought:
            output.append(
                {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": self.new_state()}
            )
        if isinstance(answer, Call):
            made = {"name": answer.name, "arguments": json.dumps(answer.arguments)}
            output.append({"type": "function_call", "id": "fc_1", "call_id": self.new_id(), **made})
        elif answer:
            part = {"type": "output_text", "text": answer, "annotations": []}
            output.append({"type": "message", "id": "msg_1", "role": "assistant", "content": [part]})
        return output


class Azure(OpenAI):
    """OpenAI's models under a deployment's name. Source: SciSharp/BotSharp#386 (the key); its other errors
    are worded from memory."""

    prefix, model, base, given = "azure", "support-bot", "/openai/v1", "/"
    wrong_key = Refusal(401, {"error": {"code": "401", "message": (
        "Access denied due to invalid subscription key or wrong API endpoint. Make sure to provide a valid "
        "key for an active subscription and use a correct regional API endpoint for your resource."
    )}})  # fmt: skip
    wrong_model = error(404, "The API deployment for this resource does not exist.", "DeploymentNotFound")
    faults: ClassVar = {
        "busy": error(429, "Your requests have exceeded the token rate limit of your pricing tier.", "429"),
        "overflow": OpenAI.faults["overflow"],
        "filter": error(
            400,
            "The response was filtered due to the prompt triggering Azure OpenAI's content "
            "management policy.",
            "content_filter",
        ),
    }

    @property
    def env(self):
        return {"AZURE_OPENAI_ENDPOINT": self.root + self.given, "AZURE_OPENAI_API_KEY": KEY}

    def authorize(self, exchange):
        if exchange.headers.get("api-key") != KEY:
            raise self.wrong_key

    def listing(self):
        return {"object": "list", "data": [{"id": OpenAI.model, "object": "model"}]}
