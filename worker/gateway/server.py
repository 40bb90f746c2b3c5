"""The gateway's socket, and its life from the first request to a signal."""

import asyncio
import errno
import logging
import re
import signal
import socket
from contextlib import nullcontext
from ipaddress import ip_address
from typing import Any

import uvicorn
from fastapi import FastAPI

from runtime_core import ConfigurationError

from ..children import report_ready

logger = logging.getLogger("retinue.gateway")

_GRACE = 5
# In one pass of its loop, uvloop accepts one connection from each socket. With many live streams a pass takes so long
# that a single socket would keep a wave of new clients, and the probes behind them, waiting for half a minute.
_ACCEPTORS = 16
_IDLE_CONNECTION = 75  # longer than load balancers keep theirs, or they would reuse one that is closing


def listen(host: str, port: int, token: str | None) -> socket.socket:
    if token is not None and not re.fullmatch(r"[!-~]+", token):
        raise ConfigurationError("RETINUE_API_TOKEN is sent in a header, so it must be ASCII text without spaces.")
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise ConfigurationError(f"--host {host!r} is no address or known name: try 127.0.0.1.") from None
    family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
    if token is None and not ip_address(address[0]).is_loopback:
        raise ConfigurationError(f"Other machines could reach {host}: set RETINUE_API_TOKEN, or leave out --host.")
    try:
        listener = socket.create_server(address, family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise ConfigurationError(f"Port {port} on {host} is in use: choose another with --port.") from None
        raise ConfigurationError(f"Cannot listen on {host}:{port}: {error.strerror}.") from None
    # Connections inherit it. asyncio's own loop leaves it off for such a socket, and each body would wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class Server(uvicorn.Server):
    def __init__(self, app: FastAPI, listener: socket.socket) -> None:
        super().__init__(
            uvicorn.Config(
                app,
                log_config=None,
                access_log=False,
                server_header=False,
                lifespan="off",
                ws="none",
                timeout_keep_alive=_IDLE_CONNECTION,
                timeout_graceful_shutdown=_GRACE + 1,  # for the requests of dropped connections to end by themselves
            )
        )
        host, port = listener.getsockname()[:2]
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        self._listener = listener
        self._closing: asyncio.Event = app.state.gateway.closing

    async def until_signal(self) -> None:
        """Serve as a process's own server, which takes the listener over."""
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self.stop)
        with self._listener:  # left open, it would queue new clients during the shutdown, who could go elsewhere
            copies = [self._listener.dup() for _ in range(_ACCEPTORS)]
        await self.serve(copies)

    async def until_stopped(self) -> None:
        # uvicorn closes the socket that it is given, and the caller closes its own.
        await self.serve([self._listener.dup()])

    def stop(self) -> None:
        """End the streams, whose clients resume elsewhere, and let other requests finish."""
        self.force_exit, self.should_exit = self.should_exit, True
        self._closing.set()

    def capture_signals(self) -> Any:
        # uvicorn would raise the signal again once it has stopped, before the runtime has closed.
        return nullcontext()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        logger.info("The gateway at %s is ready", self.url)
        report_ready(self.url)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        dropping = asyncio.get_running_loop().call_later(_GRACE, self._drop_stalled_readers)
        try:
            await super().shutdown(sockets)
        finally:
            dropping.cancel()

    def _drop_stalled_readers(self) -> None:
        """Their requests are stuck in a write. uvicorn would cancel those, and log a traceback for each."""
        for connection in list(self.server_state.connections):
            if connection.transport.get_write_buffer_size():
                connection.transport.abort()
