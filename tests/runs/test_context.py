"""What instructions, models, middleware and tools are told, and what they can remember."""

import asyncio

import pytest

from orchestrations import App, ChatAgent, Client, FunctionAgent, Middleware, RunFailed, ToolContext
from orchestrations.testing import ScriptedModel, call
from runtime_core import InProcessRuntime
from tests.runs.cast import Judged, adds, chain, text


async def test_each_tenant_has_its_own_model_and_prompt_and_everything_gets_one_context(host):
    seen, models = [], {name: ScriptedModel(call("look"), default=f"From {name}.") for name in ("acme", "bolt")}

    def note(ctx):
        seen.append((ctx.conversation_id, ctx.tenant, ctx.tags, ctx.metadata, ctx.resources is models))

    async def lifespan():
        yield models

    async def instructions(ctx):
        note(ctx)
        return f"You serve {ctx.tenant}."

    def look(ctx: ToolContext):
        note(ctx)
        ctx.emit("Looking.", attempt=1, data="mine")

    class Noting(Middleware):
        async def on_model_call(self, request, ctx, proceed):
            note(ctx)
            return await proceed(request)

    options = {"model": lambda ctx: ctx.resources[ctx.tenant], "instructions": instructions, "middleware": [Noting()]}
    team = Judged(ChatAgent("a", tools=[look], **options), ChatAgent("advisor", **options))
    client = await host(team, lifespan=lifespan)
    for tenant, model in models.items():
        seen.clear()
        run = await client.submit("s", "x", run_id=f"{tenant}/1", tenant=tenant, tags={"t": "1"}, metadata={"m": 2})
        assert await text(run) == f"From {tenant}."
        assert {request.messages[0].content for request in model.requests} == {f"You serve {tenant}."}
        assert seen == [(f"{tenant}/1", tenant, {"t": "1"}, {"m": 2}, True)] * 8
        progress = [(each.agent, each.text, each.data) async for each in run.events() if each.type == "progress"]
        assert progress == [("a", "Looking.", {"attempt": 1, "data": "mine"})]


@pytest.mark.parametrize("options", [{"model": lambda ctx: "sk-secret"}, {"instructions": lambda ctx: None}])
async def test_a_function_that_gives_the_wrong_kind_of_thing_fails_the_run_and_does_not_show_it(host, options):
    client = await host(chain(ChatAgent("a", **{"model": ScriptedModel(), **options})))
    with pytest.raises(RunFailed, match=r"not a (str|NoneType)\.$"):
        await (await client.submit("s", "x")).get(timeout=60)


async def test_a_lifespan_is_opened_once_and_closed_in_its_own_task_and_its_failure_stops_the_start():
    steps = []

    async def lifespan():
        steps.append(asyncio.current_task())
        if len(steps) == 1:
            raise ConnectionError("no database")
        yield
        steps.append(asyncio.current_task())

    app = App("test", [chain(adds("a"))], lifespan=lifespan)
    async with InProcessRuntime() as runtime:
        with pytest.raises(ConnectionError, match="no database"):
            await app.host(runtime)
        await app.host(runtime)
        assert len(steps) == 2
    assert steps[1:] == [steps[1]] * 2


async def visit(messages, ctx):
    key = None if messages[-1].content == "own" else ctx.tags["customer"]
    return await ctx.memory(key).update("visits", lambda visits: visits + 1, default=0)


async def visits(client, customer="c17", task="x", **options):
    return int(await text(await client.submit("s", task, tags={"customer": customer}, **options)))


async def test_concurrent_runs_lose_no_update_and_a_memory_is_its_tenants_or_its_conversations_alone(host):
    client = await host(chain(FunctionAgent("a", visit)))
    assert sorted(await asyncio.gather(*(visits(client, tenant="acme") for _ in range(20)))) == [*range(1, 21)]
    assert [await visits(client, tenant="bolt"), await visits(client), await visits(client, "c18", tenant="acme")] == [
        1
    ] * 3
    assert [await visits(client, task="own", conversation_id=id) for id in "aab"] == [1, 2, 1]
    await client.delete_conversation("a")
    assert await visits(client, task="own", conversation_id="a") == 1


async def test_a_memory_goes_with_its_customer_or_its_tenant(host):
    client = await host(chain(FunctionAgent("a", visit)))
    owners = [("acme", "c17"), ("acme", "c18"), ("bolt", "c17")]

    async def counts():
        return [await visits(client, customer, tenant=tenant) for tenant, customer in owners]

    await counts()
    await client.delete_conversations(tenant="acme", tags={"customer": "c17"})
    assert await counts() == [1, 2, 2]
    await client.delete_conversations(tenant="acme")
    assert await counts() == [1, 1, 3]


async def test_another_tag_with_the_same_value_deletes_no_memory(host):
    client = await host(chain(FunctionAgent("a", visit)))
    await visits(client, "17", tenant="acme")
    await (await client.submit("s", "x", tenant="acme", tags={"customer": "18", "order": "17"})).get()
    assert await client.delete_conversations(tags={"order": "17"}) == 1
    assert await visits(client, "17", tenant="acme") == 2


async def test_a_customers_memory_goes_whole_though_runs_without_the_tag_wrote_to_it(host):
    async def notes(messages, ctx):
        memory = ctx.memory("c17")
        before = await memory.all()
        for name in messages[-1].content.split():
            await memory.set(name, True)
        return sorted(before)

    client = await host(chain(FunctionAgent("a", notes)))
    await (own := await client.submit("s", "own", tags={"customer": "c17"})).get()
    await client.delete_conversation(own.conversation_id)  # a memory outlasts its conversations
    others = " ".join(f"n{number}" for number in range(120))
    assert await (await client.submit("s", f"own {others}")).get(as_type=list) == ["own"]
    assert await client.delete_conversations(tags={"customer": "c17"}) == 0
    assert await (await client.submit("s", "new")).get(as_type=list) == []


async def test_a_call_that_runs_again_reads_the_same_and_writes_nothing_twice(host):
    async def counts(messages, ctx):
        memory = ctx.memory()
        before = await memory.get("n", 0)
        await memory.set("n", before + 1)
        await memory.set("gone", [1])
        await memory.delete("gone")
        await ctx.wait("go")
        return [before, await memory.update("n", lambda n: n * 10), await memory.all()]

    run = await (await host(chain(FunctionAgent("a", counts)))).submit("s", "x")
    await run.signal("go")
    assert await run.get(timeout=60, as_type=list) == [0, 10, {"n": 10}]


async def test_a_write_that_landed_just_before_a_crash_is_not_made_again(redis_runtime):
    app, dying, written = App("test", [chain(FunctionAgent("a", visit))]), await redis_runtime(), asyncio.Event()
    apply = dying.apply

    async def apply_and_hang(effects, **options):
        await apply(effects, **options)
        written.set()
        await asyncio.Future()

    dying.apply = apply_and_hang
    await app.host_agents(dying)
    await app.host_managers(other := await redis_runtime())
    first = asyncio.create_task(visits(Client(other)))
    await written.wait()
    await dying.close(timeout=0)
    await app.host_agents(other)
    assert [await first, await visits(Client(other))] == [1, 2]
