"""The `doctor` command."""

from itertools import chain
from typing import Annotated

import typer

from optimizer.engine.cli.flags import Json

_MARKS = {True: ("ok    ", "green"), False: ("FAILED", "bold red"), None: ("note  ", "yellow")}


def doctor_command(
    model: Annotated[
        str | None, typer.Option(help="The model to try. Default: OPTIMIZE_MODEL, or else local.")
    ] = None,
    json: Json = False,
) -> int:
    """Try the sandbox and a model with a few tiny calls, and say how to mend what fails."""
    from optimizer.engine.cli.terminal import console, styled
    from optimizer.engine.doctor import check_model
    from optimizer.engine.journal.store import encode
    from optimizer.engine.models import default_model
    from optimizer.engine.reports.numbers import counted
    from optimizer.sandbox import checkup

    out = console(stderr=json)
    checks = []
    calls = check_model(default_model(model), lambda notice: out.print(styled(f"        {notice}", "dim")))
    for check in chain(checkup.check(), calls):
        checks.append(check)
        detail = f": {check.detail}" if check.detail else ""
        out.print(styled(*_MARKS[check.works]) + styled(f"  {check.name}{detail}"))
    failed = sum(check.works is False for check in checks)
    out.print(f"{counted(failed, 'check')} failed." if failed else "No check failed.")
    if json:
        print(encode({"works": not failed, "checks": [check._asdict() for check in checks]}))
    return 1 if failed else 0
