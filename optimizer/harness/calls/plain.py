"""Any value as JSON data: for showing a call, and for recognising it in another process."""

import dataclasses
import hashlib
import json
import math
import os
import re
from collections.abc import Mapping
from enum import Enum
from typing import Any


def plain(value: Any, _around: tuple[int, ...] = ()) -> Any:
    """Lossy, but the same in every process: no addresses, and sets in order."""
    if isinstance(value, Enum):
        return plain(value.value, _around)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if id(value) in _around or len(_around) > 100:
        return "..."
    around = (*_around, id(value))
    if isinstance(value, Mapping):
        return {_key(plain(key, around)): plain(item, around) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, around) for item in value]
    if isinstance(value, set | frozenset):
        return sorted((plain(item, around) for item in value), key=json.dumps)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if not isinstance(value, type):
        if dataclasses.is_dataclass(value):
            names = [field.name for field in dataclasses.fields(value)]
            return {name: plain(getattr(value, name, None), around) for name in names}
        if any(base.__module__ in ("pydantic.main", "pydantic.v1.main") for base in type(value).__mro__):
            return plain(dict(value), around)
    return re.sub(r" at 0x[0-9a-f]+", "", str(value))


def as_text(value: Any) -> str:
    """A value for a model to read: text as it is, anything else as JSON."""
    data = plain(value)
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)


def _key(key: Any) -> str:
    return key if isinstance(key, str) else json.dumps(key)


def fingerprint(*data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:10]
