"""The workloads that the peers run too. Replies are instant, so they measure the runtime alone."""

import asyncio
import itertools
import time

from runtime_core import AgentId

from .app import TEXT, Note
from .peers.timing import one_at_a_time, per_second, percentile
from .rig import rig


async def calls():
    async with rig("worker") as fleet:
        actors = itertools.cycle([AgentId("counter", str(key)) for key in range(100)])

        def one():
            return fleet.runtime.send_message(Note(TEXT), AgentId("counter", "0"))

        def spread():
            return fleet.runtime.send_message(Note(TEXT), next(actors))

        await one_at_a_time(one, 1)
        latencies = await one_at_a_time(one, 3)
        await per_second(spread, 256, 1)
        rate, costs = await fleet.costs(per_second(spread, 256, 4))
        return {"p50_ms": percentile(latencies, 0.5), "p99_ms": percentile(latencies, 0.99), "per_s": rate, **costs}


async def _sequential(team):
    async with rig("worker", "coordinator") as fleet:
        await per_second(lambda: fleet.run(team), 64, 1)
        median = percentile(await one_at_a_time(lambda: fleet.run(team), 2), 0.5)
        rate, costs = await fleet.costs(per_second(lambda: fleet.run(team), 64, 4), 3)
        return {"p50_ms": median, "runs_per_s": rate, **costs}


async def sequential_functions():
    return await _sequential("functions")


async def sequential_chat():
    return await _sequential("chain")


async def group_chat():
    async with rig("worker", "coordinator") as fleet:
        assert (await (await fleet.run("chat30")).status()).turns == 30
        result = {"run_30_ms": percentile(await one_at_a_time(lambda: fleet.run("chat30"), 2), 0.5)}
        before = (await fleet.redis.info("memory"))["used_memory_dataset"]
        latencies = await one_at_a_time(lambda: fleet.run("chat300"), 3)
        stored = (await fleet.redis.info("memory"))["used_memory_dataset"] - before
        result["run_300_ms"] = percentile(latencies, 0.5)
        result["run_300_stored_mib"] = round(stored / len(latencies) / 2**20, 2)
        rate, costs = await fleet.costs(per_second(lambda: fleet.run("chat30"), 16, 4), 30)
        return {**result, "turns_per_s": round(30 * rate), **costs}


async def soak():
    async with rig("worker", "coordinator") as fleet:

        async def rate_of(count):
            todo, began = iter(range(count)), time.perf_counter()

            async def lane():
                for _ in todo:
                    await fleet.run("chain")

            await asyncio.gather(*(lane() for _ in range(64)))
            return round(count / (time.perf_counter() - began))

        await rate_of(2000)
        before = {name: fleet.rss_mib(name) for name in ("client", "coordinator", "worker")}
        rates = [await rate_of(4000) for _ in range(5)]
        growth = {name: round(fleet.rss_mib(name) - mib, 1) for name, mib in before.items()}
        return {"runs_per_s_by_fifth": rates, "growth_mib": growth}
