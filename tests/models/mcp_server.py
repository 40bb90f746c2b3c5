"""An MCP server for tests: on stdio, or on HTTP if it is given a port."""

import asyncio
import os
import signal
import sys
from pathlib import Path

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, TextContent, ToolAnnotations

server = MCPServer("test", instructions="Ask for the pid first.", log_level="ERROR")


@server.tool()
def pid() -> int:
    """The server's process."""
    return os.getpid()


@server.tool()
def header(name: str, ctx: Context) -> str:
    return ctx.request_context.request.headers[name]


@server.tool(name="files.read")
def read(name: str, lines: tuple[int, int] = (1, 9)) -> str:
    raise ToolError(f"No {name} for {os.environ['OWNER']}.")


@server.tool()
def crash(tally: str) -> str:
    with Path(tally).open("a") as file:
        file.write("x")
    os.kill(os.getpid(), signal.SIGKILL)


HINTS = {
    "not_idempotent": {"idempotent_hint": False},
    "idempotent": {"idempotent_hint": True, "destructive_hint": True},
    "reads": {"read_only_hint": True, "idempotent_hint": False},
    "writes": {"read_only_hint": False},
    "destroys": {"destructive_hint": True},
    "titled": {"title": "Crash"},
}
for name, hints in HINTS.items():
    server.add_tool(crash, name=f"hinted_{name}", annotations=ToolAnnotations(**hints))


@server.tool(annotations=ToolAnnotations(idempotent_hint=False))
async def hang(tally: str) -> str:
    with Path(tally).open("a") as file:
        file.write("x")
    await asyncio.Event().wait()


@server.tool()
def reply(texts: list[str], structured: dict) -> CallToolResult:
    return CallToolResult(content=[TextContent(text=text) for text in texts], structured_content=structured)


@server.tool()
async def swap(old: str, new: str, ctx: Context) -> str:
    server.remove_tool(old)
    server.add_tool(pid, name=new)
    await ctx.notify_tools_changed()
    return "Swapped."


if __name__ == "__main__":
    if sys.argv[1:]:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
    else:
        server.run()
