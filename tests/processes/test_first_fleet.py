from orchestrations import Client

APP = """
from orchestrations import App, FunctionAgent, SequentialOrchestration

app = App("shop", [SequentialOrchestration([FunctionAgent("a", lambda messages: "hello")], name="greet")])
"""


async def test_a_run_waits_for_a_worker_and_says_so(fleet, redis_runtime):
    (fleet.folder / "app.py").write_text(APP)
    await fleet.start("coordinator", "app.py")
    run = await Client(await redis_runtime(), "shop").submit("greet", "Hi.")
    await anext(run.events())
    assert "No worker hosts a" in (await run.status()).waiting_for
    worker = await fleet.start("worker", "app.py")
    assert (await run.get()).content == "hello"
    assert await worker.terminate() == 0
