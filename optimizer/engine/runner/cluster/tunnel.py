"""Carries a node's connections to the gateway as frames inside Ray calls.

So a rollout still talks only to loopback, the driver opens no port to the network, and keys never leave it.
"""

import asyncio
import itertools
from contextlib import suppress

Frame = tuple[int, int | bytes]
"""A connection's number, with the gateway's port to open it, or its next bytes, or b"" for their end."""

_UNREAD_LIMIT = 64 * 2**20


class Tunnel:
    """One end. Whatever `collect` returns at one end is given to `deliver` at the other, in order."""

    def __init__(self) -> None:
        self.gateways: set[int] = set()
        """The loopback ports to which the other end may connect."""
        self._relays: dict[int, int] = {}
        self._numbers = itertools.count()
        self._outbox: asyncio.Queue[Frame] = asyncio.Queue(1024)
        self._writers: dict[int, asyncio.StreamWriter] = {}
        self._half_closed: set[int] = set()
        self._readers: set[asyncio.Task[None]] = set()

    async def relay(self, gateway: int) -> int:
        """A loopback port here that leads to the port `gateway` at the other end."""

        async def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            number = next(self._numbers)
            self._writers[number] = writer
            await self._outbox.put((number, gateway))
            await self._read(number, reader)

        if gateway not in self._relays:
            server = await asyncio.start_server(accept, "127.0.0.1", 0, backlog=1024)
            self._relays[gateway] = server.sockets[0].getsockname()[1]
        return self._relays[gateway]

    async def collect(self, timeout: float) -> list[Frame]:
        frames = []
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                frames.append(await self._outbox.get())
        return frames + [self._outbox.get_nowait() for _ in range(self._outbox.qsize())]

    async def close(self) -> None:
        for writer in self._writers.values():
            writer.transport.abort()
        for task in self._readers:
            task.cancel()
        await asyncio.gather(*self._readers, return_exceptions=True)

    async def deliver(self, frames: list[Frame]) -> None:
        for number, content in frames:
            if isinstance(content, int):
                if content not in self.gateways:
                    raise ConnectionRefusedError(f"Port {content} is not a gateway's.")
                reader, self._writers[number] = await asyncio.open_connection("127.0.0.1", content)
                self._readers.add(task := asyncio.create_task(self._read(number, reader)))
                task.add_done_callback(self._readers.discard)
            elif (writer := self._writers.get(number)) is None:
                continue
            elif not content:
                with suppress(OSError):
                    writer.write_eof()
                self._end_one_way(number)
            elif writer.transport.get_write_buffer_size() > _UNREAD_LIMIT:
                # Waiting for one rollout that does not read would hold up all the others.
                writer.transport.abort()
            elif not writer.is_closing():
                writer.write(content)

    async def _read(self, number: int, reader: asyncio.StreamReader) -> None:
        with suppress(OSError):
            while content := await reader.read(2**16):
                await self._outbox.put((number, content))
        await self._outbox.put((number, b""))
        self._end_one_way(number)

    def _end_one_way(self, number: int) -> None:
        self._half_closed ^= {number}
        if number not in self._half_closed:
            self._writers.pop(number).close()
