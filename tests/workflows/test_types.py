"""A client with none of the app's code knows the type of a task."""

import pytest
from pydantic import BaseModel

from orchestrations import App, Client, FunctionAgent, InvalidOutput, SequentialOrchestration, workflow
from runtime_core import ConfigurationError, InProcessRuntime
from tests.runs.cast import adds, chain, text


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
