"""A scripted OpenAI-compatible server on loopback, for testing programs without a model."""

import json
import re
import time
import traceback
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from optimizer.core import chunks
from optimizer.testing.listener import Exchange, Listener, error_body

_DIMENSIONS = 64


@dataclass(frozen=True)
class Reply:
    """One answer. With a `status` of 400 or more, `content` is the error's message."""

    content: str | None = None
    tool_calls: Sequence[Mapping[str, Any]] | None = None
    finish_reason: str | None = None
    status: int = 200
    headers: Mapping[str, str] | None = None
    raw: Any = None
    """The whole body of the response instead: JSON data, or text or bytes to send as they are."""
    hang_up: bool = False
    """Drop the connection instead of answering; in a stream, after the first piece of text."""


def call(name: str, /, **arguments: Any) -> Reply:
    """A reply that calls one tool."""
    function = {"name": name, "arguments": json.dumps(arguments)}
    return Reply(tool_calls=[{"type": "function", "function": function}])


class ScriptedServer:
    """Answers each chat completion with `script(body)`: text, a message as a dict, or a `Reply`.

    The script runs in one thread per connection. If it raises, the caller gets HTTP 400 with the error.
    Usage is counted as one token for every four characters. An embedding counts its text's words.
    """

    def __init__(
        self,
        script: Callable[[dict[str, Any]], str | dict[str, Any] | Reply],
        *,
        latency: float = 0,
        key: str | None = "test-key",
        port: int = 0,
    ) -> None:
        self.script = script
        self.latency = latency
        self.key = key
        self.requests: list[dict[str, Any]] = []
        self._listener = Listener(self._answer, port)
        self.port = self._listener.port
        self.url = f"http://127.0.0.1:{self.port}/v1"
        self.env = {
            "OPENAI_BASE_URL": self.url,
            "OPENAI_API_KEY": key or "unused",
            "OPTIMIZE_MODEL": "openai/scripted",
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._listener.close()

    def _answer(self, exchange: Exchange) -> None:
        data = exchange.body()
        if self.key and exchange.headers.get("Authorization") != f"Bearer {self.key}":
            exchange.reply(401, error_body("Incorrect API key provided.", "invalid_api_key"))
        elif exchange.path == "/v1/models":
            exchange.reply(200, {"object": "list", "data": [{"id": "scripted", "object": "model"}]})
        elif exchange.path == "/v1/chat/completions":
            self._complete(exchange, json.loads(data))
        elif exchange.path == "/v1/embeddings":
            exchange.reply(200, _embeddings(json.loads(data)))
        else:
            exchange.reply(404, error_body(f"No route {exchange.path}.", "not_found"))

    def _complete(self, exchange: Exchange, body: dict[str, Any]) -> None:
        if not body.get("messages"):  # How a model's name is checked without spending.
            exchange.reply(400, error_body('"messages" is empty.', "invalid_request_error"))
            return
        self.requests.append(body)
        if self.latency:
            time.sleep(self.latency)
        try:
            answer = self.script(body)
            if not isinstance(answer, str | dict | Reply):
                raise TypeError(f"it returned {answer!r}, not text, a dict or a Reply")
        except Exception as error:
            traceback.print_exc()
            answer = Reply(f"The script failed: {error!r}", status=400)
        reply = answer if isinstance(answer, Reply) else Reply(answer if isinstance(answer, str) else None)
        if reply.raw is not None:
            raw = reply.raw.encode() if isinstance(reply.raw, str) else reply.raw
            exchange.reply(reply.status, raw, reply.headers)
        elif reply.status >= 400:
            failure = error_body(reply.content or f"Scripted HTTP {reply.status}.", "scripted")
            exchange.reply(reply.status, failure, reply.headers)
        else:
            message = answer if isinstance(answer, dict) else _message(reply, body)
            _send(exchange, _completion(body, message, reply.finish_reason), body, reply)


def _message(reply: Reply, body: dict[str, Any]) -> dict[str, Any]:
    turn = len(body.get("messages", ()))
    calls = [{"id": f"call_{turn}_{place}", **each} for place, each in enumerate(reply.tool_calls or ())]
    return {"content": reply.content, **({"tool_calls": calls} if calls else {})}


def _completion(body: dict[str, Any], message: dict[str, Any], finish_reason: str | None) -> dict[str, Any]:
    read, written = _tokens(body.get("messages", ())), _tokens([message])
    reason = finish_reason or ("tool_calls" if message.get("tool_calls") else "stop")
    return {
        "id": "chatcmpl-scripted",
        "object": "chat.completion",
        "created": 0,
        "model": body.get("model"),
        "choices": [{"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}],
        "usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written},
    }


def _embeddings(body: dict[str, Any]) -> dict[str, Any]:
    texts = [body["input"]] if isinstance(body["input"], str) else list(map(str, body["input"]))
    data = [{"index": index, "embedding": _word_counts(text)} for index, text in enumerate(texts)]
    read = _tokens([{"content": text} for text in texts])
    return {"object": "list", "model": body.get("model"), "data": data, "usage": {"prompt_tokens": read}}


def _word_counts(text: str) -> list[float]:
    vector = [0.0] * _DIMENSIONS
    for word in re.findall(r"\w+", text.lower()):
        vector[zlib.crc32(word.encode()) % _DIMENSIONS] += 1
    return vector


def _tokens(messages: Sequence[dict[str, Any]]) -> int:
    size = sum(len(str(each.get(part) or "")) for each in messages for part in ("content", "tool_calls"))
    return max(1, size // 4)


def _send(exchange: Exchange, completion: dict[str, Any], body: dict[str, Any], reply: Reply) -> None:
    exchange.close_connection |= reply.hang_up
    if not body.get("stream"):
        if not reply.hang_up:
            exchange.reply(200, completion, reply.headers)
        return
    if not (body.get("stream_options") or {}).get("include_usage"):
        del completion["usage"]
    exchange.begin_events()
    for place, chunk in enumerate(chunks.split(completion, piece=8)):
        if reply.hang_up and place == 2:
            return
        exchange.event(chunk)
    exchange.event("[DONE]")
    exchange.end_events()
