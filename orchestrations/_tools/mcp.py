"""Tools from a Model Context Protocol server."""

import asyncio
import json
import os
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlsplit

from runtime_core import ConfigurationError

from .._models.protocol import ToolSpec, at_least
from .._models.schemas import sendable
from .._requests import Deadline
from .._secrets import masked
from .base import BaseTool, ToolFailed
from .context import ToolContext
from .names import legal_names

if TYPE_CHECKING:
    from mcp.types import CallToolResult
    from mcp.types import Tool as Listed

    from .mcp_connection import Connection


class MCPServer:
    """An agent's tools from one server. Each worker keeps one connection, and makes a new one when it is lost.

    Args:
        command: The program and its arguments, for a server on stdio. It gets `env`, not the worker's variables.
        url: For a server on streamable HTTP, which is sent `headers`.
        only: The tools to offer, by the server's names. The default is all.
        prefix: Put before each name, to tell two servers' tools apart.
        requires_approval: For all tools, for those named, or as a function of the name and the arguments.
        timeout: Seconds for one call.
        repeatable: If false, a call whose outcome is unknown is not made again unasked.
    """

    def __init__(
        self,
        *,
        command: Sequence[str | os.PathLike[str]] | None = None,
        env: Mapping[str, str] | None = None,
        url: str | None = None,
        headers: Mapping[str, str] | None = None,
        only: Collection[str] | None = None,
        prefix: str = "",
        requires_approval: bool | Collection[str] | Callable[[str, dict[str, Any]], bool | Awaitable[bool]] = False,
        deadline: Deadline | None = None,
        timeout: float | None = 300.0,
        repeatable: bool = True,
    ) -> None:
        if bool(command) == bool(url) or (env and url) or (headers and command):
            raise ConfigurationError("An MCPServer takes either command= and env=, or url= and headers=.")
        for option, value in (("command", command), ("only", only), ("requires_approval", requires_approval)):
            if isinstance(value, str):
                raise ConfigurationError(f"The {option} of an MCPServer is a list of strings, not one string.")
        if url and not url.startswith(("http://", "https://")):
            raise ConfigurationError("The url of an MCPServer must start with http:// or https://.")
        at_least(0.001, timeout=timeout)
        self._command = [str(word) for word in command or ()]
        self._env = _texts("env", env)
        self._url = url
        self._headers = {name: value.strip() for name, value in _texts("headers", headers).items()}
        in_query = [value for _, value in parse_qsl(urlsplit(url or "").query)]
        self._secrets = [url or "", *in_query, *self._env.values(), *self._headers.values()]
        # Arguments, paths and queries often hold keys, so none of them is ever shown.
        self._label = urlsplit(url).netloc.rpartition("@")[2] if url else os.path.basename(self._command[0])
        self._only = only
        self._prefix = prefix
        self._requires_approval = requires_approval
        self._options: dict[str, Any] = {"deadline": deadline, "timeout": timeout, "repeatable": repeatable}
        self._connections: dict[asyncio.AbstractEventLoop, Connection] = {}
        self._offered: tuple[object, list[BaseTool]] = None, []

    def __repr__(self) -> str:
        return f"MCPServer({self._label!r})"

    async def close(self) -> None:
        """Disconnect, and end a server on stdio. That also happens when the event loop shuts down."""
        if connection := self._connections.pop(asyncio.get_running_loop(), None):
            await connection.close()

    def _prepare(self) -> None:
        try:
            from . import mcp_connection  # noqa: F401
        except ImportError:
            raise ConfigurationError("MCP tools need the `mcp` extra: pip install 'retinue[mcp]'.") from None

    def _connection(self) -> "Connection":
        self._prepare()
        from .mcp_connection import Connection, over_http, over_stdio

        loop = asyncio.get_running_loop()
        if loop not in self._connections or self._connections[loop].ended:
            self._connections = {other: each for other, each in self._connections.items() if not each.ended}
            if self._url:
                transport = partial(over_http, self._url, self._headers)
            else:
                transport = partial(over_stdio, self._command, self._env)
            self._connections[loop] = Connection(self._label, transport, self._secrets)
        return self._connections[loop]

    async def _tools(self) -> list[BaseTool]:
        listed = await self._connection().tools()
        if self._offered[0] is not listed:
            self._offered = listed, self._offer(listed)
        return self._offered[1]

    def _offer(self, listed: Sequence["Listed"]) -> list[BaseTool]:
        known = {each.name: each for each in sorted(listed, key=lambda each: each.name)}  # an order that caches hit
        approval = self._requires_approval
        guarded = approval if isinstance(approval, Collection) else ()
        # A misspelt name must not leave the real tool without its approval.
        if missing := sorted({*(self._only or ()), *guarded} - known.keys()):
            raise ConfigurationError(f"{self!r} has no tool {', '.join(missing)}: it has {', '.join(known)}.")
        names = legal_names(self._prefix, known if self._only is None else [n for n in known if n in self._only])
        tools: list[BaseTool] = []
        for name, legal in names.items():
            schema = sendable({"properties": {}, **known[name].input_schema})
            spec = ToolSpec(name=legal, description=known[name].description or "", parameters=schema)
            asks = partial(approval, name) if callable(approval) else approval is True or name in guarded
            tools.append(_RemoteTool(self, name, spec, requires_approval=asks, retries=0, **self._options))
        return tools


class _RemoteTool(BaseTool):
    def __init__(self, server: MCPServer, remote_name: str, spec: ToolSpec, **options: Any) -> None:
        super().__init__(spec, **options)
        self._server = server
        self._remote_name = remote_name

    async def _run(self, arguments: dict[str, Any], context: ToolContext) -> str:
        from .mcp_connection import Disconnected

        async def send() -> "CallToolResult":
            return await self._server._connection().call(self._remote_name, arguments, context.idempotency_key)

        if not self.repeatable:
            # Find a dead connection first: a call that fails on one looks like a call that may have run.
            await self._server._connection().check()
        try:
            result = await send()
        except Disconnected as lost:
            if not self.repeatable:
                raise ToolFailed(f"{lost} The call may or may not have taken effect.") from None
            result = await send()
        if result.is_error:
            raise ToolFailed(masked(_text(result), self._server._secrets))
        return _text(result)


def _texts(option: str, values: Mapping[str, str] | None) -> dict[str, str]:
    for name, value in (values or {}).items():
        if value is None:  # as from os.getenv
            raise ConfigurationError(f"{name} in the {option} of an MCPServer is None: set it, or leave it out.")
    return {name: str(value) for name, value in (values or {}).items()}


def _text(result: "CallToolResult") -> str:
    parts = []
    for block in result.content:
        text = getattr(getattr(block, "resource", block), "text", None)
        parts.append(text if text is not None else f"({getattr(block, 'uri', None) or f'{block.type} left out'})")
    if not parts and result.structured_content is not None:
        return json.dumps(result.structured_content, ensure_ascii=False)
    return "\n".join(parts)
