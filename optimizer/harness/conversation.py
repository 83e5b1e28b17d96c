"""The tool loop: ask the model, run what it calls, and go on until it answers."""

from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar, Unpack, overload

from optimizer.core import reasoning
from optimizer.core.chunks import Json
from optimizer.core.errors import OptimizerError
from optimizer.core.values import Usage
from optimizer.harness import guards
from optimizer.harness.answers import Code, code_answer, text_answer, typed_answer
from optimizer.harness.caller import Caller
from optimizer.harness.calls import recording
from optimizer.harness.calls.plain import as_text
from optimizer.harness.dispatch import Dispatch, off_loop
from optimizer.harness.history import Entry, Message, Prompt, ToolCall, Turn
from optimizer.harness.protocols.base import UNREADABLE, Ask, chat
from optimizer.harness.protocols.native import native_messages
from optimizer.harness.settings import Settings, check
from optimizer.harness.signatures import JsonType, Mismatch
from optimizer.harness.tool import toolbox

T = TypeVar("T")

MAX_STEPS = 20
MAX_OUTPUT = 30_000
_TRIES = 3
"""Unusable replies in a row, after which the model is not asked again."""
_SHARES_FOR_HISTORY = 2
"""The window is divided into these shares, and one more for each result of the latest turn."""


class BadReply(OptimizerError):
    """The model gave no usable answer, even when told what was wrong."""


@dataclass(frozen=True)
class _ModelCall:
    name: str
    body: Json
    send: Callable[[], Json]

    def run(self) -> Json:
        return recording.recorded("model", self.name, self.body, self.send)

    async def arun(self) -> Json:
        return await recording.arecorded("model", self.name, self.body, partial(off_loop, self.send))


class Conversation:
    """Several prompts to one model, which remembers what was said. It takes the options of `llm`."""

    def __init__(self, **settings: Unpack[Settings]) -> None:
        check(settings)
        self.usage = Usage()
        """What this conversation's own model calls have consumed."""
        self._settings = settings
        self._tools = toolbox(settings.get("tools") or ())
        self._history: list[Entry] = []

    @cached_property
    def _caller(self) -> Caller:
        return Caller(self._settings, self._tools)

    @property
    def messages(self) -> list[Message]:
        """Everything said so far, as OpenAI chat messages. A copy."""
        said = [replace(entry, reasoning={}) if isinstance(entry, Turn) else entry for entry in self._history]
        ask = Ask(self._settings.get("system") or "", said, None, closing=False)
        return chat([ask.system], ask, native_messages)

    @overload
    def send(self, prompt: Any, *, returns: None = None) -> str: ...
    @overload
    def send(self, prompt: Any, *, returns: type[T]) -> T: ...
    @overload
    def send(self, prompt: Any, *, returns: object) -> Any: ...
    def send(self, prompt: Any, *, returns: object = None) -> Any:
        """Say `prompt`, and return the answer: text, or a value of the type `returns`."""
        loop = self._loop(prompt, returns)
        outcome = None
        with self._guarded():
            while True:
                try:
                    work = loop.send(outcome)
                except StopIteration as finished:
                    return finished.value
                outcome = work.run()

    @overload
    async def asend(self, prompt: Any, *, returns: None = None) -> str: ...
    @overload
    async def asend(self, prompt: Any, *, returns: type[T]) -> T: ...
    @overload
    async def asend(self, prompt: Any, *, returns: object) -> Any: ...
    async def asend(self, prompt: Any, *, returns: object = None) -> Any:
        """`send`, without blocking the event loop."""
        loop = self._loop(prompt, returns)
        outcome = None
        with self._guarded():
            while True:
                try:
                    work = loop.send(outcome)
                except StopIteration as finished:
                    return finished.value
                outcome = await work.arun()

    def _guarded(self) -> AbstractContextManager[None]:
        settings = self._settings
        return guards.guarded(settings.get("max_cost"), settings.get("max_time"), settings.get("max_written"))

    def _loop(self, prompt: Any, returns: object) -> Generator[_ModelCall | Dispatch, Any, Any]:
        """Yields what must be waited for, so that `send` and `asend` share one loop."""
        returns = Code() if returns is Code else returns
        code = returns if isinstance(returns, Code) else None
        answer_type = None if returns is None or returns is str or code else JsonType(returns, "returns=")
        schema = answer_type.schema if answer_type else None
        system = self._settings.get("system") or ""
        recording.offered({name: tool.description for name, tool in self._tools.items()})
        # The conversation takes these on only with the answer: a prompt that failed can be sent again.
        history: list[Entry] = [*self._history, Prompt(as_text(prompt))]
        steps_left = self._settings.get("max_steps") or MAX_STEPS
        unusable = 0
        while True:
            closing = bool(self._tools) and steps_left <= 0
            turn, cut_off = yield from self._next_turn(Ask(system, tuple(history), schema, closing, code))
            if turn.calls:
                results = yield self._dispatch(turn.calls)
                history.append(replace(turn, results=results))
                steps_left -= 1
                unusable = 0
                continue
            if turn.final:
                try:
                    answer = self._answer(turn.text, cut_off, code or answer_type, history[-1])
                except Mismatch as error:
                    turn = replace(turn, complaint=str(error))
                else:
                    self._finish(history, turn)
                    return answer
            history.append(turn)
            unusable += 1
            if unusable < _TRIES:
                continue
            if closing or not self._tools:
                raise BadReply(
                    f"No usable answer in {_TRIES} tries. The model wrote {turn.text[:200]!r}, "
                    f"and was told: {turn.complaint} Simplify the request, or use a stronger model."
                )
            # It cannot make its calls, but it may still be able to answer.
            steps_left = 0
            unusable = 0

    def _next_turn(self, ask: Ask) -> Generator[_ModelCall, Json, tuple[Turn, bool]]:
        """The model's next reply, and whether the length limit cut it off."""
        caller = self._caller
        completion = yield _ModelCall(caller.model, caller.body(ask), partial(caller.complete, ask))
        self._count(completion.get("usage") or {})
        choice = (completion.get("choices") or [{}])[0]
        cut_off = choice.get("finish_reason") == "length"
        message = choice.get("message") or {}
        turn = caller.protocol.read(message, cut_off, ask)
        # The endpoint could not read the model's call, and neither could the protocol.
        if "malformed" in str(choice.get("finish_reason")).lower() and turn.final and not ask.closing:
            turn = Turn(complaint=UNREADABLE)
        if ask.closing and not turn.final:
            # The work that the tools did is real, so running out of steps is no error.
            turn = Turn(turn.text or "The steps ran out before there was an answer.")
        return replace(turn, reasoning=reasoning.state(message)), cut_off

    def _dispatch(self, calls: Sequence[ToolCall]) -> Dispatch:
        share = self._caller.window // (_SHARES_FOR_HISTORY + len(calls))
        limit = self._settings.get("max_output") or min(MAX_OUTPUT, share)
        return Dispatch(
            self._tools, calls, limit, self._settings.get("on_tool"), self._settings.get("on_result")
        )

    def _answer(self, text: str, cut_off: bool, answer_type: JsonType | Code | None, before: Entry) -> Any:
        if isinstance(answer_type, Code):
            return code_answer(text, cut_off, answer_type)
        if answer_type:
            return typed_answer(text, cut_off, answer_type)
        used_tools = bool(self._tools) and isinstance(before, Turn)
        return text_answer(text, cut_off, may_be_empty=used_tools)

    def _finish(self, history: Sequence[Entry], answer: Turn) -> None:
        self._history = [*history, answer]
        if not self._caller.streams and not recording.replaying():
            self._caller.show(answer.text)

    def _count(self, usage: Json) -> None:
        read = usage.get("prompt_tokens") or 0
        written = usage.get("completion_tokens") or 0
        self.usage += Usage(1, read, written, usage.get("cost"))
        guards.charge(0.0 if self._caller.profile.free else usage.get("cost"), written)
