"""Writes the fixture of the current format, once, when it is released: `python -m tests.release.write_format`."""

import asyncio
from pathlib import Path

from broker_redis import LocalRedis, RedisRuntime
from orchestrations import Client
from runtime_core import AgentId, Limits
from runtime_core._envelope import FORMAT
from tests.support.waiting import eventually, next_event

from . import snapshot
from .format_app import PATTERNS, WIDTH, Deposit, World, make_app


async def park_workflow(client):
    run = await client.submit("wide", "Please weigh.", run_id="waiting-workflow")
    await run.signal("early", "kept", id="first")

    async def parked():
        status = await run.status()
        return status.state == "waiting" and len(status.waits) == WIDTH // 2

    await eventually(parked)


async def write(path):
    world = World(broken=True)
    async with LocalRedis() as redis:
        async with RedisRuntime(redis.url, limits=Limits(tries=1), name="host") as runtime:
            await make_app(world).host(runtime)
            client = Client(runtime, "office")
            for pattern in PATTERNS:
                await (await client.submit(pattern, "Please look.", run_id=f"finished-{pattern}")).get()
                await next_event(await client.submit(pattern, "Please pay.", run_id=f"waiting-{pattern}"), "request")
            await park_workflow(client)
            await next_event(await client.submit("handoff", "Please fail.", run_id="failed"), "run_ended")
            await client.submit("handoff", "Please hang.", run_id="half-done")
            await world.hanging.wait()
            await runtime.send_message(Deposit(100), AgentId("account", "a"))
            await runtime.tell(Deposit(13), AgentId("account", "a"))

            async def buried():
                return (await runtime.store.dead_letters()).items

            await eventually(buried)
            await runtime.stop(timeout=0)
            await client.submit("chat", "Please look.", run_id="queued")
            await runtime.tell(Deposit(1), AgentId("account", "a"), delay=5)
        snapshot.save(redis.url, "retinue", path)


if __name__ == "__main__":
    asyncio.run(write(Path(__file__).with_name(f"format-{FORMAT}.json")))
