"""The two loops that time Retinue and every peer."""

import asyncio
import time


async def one_at_a_time(call, seconds):
    """Sorted latencies, in ms, of back-to-back calls."""
    latencies, deadline = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline:
        await call()
        latencies.append((time.perf_counter() - start) * 1000)
    return sorted(latencies)


async def per_second(call, in_flight, seconds):
    """Closed-loop rate. Calls still in flight at the deadline are awaited and counted."""
    done, start = 0, time.perf_counter()

    async def lane():
        nonlocal done
        while time.perf_counter() - start < seconds:
            await call()
            done += 1

    await asyncio.gather(*(lane() for _ in range(in_flight)))
    return round(done / (time.perf_counter() - start), 2)


def percentile(ordered, fraction):
    return round(ordered[int(len(ordered) * fraction)], 3)
