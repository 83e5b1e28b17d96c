"""Types that are left to the application's own pydantic, in version 1 or 2."""

import copy
import json
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Annotated, Any

from optimizer.core.errors import UsageError
from optimizer.harness.schemas import Mismatch, Shape

_MOST_PROBLEMS = 5


def adapt(annotation: Any, place: str, field: Any, foreign: Any) -> Shape:
    """`foreign` is the part of `annotation` that needs pydantic."""
    name = annotation.__name__ if isinstance(annotation, type) else str(annotation)
    mend = "Use simpler types, or lock a tool's argument with tool(fn).partial(...)."
    is_from_v1 = any(base.__module__.startswith("pydantic.v1") for base in getattr(foreign, "__mro__", ()))
    try:
        pydantic = import_module("pydantic.v1" if is_from_v1 else "pydantic")
    except ImportError:
        raise UsageError(
            f"{place}: {name} is not a type that can be read from JSON without pydantic. {mend} "
            f"Or install it: {sys.executable} -m pip install pydantic"
        ) from None
    try:
        version = _version_2 if hasattr(pydantic, "TypeAdapter") else _version_1
        schema, validate = version(pydantic, annotation, field)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UsageError(f"{place}: a model cannot write a {name} as JSON. {mend}") from error

    def load(data: Any) -> Any:
        try:
            return validate(data)
        except pydantic.ValidationError as error:
            raise Mismatch("; ".join(map(_problem, error.errors()[:_MOST_PROBLEMS]))) from None

    return Shape(schema, load)


def _version_2(pydantic: Any, annotation: Any, field: Any) -> Shape:
    adapter = pydantic.TypeAdapter(annotation if field is None else Annotated[annotation, field])
    return Shape(adapter.json_schema(), lambda data: adapter.validate_json(json.dumps(data)))


def _version_1(pydantic: Any, annotation: Any, field: Any) -> Shape:
    model = pydantic.create_model("Value", __root__=(annotation, ... if field is None else field))
    schema = dict(model.schema(ref_template="#/$defs/{model}"))
    schema["$defs"] = schema.pop("definitions", {})
    return Shape(schema, lambda data: model(__root__=data).__root__)


def _problem(error: dict[str, Any]) -> str:
    place = ".".join(str(part) for part in error["loc"] if part != "__root__")
    return f"{place}: {error['msg']}" if place else str(error["msg"])


def default_maker(field: Any) -> Callable[[], Any] | None:
    """What makes the default of a `Field`, if it has one."""
    if field.default_factory:
        return lambda: field.default_factory()
    is_required = field.default is ... or "Undefined" in type(field.default).__name__
    return None if is_required else lambda: copy.deepcopy(field.default)
