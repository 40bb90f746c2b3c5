"""Operations that fall due together share one numbered round trip, resent until it is answered."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import msgpack
from redis.asyncio.connection import AbstractConnection
from redis.exceptions import NoScriptError, OutOfMemoryError, ResponseError

from runtime_core import BrokerUnavailable, LimitExceeded, RetinueError, SerializationError

from ._endpoint import Endpoint, ask
from ._script import Script
from ._trouble import OUTAGES, Outage, error_code, explain, other_format, remedy, with_code

logger = logging.getLogger("retinue.redis")

_MAX_OPERATIONS = 256
_MAX_BYTES = 2 * 2**20
_KEPT_BUFFER = 2**18
_ROUND_TRIP = 4.0  # seconds, doubled on each resend
_WAIT_MS = 500  # a resend renews the leases, so it must come well within one


class Operation(NamedTuple):
    data: bytes
    settle: Callable[[Any], None]  # takes the result, or the error that replaces it
    admit: bool = False
    patient: bool = True
    weight: int = 0  # bytes that it counts as besides its own, for a large answer or for many writes


class Batches:
    """Owns the connection on which a process runs the script, and the operations that wait for it."""

    def __init__(
        self,
        endpoint: Endpoint,
        process: str,
        patience: float,
        *,
        closing: Callable[[bool], list[Operation]],
        on_timer: Callable[[float], None],
        on_reconnect: Callable[[], None],
        on_news: Callable[[list[int], bool], None],
    ) -> None:
        self.in_flight = False
        self.sent_at = 0.0  # of the latest batch
        self.renewed_at = 0.0  # Redis is known to have renewed the process's leases at this time, or later
        self.away = False  # the batch in flight has failed at least once
        self.opening = True  # errors are raised to whoever opens, so they are not logged
        self.last_error: Exception = TimeoutError()
        self.rolled_back = False  # Redis has forgotten a batch that it had answered
        keys = endpoint.keys
        self._endpoint = endpoint
        self._scripts = {
            admit: Script(keys, draining=not admit, replicated=endpoint.wait_replicas > 0) for admit in (True, False)
        }
        self._arguments = 2, keys["META"], keys["ABSENT"], process
        self._patience = patience
        self._closing = closing
        self._on_timer = on_timer
        self._on_reconnect = on_reconnect
        self._on_news = on_news  # with several shards: the outboxes to see to, and whether this one is asleep
        # Without the bin type, which Lua's msgpack cannot read. Its strings hold any bytes.
        self._packer = msgpack.Packer(use_bin_type=False)
        self._renewal = Operation(self.pack("stand_in", process, ""), lambda _: None)
        self._queues: dict[bool, deque[Operation]] = {True: deque(), False: deque()}
        self._batch: list[Operation] = []
        self._connection: AbstractConnection | None = None
        self._due = asyncio.Event()
        self._number = 0
        self._stored = 0
        self._moved = False

    def pack(self, *operation: Any) -> bytes:
        try:
            packed: bytes = self._packer.pack(operation)
        except (TypeError, ValueError, OverflowError) as error:
            raise SerializationError(f"A name or key cannot be stored: {error}.") from error
        if len(packed) > _KEPT_BUFFER:  # a packer never gives its buffer back
            self._packer = msgpack.Packer(use_bin_type=False)
        return packed

    def submit(self, operation: Operation) -> None:
        self._queues[operation.admit].append(operation)
        self._due.set()

    def nudge(self) -> None:
        self._due.set()

    def reconnect(self) -> None:
        """Look for the server again before the next batch."""
        self._moved = True

    async def connect(self) -> None:
        self._connection = await self._endpoint.connect()

    async def close(self) -> None:
        await self._disconnect()
        self._fail(BrokerUnavailable("The runtime has stopped."), patient_too=True)
        self._batch = []

    async def run(self) -> None:
        while True:
            await self._due.wait()
            self._due.clear()
            for admit, queue in self._queues.items():
                batch: list[Operation] = []
                size = 0
                while queue and len(batch) < _MAX_OPERATIONS and size < _MAX_BYTES:
                    batch.append(queue.popleft())
                    size += len(batch[-1].data) + batch[-1].weight
                if queue:
                    self._due.set()
                    batch.append(self._renewal)  # the heartbeat may be more than a lease's time down the queue
                if not admit:
                    batch += self._closing(bool(batch))
                if batch:
                    await self._exchange(batch, admit)

    async def _exchange(self, batch: list[Operation], admit: bool) -> None:
        self._number += 1
        self._batch, self.in_flight, self.sent_at = batch, True, time.monotonic()
        payload = self._packer.pack_array_header(len(batch)) + b"".join([operation.data for operation in batch])
        try:
            results, timer, self._stored = await self._deliver(payload, admit)
            if any(each is self._renewal for each in batch):
                self.renewed_at = self.sent_at
        except Exception as error:
            results, timer = [self._refusal(error)] * len(batch), False
        self._batch, self.in_flight, self.away = [], False, False
        for operation, result in zip(batch, results, strict=True):
            try:
                operation.settle(result)
            except Exception:
                logger.exception("A result from Redis could not be handled")
                self._on_reconnect()  # which hands back any claim that got no turn
        if timer is not False:
            self._on_timer(timer / 1000)

    def _refusal(self, error: Exception) -> RetinueError:
        if isinstance(error, OutOfMemoryError):
            return LimitExceeded("Redis is full, and takes no new work: let accepted work drain, or raise maxmemory.")
        if isinstance(error, ResponseError):
            return other_format(self._endpoint.keys, error)
        logger.error("A batch for Redis failed", exc_info=error)
        self.reconnect()
        return BrokerUnavailable(f"The answer of Redis at {self._endpoint} cannot be read ({error!r}). Try again.")

    async def _deliver(self, payload: bytes, admit: bool) -> tuple[list[Any], Any, int]:
        began, timeout = time.monotonic(), _ROUND_TRIP + len(payload) / 2**20
        outage, sent, reconnected = None, False, False
        while True:
            try:
                if self._connection is None or self._moved:
                    self._moved, reconnected = False, True
                    await self._disconnect()
                    await self.connect()
                # A resend may repeat work that was admitted, so a full Redis must not refuse it.
                script, sent = self._scripts[admit and not sent], True
                async with asyncio.timeout(timeout):
                    reply = await self._evaluate(script, payload)
                break
            except OUTAGES as error:
                code = error_code(error)
                if code == "FORMAT" or (code == "OOM" and admit):
                    raise
                await self._disconnect()
                outage = outage or Outage(self._endpoint, "Trying again.", began, quiet=self.opening)
                outage.note(error)
                self.last_error, self.away = error, True
                if remedy(error) or outage.length > self._patience:
                    self._fail(BrokerUnavailable(explain(self._endpoint, error)), patient_too=False)
                timeout = min(timeout * 2, 120) if isinstance(error, TimeoutError) else timeout
                await asyncio.sleep(outage.pause())
        results, timer, stored, stored_before, *news = msgpack.unpackb(reply, raw=True)
        if news:
            self._on_news(*news)
        if reconnected:
            if outage and not self.opening:
                logger.warning("Redis at %s is back", self._endpoint)
            self.rolled_back |= stored_before < self._stored
            self._on_reconnect()
        return results, timer, stored

    async def _evaluate(self, script: Script, payload: bytes) -> bytes:
        connection, replicas = self._connection, self._endpoint.wait_replicas
        assert connection is not None
        try:
            reply: bytes = await ask(connection, "EVALSHA", script.sha, *self._arguments, self._number, payload)
        except NoScriptError:
            reply = await ask(connection, "EVAL", script.source, *self._arguments, self._number, payload, "uncached")
        # WAIT covers only this connection's writes, so with replicas every batch writes, a resent one too.
        if replicas and (count := await ask(connection, "WAIT", replicas, _WAIT_MS)) < replicas:
            raise with_code("NOREPLICAS", ResponseError(f"{count} of {replicas} replicas confirmed a write"))
        return reply

    def _fail(self, error: RetinueError, *, patient_too: bool) -> None:
        for operation in self._batch:  # they stay in it, as it may have arrived
            if patient_too or not operation.patient:
                operation.settle(error)
        for queue in self._queues.values():
            for _ in range(len(queue)):
                operation = queue.popleft()
                if patient_too or not operation.patient:
                    operation.settle(error)
                else:
                    queue.append(operation)

    async def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.disconnect(nowait=True)
