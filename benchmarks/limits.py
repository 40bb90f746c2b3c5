"""How much of one rate limit four workers use, and by how much they ever exceed it.

The limit on requests is also measured while a worker is killed, and while waiting runs are cancelled.

This file is also the app that the workers and the coordinator load. The last line that it prints is JSON.
"""

import argparse
import asyncio
import json
import os
import random
import sys
import time
from contextlib import AsyncExitStack, suppress

from broker_redis import LocalRedis, RedisRuntime
from orchestrations import App, ChatAgent, Client, OpenAIModel, RateLimit, RunCancelled, SequentialOrchestration

WORKERS = 4
PER_SECOND = {"requests": 20, "tokens": 10_000}
TASK = "x" * 1000
TOKENS = (300, 700)  # what a call really uses. About 500 are reserved for it.


def team(unit):
    limit = RateLimit(**{f"{unit}_per_minute": PER_SECOND[unit] * 60})
    model = OpenAIModel(unit, api_key="unused", rate_limit=limit, settings={"user": str(os.getpid())})
    return SequentialOrchestration([ChatAgent(f"{unit}-agent", model=model)], name=unit)


async def serve(stack, calls):
    """Notes when each call comes, from which process, and what it costs."""
    from aiohttp import web

    sizes = random.Random(0)

    async def complete(request):
        body, tokens = await request.json(), sizes.randint(*TOKENS)
        calls.append({"at": time.monotonic(), "worker": body["user"], "requests": 1, "tokens": tokens})
        await asyncio.sleep(0.1)
        choice = {"delta": {"content": "Hi."}, "finish_reason": "stop"}
        reply = {"choices": [choice], "usage": {"prompt_tokens": 250, "completion_tokens": tokens - 250}}
        return web.Response(text=f"data: {json.dumps(reply)}\n\ndata: [DONE]\n\n", content_type="text/event-stream")

    server = web.Application()
    server.router.add_post("/chat/completions", complete)
    runner = web.AppRunner(server, access_log=None)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    return f"http://127.0.0.1:{runner.addresses[0][1]}"


async def start(stack, env, role, *flags):
    command = sys.executable, "-m", "_retinue", role, __file__, *flags
    child = await asyncio.create_subprocess_exec(*command, env=env, stderr=asyncio.subprocess.PIPE)
    stack.push_async_callback(child.wait)
    stack.callback(lambda: child.returncode is None and child.kill())
    await child.stderr.readuntil(b"is ready")
    stack.callback(asyncio.create_task(child.stderr.read()).cancel)  # a full pipe would stop the child
    return child


async def until_called(calls, count):
    while len(calls) < count:
        await asyncio.sleep(0.05)


async def kill_one(workers, runs, calls):
    await until_called(calls, len(runs) // 3)
    workers[0].kill()


async def cancel_half(workers, runs, calls):
    """Every other run, a little before its turn."""
    for number in range(30, len(runs), 2):
        await until_called(calls, number // 2)
        await runs[number].cancel()


def figures(calls, unit, label):
    """The excess is that of the worst span between any two calls. The share leaves out the opening burst."""
    rate, level, excess, previous = PER_SECOND[unit], 0.0, 0.0, calls[0]["at"]
    for call in calls:
        level = max(0.0, level - rate * (call["at"] - previous)) + call[unit]
        excess, previous = max(excess, level), call["at"]
    steady = [call for call in calls if call["at"] >= calls[0]["at"] + 1]
    used = sum(call[unit] for call in steady[:-1]) / (rate * (steady[-1]["at"] - steady[0]["at"]))
    return {
        f"{label}_limit_per_s": rate,
        f"{label}_share_used": round(used, 3),
        f"{label}_largest_excess": round(excess, 1),
        f"{label}_workers": len({call["worker"] for call in calls}),
    }


async def measure(runs):
    async with AsyncExitStack() as stack:
        redis, calls, result = await stack.enter_async_context(LocalRedis()), [], {"runs": runs}
        env = {name: value for name, value in os.environ.items() if not name.startswith(("OTEL_", "RETINUE_"))}
        env |= {"RETINUE_REDIS_URL": redis.url, "OPENAI_BASE_URL": await serve(stack, calls)}
        starting = [start(stack, env, "worker", "--concurrency", "8") for _ in range(WORKERS)]
        _, *workers = await asyncio.gather(start(stack, env, "coordinator"), *starting)
        client = Client(await stack.enter_async_context(RedisRuntime(redis.url)), "limits")
        for label, unit, count, disturb in (
            ("requests", "requests", runs, None),
            ("tokens", "tokens", runs, None),
            ("cancels", "requests", 2 * runs, cancel_half),
            ("kill", "requests", runs, kill_one),
        ):
            calls.clear()
            submitted = await asyncio.gather(*(client.submit(unit, TASK) for _ in range(count)))
            if disturb:
                await disturb(workers, submitted, calls)
            for run in submitted:
                with suppress(RunCancelled):
                    await run.get()
            result |= figures(calls, unit, label)
        return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400, metavar="N", help="for each case; about 20 run in a second")
    if (runs := parser.parse_args().runs) < 100:
        parser.error("--runs must be 100 or more")
    print(json.dumps(asyncio.run(measure(runs))))
else:
    app = App("limits", [team(unit) for unit in PER_SECOND])
