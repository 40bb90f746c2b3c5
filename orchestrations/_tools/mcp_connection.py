"""One connection to an MCP server, shared by the turns of a process."""

import asyncio
import contextvars
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, cast

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.types import CallToolResult, Tool

from .._errors import describe
from .._models.failures import scrubbed
from .base import ToolFailed

_CONNECT_TIMEOUT = 120.0  # a server may install itself when it first starts
_CONNECT_PAUSES = (0.0, 0.5, 2.0)
_CHECK_TIMEOUT = 30.0
_MOST_PAGES = 100


class Disconnected(ToolFailed):
    """The connection ended before the answer came."""


def over_stdio(command: Sequence[str], env: Mapping[str, str]) -> Any:
    parameters = StdioServerParameters(command=command[0], args=list(command[1:]), env=dict(env))
    return stdio_client(parameters, errlog=sys.__stderr__ or sys.stderr)


@asynccontextmanager
async def over_http(url: str, headers: Mapping[str, str]) -> AsyncIterator[Any]:
    timeout, limits = httpx2.Timeout(None, connect=20.0), httpx2.Limits(max_connections=None)
    async with (
        httpx2.AsyncClient(headers=headers, timeout=timeout, limits=limits) as http,
        streamable_http_client(url, http_client=http, keep_open_on_network_error=True) as streams,
    ):
        yield streams


class Connection:
    """A task of its own holds the client, which must be left by the task that entered it, and outlives any turn."""

    def __init__(self, label: str, transport: Callable[[], Any], secrets: Sequence[str]) -> None:
        self._label = label
        self._secrets = secrets
        self._client: Client | None = None
        self._listed: list[Tool] = []
        self._problem = "it was closed"
        self._settled = asyncio.Event()
        self._lost = asyncio.Event()
        self._owner = asyncio.create_task(self._hold(transport), context=contextvars.Context())
        self._owner.add_done_callback(lambda _: self._settled.set())

    @property
    def ended(self) -> bool:
        return self._lost.is_set() or self._owner.done()

    async def close(self) -> None:
        self._owner.cancel()
        await asyncio.wait([self._owner])

    async def tools(self) -> list[Tool]:
        await self._connected()
        return self._listed

    async def check(self) -> None:
        """Mark the connection as ended if the server no longer answers."""
        client = await self._connected()
        with suppress(MCPError):
            try:
                async with asyncio.timeout(_CHECK_TIMEOUT):
                    await client.list_tools(cache_mode="bypass")
            except (ConnectionClosedError, SessionNotFoundError, TimeoutError):
                self._lost.set()

    async def call(self, name: str, arguments: dict[str, Any], key: str) -> CallToolResult:
        client = await self._connected()
        try:
            return await client.call_tool(name, arguments, meta=cast(Any, {"retinue/idempotency_key": key}))
        except (ConnectionClosedError, SessionNotFoundError):
            self._lost.set()
            raise Disconnected(f"The connection to the MCP server {self._label} was lost.") from None
        except MCPError as error:
            raise ToolFailed(scrubbed(error.message, self._secrets)) from None

    async def _connected(self) -> Client:
        await self._settled.wait()
        if self._client is None:
            raise ToolFailed(f"Cannot connect to the MCP server {self._label} ({self._problem}): check that it runs.")
        return self._client

    async def _hold(self, transport: Callable[[], Any]) -> None:
        for pause in _CONNECT_PAUSES:
            await asyncio.sleep(pause)
            try:
                async with asyncio.timeout(_CONNECT_TIMEOUT) as limit, Client(transport()) as client:
                    self._listed = await _list(client)
                    limit.reschedule(None)
                    self._client = client
                    self._settled.set()
                    await self._lost.wait()
            except Exception as error:
                self._problem = scrubbed(describe(error), self._secrets)
                if isinstance(error, FileNotFoundError | PermissionError):
                    return
            if self._client:
                return


async def _list(client: Client) -> list[Tool]:
    tools: list[Tool] = []
    cursor = None
    for _ in range(_MOST_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            break
    return tools
