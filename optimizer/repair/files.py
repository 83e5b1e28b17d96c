"""A repository's files: which belong in a copy of it, and Python sources in their own encodings."""

import io
import sys
import tokenize
from pathlib import Path

from optimizer.core.errors import UsageError
from optimizer.core.files import write_file
from optimizer.harness import snapshots
from optimizer.repair.definitions import BadCode

_IMPORTABLE = (".py", ".so")


def copy_repository(source: Path, target: Path) -> None:
    """Without what its ignore files exclude, except generated modules, which its code may import."""
    try:
        from optimizer.core.ignored import Ignored
    except ImportError:
        raise UsageError(
            f"Copying {source} needs pathspec, to read its ignore files. "
            f"Install it: {sys.executable} -m pip install pathspec"
        ) from None
    ignored = Ignored(source)

    def skip(path: Path) -> bool:
        if path == target or snapshots.is_tooling(path):
            return True
        return ignored(path) and path.suffix not in _IMPORTABLE

    snapshots.mirror(source, target, skip)


def read_source(path: Path) -> str:
    data = path.read_bytes()
    try:
        return data.decode(_encoding(data))
    except (SyntaxError, UnicodeError) as error:
        raise BadCode(f"{path.name} is not text that Python can read ({error}).") from None


def write_source(path: Path, text: str) -> None:
    encoding = _encoding(path.read_bytes())
    try:
        data = text.encode(encoding)
    except UnicodeError:
        raise BadCode(f"{path.name} is in {encoding}, which cannot hold that code.") from None
    write_file(path, data)


def _encoding(data: bytes) -> str:
    return tokenize.detect_encoding(io.BytesIO(data).readline)[0]
