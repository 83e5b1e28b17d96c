"""What was said in a conversation, apart from any protocol, and how it is kept within a model's context."""

import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

Message = dict[str, Any]

THINK, END_THINK = "<think>", "</think>"
_CUT = " characters cut ...]\n"
_MESSAGE_FRAMING = 20
_CALL_FRAMING = 60

CHARACTERS_PER_TOKEN = 3
"""A cautious figure for code and English. When an endpoint disagrees, the conversation narrows its window."""


@dataclass(frozen=True)
class ToolCall:
    """A model's request to run a tool."""

    name: str
    arguments: dict[str, Any]
    id: str = ""
    extra: dict[str, Any] = field(default_factory=dict, repr=False)
    """Fields that the endpoint wants back with the call, such as a signature of the model's reasoning."""


@dataclass(frozen=True)
class Result:
    """What the model is told of a call."""

    text: str
    failed: bool = False

    @property
    def cut(self) -> bool:
        return _CUT in self.text


@dataclass(frozen=True)
class Prompt:
    text: str

    @property
    def size(self) -> int:
        return len(self.text) + _MESSAGE_FRAMING


@dataclass(frozen=True, eq=False)
class Turn:
    """One reply and what came of it. With neither calls nor a complaint, `text` is the final answer."""

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    results: tuple[Result, ...] = ()
    complaint: str = ""
    """What was wrong with the reply. The faulty part itself is not kept, lest the model imitate it."""
    failed_check: bool = False
    """Whether it was an answer that `until` did not pass."""
    written: str = ""
    """The reply as the model wrote it, for protocols that carry calls in text."""
    reasoning: Message = field(default_factory=dict, repr=False)
    """The fields that hold the state of the model's reasoning, which its endpoint wants back."""

    @property
    def final(self) -> bool:
        return not self.calls and not self.complaint

    @cached_property
    def size(self) -> int:
        """Characters, with an allowance for each message's framing."""
        calls = sum(len(json.dumps(call.arguments)) + _CALL_FRAMING for call in self.calls)
        said = len(self.written) or len(self.text) + calls
        thought = sum(len(part) for part in self.reasoning.values() if isinstance(part, str))
        results = sum(len(result.text) + _MESSAGE_FRAMING for result in self.results)
        return said + thought + results + len(self.complaint) + _MESSAGE_FRAMING


Entry = Prompt | Turn


@dataclass
class History:
    entries: list[Entry] = field(default_factory=list)
    recent: list[Entry] = field(default_factory=list)
    """Those that are still sent."""
    size: int = 0
    """Of `recent`, in characters."""
    room: int | None = None
    """Characters that `recent` may take, once that is known."""

    def copy(self) -> "History":
        return replace(self, entries=list(self.entries), recent=list(self.recent))

    def add(self, entry: Entry) -> None:
        self.entries.append(entry)
        self.recent.append(entry)
        self.size += entry.size

    def fit(self) -> None:
        """Leave out the oldest entries that there is no room for. The current prompt and latest turn stay.

        A call leaves together with its result, and a prompt together with its answer. A third of the room
        is freed at a time, so that the endpoint's cache of the prefix outlives several steps.
        """
        if self.room is None or self.size <= self.room:
            return
        prompt = next(entry for entry in reversed(self.recent) if isinstance(entry, Prompt))
        kept: list[Entry] = []
        for entry in self.recent:
            orphan = not kept and isinstance(entry, Turn)
            stays = entry is prompt or entry is self.recent[-1]
            if (self.size > self.room * 2 // 3 or orphan) and not stays:
                self.size -= entry.size
            else:
                kept.append(entry)
        self.recent = kept

    def halve(self) -> bool:
        """Make do with half of what is sent now. False if nothing more can be left out."""
        before = self.size
        self.room = before // 2
        self.fit()
        return self.size < before


def spoken(message: Message) -> str:
    """A message's text, without the model's thinking."""
    content = message.get("content") or message.get("refusal") or ""
    if isinstance(content, list):
        content = "".join(part.get("text", "") for part in content if part.get("type", "text") == "text")
    text = str(content)
    before, closed, after = text.partition(END_THINK)
    if text.lstrip().startswith(THINK):
        return after.lstrip()
    # Some templates open the block themselves, so the reply has only its end.
    if closed and THINK not in before and after[:1] in ("\n", ""):
        return after.lstrip()
    return text


def clip(text: str, limit: int) -> str:
    """Keep both ends of a long text: errors and summaries come last, headers and imports first."""
    if len(text) <= limit:
        return text
    head, tail = text[: limit // 2], text[len(text) - limit // 2 :]
    return f"{head}\n[... {len(text) - len(head) - len(tail):,}{_CUT}{tail}"
