"""`optimize bugs`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from optimizer.engine.cli.flags import Json
from optimizer.engine.cli.terminal import command, say
from optimizer.engine.journal.store import encode
from optimizer.engine.reports.numbers import counted


def bugs_command(
    repository: Annotated[Path, typer.Argument(metavar="REPO", help="A folder whose pytest tests pass.")],
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="A new folder for the tasks, outside REPO.")],
    count: Annotated[int, typer.Option(help="How many tasks to make.")] = 20,
    seed: Annotated[int, typer.Option(help="Seeds the choice of bugs.")] = 0,
    timeout: Annotated[float, typer.Option(min=1, help="Seconds that one run of the tests may take.")] = 600,
    python: Annotated[
        str | None,
        typer.Option(help="The Python or environment that runs the tests. Default: the project's."),
    ] = None,
    json: Json = False,
) -> None:
    """Make tasks from a repository: each is a copy with one planted bug that its tests catch."""
    from optimizer.engine.bugs.planting import ANSWERS, Bug, plant

    def show(bug: Bug) -> None:
        caught = f"fails {counted(len(bug.failing), 'test')}"
        say(f"{bug.id}  {bug.file}:{bug.line}  {bug.kind}  {caught}", stderr=True)

    say(f"Running the tests of {repository}.", stderr=True)
    bugs = plant(repository, out, count, seed=seed, timeout=timeout, on_bug=show, python=python)
    if len(bugs) < count:
        say(f"The tests catch only {len(bugs)} of the bugs that can be planted, not {count}.", stderr=True)
    if json:
        return print(encode({"folder": str(out), "bugs": bugs}))
    say(f"Wrote {counted(len(bugs), 'task')} to {out}, and the answers to {out / ANSWERS}. Next:")
    say(f"  {command()} eval programs/repair.py --tasks {shlex.quote(str(out))}")
