"""One file's change, in the form that `git apply` reads."""

import base64
import difflib
import hashlib
import io
import zlib


def file_diff(path: str, old: bytes, new: bytes) -> str:
    before, after = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    head = f"diff --git {before} {after}\n"
    # Git ends lines at "\n" alone: a carriage return or a form feed is part of the line.
    _, _, *lines = difflib.diff_bytes(difflib.unified_diff, list(io.BytesIO(old)), list(io.BytesIO(new)))
    hunks = b"".join(
        each if each.endswith(b"\n") else each + b"\n\\ No newline at end of file\n" for each in lines
    )
    try:
        tab = "\t" * (" " in path)
        return f"{head}--- {before}{tab}\n+++ {after}{tab}\n{hunks.decode()}"
    except UnicodeDecodeError:
        return head + _binary(old, new)


def _binary(old: bytes, new: bytes) -> str:
    """A patch travels as UTF-8 text, so lines in another encoding only survive in git's binary form."""
    ids = (hashlib.sha1(b"blob %d\0" % len(data) + data, usedforsecurity=False) for data in (old, new))
    lines = [
        "index " + "..".join(each.hexdigest() for each in ids),
        "GIT binary patch",
        f"literal {len(new)}",
    ]
    packed = zlib.compress(new)
    for chunk in (packed[at : at + 52] for at in range(0, len(packed), 52)):
        length = chr(ord("A") + len(chunk) - 1 if len(chunk) <= 26 else ord("a") + len(chunk) - 27)
        lines.append(length + base64.b85encode(chunk, pad=True).decode())
    return "\n".join(lines) + "\n\n"


def _quoted(path: str) -> str:
    if not any(char < " " or char in '"\\' for char in path):
        return path
    return '"' + "".join(f"\\{ord(c):03o}" if c < " " or c in '"\\' else c for c in path) + '"'
