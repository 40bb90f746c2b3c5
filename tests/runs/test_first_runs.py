import asyncio

import pytest

from orchestrations import (
    ChatAgent,
    ConcurrentOrchestration,
    FunctionAgent,
    ModelError,
    OpenAIModel,
    RunCancelled,
    RunConflict,
    RunFailed,
    SequentialOrchestration,
    ToolContext,
    tool,
)
from orchestrations.testing import ScriptedModel, call
from runtime_core import InProcessRuntime
from tests.support.model_server import ModelServer
from tests.support.waiting import next_event


def adds(name):
    return FunctionAgent(name, lambda messages: f"{messages[-1].content}+{name}")


async def test_invoke_needs_no_app():
    async with InProcessRuntime() as runtime:
        run = await SequentialOrchestration([adds("a"), adds("b")]).invoke("x", runtime)
        assert (await run.get()).content == "x+a+b"


async def test_a_run_goes_through_the_openai_client(host):
    def add(a: int, b: int) -> int:
        return a + b

    def respond(body):
        last = body["messages"][-1]
        return f"It is {last['content']}." if last["role"] == "tool" else [("add", {"a": 1, "b": 2})]

    async with ModelServer(respond) as server:
        agent = ChatAgent("sum", model=OpenAIModel("m", base_url=server.url), tools=[add])
        run = await (await host(SequentialOrchestration([agent], name="s"))).submit("s", "1+2?")
        assert (await run.get()).content == "It is 3."
    assert "".join([event.text async for event in run.events() if event.type == "delta"]) == "It is 3."
    assert (await run.status()).usage.model_calls == 2


async def test_teams_nest(host):
    panel = ConcurrentOrchestration(
        [adds("b"), adds("c"), SequentialOrchestration([adds("d")], name="e")], name="panel"
    )
    client = await host(SequentialOrchestration([adds("a"), panel], name="s"))
    run = await client.submit("s", "x")
    assert (await run.get()).content == "b: x+a+b\n\nc: x+a+c\n\ne: x+a+d"
    assert [message.name for message in await run.transcript()] == [None, "a", "panel"]


async def test_a_run_id_names_one_run(host):
    client = await host(SequentialOrchestration([adds("a")], name="s"))
    await (await client.submit("s", "x", run_id="r")).get()
    assert (await (await client.submit("s", "x", run_id="r")).get()).content == "x+a"
    with pytest.raises(RunConflict, match="different task"):
        await client.submit("s", "y", run_id="r")
    assert len((await client.runs()).items) == 1


async def test_approval_then_failure_then_retry_pays_once(host):
    paid = []

    @tool(requires_approval=True)
    def refund(order: str, ctx: ToolContext) -> str:
        paid.append(order)
        return "paid"

    model = ScriptedModel(call("refund", order="17"), ModelError("401"), "Done.")
    client = await host(SequentialOrchestration([ChatAgent("desk", model=model, tools=[refund])], name="s"))
    run = await client.submit("s", "Refund 17.")
    request = (await next_event(run, "request")).request
    assert (await run.status()).requests == [request]
    await run.answer(request.id, approve=True)
    with pytest.raises(RunFailed, match="desk failed: 401"):
        await run.get()
    retry = await run.retry()
    assert (await retry.get()).content == "Done."
    assert paid == ["17"]
    assert (await retry.status()).usage.model_calls == 2


async def test_a_fork_goes_on_from_a_turn(host):
    run = await (await host(SequentialOrchestration([adds("a"), adds("b")], name="s"))).submit("s", "x")
    await run.get()
    assert (await (await run.fork(1, message="y")).get()).content == "y+b"
    assert (await (await run.fork(0, message="z")).get()).content == "z+a+b"


async def test_an_agent_can_be_a_tool(host):
    model = ScriptedModel(call("ask_a", task="x"), lambda request: request.messages[-1].content)
    client = await host(
        SequentialOrchestration([ChatAgent("boss", model=model, tools=[adds("a").as_tool()])], name="s")
    )
    assert (await (await client.submit("s", "Go.")).get()).content == "x+a"


async def test_cancel_interrupts_the_turn(host):
    started, stopped = asyncio.Event(), asyncio.Event()

    async def hang(messages):
        started.set()
        try:
            await asyncio.Future()
        finally:
            stopped.set()

    run = await (await host(SequentialOrchestration([FunctionAgent("a", hang)], name="s"))).submit("s", "x")
    await started.wait()
    assert await run.cancel()
    await stopped.wait()
    with pytest.raises(RunCancelled):
        await run.get()
