"""Real hosts that are killed and frozen."""

import asyncio
import signal

from orchestrations import Client
from runtime_core import AgentId
from tests.redis.actors import COUNTER, Die, Hold, add, echo_app, host_counters
from tests.redis.servers import DAY, ask
from tests.support.waiting import eventually


async def test_killed_host_is_taken_over_without_waiting_for_its_lease(redis_url, connect, spawn, keys):
    victim, caller = await spawn(redis_url, DAY), await connect(redis_url)
    call = asyncio.create_task(caller.send_message(Hold(), COUNTER))
    await victim.prints("holding a")
    await host_counters(caller, opened=True)

    await victim.kill()

    assert (await call).value == 1
    assert len(await ask(redis_url, "XINFO", "CONSUMERS", keys["READY"] + "counter", "hosts")) == 1


async def test_frozen_host_is_taken_over_and_works_again_when_it_wakes(redis_url, connect, spawn):
    frozen, caller, other = await spawn(redis_url, 1), await connect(redis_url), await connect(redis_url)
    call = asyncio.create_task(caller.send_message(Hold(), COUNTER))
    await frozen.prints("holding a")
    frozen.signal(signal.SIGSTOP)
    await host_counters(other, opened=True)
    assert (await call).value == 1

    await other.stop()
    frozen.signal(signal.SIGCONT)

    assert await add(caller) == 2


async def test_frozen_host_keeps_its_turn_within_its_lease(redis_url, connect, spawn):
    frozen, other = await spawn(redis_url, DAY), await connect(redis_url)
    await other.tell(Hold(), COUNTER)
    await frozen.prints("holding a")
    gate = await host_counters(other)
    frozen.signal(signal.SIGSTOP)

    async def long_silent():
        return any(process.silent_for > 2 for process in await other.store.processes())

    await eventually(long_silent)
    assert await add(other, AgentId("counter", "b")) == 1
    assert gate.began == []


async def test_5000_calls_to_50_counters_are_exact_while_hosts_are_killed_and_frozen(redis_url, connect, spawn):
    hosts, caller = [await spawn(redis_url, 1.5) for _ in range(3)], await connect(redis_url)
    for host in hosts:
        await host.prints("ready")
    totals = {AgentId("counter", str(number)): [] for number in range(50)}

    async def count(actor):
        for _ in range(100):
            totals[actor].append(await add(caller, actor, seconds=0.005))

    async def reached(calls):
        await eventually(lambda: sum(map(len, totals.values())) >= calls, timeout=120)

    counting = asyncio.gather(*map(count, totals))
    for start in (0, 2000):
        await reached(start + 500)
        await hosts.pop(0).kill()
        hosts.append(await spawn(redis_url, 1.5))
        await reached(start + 1200)
        hosts[0].signal(signal.SIGSTOP)
        stopped = f":{hosts[0].pid}"

        async def lapsed(stopped=stopped):
            return not any(process.name.endswith(stopped) for process in await caller.store.processes())

        await eventually(lapsed)
        await reached(start + 2000)
        hosts[0].signal(signal.SIGCONT)
    await counting

    assert all(seen == list(range(1, 101)) for seen in totals.values())
    assert (await caller.save_state())["agents"] == {str(actor): {"total": 100} for actor in totals}


async def test_message_that_kills_its_worker_is_a_dead_letter_and_500_runs_beside_it_complete(
    redis_url, connect, spawn
):
    runtime = await connect(redis_url)
    await echo_app().host_managers(runtime)
    await runtime.tell(Die(), COUNTER)
    runs = await asyncio.gather(*(Client(runtime, "echo").submit("twice", str(number)) for number in range(500)))
    deaths = []

    async def supervise():
        while True:
            deaths.append(await (await spawn(redis_url, DAY, "runs")).wait())

    async def dead_letters():
        return (await runtime.store.dead_letters()).items

    supervisor = asyncio.create_task(supervise())
    try:
        answers = await asyncio.gather(*(run.get() for run in runs))
        letters = await eventually(dead_letters, timeout=150)
    finally:
        supervisor.cancel()

    assert [answer.content for answer in answers] == [f"{number}!!" for number in range(500)]
    assert [(letter.actor, letter.message_type) for letter in letters] == [(COUNTER, "Die")]
    assert deaths == [-signal.SIGKILL] * runtime.limits.crashes
