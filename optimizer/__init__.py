"""Write an agent in plain Python, mark its prompts with `optimize`, and have them found by measurement.

Names load on first use, so that importing this package costs a program almost nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from optimizer.core.errors import OptimizerError, UsageError
    from optimizer.core.marker import optimize
    from optimizer.core.values import Access, File, Rollout, Score, Step, Task, Usage
    from optimizer.harness.answers import Code
    from optimizer.harness.attempts import best_of
    from optimizer.harness.calls.recorder import Request
    from optimizer.harness.calls.recording import parallel, step
    from optimizer.harness.examples import nearest
    from optimizer.harness.guards import LimitReached
    from optimizer.harness.history import ToolCall
    from optimizer.harness.interrupts import Rejected, approve, handle, interrupt, reject
    from optimizer.harness.loop import BadReply, Conversation, Unfinished, allm, llm
    from optimizer.harness.tool import Tool, ToolError, tool

_HOMES = {
    "core.errors": ("OptimizerError", "UsageError"),
    "core.marker": ("optimize",),
    "core.values": ("Access", "File", "Rollout", "Score", "Step", "Task", "Usage"),
    "harness.answers": ("Code",),
    "harness.attempts": ("best_of",),
    "harness.calls.recorder": ("Request",),
    "harness.calls.recording": ("parallel", "step"),
    "harness.examples": ("nearest",),
    "harness.guards": ("LimitReached",),
    "harness.history": ("ToolCall",),
    "harness.interrupts": ("Rejected", "approve", "handle", "interrupt", "reject"),
    "harness.loop": ("BadReply", "Conversation", "Unfinished", "allm", "llm"),
    "harness.tool": ("Tool", "ToolError", "tool"),
}

__all__ = [
    "Access", "BadReply", "Code", "Conversation", "File", "LimitReached", "OptimizerError", "Rejected",
    "Request", "Rollout", "Score", "Step", "Task", "Tool", "ToolCall", "ToolError", "Unfinished", "Usage",
    "UsageError", "allm", "approve", "best_of", "handle", "interrupt", "llm", "nearest", "optimize",
    "parallel", "reject", "step", "tool",
]  # fmt: skip

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = value = getattr(import_module(f"optimizer.{home}"), name)
                return value
        raise AttributeError(f"module 'optimizer' has no attribute {name!r}")
