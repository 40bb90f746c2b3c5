"""A workflow's function is ordinary async Python."""

import asyncio
from contextlib import closing
from datetime import date
from typing import Literal

import pytest
from pydantic import BaseModel

from orchestrations import (
    ChatAgent,
    ChatMessage,
    FunctionAgent,
    RunFailed,
    StepFailed,
    ToolContext,
    tool,
    workflow,
)
from orchestrations.testing import ScriptedModel, call
from runtime_core import ConfigurationError
from tests.runs.cast import Hang, adds, chain, echo, panel, start, text
from tests.support.waiting import eventually, next_event


def broken(name="broken", when=""):
    async def fail(messages):
        if when in messages[-1].content:
            raise ValueError("out of ink")
        return messages[-1].content

    return FunctionAgent(name, fail)


async def result(host, team, task="x", **options):
    return await (await start(host, team, task, **options)).get(timeout=60)


async def test_branches_loops_and_fan_out(host):
    a, b = adds("a"), adds("b")

    @workflow(members=[a, b])
    async def digest(flow, task):
        """Digests."""
        reply = await flow.run(a, task)
        while reply.content.count("+") < 3:
            reply = await flow.run(b if reply.name == "a" else "a", reply)
        parts = await flow.map(b, ["1", "2", "3"], limit=2)
        return [reply.content, (await flow.run(a, parts)).content, *(part.content for part in parts)]

    assert (digest.name, digest.description) == ("digest", "Digests.")
    assert await result(host, digest) == ["x+a+b+a", "3+b+a", "1+b", "2+b", "3+b"]


async def test_a_map_keeps_to_its_limit_and_to_the_order_of_its_tasks(host):
    at_work, most, together = set(), [], asyncio.Barrier(3)

    async def work(messages):
        at_work.add(item := messages[-1].content)
        most.append(len(at_work))
        await together.wait()
        at_work.remove(item)
        return item

    worker = FunctionAgent("worker", work)

    @workflow(members=[worker])
    async def wide(flow, task):
        return await flow.map(worker, range(30), limit=3, as_type=int)

    run = await start(host, wide)
    assert (await run.get(timeout=60), max(most)) == (list(range(30)), 3)
    progress = [event.data async for event in run.events() if event.type == "progress"]
    assert progress == [{"map": "worker", "done": done, "total": 30} for done in range(1, 31)]


async def test_a_map_fails_fast_or_gives_an_error_for_each_item(host):
    hang = Hang()

    async def work(messages):
        if messages[-1].content == "slow":
            return await hang(None)
        await hang.started.wait()
        raise ValueError("out of ink")

    worker, picky = FunctionAgent("worker", work), broken("picky", when="bad")

    @workflow(members=[worker, picky])
    async def both(flow, task):
        with pytest.raises(StepFailed, match="worker failed: ValueError: out of ink"):
            await flow.map(worker, ["slow", "bad", "never begun"], limit=2)
        return [each.error or each.content for each in await flow.map(picky, ["ok", "bad"], fail_fast=False)]

    assert await result(host, both) == ["ok", "picky failed: ValueError: out of ink"]
    await hang.stopped.wait()


async def test_gather_task_groups_and_as_completed_work(host):
    a, b = adds("a"), adds("b")

    @workflow(members=[a, b])
    async def parallel(flow, task):
        async def twice(text):
            return (await flow.run(b, await flow.run(a, text))).content

        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(twice(each)) for each in "12"]
        as_they_come = [await each for each in asyncio.as_completed([asyncio.create_task(twice(n)) for n in "56"])]
        return [each.result() for each in tasks] + await asyncio.gather(twice("3"), twice("4")) + sorted(as_they_come)

    assert await result(host, parallel) == [f"{number}+a+b" for number in range(1, 7)]


async def test_a_timeout_interrupts_the_member_and_its_nested_team(host):
    hang = Hang()
    slow = chain(ChatAgent("slow", model=ScriptedModel(hang)), name="inner")

    @workflow(members=[slow])
    async def impatient(flow, task):
        working = asyncio.create_task(flow.run(slow, task))
        await flow.wait("go")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(working, 0.01)
        await flow.wait("end")
        return "gave up"

    run = await start(host, impatient)
    await hang.started.wait()
    await run.signal("go")
    await hang.stopped.wait()
    await run.signal("end")
    assert await run.get(timeout=60) == "gave up"


class Receipt(BaseModel):
    number: int
    day: date


async def test_a_tool_runs_with_its_retries_and_key_and_returns_its_value(host, monkeypatch):
    monkeypatch.setattr("orchestrations._agents.model_call._FIRST_BACKOFF", 0.001)
    keys = []

    @tool(retries=1)
    def book(day: date, ctx: ToolContext) -> Receipt:
        keys.append(ctx.idempotency_key)
        if len(keys) == 1:
            raise ConnectionError
        return Receipt(number=7, day=day)

    def digits(long: bool):
        return "1" * 80_000 if long else 123

    @workflow(tools=[book, digits])
    async def calls(flow, task):
        receipt = await flow.call(book, day=date(2027, 1, 2))
        await flow.call(book, day=date(2027, 1, 2))
        return [receipt.day.year, await flow.call(digits, long=False), len(await flow.call(digits, long=True))]

    assert await result(host, calls) == [2027, 123, 80_000]
    assert keys[0] == keys[1] != keys[2]


async def test_a_tool_asks_for_approval_and_a_denial_or_failure_can_be_compensated(host):
    done = []

    @tool(requires_approval=True)
    def pay(amount: int) -> int:
        done.append(amount)
        return amount

    @workflow(
        members=[ship := broken("ship")], tools=[pay, undo := tool(lambda amount: done.append(-amount), name="undo")]
    )
    async def order(flow, task):
        with pytest.raises(StepFailed, match=r"denied.*Too much"):
            await flow.call(pay, amount=500)
        paid = await flow.call(pay, amount=50)
        try:
            await flow.run(ship, task)
        except StepFailed:
            await flow.call(undo, amount=paid)
        return paid

    run = await start(host, order)
    first = await next_event(run, "request")
    assert first.text == "May order call pay?"
    await run.answer(first.request.id, approve=False, text="Too much.")
    await run.answer(
        (await next_event(run, "request", after=first.cursor)).request.id, approve=True, arguments={"amount": 40}
    )
    assert (await run.get(timeout=60), done) == (40, [40, -40])


async def test_a_person_is_asked_and_a_question_that_is_no_longer_awaited_is_withdrawn(host):
    @workflow
    async def chat(flow, task):
        name = (await flow.ask("Name?")).text
        review = asyncio.create_task(flow.ask("Fine?", kind="review"))
        await flow.wait("never mind")
        review.cancel()
        await flow.wait("end")
        return name

    run = await start(host, chat)
    first = await next_event(run, "request")
    await run.answer(first.request.id, text="Ada")
    assert (await next_event(run, "request", after=first.cursor)).request.kind == "review"
    await run.signal("never mind")

    async def withdrawn():
        return not (await run.status()).requests

    await eventually(withdrawn)
    await run.signal("end")
    assert await run.get(timeout=60) == "Ada"


async def test_a_workflow_nests_both_ways_and_is_a_tool(host):
    @workflow(members=[team := panel(adds("a"), adds("b"), name="team")])
    async def inner(flow, task):
        return f"[{(await flow.run(team, task)).content.split()[1]}]"

    @workflow(members=[inner])
    async def outer(flow, task):
        return await flow.run(inner, task.upper())

    boss = ChatAgent("boss", model=ScriptedModel(call("ask_inner", task="y"), echo), tools=[inner.as_tool()])
    client = await host(chain(adds("first"), outer, adds("last")), chain(boss, name="tool"))
    assert await text(await client.submit("s", "x")) == "[X+FIRST+a]+last"
    assert await text(await client.submit("tool", "x")) == "[y+a]"


async def test_a_follow_up_gets_its_own_task_or_the_whole_history(host):
    @workflow
    async def latest(flow, task):
        return f"{task}!"

    @workflow
    async def whole(flow, task: list[ChatMessage]):
        return [[message.content for message in task], flow.metadata]

    client = await host(latest, whole)
    for task in "xy":
        assert await (await client.submit("latest", task, conversation_id="c")).get(timeout=60) == f"{task}!"
    run = await client.submit("whole", "z", conversation_id="c", metadata={"shop": 1})
    assert await run.get(timeout=60) == [["x", "x!", "y", "y!", "z"], {"shop": 1}]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (lambda flow: flow.run(adds("stranger"), "x"), "add it to members="),
        (lambda flow: flow.call(print), "add it to tools="),
        (lambda flow: asyncio.to_thread(print), "put that in a tool"),
        (lambda flow: asyncio.Event().wait(), "no open step"),
        (lambda flow: flow.sleep(1e300), "a number of seconds"),
        (lambda flow: flow.map("a", "text"), "a list of tasks"),
        (lambda flow: flow.run("a", "text", as_type=int), "does not fit int"),
        (lambda flow: flow.run("a", object()), "no JSON form"),
    ],
)
async def test_a_mistake_fails_the_run_with_its_cure(host, body, cause):
    @workflow(members=[adds("a")])
    async def wrong(flow, task):
        await body(flow)

    with pytest.raises(RunFailed, match=cause):
        await result(host, wrong)


def test_a_function_of_the_wrong_shape_is_refused():
    with pytest.raises(ConfigurationError, match=r"async def name\(flow, task\)"):
        workflow(lambda flow, task: None)


async def test_200_teams_that_finish_at_once_follow_each_other(host):
    @workflow
    async def instant(flow, task):
        return str(int(task) + 1)

    assert await text(await start(host, chain(*[instant] * 200), "0")) == "200"


async def test_as_completed_refuses_bare_coroutines_whose_order_no_replay_could_repeat(host):
    @workflow
    async def unordered(flow, task):
        with closing(flow.sleep(1)) as coroutine:
            return [await each for each in asyncio.as_completed([coroutine])]

    with pytest.raises(RunFailed, match="give it tasks"):
        await result(host, unordered)


@pytest.mark.parametrize(
    ("kind", "value"), [(list[str], []), (str | None, "hi"), (str | None, None), (Literal["yes", "no"], "no")]
)
async def test_a_nested_workflows_value_reaches_its_parent(host, kind, value):
    @workflow
    async def child(flow, task):
        return value

    @workflow(members=[child])
    async def parent(flow, task):
        return [await flow.run(child, task, as_type=kind)]

    assert await result(host, parent) == [value]
