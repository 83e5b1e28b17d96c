"""Turns one `optimize(File(...))` into a target, and says what is wrong with one that cannot be."""

import ast
import difflib
import os
import posixpath
from dataclasses import replace
from pathlib import PurePosixPath

from optimizer.core.values import File, Target
from optimizer.engine.program.targets import passages
from optimizer.engine.program.targets.files import in_json, in_python, in_toml, in_yaml
from optimizer.engine.program.targets.files.document import Document, WholeFile, with_plain_ends
from optimizer.engine.program.targets.files.keys import BadKey, KeyedString
from optimizer.engine.program.targets.files.readers import use_of
from optimizer.engine.program.targets.python.imports import Project
from optimizer.engine.program.targets.python.markers import (
    Marked,
    as_used,
    literal_value,
    name_of,
    read_options,
    with_kept,
    written,
)
from optimizer.engine.program.targets.python.modules import Module
from optimizer.engine.program.targets.python.sites import Site
from optimizer.engine.program.targets.python.uses import Uses, receivers

FORMATS = {".json": in_json, ".toml": in_toml, ".yaml": in_yaml, ".yml": in_yaml}
_EXAMPLE = 'File("../prompts/system.md") or File("../config.yaml", key="support.greeting")'


class FileTargets:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.contents: dict[str, bytes] = {}
        """Each marked file's bytes, by its path from the project's root."""
        self._marked: dict[ast.expr, File] = {}

    def include(self, module: Module, marker: ast.expr) -> None:
        """Read the file that a marker names, if it names one. A Python file joins the project."""
        if not isinstance(marker, ast.Call) or len(marker.args) != 1:
            return
        call = written(self.project, module, marker.args[0])
        home = next(other for other in self.project.modules if call in other.parent)
        if not (isinstance(call, ast.Call) and self.project.is_ours(home, call.func, "File")):
            return
        named = self._arguments(home, call)
        file = self._locate(home, call, named.path)
        try:
            self.contents[file] = (self.project.root / file).read_bytes()
        except OSError as error:
            raise home.error(call, f"{file} cannot be read ({error.strerror}).") from None
        self._marked[marker] = replace(named, path=file)
        if file.endswith(".py"):
            self.project.include(file)

    def read(self, uses: Uses, module: Module, marker: ast.Call) -> Marked | None:
        """The target of a marker that was included. None for any other."""
        if not (file := self._marked.get(marker)):
            return None
        options = read_options(self.project, module, marker)
        if extra := options.keys() - {"name", "keep"}:
            raise module.error(marker, f"{min(extra)}= does not apply to a File, which is text. Remove it.")
        name, guessed = options.get("name"), False
        if name is None and receivers(module, marker):
            name, guessed = name_of(module, marker)
        elif name is None:
            name, guessed = file.key or PurePosixPath(file.path).name.lstrip(".").partition(".")[0], True
        target = Target(name, "text", "", file.path, 1, in_file=True, key=file.key)
        try:
            marked = (
                self._in_python(uses, target) if file.path.endswith(".py") else self._in_text(uses, target)
            )
        except BadKey as error:
            raise module.error(marker, f"{file.path} {error}") from None
        target = with_kept(module, marker, marked.target, options.get("keep", ()))
        return Marked(target, marked.site, guessed)

    def _in_python(self, uses: Uses, target: Target) -> Marked:
        if target.key is None:
            raise BadKey(
                'is code, which is never rewritten. Name the variable that holds the text: key="PROMPT".'
            )
        module = self.project.include(target.file)
        node = in_python.find(module, target.key)
        site = Site.of(module, node)
        target = replace(target, value=literal_value(module, node), line=node.lineno)
        return Marked(as_used(target, uses.of(module, node), site.fields), site)

    def _in_text(self, uses: Uses, target: Target) -> Marked:
        document = Document.of(target.file, self.contents[target.file])
        site: WholeFile | KeyedString
        if target.key is None:
            if _suffix(document) in FORMATS:
                raise BadKey('holds data, which a rewrite could break. Name one string in it: key="a.b".')
            site = WholeFile(document)
            target = replace(target, value=with_plain_ends(document.text))
        else:
            site = _keyed(document, target.key)
            target = replace(target, value=site.value, line=document.line(site.first))
        return Marked(as_used(target, use_of(uses, target.file, target.key, target.value)), site)

    def _arguments(self, module: Module, call: ast.Call) -> File:
        try:
            values = [self._constant(module, argument) for argument in call.args]
            named = {str(keyword.arg): self._constant(module, keyword.value) for keyword in call.keywords}
            return File(*values, **named)
        except (ValueError, TypeError):
            raise module.error(
                call,
                "File(...) is read without running the program. Give it a literal path, from this file's "
                f"folder, and perhaps a key: {_EXAMPLE}.",
            ) from None

    def _constant(self, module: Module, node: ast.expr) -> str:
        value = ast.literal_eval(written(self.project, module, node))
        if value is not None and not (isinstance(value, str) and value and "\0" not in value):
            raise ValueError(value)
        return value  # type: ignore[return-value]

    def _locate(self, module: Module, call: ast.Call, path: str) -> str:
        """The file's path from the project's root."""
        root = self.project.root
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
        if not os.path.isfile(full):
            raise module.error(call, f"there is no file {file}. {self._mend(module, path, file)}")
        return file

    def _mend(self, module: Module, path: str, file: str) -> str:
        root = self.project.root
        folder = (root / module.file).parent
        beside = [found.name for found in (root / file).parent.glob("*")]
        meant = [
            (root / file).with_name(name)
            for name in difflib.get_close_matches(PurePosixPath(file).name, beside)
        ]
        from_root = (root / path).resolve()
        if from_root.is_relative_to(root) and from_root.is_file():
            meant.insert(0, from_root)
        guess = f' Did you mean "{os.path.relpath(meant[0], folder)}"?' if meant else ""
        return f"A path in File(...) starts from the folder of {module.file}.{guess}"


def _suffix(document: Document) -> str:
    return PurePosixPath(document.file).suffix.lower()


def _keyed(document: Document, key: str) -> KeyedString:
    reader = FORMATS.get(_suffix(document))
    if reader is None and not passages.yaml_front_matter(document.text):
        raise BadKey("has no keys: it is not YAML, JSON, TOML or Python. Remove key= to mark all of it.")
    found: KeyedString = (reader or in_yaml).find(document, key)
    return found
