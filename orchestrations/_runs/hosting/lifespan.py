"""An app's shared resources, which are open for as long as a runtime hosts it."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, TypeAlias

from runtime_core import ConfigurationError, Runtime
from runtime_core.internal import at_close

Opener: TypeAlias = Callable[[], AbstractAsyncContextManager[Any] | AsyncIterator[Any]]


class Lifespan:
    """Opens them once for each runtime, in a task of their own: many pools must be closed where they were opened."""

    def __init__(self, opener: Opener | None) -> None:
        if opener is not None and not callable(opener):
            raise ConfigurationError(f"lifespan is an async function that yields, not a {type(opener).__name__}.")
        self._opener: Any = asynccontextmanager(opener) if inspect.isasyncgenfunction(opener) else opener
        self._opened: dict[Runtime, asyncio.Future[Any]] = {}

    async def resources(self, runtime: Runtime) -> Any:
        if self._opener is None:
            return None
        if runtime not in self._opened:
            self._opened[runtime] = opened = asyncio.get_running_loop().create_future()
            closing = asyncio.Event()
            holder = asyncio.create_task(self._hold(runtime, opened, closing))

            async def close() -> None:
                closing.set() if opened.done() else holder.cancel()
                await asyncio.wait([holder])
                if not holder.cancelled():
                    holder.result()

            at_close(runtime, close)
        return await asyncio.shield(self._opened[runtime])

    async def _hold(self, runtime: Runtime, opened: asyncio.Future[Any], closing: asyncio.Event) -> None:
        try:
            async with self._opener() as resources:
                opened.set_result(resources)
                await closing.wait()
        except Exception as error:
            if opened.done():
                raise
            opened.set_exception(error)
        finally:
            opened.cancel()
            del self._opened[runtime]
