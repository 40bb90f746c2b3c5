"""The life of a worker or coordinator process."""

import asyncio
import logging
import signal
from collections.abc import Awaitable, Callable

from runtime_core import Runtime

from .children import report_ready

logger = logging.getLogger("retinue.process")


async def host(role: str, runtime: Runtime, register: Callable[[Runtime], Awaitable[None]], drain: float) -> None:
    """Take turns until SIGTERM or SIGINT, then drain. A second signal hands the turns in flight back at once."""
    loop, signals = asyncio.get_running_loop(), asyncio.Queue[None]()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, signals.put_nowait, None)
    try:
        await register(runtime)
        await runtime.start()
        logger.info("The %s %s is ready", role, runtime.name)
        report_ready()
        await signals.get()
        logger.info("The %s %s is draining", role, runtime.name)
        stop, again = asyncio.create_task(runtime.stop(timeout=drain)), asyncio.create_task(signals.get())
        await asyncio.wait([stop, again], return_when=asyncio.FIRST_COMPLETED)
        for task in (stop, again):
            task.cancel()
        await asyncio.wait([stop, again])
    finally:
        await runtime.close(timeout=0)
