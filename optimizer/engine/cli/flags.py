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
READING_FLAGS = ("tasks", "input_column", "expected_column", "encoding", "root", "python")
"""Those that say where a program and its tasks are."""


def with_options(
    *, of: type = Options, only: Collection[str] = (), without: Collection[str] = (), defaults: bool = True
) -> Callable[[F], F]:
    """The command takes `**options`. Without `defaults`, a flag that is not given arrives as None."""

    def decorate(command: F) -> F:
        *own, _ = inspect.signature(command).parameters.values()
        added = [
            inspect.Parameter(
                option.name,
                inspect.Parameter.KEYWORD_ONLY,
                default=option.default if defaults else None,
                annotation=Annotated[
                    option.type, typer.Option(flag(option.name), help=option.metadata["help"])
                ],
            )
            for option in fields(of)
            if option.name not in without and (not only or option.name in only)
        ]
        command.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *added)}
        return command

    return decorate
