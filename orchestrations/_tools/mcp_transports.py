"""The two ways to reach an MCP server."""

import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any
from uuid import uuid4

import httpx2
from mcp import StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client

_GATEWAY_ERRORS = (502, 503, 504)
_LARGEST_EVENT = 64 * 2**20  # bytes; the client's own limit would fail a call whose result has one screenshot in it
_PROBE = "retinue_probe"  # marks our own request, so that its answer is not probed in turn


def over_stdio(command: Sequence[str], env: Mapping[str, str]) -> Any:
    parameters = StdioServerParameters(command=command[0], args=list(command[1:]), env=dict(env))
    return stdio_client(parameters, errlog=sys.__stderr__ or sys.stderr)


@asynccontextmanager
async def over_http(url: str, headers: Mapping[str, str]) -> AsyncIterator[Any]:
    async def translate(response: httpx2.Response) -> None:
        """Turns two kinds of answer into what the MCP client understands."""
        request = response.request
        if request.method != "POST" or _PROBE in request.extensions:
            return
        if response.status_code in _GATEWAY_ERRORS:  # the server may be down, or may still be at work on the call
            raise httpx2.ReadError(f"The server's gateway answered {response.status_code}.", request=request)
        # The protocol has 404 for a session that is gone. Many servers, the reference one among them, give 400.
        if response.status_code == 400 and MCP_SESSION_ID in request.headers and await _session_is_gone(http, request):
            response.status_code = 404

    timeout, limits = httpx2.Timeout(None, connect=20.0), httpx2.Limits(max_connections=None)
    http = httpx2.AsyncClient(headers=headers, timeout=timeout, limits=limits, event_hooks={"response": [translate]})
    async with (
        http,
        streamable_http_client(
            url, http_client=http, keep_open_on_network_error=True, max_sse_event_size=_LARGEST_EVENT
        ) as streams,
    ):
        yield streams


async def _session_is_gone(http: httpx2.AsyncClient, refused: httpx2.Request) -> bool:
    """If a ping is refused too, the fault is with the session, and not with the request."""
    headers = {name: value for name, value in refused.headers.items() if name != "content-length"}
    ping = {"jsonrpc": "2.0", "id": uuid4().hex, "method": "ping"}
    answer = await http.post(refused.url, headers=headers, json=ping, timeout=20.0, extensions={_PROBE: True})
    return answer.status_code in (400, 404)
