"""A client with none of the app's code knows the type of a task."""

from datetime import date
from typing import Literal

import pytest
from pydantic import BaseModel

from orchestrations import App, ChatMessage, Client, FunctionAgent, InvalidOutput, SequentialOrchestration, workflow
from runtime_core import ConfigurationError, InProcessRuntime
from tests.runs.cast import adds, chain, reaches, text


class Order(BaseModel):
    item: str
    count: int = 1


class Bill(BaseModel):
    total: int


@workflow
async def price(flow, task: Order) -> Bill:
    return Bill(total=task.count * 5)


async def test_an_object_goes_in_and_comes_out(host):
    client = await host(price)
    [app] = await client.apps()
    assert app.members["price"].input_schema["required"] == ["item"]
    assert app.members["price"].output_schema["required"] == ["total"]
    for task in (Order(item="lamp", count=2), {"item": "lamp", "count": "2"}, '{"item": "lamp", "count": 2}'):
        run = await client.submit("price", task)
        assert (await run.get(timeout=60), await run.get(as_type=Bill)) == ({"total": 10}, Bill(total=10))
    with pytest.raises(InvalidOutput, match="does not fit Order"):
        await run.get(as_type=Order)
    async with InProcessRuntime() as runtime:
        assert await (await price.invoke({"item": "lamp"}, runtime)).get() == Bill(total=5)


@pytest.mark.parametrize(
    ("task", "named"),
    [
        ({"count": 2}, "'item' is a required"),
        ({"item": "a", "count": "two"}, "count: 'two'"),
        ({"item": "a", "cont": 2}, "cont"),
        ("A lamp.", "takes an object"),
    ],
)
async def test_a_task_that_does_not_fit_is_refused_with_its_field(host, task, named):
    client = await host(price)
    with pytest.raises(ConfigurationError, match=named):
        await client.submit("price", task)
    assert (await client.runs()).items == []


async def test_a_typed_team_takes_an_object_or_text_and_an_untyped_one_only_text(host):
    typed = SequentialOrchestration[Order, Bill](
        [FunctionAgent("echo", lambda messages: messages[-1].content)], name="typed"
    )
    client = await host(typed, chain(adds("a")))
    assert await (await client.submit("typed", {"item": "lamp"})).get(timeout=60, as_type=Order) == Order(item="lamp")
    assert await text(await client.submit("typed", "A lamp.")) == "A lamp."
    with pytest.raises(ConfigurationError, match="A task is text"):
        await client.submit("s", {"item": "lamp"})


async def test_a_client_learns_of_a_new_type_after_a_deploy(redis_runtime):
    @workflow(name="price")
    async def newer(flow, task: Bill):
        return task.total

    client = Client(await redis_runtime(), "test")
    await App("test", [price]).host(old := await redis_runtime())
    await (await client.submit("price", {"item": "lamp"})).get(timeout=60)
    await old.close()
    await App("test", [newer]).host(await redis_runtime())
    assert await (await client.submit("price", {"total": 3})).get(timeout=60) == 3


class Delivery(BaseModel):
    order: Order | None
    day: date = date(2030, 1, 1)


@pytest.mark.parametrize(
    ("task", "named"),
    [
        ({"order": {"item": "a", "cuont": 5}}, "order.cuont: there is no"),
        ({"order": None, "day": "soon"}, "day: 'soon'"),
    ],
)
async def test_a_nested_misspelling_or_a_bad_date_is_refused_too(host, task, named):
    @workflow
    async def deliver(flow, task: Delivery):
        return task.day

    with pytest.raises(ConfigurationError, match=named):
        await (await host(deliver)).submit("deliver", task)


async def test_an_object_with_its_keys_in_another_order_is_the_same_task(host):
    client = await host(price)
    for task in ({"item": "lamp", "count": 2}, {"count": 2, "item": "lamp"}):
        await client.submit("price", task, run_id="r")
    assert len((await client.runs()).items) == 1


async def test_text_is_a_task_for_a_literal(host):
    @workflow
    async def pick(flow, task: Literal["a", "b"]):
        return task

    assert await (await (await host(pick)).submit("pick", "a")).get(timeout=60) == "a"


async def test_a_follow_up_that_takes_the_history_sees_what_a_cancelled_run_had_called(host):
    def pay() -> str:
        return "paid"

    @workflow(tools=[pay])
    async def once(flow, task: list[ChatMessage]):
        if results := [message.content for message in task if message.role == "tool"]:
            return results
        await flow.call(pay)
        return await flow.wait("never")

    client = await host(once)
    await reaches(first := await client.submit("once", "Pay."), "waiting")
    await first.cancel()
    [result] = await (await client.submit("once", "Again.", conversation_id=first.run_id)).get(timeout=60)
    assert "paid" in result
