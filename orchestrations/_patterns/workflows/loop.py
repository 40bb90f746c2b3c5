"""The event loop on which a workflow's function runs. Nothing happens on it that the workflow's record does not say."""

import asyncio
import contextvars
import itertools
import sys
from collections import deque
from collections.abc import Callable, Coroutine
from types import FrameType
from typing import Any, NoReturn

from runtime_core import ConfigurationError

_MOST_CALLBACKS = 2_000_000  # between two steps


class _Task(asyncio.Task[Any]):
    """`asyncio.wait` and `TaskGroup` keep tasks in sets, whose order must be the same in every process."""

    def __init__(self, number: int, coroutine: Coroutine[Any, Any, Any], **options: Any) -> None:
        # asyncio now adds it to one set for the whole process, by a weak reference, which keeps its first hash.
        # Under its number it would collide there with a task of every other workflow.
        self._number = object.__hash__(self)
        super().__init__(coroutine, **options)
        self._number = number

    def __hash__(self) -> int:
        return self._number


def _called_by_as_completed() -> bool:
    """It keeps its coroutines in a set, which is ordered by their addresses in memory."""
    frame: FrameType | None = sys._getframe(2)
    while frame and frame.f_globals["__name__"] == "asyncio.tasks":
        if frame.f_code.co_qualname.startswith(("as_completed", "_AsCompletedIterator")):
            return True
        frame = frame.f_back
    return False


class FlowLoop(asyncio.AbstractEventLoop):
    """It has callbacks, futures and tasks, but no input or output. Its clock and its timers are the workflow's.

    `set_timer(delay, fire)` starts a durable sleep, and returns a function that cancels it.
    """

    def __init__(self, set_timer: Callable[[float, Callable[[], None]], Callable[[], None]]) -> None:
        self.elapsed = 0.0
        self.tasks: dict[asyncio.Task[Any], None] = {}
        self._set_timer = set_timer
        self._ready: deque[asyncio.Handle] = deque()
        self._cancel_timer: dict[int, Callable[[], None]] = {}
        self._numbers = itertools.count()

    def run_until_idle(self) -> None:
        """Call it from a callback of the real loop, since a task cannot run inside another."""
        outer, hooks = asyncio._get_running_loop(), sys.get_asyncgen_hooks()
        asyncio._set_running_loop(self)
        sys.set_asyncgen_hooks(None, None)  # or the real loop would take over the function's async generators
        try:
            for _ in range(_MOST_CALLBACKS):
                if not self._ready:
                    return
                if not (handle := self._ready.popleft()).cancelled():
                    handle._run()
            raise ConfigurationError("The workflow goes round and round without awaiting a step of its flow.")
        finally:
            sys.set_asyncgen_hooks(*hooks)
            asyncio._set_running_loop(outer)

    def time(self) -> float:
        return self.elapsed

    def call_soon(self, callback: Any, *args: Any, context: contextvars.Context | None = None) -> asyncio.Handle:  # type: ignore[override]
        self._ready.append(handle := asyncio.Handle(callback, args, self, context))
        return handle

    def call_later(self, delay: float, callback: Any, *args: Any, context: Any = None) -> asyncio.TimerHandle:  # type: ignore[override]
        handle = asyncio.TimerHandle(self.elapsed + delay, callback, args, self, context)

        def fire() -> None:
            del self._cancel_timer[id(handle)]
            self._ready.append(handle)

        if delay > 0:
            self._cancel_timer[id(handle)] = self._set_timer(round(delay, 3), fire)
        else:
            self._ready.append(handle)
        return handle

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> asyncio.TimerHandle:  # type: ignore[override]
        return self.call_later(when - self.elapsed, callback, *args, context=context)

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        if cancel := self._cancel_timer.pop(id(handle), None):
            cancel()

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self)

    def create_task(self, coro: Any, *, name: str | None = None, context: Any = None, **_: Any) -> asyncio.Task[Any]:
        if _called_by_as_completed():
            raise ConfigurationError(
                "asyncio.as_completed starts coroutines in an order that a replay cannot repeat: "
                "give it tasks, from asyncio.create_task."
            )
        task = _Task(next(self._numbers), coro, loop=self, name=name, context=context)
        self.tasks[task] = None
        task.add_done_callback(self.tasks.pop)
        return task

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """Such as an exception that no one retrieved. A replay would report it again, and the events have it."""

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise ConfigurationError(
            "A workflow's function is replayed, so it cannot do input, output or threads itself: "
            "put that in a tool, and use flow.call."
        )

    run_in_executor = getaddrinfo = create_connection = create_unix_connection = sock_connect = _refuse  # type: ignore[assignment]
    subprocess_exec = subprocess_shell = add_reader = add_writer = call_soon_threadsafe = _refuse  # type: ignore[assignment]
