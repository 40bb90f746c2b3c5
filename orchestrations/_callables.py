"""Calling users' functions, which may or may not be async."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from runtime_core.internal import running

T = TypeVar("T")


async def resolved(value: T | Awaitable[T]) -> T:
    return await value if inspect.isawaitable(value) else value


async def call(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Await `fn`, or run it off the event loop if it is synchronous."""
    async with running(f"the function {getattr(fn, '__name__', type(fn).__name__)!r}"):
        if inspect.iscoroutinefunction(fn):
            return await fn(*args, **kwargs)
        return await _in_thread(fn, args, kwargs)


async def _in_thread(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    # A thread per call: a pool would let blocked calls hold up others, and the exit of the process.
    outcome: Future[Any] = Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(fn(*args, **kwargs))
            except StopIteration as error:  # which no future can carry
                outcome.set_exception(RuntimeError(f"The function raised {error!r}."))
            except BaseException as error:
                outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return await resolved(await asyncio.wrap_future(outcome))
