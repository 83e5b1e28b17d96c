"""Runs the tool calls of one reply, side by side where their order cannot matter."""

import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from optimizer.harness.calls import recording
from optimizer.harness.calls.plain import as_text
from optimizer.harness.calls.recorder import arecorded, recorded
from optimizer.harness.history import Result, ToolCall, clip
from optimizer.harness.interrupts import Rejected
from optimizer.harness.protocols.memory import file_of
from optimizer.harness.schemas import Mismatch
from optimizer.harness.tool import ServedTool, Tool, ToolError

T = TypeVar("T")


@dataclass(frozen=True)
class Dispatch:
    tools: Mapping[str, Tool[Any]]
    calls: Sequence[ToolCall]
    max_output: int
    on_tool: Callable[[ToolCall], object] | None
    on_result: Callable[[ToolCall, str], object] | None

    def run(self) -> tuple[Result, ...]:
        results: list[Result] = []
        for wave in self._waves():
            branches = [partial(self._one, call) for call in wave]
            results += recording.parallel(*branches) if len(wave) > 1 else [branches[0]()]
        return tuple(results)

    async def arun(self) -> tuple[Result, ...]:
        results: list[Result] = []
        for wave in self._waves():
            branches = [partial(self._aone, call) for call in wave]
            results += await recording.aparallel(*branches) if len(wave) > 1 else [await branches[0]()]
        return tuple(results)

    def _one(self, call: ToolCall) -> Result:
        tool = self.tools[call.name]

        def run() -> str:
            recording.wait_for(self._announce(call))
            try:
                values = self._values(call)
                text = self._text(
                    recording.wait_for(tool.arun(values) if tool.is_async else tool.run(values))
                )
            except (ToolError, Rejected) as error:
                recording.wait_for(self._report(call, self._failure(error).text))
                raise
            recording.wait_for(self._report(call, text))
            return text

        try:
            return Result(recorded("tool", call.name, call.arguments, run))
        except (ToolError, Rejected) as error:
            return self._failure(error)

    async def _aone(self, call: ToolCall) -> Result:
        tool = self.tools[call.name]

        async def run() -> str:
            await awaited(self._announce(call))
            try:
                values = self._values(call)
                value = await (tool.arun(values) if tool.is_async else off_loop(partial(tool.run, values)))
                text = self._text(await awaited(value))
            except (ToolError, Rejected) as error:
                await awaited(self._report(call, self._failure(error).text))
                raise
            await awaited(self._report(call, text))
            return text

        try:
            return Result(await arecorded("tool", call.name, call.arguments, run))
        except (ToolError, Rejected) as error:
            return self._failure(error)

    def _announce(self, call: ToolCall) -> object:
        return self.on_tool(call) if self.on_tool and not recording.replaying() else None

    def _report(self, call: ToolCall, text: str) -> object:
        return self.on_result(call, text) if self.on_result else None

    def _values(self, call: ToolCall) -> dict[str, Any]:
        tool = self.tools[call.name]
        try:
            return tool.signature.load(call.arguments)
        except Mismatch as error:
            raise ToolError(f"{call.name} was not called: {error}") from None

    def _text(self, value: Any) -> str:
        if value is None:
            return "Done."
        text = as_text(value).encode(errors="replace").decode()
        return clip(text, self.max_output) or "(empty)"

    def _failure(self, error: Exception) -> Result:
        label = "Rejected" if isinstance(error, Rejected) else "Error"
        return Result(self._text(f"{label}: {error}"), failed=True)

    def _waves(self) -> Iterator[list[ToolCall]]:
        """A model that sends `write` and `run_tests` together means the tests to see the new file."""
        wave: list[ToolCall] = []
        for call in self.calls:
            if any(self._clash(earlier, call) for earlier in wave):
                yield wave
                wave = []
            wave.append(call)
        yield wave

    def _clash(self, *pair: ToolCall) -> bool:
        tools = [self.tools[call.name] for call in pair]
        first, second = tools
        if isinstance(first, ServedTool) and isinstance(second, ServedTool):
            return first.server is second.server and not (first.read_only and second.read_only)
        roles = {tool.role for tool in tools}
        if None in roles or not roles & {"write", "edit", "run"}:
            return False
        if roles & {"look", "test", "run"}:
            return True
        paths = {
            os.path.abspath(file_of(tool, call.arguments)) for tool, call in zip(tools, pair, strict=True)
        }
        return len(paths) == 1


async def off_loop(fn: Callable[[], T]) -> T:
    """Run `fn` on a thread of its own. Nested agents would exhaust the loop's small shared pool."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(1)
    try:
        return await asyncio.get_running_loop().run_in_executor(pool, copy_context().run, fn)
    finally:
        pool.shutdown(wait=False)


async def awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
