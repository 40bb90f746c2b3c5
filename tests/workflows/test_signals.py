"""Signals, for workflows, tools and functions."""

import asyncio

import pytest

from orchestrations import ChatAgent, FunctionAgent, RunConflict, ToolContext, tool, workflow
from orchestrations.testing import ScriptedModel, call
from runtime_core import ConfigurationError, SerializationError
from tests.runs.cast import chain, echo, reaches, start, text


async def test_early_signals_are_kept_in_order_and_an_id_makes_a_repeat_harmless(host):
    @workflow
    async def collecting(flow, task):
        await flow.wait("go")
        return [await flow.wait("item") for _ in range(3)]

    run = await start(host, collecting)
    await asyncio.gather(*(run.signal("item", {"n": 1}, id="first") for _ in range(5)))
    for value in (2, 2):
        await run.signal("item", value)
    await run.signal("unheard")
    await run.signal("go")
    assert await run.get(timeout=60) == [{"n": 1}, 2, 2]
    [warning] = [event.text async for event in run.events() if event.type == "warning"]
    assert warning.endswith("signals: unheard.")
    await run.signal("item", {"n": 1}, id="first")
    with pytest.raises(RunConflict, match="has ended"):
        await run.signal("item", 3)


async def test_a_wait_shows_in_the_status_and_not_in_the_inbox(host):
    @workflow
    async def waiting(flow, task):
        await asyncio.gather(flow.wait("paid", timeout=3600), flow.sleep(7200))

    client = await host(waiting)
    run = await client.submit("waiting", "x")
    status = await reaches(run, "waiting")
    assert [(each.signal, round((each.until - status.created) / 3600)) for each in status.waits] == [
        ("paid", 1),
        (None, 2),
    ]
    assert (status.requests, status.active, (await client.requests()).items) == ([], [], [])
    assert [each.run_id for each in (await client.runs(state="waiting")).items] == [run.run_id]
    with pytest.raises(ConfigurationError, match="name"):
        await run.signal("")
    with pytest.raises(SerializationError, match="no JSON form"):
        await run.signal("paid", object())


async def test_the_loser_of_a_race_leaves_its_signal_for_a_later_wait(host):
    @workflow
    async def racing(flow, task):
        await flow.wait("go")
        waits = [asyncio.create_task(flow.wait(name)) for name in ("yes", "no")]
        done, pending = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        for loser in pending:
            loser.cancel()
        await flow.sleep(0.01)
        return [each.result() for each in done] + [await flow.wait("no")]

    run = await start(host, racing)
    for name in ("no", "yes", "go"):
        await run.signal(name, name)
    assert await run.get(timeout=60) == ["yes", "no"]


async def test_a_wait_times_out(host):
    @workflow
    async def brief(flow, task):
        with pytest.raises(TimeoutError, match="'paid' did not come"):
            await flow.wait("paid", timeout=0.01)
        return "went on"

    assert await (await start(host, brief)).get(timeout=60) == "went on"


@pytest.mark.parametrize("repeatable", [True, False])
async def test_a_tool_waits_twice_without_a_slot_and_keeps_its_earlier_steps(host, repeatable):
    sent = []

    @tool(repeatable=repeatable)
    async def transfer(ctx: ToolContext) -> str:
        reference = await ctx.step("send", lambda: sent.append(ctx.run_id) or "T-1")
        first = await ctx.step("confirm", lambda: ctx.wait("bank"))
        async with asyncio.TaskGroup() as group:
            second = group.create_task(ctx.wait("bank"))
        with pytest.raises(TimeoutError):
            await ctx.wait("bank", timeout=0.01)
        return f"{reference} {first} {second.result()}"

    run = await start(host, chain(ChatAgent("clerk", model=ScriptedModel(call("transfer"), echo), tools=[transfer])))
    status = await reaches(run, "waiting")
    assert ([each.signal for each in status.waits], status.active, status.requests) == (["bank"], [], [])
    await run.signal("bank", "accepted")
    await run.signal("bank", "settled")
    assert (await text(run), sent) == ("T-1 accepted settled", [run.run_id])
    assert [event.type async for event in run.events()].count("tool_call") == 1


async def test_a_function_has_a_context_retries_a_timeout_and_any_json_result(host, monkeypatch):
    monkeypatch.setattr("orchestrations._agents.model_call._FIRST_BACKOFF", 0.001)
    tries, steps = [], []

    async def split(messages, ctx):
        tries.append(ctx.idempotency_key)
        await ctx.step("once", lambda: steps.append(1))
        if len(tries) == 1:
            raise ConnectionError
        if len(tries) == 2:
            await asyncio.Future()
        return {"parts": list(messages[-1].content), "by": await ctx.wait("who")}

    own_default = FunctionAgent("own", lambda messages, suffix="!": messages[-1].content + suffix)
    run = await start(host, chain(own_default, FunctionAgent("split", split, retries=2, timeout=0.5)))
    await run.signal("who", "me")
    assert await run.get(timeout=60, as_type=dict) == {"parts": ["x", "!"], "by": "me"}
    assert (len(set(tries)), steps) == (1, [1])


async def test_a_context_that_a_test_makes_runs_its_steps():
    ctx = ToolContext(run_id="r", agent="a", idempotency_key="k", metadata={})
    assert await ctx.step("one", lambda: 1) == 1
