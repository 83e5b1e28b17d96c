"""Turns an agent's steps into a trace, as plain data in MLflow's vocabulary."""

import hashlib
import json
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

from optimizer.core.values import Step, Usage

_SPAN_TYPES = {"model": "CHAT_MODEL", "tool": "TOOL", "interrupt": "GUARDRAIL", "step": "TASK"}
_CONVERSATIONS = ("messages", "contents", "input")
REPEATED_AT_MOST = 4000
"""Characters of a conversation that a model call's span repeats from the call before it."""


def storable(text: str, limit: int | None = None) -> str:
    """Text that every database takes: no NUL, no lone surrogate, and at most `limit` characters."""
    text = text.encode("utf-8", "replace").decode().replace("\0", "\ufffd")
    return text if limit is None or len(text) <= limit else text[: limit - 1] + "…"


def as_text(value: Any, limit: int | None = None) -> str:
    return storable(value if isinstance(value, str) else _json(value), limit)


def _json(value: Any) -> str:
    return storable(json.dumps(value, ensure_ascii=False, default=str))


def token_usage(usage: Usage) -> dict[str, int]:
    read, written = usage.input_tokens, usage.output_tokens
    return {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}


@dataclass(frozen=True, kw_only=True)
class Trace:
    key: str
    """What makes it unique in its store. Every id derives from this, so writing it twice leaves one."""
    name: str
    run: str
    input: Any
    output: Any = None
    error: str | None = None
    is_open: bool = False
    """Whether it is still to end, as at a pause. `ended` is then the time of the last event."""
    started: float
    ended: float
    steps: Sequence[Step] = ()
    usage: Usage
    tags: Mapping[str, str] = field(default_factory=dict)
    score: float | None = None
    feedback: str = ""
    expected: Any = None

    def digest(self, part: str = "") -> str:
        return hashlib.sha256(f"{self.key}/{part}".encode()).hexdigest()[:32]

    @property
    def id(self) -> str:
        return f"tr-{self.digest()}"

    def spans(self) -> list[dict[str, Any]]:
        """The root, then one for each step, under the nearest step whose path is a prefix of its own."""
        ended = 0.0 if self.is_open else self.ended
        root = Step("step", self.name, self.input, self.output, self.error, "", self.started, ended)
        root_id = self.digest("root")[:16]
        spans = [_span(self, root_id, None, root)]
        ids = [self.digest(str(index))[:16] for index in range(len(self.steps))]
        holders = {step.path: id for step, id in zip(self.steps, ids, strict=True) if step.kind != "model"}
        for step, id in zip(_without_repeats(self.steps), ids, strict=True):
            above = step.path.rpartition("/")[0]
            while above and above not in holders:
                above = above.rpartition("/")[0]
            spans.append(_span(self, id, holders[above] if above else root_id, step))
        if rest := self._unlisted_calls():
            spans.append(_span(self, self.digest("rest")[:16], root_id, rest))
        return spans

    def _unlisted_calls(self) -> Step | None:
        """The dashboard adds up spans, and a judge's calls, for one, are among no steps."""
        listed = sum((step.usage for step in self.steps if step.kind == "model" and step.usage), Usage())
        rest = Usage(
            self.usage.model_calls - listed.model_calls,
            max(0, self.usage.input_tokens - listed.input_tokens),
            max(0, self.usage.output_tokens - listed.output_tokens),
            self.usage.cost and max(0, self.usage.cost - (listed.cost or 0)),
        )
        if rest.model_calls <= 0:
            return None
        return Step("model", "other model calls", started=self.ended, ended=self.ended, usage=rest)


def _without_repeats(steps: Sequence[Step]) -> Iterator[Step]:
    """Each request holds the conversation so far, which would make a trace grow with its length squared."""
    seen: set[int] = set()
    shown: list[Any] = []
    shown_size = 0
    for step in steps:
        request = step.input if step.kind == "model" and isinstance(step.input, dict) else {}
        name = next((name for name in _CONVERSATIONS if isinstance(request.get(name), list)), None)
        if name is None:
            yield step
            continue
        messages = request[name]
        # Most requests extend the one before, and only the rest need be looked at.
        extends = messages[: len(shown)] == shown
        start, size = (len(shown), shown_size) if extends else (0, 0)
        texts = [json.dumps(message) for message in messages[start:]]
        is_new = [hash(text) not in seen for text in texts]
        seen.update(map(hash, texts))
        shown, shown_size = messages, size + sum(map(len, texts))
        if shown_size - sum(map(len, compress(texts, is_new))) > REPEATED_AT_MOST:
            new = list(compress(messages[start:], is_new))
            note = f"[Left out: {len(messages) - len(new)} messages that earlier calls show]"
            step = replace(step, input=request | {name: [{"role": "system", "content": note}, *new]})
        yield step


def _span(trace: Trace, id: str, parent: str | None, step: Step) -> dict[str, Any]:
    """The form that `mlflow.entities.Span.from_dict` reads. A step that has not ended is no success."""
    attributes = {
        "mlflow.traceRequestId": trace.id,
        "mlflow.spanType": _SPAN_TYPES[step.kind] if parent else "AGENT",
        "mlflow.spanInputs": step.input,
        "mlflow.spanOutputs": step.output,
    }
    ended = round(max(step.started, step.ended or trace.ended) * 1e6) * 1000
    events = []
    if step.error is not None:  # The dashboard shows a span's exception, and not its status's message.
        told = {"exception.type": "Error", "exception.message": storable(step.error)}
        events.append({"name": "exception", "time_unix_nano": ended, "attributes": told})
    if step.kind == "model":
        attributes |= {"mlflow.llm.model": step.name, "mlflow.message.format": "openai"}
        if isinstance(step.output, dict) and "choices" not in step.output:
            # The dashboard shows a conversation only for a whole completion.
            attributes["mlflow.spanOutputs"] = {"choices": [{"index": 0, "message": step.output}]}
        if step.usage:
            attributes["mlflow.chat.tokenUsage"] = token_usage(step.usage)
            if step.usage.cost is not None:
                attributes["mlflow.llm.cost"] = {"total_cost": step.usage.cost}
    status = "ERROR" if step.error is not None else "OK" if step.ended else "UNSET"
    return {
        "trace_id": _base64(trace.digest()),
        "span_id": _base64(id),
        "parent_span_id": parent and _base64(parent),
        "name": storable(step.name, 250),
        "kind": "SPAN_KIND_INTERNAL",
        "start_time_unix_nano": round(step.started * 1e6) * 1000,
        "end_time_unix_nano": ended,
        "events": events,
        "status": {"code": f"STATUS_CODE_{status}", "message": storable(step.error or "")},
        "attributes": {key: _json(value) for key, value in attributes.items()},
        "links": [],
    }


def _base64(hex: str) -> str:
    return b64encode(bytes.fromhex(hex)).decode()
