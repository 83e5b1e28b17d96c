"""One string in a TOML file. tomlkit spells it, and tomllib reads it, as the application does."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from optimizer.engine.program.targets.files.document import Document, with_plain_ends
from optimizer.engine.program.targets.files.keys import (
    BadKey,
    KeyedString,
    escaped,
    leaves,
    lookup,
    not_text,
    plain_children,
)


@dataclass(frozen=True)
class TomlString(KeyedString):
    path: tuple[str, ...]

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

    def holds(self, text: str, value: str) -> bool:
        wanted = tomllib.loads(self.document.text, parse_float=str)
        holder = reduce(_child, self.path[:-1], wanted)
        holder[_index(holder, self.path[-1])] = value
        try:
            return tomllib.loads(text, parse_float=str) == wanted
        except tomllib.TOMLDecodeError:
            return False


def find(document: Document, key: str) -> TomlString:
    path, value = lookup(parse(document), key, plain_children)
    if not isinstance(value, str):
        raise not_text(key, value, plain_children, str(value))
    text = document.text
    raw = reduce(_child, path, tomlkit.parse(with_plain_ends(text))).as_string()
    # tomlkit keeps no positions. Of the places that are spelled so, ours is the one whose change shows.
    probe = value + " changed"
    for found in re.finditer("(?=({}))".format(r"\r?\n".join(map(re.escape, raw.split("\n")))), text):
        first, last = found.span(1)
        site = TomlString(document, first, last, value, path)
        if site.holds(text[:first] + escaped(probe) + text[last:], probe):
            return site
    raise BadKey(f'spells "{key}" in a way that cannot be rewritten in place. Write it as a plain string.')


def strings(document: Document) -> list[tuple[str, str]]:
    return list(leaves(parse(document), plain_children, lambda node: isinstance(node, str)))


def parse(document: Document) -> Any:
    try:
        return tomllib.loads(document.text)
    except tomllib.TOMLDecodeError as error:
        raise BadKey(f"is not valid TOML: {error}. Mend it there.") from None


def _index(holder: Any, name: str) -> Any:
    return int(name) if isinstance(holder, list) else name


def _child(holder: Any, name: str) -> Any:
    return holder[_index(holder, name)]
