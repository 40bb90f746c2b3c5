"""A process's standing in a namespace, from joining it to leaving it."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, Protocol

from runtime_core import BrokerUnavailable, RetinueError
from runtime_core._broker import Lease, Listener
from runtime_core._envelope import FORMAT, new_id
from runtime_core._writes import milliseconds

from ._batches import Batches
from ._budget import SlotBudget
from ._claims import Claims
from ._endpoint import Endpoint
from ._heartbeat import INTERVAL, Heartbeat
from ._packs import Packer
from ._permissions import needed_commands
from ._placement import shard_of
from ._probe import require_support
from ._replies import Replies
from ._requests import OlderHostsAlive, Requests
from ._signals import Signals
from ._stalls import StallWatch
from ._trouble import OUTAGES, Unusable, explain
from ._watchers import Watchers

logger = logging.getLogger("retinue.redis")

_FIRST_BEAT = 15.0
_LEAVE = 2.0
_RESTART = 1.0


class Peers(Protocol):
    """A process's sessions on all shards, as one of them sees the rest."""

    process: str
    endpoint: Endpoint
    budget: SlotBudget

    def carry_from(self, shard: int, targets: Sequence[int]) -> None:
        """The shard has writes for these others."""

    def neighbours(self, shard: int) -> list[int]:
        """The shards on its node, in order, itself among them."""

    def reconnect(self) -> None: ...

    def renewal_due(self) -> float:
        """The earliest on any shard."""


class Session:
    """Owns a process's two connections to a shard, and their background tasks. The broker opens one when it connects.

    Operations leave in `Batches`, and `Signals` arrive. The session passes each signal to the part that it concerns,
    and tells them all when a connection comes back. What a process needs only once is left to the first shard's.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        listener: Listener,
        *,
        lease: float,
        stall: float,
        patience: float,
        backlog: int,
        on_connect: Callable[[], None],
        peers: Peers | None = None,
    ) -> None:
        self.process = peers.process if peers else new_id()
        self._peers = peers
        self._shard = endpoint.keys.shard
        self._whole = peers.endpoint if peers else endpoint
        self._asleep = False
        self.watchers = Watchers()
        self._endpoint = endpoint
        self._listener = listener
        self._lease = lease
        self._on_connect = on_connect
        self._heartbeat = Heartbeat(self._beat)
        self._batches: Batches = Batches(
            endpoint,
            self.process,
            patience,
            closing=lambda has_others: self.claims.closing_operations(has_others),
            on_timer=self._heartbeat.beat_within,
            on_reconnect=self._on_reconnect,
            on_news=self._on_news,
        )
        self.claims = Claims(self._batches, listener, peers.budget if peers else None, self._holds)
        self.request = Requests(self._batches, endpoint, backlog, listener.is_in_turn)
        self._packer = Packer(self.request)
        self._replies: Replies = Replies(
            self._batches,
            self.request,
            replicated=endpoint.wait_replicas > 0,
            deliver=self._on_signal,
            on_unreadable=lambda: self._signals.restart(),
        )
        self._signals = Signals(endpoint, self.process, self._replies.on_message, self._catch_up)
        self._stalls: StallWatch | None = StallWatch(
            self._whole, self.process, listener, lease, stall, (peers or self).renewal_due
        )
        self._tasks: list[asyncio.Task[None]] = []
        self._epoch = b""

    @property
    def is_away(self) -> bool:
        return self._batches.away

    def renewal_due(self) -> float:
        """When Redis should next hear from this process, on the monotonic clock. Any thread may ask."""
        return self._batches.renewed_at + self._heartbeat.interval

    async def open(self) -> None:
        try:
            await self._signals.open()
            if not self._peers or self._peers.neighbours(self._shard)[0] == self._shard:
                await require_support(self._endpoint)
            await self._batches.connect()
            self._start(self._batches.run)
            self.request.is_open = True
            try:
                async with asyncio.timeout(_FIRST_BEAT):
                    denied = await self.request("denied", needed_commands(self._endpoint.keys))
                    if denied:
                        raise Unusable(f"the user may not run {b', '.join(denied).decode()}", "add them to its ACL")
                    await self._beat()
            except TimeoutError:
                raise self._batches.last_error from None
        except BaseException as error:
            await self._stop()
            if isinstance(error, OUTAGES) and not isinstance(error, RetinueError):
                raise BrokerUnavailable(explain(self._endpoint, error)) from error
            raise
        self._batches.opening = False
        self._start(self._signals.run)
        self._start(self._heartbeat.run)
        if self._endpoint.has_sentinels and not self._shard:
            self._start(self._follow_failovers)
        if self._endpoint.has_tokens and not self._shard:
            self._start(self._follow_tokens)

    def _start(self, loop: Callable[[], Awaitable[None]]) -> None:
        async def supervised() -> None:
            while True:
                try:
                    await loop()
                except Exception:  # without it, this process would look healthy and do nothing
                    logger.exception("The task %s failed, and starts again", loop.__qualname__)
                await asyncio.sleep(_RESTART)
                self.claims.reconcile()
                self._batches.nudge()

        self._tasks.append(asyncio.create_task(supervised()))

    async def _follow_failovers(self) -> None:
        while True:
            try:
                await self._whole.until_failover()
                (self._peers or self).reconnect()
            except OUTAGES:
                await asyncio.sleep(_RESTART)

    async def _follow_tokens(self) -> None:
        """A subscribed connection cannot send AUTH, so a new token means new connections, as after a failover."""
        await self._whole.follow_tokens((self._peers or self).reconnect)

    def reconnect(self) -> None:
        self._batches.reconnect()  # between two batches, and the signals follow
        self._heartbeat.beat_within(0)

    async def close(self) -> None:
        types, self.claims.types = self.claims.types, []
        try:
            with suppress(RetinueError, TimeoutError):
                async with asyncio.timeout(_LEAVE):
                    await self.request("leave", types)
                    if types:
                        await self.request("hosts_changed", types)
        finally:
            await self._stop()

    async def _stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._tasks, self.request.is_open = [], False
        await self._signals.close()
        await self._batches.close()
        self.watchers.wake()

    async def take_over(self) -> None:
        if not self._epoch:  # a heartbeat that was answered shows that the namespace has this release's format
            await self.request("take_over")
            await self._beat()

    async def host(self, types: Sequence[str]) -> None:
        added = [type for type in types if type not in self.claims.types]
        self.claims.types = list(types)
        if stalls := self._stalls:  # started once, and only in a process that holds leases
            self._stalls = None
            if not self._shard:
                self._start(stalls.run)
            self._start(self._packer.run)
        await self._beat()
        if added:
            await self.request("hosts_changed", added, patient=True)

    def _on_signal(self, signal: list[Any]) -> None:
        kind = signal[0]
        if kind == b"reply":
            self._listener.on_reply(signal[1].decode(), signal[2])
        elif kind == b"wake":
            self.claims.wake(signal[1].decode())
        elif kind == b"changed":
            self.watchers.on_change(*signal[1:])
        elif kind == b"pack":
            self._packer.offer(signal[1])
        elif kind == b"awake":
            self._on_news([], False)
        elif kind == b"reconcile":
            self.claims.reconcile()
            self._batches.nudge()
        else:
            self.claims.on_interruption(signal)

    def _holds(self, lease: Lease) -> bool:
        return not self._peers or shard_of(lease.actor.split("/", 2)[1], self._endpoint.keys.shards) == self._shard

    def _on_news(self, outboxes: list[int], asleep: bool) -> None:
        """The sleeping shards of a node together get as many heartbeats as one that is awake. See lua/sleep.lua."""
        assert self._peers
        self._peers.carry_from(self._shard, outboxes)
        if asleep != self._asleep:
            self._asleep = asleep
            self._batches.renewed_at = time.monotonic()  # a shard that wakes renews every host
            self._heartbeat.interval = INTERVAL * (len(self._peers.neighbours(self._shard)) if asleep else 1)
            self._heartbeat.beat_within(INTERVAL if asleep else 0)

    def _on_reconnect(self) -> None:
        self._on_connect()
        self.watchers.wake()  # what signals have brought may be lost with the server
        self._signals.restart()  # it may still be connected to a server that is no longer the primary
        self.claims.reconcile()
        self._heartbeat.beat_within(0)

    async def _catch_up(self) -> None:
        await self._replies.catch_up()
        self.claims.reconcile()
        self.watchers.wake()
        self._heartbeat.beat_within(0)

    async def _beat(self) -> None:
        listener, types = self._listener, self.claims.types
        load = listener.slots, listener.busy()
        host = types and (listener.name, types, milliseconds(self._lease), *load, FORMAT, listener.trouble())
        seen = self._replies.take_last_seen()
        may_sleep = self._peers is not None and self._peers.neighbours(self._shard)[0] != self._shard
        asked = time.monotonic()
        try:
            epoch, joined = await self.request("beat", host or False, seen, new_id(), may_sleep, patient=True)
        except OlderHostsAlive:  # this process may yet become a host; if not, each of its requests gets the error
            return await self._signals.check()
        self._batches.renewed_at = max(asked, self._batches.renewed_at)
        emptied = self._epoch and epoch != self._epoch
        if emptied or self._batches.rolled_back:
            self._batches.rolled_back = False
            logger.error("Redis at %s came back without its %s", self._endpoint, "data" if emptied else "last writes")
            listener.on_data_lost()
            self.watchers.wake()
        self._epoch = epoch
        if joined:
            self.claims.reconcile()
        if not self._asleep:
            self.claims.look_for_work()  # a wake-up that went to a frozen process is lost
        await self._signals.check()
