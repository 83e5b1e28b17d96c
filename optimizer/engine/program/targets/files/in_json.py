"""One string in a JSON file."""

import json
import json.scanner
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from optimizer.engine.program.targets.files.document import Document
from optimizer.engine.program.targets.files.keys import (
    BadKey,
    KeyedString,
    leaves,
    lookup,
    not_text,
    plain_children,
)


@dataclass(frozen=True)
class JsonString(KeyedString):
    def spellings(self, value: str) -> Iterator[str]:
        text = self.document.text
        escapes_all = text.isascii() and "\\u" in text
        yield json.dumps(value, ensure_ascii=escapes_all)

    def holds(self, text: str, value: str) -> bool:
        return bool(json.JSONDecoder().raw_decode(text, self.first)[0] == value)


def find(document: Document, key: str) -> JsonString:
    _, found = lookup(parse(document), key, children)
    if not isinstance(found, JsonString):
        raise not_text(key, found, children, json.dumps(found, default=str))
    return found


def strings(document: Document) -> list[tuple[str, str]]:
    found = leaves(parse(document), children, lambda node: isinstance(node, JsonString))
    return [(key, string.value) for key, string in found]


def parse(document: Document) -> Any:
    """The data, with each string as a `JsonString` and each object as a tuple of pairs."""

    def located(text: str, after_quote: int, strict: bool) -> tuple[JsonString, int]:
        value, end = json.JSONDecoder().raw_decode(text, after_quote - 1)
        return JsonString(document, after_quote - 1, end, value), end

    decoder: Any = json.JSONDecoder(object_pairs_hook=tuple)
    decoder.parse_string = located
    decoder.scan_once = json.scanner.py_make_scanner(decoder)  # type: ignore[attr-defined]
    try:
        return decoder.decode(document.text)
    except json.JSONDecodeError as error:
        raise BadKey(f"is not valid JSON, in line {error.lineno}: {error.msg}. Mend it there.") from None


def children(node: Any) -> Sequence[tuple[str, Any]]:
    return node if isinstance(node, tuple) else plain_children(node)
