"""Anthropic, with its Messages API."""

import json
from typing import ClassVar

from tests.engine.models.providers.wire import KEY, Call, Refusal, Seen, StandIn, pieces, texts_of

CACHED_TOKENS = 2000


def error(status, type, message):
    return Refusal(status, {"type": "error", "error": {"type": type, "message": message}})


def invalid(message):
    return error(400, "invalid_request_error", message)


class Anthropic(StandIn):
    """Sources: docs.anthropic.com/api/openai-sdk (what chat completions ignore), anthropics/claude-code#38035
    (the cap), moeru-ai/airi#729 (the list of models), dotCipher/opencode-claude-bridge#1 (temperature), and
    the `anthropic` SDK's types (Messages)."""

    prefix, model, given, thinking = "anthropic", "claude-haiku-4-5", "", 40
    wrong_key = error(401, "authentication_error", "invalid x-api-key")
    wrong_model = error(404, "not_found_error", "model: {}")
    faults: ClassVar = {
        "cap": invalid(
            "You have reached your specified API usage limits. You will regain access on 2027-01-01."
        ),
        "busy": error(529, "overloaded_error", "Overloaded"),
        "region": error(403, "forbidden", "Request not allowed"),
        "overflow": invalid("prompt is too long: 210000 tokens > 200000 maximum"),
        "filter": invalid("Output blocked by content filtering policy"),
    }

    def authorize(self, exchange):
        if exchange.path.endswith("/chat/completions"):
            return super().authorize(exchange)
        if exchange.headers.get("x-api-key") != KEY:
            raise self.wrong_key
        if not exchange.headers.get("anthropic-version"):
            raise invalid("anthropic-version: header is required")

    def thinks(self, body):
        """Its chat completions ignore `reasoning_effort`."""
        return (body.get("thinking") or {}).get("type") == "enabled"

    def check(self, body):
        if self.thinks(body) and body.get("temperature", 1) != 1:
            raise invalid("`temperature` may only be set to 1 when thinking is enabled.")
        if self.thinks(body) and body["max_tokens"] <= body["thinking"]["budget_tokens"]:
            raise invalid("`max_tokens` must be greater than `thinking.budget_tokens`.")

    def route(self, exchange, path, body):
        if path.startswith("/v1/models/"):
            self.require_model(path.rpartition("/")[2])
            exchange.reply(200, {"id": self.model})
        elif path == "/v1/messages/count_tokens":
            exchange.reply(200, {"input_tokens": 1234})
        elif path == "/v1/messages":
            self._messages(exchange, body)
        else:
            super().route(exchange, path, body)

    def _messages(self, exchange, body):
        self.require_model(body["model"])
        for name in body.keys() & {"seed", "stream_options", "reasoning_effort", "response_format"}:
            raise invalid(f"{name}: Extra inputs are not permitted")
        self.check(body)
        seen = self._read(body)
        answer, written, thought = self.write(seen, body["max_tokens"], self.thinks(body))
        blocks = (
            [{"type": "thinking", "thinking": "Let me see.", "signature": self.new_state()}]
            if thought
            else []
        )
        stop = "max_tokens" if answer is None else "end_turn"
        if isinstance(answer, Call):
            blocks.append(
                {"type": "tool_use", "id": self.new_id(), "name": answer.name, "input": answer.arguments}
            )
            stop = "tool_use"
        elif answer:
            blocks.append({"type": "text", "text": answer})
        cached = CACHED_TOKENS if "cache_control" in json.dumps(body) else 0
        usage = {"input_tokens": seen.tokens, "output_tokens": written, "cache_read_input_tokens": cached}
        head = {"id": "msg_1", "type": "message", "role": "assistant", "model": self.model, "usage": usage}
        if body.get("stream"):
            _stream(exchange, head, blocks, stop)
        else:
            exchange.reply(200, {**head, "content": blocks, "stop_reason": stop})

    def _read(self, body):
        seen = Seen(texts_of(body.get("system")), tools=[tool["name"] for tool in body.get("tools", ())])
        for at, turn in enumerate(body["messages"]):
            seen.texts += texts_of(turn["content"])
            blocks = turn["content"] if isinstance(turn["content"], list) else []
            kinds = [block["type"] for block in blocks]
            if "tool_use" in kinds and self.thinks(body) and not self.issued(blocks[0].get("signature")):
                raise invalid(f"messages.{at}.content.0: Invalid `signature` in `thinking` block")
            seen.images += kinds.count("image")
            seen.results += [block["content"] for block in blocks if block["type"] == "tool_result"]
        return seen


def _stream(exchange, head, blocks, stop):
    def send(type, **fields):
        exchange.event({"type": type, **fields}, type)

    exchange.begin_events()
    send("message_start", message={**head, "content": [], "usage": {**head["usage"], "output_tokens": 1}})
    send("ping")
    for index, block in enumerate(blocks):
        kind = block["type"]
        if kind == "tool_use":
            start = {**block, "input": {}}
            deltas = [
                {"type": "input_json_delta", "partial_json": p} for p in pieces(json.dumps(block["input"]))
            ]
        else:
            start = {"type": kind, kind: ""}
            deltas = [{"type": f"{kind}_delta", kind: piece} for piece in pieces(block[kind])]
        if kind == "thinking":
            start["signature"] = ""
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        send("content_block_start", index=index, content_block=start)
        for delta in deltas:
            send("content_block_delta", index=index, delta=delta)
        send("content_block_stop", index=index)
    send(
        "message_delta", delta={"stop_reason": stop}, usage={"output_tokens": head["usage"]["output_tokens"]}
    )
    send("message_stop")
    exchange.end_events()
