"""What a small model has learnt and tried since it was last spoken to.

It is worked out from the history that the model can still see, so a file whose text has left the context can
be read again, and must be before it is written.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from optimizer.harness.folders import UNCHANGED
from optimizer.harness.history import Entry, Prompt, Result, ToolCall
from optimizer.harness.tool import Tool


def folder(tool: Tool[Any]) -> Path:
    return Path(tool.locked.get("dir", "."))


def file_of(tool: Tool[Any], arguments: Mapping[str, Any]) -> Path:
    return folder(tool) / str(tool.locked.get("path", arguments.get("path")))


@dataclass
class Memory:
    seen: dict[Path, bool] = field(default_factory=dict)
    """Files whose text it has been shown, and whether that was all of it."""
    fresh: set[Path] = field(default_factory=set)
    """Files that reading again would tell it nothing about."""
    texts: dict[Path, str] = field(default_factory=dict)
    """The text that each file had when it was last read or written."""
    unchecked: set[Path] = field(default_factory=set)
    """Files that it has written, and learnt nothing since."""
    spent: set[str] = field(default_factory=set)
    """Tools that would only say again what they have said."""
    tried: set[tuple[str, str, Result]] = field(default_factory=set)
    """Each call since the last change, with its result."""

    @classmethod
    def of(cls, history: Sequence[Entry], tools: Mapping[str, Tool[Any]]) -> "Memory":
        memory = cls()
        for entry in history:
            if isinstance(entry, Prompt):
                memory = cls(seen=memory.seen)
                continue
            if entry.failed_check:
                memory.unchecked.clear()
            for call, result in zip(entry.calls, entry.results, strict=True):
                memory._note(tools[call.name], call, result)
        return memory

    def text(self, path: Path) -> str | None:
        """The file's text now, if the model has all of it before it."""
        return self.texts[path] if path in self.fresh and self.seen.get(path) else None

    def _note(self, tool: Tool[Any], call: ToolCall, result: Result) -> None:
        outcome = (call.name, json.dumps(call.arguments, sort_keys=True), result)
        repeated = outcome in self.tried
        if tool.role == "read":
            self._note_read(tool, call, result)
        if tool.role in ("write", "edit"):
            self._note_change(tool, call, result)
        elif not repeated:
            self.unchecked.clear()
            if tool.role in (None, "run"):
                # Nothing says what this call changed.
                self.fresh.clear()
                self.spent.clear()
        self.tried.add(outcome)
        if repeated or (tool.role in ("test", "look") and not tool.signature.schema["required"]):
            self.spent.add(tool.name)

    def _note_read(self, tool: Tool[Any], call: ToolCall, result: Result) -> None:
        path = file_of(tool, call.arguments)
        if {*call.arguments, *tool.locked} - {"path", "dir"}:
            if not result.failed:
                self.seen.setdefault(path, False)
            return
        self.fresh.add(path)
        if result.failed:
            self.seen.pop(path, None)
        else:
            self.seen[path] = not result.cut
            self.texts[path] = result.text

    def _note_change(self, tool: Tool[Any], call: ToolCall, result: Result) -> None:
        path = file_of(tool, call.arguments)
        if not result.failed and not result.text.startswith(UNCHANGED):
            self.spent.clear()
            self.tried.clear()
            self.fresh.discard(path)
        if tool.role == "write":
            self.unchecked.add(path)
            if not result.failed:
                self.seen[path] = True
                self.fresh.add(path)
                self.texts[path] = str(call.arguments.get("content"))
