"""The tool calls of other frameworks' agents, read from what they and their model said to each other.

A tool that the code calls by itself is not seen here, nor one that the model orders in plain text.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from optimizer.core.values import Step

_DSPY_ANSWER = "Submit the final outputs for the task."


@dataclass(frozen=True)
class _Call:
    id: Any
    name: str
    arguments: Any


@dataclass(frozen=True)
class _Result:
    """What a request, sent at `time`, told the model. `call` is None if the request does not repeat it."""

    id: Any
    call: _Call | None
    content: Any
    time: float


def all_steps(gateway: Sequence[Step], own: Sequence[Step]) -> list[Step]:
    """The gateway's steps, those that the program's process recorded, and the tool calls that it did not."""
    return sorted([*gateway, *own, *tool_steps(gateway, own)], key=lambda step: step.started)


def tool_steps(gateway: Sequence[Step], own: Sequence[Step]) -> list[Step]:
    """A step for each tool call that a model made. It lasts from the reply to the request with its result."""
    requests = _foreign(gateway)
    results = [result for request in requests for result in _results(request)]
    recorded = [step for step in own if step.kind == "tool"]
    steps = []
    for request in requests:
        for call in _calls(request.output):
            result = _take_result(call, request.ended, results)
            deadline = result.time if result else float("inf")
            if _is_answer(call.name, request) or _take_recorded(call, request.ended, deadline, recorded):
                continue
            output = result.content if result else None
            ended = result.time if result else request.ended
            steps.append(Step("tool", call.name, call.arguments, output, started=request.ended, ended=ended))
    return steps


def offered(gateway: Sequence[Step]) -> dict[str, str]:
    """The name and description of each tool that another framework offered its model."""
    return {
        name: description
        for request in _foreign(gateway)
        for name, description in _tools(request).items()
        if not _is_answer(name, request)
    }


def _foreign(gateway: Sequence[Step]) -> list[Step]:
    """`llm` gives its requests a path, and records its tools itself."""
    return [step for step in gateway if step.kind == "model" and not step.path]


def _is_answer(name: str, request: Step) -> bool:
    """Pydantic AI and DSPy have the model give its answer as a call, which runs no tool of the program's."""
    return name.startswith("final_result") or _tools(request).get(name) == _DSPY_ANSWER


def _tools(request: Step) -> dict[str, str]:
    functions = (_function(tool) for tool in _objects(request.input, "tools"))
    return {
        str(function["name"]): str(function.get("description") or "")
        for function in functions
        if function.get("name")
    }


def _calls(message: Any) -> Iterator[_Call]:
    for call in _objects(message, "tool_calls"):
        function = _function(call)
        if function.get("name"):
            arguments = function.get("arguments", function.get("input"))
            yield _Call(call.get("id"), str(function["name"]), _parsed(arguments))


def _results(request: Step) -> list[_Result]:
    """Those that follow the model's last turn. Earlier ones were in an earlier request."""
    calls: dict[Any, _Call] = {}
    results: list[_Result] = []
    for message in _objects(request.input, "messages"):
        if message.get("role") == "assistant":
            calls = {str(call.id): call for call in _calls(message)}
            results = []
        elif message.get("role") == "tool":
            call_id = message.get("tool_call_id")
            content = _text(message.get("content"))
            results.append(_Result(call_id, calls.get(str(call_id)), content, request.started))
    return results


def _take_result(call: _Call, made: float, results: list[_Result]) -> _Result | None:
    """Small models reuse ids, so a result that repeats the whole call comes before one with its id alone."""
    fitting = [result for result in results if result.id == call.id and result.time >= made]
    whole = [result for result in fitting if result.call == call]
    named = [result for result in fitting if result.call is None or result.call.name == call.name]
    if not named:
        return None
    result = (whole or named)[0]
    results.remove(result)
    return result


def _take_recorded(call: _Call, made: float, deadline: float, recorded: list[Step]) -> bool:
    """Whether the program's process saw this call run, as it does with our tools and DSPy's."""
    for step in recorded:
        if step.name == call.name and made <= step.started <= deadline:
            recorded.remove(step)
            return True
    return False


def _objects(holder: Any, key: str) -> list[dict[str, Any]]:
    """A request is recorded even if it was refused as malformed, so it may hold anything."""
    items = holder.get(key) if isinstance(holder, dict) else None
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _function(tool: dict[str, Any]) -> dict[str, Any]:
    function = tool.get("function") or tool.get("custom")
    return function if isinstance(function, dict) else tool


def _parsed(arguments: Any) -> Any:
    try:
        return json.loads(arguments or "{}", parse_constant=str)
    except (TypeError, ValueError, RecursionError):
        return arguments


def _text(content: Any) -> Any:
    """A list of text parts as one text. Anything else as it is."""
    if isinstance(content, list) and all(isinstance(part, dict) and "text" in part for part in content):
        return "".join(str(part["text"]) for part in content)
    return content
