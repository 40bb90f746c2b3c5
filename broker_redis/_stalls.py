"""Seeing from a thread that a host's event loop is blocked, or its heartbeat late, and keeping its leases meanwhile."""

import asyncio
import logging
import sys
import threading
import time
import traceback
from collections.abc import Callable

from runtime_core._broker import Blocker, Line, Listener, roughly

from ._endpoint import Endpoint
from ._heartbeat import INTERVAL
from ._stand_in import StandIn

logger = logging.getLogger("retinue.runtime")

_NOTICED_AFTER = 2.0  # seconds, or a quarter of the lease if that is less
_LONGEST_ROUND = 1.0  # in a longer one this thread could not run either, which is not the running task's fault
_AFTERWARDS = 8  # further renewals, while the loop works off what has piled up and reconnects


class StallWatch:
    """The session runs it for as long as it hosts actors. A frozen process freezes the thread too.

    A heartbeat can be late with no block at all. It takes several rounds of the event loop, each of which runs every
    turn that is ready, and it waits for the batch before it, which may be large.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        process: str,
        listener: Listener,
        lease: float,
        limit: float,
        renewal_due: Callable[[], float],
    ) -> None:
        self._endpoint = endpoint
        self._process = process
        self._listener = listener
        self._noticed_after = min(_NOTICED_AFTER, lease / 4)
        self._limit = limit
        self._renewal_due = renewal_due
        self._ticks = 0
        self._seen, self._silent = -1, 0.0  # the tick at the thread's last look, and the seconds without a new one
        self._due, self._renewed_at_tick = 0.0, 0

    async def run(self) -> None:
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        self._ended = ended = threading.Event()
        threading.Thread(target=self._watch, name="retinue-stalls", daemon=True).start()
        try:
            while True:
                self._ticks += 1
                await asyncio.sleep(INTERVAL)
        finally:
            ended.set()

    def _watch(self) -> None:
        while not (self._ended.wait(INTERVAL) or self._loop.is_closed()):
            if self._look():
                try:
                    asyncio.run(self._stand_in())
                except Exception:
                    logger.exception("The leases of a process that is held up could not be renewed")
                    self._ended.wait(self._noticed_after)

    def _look(self) -> bool:
        """Called once in each interval. Returns whether the process needs a stand-in."""
        # Counted, not read from a clock: a process that wakes from a freeze has not been blocked.
        self._seen, self._silent = self._ticks, self._silent + INTERVAL if self._is_blocked() else 0.0
        if (due := self._renewal_due()) != self._due:
            self._due, self._renewed_at_tick = due, self._ticks
        is_late = time.monotonic() - due > self._noticed_after and self._loop.is_running()
        # If only its own connection never gets through, it is cut off. In ticks, which a busy loop makes longer.
        has_hope = (self._ticks - self._renewed_at_tick) * INTERVAL < self._limit
        return self._silent > self._noticed_after or (is_late and has_hope)

    def _is_blocked(self) -> bool:
        return self._seen == self._ticks and self._loop.is_running() and not self._ended.is_set()

    async def _stand_in(self) -> None:
        stand_in, left = StandIn(self._endpoint), _AFTERWARDS
        try:
            while left and not self._ended.is_set():
                if self._silent > self._noticed_after:
                    await self._outlast_block(stand_in)
                await stand_in.renew(self._process, "")
                await asyncio.sleep(INTERVAL)
                left = _AFTERWARDS if self._look() else left - 1
        finally:
            await stand_in.aclose()

    async def _outlast_block(self, stand_in: StandIn) -> None:
        task, seconds = asyncio.current_task(self._loop), self._silent
        logged = gave_up = False
        while self._is_blocked():
            began = time.monotonic()
            if (running := asyncio.current_task(self._loop)) is not task:  # the limit is for each task
                task, seconds, logged, gave_up = running, 0.0, False, False
            blocker = self._listener.find_blocker(task, self._stack())
            report = f"The event loop has been blocked for {roughly(seconds)}, {blocker.where}."
            if seconds < self._limit:
                await stand_in.renew(self._process, report)
                if not logged and seconds >= min(_NOTICED_AFTER, self._limit / 2):
                    logged = True
                    self._warn(report)
            elif not gave_up:
                gave_up = await self._give_up(stand_in, blocker, report)
            await asyncio.sleep(INTERVAL)
            seconds += min(time.monotonic() - began, _LONGEST_ROUND)

    def _warn(self, report: str) -> None:
        advice = "Make that code a plain `def` tool, or give it to asyncio.to_thread."
        logger.warning("%s Every turn here waits, and is kept for up to %g s. %s", report, self._limit, advice)

    async def _give_up(self, stand_in: StandIn, blocker: Blocker, report: str) -> bool:
        if accused := await stand_in.accuse(blocker):
            logger.error("%s That is past Limits.stall, so this process's turns go to others.", report)
        return accused

    def _stack(self) -> list[Line]:
        frame = sys._current_frames().get(self._thread)
        frames = traceback.walk_stack(frame) if frame else ()
        return [Line(each.f_code.co_filename, number, each.f_code.co_name) for each, number in frames]
