import asyncio
import re
from collections import Counter

from orchestrations import Client
from tests.support.model_server import ModelServer
from tests.support.waiting import eventually

RUNS = 40
AGENTS = ("first", "second", "third")
APP = f"""
import os
from orchestrations import App, ChatAgent, OpenAIModel, SequentialOrchestration, ToolContext

def stamp(ctx: ToolContext) -> str:
    '''Stamp the form.'''
    with open("stamps", "a") as stamps:
        stamps.write(f"{{ctx.run_id}} {{ctx.agent}}\\n")
    return "Stamped."

model = OpenAIModel(f"pid{{os.getpid()}}")
team = [ChatAgent(name, model=model, instructions=f"You are {{name}}.", tools=[stamp]) for name in {AGENTS}]
app = App("office", [SequentialOrchestration(team, name="file")])
"""


def place(body):
    """The run, the agent, and whether its tool has answered."""
    text = " ".join(str(message["content"]) for message in body["messages"])
    return re.search(r"form\d+", text)[0], re.search(r"You are (\w+)", text)[1], body["messages"][-1]["role"] == "tool"


async def test_killing_a_worker_and_the_coordinator_loses_no_run_and_repeats_no_recorded_call(fleet, redis_runtime):
    held, release = {}, asyncio.Event()

    async def respond(body):
        run, agent, stamped = place(body)
        if agent == "second" and stamped:
            held[run] = body["model"]
            await release.wait()
        return f"{agent} filed {run}" if stamped else [("stamp", {})]

    (fleet.folder / "app.py").write_text(APP)
    async with ModelServer(respond) as server:
        fleet.env["OPENAI_BASE_URL"] = server.url
        # Neither worker has room for all the runs, so each is sure to be in the middle of some.
        worker = ("worker", "app.py", "--concurrency", RUNS - 10)
        coordinator, victim, _ = await asyncio.gather(
            fleet.start("coordinator", "app.py"), fleet.start(*worker), fleet.start(*worker)
        )
        client = Client(await redis_runtime(), "office")
        runs = [await client.submit("file", f"form{number}", run_id=f"form{number}") for number in range(RUNS)]
        # Now every run is inside a turn that has one model call and one tool call on record.
        await eventually(lambda: len(held) == RUNS, timeout=120)
        in_flight = {run for run, model in held.items() if model == f"pid{victim.pid}"}
        await asyncio.gather(victim.kill(), coordinator.kill())
        release.set()
        await fleet.start("coordinator", "app.py")
        results = await asyncio.gather(*(run.get() for run in runs))

    assert [result.content for result in results] == [f"third filed {run.run_id}" for run in runs]
    assert len(in_flight) >= 10
    places = [(run.run_id, agent) for run in runs for agent in AGENTS]
    once = Counter((*each, stamped) for each in places for stamped in (False, True))
    assert Counter(map(place, server.requests)) == once + Counter((run, "second", True) for run in in_flight)
    assert sorted((fleet.folder / "stamps").read_text().splitlines()) == sorted(map(" ".join, places))
