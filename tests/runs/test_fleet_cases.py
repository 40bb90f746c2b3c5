"""Runs on a fleet that changes under them. Each runtime stands for a process."""

import asyncio
import threading

import pytest

from broker_redis import LocalRedis, RedisRuntime
from orchestrations import App, ChatAgent, Client, FunctionAgent, NotFound
from orchestrations.testing import ScriptedModel, call
from tests.runs.cast import Hang, Till, adds, asked, chain, echo, reaches, text
from tests.support.redis_server import server_program
from tests.support.waiting import eventually, next_event

LEASE = 1.0


async def coordinated(redis_runtime, team):
    app, runtime = App("test", [team]), await redis_runtime()
    await app.host_managers(runtime)
    return app, Client(runtime)


async def test_a_run_names_the_agent_without_a_worker_and_outlives_its_watcher(redis_runtime):
    app, client = await coordinated(redis_runtime, chain(adds("a"), adds("b")))
    await app.host_agents(await redis_runtime(), only=["a"])
    watcher = await redis_runtime()
    await next_event(await Client(watcher).submit("s", "x", run_id="r"), "message", agent="a")
    await watcher.close()
    run = await client.run("r")
    assert "No worker hosts b" in (await reaches(run, "running")).waiting_for
    await app.host_agents(await redis_runtime())
    assert await text(run) == "x+a+b"


async def test_a_waiting_run_holds_no_slot_and_two_workers_share_the_load(redis_runtime):
    together = asyncio.Barrier(2)

    async def meet(messages):
        await together.wait()
        return "met"

    app, client = await coordinated(redis_runtime, chain(Till().clerk(), FunctionAgent("meets", meet)))
    for _ in range(2):
        await app.host_agents(await redis_runtime(concurrency=1))
    runs = [await client.submit("s", "x") for _ in range(4)]
    for run, [request] in zip(runs, await asyncio.gather(*map(asked, runs)), strict=True):
        await run.answer(request.id, approve=True)
    assert [await text(run) for run in runs] == ["met"] * 4


async def test_a_finished_tool_does_not_run_again_when_its_worker_goes(redis_runtime):
    till, hang = Till(requires_approval=False), Hang()
    app, client = await coordinated(redis_runtime, chain(till.clerk(call("refund", order="1"), hang)))
    await app.host_agents(first := await redis_runtime())
    run = await client.submit("s", "x")
    await hang.started.wait()
    await first.close(timeout=0)
    await app.host_agents(await redis_runtime())
    assert (await text(run), till.orders, (await run.status()).usage.model_calls) == ("paid 1", ["1"], 2)


async def test_a_tool_that_blocks_for_five_leases_runs_once_also_through_a_shutdown(redis_runtime):
    calls, release = [], threading.Event()

    def block() -> str:
        calls.append(1)
        release.wait(120)
        return "done"

    agent = ChatAgent("a", model=ScriptedModel(call("block"), "beside it", echo), tools=[block])
    app, client = await coordinated(redis_runtime, chain(agent))
    await app.host_agents(first := await redis_runtime(lease=LEASE))
    run = await client.submit("s", "x")
    await eventually(lambda: calls)
    assert await text(await client.submit("s", "y")) == "beside it"
    await app.host_agents(await redis_runtime(lease=LEASE))
    closing = asyncio.create_task(first.close(timeout=120))
    await asyncio.sleep(5 * LEASE)
    release.set()
    await closing
    assert (await text(run), calls) == ("done", [1])


async def test_the_caller_of_a_run_that_redis_lost_gets_an_error_and_new_runs_work(tmp_path):
    redis = LocalRedis(tmp_path, program=await server_program(), config={"appendonly": "no"})
    async with redis, RedisRuntime(redis.url) as runtime:
        await App("test", [chain(Till().clerk(call("refund", order="1"), "Done."))]).host(runtime)
        client = Client(runtime)
        run = await client.submit("s", "x")
        await asked(run)
        result = asyncio.create_task(run.get(timeout=120))
        await redis.stop()
        await redis.start()
        with pytest.raises(NotFound, match="lost its data"):
            await result
        await eventually(client.apps)
        assert await text(await Client(runtime).submit("s", "y")) == "Done."
