"""Writes the fixtures of the current format: `python -m tests.release.write_format`.

Until the format is released, `--again` replaces them. After that they never change. Semantic Kernel's is written
in its own environment, with `FRAMEWORK=semantic_kernel`.
"""

import asyncio
import logging
import sys
from contextlib import AsyncExitStack
from pathlib import Path

from pytest import MonkeyPatch

from broker_redis import LocalRedis, RedisRuntime
from broker_redis._courier import Courier
from broker_redis.internal import copy_into
from orchestrations import Client
from orchestrations._runs.stored import events
from orchestrations.internal import UNIQUE_KINDS
from runtime_core import AgentId, Limits
from runtime_core._envelope import FORMAT
from tests.frameworks import kits
from tests.support.shards import name_on
from tests.support.waiting import eventually, next_event

from . import snapshot, write_shop
from .adopted_app import SUFFIX, write_adopted
from .format_app import PATTERNS, WIDTH, Deposit, World, make_app
from .shop_app import make_shop

LEASE = 2  # whoever opens the fixture waits so long for its hosts, which are caught at work


async def park_workflow(client):
    run = await client.submit("wide", "Please weigh.", run_id="waiting-workflow")
    await run.signal("early", "kept", id="first")

    async def parked():
        status = await run.status()
        return status.state == "waiting" and len(status.waits) == WIDTH // 2

    await eventually(parked)


async def write_quiet_office(client):
    for pattern in PATTERNS:
        await (await client.submit(pattern, "Please look.", run_id=f"finished-{pattern}")).get()
        await next_event(await client.submit(pattern, "Please pay.", run_id=f"waiting-{pattern}"), "request")
    await park_workflow(client)
    await next_event(await client.submit("handoff", "Please fail.", run_id="failed"), "run_ended")


async def write_stopped_office(runtime, world):
    client = Client(runtime, "office")
    await client.submit("handoff", "Please hang.", run_id="half-done")
    await world.hanging.wait()
    await runtime.send_message(Deposit(100), AgentId("account", "a"))
    await runtime.tell(Deposit(13), AgentId("account", "a"))

    async def buried():
        return (await runtime.store.dead_letters()).items

    await eventually(buried)
    await runtime.stop(timeout=0)
    await client.submit("chat", "Please look.", run_id="queued")
    await runtime.tell(Deposit(1), AgentId("account", "a"), delay=3600)


async def write_one_shard(url, connect, patch):
    from tests.protocols.stock_agent import StockAgent  # Semantic Kernel's environment has no A2A

    async with StockAgent(lambda job: job.requires_input(job.saying("Which?"))) as remote:
        await write_office_and_shop(url, connect, remote.url, patch)


async def write_office_and_shop(url, connect, remote_url, patch):
    patch.setattr(events, "KEEP_DELTAS", 0.01)
    write_shop.stretch_chores(patch)
    office_world, world, hold = World(broken=True), World(broken=True), write_shop.Holds(patch)
    office, worker, coordinator = await connect(limits=Limits(tries=1)), await connect(), await connect()
    await make_app(office_world).host(office)
    await write_quiet_office(Client(office, "office"))
    shop = make_shop(world, remote_url)
    await shop.host_agents(worker, only=[name for name in shop._hostable_names() if name != "absent"])
    await shop.host_managers(coordinator)
    await write_shop.write_quiet_runs(worker, url, patch)
    await write_shop.write_half_copied_forks(worker, patch)
    await write_shop.write_parked_tool(worker)
    await write_stopped_office(office, office_world)
    await write_shop.write_waiting_runs(worker, world, hold)
    await write_shop.write_messages_under_way(worker, hold)
    await write_shop.write_versions(connect, hold)
    await write_shop.write_plain_records(worker)
    await write_shop.write_lost_timetable(worker, hold)
    await shop.host_agents(await connect(), only=["till"])  # a new host has the blocked actors tried again
    await hold.all_reached()


async def write_two_shards(url, connect, patch):
    """Each run's id belongs to the first shard, and its conversation to the second."""

    async def submit(runtime, task, stem):
        ids = {"run_id": name_on(0, 2, stem), "conversation_id": name_on(1, 2, f"~{stem}-")[1:]}
        return await Client(runtime, "office").submit("sequential", task, **ids)

    async with RedisRuntime(url, namespace="old", name="host") as old:
        await make_app(World(broken=True)).host(old)
        await next_event(await submit(old, "Please pay.", "waiting"), "request")
    runtime = await connect(shards=2)
    await copy_into(runtime, url, "old", None, unique_kinds=UNIQUE_KINDS)
    await make_app(World(broken=True)).host(runtime)
    await (deleted := await submit(runtime, "Please look.", "deleted")).get()
    await next_event(cancelled := await submit(runtime, "Please pay.", "cancelled"), "request")
    await runtime.stop(timeout=0)

    async def carry_nothing(courier, pair):
        await asyncio.Future()

    client = await connect()
    await runtime.close()
    patch.setattr(Courier, "_run", carry_nothing)
    await (await Client(client).run(cancelled.run_id)).cancel()
    await Client(client).delete_conversation(deleted.conversation_id)
    effects = client.effects()
    effects.put_document("memo", "paid", None, scope=name_on(0, 2))
    effects.require("memo", "paid", holds=False, scope=name_on(0, 2))
    effects.tell(Deposit(7), AgentId("account", name_on(1, 2)))
    patch.setattr(client._broker.shards, "wait_for", client._broker.shards.wait_briefly)
    await client.apply(effects)


async def write(fill, path):
    """Takes the picture while the hosts are at work, as if all of them had died at once."""
    async with AsyncExitStack() as stack:
        patch = stack.enter_context(MonkeyPatch.context())
        server = await stack.enter_async_context(LocalRedis())

        async def connect(**options):
            runtime = RedisRuntime(server.url, lease=LEASE, name="host", **options)
            stack.push_async_callback(runtime.close, timeout=0)
            await runtime.start()
            return runtime

        async with asyncio.timeout(120):
            await fill(server.url, connect, patch)
        with snapshot.connect(server.url) as redis:
            redis.client_pause(60_000, all=False)
            snapshot.save(server.url, "retinue", path)
            redis.client_unpause()


if __name__ == "__main__":
    logging.disable()  # much is meant to fail
    fills = {SUFFIX: write_adopted}
    if not kits.ONLY:
        from .steps_app import write_steps  # it imports the frameworks

        fills |= {"": write_one_shard, "-shards": write_two_shards, "-steps": write_steps}
    for suffix, fill in fills.items():
        path = Path(__file__).with_name(f"format-{FORMAT}{suffix}.json")
        if path.exists() and sys.argv[1:] != ["--again"]:
            sys.exit(f"{path.name} exists. If format {FORMAT} is not released yet, replace it with --again.")
        asyncio.run(write(fill, path))
        print(f"{path.name}: {path.stat().st_size:,} bytes")
