"""Which actions the small-model protocol offers at a step. The rules know tools and files, never the task."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from optimizer.harness.folders import TEST_FILES, file_names, is_read_only
from optimizer.harness.history import Prompt
from optimizer.harness.protocols.base import Ask
from optimizer.harness.protocols.memory import Memory, folder
from optimizer.harness.tool import Tool

_MOST_LISTED = 40
_MOST_CHOICES = 500
_LONGEST_REWRITE = 12_000
_FILE_NAME = re.compile(r"(?<![\w./-])(?:[\w-]+/)*[\w-]{2,}\.[a-z][a-z0-9]{0,4}(?![\w(/])")
RANGE = ("first_line", "last_line")


@dataclass(frozen=True)
class Offer:
    tool: Tool[Any]
    paths: Sequence[str] | None = None
    """The only values that `path` may take, if it is limited."""
    longest: int = 0
    """The size of the largest file that this action may have to write out."""
    more: Sequence[str] = ()
    """Optional arguments that must be given this time."""


class Folders:
    """The folders of a conversation's built-in tools, as they are now."""

    def __init__(self, tools: Mapping[str, Tool[Any]]) -> None:
        self._tools = [tool for tool in tools.values() if tool.role]

    def listing(self) -> str:
        folders = dict.fromkeys(
            folder(tool) for tool in self._tools if tool.role in ("read", "write", "edit")
        )
        names = [name for root in folders for name in file_names(root, _MOST_LISTED + 1)]
        more = ", ..." if len(names) > _MOST_LISTED else ""
        return f"Files: {', '.join(names[:_MOST_LISTED]) or 'none'}{more}" if folders else ""

    def has(self, role: str, beside: Tool[Any]) -> bool:
        return any(tool.role == role and folder(tool) == folder(beside) for tool in self._tools)

    def writable(self, tool: Tool[Any], name: str) -> bool:
        patterns = tool.locked.get("readonly")
        if patterns is None:
            # Tests that the agent is given to run are its specification; a small model would rewrite them.
            patterns = TEST_FILES if self.has("test", tool) else ()
        return not is_read_only(folder(tool), name, patterns)


def offers(tools: Mapping[str, Tool[Any]], ask: Ask, memory: Memory, folders: Folders) -> list[Offer]:
    prompts = [ask.system, *(entry.text for entry in ask.history if isinstance(entry, Prompt))]
    named = [name for text in prompts for name in _FILE_NAME.findall(text)]
    found: list[Offer] = []
    for tool in tools.values():
        if tool.name in memory.spent:
            continue
        if tool.role == "read":
            found += _read_offers(tool, memory)
        elif tool.role in ("write", "edit"):
            found += _change_offers(tool, memory, folders, named)
        else:
            found.append(Offer(tool))
    return found


def _names(tool: Tool[Any]) -> list[str]:
    if "path" in tool.locked:
        return [str(tool.locked["path"])]
    return file_names(folder(tool), _MOST_CHOICES + 1)


def _size(path: Path) -> int:
    return os.path.getsize(path) if os.path.isfile(path) else 0


def _reads_a_part(tool: Tool[Any]) -> bool:
    return tool.role == "read" and bool(set(tool.signature.schema["required"]) - {"path"})


def _read_offers(tool: Tool[Any], memory: Memory) -> list[Offer]:
    root = folder(tool)
    names = _names(tool)
    schema = tool.signature.schema
    if _reads_a_part(tool):
        unread = [name for name in names if memory.text(root / name) is None]
    else:
        unread = [name for name in names if root / name not in memory.fresh]
    found = [Offer(tool, None if len(names) > _MOST_CHOICES else unread)] if unread else []
    partly_seen = _below(root, [path for path, whole in memory.seen.items() if not whole])
    if partly_seen and schema["properties"].keys() >= set(RANGE):
        found.append(Offer(tool, partly_seen, more=RANGE))
    return found


def _change_offers(tool: Tool[Any], memory: Memory, folders: Folders, named: list[str]) -> list[Offer]:
    """`named` are the file names in the prompts: the new files that may be written.

    A separate action for making a file does harm: a small model takes it when it means to change one.
    """
    root = folder(tool)
    names = _names(tool)
    if "path" in tool.locked:
        named = names
    elif tool.role == "write" and not (names and folders.has("read", tool)):
        return [Offer(tool)]
    # "walk.py" in a prompt means src/walk.py if there is one.
    taken = {Path(name).name for name in names if os.path.exists(root / name)}
    new = [name for name in named if name not in taken and not os.path.exists(root / name)]
    if folders.has("read", tool):
        names = _below(root, [path for path, whole in memory.seen.items() if whole or tool.role == "edit"])
    names = list(dict.fromkeys(names + new if tool.role == "write" else names))
    names = [name for name in names if folders.writable(tool, name) and root / name not in memory.unchecked]
    longest = max((_size(root / name) for name in names), default=0)
    return [Offer(tool, names, longest=min(longest, _LONGEST_REWRITE))] if names else []


def _below(root: Path, paths: list[Path]) -> list[str]:
    return [path.relative_to(root).as_posix() for path in paths if path.is_relative_to(root)]
