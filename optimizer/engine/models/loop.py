"""The event loop on which all of a process's model calls run, so that any of them can be ended at once."""

import asyncio
import functools
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any, TypeVar

from optimizer.core.errors import Stopped, UsageError

T = TypeVar("T")
_THREAD = "model-calls"
_starting = threading.Lock()


def start(work: Coroutine[Any, Any, T]) -> Future[T]:
    with _starting:
        loop = _loop_of(os.getpid())
    return asyncio.run_coroutine_threadsafe(work, loop)


def result(future: Future[T]) -> T:
    """Ctrl-C during the wait ends the work too."""
    try:
        if threading.current_thread().name == _THREAD:
            raise UsageError("A model was called while a notice was being told. Call it from another thread.")
        return future.result()
    except CancelledError:
        raise Stopped("The call was stopped.") from None
    finally:
        future.cancel()


def run(work: Coroutine[Any, Any, T]) -> T:
    return result(start(work))


@functools.cache
def _loop_of(pid: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.SelectorEventLoop()
    loop.set_default_executor(_Daemons())
    threading.Thread(target=loop.run_forever, name=_THREAD, daemon=True).start()
    return loop


class _Daemons(ThreadPoolExecutor):
    """The usual pool would hold up the exit for a download, and refuse work once the main thread ends."""

    def submit(self, work: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()

        def do() -> None:
            try:
                future.set_result(work(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=do, daemon=True).start()
        return future
