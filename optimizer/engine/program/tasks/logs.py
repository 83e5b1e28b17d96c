"""Finds the requests and the replies in an application's log, or in an export from Langfuse or LangSmith."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from optimizer.engine.options import Options
from optimizer.engine.program.tasks import chats, ratings
from optimizer.engine.program.tasks.paths import ABSENT, as_data, find, named, parse, plain

REPLY = "reply"
"""What --expected-column calls the replies of any log."""
_BODIES = ("inputs", "request", "requestbody")
_REQUESTS = (
    "input", *_BODIES, *chats.COLUMNS, "prompt", "question", "query", "usermessage", "userinput", "message",
)  # fmt: skip
_REPLIES = ("response", "responsebody", REPLY, "assistantmessage", "assistantresponse", "botresponse")
_ANSWERS = ("outputs", "output", "completion", "answer")
"""These are as often right answers, so other columns must show that the file is a log."""
_PARENTS = ("parentrunid", "parentobservationid")
_OF_EXPORTS = {*_PARENTS, "traceid", "runtype", "dottedorder", "projectid", "bookmarked", "observationcount"}
_OF_LOGS = {"timestamp", "sessionid", "requestid", "latency", "latencyms"}
_REPEAT_THE_REPLY = {"outputspreview", "events", "childruns", "observations", "toolcalls"}

_API_REQUESTS = ("messages", "contents", "kwargs.messages")
_API_REPLIES = (
    "choices.0.message", "choices.0.text", "candidates.0.content", "output_text", "generations.0.0.text",
    "generations.0.text", "messages.-1",
)  # fmt: skip


@dataclass(frozen=True)
class Log:
    """The columns of a log."""

    request: str
    reply: str
    is_wrapped: bool
    """Whether they hold the bodies of API calls, or a function's arguments and result."""
    is_dataset: bool = False
    """Whether it is an export of a data set, whose outputs people have chosen as the right ones."""

    def opened(self, record: dict[str, Any]) -> tuple[dict[str, Any], Any]:
        """The row without its reply, and the reply."""
        if self.is_wrapped:
            record = {name: _unquoted(cell) for name, cell in record.items()}
        reply = record.get(self.reply)
        rest = {
            name: cell
            for name, cell in record.items()
            if name != self.reply and plain(name) not in _REPEAT_THE_REPLY
        }
        return rest, reply_in(reply) if self.is_wrapped or isinstance(reply, dict) else reply

    def request_in(self, value: Any) -> Any:
        return _request_in(as_data(value)) if self.is_wrapped else chats.turns_of(value) or value

    def asks(self, record: dict[str, Any]) -> bool:
        return self.request_in(_unquoted(record.get(self.request))) not in (None, "", [], {})


def find_log(names: Sequence[str], options: Options) -> Log | None:
    """None unless the names show that the file holds what an application said."""
    have = {plain(name): name for name in names}
    request = next((name for name in _REQUESTS if name in have), None)
    reply = next((name for name in (*_REPLIES, *_ANSWERS) if name in have), None)
    if request and "datasetid" in have and (right := have.get("expectedoutput") or have.get("outputs")):
        is_guessed = not (options.input_column or options.expected_column)
        return Log(have[request], right, is_wrapped=True, is_dataset=True) if is_guessed else None
    if not reply or have.keys() & {"files", "instruction"}:
        return None
    is_rated = any(map(ratings.is_rating, names))
    is_wrapped = request in _BODIES or (request == "input" and bool(have.keys() & _OF_EXPORTS))
    if options.input_column:
        inputs = [parse(part.strip(), names)[0] for part in options.input_column.split(",")]
        is_log = (is_wrapped or is_rated) and not options.expected_column and not named(reply, inputs)
        return Log(named(inputs[0], names) or "", have[reply], is_wrapped) if is_log else None
    if not request:
        return None
    # Beside another answer, a reply may be the very thing that the program is asked about.
    expected = plain(options.expected_column or "expected")
    has_answers = expected != reply and (bool(options.expected_column) or expected in have)
    is_timed = reply == "output" and bool(have.keys() & _OF_LOGS)
    is_log = is_wrapped or (not has_answers and (reply in _REPLIES or is_rated or is_timed))
    is_in_reply = expected != reply and plain(parse(expected, names)[0]) == reply
    return Log(have[request], have[reply], is_wrapped) if is_log and not is_in_reply else None


def is_step(record: dict[str, Any]) -> bool:
    """Whether it is a call inside a trace, and not what the application itself was asked."""
    return any(_unquoted(record[name]) for name in record if plain(name) in _PARENTS)


def reply_in(value: Any) -> Any:
    """What was said, out of a provider's response or a traced function's result."""
    data = as_data(value)
    if isinstance(data, dict) and len(data) == 1 and _first(data, _API_REPLIES) is ABSENT:
        [data] = data.values()
    if isinstance(data, dict) and data.get("object") == "response":
        data = data.get("output")
    if isinstance(data, list) and data and chats.turns_of([_standard(data[-1])]):
        data = data[-1]
    found = _first(data, _API_REPLIES)
    found = _standard(data if found is ABSENT else found)
    return chats.said(found) if chats.turns_of([found]) else found


def _request_in(data: Any) -> Any:
    if isinstance(data, dict) and data.keys() == {"args", "kwargs"} and isinstance(data["args"], list):
        arguments = data["args"]
        if not (arguments and data["kwargs"]):
            data = arguments[0] if len(arguments) == 1 else arguments or data["kwargs"]
    if isinstance(data, dict):
        found = _first(data, (*_API_REQUESTS, "input", "prompt") if "model" in data else _API_REQUESTS)
        data = found if found is not ABSENT else next(iter(data.values())) if len(data) == 1 else data
    if not isinstance(data, list):
        return data
    is_batch_of_one = len(data) == 1 and isinstance(data[0], list)  # As LangChain's models log a request.
    batch = data[0] if is_batch_of_one else data
    return chats.turns_of(list(map(_standard, batch))) or data


def _first(data: Any, paths: Sequence[str]) -> Any:
    found = (find(data, tuple(path.split("."))) for path in paths)
    return next((value for value in found if value is not ABSENT and value not in (None, "")), ABSENT)


def _standard(message: Any) -> Any:
    """A LangChain message gets a role and content, which any SDK takes. Anything else stays as it is."""
    if not isinstance(message, dict) or "role" in message:
        return message
    fields, kind = message, message.get("type")
    if "lc" in message and isinstance(message.get("kwargs"), dict) and isinstance(message.get("id"), list):
        fields, kind = message["kwargs"], "".join(map(str, message["id"][-1:])).partition("Message")[0]
    roles = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool"}
    role = roles.get(str(kind).lower())
    if not role or "content" not in fields:
        return message
    calls = {name: fields[name] for name in ("tool_calls", "tool_call_id") if fields.get(name)}
    return {"role": role, "content": fields["content"], **calls}


def _unquoted(cell: Any) -> Any:
    """An export may write any cell as JSON, a text and a missing value too."""
    if isinstance(cell, str) and (cell.startswith('"') or cell == "null"):
        with suppress(ValueError):
            return json.loads(cell)
    return cell
