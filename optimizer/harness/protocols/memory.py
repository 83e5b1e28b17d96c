"""What a small model has learnt and tried since it was last spoken to.

It is worked out from the history that the model can still see, so a file whose text has left the context can
be read again, and must be before it is written.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from optimizer.harness.folders import UNCHANGED
from optimizer.harness.history import Entry, Prompt, Result, ToolCall
from optimizer.harness.tool import Tool

_ASKS_FOR_A_FIX = re.compile(
    r"(?:^[^a-z\n]*|[.!?] +|\bplease,? |\bfind and )"
    r"(?:(?:fix|repair|correct)\b[^.?\n]*\b(?:bugs?|tests?|failures?)\b|make\b[^?\n]*\btests? pass\b)",
    re.IGNORECASE | re.MULTILINE,
)
"""An order such as "Fix the bug". A 3B model that is asked what kind of request it has mostly guesses."""
_FAILURE = re.compile(r"^(FAILED|ERROR) ", re.MULTILINE)


def orders_a_fix(entry: Entry) -> bool:
    return isinstance(entry, Prompt) and bool(_ASKS_FOR_A_FIX.search(entry.text))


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
    versions: dict[Path, list[str]] = field(default_factory=dict)
    """The whole texts that each file is known to have had, the latest last."""
    unchecked: set[Path] = field(default_factory=set)
    """Files that it has written, and learnt nothing since."""
    spent: set[str] = field(default_factory=set)
    """Tools that would only say again what they have said."""
    tried: list[tuple[ToolCall, Result]] = field(default_factory=list)
    must_change: bool = False
    """It was told to fix a bug, and has not been refused."""
    changes: int = 0
    failing: bool | None = None
    """Whether the tests fail. None if they have not run since the last change."""

    @classmethod
    def of(cls, history: Sequence[Entry], tools: Mapping[str, Tool[Any]]) -> "Memory":
        memory = cls()
        for entry in history:
            if isinstance(entry, Prompt):
                memory = cls(seen=memory.seen, must_change=orders_a_fix(entry))
                continue
            for call, result in zip(entry.calls, entry.results, strict=True):
                memory._note(tools[call.name], call, result)
        memory.must_change &= any(tool.role in ("write", "edit") for tool in tools.values())
        return memory

    def text(self, path: Path) -> str | None:
        """The file's text now, if the model has all of it before it."""
        return self.versions[path][-1] if path in self.fresh and self.seen.get(path) else None

    def _note(self, tool: Tool[Any], call: ToolCall, result: Result) -> None:
        repeated = (call, result) in self.tried
        self.tried.append((call, result))
        if tool.role == "read":
            self._note_read(tool, call, result)
        if tool.role == "test":
            self.failing = bool(_FAILURE.search(result.text))
        if tool.role in ("write", "edit"):
            self._note_change(tool, call, result)
        elif not repeated:
            self.unchecked.clear()
            if tool.role in (None, "run"):
                # Nothing says what this call changed.
                self.fresh.clear()
                self.spent.clear()
                self.must_change = False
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
            self.versions.setdefault(path, []).append(result.text)

    def _note_change(self, tool: Tool[Any], call: ToolCall, result: Result) -> None:
        path = file_of(tool, call.arguments)
        if result.failed and result.text.startswith("Rejected"):
            self.must_change = False
        if not result.failed and not result.text.startswith(UNCHANGED):
            self.spent.clear()
            self.tried = [(call, result)]
            self.fresh.discard(path)
            self.changes += 1
            self.failing = None
        if tool.role == "write":
            self.unchecked.add(path)
            if not result.failed:
                self.seen[path] = True
                self.fresh.add(path)
                self.versions.setdefault(path, []).append(str(call.arguments.get("content")))
