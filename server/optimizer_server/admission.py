"""Decides whether a submission may become a job. Nothing here runs uploaded code or leaves anything behind.

What only shows when the program runs, such as a path or a model's name that it computes, is refused then by
the engine, under OPTIMIZE_WITHIN and OPTIMIZE_ALLOWED_MODELS.
"""

import ast
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from optimizer.core.errors import UsageError
from optimizer.core.values import Access
from optimizer.engine.gateway.proxy import address
from optimizer.engine.journal.events import RunKind
from optimizer.engine.models.names import is_qualified
from optimizer.engine.models.prices import parse_prices
from optimizer.engine.models.routing import providers, replacement
from optimizer.engine.options import Options
from optimizer.engine.program.targets import Source, read_program
from optimizer_server import workspace
from optimizer_server.children import Child
from optimizer_server.limits import check_job_access, check_job_optimizer, check_job_tasks
from optimizer_server.schemas import KIND_OPTIONS, MODEL_OPTIONS, Refusal
from optimizer_server.settings import Allowance

READING_SECONDS = 60


def run_options(options: Mapping[str, Any]) -> Options:
    return Options(**{name: value for name, value in options.items() if name in Options.__dataclass_fields__})


def check_options(options: Mapping[str, Any], kind: RunKind, allowance: Allowance) -> None:
    for name, value in options.items():
        if (only := KIND_OPTIONS.get(name, kind)) != kind:
            raise Refusal(422, f'options.{name} is for {only}s. Set "kind": "{only}", or leave it out.')
        for text in value if isinstance(value, list) else [value]:
            if isinstance(text, str) and any(char == "\0" or "\ud800" <= char <= "\udfff" for char in text):
                raise Refusal(
                    422, f"options.{name} is not valid text: it has a NUL or half a surrogate pair."
                )
    try:
        check_job_optimizer(options.get("optimizer", ""))
        check_job_tasks(options.get("tasks"))
        parsed = run_options(options)
        parse_prices(parsed.price)
        models = models_named(options)
    except UsageError as error:
        raise Refusal(422, f"options: {error}") from None
    if parsed.tasks is not None:
        workspace.check_path("options.tasks", parsed.tasks)
    if (parsed.workers or 0) > allowance.workers:
        raise Refusal(
            422, f"options.workers: this server allows at most {allowance.workers} (--max-workers)."
        )
    for option, model in models:
        _check_model(f"options.{option}", model, allowance)
    for provider in providers(parsed.provider):  # The gateway checks each name that the program asks for.
        if not any(pattern.startswith(f"{provider}/") for pattern in allowance.models):
            _check_model("options.provider", f"{provider}/*", allowance)


def models_named(options: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Each model in a job's options, after the option that names it."""
    provider = ",".join(providers(options.get("provider")))
    return [
        (option, model)
        for option in MODEL_OPTIONS
        for model in replacement(options.get(option), provider).models
    ]


def check_upload(
    upload: workspace.Upload, program: str, kind: RunKind, options: Mapping[str, Any], allowance: Allowance
) -> None:
    named = {"program": program} | ({"against": options["against"]} if "against" in options else {})
    for field, path in named.items():
        workspace.check_path(field, path)
    files = workspace.decode(upload)
    for field, path in named.items():
        if path not in files:
            raise Refusal(422, f"{field}: {path} is not among the files. Upload it, or name one that is.")
    tasks = options.get("tasks")
    if tasks is not None and not any(path == tasks or path.startswith(f"{tasks}/") for path in files):
        raise Refusal(422, f"options.tasks: {tasks} is not among the files. Upload it, or name one that is.")
    # In a process of its own: a parser can be made to take minutes, or to overflow its stack.
    with tempfile.TemporaryDirectory(prefix="optimize-upload-") as name:
        folder = Path(name).resolve()
        workspace.write(files, folder)
        files.clear()
        try:
            child = Child(_judge, folder, program, kind, options, allowance)
        except (OSError, EOFError):
            raise Refusal(
                503, "The server could not start a process to read the program. Try again."
            ) from None
        reply = child.result(READING_SECONDS)
    status, detail = reply or (422, f"{program} could not be read. It may be too large or too deeply nested.")
    if status != 200:
        raise Refusal(status, detail.replace(f"{folder}/", "").replace(str(folder), "the upload"))


def _judge(
    folder: Path, program: str, kind: RunKind, options: Mapping[str, Any], allowance: Allowance
) -> tuple[int, str]:
    """An HTTP status, and the reason for a refusal."""
    try:
        check_programs(folder, program, kind, options, allowance)
    except Refusal as refusal:
        return refusal.status, str(refusal)
    except UsageError as error:
        return 422, str(error)
    except (RecursionError, MemoryError):
        return 422, f"{program} is too deeply nested to be read. Simplify it."
    return 200, ""


def check_programs(
    folder: Path, program: str, kind: RunKind, options: Mapping[str, Any], allowance: Allowance
) -> None:
    """A job's project is its upload, `folder`, whatever lies above it."""
    for path in filter(None, [program, options.get("against")]):
        _check_program(read_program(folder / path, folder), folder, kind, options, allowance)


def _check_program(
    source: Source, folder: Path, kind: RunKind, options: Mapping[str, Any], allowance: Allowance
) -> None:
    if not _inside(source.root, folder):
        raise Refusal(
            422, "The upload's top folder has an __init__.py. Upload the package inside its own folder."
        )
    if kind == "optimization" and not source.targets:
        raise Refusal(422, f'{source.entry} has no target. Mark one: prompt = optimize("...")')
    if not source.has_main:
        raise Refusal(422, f"{source.entry} has no main. Add the agent as: def main(task): ...")
    check_job_access(source.access)
    _check_access(source.access, source.folder, folder, allowance)
    for file, line, keyword, text in _literals(source):
        where = f"{file}, line {line}"
        if keyword == "tasks":
            check_job_tasks(text)
        if keyword == "model":
            if "model" not in options and is_qualified(text) and "OPTIMIZE_MODEL" not in os.environ:
                _check_model(where, text, allowance)
        elif not _inside(source.root / file / ".." / text, folder) or text.startswith("~"):
            raise Refusal(
                422, f"{where}: {keyword} names {text[:200]!r}, outside the upload. Upload it instead."
            )
    for target in source.targets:
        for choice in target.choices:
            if isinstance(choice, str) and is_qualified(choice):
                _check_model(f"{target.file}, line {target.line}", choice, allowance)


def _check_access(access: Access, beside: Path, folder: Path, allowance: Allowance) -> None:
    def refuse(what: str, name: str) -> Refusal:
        return Refusal(
            403,
            f"access asks for the {'variable' if what == 'env' else what} {name[:200]!r}, which this "
            f"server does not grant. Its operator can, with --allow-{what}.",
        )

    for host in access.hosts:
        try:
            # As the gateway will read it: to a pattern, "localhost:22/.example.com" would look harmless.
            granted = allowance.has_host(*address(host))
        except ValueError:
            granted = False
        if not granted:
            raise refuse("host", host)
    for name in access.env:
        if name not in allowance.env:
            raise refuse("env", name)
    for name in access.folders:
        if name.startswith("~") or "\0" in name:
            raise refuse("folder", name)
        if not any(_inside(beside / name, allowed) for allowed in (folder, *map(Path, allowance.folders))):
            raise refuse("folder", name)


def _check_model(where: str, name: str, allowance: Allowance) -> None:
    if not allowance.has_model(name):
        raise Refusal(
            403,
            f"{where}: this server does not serve the model {name[:200]!r}. It serves "
            f"{', '.join(allowance.models)}; its operator can add one with --allow-model.",
        )


def _inside(path: Path, folder: Path) -> bool:
    return "\0" not in str(path) and Path(os.path.realpath(path)).is_relative_to(folder)


def _literals(source: Source) -> Iterator[tuple[str, int, str, str]]:
    """The paths and models that the program spells out, each with its file, line and role."""
    roles = {"Task": ("files", "hidden"), "llm": ("model",), "allm": ("model",), "Conversation": ("model",)}
    for file, content in source.modules.items():
        tree = ast.parse(content)
        for statement in tree.body if file == source.entry else ():
            match statement:
                case ast.Assign([ast.Name("tasks")], ast.Constant(str(text))):
                    yield file, statement.lineno, "tasks", text
        for node in ast.walk(tree):
            match node:
                case ast.Call(ast.Name(name) | ast.Attribute(_, name)) if name in roles:
                    for keyword in node.keywords:
                        match keyword:
                            case ast.keyword(str(role), ast.Constant(str(text))) if role in roles[name]:
                                yield file, keyword.lineno, role, text
