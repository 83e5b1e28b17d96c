"""The commands that work on a program's files: `init` and `targets`."""

import shutil
from pathlib import Path
from typing import Annotated

import typer

from optimizer.cli.flags import Json
from optimizer.core.errors import UsageError


def init_command(
    folder: Annotated[Path, typer.Argument(help="Where to make the programs folder.")] = Path(),
) -> None:
    """Copy the example programs here."""
    from optimizer.cli.verdict import command

    package = Path(__file__).resolve().parent.parent
    # A wheel carries the examples inside the package; a checkout has them beside it.
    examples = next(each for each in (package / "examples", package.parent / "programs") if each.is_dir())
    files = [each for each in examples.rglob("*") if each.is_file() and "__pycache__" not in each.parts]
    copies = {folder / "programs" / each.relative_to(examples): each for each in sorted(files)}
    for copy, original in copies.items():
        if copy.exists() and copy.read_bytes() != original.read_bytes():
            raise UsageError(
                f"{copy} exists and differs, so nothing was copied. Try: optimize init NEW_FOLDER"
            )
    for copy, original in copies.items():
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(original, copy)
    print(
        f"The examples are in {folder / 'programs'}. Next:\n  {command()} run {folder / 'programs/median.py'}"
    )


def targets_command(
    program: Annotated[Path, typer.Argument(metavar="PROGRAM", help="A Python file.")], json: Json = False
) -> None:
    """List what a program marks with optimize(...)."""
    from optimizer.cli.terminal import brief, console, styled
    from optimizer.journal.store import encode
    from optimizer.targets import read_program

    targets = read_program(program).targets
    if not targets:
        raise UsageError(f'{program} has no target. Mark a prompt: prompt = optimize("...").')
    if json:
        return print(encode({"targets": targets}))
    for target in targets:
        kind: str = target.kind
        if target.kind in ("int", "float"):
            kind += f" from {target.low:g} to {target.high:g}"
        elif target.choices:
            kind += f" of {brief(target.choices)}"
        place = f"{program.parent / target.file}:{target.line}"
        console().print(styled(f"{place}  {target.name}  ({kind})  {brief(target.value)}"))
