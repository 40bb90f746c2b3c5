"""What runs that kill or block their worker cost the runs beside them, with default settings, on two workers.

This file is also the app that the workers load. The last line that it prints is JSON.

    python -m benchmarks.bystanders [BYSTANDERS [SECONDS_THAT_EACH_TAKES]]
"""

import asyncio
import json
import os
import sys
import tempfile
import time
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from broker_redis import LocalRedis, RedisRuntime
from orchestrations import App, ChatAgent, Client, RunFailed, SequentialOrchestration
from orchestrations.testing import ScriptedModel, call

BLOCK = 15  # seconds, which is longer than the lease


def note(what):
    with open("notes", "a") as notes:
        print(what, time.time(), file=notes)


def crash() -> str:
    """End the process."""
    note("death")
    os._exit(1)


async def block() -> str:
    """Block the event loop."""
    note("block")
    time.sleep(BLOCK)
    return "Done."


async def linger(seconds: float) -> str:
    """Take long."""
    note("slow")
    await asyncio.sleep(seconds)
    return "Done."


async def think(request):
    return await linger(float(request.messages[-1].content))


def user_of(tool):
    def reply(request):
        last = request.messages[-1]
        arguments = {"seconds": float(last.content)} if tool is linger and last.role != "tool" else {}
        return last.content if last.role == "tool" else call(tool.__name__, **arguments)

    return ChatAgent(f"{tool.__name__}_agent", model=ScriptedModel(default=reply), tools=[tool])


agents = [*map(user_of, (crash, block, linger)), ChatAgent("think_agent", model=ScriptedModel(default=think))]
app = App("rough", [SequentialOrchestration([agent], name=agent.name.removesuffix("_agent")) for agent in agents])


async def start_workers(stack, url, folder):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("OTEL_", "RETINUE_"))}
    command = sys.executable, "-m", "_retinue", "worker", __file__, "--redis", url, "--processes", "2"
    process = await asyncio.create_subprocess_exec(*command, env=env, cwd=folder, stderr=asyncio.subprocess.PIPE)
    stack.callback(process.kill)
    await process.stderr.readuntil(b"2 processes is ready")
    reading = asyncio.create_task(process.stderr.read())
    stack.callback(reading.cancel)


async def beside(culprits, bystanders, seconds):
    """Half of the bystanders wait for a model, and half are in a slow tool."""
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "notes").touch()

        def times(what):
            lines = (folder / "notes").read_text().splitlines()
            return [float(line.split()[1]) for line in lines if line.startswith(what)]

        url = (await stack.enter_async_context(LocalRedis())).url
        runtime = await stack.enter_async_context(RedisRuntime(url))
        await app.host_managers(runtime)
        await start_workers(stack, url, folder)
        client = Client(runtime, "rough")
        runs = [await client.submit(("think", "linger")[n % 2], str(seconds)) for n in range(bystanders)]
        while len(times("slow")) < bystanders:
            await asyncio.sleep(0.1)
        began = time.time()
        for run in [await client.submit(name, "Go.") for name in culprits]:
            with suppress(RunFailed):
                await run.get(timeout=600)
        figures = {"culprits_end_s": time.time() - began}
        await asyncio.gather(*(run.get(timeout=600) for run in runs))
        last_end = max([(await run.status()).ended for run in runs])
        if deaths := times("death"):
            figures |= {"deaths": len(deaths), "bystanders_end_after_last_death_s": last_end - max(deaths)}
        else:
            figures |= {"bystanders_end_s": last_end - began, "repeated_calls": len(times("slow")) - bystanders}
        return figures


async def main(bystanders=40, seconds=20):
    figures = {}
    for case, culprits in {"one_kills": ["crash"], "two_kill": ["crash", "crash"], "one_blocks": ["block"]}.items():
        found = await beside(culprits, bystanders, seconds)
        figures |= {f"{case}_{name}": round(value, 1) for name, value in found.items()}
    print(json.dumps(figures))


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
