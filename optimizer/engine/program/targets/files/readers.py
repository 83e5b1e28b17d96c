"""Follows a file's text through the application's source, to see what it is for and how it is filled."""

import ast
import posixpath
from collections.abc import Iterator

from optimizer.engine.program.targets import jinja
from optimizer.engine.program.targets.python.imports import last_name
from optimizer.engine.program.targets.python.modules import Module
from optimizer.engine.program.targets.python.uses import Use, Uses, is_langchain_template

AGENT_FILES = ("AGENTS.md", "CLAUDE.md", "GEMINI.md", "SKILL.md")
"""Instructions that agents read as they are."""


def use_of(uses: Uses, file: str, key: str | None, text: str) -> Use:
    name = posixpath.basename(file)
    use = Use()
    for module, read in _reads(uses, name, key):
        found = uses.of(module, read)
        use.role = use.role or found.role
        use.fills |= found.fills
        use.replaced += found.replaced
    if name in AGENT_FILES or "system" in (key or name).lower():
        use.role = use.role or "system prompt"
    if any(f"{suffix}." in f"{name}." for suffix in jinja.SUFFIXES):
        use.fills.add("jinja")
    if not use.fills and not use.replaced:
        use.fills = _guessed_fills(uses, name, text)
    return use


def _guessed_fills(uses: Uses, name: str, text: str) -> set[str]:
    """Where the text cannot be followed to its use, by what the application does with any text."""
    if name in AGENT_FILES:
        return {"sent"}
    if jinja.is_template(text, (), ()):
        return set()
    calls = [node for module in uses.project.modules for node in module.nodes if isinstance(node, ast.Call)]
    if "{" not in text:
        return {"format"} if any(map(is_langchain_template, calls)) else set()
    formats = any(is_langchain_template(call) or last_name(call.func).startswith("format") for call in calls)
    return set() if formats or "{{" in text else {"sent"}


def _reads(uses: Uses, name: str, key: str | None) -> Iterator[tuple[Module, ast.expr]]:
    """The expressions that may give the text: those that name its file, or the last part of its key."""
    last = key.rpartition(".")[2] if key else None
    names = () if key else (name, name.split(".")[0])
    for module in uses.project.modules:
        for node in module.nodes:
            match node:
                case ast.Subscript(slice=ast.Constant(str(part))) | ast.Attribute(attr=part) if part == last:
                    yield module, node
                case ast.Call(args=[ast.Constant(str(given)), *_]) if key and given in (key, last):
                    yield module, node
                case ast.Constant(str(path)) if posixpath.basename(path) in names:
                    if read := _read_from(module, node):
                        yield module, read


def _read_from(module: Module, path: ast.expr) -> ast.expr | None:
    """From a file's name out to its text, as in `(HERE / "a.md").read_text()` or `load("a.md")`."""
    node = path
    while isinstance(outer := module.parent[node], ast.BinOp | ast.Call | ast.Attribute):
        node = outer
        if isinstance(node, ast.Call) and last_name(node.func) not in ("Path", "join", "joinpath", "open"):
            return node
    return None
