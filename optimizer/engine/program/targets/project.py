"""Where a program's project begins, and the folders in it from which modules are imported."""

import os
from pathlib import Path

from optimizer.core.errors import UsageError
from optimizer.sandbox import layout
from optimizer.sandbox.python import Python

_SIGNS = ("pyproject.toml", "setup.py", ".git")


def enclosing_project(folder: Path) -> Path | None:
    """The nearest project from `folder` upward. Neither the user's home nor a folder above it is one."""
    home = Path.home().resolve()
    for candidate in (folder, *folder.parents):
        if home.is_relative_to(candidate):
            break
        if any(os.path.exists(candidate / sign) for sign in _SIGNS):
            return candidate
    return None


def find_root(program: Path, given: Path | str | None) -> Path:
    if given is None:
        return enclosing_project(program.parent) or program.parent
    root = Path(given).expanduser().resolve()
    if not root.is_dir():
        raise UsageError(f"--root {given}: no such folder. Name the project's folder, which holds {program}.")
    if not program.is_relative_to(root):
        raise UsageError(f"--root {given} does not hold {program}. Name a folder above the program.")
    return root


def import_folders(root: Path, first: Path, python: Python) -> list[str]:
    """Where the project's modules may lie, from `root` and in the order of `sys.path`."""
    settings = {name: (root / name).read_bytes() for name in layout.METADATA if _is_readable(root / name)}
    declared = [root / name for name in layout.of_files(settings).roots if name not in ("src", "")]
    named = [first, *declared, root / "src", root, *_installed_in_place(python)]
    folders = [folder.resolve() for folder in named]
    inside = [folder for folder in folders if folder.is_relative_to(root) and folder.is_dir()]
    return list(dict.fromkeys(folder.relative_to(root).as_posix() for folder in inside))


def _is_readable(path: Path) -> bool:
    return path.is_file() and os.access(path, os.R_OK)


def _installed_in_place(python: Python) -> list[Path]:
    """What editable installs and PYTHONPATH add to the path, such as the members of a workspace."""
    library = f"python{python.version[0]}.{python.version[1]}"
    folders = map(Path, python.path)
    return [
        folder for folder in folders if library not in folder.parts and not folder.name.endswith("-packages")
    ]
