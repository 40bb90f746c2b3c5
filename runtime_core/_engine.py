"""The turns that one process has in flight, and its slots."""

import asyncio
import contextvars
import logging
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

from ._broker import Broker, Claim, Lease
from ._calls import Calls
from ._instances import Instances
from ._post import Post
from ._turn import Turn
from ._writes import Cancel, Guard

logger = logging.getLogger("retinue.runtime")

_REPORTED = 100  # reasons for waiting that are remembered, so as to log each once
_UNWIND = 5.0  # seconds that interrupted turns get to hand their messages back


class Engine:
    def __init__(
        self,
        broker: Broker,
        post: Post,
        instances: Instances,
        name: str,
        slots: int,
        restore: Callable[[], None],
        spawn: Callable[[Coroutine[Any, Any, Any]], object],
    ) -> None:
        self.broker = broker
        self.post = post
        self.instances = instances
        self.calls = Calls(broker, post, self.cancel)
        self.name = name
        self.slots = slots
        self.claiming = False
        self.context = contextvars.Context()
        self.turns: dict[str, Turn] = {}
        self._restore = restore
        self._spawn = spawn
        self._reported: set[str] = set()
        self._busy = 0
        self._suspect: Turn | None = None

    def busy(self) -> int:
        return self._busy

    def free_slots(self) -> int:
        return max(0, self.slots - self._busy) if self.claiming else 0

    def leases(self) -> list[Lease]:
        return [turn.claim.lease for turn in self.turns.values()]

    def on_claim(self, claim: Claim) -> None:
        self._busy += 1
        self.turns[claim.lease.token] = turn = Turn(self, claim)
        if not self.claiming:
            turn.interrupt("drained")

    def on_reply(self, call_id: str, envelope: bytes) -> None:
        self.calls.on_reply(call_id, envelope)

    def on_cancel(self, mark: str) -> None:
        for turn in list(self.turns.values()):
            if mark in turn.claim.lease.marks:
                turn.interrupt("cancelled")

    def on_lost(self, token: str) -> None:
        if turn := self.turns.get(token):
            turn.interrupt("lost")

    def on_data_lost(self) -> None:
        self.calls.fail_all("The broker lost its data, and this call with it. Turn on persistence, and call again.")
        self._restore()

    def on_scope_deleted(self, scope: str) -> None:
        for agent in self.instances.take_scope(scope):
            self._spawn(self.instances.discard(agent))

    def cancel(self, mark: str) -> None:
        async def write() -> None:
            await self.broker.write(Guard(), [Cancel(mark)], admit=False)

        self._spawn(write())

    def is_own(self, task: object) -> bool:
        return any(turn.task is task for turn in self.turns.values())

    def report_missing_code(self, actor: str, reason: str) -> None:
        if reason not in self._reported and len(self._reported) < _REPORTED:
            self._reported.add(reason)
            logger.warning("A message for %s waits for a process with other code. %s", actor, reason)

    def admit_suspect(self, turn: Turn) -> bool:
        """Suspects run one at a time, so that only the guilty one reaches the limit of crashes."""
        if turn.claim.crashes < max(1, self.post.limits.crashes // 2):
            return True
        first = self._suspect = self._suspect or turn
        # What the first one waits for must run beside it, or neither would end.
        needed = turn.claim.lease.actor in first.callees or first.claim.lease.actor in turn.journal.envelope.chain
        return first is turn or needed

    def give_up_slot(self, turn: Turn) -> None:
        if turn.has_slot:
            turn.has_slot = False
            self._busy -= 1
            self.broker.poll()

    @contextmanager
    def waiting(self, turn: Turn, callee: str) -> Iterator[None]:
        """A turn that waits for a call holds no slot, since the callee may need it."""
        turn.callees.append(callee)
        self.give_up_slot(turn)
        if not self.claiming:
            self._hand_over_if_waiting(turn)
        try:
            yield
        finally:
            turn.callees.remove(callee)
            if not turn.callees and turn.handling:
                turn.has_slot = True
                self._busy += 1

    def finished(self, turn: Turn) -> None:
        self.give_up_slot(turn)
        del self.turns[turn.claim.lease.token]
        if self._suspect is turn:
            self._suspect = None

    async def drain(self, timeout: float | None) -> None:
        """Let the turns in flight finish. Those that outlast `timeout` go back to their queues."""
        self.claiming = False
        for turn in list(self.turns.values()):
            self._hand_over_if_waiting(turn)
        try:
            await self._wait(timeout)
        finally:
            for turn in list(self.turns.values()):
                turn.interrupt("drained")
            await self._wait(_UNWIND)

    def _hand_over_if_waiting(self, turn: Turn) -> None:
        # Its callee may be hosted only here, and the journal lets any process go on waiting.
        if turn.callees and not turn.journal.running_steps:
            turn.interrupt("drained")

    async def _wait(self, timeout: float | None) -> None:
        if self.turns:
            await asyncio.wait([turn.task for turn in self.turns.values()], timeout=timeout)
