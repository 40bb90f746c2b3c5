"""Tenants and priorities: fair shares, and what an app allows a tenant."""

import asyncio

import pytest

from orchestrations import (
    App,
    ChatAgent,
    ChatMessage,
    Client,
    Finish,
    FunctionAgent,
    RateLimit,
    RunConflict,
    RunFailed,
    TenantLimits,
    _tenants,
    workflow,
)
from orchestrations._runs.manager import actor
from orchestrations.testing import ScriptedModel
from runtime_core import ConfigurationError, Limits
from tests.runs.cast import Judged, Till, adds, asked, chain, panel, reaches, text
from tests.support.shards import one_shard
from tests.support.waiting import eventually


class Turnstile:
    """An agent that works until it is let go, and the tasks in the order in which it began them."""

    def __init__(self):
        self.began, self.at_work, self.most = [], 0, 0
        self._passes = asyncio.Semaphore(0)
        self.agent = FunctionAgent("slow", self._work)

    async def _work(self, messages):
        self.began.append(messages[-1].content)
        self.at_work += 1
        self.most = max(self.most, self.at_work)
        try:
            await self._passes.acquire()
        finally:
            self.at_work -= 1
        return "done"

    def let_go(self, count):
        for _ in range(count):
            self._passes.release()

    async def has_begun(self, count):
        await eventually(lambda: len(self.began) >= count)


async def waits_for_seat(run):
    async def check():
        return "as many runs at work" in ((await run.status()).waiting_for or "")

    await eventually(check)


@pytest.mark.parametrize(
    ("flood", "other"),
    [
        ({"tenant": "acme"}, {"tenant": "bolt"}),
        ({}, {"tenant": "bolt"}),
        ({"tenant": "acme"}, {"tenant": "acme", "priority": "high"}),
    ],
)
@one_shard
async def test_another_tenant_or_a_higher_priority_starts_at_the_next_free_slot(redis_runtime, flood, other):
    turnstile = Turnstile()
    app = App("test", [chain(panel(turnstile.agent, name="inner"))])
    await app.host_managers(coordinator := await redis_runtime())
    await app.host_agents(await redis_runtime(concurrency=4))
    client = Client(coordinator)
    runs = await asyncio.gather(*(client.submit("s", "flood", **flood) for _ in range(200)))
    await reaches(runs[-1], "running")
    await turnstile.has_begun(4)
    await reaches(await client.submit("s", "other", **other), "running")
    turnstile.let_go(1)
    await turnstile.has_begun(5)
    assert turnstile.began[4] == "other"


async def test_a_follow_up_a_retry_and_a_fork_keep_the_tenant_and_no_other_can_take_it_over(host):
    client = await host(chain(ChatAgent("a", model=ScriptedModel("Hello.", ValueError("down"), default="Again."))))
    first = await client.submit("s", "x", run_id="r", tenant="acme/é", priority="low")
    await first.get(timeout=60)
    for options in ({"run_id": "r"}, {"conversation_id": "r"}):
        with pytest.raises(RunConflict):
            await client.submit("s", "x", tenant="bolt", **options)
    second = await client.submit("s", "y", conversation_id="r", priority="high")
    await reaches(second, "failed")
    runs = [first, second, await second.retry(), await first.fork(0)]
    await client.submit("s", "x")
    found = [(status.tenant, status.priority) for status in [await run.status() for run in runs]]
    assert found == [("acme/é", priority) for priority in ("low", "high", "high", "low")]
    assert {each.run_id for each in (await client.runs(tenant="acme/é")).items} == {run.run_id for run in runs}


@pytest.mark.parametrize("options", [{"tenant": ""}, {"tenant": 5}, {"tenant": "a" * 513}, {"priority": "urgent"}])
async def test_a_bad_tenant_or_priority_is_refused(host, options):
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        await (await host(chain(adds("a")))).submit("s", "x", **options)


async def test_a_tenant_has_only_so_many_runs_at_work_and_others_do_not_wait_for_it(host):
    turnstile = Turnstile()
    limits = {"acme": TenantLimits(runs=2)}
    client = await host(chain(turnstile.agent), tenant_limits=limits.get)
    runs = [await client.submit("s", "acme", tenant="acme") for _ in range(11)]
    await turnstile.has_begun(2)
    runs.append(await client.submit("s", "acme", tenant="acme"))
    await waits_for_seat(runs[-1])
    assert (await runs[-1].status()).state == "queued"
    runs += [await client.submit("s", "bolt", tenant="bolt") for _ in range(3)]
    await turnstile.has_begun(5)
    runs.append(await client.submit("s", "urgent", tenant="acme", priority="high"))
    await waits_for_seat(runs[-1])
    turnstile.let_go(1)
    await turnstile.has_begun(6)
    assert turnstile.began[5] == "urgent"
    turnstile.let_go(15)
    assert {await text(run) for run in runs} == {"done"}
    assert turnstile.most == 5


@pytest.mark.parametrize("end", ["cancel", "delete"])
async def test_a_seat_is_freed_however_its_run_goes(host, end):
    turnstile = Turnstile()
    client = await host(chain(turnstile.agent), tenant_limits=TenantLimits(runs=1))
    seated = await client.submit("s", "a", tenant="acme")
    await turnstile.has_begun(1)  # else a run on another shard could ask for the seat first
    await waits_for_seat(waiting := await client.submit("s", "b", tenant="acme"))
    await waits_for_seat(await client.submit("s", "c", tenant="acme"))
    for run in (waiting, seated):
        await (run.cancel() if end == "cancel" else client.delete_conversation(run.conversation_id))
    await turnstile.has_begun(2)
    assert turnstile.began == ["a", "c"]


async def test_a_run_that_waits_for_a_person_has_no_seat_and_queues_again(host):
    till, turnstile = Till(), Turnstile()
    client = await host(
        chain(till.clerk()), chain(turnstile.agent, name="slow_team"), tenant_limits=TenantLimits(runs=1)
    )
    [request] = await asked(asking := await client.submit("s", "x", tenant="acme"))
    await client.submit("slow_team", "x", tenant="acme")
    await turnstile.has_begun(1)
    await asking.answer(request.id, approve=True)
    await waits_for_seat(asking)
    assert till.orders == []
    turnstile.let_go(1)
    assert await text(asking) == "paid 17"


async def test_a_failed_run_gives_up_its_seat_and_its_retry_and_fork_get_one(host):
    broken = [True]

    @workflow(members=[a := adds("a")])
    async def shaky(flow, task):
        if broken:
            raise ValueError("not yet")
        await flow.sleep(0.01)
        return (await flow.run(a, task)).content

    client = await host(shaky, tenant_limits=TenantLimits(runs=1))
    runs = [await client.submit("shaky", "x", tenant="acme") for _ in range(2)]
    for run in runs:
        await reaches(run, "failed")
    broken.clear()
    assert [await run.get(timeout=60) for run in (await runs[0].retry(), await runs[1].fork(0))] == ["x+a"] * 2


async def test_far_more_runs_than_seats_all_get_through(host):
    client = await host(chain(adds("a")), tenant_limits=TenantLimits(runs=120))
    priorities = ("low", "normal", "high") * 100
    runs = await asyncio.gather(*(client.submit("s", "x", tenant="acme", priority=each) for each in priorities))
    assert {await text(run) for run in runs} == {"x+a"}


async def test_a_tenants_spending_is_counted_over_its_runs_and_managers_until_the_period_ends(host, monkeypatch):
    period = ["first"]
    monkeypatch.setattr(_tenants.Allowance, "current", lambda self: (f"{self.scope}{period[0]}", 1000.0))
    model, limits = ScriptedModel(default="Fine."), {}
    client = await host(Judged(ChatAgent("a", model=model), model), tenant_limits=limits.get)
    await (unlimited := await client.submit("s", "x")).get(timeout=60)
    one_run = (await unlimited.status()).usage.total_tokens
    limits["acme"] = limits["bolt"] = TenantLimits(tokens=2 * one_run)
    for _ in range(2):
        await (await client.submit("s", "x", tenant="acme")).get(timeout=60)
    calls, refused = len(model.requests), await client.submit("s", "x", tenant="acme")
    with pytest.raises(RunFailed, match="tenant has spent"):
        await refused.get(timeout=60)
    assert ((await refused.status()).stop_reason, len(model.requests)) == ("tenant_budget", calls)
    assert await text(await client.submit("s", "x", tenant="bolt")) == "Fine."
    period[0] = "second"
    assert await text(await refused.retry()) == "Fine."


async def test_the_counters_of_a_period_are_deleted_after_it(host, runtime, monkeypatch):
    monkeypatch.setattr("orchestrations._agents.spending._CLOCK_DRIFT", 0.0)
    monkeypatch.setattr(_tenants.Allowance, "current", lambda self: ("period", 0.0))
    client = await host(chain(ChatAgent("a", model=ScriptedModel("Fine."))), tenant_limits=TenantLimits(tokens=1000))
    effects = runtime.effects()
    effects.put_document("witness", "w", None, scope="period")
    await runtime.apply(effects)
    await (await client.submit("s", "x", tenant="acme")).get(timeout=60)
    assert await runtime.store.document("witness", "w", until={"_never": ""}) is None


@pytest.mark.parametrize(("now", "scope", "left"), [(7199.0, "t:3600x1", 1.0), (7200.0, "t:3600x2", 3600.0)])
def test_periods_count_from_the_epoch(monkeypatch, now, scope, left):
    monkeypatch.setattr(_tenants.time, "time", lambda: now)
    assert _tenants.Allowance(scope="t:", tokens=1, cost=None, period=3600).current() == (scope, left)


async def test_a_run_with_a_seat_starts_nothing_after_its_cancel(redis_runtime):
    spoke, turnstile = [], Turnstile()
    app = App("test", [chain(turnstile.agent, adds("next", spoke))], tenant_limits=TenantLimits(runs=1))
    await app.host_agents(worker := await redis_runtime())
    await app.host_managers(coordinator := await redis_runtime())
    run = await Client(worker).submit("s", "x", tenant="acme")
    await turnstile.has_begun(1)
    await coordinator.close()
    await run.cancel()
    await eventually(lambda: not turnstile.at_work)
    await app.host_managers(worker)
    await reaches(run, "cancelled")
    assert spoke == []


async def test_a_coordinator_without_the_limit_obeys_that_of_the_runs_version(redis_runtime):
    turnstile = Turnstile()
    await App("test", [chain(turnstile.agent)], version="1").host(await redis_runtime())
    await App("test", [chain(turnstile.agent)], version="2", tenant_limits=TenantLimits(runs=2)).host(
        await redis_runtime()
    )
    client = Client(await redis_runtime())
    runs = [await client.submit("s", "x", tenant="acme") for _ in range(30)]
    await waits_for_seat(runs[-1])
    for done in range(1, 31):
        await turnstile.has_begun(min(done + 1, 30))
        turnstile.let_go(1)
    assert ({await text(run) for run in runs}, turnstile.most) == ({"done"}, 2)


async def test_a_run_that_is_too_large_to_keep_leaves_its_seat(make_runtime):
    runtime = await make_runtime(limits=Limits(state_size=10_000))
    team = panel(FunctionAgent("long", lambda messages: messages[-1].content * 1000), Till().clerk())
    await App("test", [team, chain(adds("a"), name="short")], tenant_limits=TenantLimits(runs=1)).host(runtime)
    await reaches(await Client(runtime).submit("s", "x" * 50, tenant="acme"), "failed")
    assert await text(await Client(runtime).submit("short", "x", tenant="acme")) == "x+a"


async def test_calls_that_waited_for_a_rate_limit_do_not_start_once_the_tenant_has_spent_all(host):
    model = ScriptedModel(default="Fine.")
    model.rate_limit = RateLimit(requests_per_minute=600)
    client = await host(chain(ChatAgent("a", model=model)), tenant_limits=TenantLimits(tokens=1))
    runs = await asyncio.gather(*(client.submit("s", "x", tenant="acme") for _ in range(25)))
    ends = await asyncio.gather(*(run.get(timeout=60) for run in runs), return_exceptions=True)
    assert {end.stop_reason for end in ends if isinstance(end, RunFailed)} == {"tenant_budget"}
    assert len(model.requests) == sum(not isinstance(end, RunFailed) for end in ends) < 25


async def test_a_run_that_is_in_line_behind_a_rate_limits_waiters_says_so(make_runtime):
    model = ScriptedModel(default="Fine.")
    model.rate_limit = RateLimit(requests_per_minute=1)
    await App("test", [chain(ChatAgent("a", model=model))]).host(runtime := await make_runtime(concurrency=2))
    last = [await Client(runtime).submit("s", "x") for _ in range(10)][-1]

    async def check():
        return (await last.status()).waiting_for

    assert (await eventually(check)).startswith("a is in line behind turns that have")


async def test_a_retry_that_waits_for_a_seat_repeats_no_model_call_of_the_first_decision(host):
    class Planned(Judged):
        async def on_start(self, state, team):
            asked = [ChatMessage(content="Plan.")]
            return Finish([(await team.consult(self.judge, asked)).content for _ in range(2)])

    model = ScriptedModel("First.", ValueError("down"), ValueError("down"), default="Second.")
    run = await (await host(Planned(adds("a"), model), tenant_limits=TenantLimits(runs=1))).submit(
        "s", "x", tenant="acme"
    )
    for _ in range(2):
        await reaches(run, "failed")
        run = await run.retry()
    assert (await run.get(timeout=60), len(model.requests)) == (["First.", "Second."], 4)


async def test_requests_to_give_out_seats_do_not_pile_up(host, monkeypatch):
    """Each run makes two, and under load they would come faster than one actor can take them."""
    go, fills, fill_seats = asyncio.Event(), [], actor.fill_seats

    async def fill_when_let_go(*arguments):
        fills.append(1)
        await go.wait()
        return await fill_seats(*arguments)

    monkeypatch.setattr(actor, "fill_seats", fill_when_let_go)
    turnstile = Turnstile()
    client = await host(chain(turnstile.agent), tenant_limits=TenantLimits(runs=1))
    runs = [await client.submit("s", "x", tenant="acme") for _ in range(20)]

    async def all_have_asked():
        return len((await client._runtime.store.documents("retinue.seat")).items) == 20

    await eventually(all_have_asked)
    go.set()
    turnstile.let_go(1)
    await turnstile.has_begun(2)  # by a request that came after all the others
    assert len(fills) < 20  # usually 3, but with shards some requests may have been under way
    turnstile.let_go(19)
    assert [await text(run) for run in runs] == ["done"] * 20
