"""Any function as a tool, with arguments that can be locked and requests that can be approved in advance."""

import functools
import inspect
import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from types import MethodType
from typing import Any, Generic, Literal, TypeVar, overload

from optimizer.core.errors import UsageError
from optimizer.harness.calls.recorder import arecorded, recorded
from optimizer.harness.interrupts import preapproved
from optimizer.harness.schemas import Schema
from optimizer.harness.signatures import Signature, declared_signature, read_signature

R = TypeVar("R")

Role = Literal["read", "write", "edit", "look", "test", "run"]
"""What a built-in tool does in its folder. It orders a reply's calls, and guides the small-model protocol."""


class ToolError(Exception):
    """Raised by a tool to tell the model what went wrong. Any other exception is a bug, and ends the loop."""


@dataclass(frozen=True)
class Functions:
    """Lets a small model give a tool that writes whole files just one new function of the file."""

    openings: Callable[[str, str], list[str]]
    """From a file's name and text: how each function that can be replaced begins."""
    replaced: Callable[[str, str], str]
    """From a file's text and a function's new code: the new text. It may raise `ToolError`."""


@dataclass(frozen=True, eq=False)
class Tool(Generic[R]):
    """A function that a model may call. Make one with `tool`; it can still be called directly."""

    fn: Callable[..., R]
    name: str
    custom_description: str | None = None
    locked: Mapping[str, Any] = field(default_factory=dict, repr=False)
    approved: bool = False
    role: Role | None = None
    settings: frozenset[str] = frozenset()
    """Arguments that only the program may set, whether or not it does."""
    functions: "Functions | None" = field(default=None, repr=False)

    def partial(self, /, **locked: Any) -> "Tool[R]":
        """The same tool with these arguments fixed. The model neither sees them nor can set them."""
        parameters, open_ended = self._arguments()
        for name, value in locked.items():
            if name not in parameters and not open_ended:
                raise UsageError(
                    f'Tool "{self.name}" has no argument "{name}" to lock (it has: {", ".join(parameters)}).'
                )
            if name in self.locked and self.locked[name] != value:
                raise UsageError(
                    f'Tool "{self.name}" has "{name}" locked already. Start from the unlocked tool.'
                )
        return replace(self, locked={**self.locked, **locked})

    def preapprove(self) -> "Tool[R]":
        """The same tool with its requests approved. An enclosing handler can still reject them."""
        return replace(self, approved=True)

    @property
    def description(self) -> str:
        return self.signature.description if self.custom_description is None else self.custom_description

    @functools.cached_property
    def signature(self) -> Signature:
        read = _built_in_signature if self.role else read_signature
        return read(self.fn, self.name, frozenset(self.locked) | self.settings)

    @property
    def is_async(self) -> bool:
        return any(map(inspect.iscoroutinefunction, (self.fn, type(self.fn).__call__)))

    def __call__(self, /, *args: Any, **kwargs: Any) -> R:
        free = [parameter for name, parameter in _parameters(self.fn).items() if name not in self.locked]
        if taken := self.locked.keys() & kwargs.keys():
            raise TypeError(f"{self.name}() has {', '.join(sorted(taken))} locked")
        values = dict(inspect.Signature(free).bind(*args, **kwargs).arguments)
        for parameter in free:
            if parameter.kind is parameter.VAR_KEYWORD:
                values |= values.pop(parameter.name, {})
        if self.is_async:
            return arecorded("tool", self.name, values, lambda: self.arun(values))  # type: ignore[return-value]
        return recorded("tool", self.name, values, lambda: self.run(values))

    def __get__(self, instance: object, owner: type | None = None) -> "Tool[R]":
        """Lets `@tool` decorate a method."""
        if instance is None or next(iter(_parameters(self.fn)), None) != "self":
            return self
        return replace(self, fn=MethodType(self.fn, instance))

    def run(self, values: Mapping[str, Any]) -> R:
        """Call the function, unrecorded."""
        values = {**values, **self.locked}
        parameters = list(_parameters(self.fn).values())
        spread = any(
            parameter.kind is parameter.VAR_POSITIONAL and parameter.name in values
            for parameter in parameters
        )
        args: list[Any] = []
        for parameter in parameters:
            if parameter.kind is parameter.VAR_POSITIONAL:
                args += values.pop(parameter.name, ())
            elif parameter.kind is parameter.POSITIONAL_ONLY or (
                spread and parameter.kind is parameter.POSITIONAL_OR_KEYWORD
            ):
                args.append(values.pop(parameter.name, parameter.default))
        with self._approval():
            return self.fn(*args, **values)

    async def arun(self, values: Mapping[str, Any]) -> Any:
        with self._approval():
            result = self.run(values)
            return await result if isinstance(result, Awaitable) else result

    def _arguments(self) -> tuple[Collection[str], bool]:
        """The arguments' names, and whether it takes others too."""
        parameters = _parameters(self.fn)
        return parameters, any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())

    def _approval(self) -> AbstractContextManager[object]:
        return preapproved() if self.approved else nullcontext()


@dataclass(frozen=True, eq=False, kw_only=True)
class ServedTool(Tool[str]):
    """A tool that another program serves, and describes by a JSON schema. `fn` takes named arguments."""

    schema: Schema = field(repr=False)
    server: object = field(repr=False)
    read_only: bool

    @functools.cached_property
    def signature(self) -> Signature:
        return declared_signature(self.custom_description or "", self.schema, self.locked)

    def _arguments(self) -> tuple[Collection[str], bool]:
        return self.schema.get("properties") or (), bool(self.schema.get("additionalProperties"))


@overload
def tool(fn: Callable[..., R], *, name: str | None = None, description: str | None = None) -> Tool[R]: ...
@overload
def tool(
    *, name: str | None = None, description: str | None = None
) -> Callable[[Callable[..., R]], Tool[R]]: ...
def tool(
    fn: Callable[..., Any] | None = None, *, name: str | None = None, description: str | None = None
) -> Any:
    """Give a function `.partial()` and `.preapprove()`, and optionally another name or description."""
    if fn is None:
        return functools.partial(tool, name=name, description=description)
    made: Tool[Any]
    if isinstance(fn, Tool):
        made = fn
    elif isinstance(fn, functools.partial):
        inner = tool(fn.func)
        made = inner.partial(**_leading(inner, fn.args), **fn.keywords)
        made = replace(made, name=getattr(fn, "__name__", made.name))
    elif callable(fn):
        made = Tool(fn, getattr(fn, "__name__", type(fn).__name__))
    else:
        raise UsageError(
            f"A tool must be a function, not {fn!r}. Pass the function itself, without calling it."
        )
    if name is not None:
        made = replace(made, name=name)
    return made if description is None else replace(made, custom_description=description)


def built_in(
    role: Role | None, settings: Iterable[str] = (), functions: Functions | None = None
) -> Callable[[Callable[..., R]], Tool[R]]:
    return lambda fn: Tool(fn, fn.__name__, role=role, settings=frozenset(settings), functions=functions)


def toolbox(functions: Iterable[Callable[..., Any]]) -> dict[str, Tool[Any]]:
    """The tools of one conversation, by name."""
    if callable(functions):
        raise UsageError("tools= takes a list of functions. Write tools=[fn].")
    tools: dict[str, Tool[Any]] = {}
    for made in map(tool, functions):
        if not re.fullmatch(r"[\w-]{1,64}", made.name, re.ASCII):
            raise UsageError(
                f'A model cannot call a tool named "{made.name}". Name it with up to 64 letters, digits '
                'or underscores: tool(fn, name="...").'
            )
        if made.name in tools:
            raise UsageError(f'Two tools are named "{made.name}". Rename one: tool(fn, name="...").')
        tools[made.name] = made
    return tools


_built_in_signature = functools.cache(read_signature)


def _parameters(fn: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(fn).parameters
    except ValueError as error:
        raise UsageError(f"{fn!r} has no signature that Python can read. Wrap it in a function.") from error


def _leading(made: Tool[Any], args: tuple[Any, ...]) -> dict[str, Any]:
    """Name the positional arguments of a `functools.partial`."""
    free = [parameter for name, parameter in _parameters(made.fn).items() if name not in made.locked]
    return dict(inspect.Signature(free).bind_partial(*args).arguments)
