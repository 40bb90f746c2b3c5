"""Operations that fall due together share one numbered round trip, resent until it is answered."""

import asyncio
import logging
import random
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import msgpack
from redis.asyncio.connection import AbstractConnection
from redis.exceptions import NoScriptError, OutOfMemoryError, RedisError

from runtime_core import BrokerUnavailable, LimitExceeded, RetinueError, SerializationError

from ._endpoint import Endpoint
from ._keys import Keys
from ._script import Script

logger = logging.getLogger("retinue.redis")

OUTAGES = (RedisError, OSError, TimeoutError)

_MAX_OPERATIONS = 256
_MAX_BYTES = 4 * 2**20
_ROUND_TRIP = 4.0  # seconds, doubled on each resend


class Operation(NamedTuple):
    data: bytes
    settle: Callable[[Any], None]  # takes the result, or the error that replaces it
    admit: bool = False
    patient: bool = True


def pause(outage: float) -> float:
    """Short at first: a process that is away for a second is taken for dead."""
    return random.uniform(0.5, 1) * (0.1 if outage < 3 else 0.5)


class Batches:
    def __init__(
        self,
        endpoint: Endpoint,
        keys: Keys,
        process: str,
        patience: float,
        *,
        closing: Callable[[bool], list[Operation]],
        on_timer: Callable[[float], None],
        on_reconnect: Callable[[], None],
    ) -> None:
        self.in_flight = False
        self._endpoint = endpoint
        self._scripts = {admit: Script(keys, draining=not admit) for admit in (True, False)}
        self._arguments = 2, keys["META"], keys["ABSENT"], process
        self._patience = patience
        self._closing = closing
        self._on_timer = on_timer
        self._on_reconnect = on_reconnect
        # Without the bin type, which Lua's msgpack cannot read. Its strings hold any bytes.
        self._packer = msgpack.Packer(use_bin_type=False)
        self._queues: dict[bool, deque[Operation]] = {True: deque(), False: deque()}
        self._batch: list[Operation] = []
        self._connection: AbstractConnection | None = None
        self._due = asyncio.Event()
        self._number = 0

    def pack(self, *operation: Any) -> bytes:
        try:
            packed: bytes = self._packer.pack(operation)
        except (TypeError, ValueError, OverflowError) as error:
            raise SerializationError(f"A name or key cannot be stored: {error}.") from error
        return packed

    def submit(self, operation: Operation) -> None:
        self._queues[operation.admit].append(operation)
        self._due.set()

    def nudge(self) -> None:
        self._due.set()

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
                    size += len(batch[-1].data)
                if queue:
                    self._due.set()
                if not admit:
                    batch += self._closing(bool(batch))
                if batch:
                    await self._exchange(batch, admit)

    async def _exchange(self, batch: list[Operation], admit: bool) -> None:
        self._number += 1
        self._batch, self.in_flight = batch, True
        payload = self._packer.pack_array_header(len(batch)) + b"".join([operation.data for operation in batch])
        try:
            results, timer = msgpack.unpackb(await self._deliver(payload, admit), raw=True)
        except OutOfMemoryError:
            full = LimitExceeded("Redis is full, and takes no new work: let accepted work drain, or raise maxmemory.")
            results, timer = [full] * len(batch), False
        self._batch, self.in_flight = [], False
        for operation, result in zip(batch, results, strict=True):
            operation.settle(result)
        if timer is not False:
            self._on_timer(timer / 1000)

    async def _deliver(self, payload: bytes, admit: bool) -> bytes:
        loop = asyncio.get_running_loop()
        began, timeout, away = loop.time(), _ROUND_TRIP + len(payload) / 2**20, False
        while True:
            try:
                async with asyncio.timeout(timeout):
                    if self._connection is None:
                        await self.connect()
                    # A resend may repeat work that was admitted, so a full Redis must not refuse it.
                    reply = await self._evaluate(self._scripts[admit and not away], payload)
            except OUTAGES as error:
                if isinstance(error, OutOfMemoryError) and admit and not away:
                    raise
                await self._disconnect()
                outage = loop.time() - began
                cause = str(error) or "no answer in time"
                if not away:
                    logger.warning("Redis at %s is away (%s); reconnecting", self._endpoint, cause)
                if outage > self._patience:
                    problem = f"Redis at {self._endpoint} has been away for {outage:.0f} s ({cause}). Try again later."
                    self._fail(BrokerUnavailable(problem), patient_too=False)
                away = True
                timeout = min(timeout * 2, 120) if isinstance(error, TimeoutError) else timeout
                await asyncio.sleep(pause(outage))
            else:
                if away:
                    logger.warning("Redis at %s is back", self._endpoint)
                    self._on_reconnect()
                return reply

    async def _evaluate(self, script: Script, payload: bytes) -> bytes:
        try:
            return await self._command("EVALSHA", script.sha, *self._arguments, self._number, payload)
        except NoScriptError:
            return await self._command("EVAL", script.source, *self._arguments, self._number, payload)

    async def _command(self, *words: Any) -> bytes:
        assert self._connection is not None
        await self._connection.send_packed_command(b"".join(self._connection.pack_command(*words)), check_health=False)
        reply: bytes = await self._connection.read_response()
        return reply

    def _fail(self, error: RetinueError, *, patient_too: bool) -> None:
        for operation in self._batch:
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
