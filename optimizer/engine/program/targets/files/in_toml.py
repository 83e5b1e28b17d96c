"""One string in a TOML file. tomlkit spells it, and tomllib reads it, as the application does."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Self

import tomlkit
from tomlkit.exceptions import TOMLKitError

from optimizer.engine.program.targets.files.document import Document, with_plain_ends
from optimizer.engine.program.targets.files.keys import BadKey, Entry, KeyedString, escaped, plain_entries


class TomlString(KeyedString):
    @staticmethod
    def entries(document: Document) -> list[Entry]:
        try:
            return plain_entries(tomllib.loads(document.text))
        except tomllib.TOMLDecodeError as error:
            raise BadKey(f"is not valid TOML: {error}. Mend it there.") from None

    @classmethod
    def places(cls, document: Document, entry: Entry) -> Iterator[Self]:
        """tomlkit keeps no positions, only each value's spelling."""
        item: Any = tomlkit.parse(with_plain_ends(document.text))
        for name in entry.path:
            item = item[name]
        spelling = r"\r?\n".join(map(re.escape, item.as_string().split("\n")))
        for found in re.finditer(f"(?=({spelling}))", document.text):
            yield cls(document, entry, *found.span(1))

    def spellings(self, value: str) -> Iterator[str]:
        raw = with_plain_ends(self.raw)
        literal, multiline = raw[0] == "'", raw[:3] == raw[0] * 3
        for style in ((literal, multiline), (literal, True), (False, "\n" in value)):
            with suppress(TOMLKitError):
                spelled = tomlkit.string(value, literal=style[0], multiline=style[1]).as_string()
                if style[1] and (raw[3:4] == "\n" or value.startswith("\n")):
                    # A line end just after the quotes is no part of the text.
                    yield f"{spelled[:3]}\n{spelled[3:]}"
                yield spelled
        yield escaped(value)
