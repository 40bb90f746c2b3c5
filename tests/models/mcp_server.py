"""An MCP server for tests: on stdio, or on HTTP if it is given a port."""

import os
import signal
import sys
from pathlib import Path

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("test", log_level="ERROR")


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


if __name__ == "__main__":
    if sys.argv[1:]:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
    else:
        server.run()
