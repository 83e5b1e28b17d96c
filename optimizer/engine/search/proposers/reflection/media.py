"""Images and other encoded files in a rollout. As text they would fill a prompt and tell a model nothing."""

import json
import re
import zlib
from collections.abc import Iterator

from optimizer.engine.journal.events import RolledOut

_DIGIT = "[A-Za-z0-9+/_-]"
_DATA_URL = re.compile(rf"data:([\w.+-]+/[\w.+-]+)?(?:;[\w=.-]+)*;base64,({_DIGIT}++=*)")
_BARE = re.compile(rf"(?<!{_DIGIT})(?:{_DIGIT}{{60,}}+(?:\\r\\n|\\n|\r?\n)?)++{_DIGIT}*+=*")
"""On one line, or wrapped as in an email."""
SHORTEST_BARE = 200
_SIGNATURES = {
    "iVBOR": "image/png",
    "/9j/": "image/jpeg",
    "R0lGOD": "image/gif",
    "UklGR": "image or sound",
    "JVBER": "application/pdf",
}
_VIEWABLE = ("image/png", "image/jpeg", "image/gif", "image/webp")


def with_stand_ins(text: str) -> str:
    """The text with a few words, such as `[image/png, 500 KB, #3fa2]`, for each encoded file."""
    text = _DATA_URL.sub(lambda found: _stand_in(found[1], found[2]), text)
    return _BARE.sub(lambda found: _stand_in(None, found[0]) if _is_encoded(found[0]) else found[0], text)


def images(record: RolledOut) -> Iterator[str]:
    """The address, with its data, of each image in the task or in a request to a model."""
    requests = [step.input for step in record.outcome.steps if step.kind == "model"]
    for value in (record.input, *requests):
        found = _DATA_URL.finditer(json.dumps(value, default=str))
        yield from (url[0] for url in found if url[1] in _VIEWABLE)


def _is_encoded(run: str) -> bool:
    """A long number, a hash or a strand of DNA has only some kinds of digit."""
    if len(run) < SHORTEST_BARE:
        return False
    return run.startswith(tuple(_SIGNATURES)) or all(
        re.search(kind, run) for kind in ("[g-z]", "[G-Z]", r"\d")
    )


def _stand_in(kind: str | None, data: str) -> str:
    kind = kind or next(
        (name for start, name in _SIGNATURES.items() if data.startswith(start)), "encoded data"
    )
    kilobytes = max(round(len(data) * 3 / 4 / 1000), 1)
    return f"[{kind}, {kilobytes} KB, #{zlib.crc32(data.encode()) & 0xFFFF:04x}]"
