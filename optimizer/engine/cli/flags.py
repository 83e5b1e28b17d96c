"""Turns the fields of `Options` into a command's flags."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import fields
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from optimizer.core.errors import UsageError
from optimizer.engine.options import Options, flag

F = TypeVar("F", bound=Callable[..., int | None])

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object; progress goes to stderr.")]
Markdown = Annotated[bool, typer.Option("--markdown", help="Print a summary for a pull request.")]
Program = Annotated[Path, typer.Argument(metavar="PROGRAM", help="A Python file with main(task).")]
RunId = Annotated[str, typer.Argument(metavar="RUN_ID", help="As `optimize runs` lists it.")]


def check_one_form(**flags: bool) -> None:
    if len(chosen := [flag(name) for name, is_given in flags.items() if is_given]) > 1:
        raise UsageError(f"{' and '.join(chosen)} each take the whole output. Pass one of them.")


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
