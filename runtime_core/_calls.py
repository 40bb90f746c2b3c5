"""Calls: messages whose sender waits for the reply."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from ._addresses import AgentId
from ._broker import PENDING, Broker
from ._cancellation import CancellationToken
from ._doing import Doing
from ._encoder import Encoder, OutgoingMessage
from ._envelope import FORMAT, Envelope, decode_envelope, new_id
from ._errors import (
    BrokerUnavailable,
    CallCycle,
    CallTimeout,
    CantHandleException,
    CodeMissing,
    ConfigurationError,
    HandlerFailed,
    MessageDroppedException,
    RetinueError,
    SerializationError,
)
from ._intervention import Interventions
from ._journal import OVERDUE
from ._turn import Turn
from ._writes import Guard, Write

_NO_GUARD = Guard()
_KEPT_TYPES: dict[str, type[RetinueError]] = {
    cls.__name__: cls for cls in (CallCycle, CantHandleException, MessageDroppedException, SerializationError)
}


def _mark(recipient: AgentId, call_id: str) -> str:
    """The same in every try of a turn, so that a replay can cancel a call that an earlier try made."""
    return f"{recipient.scope}/{call_id}"


def _overdue(recipient: AgentId, timeout: float) -> CallTimeout:
    advice = f"check that a started runtime hosts {recipient.type!r}, or pass a longer timeout"
    return CallTimeout(f"{recipient} did not reply within {timeout:g} s: {advice}.")


def _time_out(waiter: asyncio.Future[bytes | RetinueError], recipient: AgentId, timeout: float) -> None:
    if not waiter.done():
        waiter.set_result(_overdue(recipient, timeout))


async def _reply(turn: Turn, callee: AgentId, waiter: asyncio.Future[bytes | RetinueError]) -> bytes | RetinueError:
    turn.callees.append(name := str(callee))
    try:
        async with Doing(f"the reply of {name}", "call"):
            return await waiter
    finally:
        turn.callees.remove(name)


class Calls:
    """The calls that one process is waiting for, whether a turn made them or code outside any turn."""

    def __init__(
        self, broker: Broker, encoder: Encoder, interventions: Interventions, cancel: Callable[[str], object]
    ) -> None:
        self._cancel = cancel
        self._broker = broker
        self._encoder = encoder
        self._interventions = interventions
        self._waiting: dict[str, asyncio.Future[bytes | RetinueError]] = {}

    def __len__(self) -> int:
        return len(self._waiting)

    def on_reply(self, call_id: str, reply: bytes | RetinueError) -> None:
        waiter = self._waiting.get(call_id)
        if waiter and not waiter.done():
            waiter.set_result(reply)

    async def settle(self, timeout: float) -> None:
        if self._waiting:
            await asyncio.wait(self._waiting.values(), timeout=timeout)

    def fail_all(self, reason: str) -> None:
        for call_id in self._waiting:
            self.on_reply(call_id, BrokerUnavailable(reason))

    async def from_outside(
        self,
        message: Any,
        recipient: AgentId,
        sender: str,
        message_id: str | None,
        token: CancellationToken | None,
        timeout: float,
    ) -> Any:
        name, payload = self._encoder.types.encode(message)
        call_id = new_id()
        envelope = Envelope(
            FORMAT,
            message_id or call_id,
            "send",
            name,
            payload,
            sender,
            self._encoder.trace_context(),
            call_id=call_id,
            caller=self._broker.process_id,
            deadline=time.time() + timeout,
        )
        marks = [_mark(recipient, call_id)] if token else []
        write = await self._write(recipient, envelope, marks)
        written = asyncio.ensure_future(self._broker.write(_NO_GUARD, [write], admit=True))
        written.add_done_callback(lambda done: self._on_written(call_id, done))
        waiter, timer = self._expect(call_id, recipient, timeout)
        if token:
            self._link(token, waiter, marks[0])
        try:
            return self._result(await waiter, recipient)
        finally:
            timer.cancel()
            del self._waiting[call_id]

    def _on_written(self, call_id: str, written: asyncio.Future[bool]) -> None:
        if not written.cancelled() and isinstance(error := written.exception(), RetinueError):
            self.on_reply(call_id, error)

    async def from_turn(
        self,
        turn: Turn,
        message: Any,
        recipient: AgentId,
        message_id: str | None,
        token: CancellationToken | None,
        timeout: float,
    ) -> Any:
        journal, lease = turn.journal, turn.claim.lease
        chain = [*journal.envelope.chain, lease.actor]
        if str(recipient) in chain:
            cycle = " -> ".join([*chain[chain.index(str(recipient)) :], str(recipient)])
            raise CallCycle(f"These calls would wait for each other for ever: {cycle}. Use tell for one of them.")
        name, payload = self._encoder.types.encode(message)
        call_id = journal.call_id(recipient, name, message_id)
        reply: bytes | RetinueError | None = journal.entries.get(call_id)
        if reply is not None and OVERDUE + call_id in journal.entries:
            reply = _overdue(recipient, timeout)  # whatever has come since: the handler has acted on the timeout
        if not reply:
            if call_id in journal.open_calls:
                raise ConfigurationError(f"{message_id!r} is already in flight: give each call its own message_id.")
            journal.open_calls.add(call_id)
            marks = [_mark(recipient, call_id)] if token else []
            waiter, timer = self._expect(call_id, recipient, timeout)
            try:
                if reply == PENDING:  # its reply may have landed since the claim
                    if landed := (await self._broker.journal(lease.actor)).get(call_id):
                        self.on_reply(call_id, landed)
                else:
                    envelope = Envelope(
                        FORMAT,
                        message_id or new_id(),
                        "send",
                        name,
                        payload,
                        lease.actor,
                        self._encoder.trace_context(),
                        call_id=call_id,
                        chain=chain,
                        deadline=time.time() + timeout,
                    )
                    await journal.send_call(call_id, await self._write(recipient, envelope, [*lease.marks, *marks]))
                if token:
                    self._link(token, waiter, marks[0])
                reply = await _reply(turn, recipient, waiter)
            finally:
                timer.cancel()
                journal.open_calls.remove(call_id)
                if self._waiting.get(call_id) is waiter:  # else the turn's successor here waits for it
                    del self._waiting[call_id]
            if isinstance(reply, CallTimeout):
                await journal.record({OVERDUE + call_id: b"1"})
        try:
            return self._result(reply, recipient)
        except RetinueError:
            # If the handler fails too, its next try calls again or, after a timeout, waits again.
            journal.failed_calls.append(call_id if isinstance(reply, bytes) else OVERDUE + call_id)
            raise

    async def _write(self, recipient: AgentId, envelope: Envelope, marks: list[str]) -> Write:
        outgoing = OutgoingMessage(recipient, envelope, self._encoder.encode(envelope), marks)
        return await self._interventions.write_for(outgoing)

    def _expect(
        self, call_id: str, recipient: AgentId, timeout: float
    ) -> tuple[asyncio.Future[bytes | RetinueError], asyncio.TimerHandle]:
        loop = asyncio.get_running_loop()
        self._waiting[call_id] = waiter = loop.create_future()
        return waiter, loop.call_later(timeout, _time_out, waiter, recipient, timeout)

    def _link(self, token: CancellationToken, waiter: asyncio.Future[Any], mark: str) -> None:
        def cancel() -> None:
            waiter.cancel()
            self._cancel(mark)

        token.add_callback(cancel)
        waiter.add_done_callback(lambda _: token.remove_callback(cancel))

    def _result(self, reply: bytes | RetinueError, recipient: AgentId) -> Any:
        if isinstance(reply, RetinueError):
            raise reply
        response = decode_envelope(reply)
        if response.status == "cancelled":
            raise asyncio.CancelledError
        if response.status == "failed":
            if response.error_type in _KEPT_TYPES:
                raise _KEPT_TYPES[response.error_type](response.error.partition(": ")[2])
            raise HandlerFailed(f"{recipient} raised {response.error}", response.error_type)
        try:
            return self._encoder.types.decode(response.type_name, response.payload)
        except CodeMissing as error:
            raise SerializationError(f"Cannot read the reply of {recipient}. {error}") from None
