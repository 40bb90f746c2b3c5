"""How long a run waits behind another tenant's flood, and what lanes cost Redis. The last line that it prints is JSON.

python -m benchmarks.lanes [FLOOD [TENANTS]]
"""

import asyncio
import json
import statistics
import sys
import time

import uvloop

from .app import TEXT
from .rig import rig

SLOTS = 20
LATECOMERS = 5  # of each kind
AT_ONCE = 200  # submissions
MEASURED = 0.3  # the part of the queue that is worked off, so that most of its lanes wait throughout


async def submit_all(made, team, tenants):
    """Returns when the coordinator has queued every run for its agent."""
    for first in range(0, len(tenants), AT_ONCE):
        await asyncio.gather(*(made.client.submit(team, TEXT, tenant=each) for each in tenants[first:][:AT_ONCE]))
    while await queued(made, "bench"):
        await asyncio.sleep(0.05)


async def queued(made, type):
    return sum(each.ready for each in await made.runtime.store.backlog() if each.type == type)


async def wait_until_start(made, **lane):
    began = time.perf_counter()
    run = await made.client.submit("slow-model", TEXT, **lane)
    waits = [time.perf_counter() - began async for event in run.events() if event.type == "turn_started"]
    return waits[0]


async def behind_a_flood(flood):
    """The agent takes 500 ms. The high-priority runs are the flooding tenant's own."""
    async with rig("coordinator") as made:
        await submit_all(made, "slow-model", ["flooder"] * flood)
        await made.start("worker", "--concurrency", SLOTS)
        figures = {}
        for name in ("other_tenant", "high_priority"):
            waits = []
            for number in range(LATECOMERS):
                await asyncio.sleep(0.5 * number / LATECOMERS)  # the slots come free together, so vary the moment
                lane = {"tenant": "other"} if name == "other_tenant" else {"tenant": "flooder", "priority": "high"}
                waits.append(await wait_until_start(made, **lane))
            figures[f"{name}_wait_p50_ms"] = round(statistics.median(waits) * 1000)
            figures[f"{name}_wait_max_ms"] = round(max(waits) * 1000)
        return figures | {"flood_still_queued": await queued(made, "bench.slow")}


async def redis_us_per_turn(tenants, turns):
    """Redis's CPU time for an agent's turn. The coordinator is suspended meanwhile, so no other turn is counted."""
    async with rig("coordinator") as made:
        await submit_all(made, "echo", tenants)
        made.processes["coordinator"].suspend()
        await made.start("worker", "--concurrency", SLOTS)

        async def sample():
            info, left = await asyncio.gather(made.redis.info("cpu"), queued(made, "bench.echoer"))
            return info["used_cpu_sys"] + info["used_cpu_user"], left

        cpu_before, before = cpu, left = await sample()
        while left > max(0, before - turns):
            await asyncio.sleep(0.05)
            cpu, left = await sample()
        if left == before:
            raise RuntimeError("The queue was empty before the measurement began. Give more tenants.")
        return round((cpu - cpu_before) / (before - left) * 1e6)


async def main(flood=2000, tenants=10_000):
    figures = await behind_a_flood(flood)
    turns = int(MEASURED * tenants)
    cases = {
        "no_lanes": [None] * (tenants // 2),
        "10_tenants": [f"tenant-{number % 10}" for number in range(tenants // 2)],
        f"{tenants}_tenants": [f"tenant-{number}" for number in range(tenants)],
    }
    for name, queue in cases.items():
        figures[f"redis_us_per_turn_{name}"] = await redis_us_per_turn(queue, turns)
    print(json.dumps(figures))


if __name__ == "__main__":
    uvloop.run(main(*map(int, sys.argv[1:])))
