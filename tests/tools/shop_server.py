"""A real MCP server for the tests. As a script it speaks over stdio."""

import asyncio
import os
import time

from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, TextContent
from pydantic import BaseModel

server = MCPServer("shop", log_level="ERROR")
shelves = {"north": {"tea": 3}, "south": {"tea": 8}}


class Delivery(BaseModel):
    item: str
    count: int


@server.tool()
def stock(item: str, branch: str = "north") -> int:
    """Count an item."""
    if item not in shelves[branch]:
        raise ToolError(f"We have no {item}.")
    return shelves[branch][item]


@server.tool(name="shelf.fill")
def fill(delivery: Delivery) -> str:
    """Put a delivery on the shelf."""
    time.sleep(0.1)
    shelves["north"][delivery.item] = delivery.count
    return "Filled."


@server.tool()
def order() -> CallToolResult:
    return CallToolResult(content=[TextContent(text="Ordered.")], structured_content={"number": 7})


@server.tool()
def branches() -> list[str]:
    return list(shelves)


@server.tool()
def photo() -> Image:
    return Image(data=b"\x89PNG" * 100, format="png")


@server.tool()
def variable(name: str) -> str:
    return os.environ.get(name, "unset")


@server.tool()
async def wait() -> None:
    await asyncio.sleep(30)


@server.tool()
def crash() -> str:
    os._exit(1)


if __name__ == "__main__":
    server.run()
