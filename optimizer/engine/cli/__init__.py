"""The `optimize` command. What is slow to load is imported inside commands, so that help is instant."""

import functools
import gc
import io
import os
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from optimizer.core.errors import OptimizerError
from optimizer.engine.cli import (
    agent,
    bugs,
    doctor,
    label,
    optimization,
    project,
    removal,
    serve,
    stored,
    tasks,
)
from optimizer.worker.agent.terminal import printable

COMMANDS: dict[str, Callable[..., int | None]] = {
    "init": project.init_command,
    "targets": project.targets_command,
    "tasks": tasks.tasks_command,
    "bugs": bugs.bugs_command,
    "run": optimization.run_command,
    "resume": optimization.resume_command,
    "eval": optimization.eval_command,
    "compare": optimization.compare_command,
    "align": optimization.align_command,
    "show": stored.show_command,
    "label": label.label_command,
    "apply": stored.apply_command,
    "runs": stored.runs_command,
    "rm": removal.rm_command,
    "exec": agent.exec_command,
    "logs": agent.logs_command,
    "ui": stored.ui_command,
    "sync": stored.sync_command,
    "serve": serve.serve_command,
    "doctor": doctor.doctor_command,
}


def _exiting(command: Callable[..., int | None]) -> Callable[..., None]:
    @functools.wraps(command)
    def wrapped(**arguments: Any) -> None:
        try:
            status = command(**arguments)
        except OptimizerError as error:
            status = _fail(str(error), error.exit_status)
        except KeyboardInterrupt:
            status = _fail("Stopped.", 1)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            status = 1
        except OSError as error:
            status = _fail(f"{error.filename or 'Failed'}: {error.strerror or error}.", 1)
        raise typer.Exit(status or 0)

    return wrapped


def _fail(message: str, status: int) -> int:
    print(printable(message), file=sys.stderr)
    return status


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("prompt-optimizer"))
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Find an agent's prompts by measurement. Start with: optimize init"""


def main() -> None:
    gc.set_threshold(10_000)  # At its usual pace, the collector goes through the libraries again and again.
    if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal's encoding may lack a task's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    app = typer.Typer(
        add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False
    )
    app.callback()(_root)
    for name, command in COMMANDS.items():
        app.command(name)(_exiting(command))
    app(prog_name="optimize")
