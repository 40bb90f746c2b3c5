"""What ten times the steps of a workflow cost, and sixteen times the members of a team, with two coordinators.

This file is also the app that the worker and the coordinators load. The last line that it prints is JSON.
"""

import argparse
import asyncio
import json
import os
import statistics
import sys
import time
from contextlib import AsyncExitStack, asynccontextmanager

import psutil
import uvloop

from benchmarks.app import TEXT, reply
from benchmarks.rig import rig
from orchestrations import App, ConcurrentOrchestration, FunctionAgent, workflow

COORDINATORS = ("coordinator-1", "coordinator-2")

member = FunctionAgent("member", reply)


def tasks(count):
    return [f"{number:08}{TEXT[8:]}" for number in range(int(count))]


@workflow(members=[member])
async def wide(flow, count):
    return len(await asyncio.gather(*(flow.run(member, task) for task in tasks(count))))


@workflow(members=[member])
async def long(flow, count):
    return len([await flow.run(member, task) for task in tasks(count)])


@workflow(members=[member])
async def mapped(flow, count):
    return len(await flow.map(member, tasks(count)))


async def start(stack, env, role):
    command = sys.executable, "-m", "_retinue", role, "benchmarks.width"
    child = await asyncio.create_subprocess_exec(*command, env=env, stderr=asyncio.subprocess.PIPE, limit=2**20)
    stack.push_async_callback(child.wait)
    stack.callback(child.kill)
    await child.stderr.readuntil(b"is ready")
    stack.callback(asyncio.create_task(child.stderr.read()).cancel)  # a full pipe would stop the child
    return psutil.Process(child.pid)


@asynccontextmanager
async def fleet(members=1):
    async with rig() as made, AsyncExitStack() as stack:
        env = {name: value for name, value in os.environ.items() if not name.startswith(("OTEL_", "RETINUE_"))}
        env |= {"RETINUE_REDIS_URL": made.server.url, "BENCH_MEMBERS": str(members)}
        for name in ("worker", *COORDINATORS):
            made.processes[name] = await start(stack, env, name.partition("-")[0])
        await made.redis.config_set("auto-aof-rewrite-percentage", 0)  # a rewrite would shrink what is measured
        yield made


async def counters(made):
    cpu = made.cpu_seconds()
    return {
        "s": time.perf_counter(),
        "written_mib": (await made.redis.info("persistence"))["aof_current_size"] / 2**20,
        "coordinators_cpu_s": sum(cpu[name] for name in COORDINATORS),
    }


async def cost(made, team, size, runs=1):
    """The mean of `runs` runs, one after another."""
    before = await counters(made)
    for _ in range(runs):
        result = await (await made.client.submit(team, str(size))).get()
        assert (result if isinstance(result, int) else len(result)) == size
    return {name: (value - before[name]) / runs for name, value in (await counters(made)).items()}


async def median_cost(made, team, size, repeats, runs=1):
    costs = [await cost(made, team, size, runs) for _ in range(repeats)]
    return {name: statistics.median(each[name] for each in costs) for name in costs[0]}


def compared(name, small, large):
    figures = {}
    for unit in small:
        figures[f"{name}_small_{unit}"], figures[f"{name}_large_{unit}"] = small[unit], large[unit]
        figures[f"{name}_ratio_{unit}"] = large[unit] / small[unit]
    return figures


async def measure(steps, items, members, repeats):
    figures = {"steps": steps, "items": items, "members": members}
    # A small case is run as often as it fits in the large one, since CPU time is counted in ticks of 10 ms.
    async with fleet() as made:
        for shape in ("wide", "long"):
            await cost(made, shape, steps)  # warms up
            small = await median_cost(made, shape, steps, repeats, runs=10)
            figures |= compared(shape, small, await median_cost(made, shape, 10 * steps, repeats))
        figures |= {f"map_{unit}": value for unit, value in (await cost(made, "mapped", items)).items()}
    teams = []
    for size, runs in ((members, 16), (16 * members, 1)):
        async with fleet(size) as made:
            await cost(made, "team", size)
            teams.append(await median_cost(made, "team", size, repeats, runs))
    return {name: round(value, 3) for name, value in (figures | compared("team", *teams)).items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200, metavar="N", help="of the small workflows")
    parser.add_argument("--items", type=int, default=10_000, metavar="N", help="of the map")
    parser.add_argument("--members", type=int, default=50, metavar="N", help="of the small team")
    parser.add_argument("--repeats", type=int, default=3, metavar="N", help="of each comparison; the median counts")
    given = vars(parser.parse_args())
    if min(given.values()) < 1:
        parser.error("every number must be 1 or more")
    print(json.dumps(uvloop.run(measure(**given))))
else:
    members = [FunctionAgent(f"member-{number}", reply) for number in range(int(os.environ.get("BENCH_MEMBERS", 1)))]
    app = App("bench", [wide, long, mapped, ConcurrentOrchestration(members, name="team")])
