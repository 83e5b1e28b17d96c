"""One string in a JSON file."""

import json
import re
from collections.abc import Iterator
from typing import Self

from optimizer.engine.program.targets.files.document import Document
from optimizer.engine.program.targets.files.keys import BadKey, Entry, KeyedString, plain_entries

_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')


class JsonString(KeyedString):
    @staticmethod
    def entries(document: Document) -> list[Entry]:
        try:
            return plain_entries(json.loads(document.text, object_pairs_hook=tuple))
        except json.JSONDecodeError as error:
            raise BadKey(f"is not valid JSON, in line {error.lineno}: {error.msg}. Mend it there.") from None

    @classmethod
    def places(cls, document: Document, entry: Entry) -> Iterator[Self]:
        for string in _STRING.finditer(document.text):
            if json.loads(string[0]) == entry.value:
                yield cls(document, entry, *string.span())

    def spellings(self, value: str) -> Iterator[str]:
        text = self.document.text
        escapes_all = text.isascii() and "\\u" in text
        yield json.dumps(value, ensure_ascii=escapes_all)
