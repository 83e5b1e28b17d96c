"""Reads `access = Access(...)` statically: what a program may reach has to be known before any of it runs."""

import ast
from dataclasses import fields
from typing import Any

from optimizer.core.values import Access
from optimizer.engine.program.targets.python.imports import Local, Project
from optimizer.engine.program.targets.python.modules import Module

_EXAMPLE = 'access = Access(hosts=["example.com"], folders=["data"], env=["REGION"])'


def read_access(project: Project) -> Access:
    found = project.top_level("access")
    if not isinstance(found, Local):
        return Access()
    module = found.module
    call = module.assigned(found.node)
    if not (isinstance(call, ast.Call) and project.is_ours(module, call.func, "Access")):
        calls = (node for node in module.nodes if isinstance(node, ast.Call))
        if any(project.is_ours(module, other.func, "Access") for other in calls):
            raise module.error(found.node, f"access is read without running the program. Write {_EXAMPLE}.")
        return Access()  # The program's own variable of that name.
    names = [field.name for field in fields(Access)]
    if call.args or any(keyword.arg not in names for keyword in call.keywords):
        raise module.error(call, f"Access takes only the keywords {', '.join(names)}, as in {_EXAMPLE}.")
    return Access(**{str(keyword.arg): _declared(module, keyword) for keyword in call.keywords})


def _declared(module: Module, keyword: ast.keyword) -> Any:
    try:
        value = ast.literal_eval(keyword.value)
    except (ValueError, TypeError):
        value = ...
    if keyword.arg == "project":
        fits, mend = isinstance(value, bool), "project=True"
    elif keyword.arg == "env_file":
        fits, mend = value is None or _is_name(value), 'one literal path, as in env_file="../.env"'
    else:
        fits = isinstance(value, list | tuple) and all(map(_is_name, value))
        mend = f"a literal list of strings, as in {_EXAMPLE}"
    if not fits:
        raise module.error(keyword, f"{keyword.arg}= is read without running the program. Write {mend}.")
    return tuple(value) if isinstance(value, list) else value


def _is_name(value: object) -> bool:
    return isinstance(value, str) and bool(value)
