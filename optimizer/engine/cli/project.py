"""The commands that work on a program's files: `init` and `targets`."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from optimizer.core.errors import UsageError
from optimizer.core.files import write_file, write_files
from optimizer.engine.cli.flags import Json, Program, with_options
from optimizer.engine.cli.terminal import brief, command, say
from optimizer.engine.journal.store import encode
from optimizer.engine.options import Options


def init_command(
    folder: Annotated[Path, typer.Argument(help="Where to write.")] = Path(),
    examples: Annotated[
        bool, typer.Option("--examples", help="Copy the examples, even in a project.")
    ] = False,
) -> None:
    """In a project, write an eval file to fill in. Elsewhere, copy the example programs."""
    from optimizer.engine.program.targets.starter import starter

    found = None if examples else starter(folder.resolve())
    if found is None:
        return _copy_examples(folder)
    path = folder / found.path
    if path.exists():
        return print(f"{path} exists already, and was left as it is.")
    write_file(path, found.text.encode())
    marks = f"marks {found.marked} of this project's texts" if found.marked else "marks no prompt yet"
    print(f"{path} {marks}. Fill in its steps, then:")
    print(f"  {command()} targets {path} --find\n  {command()} eval {path}\n  {command()} run {path}")
    print(f"For example programs: {command()} init --examples", *found.notices, sep="\n\n")


def _copy_examples(folder: Path) -> None:
    package = Path(__file__).resolve().parents[2]
    # A wheel carries the examples inside the package; a checkout has them beside it.
    examples = next(each for each in (package / "examples", package.parent / "programs") if each.is_dir())
    files = [each for each in examples.rglob("*") if each.is_file() and "__pycache__" not in each.parts]
    copies = {folder / "programs" / each.relative_to(examples): each for each in sorted(files)}
    for copy, original in copies.items():
        if copy.exists() and copy.read_bytes() != original.read_bytes():
            raise UsageError(
                f"{copy} exists and differs, so nothing was copied. Try: optimize init NEW_FOLDER --examples"
            )
    write_files({copy: original.read_bytes() for copy, original in copies.items() if not copy.exists()})
    print(f"The examples are in {folder / 'programs'}. Try one:")
    print(f"  {command()} run {folder / 'programs/median.py'}")


@with_options("eval", without=("goal", "repeats", "run_id"), max_rollouts="Cap on rollouts. Default: 12.")
def targets_command(
    program: Program,
    find: Annotated[
        bool, typer.Option("--find", help="Run a few tasks, and list the texts that reach a model.")
    ] = False,
    json: Json = False,
    **flags: Any,
) -> None:
    """List what a program marks with optimize(...). All flags but --root and --python are for --find."""
    from optimizer.engine.program.python import find_python
    from optimizer.engine.program.targets import read_program

    options = Options(**flags)
    if find:
        return _find(program, options, json)
    if options != Options(root=options.root, python=options.python):
        raise UsageError("Without --find nothing is run, so only --root and --python apply. Add --find.")
    targets = read_program(
        program, options.root, python_of=partial(find_python, given=options.python)
    ).targets
    if not targets:
        raise UsageError(
            f'{program} has no target. Mark a prompt: prompt = optimize("..."), or optimize(File("a.md")). '
            "To see which texts reach a model, add --find."
        )
    if json:
        return print(encode({"targets": targets}))
    for target in targets:
        kind: str = target.kind
        if target.kind in ("int", "float"):
            kind += f" from {target.low:g} to {target.high:g}"
        elif target.choices:
            kind += f" of {brief(target.choices)}"
        elif target.kind == "examples":
            kind += f", up to {target.high:g}"
        if target.keep:
            kind += f", {len(target.keep)} kept"
        place = f"{os.path.normpath(program.parent / target.file)}:{target.line}"
        say(f"{place}  {target.name}  ({kind})  {brief(target.value)}")


def _find(program: Path, options: Options, as_json: bool) -> None:
    """Only markers and comments go to stdout, so that it can be appended to the program."""
    from optimizer.engine.cli.progress import Progress
    from optimizer.engine.journal.home import Home
    from optimizer.engine.program.targets.survey import opening
    from optimizer.engine.reports.numbers import counted, dollars
    from optimizer.engine.runs import finding, preparation

    with Progress() as progress:
        found = finding.find(program, options, preparation.Caller(Home(), progress.show))
    if as_json:
        print(encode(found))
    for text in () if as_json else found.sent:
        say(f"\n# {opening(text.value)}", "dim")
        if not text.confirmed:
            say("# Not confirmed: what arrived may be a copy from elsewhere.", "yellow")
        say(text.marker or f"# Marked already: {opening(text.file)}, line {text.line}.")
    paid = "" if found.usage.cost is None else f", for {dollars(found.usage.cost)}"
    tasks, texts = counted(found.tasks, "task"), counted(len(found.sent), "text")
    cost = f"That took {counted(found.usage.rollouts, 'rollout')}{paid}."
    say(f"\nIn {tasks}, {texts} of the project reached a model. {cost}", stderr=True)
    if any(text.marker for text in found.sent):
        advice = f"Paste into {program} the markers of those that may be rewritten."
        say(f"{advice} They need: from optimizer import File, optimize", stderr=True)
    for target in found.unsent:
        say(f'{target.file}, line {target.line}: no task sent "{target.name}".', "yellow", stderr=True)
    for note in found.notes:
        say(note, "yellow", stderr=True)
