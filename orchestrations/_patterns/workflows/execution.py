"""One running copy of a workflow's function, which is told one by one how its steps have ended."""

import asyncio
import contextvars
import random
from collections import Counter
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

from ..actions import Done, Sleep, Step
from .loop import FlowLoop

_CLOSING_ROUNDS = 100


@dataclass
class Progress:
    """What the function has done since it was last asked."""

    started: dict[str, Step] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    """For each of those: the call, as its author wrote it."""
    cancelled: list[str] = field(default_factory=list)
    events: list[tuple[str, dict[str, Any]]] = field(default_factory=list)


class Execution:
    """A step's key is made from what it asks for. So a replay that asks for anything else is seen at once."""

    def __init__(self, seed: str, began: float) -> None:
        self.random = random.Random(seed)
        self.now = self._began = began
        self._loop = FlowLoop(self._set_timer)  # type: ignore[abstract]  # it has only what a workflow can use
        self._open: dict[str, Callable[[Done], None]] = {}
        self._counts: Counter[str] = Counter()
        self._progress = Progress()
        self._closed = False
        self.has_started = False

    def start(self, function: Coroutine[Any, Any, Any]) -> Progress:
        self.has_started = True
        # An empty context: the turn that happens to start it is not the one in which it goes on.
        self.main = self._loop.create_task(function, context=contextvars.Context())
        return self._advance()

    def finish_step(self, done: Done, now: float) -> Progress:
        self.now = max(self.now, now)
        self._loop.elapsed = self.now - self._began
        self._open.pop(done.key)(done)
        return self._advance()

    async def step(self, label: str, identity: str, step: Step) -> Done:
        """For the function to await. `identity` is all that decides the step's result."""
        if self._closed:
            raise asyncio.CancelledError
        ended = self._loop.create_future()
        key = self._begin(label, identity, step, lambda done: None if ended.done() else ended.set_result(done))
        try:
            done: Done = await ended
        finally:
            self._cancel(key)
        return done

    def emit(self, text: str, data: dict[str, Any]) -> None:
        self._progress.events.append((text, data))

    def close(self) -> None:
        """End the function's tasks as `asyncio.run` would. Whatever they ask for meanwhile is not done."""
        self._closed = True
        for _ in range(_CLOSING_ROUNDS):
            if not self._loop.tasks:
                return
            for task in list(self._loop.tasks):
                task.cancel()
            self._advance()

    def _advance(self) -> Progress:
        self._loop.run_until_idle()
        progress, self._progress = self._progress, Progress()
        return progress

    def _set_timer(self, delay: float, fire: Callable[[], None]) -> Callable[[], None]:
        key = self._begin(f"sleep({delay:g})", "", Sleep(delay), lambda done: fire())
        return lambda: self._cancel(key)

    def _begin(self, label: str, identity: str, step: Step, on_done: Callable[[Done], None]) -> str:
        digest = blake2b(f"{label}\0{identity}".encode(errors="replace"), digest_size=8).hexdigest()
        self._counts[digest] += 1
        key = f"{digest}.{self._counts[digest]}"
        self._open[key], self._progress.started[key], self._progress.labels[key] = on_done, step, label
        return key

    def _cancel(self, key: str) -> None:
        if self._open.pop(key, None) is None:
            return
        if key in self._progress.started:  # nobody has heard of it yet
            del self._progress.started[key], self._progress.labels[key]
        else:
            self._progress.cancelled.append(key)
