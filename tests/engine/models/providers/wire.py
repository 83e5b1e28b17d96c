"""What all stand-ins share: a scripted mind, a bill, and the chat completions format.

Nothing here uses the product's own translations, so a mistake in one cannot hide itself.
"""

import itertools
import json
from dataclasses import dataclass, field

from optimizer.testing.listener import Listener

KEY = "sk-standin-0123456789"


@dataclass
class Seen:
    """A request as the model sees it, in whichever format it came."""

    texts: list
    results: list = field(default_factory=list)
    tools: list = field(default_factory=list)
    images: int = 0

    @property
    def text(self):
        return "\n".join(self.texts)

    @property
    def tokens(self):
        return 1 + len(self.text + "".join(self.results)) // 4 + 800 * self.images


@dataclass
class Call:
    name: str
    arguments: dict


@dataclass
class Refusal(Exception):
    """A response other than the model's reply. A mind may raise one."""

    status: int
    body: object
    headers: dict = field(default_factory=dict)


def error(status, message, code=None, *, type="invalid_request_error", param=None, **more):
    """In OpenAI's shape."""
    return Refusal(
        status, {"error": {"message": message, "type": type, "param": param, "code": code, **more}}
    )


def texts_of(content):
    if isinstance(content, list):
        return [part["text"] for part in content if "text" in part]
    return [content] if content else []


def pieces(text):
    return [text[start : start + 7] for start in range(0, len(text), 7)]


class StandIn:
    """A provider on loopback. `mind(Seen)` gives text or a Call."""

    prefix = ""
    model = ""
    base = "/v1"
    """Where its chat completions lie."""
    given = "/v1"
    """The part of that which its users put into their variable."""
    needs_key = True
    thinking = 0
    """Tokens that the model spends before each answer, unless told not to think."""
    reasoning_fields = frozenset()
    """What its own replies hold, and so all that it may be sent."""
    wrong_key = error(401, "Invalid API key", "invalid_api_key")
    wrong_model = error(
        404, "The model `{}` does not exist or you do not have access to it.", "model_not_found"
    )
    faults = ()

    def __init__(self, mind):
        self.mind = mind
        self.requests = []
        """The path, headers and body of every POST."""
        self.refused = []
        self.billed = []
        """The input and output tokens of each reply."""
        self.name = f"{self.prefix}/{self.model}"
        self.states = []
        """The reasoning state of each reply that had any."""
        self._numbers = itertools.count()
        self._listener = Listener(self._answer)
        self.root = f"http://127.0.0.1:{self._listener.port}"

    def close(self):
        self._listener.close()

    @property
    def env(self):
        key = {f"{self.prefix.upper()}_API_KEY": KEY} if self.needs_key else {}
        return {f"{self.prefix.upper()}_BASE_URL": self.root + self.given, **key}

    def check(self, body):
        """Raises what the provider answers to a chat request that it does not take."""

    def dress(self, message, body):
        """Adds to a reply what the provider does."""

    def thinks(self, body):
        return body.get("reasoning_effort") != "none"

    def listing(self):
        return {"object": "list", "data": [{"id": self.model, "object": "model", "owned_by": self.prefix}]}

    def new_state(self):
        self.states.append(state := f"state-{self.prefix}-{next(self._numbers)}-to-send-back")
        return state

    def issued(self, state):
        return state in self.states

    def new_id(self):
        return f"call_{next(self._numbers):024}"

    def authorize(self, exchange):
        if self.needs_key and exchange.headers.get("Authorization") != f"Bearer {KEY}":
            raise self.wrong_key

    def require_model(self, name):
        if name != self.model:
            body = json.dumps(self.wrong_model.body).replace("{}", str(name), 1)
            raise Refusal(self.wrong_model.status, json.loads(body))

    def route(self, exchange, path, body):
        if path == f"{self.base}/models":
            exchange.reply(200, self.listing())
        elif path == f"{self.base}/chat/completions":
            self._chat(exchange, body)
        elif path == f"{self.base}/embeddings":
            data = [{"index": at, "embedding": self.embed(text)} for at, text in enumerate(body["input"])]
            exchange.reply(200, {"data": data, "usage": {"prompt_tokens": 10 * len(data)}})
        else:
            raise error(404, f"Invalid URL ({exchange.command} {path})")

    def embed(self, text):
        self.billed.append((10, 0))
        return [float(len(text)), 0.5]

    def write(self, seen, limit, thinks):
        """The answer, or None if it is cut off; the tokens written; and how many of them were thinking."""
        answer = self.mind(seen)
        thought = self.thinking if thinks else 0
        written = thought + 1 + len(str(answer)) // 4
        if limit and written > limit:
            answer, written, thought = None, limit, min(thought, limit)
        self.billed.append((seen.tokens, written))
        return answer, written, thought

    def _answer(self, exchange):
        data = exchange.body()
        body = json.loads(data) if data else None
        if body is not None:
            self.requests.append((exchange.path, exchange.headers, body))
        try:
            self.authorize(exchange)
            self.route(exchange, exchange.path.partition("?")[0], body)
        except Refusal as refusal:
            self.refused.append(refusal)
            exchange.reply(refusal.status, refusal.body, refusal.headers)

    def _chat(self, exchange, body):
        self.require_model(body.get("model"))
        messages = body.get("messages")
        if not messages:
            raise error(400, "Invalid 'messages': empty array.", "empty_array", param="messages")
        self.check(body)
        self._check_history(messages)
        answer, written, thought = self.write(
            seen := _seen(body),
            body.get("max_tokens") or body.get("max_completion_tokens"),
            self.thinks(body),
        )
        message, finish = (
            {"role": "assistant", "content": answer or ""},
            "length" if answer is None else "stop",
        )
        if isinstance(answer, Call):
            function = {"name": answer.name, "arguments": json.dumps(answer.arguments)}
            call = {"id": self.new_id(), "type": "function", "function": function}
            message, finish = {"role": "assistant", "content": None, "tool_calls": [call]}, "tool_calls"
        if self.thinks(body):
            self.dress(message, body)
        usage = {
            "prompt_tokens": seen.tokens,
            "completion_tokens": written,
            "total_tokens": seen.tokens + written,
            "completion_tokens_details": {"reasoning_tokens": thought},
        }
        head = {"id": "chatcmpl-1", "created": 1, "model": self.model}
        if body.get("stream"):
            _stream(exchange, head, message, finish, usage if body.get("stream_options") else None)
        else:
            choice = {"index": 0, "message": message, "finish_reason": finish}
            exchange.reply(200, {**head, "object": "chat.completion", "choices": [choice], "usage": usage})

    def _check_history(self, messages):
        """Stricter than some providers: another model's reasoning must reach none of them."""
        usual = {"role", "content", "name", "tool_calls", "tool_call_id", "refusal"}
        open_calls = set()
        for at, message in enumerate(messages):
            for name in message.keys() - usual - self.reasoning_fields:
                raise error(400, f"'messages.{at}' : property '{name}' is unsupported")
            if message["role"] == "tool":
                if message["tool_call_id"] not in open_calls:
                    raise error(400, "A message with role 'tool' must answer a preceding 'tool_calls'.")
                open_calls.remove(message["tool_call_id"])
            elif open_calls:
                raise error(400, "A message with 'tool_calls' must be followed by a tool message for each.")
            else:
                open_calls = {call["id"] for call in message.get("tool_calls") or ()}


def _seen(body):
    seen = Seen([], tools=[tool["function"]["name"] for tool in body.get("tools") or ()])
    for message in body["messages"]:
        content = message.get("content")
        (seen.results if message["role"] == "tool" else seen.texts).extend(texts_of(content))
        seen.images += isinstance(content, list) and sum(part["type"] == "image_url" for part in content)
    return seen


def _stream(exchange, head, message, finish, usage):
    def send(delta, finish=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        exchange.event({**head, "object": "chat.completion.chunk", "choices": [choice]})

    exchange.begin_events()
    send({"role": "assistant"})
    for name, value in sorted(message.items(), reverse=True):
        if name == "tool_calls":
            [call] = value
            send({name: [{**call, "index": 0, "function": {**call["function"], "arguments": ""}}]})
            for piece in pieces(call["function"]["arguments"]):
                send({name: [{"index": 0, "function": {"arguments": piece}}]})
        elif name != "role":
            for piece in pieces(value) if isinstance(value, str) else [[part] for part in value or ()]:
                send({name: piece})
    send({}, finish)
    if usage:
        exchange.event({**head, "object": "chat.completion.chunk", "choices": [], "usage": usage})
    exchange.event("[DONE]")
    exchange.end_events()
