"""Work that waits on a socket, done in a thread of its own: a read cannot be interrupted, but a wait can."""

import math
import queue
import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any, Generic, TypeVar

T = TypeVar("T")
_END = object()


class Apart(Generic[T]):
    def __init__(self, produce: Callable[[], Generator[T, None, None]]) -> None:
        self._produce = produce
        self._queue: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._abandoned = False

    def results(self, seconds: float = math.inf) -> Generator[T, None, None]:
        """What `produce` yields or raises. Raises TimeoutError if all of it takes longer than `seconds`."""
        deadline = time.monotonic() + seconds
        threading.Thread(target=self._run, name="model-call", daemon=True).start()
        try:
            while (result := self._next(deadline)) is not _END:
                if isinstance(result, BaseException):
                    raise result
                yield result
        finally:
            self._abandoned = True

    def interrupt(self, error: BaseException) -> None:
        self._queue.put(error)

    def _next(self, deadline: float) -> Any:
        left = deadline - time.monotonic()
        try:
            return self._queue.get(timeout=max(left, 0) if left < math.inf else None)
        except queue.Empty:
            raise TimeoutError from None

    def _run(self) -> None:
        try:
            with closing(self._produce()) as results:
                for result in results:
                    if self._abandoned:
                        return
                    self._queue.put(result)
            self._queue.put(_END)
        except BaseException as error:
            self._queue.put(error)
