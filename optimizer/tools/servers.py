"""The tools of an MCP server. The `mcp` package is imported only by a program that names one."""

import functools
import json
import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from optimizer.core.chunks import Json, is_json
from optimizer.core.errors import UsageError
from optimizer.harness.calls.plain import plain
from optimizer.harness.calls.recorder import users_line
from optimizer.harness.interrupts import interrupt
from optimizer.harness.tool import ServedTool, Tool, ToolError

if TYPE_CHECKING:
    from optimizer.tools.connections import Connection

_LONGEST_NAME = 64


def mcp(
    command_or_url: str | Sequence[str | Path],
    *,
    descriptions: Mapping[str, str] | None = None,
    env: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
    timeout: float = 60,
) -> list[Tool[str]]:
    """The tools of the MCP server that a command starts, or that answers at a URL. Each asks before it acts.

    `descriptions` replaces the server's own, by the tool's name. `env` is for a command, `headers` for a URL.
    """
    place = users_line() or "mcp()"
    try:
        from optimizer.tools.connections import Address, Unreachable, connect
    except ImportError as error:
        raise UsageError(
            f"{place}: mcp() needs the mcp package, 1.8 or later ({error}). "
            f"Install it: {sys.executable} -m pip install --upgrade mcp"
        ) from None

    if isinstance(command_or_url, str) and re.match(r"https?://", command_or_url, re.IGNORECASE):
        address = Address(url=command_or_url, headers=tuple((headers or {}).items()))
    else:
        address = Address(command=_command(command_or_url, place), env=tuple((env or {}).items()))
    connection = connect(address, timeout)
    try:
        listed = connection.list_tools()
    except Unreachable as error:
        raise UsageError(f"{place}: {error}\n{address.mend}") from None

    descriptions = descriptions or {}
    tools = [_tool(connection, declared, descriptions) for declared in listed]
    names = [tool.name for tool in tools]
    if unknown := descriptions.keys() - {*names, *(declared["name"] for declared in listed)}:
        raise UsageError(
            f'{place}: the MCP server {connection.name} has no tool "{min(unknown)}" to describe. '
            f"It has: {', '.join(names) or 'none'}."
        )
    return tools


def _command(given: str | Sequence[str | Path], place: str) -> tuple[str, ...]:
    """A script is found beside the calling program, since a rollout works in another folder."""
    try:
        words = shlex.split(given) if isinstance(given, str) else [os.fspath(word) for word in given]
    except (ValueError, TypeError) as error:
        raise UsageError(f"{place}: mcp() cannot read its command: {error}. Give a list of words.") from None
    if not words:
        raise UsageError(f'{place}: mcp() needs a command or a URL, as in mcp("python server.py").')
    folder = os.path.dirname(os.path.abspath(place.rpartition(":")[0] or place))

    def found(word: str) -> str:
        beside = os.path.join(folder, word)
        return beside if os.path.isfile(beside) and not os.path.exists(word) else word

    return tuple(map(found, words))


def _tool(connection: "Connection", declared: Json, descriptions: Mapping[str, str]) -> Tool[str]:
    name = re.sub(r"[^\w-]", "_", declared["name"], flags=re.ASCII)[:_LONGEST_NAME]
    return ServedTool(
        functools.partial(_call, connection, declared),
        name,
        descriptions.get(name, descriptions.get(declared["name"], declared.get("description") or "")),
        schema=declared["inputSchema"],
        server=connection,
        read_only=bool((declared.get("annotations") or {}).get("readOnlyHint")),
    )


def _call(connection: "Connection", declared: Json, /, **given: Any) -> str:
    from optimizer.tools.connections import Unreachable

    # Models send null for an optional argument that they mean to leave out.
    arguments = {
        name: plain(value)
        for name, value in given.items()
        if value is not None or _takes_null(declared["inputSchema"], name)
    }
    data = {"server": connection.name, "tool": declared["name"], "arguments": arguments}
    shown = json.dumps(arguments, ensure_ascii=False)
    interrupt("mcp", f"Call {declared['name']} on {connection.name} with {shown}", data)
    try:
        result = connection.call_tool(declared["name"], arguments)
    except Unreachable as error:
        raise ToolError(str(error)) from None
    texts = [_text(part) for part in result["content"]]
    structured = result.get("structuredContent")
    if structured is not None and not _repeats(structured, texts):
        texts.append(json.dumps(structured, ensure_ascii=False))
    text = "\n".join(texts)
    if result.get("isError"):
        raise ToolError(text or f"{declared['name']} failed.")
    return text


def _repeats(structured: Any, texts: list[str]) -> bool:
    """Servers often send one value both ways, and wrap one that is no object as {"result": value}."""
    values = [json.loads(text) if is_json(text) else text for text in texts]
    said = [*texts, *values, *([texts, values] if texts else [])]
    return any(structured in (value, {"result": value}) for value in said)


def _takes_null(schema: Mapping[str, Any], name: str) -> bool:
    part = (schema.get("properties") or {}).get(name)
    return name in (schema.get("required") or ()) or '"null"' in json.dumps(part)


def _text(part: Json) -> str:
    """What is not text is named, since its bytes would only fill the model's context."""
    if part["type"] == "text":
        return str(part["text"])
    if part["type"] in ("resource", "resource_link"):
        resource = part.get("resource", part)
        return str(resource.get("text", f"[resource: {resource['uri']}]"))
    return f"[{part['type']}: {part['mimeType']}]"
