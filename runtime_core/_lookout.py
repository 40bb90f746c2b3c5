"""Noticing turns that take long, and saying so where operators and callers can read it."""

import asyncio
import logging
import time
import weakref
from collections.abc import Callable, Mapping
from contextvars import Context
from typing import NamedTuple

from ._activities import Activity
from ._broker import DOING, Trouble, roughly
from ._codec import pack, unpack
from ._slots import Slots
from ._turn import Turn

logger = logging.getLogger("retinue.runtime")

_EVERY = 0.5
_SLOW = 1.0  # seconds, after which a provider's slot may be lent, and a wait for a permit is reported
_LASTING = 5.0  # seconds, after which any activity is reported
_NAMED = 3  # kinds of stuck turns in one report


class Lasting(NamedTuple):
    """An activity that has lasted. `doing` follows "It has", as in "been in the tool 'refund'"."""

    doing: str
    seconds: float

    def __str__(self) -> str:
        return f"{self.doing} for {roughly(self.seconds)}"

    @classmethod
    def read(cls, entry: bytes) -> "Lasting":
        doing, began = unpack(entry)
        return cls(doing, max(0.0, time.time() - began))


class Lookout:
    """Looks over an engine's turns twice a second, so that a quick turn pays nothing for being watched."""

    def __init__(self, turns: Mapping[str, Turn], slots: Slots, stuck_after: float, poll: Callable[[], None]) -> None:
        self.trouble = Trouble()
        self._turns = turns
        self._slots = slots
        self._stuck_after = stuck_after
        self._poll = poll
        self._timer_on: asyncio.AbstractEventLoop | None = None

    def keep_looking(self, loop: asyncio.AbstractEventLoop) -> None:
        if self._timer_on is not loop:
            self._timer_on = loop
            loop.call_later(_EVERY, _look_if_alive, weakref.ref(self), loop, context=Context())

    def report(self, turn: Turn) -> None:
        """Keep the turn's oldest lasting activity in its journal, where any process can read it."""
        now = turn.loop.time()
        current = [turn.held] if turn.held else turn.activities.current()
        lasting = next((each for each in current if now - each.since >= self._reported_after(each)), None)
        report = (str(lasting), lasting.since) if lasting else None
        if report != turn.reported:
            turn.reported = report
            entry = pack([report[0], time.time() - (now - report[1])], "an activity") if report else b""
            turn.journal.note(DOING, entry)

    def _reported_after(self, activity: Activity) -> float:
        return min(_SLOW if activity.kind == "permit" else _LASTING, self._stuck_after)

    def _look(self, loop: asyncio.AbstractEventLoop) -> None:
        self._timer_on = None
        if self._turns:
            self.keep_looking(loop)
        now, lendable = loop.time(), 0
        stuck: list[Activity] = []
        for turn in self._turns.values():
            if not turn.handling:
                continue
            self.report(turn)
            if self._slots.holds(turn) and not turn.held:
                current = turn.activities.current()
                lendable += all(each.kind == "provider" and now - each.since >= _SLOW for each in current)
                stuck += [each for each in current if each.kind == "code" and now - each.since >= self._stuck_after][:1]
        was_stuck = self.trouble.stuck
        self.trouble = Trouble(self._summary(stuck, now), len(stuck) >= self._slots.total, self._held_back())
        if stuck and not was_stuck:
            logger.warning("%s", self.trouble.stuck)
        self._slots.lendable = lendable
        if lendable:
            self._poll()

    def _held_back(self) -> dict[str, str]:
        permits = ((turn, each) for turn in self._slots.crowding() for each in turn.activities.current())
        return {turn.type: str(each) for turn, each in permits if each.kind == "permit"}

    def _summary(self, stuck: list[Activity], now: float) -> str:
        ages: dict[str, list[float]] = {}
        for activity in stuck:
            ages.setdefault(activity.what, []).append(now - activity.since)
        commonest = sorted(ages.items(), key=lambda item: -len(item[1]))
        parts = [f"{len(each)} in {what} for {roughly(max(each))}" for what, each in commonest[:_NAMED]]
        if others := sum(len(each) for _, each in commonest[_NAMED:]):
            parts.append(f"{others} elsewhere")
        return f"{len(stuck)} of {self._slots.total} slots are stuck: {', '.join(parts)}." if stuck else ""


def _look_if_alive(reference: "weakref.ref[Lookout]", loop: asyncio.AbstractEventLoop) -> None:
    """The timer must not keep a closed runtime alive."""
    if lookout := reference():
        lookout._look(loop)
