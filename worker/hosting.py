"""The life of a worker or coordinator process, and of a parent of several."""

import asyncio
import gc
import logging
import os
import resource
import signal
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any

from runtime_core import Runtime
from runtime_core.internal import observers

from .children import Child, report_ready, start_all
from .settings import Address, Settings
from .telemetry import tracing
from .telemetry.log_ids import LogIds
from .watchdog.leash import watchdog

logger = logging.getLogger("retinue.process")

_OPEN_FILES = (2**20, 2**16, 10_240)  # macOS refuses the larger ones, whatever its hard limit says
_LINGER = 3.0
_CHILD_EXIT = 20.0  # past the drain: handing turns back, leaving Redis and sending the last spans


class _Life:
    """A process's phase, and the signals that move it on."""

    def __init__(self) -> None:
        self._phase = "starting"
        self._signals = asyncio.Queue[None]()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._signals.put_nowait, None)

    def phase(self) -> str:
        return self._phase

    def enter(self, phase: str, who: str) -> None:
        self._phase = phase
        logger.info("The %s is %s", who, phase)

    async def signalled(self) -> None:
        await self._signals.get()

    async def unless_signalled(self, work: Coroutine[Any, Any, object]) -> bool:
        """Do the work and return True, or cancel it at a signal."""
        task, signalled = asyncio.create_task(work), asyncio.create_task(self.signalled())
        try:
            done, _ = await asyncio.wait([task, signalled], return_when=asyncio.FIRST_COMPLETED)
        finally:
            task.cancel()
            signalled.cancel()
            await asyncio.wait([task, signalled])
        if task in done:
            task.result()
        return signalled.cancelled()


async def host(
    role: str, runtime: Runtime, register: Callable[[Runtime], Awaitable[None]], settings: Settings, drain: float
) -> None:
    """Take turns until SIGTERM or SIGINT, then drain. A second signal hands the turns in flight back at once."""

    async def start() -> None:
        await register(runtime)
        await stack.enter_async_context(watchdog(runtime, settings))
        # Turns make many short-lived objects and few cycles, so the default collects far too often.
        gc.freeze()
        gc.set_threshold(20_000, 5, 5)
        await runtime.start()

    raise_open_files_limit()
    life, who = _Life(), f"{role} {runtime.name}"
    async with AsyncExitStack() as stack:
        stack.enter_context(tracing(role, runtime))
        stack.push_async_callback(runtime.close, timeout=0)
        address = await _observe(runtime, settings, life, stack)
        if await life.unless_signalled(start()):
            life.enter("ready", who)
            report_ready(str(address or ""))
            await life.signalled()
        life.enter("draining", who)
        await life.unless_signalled(runtime.stop(timeout=drain))
    life.enter("stopped", who)
    _exit_despite_threads()


async def host_processes(arguments: Sequence[str], count: int, settings: Settings, drain: float) -> None:
    """Keep `count` children running `retinue ARGUMENTS`, and pass signals on to them."""
    env = {"RETINUE_REDIS_URL": settings.url(), "RETINUE_NAMESPACE": settings.namespace}
    env["RETINUE_MONITOR"] = "127.0.0.1:0" if settings.monitor else ""
    children = [Child(*arguments, env=env) for _ in range(count)]
    life, who = _Life(), f"group of {count} processes"

    def stop() -> None:
        for child in children:
            child.stop()

    async def live() -> None:
        await start_all(children)
        if life.phase() == "starting":
            life.enter("ready", who)
            report_ready()
        await asyncio.gather(*(child.supervise() for child in children))

    async def pass_signals_on() -> None:
        await life.signalled()
        life.enter("draining", who)
        stop()
        with suppress(TimeoutError):
            await asyncio.wait_for(life.signalled(), drain)
            stop()
        await asyncio.sleep(_CHILD_EXIT)
        for child in children:
            child.signal(signal.SIGKILL)

    async with AsyncExitStack() as stack:
        for child in children:
            stack.push_async_callback(child.close)
        if settings.monitor:
            from .telemetry.monitor import Family, serving

            _announce(await stack.enter_async_context(serving(settings.monitor, Family(children, life.phase))))
        stack.callback(asyncio.create_task(pass_signals_on()).cancel)
        await live()


async def _observe(runtime: Runtime, settings: Settings, life: _Life, stack: AsyncExitStack) -> Address | None:
    if settings.log_format == "json":
        observers(runtime).add(LogIds(runtime))
    if not settings.monitor:
        return None
    from .telemetry.monitor import OneProcess, serving

    address = await stack.enter_async_context(serving(settings.monitor, OneProcess(runtime, life.phase)))
    _announce(address)
    return address


def _announce(address: Address) -> None:
    logger.info("Process %d serves /healthz, /readyz and /metrics at http://%s", os.getpid(), address)


def raise_open_files_limit() -> None:
    """Each stream of tokens or events is a socket, and the usual limit is 256 or 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in _OPEN_FILES:
        with suppress(OSError, ValueError):
            allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            if 0 <= soft < allowed:
                resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
            return


def _exit_despite_threads() -> None:
    """A thread that a tool started cannot be interrupted, and Python would wait for it though its turn is over."""

    def leave() -> None:
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        os._exit(0)

    timer = threading.Timer(_LINGER, leave)
    timer.daemon = True
    timer.start()
