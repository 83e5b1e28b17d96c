"""Where a folder keeps its Python code, so that it is imported in place of an installed copy."""

import ast
import os
import re
import sys
from collections.abc import Iterator, Mapping
from configparser import ConfigParser
from configparser import Error as ConfigError
from contextlib import suppress
from glob import glob
from pathlib import Path
from typing import Any, NamedTuple

METADATA = ("pyproject.toml", "setup.cfg", "setup.py")
DEEPEST_PROJECT = 2
"""A repository may hold several projects, as in packages/api/pyproject.toml."""
_NOT_THE_CODE = re.compile(r"(^|/)(tests?|testing|docs?|examples?|build|dist|vendor|third_party|\.[^/]+)/")
_ROOT_KEYS = (
    "tool.setuptools.packages.find.where",
    "tool.hatch.build.sources",
    "tool.hatch.build.targets.wheel.sources",
    "tool.poetry.packages.from",
    "tool.pdm.build.package-dir",
    "tool.uv.build-backend.module-root",
    "tool.maturin.python-source",
    "tool.pytest.ini_options.pythonpath",
)
_PACKAGE_KEYS = (
    "tool.hatch.build.packages",
    "tool.hatch.build.targets.wheel.packages",
    "tool.scikit-build.wheel.packages",
)


class Layout(NamedTuple):
    """Paths are relative to the folder, which is "" itself."""

    roots: list[str]
    """The folders that imports start from."""
    renamed: dict[str, str]
    """Packages whose folder has another name."""


def of_folder(folder: str) -> Layout:
    patterns = ["*/" * depth + name for depth in range(DEEPEST_PROJECT + 1) for name in METADATA]
    files = {}
    for name in (name for pattern in patterns for name in sorted(glob(pattern, root_dir=folder))):
        # A setup.py inside a package is one of its modules.
        in_package = "/" in name and Path(folder, name).with_name("__init__.py").exists()
        with suppress(OSError):
            files[name] = b"" if in_package else Path(folder, name).read_bytes()
    return of_files(files)


def of_files(files: Mapping[str, bytes]) -> Layout:
    """What the build settings among `files` declare, and the usual src/."""
    roots, renamed = ["src"], {}
    for name, content in files.items():
        project, file = os.path.split(name)
        if file not in METADATA or not content or _NOT_THE_CODE.search(name):
            continue
        roots += [os.path.join(project, "src"), project]
        # Settings that cannot be read declare nothing. pytest reports those that are its own.
        with suppress(ValueError, SyntaxError, ImportError, ConfigError, AttributeError, TypeError):
            for package, place in _READERS[file](content.decode("utf-8-sig", "replace")):
                place = os.path.normpath(os.path.join(project, place))
                if place.startswith(("..", "/")) or "." in package:
                    continue
                if not package:
                    roots.append("" if place == "." else place)
                elif os.path.basename(place) == package:
                    roots.append(os.path.dirname(place))
                else:
                    renamed[package] = place
    return Layout(list(dict.fromkeys(roots)), renamed)


def export(folder: str, home: str) -> list[str]:
    """Have every Python that this process starts import the folder's code. Returns the import path."""
    layout = of_folder(folder)
    path = [os.path.normpath(os.path.join(folder, root)) for root in layout.roots]
    if layout.renamed:
        path.append(links := f"{home}/packages")
        os.mkdir(links)
        for package, place in layout.renamed.items():
            if package.isidentifier():
                os.symlink(os.path.join(folder, place), f"{links}/{package}")
    # A src/ with an __init__.py of its own may hold modules named like the standard library's.
    path = [root for root in path if os.path.isdir(root) and not _is_plain_package(root, folder)]
    if path:
        os.environ["PYTHONPATH"] = os.pathsep.join(path)
    return path


def _is_plain_package(root: str, folder: str) -> bool:
    has_metadata = any(Path(root).with_name(name).exists() for name in METADATA)
    return root != folder and Path(root, "__init__.py").exists() and not has_metadata


def _pyproject(text: str) -> Iterator[tuple[str, str]]:
    """Like the other readers, yields a package, or "" for any, with its folder."""
    if sys.version_info >= (3, 11):
        from tomllib import loads
    else:
        from tomli import loads
    settings = loads(text)
    for mapping in _at(settings, "tool.setuptools.package-dir"):
        yield from mapping.items()
    for key in _ROOT_KEYS:
        for roots in _at(settings, key):
            yield from (("", root) for root in (roots if isinstance(roots, dict) else [roots]))
    for key in _PACKAGE_KEYS:
        yield from (("", os.path.dirname(package)) for package in _at(settings, key))


def _at(settings: Any, key: str) -> list[Any]:
    """The values at a dotted key, looking into any list on the way."""
    values = [settings]
    for part in key.split("."):
        found = [value[part] for value in values if isinstance(value, dict) and part in value]
        values = [item for value in found for item in (value if isinstance(value, list) else [value])]
    return values


def _setup_cfg(text: str) -> Iterator[tuple[str, str]]:
    settings = ConfigParser(interpolation=None)
    settings.read_string(text)
    for line in settings.get("options", "package_dir", fallback="").strip().splitlines():
        package, _, place = line.rpartition("=")
        yield package.strip(), place.strip()


def _setup_py(text: str) -> Iterator[tuple[str, str]]:
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.keyword) and node.arg == "package_dir":
            yield from ast.literal_eval(node.value).items()


_READERS = {"pyproject.toml": _pyproject, "setup.cfg": _setup_cfg, "setup.py": _setup_py}
