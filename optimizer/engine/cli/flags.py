"""Turns the fields of `Options` into a command's flags."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import fields
from typing import Annotated, TypeVar

import typer

from optimizer.engine.options import Options, flag

F = TypeVar("F", bound=Callable[..., int | None])

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object; progress goes to stderr.")]
RunId = Annotated[str, typer.Argument(metavar="RUN_ID", help="As `optimize runs` lists it.")]


def with_options(*, only: Collection[str] = (), without: Collection[str] = ()) -> Callable[[F], F]:
    """The command takes `**options`. With `only`, a flag that is not given arrives as None."""

    def decorate(command: F) -> F:
        own = [
            each for each in inspect.signature(command).parameters.values() if each.kind != each.VAR_KEYWORD
        ]
        added = [
            inspect.Parameter(
                each.name,
                inspect.Parameter.KEYWORD_ONLY,
                default=None if only else each.default,
                annotation=Annotated[each.type, typer.Option(flag(each.name), help=each.metadata["help"])],
            )
            for each in fields(Options)
            if each.name not in without and (not only or each.name in only)
        ]
        command.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in (*own, *added)}
        return command

    return decorate
