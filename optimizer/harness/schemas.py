"""A Python type as a JSON schema, and a model's JSON as a value of that type.

The standard library's types need nothing installed, and get the schemas that pydantic would give them. A type
with anything else in it is left to the application's own pydantic.
"""

import dataclasses
import json
import math
import re
from collections import abc
from collections.abc import Callable
from contextlib import suppress
from dataclasses import MISSING
from datetime import date, datetime, time
from enum import Enum
from functools import partial
from inspect import cleandoc
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints
from uuid import UUID

from optimizer.core.errors import UsageError
from optimizer.harness.calls.plain import plain

Schema = dict[str, Any]

_NAMES = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}
_FORMATS: dict[type, tuple[str, Callable[[str], Any]]] = {
    Path: ("path", Path),
    UUID: ("uuid", UUID),
    date: ("date", date.fromisoformat),
    time: ("time", lambda text: time.fromisoformat(_strict_iso(text))),
    datetime: ("date-time", lambda text: datetime.fromisoformat(_strict_iso(text))),
}
_ARRAYS = {list: list, abc.Sequence: list, tuple: tuple, set: set, frozenset: frozenset}
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class Mismatch(ValueError):
    """Data does not fit a type. The message is written for the model that sent it."""


class JsonType:
    """One Python type, as a model must write it. `field` is a pydantic `Field` that was its default."""

    def __init__(self, annotation: Any, place: str, field: Any = None) -> None:
        try:
            if field is not None:
                raise _Foreign(type(field))
            definitions = _Definitions()
            schema, self._load = definitions.shape(annotation)
            schema = {"$defs": definitions.schemas, **schema}
        except _Foreign as foreign:
            from optimizer.harness.pydantic_types import adapt

            schema, self._load = adapt(annotation, place, field, foreign.part)
        except NameError as error:
            raise UsageError(
                f"{place}: {error}. Define or import that type at the top of the module."
            ) from None
        self.schema = tidy(_unwrapped(schema))

    def load(self, data: Any) -> Any:
        """The value that JSON `data` stands for."""
        try:
            return self._load(data)
        except Mismatch:
            if isinstance(data, str) and data.lstrip().startswith(("[", "{")):
                with suppress(ValueError):  # Some models encode a nested value twice.
                    return self._load(json.loads(data))
            raise


class Shape(NamedTuple):
    schema: Schema
    load: Callable[[Any], Any]


class _Foreign(Exception):
    """A part of a type is not one of those that are known here."""

    def __init__(self, part: Any) -> None:
        self.part = part


class _Definitions:
    """The classes in one type. Each is defined once and referred to by name, so it may contain itself."""

    def __init__(self) -> None:
        self.schemas: dict[str, Schema] = {}
        self._names: dict[type, str] = {}
        self._loads: dict[type, Callable[[Any], Any]] = {}

    def shape(self, annotation: Any) -> Shape:
        kind: Any = NoneType if annotation is None else get_origin(annotation) or annotation
        parts = get_args(annotation)
        if kind in (Any, object):
            return Shape({}, lambda data: data)
        if kind is Annotated:
            if foreign := [note for note in parts[1:] if not isinstance(note, str)]:
                raise _Foreign(type(foreign[0]))
            return self.shape(parts[0])
        if getattr(kind, "_name", None) in ("Required", "NotRequired", "ReadOnly"):
            return self.shape(parts[0])
        if hasattr(kind, "__supertype__"):
            return self.shape(kind.__supertype__)
        if kind is Literal:
            return _choice(parts, "const" if len(parts) == 1 else "enum")
        if kind in (Union, UnionType):
            options = [self.shape(part) for part in sorted(parts, key=lambda part: part is NoneType)]
            return Shape({"anyOf": [option.schema for option in options]}, partial(_any_of, options))
        if not isinstance(kind, type):
            raise _Foreign(kind)
        if kind in _NAMES:
            return Shape({"type": _NAMES[kind]}, partial(_scalar, kind))
        if kind in _FORMATS:
            name, parse = _FORMATS[kind]
            return Shape({"format": name, "type": "string"}, partial(_formatted, name, parse))
        if kind is tuple and parts and parts[-1] is not ...:
            return _row([self.shape(part) for part in parts])
        if kind in _ARRAYS:
            return _array(_ARRAYS[kind], self.shape(parts[0] if parts else Any))
        if kind in (dict, abc.Mapping):
            return _mapping(*map(self.shape, parts or (str, Any)))
        if parts:
            raise _Foreign(kind)
        return self._reference(kind)

    def _reference(self, kind: type) -> Shape:
        if kind not in self._names:
            taken = kind.__name__ in self._names.values()
            self._names[kind] = name = kind.__name__ + (str(len(self._names)) if taken else "")
            schema, self._loads[kind] = (
                _choice(list(kind), "enum") if issubclass(kind, Enum) else self._record(kind)
            )
            doc = vars(kind).get("__doc__")
            # Python writes a docstring of its own for a dataclass, and before 3.11 for an enum.
            if doc and not doc.startswith((f"{kind.__name__}(", "An enumeration.")):
                schema["description"] = cleandoc(doc)
            self.schemas[name] = schema
        return Shape({"$ref": f"#/$defs/{self._names[kind]}"}, lambda data: self._loads[kind](data))

    def _record(self, kind: Any) -> Shape:
        """A dataclass or a TypedDict."""
        is_typed_dict = hasattr(kind, "__required_keys__")
        is_pydantic = any(name.startswith("__pydantic") for name in dir(kind))
        if is_pydantic or not (is_typed_dict or dataclasses.is_dataclass(kind)):
            raise _Foreign(kind)
        hints = get_type_hints(kind, localns={kind.__name__: kind}, include_extras=True)
        if any(isinstance(hint, dataclasses.InitVar) for hint in hints.values()):
            raise _Foreign(kind)
        if is_typed_dict:
            defaults = {}
            required = [name for name, hint in hints.items() if _is_required(kind, name, hint)]
        else:
            fields = [field for field in dataclasses.fields(kind) if field.init]
            hints = {field.name: hints[field.name] for field in fields}
            defaults = {field.name: field.default for field in fields if field.default is not MISSING}
            made = [field.name for field in fields if field.default_factory is not MISSING]
            required = [name for name in hints if name not in (*defaults, *made)]
        if foreign := [default for default in defaults.values() if is_field(default)]:
            raise _Foreign(type(foreign[0]))
        shapes = {name: self.shape(hint) for name, hint in hints.items()}
        properties = {name: shape.schema for name, shape in shapes.items()}
        for name, default in defaults.items():
            properties[name]["default"] = plain(default)
        schema = {"properties": properties, "type": "object"} | ({"required": required} if required else {})
        return Shape(schema, partial(_instance, kind, shapes, required))


def is_field(default: Any) -> bool:
    """Whether it is what pydantic's `Field` gives."""
    return type(default).__name__ == "FieldInfo"


def _is_required(typed_dict: Any, name: str, hint: Any) -> bool:
    """`__required_keys__` misses a `NotRequired` that was written as a string."""
    marked = getattr(get_origin(hint), "_name", None)
    return marked == "Required" or (marked != "NotRequired" and name in typed_dict.__required_keys__)


def _scalar(kind: type, data: Any) -> Any:
    """Models quote numbers, and leave the quotes off text that looks like one."""
    if type(data) is kind:
        return data
    if kind is bool and str(data).lower() in _TRUTHS:
        return _TRUTHS[str(data).lower()]
    if kind in (str, int, float) and type(data) in (str, int, float):
        with suppress(ValueError, OverflowError):
            value: Any = kind(data)
            if kind is str or (math.isfinite(value) and (isinstance(data, str) or value == data)):
                return value
    raise Mismatch(f"Input should be a valid {_NAMES[kind]}")


def _formatted(name: str, parse: Callable[[str], Any], data: Any) -> Any:
    if isinstance(data, str):
        with suppress(ValueError):
            return parse(data)
    raise Mismatch(f"Input should be a valid {name}")


def _strict_iso(text: str) -> str:
    """Python 3.10 reads no "Z", and a fraction of a second only if it has three digits or six."""
    padded = re.sub(r"(?<=\.)\d+", lambda fraction: fraction[0].ljust(6, "0")[:6], text)
    return padded.replace("Z", "+00:00")


def _choice(options: abc.Sequence[Any], key: str) -> Shape:
    values = [plain(option) for option in options]
    schema: Schema = {key: values[0] if key == "const" else values}
    names = {_NAMES.get(type(value), "") for value in values}
    if len(names) == 1 and "" not in names:
        schema["type"] = names.pop()

    def load(data: Any) -> Any:
        for option, value in zip(options, values, strict=True):
            if data == value or (type(value) is int and data == str(value)):
                return option
        raise Mismatch(f"Input should be one of {json.dumps(values, ensure_ascii=False)}")

    return Shape(schema, load)


def _any_of(options: list[Shape], data: Any) -> Any:
    """The option that changes the data least: "5" stays text for `int | str`."""
    values, problems = [], []
    for option in options:
        try:
            values.append(option.load(data))
        except Mismatch as error:
            problems.append(str(error))
    if not values:
        raise Mismatch(", or: ".join(problems))
    return min(values, key=lambda value: _distance(plain(value), data))


def _distance(value: Any, data: Any) -> int:
    """How many parts of `data` were converted or dropped to make `value`."""
    if isinstance(value, dict) and isinstance(data, dict):
        return sum(_distance(value.get(key, ...), part) for key, part in data.items())
    if isinstance(value, list) and isinstance(data, list):
        return sum(map(_distance, value, data))
    return type(value) is not type(data)


def _array(kind: type, item: Shape) -> Shape:
    def load(data: Any) -> Any:
        _expect(data, list, "array")
        items = [_load_part(index, item, part) for index, part in enumerate(data)]
        try:
            return kind(items)
        except TypeError:
            raise Mismatch("A set cannot hold arrays or objects") from None

    unique = {"uniqueItems": True} if kind in (set, frozenset) else {}
    return Shape({"items": item.schema, "type": "array", **unique}, load)


def _row(items: list[Shape]) -> Shape:
    def load(data: Any) -> Any:
        if not isinstance(data, list) or len(data) != len(items):
            raise Mismatch(f"Input should be an array of {len(items)} items")
        return tuple(map(_load_part, range(len(items)), items, data))

    bounds = {"minItems": len(items), "maxItems": len(items)}
    return Shape({"prefixItems": [item.schema for item in items], "type": "array", **bounds}, load)


def _mapping(key: Shape, value: Shape) -> Shape:
    def load(data: Any) -> Any:
        _expect(data, dict, "object")
        return {_load_part(name, key, name): _load_part(name, value, part) for name, part in data.items()}

    names = {word: rule for word, rule in key.schema.items() if word != "type"}
    limited = {"propertyNames": names} if names else {}
    return Shape({"additionalProperties": value.schema or True, "type": "object", **limited}, load)


def _instance(kind: type, shapes: dict[str, Shape], required: list[str], data: Any) -> Any:
    _expect(data, dict, "object")
    if missing := [f"{name}: Field required" for name in required if name not in data]:
        raise Mismatch("; ".join(missing))
    values = {name: _load_part(name, shape, data[name]) for name, shape in shapes.items() if name in data}
    try:
        return kind(**values)
    except (ValueError, AssertionError) as error:  # From its __post_init__.
        raise Mismatch(str(error)) from None


def _expect(data: Any, kind: type, name: str) -> None:
    if not isinstance(data, kind):
        raise Mismatch(f"Input should be a valid {name}")


def _load_part(key: str | int, shape: Shape, data: Any) -> Any:
    try:
        return shape.load(data)
    except Mismatch as error:
        raise Mismatch(f"{key}: {error}") from None


def _unwrapped(schema: Schema) -> Schema:
    """With the outermost class in place of the reference to it, unless it contains itself."""
    schema = dict(schema)
    definitions = dict(schema.pop("$defs", {}))
    if "$ref" in schema and json.dumps(schema["$ref"]) not in json.dumps(definitions):
        outermost = definitions.pop(schema.pop("$ref").rpartition("/")[2])
        schema = outermost | schema
    return {"$defs": dict(sorted(definitions.items())), **schema} if definitions else schema


def tidy(schema: Schema, order: Callable[[Any], Any] = sorted) -> Schema:
    """With its keys in order, and without titles, which to a model are only tokens."""
    if not isinstance(schema, dict):
        return schema
    result = {key: schema[key] for key in order(schema) if key != "title"}
    for key, value in result.items():
        if key in ("properties", "$defs"):
            result[key] = {name: tidy(part, order) for name, part in value.items()}
        elif key in ("anyOf", "oneOf", "allOf", "prefixItems"):
            result[key] = [tidy(part, order) for part in value]
        elif key in ("items", "additionalProperties"):
            result[key] = tidy(value, order)
    return result
