"""Running a runtime's coroutines for callers that block."""

import asyncio
import contextvars
import os
import selectors
import threading
import weakref
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import Any, TypeVar

from runtime_core import ConfigurationError, Runtime

T = TypeVar("T")

_CLOSED = "This SyncClient has been closed: use it inside its `with` block, or make another."


class _Loop(asyncio.SelectorEventLoop):
    """In a forked process it counts as closed, so that the runtime connects afresh there."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        # Not epoll, whose list of sockets a forked process shares with its parent, and could change.
        super().__init__(selectors.PollSelector())

    def is_running(self) -> bool:
        return self._pid == os.getpid() and super().is_running()

    def is_closed(self) -> bool:
        return self._pid != os.getpid() or super().is_closed()


class _LoopThread:
    """One process's thread for a runtime. It starts with the first call."""

    def __init__(self, runtime: Runtime) -> None:
        self.loop: _Loop | None = None
        self._runtime = runtime
        self._thread = threading.Thread(target=self._run, name="retinue-client", daemon=True)
        self._lock = threading.Lock()
        self._closing: Future[None] = Future()
        self._calls: set[asyncio.Task[Any]] = set()
        self._started = False

    def call(self, work: Callable[[], Awaitable[T]]) -> T:
        self._refuse_own_thread()
        with self._lock:  # so that no call is queued behind the closing, where nothing would answer it
            if self._closing.done():
                raise ConfigurationError(_CLOSED)
            if self.loop is None:
                self.loop = _Loop()
                self._thread.start()
            outcome = asyncio.run_coroutine_threadsafe(self._call(work), self.loop)
        try:
            return outcome.result()
        except CancelledError:
            if self._closing.done():
                raise ConfigurationError(_CLOSED) from None
            raise
        finally:
            outcome.cancel()  # after Ctrl-C, nobody waits for it

    def begin_closing(self) -> None:
        with self._lock:
            if not self._closing.done():
                self._closing.set_result(None)

    def close(self) -> None:
        self._refuse_own_thread()
        self.begin_closing()
        if self.loop:
            self._thread.join()

    def _refuse_own_thread(self) -> None:
        if threading.current_thread() is self._thread:
            raise ConfigurationError(
                "SyncClient cannot be called from async code that it runs itself, which would wait for ever: "
                "make that function a plain `def`, or use Client."
            )

    async def _call(self, work: Callable[[], Awaitable[T]]) -> T:
        task = asyncio.current_task()
        assert task
        self._calls.add(task)
        task.add_done_callback(self._calls.discard)
        if not self._started:
            # In an empty context, or the connection and every turn would keep the first caller's variables.
            await contextvars.Context().run(self._runtime.start)
            self._started = True
        return await work()

    def _run(self) -> None:
        loop = self.loop
        assert loop
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(self._serve())

    async def _serve(self) -> None:
        await asyncio.wrap_future(self._closing)
        await asyncio.sleep(0)  # the calls that were queued last have yet to begin
        for call in self._calls:
            call.cancel()
        await asyncio.gather(*self._calls, return_exceptions=True)
        with suppress(ConfigurationError):  # it is in use on another loop, as each call has been told
            await self._runtime.close(timeout=0)


class BlockingCalls:
    """Owns a runtime, and runs the calls of any thread on it. Each process that inherits it gets its own connection."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._threads: dict[int, _LoopThread] = {}  # by process id: a lock might be held at the moment of a fork
        self._inherited: list[object] = []
        self._closed = False

    def call(self, work: Callable[[], Awaitable[T]]) -> T:
        if self._closed:
            raise ConfigurationError(_CLOSED)
        return self._thread().call(work)

    def close(self) -> None:
        if self._runtime.distributed or os.getpid() in self._threads or not self._threads:
            self._thread().close()
        self._closed = True

    def _thread(self) -> _LoopThread:
        pid = os.getpid()
        if pid not in self._threads:
            parents = [thread.loop for owner, thread in list(self._threads.items()) if owner != pid and thread.loop]
            if parents and not self._runtime.distributed:
                raise ConfigurationError("An InProcessRuntime cannot be shared with a fork: use RedisRuntime.")
            # Collecting the parent's tasks would run their clean-up, on sockets that the parent still uses.
            self._inherited += map(asyncio.all_tasks, parents)
            self._threads.setdefault(pid, _LoopThread(self._runtime))
            weakref.finalize(self, _abandon, self._threads).atexit = False
        return self._threads[pid]


def _abandon(threads: dict[int, _LoopThread]) -> None:
    """A client that is dropped without `close` leaves no thread or connection behind."""
    if thread := threads.get(os.getpid()):
        thread.begin_closing()
