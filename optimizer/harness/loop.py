"""`llm` and `Conversation`: ask the model, run what it calls, and go on until it answers.

Every call takes this path, which reads downward: `llm`, `Conversation.send`, `_loop`, `_next_turn`,
`_complete`, and then `endpoint.complete`.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar, overload

from optimizer.core import faults, reasoning
from optimizer.core.chunks import Json
from optimizer.core.errors import OptimizerError, UsageError
from optimizer.core.profile import Profile
from optimizer.core.values import Usage
from optimizer.harness import answers, endpoint, guards
from optimizer.harness.answers import Choice, Code, Form
from optimizer.harness.calls.plain import as_text
from optimizer.harness.calls.recorder import active, arecorded, recorded
from optimizer.harness.calls.recording import replaying, wait_for
from optimizer.harness.checks import Check
from optimizer.harness.dispatch import Dispatch, off_loop
from optimizer.harness.history import CHARACTERS_PER_TOKEN, Entry, History, Message, Prompt, Turn, clip
from optimizer.harness.protocols.base import UNREADABLE, WRAPPING_TOKENS, Ask, Chat, messages
from optimizer.harness.protocols.json import JsonProtocol
from optimizer.harness.protocols.native import NativeProtocol, native_messages
from optimizer.harness.protocols.small import SmallProtocol
from optimizer.harness.schemas import JsonType, Mismatch
from optimizer.harness.settings import Settings, validate
from optimizer.harness.tool import toolbox

if TYPE_CHECKING:
    from typing import Unpack

T = TypeVar("T")

MAX_STEPS = 20
MAX_OUTPUT = 30_000
_PROTOCOLS: dict[str, type[Chat]] = {"native": NativeProtocol, "small": SmallProtocol, "json": JsonProtocol}
_NOT_YET = "That is not accepted, because a check failed. Mend what is wrong, and then answer again."
_TRIES = 3
"""Unusable replies in a row, after which the model is not asked again."""
_SHARES_FOR_HISTORY = 2
"""The window is divided into these shares, and one more for each result of the latest turn."""
_USUAL_REPLY_TOKENS = 4096
_LARGEST_REPLY_SHARE = 0.25
"""Of the context: the most that is kept free for the reply."""


class BadReply(OptimizerError):
    """The model gave no usable answer, even when told what was wrong."""


class Unfinished(BadReply):
    """The steps ran out before `until` passed. What the tools did stays done."""

    def __init__(self, answer: Any, feedback: str) -> None:
        super().__init__(
            "The steps ran out before the check of until= passed. "
            f"Raise max_steps, or catch Unfinished.\n{feedback}".rstrip()
        )
        self.answer = answer
        self.feedback = feedback


@overload
def llm(prompt: Any, *, returns: None = None, **settings: Unpack[Settings]) -> str: ...
@overload
def llm(prompt: Any, *, returns: type[T], **settings: Unpack[Settings]) -> T: ...
@overload
def llm(prompt: Any, *, returns: object, **settings: Unpack[Settings]) -> Any: ...
def llm(prompt: Any, *, returns: object = None, **settings: Unpack[Settings]) -> Any:
    """One model call or, given `tools`, the loop of calls that ends in an answer.

    The answer is text, one of the texts in `choices`, or a value of the type `returns`. `Settings` lists the
    other options.
    """
    return Conversation(**settings).send(prompt, returns=returns)


@overload
async def allm(prompt: Any, *, returns: None = None, **settings: Unpack[Settings]) -> str: ...
@overload
async def allm(prompt: Any, *, returns: type[T], **settings: Unpack[Settings]) -> T: ...
@overload
async def allm(prompt: Any, *, returns: object, **settings: Unpack[Settings]) -> Any: ...
async def allm(prompt: Any, *, returns: object = None, **settings: Unpack[Settings]) -> Any:
    """`llm`, without blocking the event loop."""
    return await Conversation(**settings).asend(prompt, returns=returns)


class Conversation:
    """Several prompts to one model, which remembers what was said. It takes the options of `llm`."""

    def __init__(self, **settings: Unpack[Settings]) -> None:
        validate(settings)
        self._settings = settings
        self._model = settings.get("model") or "default"
        """As the program asked for it. The user's choice of model may override it."""
        self._tools = toolbox(tools) if (tools := settings.get("tools")) else {}
        self._history = History()
        self._usages: list[Usage] = []

    @property
    def usage(self) -> Usage:
        """What this conversation's own model calls have consumed."""
        return sum(self._usages, Usage())

    @property
    def messages(self) -> list[Message]:
        """Everything said so far, as OpenAI chat messages. A copy."""
        said = [
            replace(entry, reasoning={}) if isinstance(entry, Turn) else entry
            for entry in self._history.entries
        ]
        return messages([self._settings.get("system") or ""], said, native_messages)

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

    def _loop(self, prompt: Any, returns: object) -> Generator[_ModelCall | Dispatch | Check, Any, Any]:
        """Yields what must be waited for, so that `send` and `asend` share one loop."""
        choices = self._settings.get("choices")
        is_any_text = returns is None and choices is None
        form = None if is_any_text else answers.form_of(returns, choices)
        # The conversation takes this on only with the answer: a prompt that failed can be sent again.
        history = self._history.copy()
        history.add(Prompt(prompt if type(prompt) is str else as_text(prompt)))
        opening = self._opening(history, form)
        if self._tools:
            active().offered({name: tool.description for name, tool in self._tools.items()})
        steps_left = self._settings.get("max_steps") or MAX_STEPS
        unusable = 0
        while True:
            ask = replace(opening, closing=bool(self._tools) and steps_left <= 0)
            turn, cut_off = yield from self._next_turn(ask, history)
            if turn.final:
                try:
                    answer = self._answer(turn.text, cut_off, form, history.entries[-1])
                except Mismatch as error:
                    turn = replace(turn, complaint=str(error))

            if turn.calls:
                results = yield self._dispatch(turn)
                turn = replace(turn, results=results)
            elif turn.final:
                until = self._settings.get("until")
                score = (yield Check(until, answer)) if until else None
                if score is None or score.value >= 1:
                    self._finish(history, turn)
                    return answer
                if steps_left <= 1:
                    raise Unfinished(answer, score.feedback)
                why = clip(score.feedback, self._longest_result(1))
                turn = replace(turn, complaint=f"{_NOT_YET}\n{why}".rstrip(), failed_check=True)
            history.add(turn)

            if turn.calls or turn.failed_check:
                steps_left -= 1
                unusable = 0
                continue
            unusable += 1
            if unusable < _TRIES:
                continue
            if ask.closing or not self._tools:
                raise BadReply(
                    f"No usable answer in {_TRIES} tries. The model wrote {turn.text[:200]!r}, "
                    f"and was told: {turn.complaint} Simplify the request, or use a stronger model."
                )
            # It cannot make its calls, but it may still be able to answer.
            steps_left = 0
            unusable = 0

    def _next_turn(self, ask: Ask, history: History) -> Generator[_ModelCall, Json, tuple[Turn, bool]]:
        """The model's next reply, and whether the length limit cut it off."""
        # A resume checks the whole conversation, since how much of it was sent depends on the endpoint.
        whole = self._body(ask) if "model" in active().kinds else None
        completion = yield _ModelCall(self._model, whole, partial(self._complete, ask, history))
        self._count(completion.get("usage") or {})
        choice = (completion.get("choices") or [{}])[0]
        cut_off = choice.get("finish_reason") == "length"
        message = choice.get("message") or {}
        turn = self._protocol.read(message, cut_off, ask)
        # The endpoint could not read the model's call, and neither could the protocol.
        if "malformed" in str(choice.get("finish_reason")).lower() and turn.final and not ask.closing:
            turn = Turn(complaint=UNREADABLE)
        if ask.closing and not turn.final:
            # The work that the tools did is real, so running out of steps is no error.
            turn = Turn(turn.text or "The steps ran out before there was an answer.")
        if message.keys() & reasoning.FIELDS:
            turn = replace(turn, reasoning=reasoning.state(message))
        return turn, cut_off

    def _complete(self, ask: Ask, history: History) -> Json:
        """Make one model call. While it overflows the context, try again with half the history."""
        for guard in guards.active.get():
            guard.check()
        if history.room is None:
            history.room = self._window - len(json.dumps(self._body(replace(ask, history=()))))
        history.fit()
        while True:
            sent = replace(ask, history=history.recent)
            body = self._bound(self._protocol.as_sent(self._body(sent), sent), sent)
            streams = self._protocol.streams and self._settings.get("on_text")
            try:
                return endpoint.complete(self._model, body, self._show if streams else None)
            except faults.BadRequest as error:
                if error.code == faults.MALFORMED_CALL:
                    choice = {"message": {"content": error.generation}, "finish_reason": error.code}
                    return {"choices": [choice], "usage": {"cost": 0}}
                if error.code == faults.NO_TOOLS:
                    mend = 'This model has no native tool calls: pass protocol="small" or "json".'
                    raise UsageError(f"{error} {mend}") from None
                if error.code != faults.OVERFLOW or not history.halve():
                    raise

    def _body(self, ask: Ask) -> Json:
        body = self._protocol.request(ask)
        for name in ("temperature", "max_tokens"):
            if self._settings.get(name) is not None:
                body[name] = self._settings.get(name)
        if effort := self._settings.get("reasoning"):
            body["reasoning_effort"] = "none" if effort == "off" else effort
        return body

    def _bound(self, body: Json, ask: Ask) -> Json:
        """A reply is held by its grammar if the model takes one, and otherwise by its schema."""
        if self._takes_grammar and "grammar" in body:
            body.pop("response_format", None)
        else:
            body.pop("grammar", None)
        if ask.choices and "response_format" in body and "max_tokens" in body:
            body["max_tokens"] += WRAPPING_TOKENS
        return body

    def _opening(self, history: History, form: Form | None) -> Ask:
        """What every request for one prompt has in common."""
        system = self._settings.get("system") or ""
        turns: list[Entry] = []
        for example in self._settings.get("examples") or ():
            given, answer = as_text(example["input"]), as_text(example["output"])
            if self._tools:
                # As turns, they would teach the model to answer without its tools.
                shown = f"Example request: {given}\nIts final answer: {answer}"
                system = f"{system}\n\n{shown}" if system else shown
            else:
                turns += [Prompt(given), Turn(answer)]
        schema = form.schema if isinstance(form, JsonType | Choice) else None
        code = form if isinstance(form, Code) else None
        return Ask(
            system, turns, history.entries, schema, code, form.texts if isinstance(form, Choice) else ()
        )

    def _answer(self, text: str, cut_off: bool, form: Form | None, before: Entry) -> Any:
        """Plain text that was cut off is returned as far as it got."""
        if form:
            return answers.read(form, text, cut_off)
        used_tools = bool(self._tools) and isinstance(before, Turn)
        if not text.strip() and (cut_off or not used_tools):
            raise Mismatch(answers.CUT_OFF if cut_off else answers.EMPTY)
        return text

    def _finish(self, history: History, answer: Turn) -> None:
        history.add(answer)
        self._history = history
        if not self._protocol.streams and not replaying():
            self._show(answer.text)

    def _show(self, text: str) -> None:
        if on_text := self._settings.get("on_text"):
            wait_for(on_text(text))

    def _count(self, usage: Json) -> None:
        written = usage.get("completion_tokens") or 0
        self._usages.append(Usage(1, usage.get("prompt_tokens") or 0, written, usage.get("cost")))
        for guard in guards.active.get():
            guard.charge(0.0 if self._profile.free else usage.get("cost"), written)

    def _guarded(self) -> AbstractContextManager[None]:
        limits: Sequence[Any] = [self._settings.get(name) for name in ("max_cost", "max_time", "max_written")]
        return guards.guarded(*limits) if any(limit is not None for limit in limits) else nullcontext()

    def _dispatch(self, turn: Turn) -> Dispatch:
        on_tool, on_result = self._settings.get("on_tool"), self._settings.get("on_result")
        return Dispatch(self._tools, turn.calls, self._longest_result(len(turn.calls)), on_tool, on_result)

    def _longest_result(self, results: int) -> int:
        share = self._window // (_SHARES_FOR_HISTORY + results)
        return self._settings.get("max_output") or min(MAX_OUTPUT, share)

    @cached_property
    def _profile(self) -> Profile:
        return endpoint.describe(self._model)

    @cached_property
    def _protocol(self) -> Chat:
        if not self._tools:
            return Chat({})
        usual = "small" if self._profile.small else "native" if self._profile.tool_calls else "json"
        return _PROTOCOLS[self._settings.get("protocol") or usual](self._tools)

    @property
    def _window(self) -> int:
        """Characters that a request may hold, with room left for the reply."""
        context = self._profile.context_tokens
        wanted = self._settings.get("max_tokens") or _USUAL_REPLY_TOKENS
        reply = min(wanted, int(context * _LARGEST_REPLY_SHARE))
        return (context - reply) * CHARACTERS_PER_TOKEN

    @property
    def _takes_grammar(self) -> bool:
        """A grammar holds from the first token, so it leaves no room for reasoning."""
        if self._settings.get("reasoning") not in (None, "off"):
            return False
        return self._profile.grammar or self._settings.get("protocol") == "small"


@dataclass(frozen=True)
class _ModelCall:
    name: str
    body: Json | None
    send: Callable[[], Json]

    def run(self) -> Json:
        return recorded("model", self.name, self.body, self.send)

    async def arun(self) -> Json:
        return await arecorded("model", self.name, self.body, partial(off_loop, self.send))
