"""A function's signature and docstring as a JSON schema, and a model's arguments as Python values."""

import inspect
import json
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, get_type_hints

from optimizer.core.errors import UsageError
from optimizer.harness.pydantic_types import default_maker
from optimizer.harness.schemas import JsonType, Mismatch, Schema, is_field, tidy

_EMPTY = inspect.Parameter.empty
_ARGUMENTS = "Args|Arguments|Parameters|Params"
_SECTIONS = f"{_ARGUMENTS}|Attributes|Returns|Yields|Raises|Exceptions|Examples?"
_SECTION = re.compile(rf"^(?:({_SECTIONS})(?::|\n-{{3,}}) *$|(?=:\w+[^:\n]*:\s))", re.MULTILINE)
"""A heading in Google's or NumPy's style, or the start of a field in Sphinx's."""
_NOTE = re.compile(
    r"^( *)(?::param (?:.* )?(\w+):|(\w+)(?: *\(.*?\))?:|(\w+)(?: :.*)?$)(.*(?:\n+\1 +.*)*)", re.MULTILINE
)
"""An argument's name in one of those styles, and its text with the lines that are indented under it."""


@dataclass(frozen=True)
class Signature:
    """The part of a function that a model sees."""

    description: str
    schema: Schema
    types: Mapping[str, JsonType]
    made_defaults: Mapping[str, Callable[[], Any]]
    """For arguments whose default is a pydantic `Field`, which the function must not receive."""
    hidden: frozenset[str]

    def load(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Check a model's arguments and convert them to the function's types."""
        required = self.schema["required"]
        problems = [f"{name} is missing" for name in required if name not in arguments]
        values = {name: make() for name, make in self.made_defaults.items()}
        for name, data in arguments.items():
            if name in self.types:
                try:
                    values[name] = self.types[name].load(data)
                except Mismatch as error:
                    # Models send null for an optional argument that they mean to leave out.
                    if data is not None or name in required:
                        problems.append(f"{name}: {error}")
            elif self.schema["additionalProperties"] and name not in self.hidden:
                values[name] = data
            else:
                problems.append(f"there is no argument {name}")
        if problems:
            raise Mismatch(f"{'; '.join(problems)}. The arguments are: {', '.join(self.types) or 'none'}.")
        return values


def read_signature(fn: Callable[..., Any], name: str, hidden: Collection[str]) -> Signature:
    """Describe `fn` without its `hidden` arguments, whose types need have no form in JSON."""
    description, notes = _read_docstring(inspect.getdoc(fn) or "")
    schema: Schema = {"type": "object", "properties": {}, "required": [], "additionalProperties": False}
    types, made_defaults = {}, {}
    for parameter in inspect.signature(fn).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            schema["additionalProperties"] = True
        if parameter.name in hidden or parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            continue
        place = f'Tool "{name}", argument "{parameter.name}"'
        annotation = _resolve(fn, parameter, place)
        default = parameter.default
        field = default if is_field(default) else None
        if field and (make := default_maker(field)):
            made_defaults[parameter.name] = make
        optional = parameter.name in made_defaults if field else default is not _EMPTY
        types[parameter.name] = JsonType(annotation, place, field)
        part = dict(types[parameter.name].schema)
        if "$defs" in part:
            part = _hoist(part, schema.setdefault("$defs", {}), parameter.name)
        if parameter.name in notes:
            part.setdefault("description", notes[parameter.name])
        if type(default) in (str, int, float, bool):
            part["default"] = default
        schema["properties"][parameter.name] = part
        if not optional:
            schema["required"].append(parameter.name)
    return Signature(description, schema, types, made_defaults, frozenset(hidden))


def declared_signature(description: str, schema: Schema, hidden: Collection[str]) -> Signature:
    """A signature from the JSON schema of another program, which checks the values itself."""
    required = [name for name in schema.get("required") or () if name not in hidden]
    parts = dict.fromkeys(required) | (schema.get("properties") or {})
    properties = {
        name: tidy(part, order=list) if isinstance(part, dict) else {}
        for name, part in parts.items()
        if name not in hidden
    }
    shown = {key: schema[key] for key in ("$defs", "definitions") if key in schema} | {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": bool(schema.get("additionalProperties")),
    }
    types = {name: JsonType(Any, name) for name in properties}
    return Signature(description, shown, types, {}, frozenset(hidden))


def _hoist(part: Schema, definitions: Schema, argument: str) -> Schema:
    """Move an argument's definitions to the top of the schema, renamed if their names are taken."""
    if any(definitions.get(name, body) != body for name, body in part["$defs"].items()):
        part = json.loads(json.dumps(part).replace('"#/$defs/', f'"#/$defs/{argument}_'))
        part["$defs"] = {f"{argument}_{name}": body for name, body in part["$defs"].items()}
    definitions.update(part.pop("$defs"))
    return part


def _resolve(fn: Callable[..., Any], parameter: inspect.Parameter, place: str) -> Any:
    """One annotation at a time, so that a locked argument's may name a type that is not importable."""
    if parameter.annotation is _EMPTY:
        return type(parameter.default) if type(parameter.default) in (str, bool) else Any

    def holder() -> None: ...

    holder.__annotations__ = {"value": parameter.annotation}
    module = inspect.getmodule(fn)
    names = getattr(inspect.unwrap(fn), "__globals__", vars(module) if module else {})
    try:
        return get_type_hints(holder, names, include_extras=True)["value"]
    except NameError as error:
        raise UsageError(f"{place}: {error}. Define or import that type at the top of the module.") from error


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """What comes before the first section, and what is said of each argument."""
    description, *sections = _SECTION.split(text)
    notes = {}
    for heading, section in zip(sections[::2], sections[1::2], strict=True):
        if section.startswith(":param ") or heading in _ARGUMENTS.split("|"):
            for _, *names, note in _NOTE.findall(section):
                notes["".join(names)] = " ".join(note.split())
    return description.strip(), {name: note for name, note in notes.items() if note}
