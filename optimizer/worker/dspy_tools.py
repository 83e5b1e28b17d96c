"""DSPy's tool calls as steps. Its models often call tools in plain text, which the gateway cannot read."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from dspy.utils.callback import BaseCallback, register_callback

from optimizer.core.values import Step
from optimizer.harness.calls.plain import plain
from optimizer.harness.calls.recording import describe
from optimizer.harness.tool import Tool


def report_to(record: Callable[[Step], object]) -> None:
    """From now on, whatever callbacks the program configures."""
    register_callback(_ToolSteps(record))


class _ToolSteps(BaseCallback):  # type: ignore[misc]
    def __init__(self, record: Callable[[Step], object]) -> None:
        self._record = record
        self._running: dict[str, Step] = {}

    def on_tool_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        records_itself = isinstance(instance.func, Tool)
        ends_the_loop = getattr(instance.func, "__module__", "") == "dspy.predict.react"
        if not (records_itself or ends_the_loop):
            arguments = plain(inputs.get("kwargs", inputs))
            self._running[call_id] = Step("tool", instance.name, arguments, started=time.time())

    def on_tool_end(self, call_id: str, outputs: Any, exception: BaseException | None = None) -> None:
        if step := self._running.pop(call_id, None):
            error = describe(exception) if exception else None
            self._record(replace(step, output=plain(outputs), error=error, ended=time.time()))
