"""The variables of `Access(env_file=...)`, and the `.env` files that a program does not declare."""

import io
import os
import re
from contextlib import suppress
from pathlib import Path

from optimizer.core.errors import UsageError
from optimizer.engine.models.names import VARIABLES
from optimizer.engine.program.targets import Source
from optimizer.sandbox import policy

FileVariables = dict[str, str | None]
"""None stands where the file has a model provider's key, which only the gateway may hold."""

_PROVIDERS_KEY = re.compile(r"sk-(proj|svcacct|ant|or)-")
_SHORTEST_KEY = 8
"""Local servers take any word for a key, and another variable may hold that word too."""
_MOST_NAMED = 5


def declared_path(source: Source) -> Path | None:
    name = source.access.env_file
    return None if name is None else Path(os.path.normpath(source.folder / os.path.expanduser(name)))


def read(source: Source) -> FileVariables:
    """The declared file's variables, less those that the engine sets itself."""
    if (path := declared_path(source)) is None:
        return {}
    if not path.is_file():
        raise UsageError(
            f'{source.entry}: Access(env_file=...) names "{source.access.env_file}", but there is no file '
            f"{path}. Create it, or name it from the program's folder."
        )
    values = _parse(path)
    keys = [value for name, value in (*values.items(), *os.environ.items()) if _is_key(name)]
    keys = [key for key in keys if len(key) >= _SHORTEST_KEY]

    def holds_key(name: str, value: str) -> bool:
        return (
            bool(value and _is_key(name))
            or bool(_PROVIDERS_KEY.match(value))
            or any(k in value for k in keys)
        )

    return {
        name: None if holds_key(name, value) else value
        for name, value in values.items()
        if not _is_the_engines(name)
    }


def provider_variable(name: str) -> str | None:
    """OPENAI_API_KEY for itself, and for `myapp_openai_api_key` as a settings class may spell it."""
    fitting = [variable for variable in VARIABLES if f"_{name.upper()}".endswith(f"_{variable}")]
    return max(fitting, key=len, default=None)


def nearby(source: Source) -> list[Path]:
    """The files that the program may take its settings from: libraries look upward from their caller."""
    folders = {source.root / folder for name in source.modules for folder in Path(name).parents}
    found = (path for folder in sorted(folders) for path in sorted(folder.glob(".env*")))
    return [path for path in found if policy.is_private(path.name) and path.is_file()]


def emptied(source: Source) -> dict[str, str]:
    """Redirects by which `load_dotenv` finds nothing, wherever it looks and whatever rights it has."""
    files = filter(None, [declared_path(source), *nearby(source)])
    return dict.fromkeys(map(os.path.realpath, files), os.devnull)


def missing(source: Source, given: FileVariables) -> dict[str, str]:
    """Each variable of a nearby file that a rollout lacks, with that file as the program would name it."""
    found: dict[str, str] = {}
    for path in nearby(source):
        with suppress(UsageError):  # It is not ours to read, so its faults stop nothing.
            for name in _parse(path):
                is_given = name in given or (name in source.access.env and name in os.environ)
                if not (is_given or _is_the_engines(name)):
                    found.setdefault(name, os.path.relpath(path, source.folder))
    return found


def notices(source: Source, missing: dict[str, str]) -> list[str]:
    """A `.env` that holds only providers' keys and addresses is no loss: the gateway stands in for those."""
    found = []
    lost = [name for name in missing if missing[name].endswith(".env") and name not in VARIABLES]
    if lost and source.access.env_file is None:
        file = missing[lost[0]]
        names = [name for name in lost if missing[name] == file]
        shown = ", ".join(names[:_MOST_NAMED]) + ", ..." * (len(names) > _MOST_NAMED)
        found.append(
            f"{file} is hidden from the program, which runs without {shown}. "
            f'To give it those settings, add access = Access(env_file="{file}") to {source.entry}.'
        )
    readers = [name for name, code in source.modules.items() if b"dotenv_values(" in code]
    if readers and source.access.env_file:
        found.append(
            f"{readers[0]} calls dotenv_values, which finds no {source.access.env_file} in a rollout. "
            "Its variables are in the environment: read {**dotenv_values(...), **os.environ}."
        )
    return found


def _is_key(name: str) -> bool:
    return (provider_variable(name) or "").endswith(("_KEY", "_TOKEN"))


def _is_the_engines(name: str) -> bool:
    return name.startswith("OPTIMIZE_") or (name != "TZ" and name in policy.environment("", ""))


def _parse(path: Path) -> dict[str, str]:
    """As python-dotenv reads it, except that a line which it would skip is an error."""
    from dotenv import dotenv_values
    from dotenv.parser import parse_stream

    text = _text(path)
    for binding in parse_stream(io.StringIO(text)):
        statement = binding.original.string
        if binding.error or "\0" in statement or "=" in (binding.key or ""):
            blank = statement[: len(statement) - len(statement.lstrip())]
            line = binding.original.line + blank.count("\n")
            raise UsageError(f"{path}, line {line}: this is no NAME=value. Mend it, or begin it with #.")
    values = dotenv_values(stream=io.StringIO(text))
    return {name: value for name, value in values.items() if value is not None}


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise UsageError(f"{path}: cannot be read ({error.strerror}).") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}: this is not UTF-8. Save the file as UTF-8.") from None
