"""Learns what one model refuses, and rewrites later requests of the same kind to do without it."""

import json
import re
from collections.abc import Callable, Collection, Hashable

from optimizer.core.chunks import Json
from optimizer.core.faults import MALFORMED_CALL, Fault
from optimizer.core.profile import Profile
from optimizer.engine.models import effort
from optimizer.engine.models.histories import REPAIRS
from optimizer.engine.models.tokens import LIMITS

SAMPLING = ("temperature", "top_p", "top_k")
_OPTIONAL = (
    *SAMPLING, "seed", "response_format", "stream_options", "parallel_tool_calls", "frequency_penalty",
    "presence_penalty", "verbosity", "grammar", "tool_choice", "prompt_cache_key", "store",
)  # fmt: skip
_FEATURES = (*_OPTIONAL, "tools", "stream", "thinking", "reasoning")
_REFUSAL = re.compile(
    r"unsupported|(not|n't) (\w+ )?(support|permit|allow|accept|availab|implement)|unrecogni[sz]ed|unknown"
    r"|unexpected|unavailable|extra[ _](inputs|fields|forbidden)|only the default|deprecated|cannot both"
    r"|may only be set|cannot be combined|type' must be|invalid \w+ type"
)
_NEEDS_RESPONSES = re.compile(r"v1/responses|responses api|chatcompletion operation does not work")
_BAD_SCHEMA = re.compile(r"invalid (json )?schema(?! for function)|schema conversion failed")
_TOO_MANY = re.compile(
    r"max_\w*tokens.{0,80}(too large|less than|exceed|at most|range|maximum|<=)|in the completion\)"
    r"|max_tokens: \d+ >"
)
_RESPONSES = "responses"


class Quirks:
    """A setting may be refused only together with another, as `reasoning_effort` is with tools. So what is
    given up is remembered for one kind of request: those that use the same features."""

    def __init__(self, name: str, notify: Callable[[str], None]) -> None:
        self.learned = False
        """Whether the model has refused anything that can be mended."""
        self.starved: set[object] = set()
        """The values of `reasoning_effort` at which thinking has used up a request's limit on output."""
        self.broken_streams: set[int] = set()
        """Hashes of the requests whose stream broke off."""
        self.has_responses = True
        """False once the endpoint has turned out to lack the Responses API."""
        self._name = name
        self._notify = notify
        self._refused: dict[Hashable, frozenset[str]] = {}
        self._refused_limits: frozenset[str] = frozenset()
        self._repairs: frozenset[str] = frozenset()
        self._told: set[str] = set()

    def needs_responses(self, body: Json) -> bool:
        return _RESPONSES in self._refusals(body)

    def without_refused(self, body: Json) -> Json:
        refused = self._refusals(body)
        return {name: value for name, value in body.items() if name not in refused}

    def adapt(self, body: Json, profile: Profile) -> Json:
        """A chat request as this model is known to take it."""
        refused = self._refusals(body)
        sent = self.without_refused(body)
        if "reasoning_effort" in sent:
            del sent["reasoning_effort"]
            sent |= self._effort(body, profile)[1]
        limits = [sent.pop(name) for name in self._refused_limits if name in sent]
        if limits and (accepted := [name for name in LIMITS if name not in self._refused_limits]):
            sent.setdefault(accepted[0], limits[0])
        wanted = _format(body)
        if wanted in refused or (wanted and not profile.schemas):
            sent["messages"] = _asking_in_words(body)
        if wanted in refused:
            del sent["response_format"]
            if wanted == "json_schema" and "json_object" not in refused:
                sent["response_format"] = {"type": "json_object"}
        for words, repair in REPAIRS.items():
            if words in self._repairs:
                sent["messages"] = repair(sent["messages"])
        return sent

    def mend(self, body: Json, sent: Json, by_responses: bool, fault: Fault, profile: Profile) -> Json | None:
        """`body` for another try after `sent` was refused, or None if no change would help."""
        if not by_responses and fault.cause in ("request", "missing") and _NEEDS_RESPONSES.search(fault.text):
            self._remember(body, _RESPONSES)
            return body
        if fault.cause != "request" or fault.refusal_code == MALFORMED_CALL:
            return None
        if _TOO_MANY.search(fault.text):
            # Halved for this request alone, since the room left may depend on its prompt.
            halved = {name: body[name] // 2 for name in LIMITS if (body.get(name) or 0) >= 512}
            return {**body, **halved} if halved else None
        if _BAD_SCHEMA.search(fault.text):
            return _without_schema(body) if "response_format" in sent else None
        if repairs := _repairs_for(fault, sent["messages"]):
            self.learned = True
            self._repairs |= repairs
        elif name := _refused_setting(fault, sent, (*LIMITS, *_OPTIONAL)):
            self._give_up(body, _format(sent) if name == "response_format" else name)
        elif "reasoning_effort" in body and re.search("reasoning|thinking|effort", fault.text):
            self._step_down(body, sent, profile)
        return body if self.adapt(body, profile) != sent else None

    def loosened(self, body: Json, fault: Fault) -> Json | None:
        """`body` without `strict`, if its schema is one that the endpoint cannot enforce."""
        wanted = (body.get("response_format") or {}).get("json_schema") or {}
        if not (wanted.get("strict") and _BAD_SCHEMA.search(fault.text)):
            return None
        self.tell("cannot enforce a schema of the program's, so it is only asked to keep to it.")
        return {
            **body,
            "response_format": {"type": "json_schema", "json_schema": {**wanted, "strict": False}},
        }

    def learn_sampling(self, body: Json, sent: Json, fault: Fault) -> bool:
        """Whether a request in the provider's own format was refused for a setting that it can do without."""
        name = fault.cause == "request" and _refused_setting(fault, sent, SAMPLING)
        if name:
            self._give_up(body, name)
        return bool(name)

    def tell(self, notice: str) -> None:
        if notice not in self._told:
            self._told.add(notice)
            self._notify(f"{self._name} {notice}")

    def _refusals(self, body: Json) -> frozenset[str]:
        return self._refused.get(_kind(body), frozenset())

    def _remember(self, body: Json, refused: str) -> None:
        self.learned = True
        self._refused[_kind(body)] = self._refusals(body) | {refused}

    def _give_up(self, body: Json, name: str) -> None:
        if name in LIMITS:
            self.learned = True
            self._refused_limits |= {name}
            return
        self._remember(body, name)
        if name != "stream_options":
            self.tell(f"refuses {name}, so such requests go without it.")

    def _effort(self, body: Json, profile: Profile) -> tuple[str, Json]:
        """The first form of the request's effort that has not been refused, and its name among refusals."""
        forms = {f"effort {place}": form for place, form in enumerate(effort.forms(profile.server, body))}
        left = ((name, form) for name, form in forms.items() if name not in self._refusals(body))
        return next(left, ("", {}))

    def _step_down(self, body: Json, sent: Json, profile: Profile) -> None:
        name, form = self._effort(body, profile)
        already_done = any(sent.get(key) != value for key, value in form.items() if key not in LIMITS)
        if name and not already_done:
            self._remember(body, name)
            asked = body["reasoning_effort"]
            self.tell(
                f'refuses a reasoning effort of "{asked}", so it gets the nearest that it takes, if any.'
            )


def _kind(body: Json) -> Hashable:
    choice = body.get("tool_choice")
    features = frozenset(name for name in _FEATURES if name in body)
    return features, _format(body), str(body.get("reasoning_effort")), isinstance(choice, str) and choice


def _format(body: Json) -> str:
    wanted = body.get("response_format")
    return str(wanted.get("type")) if isinstance(wanted, dict) else ""


def _repairs_for(fault: Fault, messages: list[Json]) -> set[str]:
    named = {words for words in REPAIRS if re.search(words, fault.text)}
    return {words for words in named if REPAIRS[words](messages) != messages}


def _refused_setting(fault: Fault, sent: Json, among: Collection[str]) -> str | None:
    if not _REFUSAL.search(fault.text):
        return None
    text = re.sub(
        "json_schema|json_object|json mode|mime type", "response_format", f"{fault.param} {fault.text}"
    )
    return next((word for word in re.findall(r"\w+", text) if word in among and word in sent), None)


def _without_schema(body: Json) -> Json | None:
    """A schema that the endpoint cannot enforce is asked for in words, unless the program insists on it."""
    if _format(body) != "json_schema" or body["response_format"].get("json_schema", {}).get("strict"):
        return None
    rest = {name: value for name, value in body.items() if name != "response_format"}
    return {**rest, "messages": _asking_in_words(body)}


def _asking_in_words(body: Json) -> list[Json]:
    wanted = body["response_format"]
    first, *rest = body["messages"]
    if wanted["type"] == "text":
        return [first, *rest]
    schema = (wanted.get("json_schema") or {}).get("schema")
    words = "Answer with JSON only" + (f", matching this schema: {json.dumps(schema)}" if schema else ".")
    if first.get("role") == "system" and isinstance(first.get("content"), str):
        return [{**first, "content": f"{first['content']}\n\n{words}"}, *rest]
    return [{"role": "system", "content": words}, first, *rest]
