"""Every text in a project that a `File` marker could name. Nothing is run."""

import json
import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

from optimizer.core.errors import UsageError
from optimizer.core.ignored import Ignored
from optimizer.core.values import Target
from optimizer.engine.program.targets import passages
from optimizer.engine.program.targets.files import in_python
from optimizer.engine.program.targets.files.document import Document, WholeFile, with_plain_ends
from optimizer.engine.program.targets.files.in_yaml import YamlString
from optimizer.engine.program.targets.files.keys import BadKey
from optimizer.engine.program.targets.files.markers import FORMATS
from optimizer.engine.program.targets.python.markers import as_used
from optimizer.engine.program.targets.python.modules import Module, UnknownSyntax
from optimizer.engine.program.targets.python.sites import Place, has_words
from optimizer.engine.program.targets.python.uses import Use, role_of
from optimizer.sandbox.policy import is_private

MOST_FILES = 20_000
LARGEST_FILE = 200_000
_SKIPPED = ("node_modules", "site-packages", "__pycache__", "build", "dist", "tests", "test")


@dataclass(frozen=True)
class Text:
    target: Target
    """Its file leads from the project's root."""
    place: Callable[[], Place]
    """Finds its bytes, which takes a while. Raises BadKey if it cannot be rewritten alone."""


@dataclass
class Survey:
    root: Path
    unparsed: list[UnknownSyntax] = field(default_factory=list)

    def files(self) -> list[str]:
        return list(islice(self._walk(), MOST_FILES))

    def _walk(self) -> Iterator[str]:
        ignored = Ignored(self.root)
        for folder, inner, names in os.walk(self.root):
            inner[:] = [
                name
                for name in sorted(inner)
                if not (name in _SKIPPED or is_private(name) or ignored(Path(folder, name)))
                and not os.path.exists(os.path.join(folder, name, "pyvenv.cfg"))
            ]
            for path in (Path(folder, name) for name in sorted(names) if not name.startswith((".", "test_"))):
                if _is_small_file(path) and not ignored(path):
                    yield path.relative_to(self.root).as_posix()

    def texts(self, files: Collection[str] | None = None) -> Iterator[Text]:
        """Those of two words or more, in these files or in all."""
        for file in self.files() if files is None else files:
            try:
                data = (self.root / file).read_bytes()
                yield from _in_python(Module(file, data)) if file.endswith(".py") else _in_text(file, data)
            except UnknownSyntax as error:
                self.unparsed.append(error)
            except (OSError, UsageError, BadKey, RecursionError):
                continue

    @property
    def notices(self) -> list[str]:
        count = len(self.unparsed)
        return [f"Python files not searched: {count}. The first is {self.unparsed[0]}"] if count else []


def marker(path: str, key: str | None) -> str:
    """The line to paste into a program, from whose folder `path` leads."""
    return f"optimize(File({quoted(path)}{f', key={quoted(key)}' if key else ''}))"


def opening(text: str) -> str:
    """A text's first words, as they can stand in a comment."""
    words = " ".join("".join(char if char.isprintable() else " " for char in text[:2000]).split())
    return words if len(words) <= 90 else f"{words[:86]} ..."


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else ascii(text)


def _is_small_file(path: Path) -> bool:
    is_readable = path.is_file() and not path.is_symlink() and os.access(path, os.R_OK)
    return is_readable and path.stat().st_size <= LARGEST_FILE


def _target(file: str, key: str | None, text: str) -> Target:
    return Target(f"{file}:{key or ''}", "text", text, file, 1, in_file=True, key=key)


def _in_python(module: Module) -> Iterator[Text]:
    for key, string in in_python.texts(module):
        target = string.target(_target(module.file, key, ""), Use(role_of(module, string.node)))
        yield Text(target, partial(getattr, string, "site"))


def _in_text(file: str, data: bytes) -> Iterator[Text]:
    document = Document.of(file, data)
    reader = FORMATS.get(Path(file).suffix.lower())
    if reader is None:
        whole = _target(file, None, with_plain_ends(document.text))
        if has_words(whole.value):
            yield Text(as_used(whole, Use()), partial(WholeFile, document))
        reader = YamlString if passages.yaml_front_matter(document.text) else None
    for entry in reader.entries(document) if reader else ():
        if reader and isinstance(entry.value, str) and has_words(entry.value):
            target = as_used(_target(file, entry.key, entry.value), Use())
            yield Text(target, partial(reader.find, document, entry.key))
