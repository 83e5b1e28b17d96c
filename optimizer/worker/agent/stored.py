"""Results and exceptions as JSON data that comes back with its types.

JSON's own types stand for themselves. Any other value is {"$": form, "type": name, "value": data}.
Loading only finds classes and sets attributes; it calls no code that the data names, unlike pickle.
"""

import base64
import dataclasses
import datetime
import math
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from importlib import import_module
from inspect import ismemberdescriptor
from pathlib import PosixPath, PurePosixPath
from types import SimpleNamespace
from typing import Any

from optimizer.harness.calls.plain import plain
from optimizer.worker.loader import original_name

_PUBLIC = ("optimizer", "optimizer.sandbox", "optimizer.tools")


class Unstorable(Exception):
    """Its text names the part of the value that has no plain form."""


class Unloadable(Exception):
    """A stored value's class is gone, or has changed."""


def _pairs(mapping: Any) -> list[Any]:
    return [list(each) for each in mapping.items()]


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _moment(value: datetime.datetime) -> list[Any]:
    return [value.isoformat(), getattr(value.tzinfo, "key", None)]


def _from_moment(data: list[Any]) -> datetime.datetime:
    moment = datetime.datetime.fromisoformat(data[0])
    return moment.astimezone(import_module("zoneinfo").ZoneInfo(data[1])) if data[1] else moment


_FORMS: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    **{each: (list, each) for each in (tuple, set, frozenset)},
    **{each: (str, each) for each in (float, complex, Decimal, Fraction, PosixPath, PurePosixPath)},
    dict: (_pairs, dict),
    OrderedDict: (_pairs, OrderedDict),
    Counter: (_pairs, lambda data: Counter(dict(data))),
    defaultdict: (
        lambda value: [value.default_factory, dict(value)],
        lambda data: defaultdict(data[0], data[1]),
    ),
    deque: (lambda value: [list(value), value.maxlen], lambda data: deque(*data)),
    range: (lambda value: [value.start, value.stop, value.step], lambda data: range(*data)),
    bytes: (_base64, base64.b64decode),
    bytearray: (_base64, lambda data: bytearray(base64.b64decode(data))),
    SimpleNamespace: (vars, lambda data: SimpleNamespace(**data)),
    datetime.datetime: (_moment, _from_moment),
    datetime.date: (datetime.date.isoformat, datetime.date.fromisoformat),
    datetime.time: (datetime.time.isoformat, datetime.time.fromisoformat),
    datetime.timedelta: (
        lambda value: [value.days, value.seconds, value.microseconds],
        lambda data: datetime.timedelta(*data),
    ),
}
_NATIVE = 1 << 7 | 1 << 8
"""The flags of a class written in C: it cannot be instantiated, or cannot be changed."""
_BY_NAME = {each.__name__: each for each in _FORMS}


def store(value: Any) -> Any:
    try:
        return _store(value)
    except RecursionError:
        raise Unstorable("a value that contains itself") from None


def _store(value: Any) -> Any:
    kind: Any = type(value)
    if value is None or kind in (str, int, bool) or (kind is float and math.isfinite(value)):
        return value
    if kind is list:
        return [_store(each) for each in value]
    if kind is dict and all(type(key) is str and key != "$" for key in value):
        return {key: _store(each) for key, each in value.items()}
    if kind in _FORMS:
        return {"$": kind.__name__, "value": _store(_FORMS[kind][0](value))}
    if isinstance(value, type):
        return {"$": "class", "type": _name(value), "value": None}
    if isinstance(value, BaseException):
        return {"$": "error", "type": _name(kind), "value": _error_state(value)}
    if isinstance(value, Enum):
        return {"$": "enum", "type": _name(kind), "value": _store(value.value)}
    if isinstance(value, tuple) and hasattr(kind, "_fields"):
        return {"$": "row", "type": _name(kind), "value": _store(dict(zip(kind._fields, value, strict=True)))}
    # Only an object that Python alone built is nothing more than its attributes.
    natively_built = kind is object or any(each.__flags__ & _NATIVE for each in kind.__mro__[:-1])
    if not natively_built and kind.__new__ is object.__new__:
        members = {
            name for base in kind.__mro__ for name, member in vars(base).items() if ismemberdescriptor(member)
        }
        slots = {name: getattr(value, name) for name in sorted(members) if hasattr(value, name)}
        data = [_fields(kind), dict(getattr(value, "__dict__", {})), slots]
        return {"$": "object", "type": _name(kind), "value": _store(data)}
    raise Unstorable(f"a {kind.__name__}")


def _name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _fields(kind: type) -> list[str]:
    if dataclasses.is_dataclass(kind):
        return sorted(each.name for each in dataclasses.fields(kind))
    return sorted(getattr(kind, "__pydantic_fields__", ()))


def _error_state(error: BaseException) -> dict[str, Any]:
    """An exception is always stored: a part of it that has no plain form, such as a socket, as text."""

    def loosely(value: Any) -> Any:
        try:
            return store(value)
        except Unstorable:
            return plain(value)

    attributes = dict(vars(error))
    if isinstance(error, OSError):
        attributes |= {name: getattr(error, name) for name in ("errno", "strerror") if error.errno}
        attributes |= {
            name: getattr(error, name) for name in ("filename", "filename2") if getattr(error, name)
        }
    if _name(type(error)).endswith("pydantic_core:ValidationError"):
        invalid: Any = error
        attributes = {"title": invalid.title, "errors": invalid.errors(include_url=False)}
    return {
        "text": str(error),
        "args": [loosely(each) for each in error.args],
        "attributes": {name: loosely(each) for name, each in attributes.items()},
    }


def load(data: Any) -> Any:
    if isinstance(data, list):
        return [load(each) for each in data]
    if not isinstance(data, dict):
        return data
    if "$" not in data:
        return {key: load(each) for key, each in data.items()}
    form, value = data["$"], load(data["value"])
    if form in _BY_NAME:
        return _FORMS[_BY_NAME[form]][1](value)
    kind = _find(data["type"])
    try:
        return _REBUILD[form](kind, value)
    except (TypeError, ValueError, AttributeError) as error:
        raise Unloadable(f"the class {kind.__qualname__} has changed ({error})") from error


def _find(name: str) -> Any:
    module, _, qualname = name.partition(":")
    # An earlier release may have had one of our classes in another module.
    for home in (module, *_PUBLIC) if _is_ours(module) else (module,):
        with suppress(ImportError, AttributeError):
            found: Any = sys.modules.get(home) or import_module(home)
            for part in qualname.split("."):
                found = getattr(found, part)
            if isinstance(found, type):
                return found
    # A class defined in a function can be reached only through its bases. The newest one is meant.
    queue: list[type] = [object]
    seen: set[int] = set()
    while queue:
        kind = queue.pop()
        if kind.__qualname__ == qualname and _owner(kind.__module__) == _owner(module):
            return kind
        if id(kind) not in seen:
            seen.add(id(kind))
            queue += type.__subclasses__(kind)
    raise Unloadable(f"the class {qualname} cannot be found; define it at the top level of {module}")


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] in ("optimizer", "optimizer_metrics")


def _owner(module: str) -> str:
    """A module's name without what may differ between processes and releases."""
    return "optimizer" if _is_ours(module) else original_name(module)


def _added_defaults(kind: Any, stored: list[str]) -> dict[str, Any]:
    """The fields that one of our classes has gained since it was stored."""
    if not (_is_ours(kind.__module__) and dataclasses.is_dataclass(kind)):
        return {}
    defaults = {}
    for field in dataclasses.fields(kind):
        if field.name in stored:
            continue
        if field.default is not dataclasses.MISSING:
            defaults[field.name] = field.default
        elif field.default_factory is not dataclasses.MISSING:
            defaults[field.name] = field.default_factory()
    return defaults


def _object(kind: Any, state: list[Any]) -> Any:
    fields, attributes, slots = state
    added = _added_defaults(kind, fields)
    if sorted([*fields, *added]) != _fields(kind):
        raise ValueError(f"its fields were {', '.join(fields)}")
    made = object.__new__(kind)
    if attributes:
        vars(made).update(attributes)
    for name, each in (slots | added).items():
        object.__setattr__(made, name, each)
    return made


def _error(kind: Any, state: dict[str, Any]) -> Any:
    args, attributes = state["args"], state["attributes"]
    if _name(kind).endswith("pydantic_core:ValidationError"):
        return _invalid(kind, **attributes)

    def build(kind: Any) -> Any:
        error = kind.__new__(kind, *args)
        built_in = next(each for each in kind.__mro__ if each.__module__ == "builtins")
        with suppress(TypeError):
            built_in.__init__(error, *args)
        for name, each in attributes.items():
            with suppress(AttributeError):
                object.__setattr__(error, name, each)
        return error

    with suppress(Exception):
        if str(error := build(kind)) == state["text"]:
            return error
    # Its text came from something that was not kept, and a prompt may quote that text.
    return build(type(kind.__name__, (kind,), {"__str__": lambda _: state["text"]}))


def _invalid(kind: Any, title: str, errors: list[dict[str, Any]]) -> Any:
    """pydantic's error can be made only by its own constructor."""
    try:
        return kind.from_exception_data(title, errors)
    except KeyError:
        custom = import_module("pydantic_core").PydanticCustomError
        lines = [each | {"type": custom(each["type"], each["msg"])} for each in errors]
        return kind.from_exception_data(title, lines)


_REBUILD: dict[str, Callable[[Any, Any], Any]] = {
    "class": lambda kind, _: kind,
    "enum": lambda kind, value: kind(value),
    "row": lambda kind, value: kind(**value),
    "object": _object,
    "error": _error,
}
