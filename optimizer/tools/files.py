"""Tools that read and change files. Their docstrings are what a model sees, so they are short.

`repair` brings the sandbox with it, so it is imported only where Python is edited.
"""

import os
import re
import stat
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path

from optimizer.core.files import write_in
from optimizer.harness.folders import UNCHANGED, ConfinedPath, file_names, is_read_only
from optimizer.harness.interrupts import interrupt
from optimizer.harness.tool import Functions, ToolError, built_in

_LARGEST_FILE = 20_000_000
_MOST_LISTED = 500
_MOST_SEARCHED = 20_000
_MOST_MATCHES = 100


@built_in("read")
def read(path: str, first_line: int = 1, last_line: int = 0, dir: str = ".") -> str:
    """Read a file."""
    place = ConfinedPath.find(dir, path)
    interrupt("read", f"Read {place.name}", {"path": place.name, "dir": str(dir)})
    text = _load(place)
    if first_line <= 1 and last_line <= 0:
        return text
    lines = re.findall(r"[^\n]*\n|[^\n]+", text)
    if first_line > len(lines):
        raise ToolError(f"{place.name} has only {len(lines)} lines.")
    return "".join(lines[max(first_line, 1) - 1 : last_line if last_line > 0 else None])


def _openings(name: str, text: str) -> list[str]:
    """Of the functions that can be told from the others by their def line."""
    from optimizer.repair.definitions import BadCode, definitions

    with suppress(BadCode):
        found = definitions(text) if name.endswith(".py") else []
        names = Counter(function.node.name for function in found)
        return [f"{function.opening}(" for function in found if names[function.node.name] == 1]
    return []


def _with_new_function(text: str, code: str) -> str:
    from optimizer.repair.definitions import with_function

    defined = re.search(r"\bdef (\w+)", code)
    return with_function(text, defined[1] if defined else "", code)


@built_in("write", settings=("readonly",), functions=Functions(_openings, _with_new_function))
def write(path: str, content: str, dir: str = ".", readonly: Sequence[str] | None = None) -> str:
    """Write a whole file."""
    place = _writable(dir, path, readonly)
    interrupt("write", f"Write {place.name}", {"path": place.name, "dir": str(dir), "content": content})
    with suppress(ToolError):
        if os.path.isfile(place.path) and _load(place) == content:
            return f"{UNCHANGED}: {place.name} already has exactly this text."
    _store(place, content)
    return f"Wrote {place.name}."


@built_in("edit", settings=("readonly",))
def edit(path: str, old: str, new: str, dir: str = ".", readonly: Sequence[str] | None = None) -> str:
    """Replace one exact piece of a file's text."""
    place = _writable(dir, path, readonly)
    interrupt("write", f"Edit {place.name}", {"path": place.name, "dir": str(dir), "old": old, "new": new})
    text = _load(place)
    if "\r\n" in text and "\r" not in old + new:
        old, new = old.replace("\n", "\r\n"), new.replace("\n", "\r\n")
    if not old or old not in text:
        raise ToolError(f"That old text is not in {place.name}. Copy it exactly from the file.")
    if (count := text.count(old)) > 1:
        raise ToolError(f"That old text is in {place.name} {count} times. Include the lines around it.")
    if old == new:
        return f"{UNCHANGED}: the old and the new text are the same."
    _store(place, text.replace(old, new))
    return f"Edited {place.name}."


@built_in("read")
def read_function(path: str, name: str, dir: str = ".") -> str:
    """Read one function or method of a Python file."""
    from optimizer.repair.definitions import find

    place = ConfinedPath.find(dir, path)
    interrupt("read", f"Read {name} in {place.name}", {"path": place.name, "dir": str(dir), "name": name})
    return find(_load_python(place), name).code()


@built_in("edit", settings=("readonly",))
def write_function(
    path: str, name: str, code: str, dir: str = ".", readonly: Sequence[str] | None = None
) -> str:
    """Replace one function or method of a Python file. Its docstring may be left out."""
    from optimizer.repair.definitions import with_function

    place = _writable(dir, path, readonly)
    data = {"path": place.name, "dir": str(dir), "name": name, "code": code}
    interrupt("write", f"Rewrite {name} in {place.name}", data)
    before = _load_python(place)
    after = with_function(before, name, code)
    if after == before:
        return f"{UNCHANGED}: {name} already has exactly this code."
    _store(place, after)
    return f"Rewrote {name}."


@built_in("look")
def list_files(path: str = ".", dir: str = ".") -> str:
    """List the files, with those in subfolders."""
    place = ConfinedPath.find(dir, path)
    interrupt("read", f"List the files in {place.name}", {"path": place.name, "dir": str(dir)})
    names = _names(place, _MOST_LISTED + 1)
    more = ["... and more: list a subfolder."] if len(names) > _MOST_LISTED else []
    return "\n".join(sorted(names[:_MOST_LISTED]) + more) or "There are no files."


@built_in("look")
def search_files(pattern: str, path: str = ".", glob: str = "*", dir: str = ".") -> str:
    """Find the lines that match a regular expression."""
    place = ConfinedPath.find(dir, path)
    data = {"pattern": pattern, "path": place.name, "dir": str(dir)}
    interrupt("read", f"Search {place.name} for {pattern}", data)
    try:
        wanted = re.compile(pattern)
    except re.error:
        wanted = re.compile(re.escape(pattern))  # Models search for text such as "def main(".
    matches = []
    for name in sorted(_names(place, _MOST_SEARCHED)):
        if not fnmatch(name, f"*{glob.removeprefix('**/')}"):
            continue
        with suppress(ToolError):
            lines = enumerate(_load(ConfinedPath.find(place.root, name)).split("\n"), 1)
            matches += [
                f"{name}:{number}: {line.strip()[:200]}" for number, line in lines if wanted.search(line)
            ]
        if len(matches) > _MOST_MATCHES:
            return "\n".join([*matches[:_MOST_MATCHES], "... and more: narrow the search."])
    return "\n".join(matches) or "No line matches."


def _names(place: ConfinedPath, most: int) -> list[str]:
    if os.path.isfile(place.path):
        return [place.name]
    if not os.path.isdir(place.path):
        raise ToolError(f"There is no folder {place.name}.")
    return [Path(place.name, name).as_posix() for name in file_names(place.path, most)]


def _writable(dir: str, path: str, readonly: Sequence[str] | None) -> ConfinedPath:
    place = ConfinedPath.find(dir, path)
    with _explained(place):
        if is_read_only(place.root, place.name, readonly or ()):
            raise ToolError(f"{place.name} is read-only.")
    return place


def _load(place: ConfinedPath) -> str:
    with _explained(place), place.parent() as parent:
        # Without O_NONBLOCK, opening a named pipe would wait for ever.
        descriptor = os.open(place.path.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise ToolError(f"{place.name} is not a file.")
            if status.st_size > _LARGEST_FILE:
                raise ToolError(f"{place.name} is too large to read ({status.st_size:,} bytes).")
            with open(descriptor, "rb", closefd=False) as file:
                data = file.read()
        finally:
            os.close(descriptor)
    with suppress(UnicodeDecodeError):
        if b"\0" not in data:
            return data.decode()
    raise ToolError(f"{place.name} is not UTF-8 text.")


def _load_python(place: ConfinedPath) -> str:
    from optimizer.repair.definitions import BadCode, parse

    text = _load(place)
    try:
        parse(text)
    except BadCode as error:
        raise ToolError(f"The functions of {place.name} cannot be told apart. {error}") from None
    return text


def _store(place: ConfinedPath, text: str) -> None:
    with _explained(place), place.parent(create=True) as parent:
        write_in(parent, place.path.name, text.encode(errors="replace"))


@contextmanager
def _explained(place: ConfinedPath) -> Iterator[None]:
    if place.name == ".":
        raise ToolError("That is the folder itself. Give the name of a file in it.")
    try:
        yield
    except FileNotFoundError:
        names = ", ".join(file_names(place.root, 20)) or "none"
        raise ToolError(f"There is no file {place.name}. Files: {names}") from None
    except OSError as error:
        raise ToolError(f"{place.name}: {error.strerror}.") from None
