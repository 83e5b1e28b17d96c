"""Gemini, with its own API."""

import base64
import json
from typing import ClassVar

from tests.engine.models.providers.wire import KEY, Call, Refusal, Seen, StandIn, pieces

UNSIGNED = "Function call is missing a thought_signature in functionCall parts."


def error(status, name, message, **more):
    return Refusal(status, [{"error": {"code": status, "message": message, "status": name, **more}}])


def invalid(message):
    return error(400, "INVALID_ARGUMENT", message)


def silent(finish_reason):
    choice = {"index": 0, "finish_reason": finish_reason}
    return Refusal(200, {"choices": [choice], "usage": {"prompt_tokens": 9, "total_tokens": 9}})


class Gemini(StandIn):
    """Sources: securo-finance/securo#884 (signatures in chat completions), vercel/ai#16540 (a schema with
    tools), other clients' public test fixtures (a blocked prompt, an overflow), and the `google-genai` SDK's
    types (generateContent and interactions)."""

    prefix, model, base, given, thinking = "gemini", "gemini-3.5-flash", "/v1beta/openai", "", 40
    wrong_key = invalid("API key not valid. Please pass a valid API key.")
    wrong_model = error(404, "NOT_FOUND", "models/{} is not found for API version v1beta.")
    faults: ClassVar = {
        "cap": error(429, "RESOURCE_EXHAUSTED", "Your project has exceeded its monthly spending cap."),
        "busy": error(
            429, "RESOURCE_EXHAUSTED", "You exceeded your current quota.", details=[{"retryDelay": "0.01s"}]
        ),
        "region": error(400, "FAILED_PRECONDITION", "User location is not supported for the API use."),
        "overflow": invalid("The input token count (1200000) exceeds the maximum number of tokens allowed."),
        "filter": silent("content_filter: PROHIBITED_CONTENT"),
        "malformed": silent("function_call_filter: MALFORMED_FUNCTION_CALL"),
    }

    def authorize(self, exchange):
        if exchange.path.startswith(self.base):
            super().authorize(exchange)
        elif exchange.headers.get("x-goog-api-key") != KEY:
            raise self.wrong_key

    def listing(self):
        return {"object": "list", "data": [{"id": f"models/{self.model}", "owned_by": "google"}]}

    def check(self, body):
        for name in body.keys() & {"seed", "store", "grammar", "frequency_penalty"}:
            raise invalid(f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.')
        if body.get("tools") and body.get("response_format"):
            raise invalid("Function calling with a response mime type: 'application/json' is unsupported")
        for message in body["messages"]:
            for call in (message.get("tool_calls") or ())[:1]:
                signature = call.get("extra_content", {}).get("google", {}).get("thought_signature")
                if not self.issued(signature) and signature != "skip_thought_signature_validator":
                    raise invalid(UNSIGNED)

    def thinks(self, body):
        return True

    def dress(self, message, body):
        for call in message.get("tool_calls", ()):
            call["extra_content"] = {"google": {"thought_signature": self.new_state()}}

    def route(self, exchange, path, body):
        model, _, method = path.partition("/models/")[2].partition(":")
        if method == "batchEmbedContents":
            texts = [request["content"]["parts"][0]["text"] for request in body["requests"]]
            exchange.reply(200, {"embeddings": [{"values": self.embed(text)} for text in texts]})
        elif method == "countTokens":
            exchange.reply(200, {"totalTokens": 1234})
        elif path.endswith("/interactions"):
            self.require_model(body["model"])
            self._interact(exchange, body)
        elif method:
            self.require_model(model)
            self._generate(exchange, body, method == "streamGenerateContent")
        else:
            super().route(exchange, path, body)

    def _generate(self, exchange, body, streamed):
        seen = self._read(body)
        answer, written, thought = self.write(
            seen, body.get("generationConfig", {}).get("maxOutputTokens"), True
        )
        if isinstance(answer, Call):
            signature = base64.urlsafe_b64encode(self.new_state().encode()).decode()
            parts = [
                {
                    "functionCall": {"name": answer.name, "args": answer.arguments},
                    "thoughtSignature": signature,
                }
            ]
        else:
            parts = [{"text": piece} for piece in (pieces(answer or " ") if streamed else [answer or ""])]
        events = [{"candidates": [{"content": {"role": "model", "parts": [part]}}]} for part in parts]
        events[-1]["candidates"][0]["finishReason"] = "MAX_TOKENS" if answer is None else "STOP"
        events[-1]["usageMetadata"] = {
            "promptTokenCount": seen.tokens,
            "candidatesTokenCount": written - thought,
            "thoughtsTokenCount": thought,
        }
        if not streamed:
            return exchange.reply(200, events[0])
        exchange.begin_events()
        for event in events:
            exchange.event(event)
        exchange.end_events()

    def _interact(self, exchange, body):
        """Its id is the state: the results so far."""
        given = body["input"]
        steps = [{"type": "text", "text": given}] if isinstance(given, str) else given
        results = json.loads(body.get("previous_interaction_id", "[]"))
        results += [step["result"] for step in steps if step["type"] == "function_result"]
        tools = [tool.get("name", "") for tool in body.get("tools", ())]
        seen = Seen([step["text"] for step in steps if "text" in step], results, tools)
        limit = body.get("generation_config", {}).get("max_output_tokens")
        answer, written, thought = self.write(seen, limit, True)
        usage = {
            "total_input_tokens": seen.tokens,
            "total_output_tokens": written - thought,
            "total_thought_tokens": thought,
        }
        head = {
            "id": json.dumps(results),
            "status": "incomplete" if answer is None else "completed",
            "usage": usage,
        }
        if isinstance(answer, Call):
            start = {"type": "function_call", "id": self.new_id(), "name": answer.name, "arguments": {}}
            step = {**start, "arguments": answer.arguments}
            deltas = [
                {"type": "arguments_delta", "arguments": part}
                for part in pieces(json.dumps(answer.arguments))
            ]
        else:
            start = {"type": "model_output"}
            step = {**start, "content": [{"type": "text", "text": answer or ""}]}
            deltas = [{"type": "text", "text": part} for part in pieces(answer or "")]
        if not body.get("stream"):
            return exchange.reply(200, {**head, "steps": [step]})
        exchange.begin_events()
        exchange.event(
            {"event_type": "interaction.created", "interaction": {"id": head["id"], "status": "in_progress"}}
        )
        exchange.event({"event_type": "step.start", "index": 0, "step": start})
        for delta in deltas:
            exchange.event({"event_type": "step.delta", "index": 0, "delta": delta})
        exchange.event({"event_type": "step.stop", "index": 0})
        exchange.event({"event_type": "interaction.completed", "interaction": head})
        exchange.end_events()

    def _read(self, body):
        declared = [made for tool in body.get("tools", ()) for made in tool.get("functionDeclarations", ())]
        seen = Seen([], tools=[function["name"] for function in declared])
        for content in [body.get("systemInstruction", {"parts": []}), *body["contents"]]:
            for part in content["parts"]:
                signature = base64.urlsafe_b64decode(part.get("thoughtSignature", "")).decode()
                if "functionCall" in part and not self.issued(signature):
                    raise invalid(UNSIGNED)
                if "functionResponse" in part:
                    [result] = part["functionResponse"]["response"].values()
                    seen.results.append(result if isinstance(result, str) else json.dumps(result))
                seen.texts += [part["text"]] if "text" in part else []
                seen.images += "inlineData" in part
        return seen
