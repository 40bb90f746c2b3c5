"""Heartbeats on behalf of a process that is alive, but whose own are held up."""

import asyncio
from typing import Any

import msgpack
from redis.asyncio.connection import AbstractConnection
from redis.exceptions import NoScriptError

from runtime_core._broker import EVIDENCE, Blocker
from runtime_core._envelope import new_id

from ._endpoint import Endpoint, ask
from ._nodes import Nodes
from ._placement import scope_in, shard_of
from ._script import Script
from ._together import together
from ._trouble import OUTAGES, OtherShardCount, error_code, other_format

_ROUND_TRIP = 4.0
_BATCH_NUMBER = 2  # it stores nothing, so any will do but 1, which would pass for a process that has just started


class StandIn:
    """Has a connection of its own to each node, from the first `renew` until `aclose`."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._nodes = Nodes(endpoint)
        self._set_count(endpoint.keys.shards)

    def _set_count(self, count: int) -> None:
        endpoints = self._nodes.endpoints(count) if count > 1 else [self._endpoint]
        self._shards = [_OnShard(endpoint) for endpoint in endpoints]

    async def renew(self, process: str, report: str) -> None:
        """Keep the process's leases, and publish why it is stuck. A process that has lost them stays without."""
        await self._send("stand_in", process, report)

    async def accuse(self, blocker: Blocker) -> bool:
        """Leave the evidence against a turn for whoever takes it over. False if Redis could not be reached."""
        if not (lease := blocker.lease):
            return True
        reached = await self._send("accuse", lease, EVIDENCE, blocker.evidence)  # only its own shard knows the lease
        return reached[shard_of(scope_in(lease.actor), len(reached))]

    async def aclose(self) -> None:
        await together(shard.aclose() for shard in self._shards)
        await self._nodes.close()

    async def _send(self, *operation: Any) -> list[bool]:
        batch = msgpack.packb([operation], use_bin_type=False, unicode_errors="replace")
        try:
            return await together(shard.send(batch) for shard in self._shards)
        except OtherShardCount as found:  # a watchdog is not told the count
            await self.aclose()
            self._set_count(found.shards)
            return [False] * found.shards


class _OnShard:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._script = Script(endpoint.keys, draining=True)
        self._arguments = 2, endpoint.keys["META"], endpoint.keys["ABSENT"], new_id(), _BATCH_NUMBER
        self._connection: AbstractConnection | None = None

    async def aclose(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.disconnect(nowait=True)

    async def send(self, batch: bytes) -> bool:
        try:
            self._connection = connection = self._connection or await self._endpoint.connect()
            async with asyncio.timeout(_ROUND_TRIP):
                try:
                    await ask(connection, "EVALSHA", self._script.sha, *self._arguments, batch)
                except NoScriptError:
                    await ask(connection, "EVAL", self._script.source, *self._arguments, batch)
        except OUTAGES as error:  # a process that is cut off must lose its turns, blocked or not
            await self.aclose()
            if error_code(error) == "FORMAT":
                refusal = other_format(self._endpoint.keys, error)
                if isinstance(refusal, OtherShardCount):
                    raise refusal from None
            return False
        return True
