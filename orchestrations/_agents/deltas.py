"""A model's text as events, few enough that a fast model does not flood the broker."""

import asyncio
import os

from .._models.text import storable
from .turn import AgentTurn

_INTERVAL = 0.015


class Deltas:
    """The text of one attempt. The first piece leaves at once, and later ones at most once an interval."""

    __slots__ = ("_due", "_held", "_step", "_timer", "_turn", "attempt")

    def __init__(self, turn: AgentTurn, step: str) -> None:
        self.attempt = os.urandom(4).hex()
        self._turn = turn
        self._step = step
        self._held: list[str] = []
        self._due = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def add(self, text: str) -> None:
        self._held.append(text)
        if self._timer is None:
            loop = asyncio.get_running_loop()
            if (wait := self._due - loop.time()) > 0:
                self._timer = loop.call_later(wait, self.flush)
            else:
                self.flush()

    def flush(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if text := "".join(self._held):
            self._held.clear()
            self._due = asyncio.get_running_loop().time() + _INTERVAL
            self._turn.emit("delta", storable(text), attempt=self.attempt, step=self._step)
