"""Requests for embeddings, in OpenAI's format and in Gemini's."""

import base64
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from optimizer.core.chunks import Json
from optimizer.engine.gateway.formats import gemini
from optimizer.engine.models import BadRequest, tokens
from optimizer.engine.models.forwarding import Forward
from optimizer.engine.models.model import Model

Vector = Sequence[float]


@dataclass(frozen=True)
class Batch:
    """The inputs of one request, as the model that serves it takes them."""

    inputs: list[Any]
    settings: Json
    forward: Callable[[list[Any]], Forward]
    """The request for some of the inputs. Its completion has "vectors"."""


class Embeddings:
    def __init__(self, body: Json, sdk: str) -> None:
        self.sdk = sdk
        self.asked: str = body["model"]
        given = body["input"]
        is_one = isinstance(given, str) or (given and isinstance(given[0], int))  # A text, or its tokens.
        self.texts: list[Any] = [given] if is_one else list(given)
        self._body = body

    def batch(self, model: Model) -> Batch:
        settings = {
            key: value for key, value in self._body.items() if key not in ("input", "encoding_format")
        }
        return _compatible(self.texts, settings, model)

    def reply_from(self, vectors: list[Vector], model: str, read: int) -> Json:
        encode = _base64 if self._body.get("encoding_format") == "base64" else list
        data = [
            {"object": "embedding", "index": index, "embedding": encode(vector)}
            for index, vector in enumerate(vectors)
        ]
        usage = {"prompt_tokens": read, "total_tokens": read}
        return {"object": "list", "model": model, "data": data, "usage": usage}


class EmbedContents:
    sdk = "gemini"

    def __init__(self, body: Json, version: str, model: str, method: str) -> None:
        self.asked = model
        self._version = version
        self._is_one = method == "embedContent"
        self._requests = [gemini.camel(request) for request in ([body] if self._is_one else body["requests"])]
        self.texts = [_text(request) for request in self._requests]

    def batch(self, model: Model) -> Batch:
        if model.name.startswith("gemini/"):
            inputs = [{**request, "model": f"models/{model.id}"} for request in self._requests]
            return Batch(inputs, {}, partial(self._forward, model))
        if any("text" not in part for request in self._requests for part in request["content"]["parts"]):
            raise BadRequest(
                f"Only text can be embedded by {model.name}. Pass --embedding-model gemini/NAME."
            )
        size = self._requests[0].get("outputDimensionality") if self._requests else None
        return _compatible(self.texts, {"dimensions": size} if size else {}, model)

    def reply_from(self, vectors: list[Vector], model: str, read: int) -> Json:
        embeddings = [{"values": list(vector)} for vector in vectors]
        return {"embedding": embeddings[0]} if self._is_one else {"embeddings": embeddings}

    def _forward(self, model: Model, requests: list[Json]) -> Forward:
        def read(events: list[Json]) -> Json:
            counted = (events[0].get("usageMetadata") or {}).get("promptTokenCount")
            usage = {"prompt_tokens": counted or tokens.estimate([_text(request) for request in requests])}
            vectors = [embedding["values"] for embedding in events[0]["embeddings"]]
            return {"choices": [], "usage": usage, "vectors": vectors}

        smallest = {"requests": [{"model": f"models/{model.id}", "content": {"parts": [{"text": "OK"}]}}]}
        route = gemini.path(self._version, model.id, "batchEmbedContents")
        return Forward(model, route, {"requests": requests}, read, smallest, own=True, copies=0)


def _text(request: Json) -> str:
    return "\n".join(part.get("text") or "" for part in request["content"]["parts"])


def _compatible(texts: list[Any], settings: Json, model: Model) -> Batch:
    settings = {**settings, "model": model.id}

    def forward(inputs: list[Any]) -> Forward:
        body, smallest = {**settings, "input": inputs}, {**settings, "input": ["OK"]}
        return Forward(model, "/embeddings", body, _vectors, smallest, copies=0)

    return Batch(texts, settings, forward)


def _vectors(events: list[Json]) -> Json:
    data = sorted(events[0]["data"], key=lambda entry: entry.get("index") or 0)
    return {"choices": [], "usage": events[0].get("usage"), "vectors": [entry["embedding"] for entry in data]}


def _base64(vector: Vector) -> str:
    return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
