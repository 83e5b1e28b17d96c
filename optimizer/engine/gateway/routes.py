"""The gateway's fixed routes for models. No part of a request's path is ever passed on."""

import json
import re
from collections.abc import Callable
from urllib.parse import unquote

from optimizer.core.chunks import Json
from optimizer.engine.gateway.calls import Call
from optimizer.engine.gateway.formats.anthropic import Messages
from optimizer.engine.gateway.formats.embeddings import EmbedContents, Embeddings
from optimizer.engine.gateway.formats.gemini import GenerateContent
from optimizer.engine.gateway.formats.responses import Responses
from optimizer.engine.gateway.session import Session
from optimizer.engine.gateway.upstream import Upstream
from optimizer.engine.gateway.wire import Exchange
from optimizer.engine.models.routing import Routing

_OPENAI = re.compile(
    r"(?:/v1|(?P<azure>/openai)(?:/v1|/deployments/(?P<deployment>[^/]+))?)?"
    r"/(?P<route>chat/completions|responses|embeddings)"
)
_ANTHROPIC = re.compile(r"/v1/messages(?P<counting>/count_tokens)?")
_GEMINI = re.compile(
    r"/(?P<version>v1|v1beta|v1alpha)/models/(?P<model>[^:]+):"
    r"(?P<method>generateContent|streamGenerateContent|countTokens|embedContent|batchEmbedContents)"
)


class Routes:
    def __init__(self, upstream: Upstream, routing: Routing, judge_model: str | None) -> None:
        self._upstream = upstream
        self._routing = routing
        self._judge_model = judge_model

    def serving(self, session: Session, asked: str | None, sdk: str = "openai") -> str:
        if session.grading:  # Rollouts on different models are compared by one judge.
            return self._judge_model or self._routing.serving(asked, sdk=sdk)
        return self._routing.serving(asked, session.model, sdk)

    def post(self, exchange: Exchange, session: Session, path: str, data: bytes) -> bool:
        """Answers the request, if there is such a route."""
        handlers: dict[re.Pattern[str], Callable[[Exchange, Session, re.Match[str], Json], None]] = {
            _OPENAI: self._openai,
            _ANTHROPIC: self._anthropic,
            _GEMINI: self._gemini,
        }
        for pattern, handle in handlers.items():
            if found := pattern.fullmatch(unquote(path)):
                body = json.loads(data)
                if not isinstance(body, dict):
                    raise ValueError("its body is not a JSON object")
                handle(exchange, session, found, body)
                return True
        return False

    def _openai(self, exchange: Exchange, session: Session, path: re.Match[str], body: Json) -> None:
        sdk = "azure" if path["azure"] else "openai"
        if path["deployment"]:
            body["model"] = path["deployment"]
        if path["route"] == "embeddings":
            self._embed(exchange, session, Embeddings(body, sdk))
        elif path["route"] == "responses":
            request = Responses(body, session.conversations)
            self._call(exchange, session, body.get("model"), sdk).serve(request)
        else:
            self._call(exchange, session, body.get("model"), sdk).chat(body)

    def _anthropic(self, exchange: Exchange, session: Session, path: re.Match[str], body: Json) -> None:
        request = Messages(body, {name.lower(): value for name, value in exchange.headers.items()})
        call = self._call(exchange, session, body.get("model"), "anthropic")
        (call.count_tokens if path["counting"] else call.serve)(request)

    def _gemini(self, exchange: Exchange, session: Session, path: re.Match[str], body: Json) -> None:
        version, model, method = path.group("version", "model", "method")
        if "embed" in method.lower():
            self._embed(exchange, session, EmbedContents(body, version, model, method))
            return
        request = GenerateContent(body, version, model, method)
        call = self._call(exchange, session, model, "gemini")
        (call.count_tokens if method == "countTokens" else call.serve)(request)

    def _call(self, exchange: Exchange, session: Session, asked: str | None, sdk: str) -> Call:
        return Call(exchange, session, self._upstream, self.serving(session, asked, sdk))

    def _embed(self, exchange: Exchange, session: Session, request: Embeddings | EmbedContents) -> None:
        model = self._routing.embedding(request.asked, request.sdk)
        Call(exchange, session, self._upstream, model).embed(request)
