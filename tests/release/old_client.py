"""Load from a client of release 1.0. It prints the id of each run that was accepted, until it is shut out."""

import asyncio
import itertools
import os

from broker_redis import RedisRuntime
from orchestrations import App, Client, FunctionAgent, SequentialOrchestration
from runtime_core import ConfigurationError

PATTERNS = ("sequential", "concurrent", "chat", "handoff", "magentic")
LANES = 12

unhosted = App("unhosted", [SequentialOrchestration([FunctionAgent("a", lambda messages: "Begun.")], name="team")])


async def main():
    runtime = RedisRuntime(os.environ["RETINUE_REDIS_URL"], namespace=os.environ["RETINUE_NAMESPACE"])
    client, numbers = Client(runtime), itertools.count()

    async def one(answers=True):
        number = next(numbers)
        run = await client.submit(PATTERNS[number % len(PATTERNS)], f"Do run-{number}.", run_id=f"run-{number}")
        print("accepted", run.run_id, flush=True)
        async for event in run.events():
            if event.request:
                if not answers:
                    return
                await run.answer(event.request.id, approve=True)

    async def lane():
        while True:
            await one()

    await unhosted.host_agents(runtime)
    await client.submit("unhosted.team", "Wait.", run_id="queued")
    await asyncio.gather(*(one() for _ in PATTERNS))
    await asyncio.gather(*(one(answers=False) for _ in PATTERNS))
    print("under load", flush=True)
    try:
        await asyncio.gather(*(lane() for _ in range(LANES)))
    except ConfigurationError as error:
        print("shut out:", error, flush=True)
    await runtime.close()


if __name__ == "__main__":
    asyncio.run(main())
