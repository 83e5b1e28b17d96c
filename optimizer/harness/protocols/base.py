"""An ordinary chat, which each protocol extends with tools: its request, its messages and its reply."""

import functools
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from optimizer.harness.answers import Code
from optimizer.harness.history import Entry, Message, Prompt, Turn, spoken
from optimizer.harness.protocols import replies
from optimizer.harness.protocols.grammar import Grammar, either, literal
from optimizer.harness.schemas import Schema
from optimizer.harness.tool import Tool

CUT_OFF = "Your reply was cut off by the length limit, so it was ignored. Write less."
UNREADABLE = "Your tool call could not be read. Give the tool's name, and its arguments as JSON."
NO_STEPS_LEFT = "No more tool calls are possible. Give your final answer now."
WRAPPING_TOKENS = 12
"""What the object around a choice takes, which the program's max_tokens did not allow for."""


@dataclass(frozen=True)
class Ask:
    """Everything that one request is made from."""

    system: str
    examples: Sequence[Entry]
    history: Sequence[Entry]
    returns: Schema | None
    code: Code | None
    choices: Sequence[str] = ()
    closing: bool = False
    """The steps are used up: only an answer is wanted."""


class Chat:
    streams = True
    """False if the answer comes wrapped in an action, and so cannot be shown as it is written."""

    def __init__(self, tools: Mapping[str, Tool[Any]]) -> None:
        self._tools = tools
        self._rendered = functools.cache(self.render)

    def request(self, ask: Ask) -> dict[str, Any]:
        """The request's body. It depends on `ask` alone, so that a resumed run can check it."""
        body: dict[str, Any] = {"messages": self._messages([ask.system, format_rule(ask)], ask)}
        if ask.returns is not None and not self._tools:
            # Providers hold a reply to a schema only if that is strict, and an object.
            schema = closed_object(answer=ask.returns) if ask.choices else ask.returns
            body["response_format"] = response_format(schema, strict=bool(ask.choices))
        return body

    def as_sent(self, body: dict[str, Any], ask: Ask) -> dict[str, Any]:
        """The body as sent, with its grammar and whatever depends on the present state of the world."""
        if self._tools or not (ask.choices or ask.code):
            return body
        grammar = Grammar()
        if ask.code is None:
            return {**body, "grammar": grammar.text(either(map(literal, ask.choices)))}
        lead = grammar.words(ask.code.lead) if ask.code.lead else ""
        return {**body, "grammar": grammar.text(f"{lead} {grammar.code(ask.code.start, ask.code.max_lines)}")}

    def read(self, message: Message, cut_off: bool, ask: Ask) -> Turn:
        return Turn(spoken(message))

    def render(self, turn: Turn) -> list[Message]:
        """A turn, with any calls and results in ordinary text."""
        said: list[Message] = []
        if text := turn.written or turn.text:
            said.append({"role": "assistant", "content": text, **turn.reasoning})
        for call, result in zip(turn.calls, turn.results, strict=True):
            label = "Result" if len(turn.calls) == 1 else f"Result of {call.name}"
            said.append(from_user(f"{label}:\n{result.text}"))
        if turn.complaint:
            said.append(from_user(turn.complaint))
        return said

    def _messages(self, system: Sequence[str], ask: Ask) -> list[Message]:
        closing = [Prompt(NO_STEPS_LEFT)] if ask.closing else []
        return messages(system, [*ask.examples, *ask.history, *closing], self._rendered)


def messages(
    system: Sequence[str], entries: Iterable[Entry], render: Callable[[Turn], list[Message]]
) -> list[Message]:
    """Neighbouring user messages are joined: many templates demand alternation."""
    said: list[Message] = []
    if instructions := "\n\n".join(filter(None, system)):
        said.append({"role": "system", "content": instructions})
    for entry in entries:
        for message in [from_user(entry.text)] if isinstance(entry, Prompt) else render(entry):
            if said and message["role"] == said[-1]["role"] == "user":
                said[-1] = from_user(f"{said[-1]['content']}\n\n{message['content']}")
            else:
                said.append(message)
    return said


def checked_call(name: Any, raw: Any, tools: Mapping[str, Tool[Any]]) -> tuple[str, dict[str, Any]]:
    """A well-formed call, or a ValueError that tells the model what was wrong."""
    if not name:
        raise ValueError(UNREADABLE)
    name = str(name).removeprefix("functions.")
    if name not in tools:
        raise ValueError(f'There is no tool named "{name}". The tools are: {", ".join(tools) or "none"}.')
    try:
        return name, replies.arguments_of(raw)
    except ValueError as error:
        raise ValueError(
            f"{name} was not called: its arguments are not valid JSON ({error}). Try again."
        ) from None


def answer_text(answer: Any, ask: Ask) -> str:
    if isinstance(answer, str) and ask.returns is None:
        return answer
    return json.dumps(answer, ensure_ascii=False)


def from_user(text: str) -> Message:
    return {"role": "user", "content": text}


def declaration(tool: Tool[Any]) -> Schema:
    return {"name": tool.name, "description": tool.description, "parameters": tool.signature.schema}


def response_format(schema: Schema, *, strict: bool = False) -> dict[str, Any]:
    insisting = {"strict": True} if strict else {}
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema, **insisting}}


def closed_object(**properties: Schema) -> Schema:
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }


def format_rule(ask: Ask) -> str:
    if ask.choices:
        return "\n".join(["Give one of these as your final answer, and nothing else:", *ask.choices])
    if ask.code and ask.code.lead:
        return f'Answer with one sentence that begins "{ask.code.lead}", and then the code in a ``` block.'
    if ask.code:
        return "Give your final answer as code alone, in a ``` block."
    if ask.returns is None:
        return ""
    schema = json.dumps(ask.returns, ensure_ascii=False, separators=(",", ":"))
    return f"Give your final answer as JSON alone, fitting this schema: {schema}"
