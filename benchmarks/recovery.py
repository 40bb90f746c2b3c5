"""Seconds until work resumes after a worker is killed, and after it is frozen, with default settings.

This file is also the app that the workers load. The last line that it prints is JSON.
"""

import asyncio
import json
import os
import signal
import statistics
import sys
import time
from contextlib import AsyncExitStack

from broker_redis import LocalRedis, RedisRuntime
from orchestrations import App, Client, FunctionAgent, SequentialOrchestration

SETTLE = 3.0  # a fleet that has just started looks as if Redis had been away


async def stall(messages):
    await asyncio.Event().wait()


app = App("recovery", [SequentialOrchestration([FunctionAgent("slow", stall)], name="stall")])


async def start(stack, role, url):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("OTEL_", "RETINUE_"))}
    command = sys.executable, "-m", "_retinue", role, __file__, "--redis", url
    process = await asyncio.create_subprocess_exec(*command, env=env, stderr=asyncio.subprocess.PIPE)

    async def end():
        if process.returncode is None:
            process.kill()
        await process.communicate()

    stack.push_async_callback(end)
    await process.stderr.readuntil(b"is ready")
    return process


async def recover(fault):
    """From the signal until a client hears that the turn has started on another worker."""
    async with AsyncExitStack() as stack:
        url = (await stack.enter_async_context(LocalRedis())).url
        runtime = await stack.enter_async_context(RedisRuntime(url))
        await start(stack, "coordinator", url)
        victim = await start(stack, "worker", url)
        run = await Client(runtime, "recovery").submit("stall", "Take your time.")
        turns = (event async for event in run.events() if event.type == "turn_started")
        await anext(turns)
        await start(stack, "worker", url)
        await asyncio.sleep(SETTLE)
        victim.send_signal(fault)
        began = time.perf_counter()
        await asyncio.wait_for(anext(turns), 60)
        return round(time.perf_counter() - began, 2)


async def main():
    killed = [await recover(signal.SIGKILL) for _ in range(5)]
    frozen = [await recover(signal.SIGSTOP) for _ in range(3)]
    figures = {
        "kill_s": statistics.median(killed),
        "kill_max_s": max(killed),
        "freeze_s": statistics.median(frozen),
        "freeze_max_s": max(frozen),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    asyncio.run(main())
