"""Looks through a project that marks nothing yet for texts that seem to be prompts."""

import ast
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath

from optimizer.core.errors import UsageError
from optimizer.core.ignored import Ignored
from optimizer.engine.program.targets import jinja, passages
from optimizer.engine.program.targets.files import in_python
from optimizer.engine.program.targets.files.document import Document
from optimizer.engine.program.targets.files.keys import BadKey, KeyedString
from optimizer.engine.program.targets.files.markers import FORMATS
from optimizer.engine.program.targets.files.readers import AGENT_FILES
from optimizer.engine.program.targets.python.markers import literal_value
from optimizer.engine.program.targets.python.modules import Module, UnknownSyntax
from optimizer.engine.program.targets.python.uses import role_of

MOST_FILES = 20_000
LARGEST_FILE = 200_000
FEWEST_WORDS = 3
_SKIPPED = ("node_modules", "site-packages", "__pycache__", "build", "dist", "docs", "tests", "test", "evals")
_TEXT_SUFFIXES = (".md", ".txt", ".prompt", ".prompty", *jinja.SUFFIXES)
_NAME = re.compile(r"prompt|instruction|persona(?![a-z])|backstory|system(?:$|[._-]?(?:m|t))", re.IGNORECASE)
_OPENING = re.compile(r"^\W*(?:You are|You're|Your (?:task|job|role) is|Act as) ", re.MULTILINE)
_WORTH_PARSING = re.compile(f"{_NAME.pattern}|system|you|act as", re.IGNORECASE)
_SETTINGS = re.compile(r"(?:^|\.)(?:model|name|id|version|path|file|url|role|type)$", re.IGNORECASE)


@dataclass(frozen=True)
class Prompt:
    file: str
    """From the project's root."""
    key: str | None
    text: str
    line: int | None = None
    """Set where `File` cannot name the text, because no variable holds it."""


def find_prompts(root: Path) -> tuple[list[Prompt], list[UnknownSyntax]]:
    """By their names, their opening words, and what the source passes them to. Also what was not parsed."""
    found: list[Prompt] = []
    unparsed = []
    for path in islice(_files(root), MOST_FILES):
        try:
            found += _in_file(path, path.relative_to(root).as_posix())
        except UnknownSyntax as error:
            unparsed.append(error)
        except (OSError, UsageError, BadKey, RecursionError):
            continue
    return found, unparsed


def _files(root: Path) -> Iterator[Path]:
    ignored = Ignored(root)
    for folder, inner, names in os.walk(root):
        inner[:] = [
            name
            for name in sorted(inner)
            if not (name.startswith(".") or name in _SKIPPED or ignored(Path(folder, name)))
            and not os.path.exists(os.path.join(folder, name, "pyvenv.cfg"))
        ]
        paths = (Path(folder, name) for name in sorted(names) if not name.startswith((".", "test_")))
        yield from (path for path in paths if path.is_file() and not path.is_symlink() and not ignored(path))


def _in_file(path: Path, file: str) -> list[Prompt]:
    suffix = path.suffix.lower()
    if suffix not in (".py", *FORMATS, *_TEXT_SUFFIXES) or path.stat().st_size > LARGEST_FILE:
        return []
    if suffix == ".py":
        return list(_in_python(Module(file, path.read_bytes())))
    document = Document.of(file, path.read_bytes())
    if suffix in FORMATS:
        return list(_in_data(document, FORMATS[suffix]))
    body = document.text.removeprefix(passages.front_matter(document.text))
    is_prose = PurePosixPath(file).stem.upper() in ("README", "CHANGELOG", "LICENSE", "CONTRIBUTING")
    is_prompt = not is_prose and _seems_a_prompt("/".join(file.rsplit(".", 1)), body)
    return [Prompt(file, None, body)] if is_prompt or path.name in AGENT_FILES else []


def _in_data(document: Document, reader: type[KeyedString]) -> Iterator[Prompt]:
    if not _WORTH_PARSING.search(document.file + document.text):
        return
    for entry in reader.entries(document):
        key, text = entry.key, entry.value
        if (
            isinstance(text, str)
            and _seems_a_prompt(f"{document.file}/{key}", text)
            and not _SETTINGS.search(key)
        ):
            with suppress(BadKey):
                yield Prompt(document.file, key, reader.find(document, key).entry.value)


def _in_python(module: Module) -> Iterator[Prompt]:
    imported = (getattr(node, "module", None) or "" for node in module.nodes)
    if "optimizer" in imported:  # It is a program, with markers of its own.
        return
    entries = list(in_python.entries(module, module.tree))
    keys = {in_python.literal(entry.value): entry.key for entry in reversed(entries)}
    for node in module.nodes:
        if not isinstance(node, ast.Constant | ast.JoinedStr) or not in_python.literal(node):
            continue
        if isinstance(module.parent[node], ast.JoinedStr | ast.Expr | ast.FormattedValue):
            continue
        key, text = keys.get(node), literal_value(module, node)
        name = _telling_name(module, key) if key else ""
        is_instruction = role_of(module, node) in ("system prompt", "instructions")
        if not _seems_a_prompt("prompt" if is_instruction else name, text) or _SETTINGS.search(name):
            continue
        try:
            in_python.find(module, key or "")
            yield Prompt(module.file, key, text)
        except BadKey:
            yield Prompt(module.file, None, text, node.lineno)


def _telling_name(module: Module, key: str) -> str:
    """A function or class that deals with prompts holds other strings too, so only the last names count."""
    names = [name for name in key.split(".") if not name.isdigit()]
    if len(names) == 1 or names[0].isupper():
        return f"{PurePosixPath(module.file).stem}/{key}"
    return names[-1]


def _seems_a_prompt(name: str, text: str) -> bool:
    """A script without spaces has at least two bytes to a sign."""
    words = [word for word in text.split() if word[0].isalpha()]
    is_prose = len(words) >= FEWEST_WORDS or len(text.encode(errors="replace")) > 2 * len(text) > 8
    is_named = any(_NAME.search(part) for part in name.split("/"))
    return is_prose and (is_named or bool(_OPENING.search(text[:200])))
