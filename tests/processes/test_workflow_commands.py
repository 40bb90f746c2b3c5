"""Signals, waits and typed tasks on the command line."""

import json

import pytest
from pydantic import BaseModel

from orchestrations import (
    App,
    ChatAgent,
    ChatMessage,
    Client,
    Flow,
    FunctionAgent,
    ModelResponse,
    SequentialOrchestration,
    ToolCall,
    workflow,
)
from orchestrations.testing import ScriptedModel
from tests.support.waiting import eventually


class Order(BaseModel):
    item: str
    count: int = 1


def price(item: str) -> int:
    """Look up a price."""
    return 20


@workflow(tools=[price])
async def order(flow: Flow, task: Order) -> dict[str, int]:
    total = task.count * await flow.call(price, item=task.item)
    flow.emit("Priced.")
    return {"due": total - await flow.wait("paid") - await flow.wait("paid")}


@workflow
async def nap(flow: Flow, task: str) -> None:
    await flow.sleep(3600)


@pytest.fixture
async def shop(redis_runtime):
    runtime, echo = await redis_runtime(), FunctionAgent("echo", lambda messages: messages[-1].content)
    looks = ToolCall(id="call00001", name="price", arguments='{"item": "lamp"}')
    remark = ModelResponse(message=ChatMessage(role="assistant", content="Let me look.", tool_calls=(looks,)))
    model = ScriptedModel(remark, "Twenty.")
    teams = [
        SequentialOrchestration[Order, Order]([echo], name="typed"),
        SequentialOrchestration([ChatAgent("clerk", model=model, tools=[price])], name="plain"),
    ]
    await App("shop", [order, nap, *teams]).host(runtime)
    return Client(runtime, "shop")


async def until_waiting(run):
    async def waits():
        return (await run.status()).waits

    await eventually(waits)


async def test_a_run_shows_the_signal_that_it_waits_for_and_gets_each_once(shop, retinue):
    await retinue("submit", "order", '{"item": "lamp", "count": 2}', "--run-id", "r", "--detach")
    await until_waiting(await shop.run("r"))
    advice = "Waiting for the signal 'paid': retinue signal r paid [VALUE]"
    shown = (await retinue("show", "r")).out
    assert advice in shown
    assert "Priced." in shown
    assert "signal paid" in (await retinue("runs")).out
    assert advice in (await retinue("answer", "r", "--approve", code=7)).err
    assert "double quotes" in (await retinue("signal", "r", "paid", "ten", code=2)).err

    for _ in range(2):
        sent = await retinue("signal", "r", "paid", "10", "--id", "first", "--json")
        assert sent.json == {"run_id": "r", "name": "paid", "value": 10, "id": "first"}
    await retinue("signal", "r", "paid", "-", input="5\n")
    watched = (await retinue("watch", "r")).out
    assert [watched.count(text) for text in ("Priced.", "Signal: paid 10", "Signal: paid 5", '"due"')] == [1] * 4
    assert "paid 10; paid 5" in (await retinue("show", "r")).out
    assert (await retinue("show", "r", "--json")).json["output"] == {"due": 25}
    await retinue("signal", "r", "paid", code=7)
    await retinue("signal", "nobody", "paid", code=6)


async def test_a_command_that_waits_says_that_the_run_sleeps(shop, fleet):
    submit = await fleet.start("submit", "nap", "Rest.", "--run-id", "r", ready="Sleeping until")
    await (await shop.run("r")).cancel()
    assert await submit.wait() == 4


async def test_a_remark_is_printed_once_as_the_agents_words(shop, retinue):
    lines = (await retinue("submit", "plain", "How much?")).out.splitlines()
    assert [line for line in lines if "Let me look." in line] == ["  Let me look."]


async def test_an_object_must_fit_and_text_stays_text(shop, retinue):
    misfit = '{"item": "lamp", "count": "many"}'
    assert "count: " in (await retinue("submit", "order", misfit, code=1)).err
    assert "count: " in (await retinue("submit", "typed", misfit, "--object", code=1)).err
    assert "takes text" in (await retinue("submit", "plain", misfit, "--object", code=1)).err
    assert (await shop.runs()).items == []
    as_text = (await retinue("submit", "typed", misfit, "--json")).json
    assert (as_text["result"]["content"], as_text["output"]) == (misfit, None)
    assert (await retinue("submit", "typed", '{"item": "a"}', "--object", "--json")).json["output"] == {"item": "a"}


async def test_a_batch_of_objects_is_checked_whole_before_any_is_submitted(shop, retinue):
    tasks, batch = [{"item": " lamp "}, {"item": "desk", "count": 2}], ("submit", "typed", "--file", "-")
    lines = "".join(json.dumps({"task": task}) + "\n" for task in tasks)
    refused = await retinue(*batch, input=lines + '{"task": {"item": "bed", "cuont": 2}}', code=1)
    assert "Line 3: " in refused.err
    assert "cuont" in refused.err
    assert (await shop.runs()).items == []
    results = (await retinue(*batch, input=lines)).lines
    assert [each["task"] for each in results] == [each["output"] for each in results] == tasks
    assert (await retinue(*batch, input=lines)).lines == results
