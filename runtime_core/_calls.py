"""Calls: messages whose sender waits for the reply."""

import asyncio
import time
from typing import Any

from ._addresses import AgentId
from ._broker import PENDING, Broker
from ._envelope import FORMAT, Envelope, decode_envelope, new_id
from ._errors import (
    BrokerUnavailable,
    CallCycle,
    CallTimeout,
    CantHandleException,
    CodeMissing,
    HandlerFailed,
    MessageDroppedException,
    RetinueError,
    SerializationError,
)
from ._post import Letter, Post
from ._turn import Turn
from ._writes import Guard, Write

_NO_GUARD = Guard()
_KEPT_TYPES: dict[str, type[RetinueError]] = {
    cls.__name__: cls for cls in (CallCycle, CantHandleException, MessageDroppedException, SerializationError)
}


class Calls:
    def __init__(self, broker: Broker, post: Post) -> None:
        self._broker = broker
        self._post = post
        self._waiting: dict[str, asyncio.Future[bytes | RetinueError]] = {}

    def __len__(self) -> int:
        return len(self._waiting)

    def on_reply(self, call_id: str, reply: bytes | RetinueError) -> None:
        waiter = self._waiting.get(call_id)
        if waiter and not waiter.done():
            waiter.set_result(reply)

    def fail_all(self, reason: str) -> None:
        for call_id in self._waiting:
            self.on_reply(call_id, BrokerUnavailable(reason))

    async def from_outside(
        self, message: Any, recipient: AgentId, sender: str, message_id: str | None, marks: list[str], timeout: float
    ) -> Any:
        name, payload = self._post.types.encode(message)
        call_id = new_id()
        envelope = Envelope(
            FORMAT,
            message_id or call_id,
            "send",
            name,
            payload,
            sender,
            self._post.trace(),
            call_id=call_id,
            caller=self._broker.process_id,
            deadline=time.time() + timeout,
        )
        write = await self._write(recipient, envelope, marks)
        waiter, timer = self._expect(call_id, recipient, timeout)
        written = asyncio.ensure_future(self._broker.write(_NO_GUARD, [write], admit=True))
        written.add_done_callback(lambda done: self._on_written(call_id, done))
        try:
            return self._result(await waiter, recipient)
        finally:
            timer.cancel()
            del self._waiting[call_id]

    def _on_written(self, call_id: str, written: asyncio.Future[bool]) -> None:
        if not written.cancelled() and isinstance(error := written.exception(), RetinueError):
            self.on_reply(call_id, error)

    async def from_turn(
        self, turn: Turn, message: Any, recipient: AgentId, message_id: str | None, marks: list[str], timeout: float
    ) -> Any:
        journal, lease = turn.journal, turn.claim.lease
        chain = [*journal.envelope.chain, lease.actor]
        if str(recipient) in chain:
            cycle = " -> ".join([*chain[chain.index(str(recipient)) :], str(recipient)])
            raise CallCycle(f"These calls would wait for each other for ever: {cycle}. Use tell for one of them.")
        name, payload = self._post.types.encode(message)
        call_id = journal.call_id(recipient, name, message_id)
        reply: bytes | RetinueError | None = journal.entries.get(call_id)
        if not reply:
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
                        self._post.trace(),
                        call_id=call_id,
                        chain=chain,
                        deadline=time.time() + timeout,
                    )
                    await journal.send_call(call_id, await self._write(recipient, envelope, [*lease.marks, *marks]))
                with turn.engine.waiting(turn):
                    reply = await waiter
            finally:
                timer.cancel()
                if self._waiting.get(call_id) is waiter:  # else the turn's successor here waits for it
                    del self._waiting[call_id]
        try:
            return self._result(reply, recipient)
        except RetinueError:
            if isinstance(reply, bytes):
                journal.failed_calls.append(call_id)
            raise

    async def _write(self, recipient: AgentId, envelope: Envelope, marks: list[str]) -> Write:
        letter = Letter(recipient, envelope, self._post.encode(envelope), marks)
        return (await self._post.intervene(letter) if self._post.interventions else letter).write()

    def _expect(
        self, call_id: str, recipient: AgentId, timeout: float
    ) -> tuple[asyncio.Future[bytes | RetinueError], asyncio.TimerHandle]:
        loop = asyncio.get_running_loop()
        self._waiting[call_id] = waiter = loop.create_future()
        return waiter, loop.call_later(timeout, self._time_out, call_id, recipient, timeout)

    def _time_out(self, call_id: str, recipient: AgentId, timeout: float) -> None:
        advice = f"check that a process hosts {recipient.type!r}, or pass a longer timeout"
        self.on_reply(call_id, CallTimeout(f"{recipient} did not reply within {timeout:g} s: {advice}."))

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
            return self._post.types.decode(response.type_name, response.payload)
        except CodeMissing as error:
            raise SerializationError(f"Cannot read the reply of {recipient}. {error}") from None
