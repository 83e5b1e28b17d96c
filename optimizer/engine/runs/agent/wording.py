"""Which harness worded a run's requests. A later one may put the same program's calls in other words."""

import hashlib
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parents[3]
_WORDING = ("harness", "tools", "repair", "sandbox")
"""The packages whose text reaches a model. The sandbox words the failures of tests and commands."""


@cache
def harness_digest() -> str:
    files = sorted(file for name in _WORDING for file in (_PACKAGE / name).rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]
