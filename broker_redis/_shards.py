"""A process's sessions on all shards of a namespace. docs/shards.md says what holds across them."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, NamedTuple

from runtime_core import BrokerUnavailable
from runtime_core._broker import Lease
from runtime_core._envelope import new_id
from runtime_core._writes import Cancel, Guard, Write

from ._budget import SlotBudget
from ._courier import Courier
from ._endpoint import Endpoint
from ._nodes import Nodes
from ._placement import Forward, routed, scope_in, shard_of
from ._session import Peers, Session
from ._together import together

_BRIEFLY = 1.0  # seconds for which work on one shard waits for another


class ShardInfo(NamedTuple):
    """`in_transit` counts the writes that are on their way from this shard, and `oldest` is their age in seconds."""

    number: int
    slot: int
    node: str
    ready: int
    in_transit: int
    oldest: float


class Shards:
    """Owns the sessions, and what they share: the process's id, its connections, its slots and its courier."""

    def __init__(
        self, endpoint: Endpoint, count: int, session: Callable[[Endpoint, Peers], Session], patience: float
    ) -> None:
        self.count = count
        self.process = new_id()
        self.endpoint = endpoint.in_shards(count)
        self.budget = SlotBudget()
        self._patience = patience
        self._nodes = Nodes(self.endpoint)
        self.sessions = [session(each, self) for each in self._nodes.endpoints(count)]
        self._courier = Courier(self.sessions)
        self._is_open = False

    async def open(self) -> None:
        try:
            await self.sessions[0].open()  # alone, as it settles the count of a new namespace
            await together(session.open() for session in self.sessions[1:])
        except BaseException:
            await self.close()
            raise
        self._is_open = True

    async def close(self) -> None:
        self._is_open = False
        try:
            await self._courier.close(_BRIEFLY)
        finally:
            try:
                await together(session.close() for session in self.sessions)
            finally:
                await self._nodes.close()

    def carry_from(self, shard: int, targets: Sequence[int]) -> None:
        for target in targets if self._is_open else ():
            self._courier.carry(shard, target)

    def neighbours(self, shard: int) -> list[int]:
        nodes = self._nodes.of_shard
        return sorted(other for other in {shard, *nodes} if nodes.get(other) == nodes.get(shard))

    def reconnect(self) -> None:
        self._nodes.retire()
        for session in self.sessions:
            session.reconnect()

    def renewal_due(self) -> float:
        return min(session.renewal_due() for session in self.sessions)

    def one_awake(self) -> Session:
        """A shard that has every host's latest heartbeat, on a node that is not known to be away."""
        firsts = {node: self.sessions[shard] for shard, node in sorted(self._nodes.of_shard.items(), reverse=True)}
        return random.choice([each for each in firsts.values() if not each.is_away] or self.sessions)

    def write_on(self, shard: int, guard: Guard, writes: Sequence[Any], limit: int = 0) -> Awaitable[bool]:
        """The writes are taken as they are. With a `limit` of the backlog, they are new work."""
        request = self.sessions[shard].request
        return request("write", guard, writes, limit or False, admit=bool(limit), writes=_weight(writes))

    def routed(self, lease: Lease, writes: Sequence[Write]) -> list[Any]:
        return routed(writes, shard_of(scope_in(lease.actor), self.count), self.count)

    def under_lease(self, name: str, lease: Lease, record: Any, writes: Sequence[Write]) -> Awaitable[Any]:
        """A commit, or a turn's progress. The turn goes on whether or not another shard can be reached."""
        home, placed = shard_of(scope_in(lease.actor), self.count), self.routed(lease, writes)
        written = self.sessions[home].request(name, lease, record, placed, patient=True, writes=len(writes))
        if not any(isinstance(write, Forward | Cancel) for write in placed):
            return written

        async def then_wait() -> Any:
            result = await written
            await self.wait_briefly(home, placed)
            return result

        return asyncio.ensure_future(then_wait())

    async def wait_briefly(self, home: int, placed: Sequence[Any]) -> None:
        """Until what these writes have sent to other shards has landed, unless that takes long."""
        cancels = any(isinstance(write, Cancel) for write in placed)
        targets = range(self.count) if cancels else _targets(placed)
        if carried := self._courier.under_way(home, (each for each in targets if not self.sessions[each].is_away)):
            await asyncio.wait(carried, timeout=_BRIEFLY)

    async def wait_for(self, home: int, placed: Sequence[Any]) -> None:
        """As long as for a Redis that is away, so that the sender's next write cannot overtake these."""
        await self._landed(self._courier.under_way(home, _targets(placed)))
        await self.wait_briefly(home, placed)

    async def flush(self, source: int, target: int) -> None:
        await self._landed([self._courier.carry(source, target)])

    async def _landed(self, carried: Sequence[asyncio.Future[bool]]) -> None:
        if carried:
            await asyncio.wait(carried, timeout=self._patience)
        if not all(each.done() and each.result() for each in carried):
            raise BrokerUnavailable(
                f"A shard of Redis at {self.endpoint} is away, and writes for it wait on another: "
                "they land when it is back."
            )

    async def describe(self) -> list[ShardInfo]:
        async def one(number: int) -> ShardInfo:
            request = self.sessions[number].request
            backlog, (count, age) = await together([request("backlog"), request("in_transit")])
            node, slot = self._nodes.of_shard[number], self.endpoint.keys.of_shard(number, self.count).slot
            name = f"{node[0]}:{node[1]}" if node else str(self.endpoint)
            return ShardInfo(number, slot, name, sum(row[1] for row in backlog), count, age / 1000)

        return await together(map(one, range(self.count)))


def _targets(placed: Iterable[Any]) -> list[int]:
    return [write.shard for write in placed if isinstance(write, Forward)]


def _weight(placed: Iterable[Any]) -> int:
    return sum(len(write.writes) if isinstance(write, Forward) else 1 for write in placed)
