"""One file's change, in the form that `git apply` reads."""

import base64
import difflib
import hashlib
import io
import string
import zlib

_LENGTH_LETTERS = string.ascii_uppercase + string.ascii_lowercase
"""Each line of a binary patch begins with the letter for how many bytes it holds: "A" for 1, "z" for 52."""


def file_diff(path: str, old: bytes, new: bytes) -> str:
    before, after = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    head = f"diff --git {before} {after}\n"
    # Git ends lines at "\n" alone: a carriage return or a form feed is part of the line.
    _, _, *lines = difflib.diff_bytes(difflib.unified_diff, list(io.BytesIO(old)), list(io.BytesIO(new)))
    hunks = b"".join(
        line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines
    )
    try:
        tab = "\t" * (" " in path)
        # Without git's own head, lines that are added to an empty file also make one that does not exist.
        return f"{head if old else ''}--- {before}{tab}\n+++ {after}{tab}\n{hunks.decode()}"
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
    for at in range(0, len(packed), len(_LENGTH_LETTERS)):
        chunk = packed[at : at + len(_LENGTH_LETTERS)]
        lines.append(_LENGTH_LETTERS[len(chunk) - 1] + base64.b85encode(chunk, pad=True).decode())
    return "\n".join(lines) + "\n\n"


def _quoted(path: str) -> str:
    if not any(char < " " or char in '"\\' for char in path):
        return path
    return '"' + "".join(f"\\{ord(c):03o}" if c < " " or c in '"\\' else c for c in path) + '"'
