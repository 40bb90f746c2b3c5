"""Following a log whose end the broker may lose."""

from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from ._broker import Broker
from ._codec import unpack
from ._writes import LARGEST_READ

BATCH = 256
_REMEMBERED = 4096  # entries: how far back a loss can be traced


async def batches(
    broker: Broker, scope: str, log: str, after: int, limit: int | None, *, wait: bool = False
) -> AsyncIterator[list[tuple[int, bytes]]]:
    """Up to `limit` entries past position `after`, in as many reads as their number and their sizes need."""
    while limit is None or limit > 0:
        wanted = BATCH if limit is None else min(BATCH, limit)
        batch = await broker.read_log(scope, log, after, wanted, wait)
        yield batch
        if len(batch) < wanted and sum(len(entry) for _, entry in batch) < LARGEST_READ:
            return
        after, limit, wait = batch[-1][0], limit and limit - len(batch), False


class LogReader:
    """Reads one log, batch by batch.

    A Redis that restarts from a snapshot, or fails over, forgets the log's last entries and gives their positions to
    new ones. So after each reconnection, the reader goes back to the last entry that is still as it read it.
    """

    def __init__(self, connect: Callable[[], Awaitable[Broker]], scope: str, log: str, after: int) -> None:
        self._connect = connect
        self._name = scope, log
        self._position = after
        self._recent: deque[tuple[int, int]] = deque(maxlen=_REMEMBERED)  # positions, with their entries' hashes
        self._connections = 0

    async def read(self, *, wait: bool) -> list[tuple[int, Any]]:
        """The next entries. With `wait`, an empty answer is held back until the log may have changed."""
        broker = await self._connect()
        while True:
            if self._connections != broker.connections:
                self._connections = broker.connections
                await self._go_back(broker)
            batch = await broker.read_log(*self._name, self._position, BATCH, wait)
            if self._connections == broker.connections:
                break
        if batch:
            self._position = batch[-1][0]
            self._recent.extend((position, hash(entry)) for position, entry in batch)
        return [(position, unpack(entry)) for position, entry in batch]

    async def _go_back(self, broker: Broker) -> None:
        """An entry that has expired looks lost too, which does no harm: it cannot be read again."""
        while self._recent:
            last = self._recent[-1][0]
            after = max(last - BATCH, 0)
            stored = {
                position: hash(entry)
                async for batch in batches(broker, *self._name, after, last - after)
                for position, entry in batch
            }
            while self._recent and self._recent[-1][0] > after:
                position, read = self._recent[-1]
                if stored.get(position) == read:
                    self._position = position
                    return
                self._recent.pop()
                self._position = position - 1
