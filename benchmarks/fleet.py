"""What a fleet of LLM agents meets: slow models, many streams, and idle hours."""

import asyncio
import statistics
import sys
import time
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp

from .app import TEXT
from .peers.timing import per_second, percentile
from .rig import rig


async def scale_out():
    async with rig("coordinator") as fleet:

        async def rate(workers):
            # Twice as many runs as slots keeps every slot busy. Only ends inside the window count.
            ends = []

            async def run():
                await fleet.run("slow-model")
                ends.append(time.perf_counter())

            began = time.perf_counter()
            await per_second(run, 40 * workers, 12)
            return round(sum(2 <= end - began < 12 for end in ends) / 10, 1)

        await fleet.start("worker", "--concurrency", 20)
        one = await rate(1)
        backlog = [await fleet.client.submit("slow-model", TEXT) for _ in range(300)]
        await fleet.start("worker", "--concurrency", 20, name="new")
        ready, new = time.time(), f":{fleet.processes['new'].pid}"
        await asyncio.gather(*(run.get() for run in backlog))
        turns = [event for run in backlog async for event in run.events() if event.type == "turn_started"]
        first = min(event.time for event in turns if event.data["process"].endswith(new))
        await asyncio.gather(*(fleet.start("worker", "--concurrency", 20) for _ in range(6)))
        eight = await rate(8)
        return {
            "runs_per_s_1": one,
            "runs_per_s_8": eight,
            "ratio": round(eight / one, 2),
            "first_turn_after_ready_s": round(first - ready, 3),
        }


@asynccontextmanager
async def streaming_model():
    script = Path(__file__).with_name("model_server.py")
    server = await asyncio.create_subprocess_exec(sys.executable, script, stdout=asyncio.subprocess.PIPE)
    try:
        yield (await server.stdout.readline()).decode().strip()
    finally:
        server.kill()
        await server.wait()


async def token_delays(fleet, chunks):
    """Milliseconds from the model server's write to the client's event."""
    run, delays = await fleet.client.submit("stream", str(chunks)), []
    async for event in run.events():
        if event.type == "delta":
            delays += [(time.time() - float(sent)) * 1000 for sent in event.text.split()]
    return sorted(delays)


async def streams():
    async with streaming_model() as url, rig("coordinator", BENCH_MODEL_URL=url) as fleet:
        await fleet.start("worker", "--concurrency", 1001)
        await token_delays(fleet, 2)
        light = await token_delays(fleet, 50)
        began, cpu = time.perf_counter(), fleet.cpu_seconds()
        runs = await asyncio.gather(*(fleet.client.submit("stream", "150") for _ in range(1000)))
        loaded = asyncio.create_task(token_delays(fleet, 150))
        results, peak = asyncio.gather(*(run.get() for run in runs)), 0
        while not results.done():
            peak = max(peak, fleet.rss_mib("worker"))
            await asyncio.wait([results], timeout=0.5)
        seconds = time.perf_counter() - began
        cores = {name: round((now - cpu[name]) / seconds, 2) for name, now in fleet.cpu_seconds().items()}
        assert all(len(result.content.split()) == 150 for result in results.result())
        async with aiohttp.ClientSession() as http, http.get(f"{url}/counts") as response:
            counts = await response.json()
        return {
            "token_p50_ms": percentile(light, 0.5),
            "token_max_ms": round(light[-1], 1),
            "token_p50_loaded_ms": percentile(await loaded, 0.5),
            "streams_at_once": counts["peak"],
            "repeated_calls": counts["requests"] - 1003,  # a lost lease would repeat one
            "worker_peak_mib": round(peak),
            "seconds_for_30_s_streams": round(seconds, 1),
            "cores": cores,
        }


async def idle():
    async with rig("worker", "coordinator") as fleet:
        await fleet.run("chain")
        before = fleet.cpu_seconds()
        await asyncio.sleep(20)
        percent = {name: round((now - before[name]) / 20 * 100, 2) for name, now in fleet.cpu_seconds().items()}
    times = []
    for _ in range(11):
        began = time.perf_counter()
        command = Path(sys.executable).with_name("retinue")
        await (await asyncio.create_subprocess_exec(command, "--help", stdout=asyncio.subprocess.DEVNULL)).wait()
        times.append(time.perf_counter() - began)
    return {"percent_of_a_core": percent, "help_s": round(statistics.median(times), 3)}
