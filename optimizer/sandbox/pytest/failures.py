"""What a test's exception says: in a few words, where, and whether the sandbox caused it."""

import dis
import errno
import os
import re
import socket
import sys
import traceback
from collections.abc import Iterator

import pytest

from optimizer.sandbox.chains import chain

_MOST_FRAMES = 50
_REFUSED = errno.EACCES if sys.platform == "linux" else errno.EPERM


def explain(error: BaseException, folder: str) -> str:
    error = _unwrapped(error)
    if isinstance(error, pytest.FixtureLookupError):
        return f"fixture '{error.argname}' not found"
    if isinstance(error, (pytest.fail.Exception, pytest.skip.Exception)):
        return str(error).partition("\n")[0]
    if isinstance(error, SyntaxError) and error.filename:
        return f"{type(error).__name__}: {error.msg} ({error.filename}:{error.lineno})"
    lines = [" ".join(line.split()) for line in str(error).splitlines()]
    lines = [line for line in lines if line and not line.startswith(("Use -v", "Full diff", "?"))]
    text = "; ".join(lines[:3]).replace("; + where", ", where").replace("; + and", " and")
    if isinstance(error, AssertionError) and text:
        return text
    place = ""
    if own := _places(error, folder):
        file, line, function = own[-1]
        code = traceback.FrameSummary(f"{folder}/{file}", line, "").line
        # Named so that an agent knows which function to read.
        inside = f" in {function}" if function.isidentifier() else ""
        place = f" ({file}:{line}{inside}: {code})"
    return f"{type(error).__name__}{': ' if text else ''}{text}{place}"


def frames(error: BaseException, folder: str) -> list[tuple[str, int]]:
    """The traceback's files and lines inside `folder`, outermost first."""
    return [(file, line) for file, line, _ in _places(_unwrapped(error), folder)]


def _places(error: BaseException, folder: str) -> list[tuple[str, int, str]]:
    """The same as `frames`, each with the name of its function."""
    places = [
        (frame.f_code.co_filename, line, frame.f_code.co_name)
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno or 0, ""))
    real = {file: os.path.realpath(file) for file, _, _ in places if os.path.isabs(file)}
    own = [
        (real[file].removeprefix(f"{folder}/"), line or 0, function)
        for file, line, function in places
        if real.get(file, "").startswith(f"{folder}/")
    ]
    return own[-_MOST_FRAMES:]


def is_denial(error: BaseException) -> bool:
    """Whether the sandbox refused a socket or shared memory. A refused file would be named in the error."""
    for link in chain(error):
        if isinstance(link, PermissionError) and link.errno == _REFUSED:
            modules = [frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(link.__traceback__)]
            if "multiprocessing.shared_memory" in modules or (
                link.filename is None and _is_the_systems(link)
            ):
                return True
    return False


def _is_the_systems(error: OSError) -> bool:
    """Not one that the code under test, or a mock, made up with a `raise`."""
    entry = error.__traceback__
    while entry and entry.tb_next:
        entry = entry.tb_next
    if entry is None or str(entry.tb_frame.f_globals.get("__name__")).startswith("asyncio."):
        return True
    return dis.opname[entry.tb_frame.f_code.co_code[entry.tb_lasti]] != "RAISE_VARARGS"


def wants_network(error: BaseException) -> bool:
    return any(
        isinstance(link, socket.gaierror) or (isinstance(link, OSError) and link.errno == errno.ENETUNREACH)
        for link in chain(error)
    )


def missing_modules(error: BaseException) -> Iterator[str]:
    for link in chain(error):
        if isinstance(link, ModuleNotFoundError) and link.name:
            yield link.name
        elif isinstance(link, ImportError) and (found := re.match(r"cannot import name '(\w+)'", str(link))):
            yield f"{link.name}.{found[1]}"


def _unwrapped(error: BaseException) -> BaseException:
    return (error.__cause__ or error) if isinstance(error, pytest.Collector.CollectError) else error
