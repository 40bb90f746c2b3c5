"""The connection on which Redis tells a process what concerns it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import msgpack
from redis.asyncio.connection import AbstractConnection

from ._batches import OUTAGES, pause
from ._endpoint import Endpoint
from ._keys import Keys

_PING_AFTER = 2.0
_DEAD_AFTER = 6.0


class Signals:
    """Signals only save time. Whatever a closed connection loses, `catch_up` reads from the store."""

    def __init__(
        self,
        endpoint: Endpoint,
        keys: Keys,
        process: str,
        receive: Callable[[bytes, list[list[Any]]], None],
        catch_up: Callable[[], Awaitable[None]],
    ) -> None:
        self._endpoint = endpoint
        self._channels = keys["SIGNALS"] + process, keys["EVERYONE"]
        self._receive = receive
        self._catch_up = catch_up
        self._connection: AbstractConnection | None = None
        self._deadline: asyncio.Timeout | None = None
        self._heard = 0.0
        self._pinged = 0.0

    async def connect(self) -> None:
        async with asyncio.timeout(_DEAD_AFTER):
            self._connection = connection = await self._endpoint.connect()
            await connection.send_command("SSUBSCRIBE", *self._channels)
            for _ in self._channels:
                await connection.read_response()
        self._heard = asyncio.get_running_loop().time()

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.disconnect(nowait=True)

    def restart(self) -> None:
        if self._deadline and not self._deadline.expired():
            self._deadline.reschedule(0)

    async def check(self) -> None:
        """Notice a connection that is open here and gone there."""
        now = asyncio.get_running_loop().time()
        if not (self._deadline and self._connection and self._connection.is_connected):
            return
        if self._pinged > self._heard:
            if now - self._pinged > _DEAD_AFTER:
                self.restart()
        elif now - self._heard > _PING_AFTER:
            self._pinged = now
            with suppress(*OUTAGES):
                await self._connection.send_command("PING", check_health=False)

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            try:
                if self._connection is None:
                    await self.connect()
                    await self._catch_up()
                await self._listen()
            except OUTAGES:
                pass
            await self.close()
            await asyncio.sleep(pause(loop.time() - self._heard - _PING_AFTER))

    async def _listen(self) -> None:
        loop, connection = asyncio.get_running_loop(), self._connection
        assert connection is not None
        try:
            async with asyncio.timeout(None) as self._deadline:
                while True:
                    kind, *rest = await connection.read_response()
                    self._heard = loop.time()
                    if kind == b"smessage":
                        self._receive(*msgpack.unpackb(rest[1], raw=True))
                    elif kind == b"sunsubscribe":  # the slot has moved to another node
                        return
        finally:
            self._deadline = None
