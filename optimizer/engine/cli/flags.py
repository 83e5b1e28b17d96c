"""Turns the fields of `Options` into a command's flags."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import fields
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from optimizer.engine.options import Options, flag

F = TypeVar("F", bound=Callable[..., int | None])

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object; progress goes to stderr.")]
Program = Annotated[Path, typer.Argument(metavar="PROGRAM", help="A Python file with main(task).")]
RunId = Annotated[str, typer.Argument(metavar="RUN_ID", help="As `optimize runs` lists it.")]


def with_options(
    name: str = "", *, of: type = Options, without: Collection[str] = (), **helps: str
) -> Callable[[F], F]:
    """The command of that name takes `**options`. `helps` reword a flag's help for it.

    A resume keeps what it is not given, so its flags default to None.
    """

    def decorate(command: F) -> F:
        *own, _ = inspect.signature(command).parameters.values()
        added = [
            inspect.Parameter(
                option.name,
                inspect.Parameter.KEYWORD_ONLY,
                default=None if name == "resume" else option.default,
                annotation=Annotated[
                    option.type,
                    typer.Option(flag(option.name), help=helps.get(option.name, option.metadata["help"])),
                ],
            )
            for option in fields(of)
            if option.name not in without and (not name or name in option.metadata["commands"])
        ]
        command.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *added)}
        return command

    return decorate
