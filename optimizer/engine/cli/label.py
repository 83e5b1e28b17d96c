"""`optimize label`, and its sitting in the terminal."""

import sys
import termios
import textwrap
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from optimizer.core.errors import UsageError
from optimizer.engine.cli.flags import Json, RunId
from optimizer.engine.cli.terminal import command, say
from optimizer.engine.journal.home import Home
from optimizer.engine.labels.items import BATCH, Answer, readable
from optimizer.engine.labels.store import Item

if TYPE_CHECKING:
    from optimizer.engine.runs.labelling import Sitting

_KEYS = "Good?  [y]es  [n]o  [w]hy  [s]kip  [u]ndo  [q]uit"
_DONE = {"y": "good", "n": "not good", "s": "skipped"}


def label_command(
    run_id: RunId,
    export: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the outputs to a CSV file, for a spreadsheet.")
    ] = None,
    import_: Annotated[
        Path | None, typer.Option("--import", metavar="FILE", help="Read that file back, as CSV or xlsx.")
    ] = None,
    count: Annotated[int, typer.Option(help="How many unlabelled outputs --export writes.")] = BATCH,
    encoding: Annotated[str | None, typer.Option(help="Of the imported file. Default: detected.")] = None,
    json: Json = False,
) -> None:
    """Say which of a run's outputs are good, to check its judge and correct its verdict."""
    from optimizer.engine.cli.verdict import print_result
    from optimizer.engine.runs.labelling import Sitting

    if export and (import_ or json):
        raise UsageError("--export only writes a file. Pass it without --import and --json.")
    sitting = Sitting(Home(), run_id)
    if export:
        sitting.export_file(export, count)
        say(f"Wrote {export}, with {min(count, len(sitting.waiting())):,} to label. {sitting.progress()}")
        say(f'Write yes or no under "good", from the top. Then: {command()} label {run_id} --import {export}')
        return
    if import_:
        for notice in sitting.import_file(import_, encoding):
            say(notice, "yellow", stderr=True)
    else:
        with suppress(KeyboardInterrupt):
            _sit(sitting, stderr=json)
    say(sitting.progress(), stderr=json)
    found = sitting.finish()
    if not found.judged:
        say("No judge scored this run, so labels leave its result as it is.", stderr=json)
    print_result(found, as_json=json)


def _sit(sitting: "Sitting", *, stderr: bool) -> None:
    waiting = sitting.waiting()
    if waiting and sitting.goal:
        say(f"Goal: {sitting.goal}", stderr=stderr)
    if len(sitting.items) - len(waiting) < BATCH < len(sitting.items):
        say(f"Aim for {BATCH} labels. Each is saved at once, so you can quit and go on later.", stderr=stderr)
    at = 0
    with _input_by_line(False):
        while at < len(waiting):
            item = waiting[at]
            _show(item, f"{len(sitting.items) - len(waiting) + at + 1} of {len(sitting.items)}", stderr)
            key, why = _ask(stderr)
            if key == "q":
                break
            if key == "u":
                if at:
                    at -= 1
                    sitting.undo(waiting[at].id)
                continue
            if key != "s":
                sitting.add([Answer(item.id, key == "y", why)])
            say(_DONE[key], "dim", stderr=stderr)
            at += 1
    say("", stderr=stderr)


def _show(item: Item, position: str, stderr: bool) -> None:
    """Indented, so that no output can pass for a heading or a question of ours."""
    say(f"\n{position}", "dim", stderr=stderr)
    for heading, value in (("Input", item.input), ("Output", item.output)):
        say(heading, "bold", stderr=stderr)
        say(textwrap.indent(readable(value) or "(nothing)", "  "), stderr=stderr)


def _ask(stderr: bool) -> tuple[str, str]:
    """A key and a reason. From a pipe they come as a line, such as "n too vague"."""
    say(_KEYS, "cyan", stderr=stderr)
    why = ""
    while True:
        typed = sys.stdin.read(1) if sys.stdin.isatty() else sys.stdin.readline()
        key = typed[:1].lower() if typed[:1] in "YN" else typed[:1]  # F2 sends a Q, and F4 an S.
        if key in ("", "\x04"):
            return "q", ""
        if key in "ynsuq":
            return key, typed.partition(" ")[2].strip() or why
        if key == "w":
            with _input_by_line(True):
                say("Why? Enter ends the reason.", "cyan", stderr=stderr)
                why = sys.stdin.readline().strip()
            say(_KEYS, "cyan", stderr=stderr)


@contextmanager
def _input_by_line(wanted: bool) -> Iterator[None]:
    """Whether the terminal echoes a line and lets it be edited, or hands over each key at once."""
    if not sys.stdin.isatty():
        yield
        return
    before, mode = termios.tcgetattr(sys.stdin), termios.tcgetattr(sys.stdin)
    by_line = termios.ICANON | termios.ECHO
    mode[tty.LFLAG] = mode[tty.LFLAG] | by_line if wanted else mode[tty.LFLAG] & ~by_line
    try:
        termios.tcsetattr(sys.stdin, termios.TCSADRAIN, mode)
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSADRAIN, before)
