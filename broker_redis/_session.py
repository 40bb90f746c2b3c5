"""A process's standing in a namespace: its heartbeat, its claims and its signals."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

import msgpack

from runtime_core import BrokerUnavailable, RetinueError
from runtime_core._broker import Claim, Lease, Listener
from runtime_core._envelope import new_id
from runtime_core._errors import LeaseLost, WorkCancelled
from runtime_core._refusals import backlog_full, scope_deleted
from runtime_core._writes import milliseconds

from ._batches import Batches, Operation
from ._endpoint import Endpoint
from ._permissions import needed_commands
from ._signals import Signals
from ._trouble import OUTAGES, Unusable, explain
from ._watchers import Watchers

logger = logging.getLogger("retinue.redis")

HEARTBEAT = 0.25
_FIRST_BEAT = 15.0
_LEAVE = 2.0
_RESTART = 1.0


class Session:
    def __init__(self, endpoint: Endpoint, listener: Listener, *, lease: float, patience: float, backlog: int) -> None:
        self.process = new_id()
        self.watchers = Watchers()
        self._endpoint = endpoint
        self._listener = listener
        self._lease = lease
        self._backlog = backlog
        self._batches = Batches(
            endpoint,
            self.process,
            patience,
            closing=self._closing,
            on_timer=self._beat_within,
            on_reconnect=self._on_reconnect,
        )
        self._signals = Signals(endpoint, self.process, self._on_message, self._catch_up)
        self._tasks: list[asyncio.Task[None]] = []
        self._types: list[str] = []
        self._hot: set[str] = set()
        self._woken = False
        self._unreconciled = False
        self._overtaking: list[list[Any]] = []
        self._seen_reply = b""
        self._fetching = 0
        self._epoch = b""
        self._complaint = ""
        self._next_beat: asyncio.Timeout | None = None
        self._beat_by = 0.0

    async def open(self) -> None:
        try:
            await self._signals.open()
            await self._batches.connect()
            self._start(self._batches.run)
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
        self._start(self._keep_beating)
        if self._endpoint.has_sentinels:
            self._start(self._follow_failovers)

    def _start(self, loop: Callable[[], Awaitable[None]]) -> None:
        async def supervised() -> None:
            while True:
                try:
                    await loop()
                except Exception:  # without it, this process would look healthy and do nothing
                    logger.exception("The task %s failed, and starts again", loop.__qualname__)
                await asyncio.sleep(_RESTART)
                self._unreconciled = True
                self._batches.nudge()

        self._tasks.append(asyncio.create_task(supervised()))

    async def _follow_failovers(self) -> None:
        while True:
            try:
                await self._endpoint.until_failover()
                self._batches.reconnect()
            except OUTAGES:
                await asyncio.sleep(_RESTART)

    async def close(self) -> None:
        types, self._types = self._types, []
        try:
            with suppress(RetinueError, TimeoutError):
                async with asyncio.timeout(_LEAVE):
                    await self.request("leave", types)
        finally:
            await self._stop()

    async def _stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._tasks = []
        await self._signals.close()
        await self._batches.close()
        self.watchers.wake()

    async def host(self, types: Sequence[str]) -> None:
        self._types = list(types)
        await self._beat()

    def poll(self) -> None:
        if self._hot:
            self._batches.nudge()

    def request(self, *operation: Any, admit: bool = False, patient: bool = False) -> asyncio.Future[Any]:
        """Queue an operation. Unless it is `patient`, it fails when an outage lasts too long."""
        if not self._tasks:
            raise BrokerUnavailable("The runtime has stopped.")
        answer = asyncio.get_running_loop().create_future()

        def settle(result: Any) -> None:
            if answer.done():
                return
            if type(result) is dict:
                answer.set_exception(self._refusal(result[b"refused"], result[b"detail"].decode(errors="replace")))
            elif isinstance(result, RetinueError):
                answer.set_exception(result)
            else:
                answer.set_result(result)

        self._batches.submit(Operation(self._batches.pack(*operation), settle, admit, patient))
        return answer

    def _refusal(self, code: bytes, detail: str) -> RetinueError:
        match code:
            case b"lost":
                return LeaseLost(f"The lease on {detail} has ended.")
            case b"cancelled":
                return WorkCancelled()
            case b"backlog":
                return backlog_full(detail, self._backlog)
            case b"deleted":
                return scope_deleted(detail)
        return BrokerUnavailable(f"Redis at {self._endpoint} refused an operation: {detail}.")

    def _closing(self, has_others: bool) -> list[Operation]:
        """The operations that end a batch. They are built as it leaves, from what is true then."""
        operations = []
        if self._unreconciled:
            self._unreconciled = False
            data = self._batches.pack("reconcile", self._types, self._listener.leases())
            operations.append(Operation(data, self._on_reconciled))
        slots = self._listener.free_slots()
        # With no free slot, a claim passes a wake-up on to another process.
        if self._types and (self._woken or (slots and (self._hot or has_others))):
            self._types.append(self._types.pop(0))  # each type has its turn to go first
            hot = [name for name in self._types if name in self._hot]
            others = [name for name in self._types if name not in self._hot]
            self._hot, self._woken = set(), False
            operations.append(Operation(self._batches.pack("claim", slots, hot, others, new_id()), self._on_claims))
        return operations

    def _on_reconciled(self, missed: Any) -> None:
        if type(missed) is list:
            self._receive(b"", missed)

    def _on_claims(self, result: Any) -> None:
        overtaking, self._overtaking = self._overtaking, []
        if type(result) is not list:
            if type(result) is dict:
                self._complain(f"Redis refused a claim: {result[b'detail'].decode(errors='replace')}")
            return
        for actor, token, mail_id, marks, envelope, state, tries, journal, cancelled in result[0]:
            lease = Lease(actor.decode(), token.decode(), mail_id.decode(), [mark.decode() for mark in marks])
            failures, crashes = map(int, tries.split()) if tries else (0, 0)
            entries = fields(journal) if journal else {}
            self._listener.on_claim(Claim(lease, envelope, state or None, entries, failures, crashes, bool(cancelled)))
        self._receive(b"", overtaking)
        self._hot.update(name.decode() for name in result[1])
        if self._listener.free_slots():
            self.poll()

    def _complain(self, problem: str) -> None:
        if problem != self._complaint:  # it comes again with every heartbeat
            self._complaint = problem
            logger.error("%s", problem)

    def _on_message(self, reply_id: bytes, signals: list[list[Any]] | int) -> None:
        """In place of large replies comes their size. With replicas, a reply counts once a batch has read it."""
        if isinstance(signals, int):
            self._fetch(reply_id, signals)
        elif reply_id and self._endpoint.wait_replicas:
            self._fetch(reply_id, 0)
        else:
            self._receive(reply_id, signals)

    def _fetch(self, reply_id: bytes, size: int) -> None:
        def settle(entries: Any) -> None:
            if type(entries) is not list:
                return self._signals.restart()  # the stream stays untrimmed until `_catch_up` has read it
            self._fetching -= 1
            self._receive_stored(entries)

        self._fetching += 1
        data = self._batches.pack("replies", reply_id, reply_id)
        self._batches.submit(Operation(data, settle, answer_size=size))

    def _receive_stored(self, entries: list[list[Any]]) -> None:
        for id, (_, packed) in entries:
            self._receive(id, msgpack.unpackb(packed, raw=True))

    def _receive(self, reply_id: bytes, signals: list[list[Any]]) -> None:
        self._seen_reply = reply_id or self._seen_reply
        for signal in signals:
            kind = signal[0]
            if kind == b"reply":
                self._listener.on_reply(signal[1].decode(), signal[2])
            elif kind == b"wake":
                self._hot.add(signal[1].decode())
                self._woken = True
                self._batches.nudge()
            elif kind == b"changed":
                self.watchers.wake(signal[1])
            else:
                if self._batches.in_flight and self._types:  # it may concern a claim that is still on its way here
                    self._overtaking.append(signal)
                (self._listener.on_cancel if kind == b"cancel" else self._listener.on_lost)(signal[1].decode())

    def _on_reconnect(self) -> None:
        self._signals.restart()  # it may still be connected to a server that is no longer the primary
        self._unreconciled = True
        self._beat_within(0)

    async def _catch_up(self) -> None:
        after = b"-"
        while entries := await self.request("replies", after, "+", patient=True):
            self._receive_stored(entries)
            after = b"(" + entries[-1][0]
        self._fetching = 0
        self._unreconciled = True
        self.watchers.wake()
        self._beat_within(0)

    async def _beat(self) -> None:
        listener, seen = self._listener, b""
        if not self._fetching:  # else an earlier reply is still to be read
            seen, self._seen_reply = self._seen_reply, b""
        host = self._types and (listener.name, self._types, milliseconds(self._lease), listener.slots, listener.busy())
        epoch, joined = await self.request("beat", host or False, seen, new_id(), patient=True)
        emptied = self._epoch and epoch != self._epoch
        if emptied or self._batches.rolled_back:
            self._batches.rolled_back = False
            logger.error("Redis at %s came back without its %s", self._endpoint, "data" if emptied else "last writes")
            listener.on_data_lost()
            self.watchers.wake()
        self._epoch = epoch
        self._unreconciled |= joined
        # A wake-up that went to a frozen process is lost, so every heartbeat looks for work too.
        self._hot.update(self._types)
        self._batches.nudge()

    def _beat_within(self, delay: float) -> None:
        due = asyncio.get_running_loop().time() + delay
        if due < self._beat_by:
            self._beat_by = due
            if self._next_beat and not self._next_beat.expired():
                self._next_beat.reschedule(due)

    async def _keep_beating(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            self._beat_by = loop.time() + HEARTBEAT
            try:
                await self._beat()
            except RetinueError as error:
                self._complain(str(error))
            await self._signals.check()
            with suppress(TimeoutError):
                async with asyncio.timeout_at(self._beat_by) as self._next_beat:
                    await loop.create_future()
            self._next_beat = None


def fields(flat: list[bytes]) -> dict[str, bytes]:
    return {name.decode(): value for name, value in zip(flat[::2], flat[1::2], strict=True)}
