"""Rate limits that a fleet shares."""

import asyncio

import pytest

from orchestrations import App, ChatAgent, Client, RateLimit, SequentialOrchestration
from tests.models.providers import Raw, Status, chunk
from tests.support.waiting import eventually, next_event

APP = """
import os
from orchestrations import App, ChatAgent, OpenAIModel, RateLimit, SequentialOrchestration

def team(name, **limit):
    model = OpenAIModel(name, rate_limit=RateLimit(**limit), settings={"user": str(os.getpid())})
    return SequentialOrchestration([ChatAgent(f"{name}-agent", model=model)], name=name)

app = App("shop", [team("requests", requests_per_minute=600), team("tokens", tokens_per_minute=600 * 300)])
"""
HOURS_A_CALL = RateLimit(requests_per_minute=0.006)  # so only `allow_one` lets a second call through


async def allow_one(runtime, name):
    await runtime.store.throttle(f"model/{name}/requests", rate=1, burst=0, amount=-10_000)


def spending(tokens):
    return Raw([chunk("stop", content="Hi."), {"usage": {"prompt_tokens": tokens - 1, "completion_tokens": 1}}])


def app(model):
    return App("test", [SequentialOrchestration([ChatAgent("a", model=model)], name="s")])


async def waits_for_the_limit(run, name):
    async def says_so():
        return f"the rate limit {name!r}" in ((await run.status()).waiting_for or "")

    await eventually(says_so)


async def test_four_workers_keep_to_one_limit(fleet, redis_runtime, serve):
    """Both limits come to ten calls a second. How much of them is used is measured by `benchmarks.limits`."""
    server = await serve(default=spending(300))
    (fleet.folder / "app.py").write_text(APP)
    env = {"OPENAI_BASE_URL": server.url}
    workers = [fleet.start("worker", "app.py", "--concurrency", 8, env=env) for _ in range(4)]
    await asyncio.gather(fleet.start("coordinator", "app.py", env=env), *workers)
    client = Client(await redis_runtime(), "shop")
    for name in ("requests", "tokens"):
        seen, began = len(server.requests), asyncio.get_running_loop().time()
        runs = await asyncio.gather(*(client.submit(name, "x" * 160) for _ in range(60)))
        await asyncio.gather(*(run.get() for run in runs))
        times = [time - began for time in server.times[seen:]]
        assert len({body["user"] for body in server.requests[seen:]}) == 4
        assert all(number <= 10 * time + 10 + 1 for number, time in enumerate(times, 1))


@pytest.mark.parametrize(("reply", "owed"), [(spending(5000), 5000), (spending(10), 10), (Status(400), 0)])
async def test_tokens_are_reserved_before_a_call_and_reconciled_after_it(reply, owed, runtime, serve):
    async def debt():
        """At a token a second, the wait is the number of tokens owed."""
        return await runtime.store.throttle("model/m/tokens", rate=1, burst=0, amount=0)

    async def respond(body):
        during.append(await debt())
        return reply

    during, began = [], asyncio.get_running_loop().time()
    await app((await serve(respond)).model(rate_limit=RateLimit(tokens_per_minute=60))).host(runtime)
    run = await Client(runtime, "test").submit("s", "x" * 4000)
    await asyncio.gather(run.get(), return_exceptions=True)
    after = await debt()
    refilled = asyncio.get_running_loop().time() - began + 1
    assert during == [pytest.approx(1000 + 4 + 256, abs=refilled)]
    assert after == pytest.approx(owed, abs=refilled)


async def test_one_workers_429_holds_back_another(redis_runtime, serve):
    server = await serve(Status(429, headers={"Retry-After": "1"}), default="Hi.")
    one, other = await redis_runtime(), await redis_runtime()
    await app(server.model(rate_limit=RateLimit())).host(one)
    elsewhere = SequentialOrchestration([ChatAgent("b", model=server.model(rate_limit=RateLimit()))], name="s")
    await App("other", [elsewhere]).host(other)
    await next_event(await Client(one, "test").submit("s", "First."), "retry")
    await (await Client(other, "other").submit("s", "Second.")).get()
    assert min(server.times[1:]) - server.times[0] >= 0.99


async def test_the_calls_of_a_killed_worker_leave_no_debt(fleet, redis_runtime, serve):
    server, runtime = await serve(default="Hi."), await redis_runtime()
    (fleet.folder / "app.py").write_text(APP.replace("requests_per_minute=600", "requests_per_minute=0.006"))
    doomed = await fleet.start("worker", "app.py", env={"OPENAI_BASE_URL": server.url})
    model = server.model("requests", rate_limit=HOURS_A_CALL)
    shop = App("shop", [SequentialOrchestration([ChatAgent("requests-agent", model=model)], name="requests")])
    await shop.host_managers(runtime)
    client = Client(runtime, "shop")
    await (await client.submit("requests", "Spends the limit.")).get()
    runs = [await client.submit("requests", "Waits.") for _ in range(20)]
    await waits_for_the_limit(runs[-1], "requests")
    await doomed.kill()
    await shop.host_agents(runtime)
    for number in range(1, 3):
        assert len(server.requests) == number
        await allow_one(runtime, "requests")
        await eventually(lambda before=number: len(server.requests) > before)
    assert 5000 < await runtime.store.throttle("model/requests/requests", rate=1, burst=0, amount=0) <= 10_000


async def test_calls_that_wait_hold_up_no_other_agent(make_runtime, serve):
    server, runtime = await serve(default="Hi."), await make_runtime(concurrency=4)
    free = SequentialOrchestration([ChatAgent("b", model=server.model("free"))], name="free")
    limited = SequentialOrchestration([ChatAgent("a", model=server.model(rate_limit=HOURS_A_CALL))], name="s")
    await App("test", [limited, free]).host(runtime)
    client = Client(runtime, "test")
    await (await client.submit("s", "Spends the limit.")).get()
    runs = [await client.submit("s", "Waits.") for _ in range(20)]
    await waits_for_the_limit(runs[0], "m")

    assert (await (await client.submit("free", "Free.")).get()).content == "Hi."
    assert [body["model"] for body in server.requests] == ["m", "free"]


@pytest.mark.parametrize("lane", [{"tenant": "other"}, {"tenant": "busy", "priority": "high"}])
async def test_a_run_of_another_lane_gets_the_next_permit(lane, runtime, serve):
    server = await serve(default="Hi.")
    await app(server.model(rate_limit=HOURS_A_CALL)).host(runtime)
    client = Client(runtime, "test")
    await (await client.submit("s", "Spends the limit.")).get()
    for run in [await client.submit("s", "Busy.", tenant="busy") for _ in range(20)]:
        await waits_for_the_limit(run, "m")
    await allow_one(runtime, "m")  # so the busy tenant has had its share
    await eventually(lambda: len(server.requests) == 2)
    await waits_for_the_limit(late := await client.submit("s", "Late.", **lane), "m")
    await allow_one(runtime, "m")
    await eventually(lambda: len(server.requests) == 3)
    assert server.requests[2]["messages"][-1]["content"] == "Late."
    await late.get()
