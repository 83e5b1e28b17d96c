"""JSON schemas as llama.cpp grammars (GBNF), and as the short type names that a prompt shows.

A grammar holds a value's form. Bounds, patterns and formats are left to validation, which tells the model.
"""

import json
from collections.abc import Iterable
from typing import Any

from optimizer.harness.schemas import Schema

_LONGEST_STRING = 1500
"""Characters. A small model can run on for ever inside a string; llama.cpp refuses counts above 2,000."""

_LONGEST_WORDS = 240
_BASE = {
    "char": r'[^"\\\x00-\x08\x0b-\x1f] | "\\" (["\\/bfnrt] | "u" [0-9a-fA-F]{4})',
    "string": rf'"\"" char{{0,{_LONGEST_STRING}}} "\""',
    # A model means the token `=")` to end a call, and would be left inside a string with nothing to say.
    "argument": r'"\"" ([^"\\)\x00-\x1f] ' rf'char{{0,{_LONGEST_STRING - 1}}})? "\""',
    # A block ends at the first line that starts with its fence.
    "line": r'("`"{0,2} [^`\n] [^\n]* | "`"{0,2}) "\n"',
    "language": r'[a-z0-9+]{0,12} "\n"',
    "integer": '"-"? ("0" | [1-9] [0-9]{0,17})',
    "number": 'integer ("." [0-9]{1,16})? ([eE] [-+]? [0-9]{1,3})?',
    "boolean": '"true" | "false"',
    "null": '"null"',
    "any": 'string | number | boolean | null | "[" (any (", " any)*)? "]"'
    ' | "{" (string ": " any (", " string ": " any)*)? "}"',
}
_NAMES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "null"}


def literal(text: str) -> str:
    """An expression that matches exactly `text`."""
    escaped = "".join(f"\\x{ord(c):02x}" if c < " " else f"\\{c}" if c in '"\\' else c for c in text)
    return f'"{escaped}"'


def either(expressions: Iterable[str]) -> str:
    return f"({' | '.join(expressions)})"


def one_of(values: Iterable[Any]) -> str:
    """An expression that matches the JSON of any of `values`."""
    return either(literal(json.dumps(value, ensure_ascii=False)) for value in values)


def fields(parts: list[tuple[str, bool]]) -> str:
    """Comma-separated expressions, each marked as required or not. The required ones come first."""
    required = [part for part, needed in parts if needed]
    optional = [part for part, needed in parts if not needed]
    later = [f'(", " {part})?' for part in optional]
    if required:
        return " ".join([' ", " '.join(required), *later])
    if optional:
        return either(" ".join([part, *later[index + 1 :]]) for index, part in enumerate(optional)) + "?"
    return ""


class Grammar:
    """Collects rules, and prints them under a root."""

    def __init__(self) -> None:
        self._rules = dict(_BASE)
        self._references: dict[tuple[int, str], str] = {}

    def rule(self, expression: str) -> str:
        name = f"r{len(self._rules)}"
        self._rules[name] = expression
        return name

    def text(self, root: str) -> str:
        return "".join(f"{name} ::= {body}\n" for name, body in {"root": root, **self._rules}.items())

    def block(self) -> str:
        """An expression for any text in a fenced block. Four backticks can hold three."""
        inner = self.rule(r'"```" ([^`\n] [^\n]*)? "\n"')
        return self.rule(f'"```" language line* "```" | "````" language (line | {inner})* "````"')

    def words(self, start: str) -> str:
        """An expression for a short line that begins with `start`, and the break after it."""
        return self.rule(rf'{literal(start)} [^\n]{{1,{_LONGEST_WORDS}}} "\n"{{1,2}}')

    def code(self, start: str = "", max_lines: int | None = None) -> str:
        """An expression for a fenced block that is not empty, and begins with `start`."""
        first = rf'{literal(start)} [^\n]* "\n"' if start else r'[^`\n] [^\n]* "\n"'
        more = "line*" if max_lines is None else "line? " * (max_lines - 1)
        # The last backtick is often one token with the line breaks after it.
        return self.rule(rf'"```" language {first} {more} "```" "\n"{{0,2}}')

    def argument(self, schema: Schema, root: Schema) -> str:
        """An expression for a value that follows `name=` in a call."""
        if options := _options(schema):
            return either(self.argument(option, root) for option in options)
        value = self.value(schema, root)
        return "argument" if value == "string" else value

    def value(self, schema: Schema, root: Schema) -> str:
        """An expression for JSON that fits `schema`. `root` holds the definitions that it refers to."""
        schema = _as_object(schema)
        if "$ref" in schema:
            key = (id(root), schema["$ref"])
            if key not in self._references:
                self._references[key] = name = self.rule("")
                self._rules[name] = self.value(_definition(schema, root), root)
            return self._references[key]
        if "const" in schema or "enum" in schema:
            return one_of(schema.get("enum") or [schema["const"]])
        if options := _options(schema):
            return either(self.value(option, root) for option in options)
        if schema.get("type") == "array":
            return self.rule(self._array(schema, root))
        if schema.get("type") == "object":
            return self.rule(self._object(schema, root))
        return str(schema.get("type", "any"))

    def _array(self, schema: Schema, root: Schema) -> str:
        if "prefixItems" in schema:
            return f'"[" {fields([(self.value(item, root), True) for item in schema["prefixItems"]])} "]"'
        item = self.value(schema.get("items", {}), root)
        items = f'{item} (", " {item})*'
        return f'"[" {items} "]"' if schema.get("minItems") else f'"[" ({items})? "]"'

    def _object(self, schema: Schema, root: Schema) -> str:
        if "properties" in schema:
            parts = [
                (f'{one_of([name])} ": " {self.value(part, root)}', name in schema.get("required", ()))
                for name, part in schema["properties"].items()
            ]
            return f'"{{" {fields(parts)} "}}"'
        pair = f'string ": " {self.value(schema.get("additionalProperties", {}), root)}'
        return f'"{{" ({pair} (", " {pair})*)? "}}"'


def type_name(schema: Schema, root: Schema, within: tuple[str, ...] = ()) -> str:
    """A schema in a few tokens, such as `{"name": str, "tags": [str]}`."""
    if "$ref" in schema:
        if schema["$ref"] in within:
            return "{...}"
        return type_name(_definition(schema, root), root, (*within, schema["$ref"]))

    def name(part: Any) -> str:
        return type_name(_as_object(part), root, within)

    if "const" in schema or "enum" in schema:
        return "|".join(
            json.dumps(value, ensure_ascii=False) for value in schema.get("enum") or [schema["const"]]
        )
    if options := _options(schema):
        return "|".join(map(name, options))
    if schema.get("type") == "array":
        return f"[{', '.join(map(name, schema.get('prefixItems') or [schema.get('items')]))}]"
    if "properties" in schema:
        parts = (
            f'"{key}": {name(part)}'
            + (f" ({part['description']})" if "description" in _as_object(part) else "")
            for key, part in schema["properties"].items()
        )
        return f"{{{', '.join(parts)}}}"
    if schema.get("type") == "object":
        return f"{{str: {name(schema.get('additionalProperties'))}}}"
    return str(schema.get("format") or _NAMES.get(schema.get("type", ""), "any"))


def _definition(schema: Schema, root: Schema) -> Schema:
    """What a reference points to. One that leads nowhere, as another program's may, allows any value."""
    found: Any = root
    for key in schema["$ref"].split("/")[1:]:
        found = found.get(key) if isinstance(found, dict) else None
    return _as_object(found)


def _as_object(schema: Any) -> Schema:
    """A schema may also be `true`, or absent."""
    return schema if isinstance(schema, dict) else {}


def _options(schema: Schema) -> list[Schema]:
    if isinstance(schema.get("type"), list):
        return [{**schema, "type": kind} for kind in schema["type"]]
    return [_as_object(option) for option in schema.get("anyOf") or schema.get("oneOf") or ()]
