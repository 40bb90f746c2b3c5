"""Each model call is counted when it is recorded, once."""

import asyncio

import pytest

from orchestrations import App, Budget, ChatAgent, Client, FunctionAgent, RunCancelled, RunFailed
from orchestrations.testing import ScriptedModel, call
from runtime_core import Limits
from tests.runs.cast import Hang, Judged, adds, chain, panel, start, text


async def search() -> str:
    return "Nothing."


@pytest.mark.parametrize("who", ["member", "used as a tool", "manager"])
async def test_usage_is_right_in_mid_turn_and_after_a_cancel(host, who):
    hang = Hang()
    digger = ChatAgent("digger", model=ScriptedModel(*[call("search")] * 15, hang), tools=[search])
    boss = ChatAgent("boss", model=ScriptedModel(call("ask_digger", task="Dig.")), tools=[digger.as_tool()])
    team = {"member": chain(digger), "used as a tool": chain(boss), "manager": Judged(adds("a"), digger)}[who]
    run = await start(host, team)
    await hang.started.wait()
    live = await run.status()
    await run.cancel()
    with pytest.raises(RunCancelled):
        await run.get()
    expected = {"digger": 15, **({"boss": 1} if who == "used as a tool" else {})}
    for status in (live, await run.status()):
        assert {name: usage.model_calls for name, usage in status.usage_by_agent.items()} == expected


async def test_a_turn_is_held_to_what_the_turns_beside_it_have_spent(host):
    hang = Hang()

    async def after_the_other(request):
        await hang.started.wait()
        return call("search")

    async def wait() -> str:
        return await hang(None)

    spender = ChatAgent("spender", model=ScriptedModel(["word " * 100, call("wait")]), tools=[wait])
    late = ChatAgent("late", model=ScriptedModel(after_the_other, "Done."), tools=[search])
    run = await start(host, panel(spender, late), budget=Budget(tokens=50))
    with pytest.raises(RunFailed) as failure:
        await run.get(timeout=60)
    assert failure.value.stop_reason == "token_budget"
    assert len(late.model.requests) <= 1


@pytest.mark.parametrize("reply", ["x" * 60_000, ["x" * 60_000, call("search")]], ids=["answer", "tool call"])
async def test_a_reply_that_is_too_large_is_paid_for_once_and_counted(make_runtime, reply):
    runtime, model = (
        await make_runtime(limits=Limits(message_size=50_000, retry_delay=0.01)),
        ScriptedModel(reply, "Short."),
    )
    await App("test", [chain(ChatAgent("a", model=model, tools=[search]), deltas=False)]).host(runtime)
    run = await Client(runtime).submit("s", "x")
    with pytest.raises(RunFailed, match="limit is 50,000"):
        await run.get(timeout=60)
    assert (len(model.requests), (await run.status()).usage.model_calls) == (1, 1)
    assert (await runtime.store.dead_letters()).items == []
    assert await text(await run.retry()) == "Short."


async def test_a_turn_whose_steps_are_too_large_together_is_paid_for_once_and_counted(make_runtime):
    runtime, reads = await make_runtime(limits=Limits(message_size=50_000, retry_delay=0.01)), []

    async def read() -> str:
        reads.append(1)
        return "x" * 20_000

    model = ScriptedModel(*[call("read")] * 3, "Done.")
    await App("test", [chain(ChatAgent("a", model=model, tools=[read]))]).host(runtime)
    run = await Client(runtime).submit("s", "x")
    with pytest.raises(RunFailed, match="limit is 50,000"):
        await run.get(timeout=60)
    assert (len(reads), len(model.requests), (await run.status()).usage.model_calls) == (3, 4, 4)


async def test_a_function_or_a_tool_with_too_large_a_result_runs_once(make_runtime):
    runtime, ran = await make_runtime(limits=Limits(message_size=50_000, retry_delay=0.01)), []

    async def wordy(messages: list | None = None) -> str:
        ran.append(1)
        await asyncio.sleep(0)
        return "é" * 45_000

    reader = ChatAgent("a", model=ScriptedModel(call("wordy"), "Read."), tools=[wordy])
    await App("test", [chain(reader, FunctionAgent("b", wordy))]).host(runtime)
    with pytest.raises(RunFailed, match=r"b failed.*limit is 50,000"):
        await (await Client(runtime).submit("s", "x")).get(timeout=60)
    assert ran == [1, 1]
