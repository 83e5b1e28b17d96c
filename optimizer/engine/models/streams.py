"""When each event of a streamed reply may go on to whoever asked for it."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal

from optimizer.core.chunks import Json

Stage = Literal["opening", "saying", "closing"]
Listener = Callable[[Json], Awaitable[None]]

PING: Json = {}
"""Says only that the endpoint is still at work."""
DONE: Json = {"done": True}
"""Stands for `data: [DONE]`."""
_WRITTEN = ("content", "text", "delta", "thinking", "reasoning_content", "arguments", "partial_json")


class Stream:
    """What has gone on cannot be taken back, so both ends of a reply are held.

    Its opening waits until it says something, and until then the request can be sent again. Its closing
    waits until the call is recorded, and never goes if the reply is not to be used.
    """

    def __init__(self, listener: Listener) -> None:
        self.begun = False
        """Whether any of the reply has gone on."""
        self.held: list[Json] = []
        self.written: list[str] = []
        """The model's words in this attempt, by which one that breaks off is billed."""
        self._listener = listener
        self._holding_all = False

    def restart(self, *, whole: bool) -> None:
        """Before each attempt. A `whole` reply is held to its end."""
        self.held, self.written, self._holding_all = [], [], whole

    async def take(self, event: Json, stage: Stage) -> None:
        self.held.append(event)
        self.written += _words(event)
        self._holding_all |= stage == "closing"
        if self._holding_all or (stage == "opening" and not self.begun):
            await self.ping()
            return
        self.begun = True
        ready, self.held = self.held, []
        for event in ready:
            await self._listener(event)

    async def ping(self) -> None:
        await self._listener(PING)


def _words(data: Any, key: str = "") -> list[str]:
    """In an event of any format."""
    if isinstance(data, dict):
        return [text for name, value in data.items() for text in _words(value, name)]
    if isinstance(data, list):
        return [text for item in data for text in _words(item)]
    return [data] if data and isinstance(data, str) and key in _WRITTEN else []
