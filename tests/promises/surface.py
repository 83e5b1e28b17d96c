"""Lists all that could be promised, one fact a line. `released.txt` has those that a release's docs show.

At each release, add the lines for what its docs newly show: python -m tests.promises.surface
"""

import dataclasses
import importlib
import inspect
import json
import os
import sys
import tempfile
import typing
from pathlib import Path
from unittest import mock

import typer

from optimizer.engine import cli
from optimizer.engine.options import Options
from optimizer.testing import ScriptedServer
from tests import quiz, rig
from tests.formats.record import restore

MODULES = (
    "optimizer",
    "optimizer.api",
    "optimizer.bugs",
    "optimizer.repair",
    "optimizer.sandbox",
    "optimizer.search",
    "optimizer.testing",
    "optimizer.testing.optimizers",
    "optimizer.tools",
    "optimizer_metrics",
)
ONLY_RETURNED = {
    *("AgentResult", "Comparison", "Evaluation", "Forecast", "Result", "Ran", "TestRun"),
    *("Rejected", "Request", "Rollout", "Step", "Tool", "ToolCall", "Usage"),
    *("Bug", "Candidate", "Draft", "Function", "Line", "SearchContext"),
}
"""Users are given these and never make them, so their constructors may change."""
REQUIRED = " requires "
"""Marks what a caller must give. Such a line may be lost, but not gained."""
JSON_COMMANDS = (
    "targets quiz.py",
    "runs",
    "show finished",
    "show paused",
    "resume stopped",
    "eval quiz.py",
    "exec agent.py",
)


def python_surface():
    for module in map(importlib.import_module, MODULES):
        names = getattr(module, "__all__", None) or [
            name for name, value in vars(module).items() if _is_defined_in(module, name, value)
        ]
        for name in names:
            yield from _describe(f"{module.__name__}.{name}", getattr(module, name))
    yield from (f"option {field.name}" for field in dataclasses.fields(Options))


def _is_defined_in(module, name, value):
    return not name.startswith("_") and getattr(value, "__module__", None) == module.__name__


def _describe(name, value):
    yield name
    if inspect.isclass(value):
        if inspect.isfunction(value.__init__) and value.__name__ not in ONLY_RETURNED:
            yield from _arguments(name, value.__init__)
        yield from (f"{name} is a {base.__name__}" for base in value.__mro__[1:-1] if base.__name__[0] != "_")
        fields = getattr(value, "__dataclass_fields__", ())
        yield from (f"{name}.{field}" for field in fields if not field.startswith("_"))
        for member, attribute in vars(value).items():
            if not member.startswith(("_", "test_")):
                yield from _describe(f"{name}.{member}", attribute)
    elif callable(value):
        yield from _arguments(name, getattr(value, "fn", value))  # A tool takes what its function does.


def _arguments(name, function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.name == "self":
            continue
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            yield f"{name} takes {parameter.name} at {position}"
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            yield f"{name} takes {parameter.name}="
        if parameter.kind == parameter.VAR_POSITIONAL:
            yield f"{name} takes *"
        elif parameter.kind == parameter.VAR_KEYWORD:
            hints = typing.get_type_hints(function, localns={"Unpack": typing.Unpack})
            settings = typing.get_args(hints.get(parameter.name))
            keys = getattr(settings[0], "__annotations__", ()) if settings else ()
            yield from [f"{name} takes {key}=" for key in keys] or [f"{name} takes **"]
        elif parameter.default is parameter.empty:
            yield f"{name}{REQUIRED}{parameter.name}"


def command_surface():
    with mock.patch.object(typer.Typer, "__call__", autospec=True) as started:
        cli.main()
    root = typer.main.get_command(started.call_args.args[0])
    for name, command in [("optimize", root), *((f"optimize {n}", c) for n, c in root.commands.items())]:
        yield name
        for position, parameter in enumerate(command.params):
            is_flag = parameter.opts[0].startswith("-")
            spellings = [*parameter.opts, *parameter.secondary_opts] if is_flag else [f"argument {position}"]
            yield from (f"{name} takes {spelling}" for spelling in spellings)
            if parameter.required:
                yield f"{name}{REQUIRED}{spellings[0]}"


def json_surface(folder):
    """The fields that commands print, on the runs that the first release stored."""
    restore(json.loads((Path(__file__).parents[1] / "formats/format-2.json").read_text()), folder)
    with ScriptedServer(quiz.model) as model:
        environment = (
            os.environ | model.env | {"OPTIMIZE_HOME": str(folder / "home"), "OPTIMIZE_TRACKING": "off"}
        )
        for command in JSON_COMMANDS:
            ran = quiz.cli(*command.split(), "--json", cwd=folder, env=environment)
            assert ran.stdout, ran.stderr
            yield from _fields(f"{command} --json prints ", json.loads(ran.stdout))


def _fields(prefix, value):
    if isinstance(value, list):
        for item in value:
            yield from _fields(prefix, item)
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield prefix + key
            yield from _fields(f"{prefix}{key}.", inner)


def http_surface(folder):
    with rig.Server(folder, {}, "--concurrency", "0") as server:
        document = server.request("GET", "/openapi.json").json
    schemas = document["components"]["schemas"]
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"{method.upper()} {path}"
            yield route
            for parameter in operation.get("parameters", ()):
                yield f"{route} takes {parameter['in']} {parameter['name']}"
                if parameter.get("required"):
                    yield f"{route}{REQUIRED}{parameter['name']}"
            for body in operation.get("requestBody", {}).get("content", {}).values():
                yield from _properties(f"{route} takes ", body["schema"], schemas)
                required = _resolved(body["schema"], schemas).get("required", ())
                yield from (f"{route}{REQUIRED}{name}" for name in required)
            for status, reply in operation["responses"].items():
                for kind, body in reply.get("content", {}).items() if status.startswith("2") else ():
                    yield f"{route} answers {status} {kind}"
                    yield from _properties(f"{route} answers ", body.get("schema", {}), schemas)


def _resolved(schema, schemas):
    return schemas[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema


def _properties(prefix, schema, schemas):
    schema = _resolved(schema, schemas)
    for inner in [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *filter(None, [schema.get("items")])]:
        yield from _properties(prefix, inner, schemas)
    for name, inner in schema.get("properties", {}).items():
        yield prefix + name
        yield from _properties(f"{prefix}{name}.", inner, schemas)


def surface(folder):
    return {*python_surface(), *command_surface(), *json_surface(folder), *http_surface(folder / "served")}


def breaks(released, current):
    """What a program written against `released` would trip over."""
    lost = {f"lost: {line}" for line in released - current if REQUIRED not in line}
    demands = {line for line in current - released if REQUIRED in line}
    return sorted(lost | {f"new: {line}" for line in demands if line.partition(REQUIRED)[0] in released})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.stdout.writelines(f"{line}\n" for line in sorted(surface(Path(scratch).resolve())))
