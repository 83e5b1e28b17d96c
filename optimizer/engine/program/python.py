"""Find the Python that runs a program, and ask it about itself."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from optimizer.core.errors import UsageError
from optimizer.sandbox import processes
from optimizer.sandbox.python import Python

OLDEST = (3, 10)
RUNTIME = ("__init__.py", "core", "harness", "tools", "repair", "sandbox", "worker")
"""All of `optimizer` that an application's Python is shown."""
_PATIENCE = 30
# Python 2 can run this too, and so be told that it is too old.
_QUESTION = """
import sys
sys.path[:] = [entry for entry in sys.path if entry]
import json
print("\\n" + json.dumps({"version": sys.version_info[:3], "path": sys.path}))
"""


def find_python(root: Path, given: str | None = None, recorded: str = "") -> Python:
    """`given` is --python. A resume keeps the `recorded` one, unless that is gone."""
    project_environment = root / ".venv"
    choices = {
        "--python": given,
        "OPTIMIZE_PYTHON": os.environ.get("OPTIMIZE_PYTHON"),
        "The run's Python": os.path.exists(recorded) and recorded,
        "The project's environment": project_environment.is_dir() and str(project_environment),
        "VIRTUAL_ENV": os.environ.get("VIRTUAL_ENV"),
        "CONDA_PREFIX": os.environ.get("CONDA_PREFIX"),
    }
    for origin, name in choices.items():
        if name:
            return examined(name, origin)
    return Python.running()


def examined(name: str, origin: str) -> Python:
    """The Python of this path or name, if it works. `origin` says who named it."""
    place = f"{origin} {name}"
    executable = _executable(name, place)
    if _is_ours(executable):
        return Python.running()
    try:
        asked = subprocess.run(
            [executable, "-B", "-c", _QUESTION],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_PATIENCE,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise _unusable(place, getattr(error, "strerror", "it does not answer")) from None
    try:
        answer = json.loads(asked.stdout.splitlines()[-1])
        version, path = tuple(answer["version"]), tuple(answer["path"])
    except (ValueError, LookupError, TypeError):
        last_words = asked.stderr.strip().rpartition("\n")[2][:200]
        raise _unusable(place, last_words or "it does not answer as Python does") from None
    if version < OLDEST:
        raise UsageError(
            f"{place} is Python {version[0]}.{version[1]}, and programs need 3.10 or later. "
            "Make the application's environment with a newer one, and name it with --python."
        )
    return Python(executable, version, path, _runtime(), _lent(version))


def _executable(name: str, place: str) -> str:
    """Links are not followed, since a virtual environment's Python is a link that leads out of it."""
    path = os.path.abspath(os.path.expanduser(name))
    if os.path.isdir(path):
        path = f"{path}/bin/python"
    elif not os.path.lexists(path):
        path = shutil.which(name) or path
    if os.path.islink(path) and not os.path.exists(path):
        raise _unusable(place, f"it was made from {os.path.realpath(path)}, which is gone")
    if not os.path.exists(path):
        raise _unusable(place, f"there is no {path}")
    return path


def _is_ours(executable: str) -> bool:
    in_our_folder = Path(executable).parent.samefile(Path(sys.executable).parent)
    return in_our_folder and Path(executable).samefile(sys.executable)


def _unusable(place: str, cause: str) -> UsageError:
    return UsageError(
        f"{place} is not a working Python: {cause}. Make the environment again, or pass --python with the "
        "application's interpreter or its environment's folder."
    )


def _runtime() -> dict[str, str]:
    parts = {f"optimizer/{part}": f"{_folder('optimizer')}/{part}" for part in RUNTIME}
    return parts | {"optimizer_metrics": _folder("optimizer_metrics")}


def _lent(version: tuple[int, ...]) -> dict[str, str]:
    needed = {
        "pathspec": True,
        "tomli": version < (3, 11),
        "psutil": not processes.LISTED,
        "nono_py": sys.platform == "darwin",
    }
    return {name: _folder(name) for name, is_needed in needed.items() if is_needed}


def _folder(package: str) -> str:
    spec = find_spec(package)
    assert spec and spec.origin
    return os.path.dirname(spec.origin)
