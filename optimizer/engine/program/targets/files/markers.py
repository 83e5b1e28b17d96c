"""Turns one `optimize(File(...))` into a target, and says what is wrong with one that cannot be."""

import ast
import difflib
import os
import posixpath
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from optimizer.core.values import File, Target
from optimizer.engine.program.targets import examples, passages
from optimizer.engine.program.targets.files import in_python, pool
from optimizer.engine.program.targets.files.document import Document, WholeFile, with_plain_ends
from optimizer.engine.program.targets.files.in_json import JsonString
from optimizer.engine.program.targets.files.in_toml import TomlString
from optimizer.engine.program.targets.files.in_yaml import YamlString
from optimizer.engine.program.targets.files.keys import BadKey, KeyedString
from optimizer.engine.program.targets.files.readers import use_of
from optimizer.engine.program.targets.python.imports import Project
from optimizer.engine.program.targets.python.markers import (
    Marked,
    as_used,
    name_of,
    read_options,
    with_kept,
    written,
)
from optimizer.engine.program.targets.python.modules import Module
from optimizer.engine.program.targets.python.uses import Uses, receivers

FORMATS: dict[str, type[KeyedString]] = {
    ".json": JsonString,
    ".toml": TomlString,
    ".yaml": YamlString,
    ".yml": YamlString,
}
_EXAMPLE = 'File("../prompts/system.md") or File("../config.yaml", key="support.greeting")'


def named_file(project: Project, module: Module, marker: ast.expr) -> File | None:
    """The file that a marker names, if it names one, from the root. A Python file joins the project."""
    if not isinstance(marker, ast.Call) or len(marker.args) != 1:
        return None
    call = written(project, module, marker.args[0])
    home = next(other for other in project.modules if call in other.parent)
    if not (isinstance(call, ast.Call) and project.is_ours(home, call.func, "File")):
        return None
    named = _arguments(project, home, call)
    is_pool = _is_pool(named, [keyword.arg for keyword in marker.keywords])
    path = _locate(project.root, home, call, named.path, may_be_new=is_pool)
    if path.endswith(".py"):
        project.include(path)
    return replace(named, path=path)


def read_file_marker(uses: Uses, module: Module, marker: ast.Call, file: File) -> Marked:
    options = read_options(uses.project, module, marker)
    if extra := options.keys() - {"name", "keep", "examples"}:
        raise module.error(marker, f"{min(extra)}= does not apply to a File, which is text. Remove it.")
    name, guessed = options.get("name"), False
    if name is None and receivers(module, marker):
        name, guessed = name_of(module, marker)
    elif name is None:
        name, guessed = file.key or PurePosixPath(file.path).name.lstrip(".").partition(".")[0], True
    target = Target(name, "text", "", file.path, 1, in_file=True, key=file.key)
    most = options.get("examples", 0)
    read = _in_pool if _is_pool(file, options) else _in_python if file.path.endswith(".py") else _in_text
    try:
        marked = read(uses, target, most)
    except BadKey as error:
        raise module.error(marker, f"{file.path} {error}") from None
    return replace(
        marked, target=with_kept(module, marker, marked.target, options.get("keep", ())), guessed=guessed
    )


def _is_pool(file: File, options: Collection[str | None]) -> bool:
    return "examples" in options and file.key is None and file.path.lower().endswith(pool.SUFFIXES)


def _in_pool(uses: Uses, target: Target, most: int) -> Marked:
    """One that does not exist yet is empty."""
    project = uses.project
    exists = (project.root / target.file).exists()
    data = project.read(target.file) if exists else project.files.setdefault(target.file, b"")
    found, site = pool.read(target.file, data)
    return Marked(replace(target, kind="examples", value=found, high=most), site)


def _in_python(uses: Uses, target: Target, most: int) -> Marked:
    if target.key is None:
        raise BadKey(
            'is code, which is never rewritten. Name the text by its variable or function: key="PROMPT".'
        )
    module = uses.project.include(target.file)
    string = in_python.find(module, target.key)
    wording, block = examples.split(string.text) if most else (string.text, "")
    target = string.target(target, uses.of(module, string.node), wording)
    return Marked(target, string.site, most_examples=most, block=block)


def _in_text(uses: Uses, target: Target, most: int) -> Marked:
    document = Document.of(target.file, uses.project.read(target.file))
    reader = FORMATS.get(PurePosixPath(target.file).suffix.lower())
    site: WholeFile | KeyedString
    if target.key is None:
        if reader:
            or_pool = " A pool of examples is a .jsonl file." if most else ""
            raise BadKey(
                f'holds data, which a rewrite could break. Name one string in it: key="a.b".{or_pool}'
            )
        site = WholeFile(document)
        target = replace(target, value=with_plain_ends(document.text))
    elif reader or passages.yaml_front_matter(document.text):
        site = (reader or YamlString).find(document, target.key)
        target = replace(target, value=site.entry.value, line=document.line(site.first))
    else:
        raise BadKey("has no keys: it is not YAML, JSON, TOML or Python. Remove key= to mark all of it.")
    wording, block = examples.split(target.value) if most else (target.value, "")
    target = as_used(replace(target, value=wording), use_of(uses, target.file, target.key, wording))
    return Marked(target, site, most_examples=most, block=block)


def _arguments(project: Project, module: Module, call: ast.Call) -> File:
    def constant(node: ast.expr) -> Any:
        value = ast.literal_eval(written(project, module, node))
        if value is not None and not (isinstance(value, str) and value and "\0" not in value):
            raise ValueError(value)
        return value

    try:
        named = {str(keyword.arg): constant(keyword.value) for keyword in call.keywords}
        return File(*map(constant, call.args), **named)
    except (ValueError, TypeError):
        raise module.error(
            call,
            "File(...) is read without running the program. Give it a literal path, from this file's "
            f"folder, and perhaps a key: {_EXAMPLE}.",
        ) from None


def _locate(root: Path, module: Module, call: ast.Call, path: str, *, may_be_new: bool) -> str:
    """The file's path from the project's root."""
    full = os.path.normpath(root / posixpath.dirname(module.file) / os.path.expanduser(str(path)))
    if not all(PurePosixPath(one).is_relative_to(root) for one in (full, os.path.realpath(full))):
        raise module.error(
            call,
            f'"{path}" lies outside the project, {root}. Move it inside, or name a folder that holds '
            "both it and the program with --root.",
        )
    file = PurePosixPath(full).relative_to(root).as_posix()
    if os.path.isdir(full):
        raise module.error(call, f'"{path}" is a folder. Mark each file in it with its own File(...).')
    if not os.path.isfile(full) and (os.path.lexists(full) or not may_be_new):
        raise module.error(call, f"there is no file {file}. {_mend(root, module, path, root / file)}")
    return file


def _mend(root: Path, module: Module, path: str, missing: Path) -> str:
    beside = [found.name for found in missing.parent.glob("*")]
    meant = [missing.with_name(name) for name in difflib.get_close_matches(missing.name, beside)]
    from_root = (root / path).resolve()
    if from_root.is_relative_to(root) and from_root.is_file():
        meant.insert(0, from_root)
    guess = f' Did you mean "{os.path.relpath(meant[0], (root / module.file).parent)}"?' if meant else ""
    return f"A path in File(...) starts from the folder of {module.file}.{guess}"
