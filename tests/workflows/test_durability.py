"""Replays, deploys, retries, forks, cancels and budgets."""

import asyncio
import gc
import itertools
from datetime import timedelta
from typing import Any

import pytest
from pydantic import BaseModel, Field, RootModel

from orchestrations import (
    App,
    Budget,
    ChatAgent,
    Client,
    File,
    FunctionAgent,
    ModelError,
    RunCancelled,
    RunFailed,
    ToolContext,
    tool,
    workflow,
)
from orchestrations._patterns.workflows import loop
from orchestrations._runs.manager import work_log
from orchestrations.testing import ReplayRuntime, ScriptedModel, call
from tests.runs.cast import Hang, Till, adds, chain, reaches, start
from tests.support.waiting import eventually, next_event

A, B = adds("a"), adds("b")


def version(body):
    @workflow(members=[A, B], name="s")
    async def function(flow, task):
        before = await body(flow, task)
        return [before, await flow.wait("go")]

    return function


async def original(flow, task):
    return (await flow.run(A, task)).content


async def raises(flow, task):
    raise KeyError("new bug")


@pytest.mark.parametrize(
    ("changed", "how"),
    [
        (lambda flow, task: flow.run(B, task), "calls run(b) instead of run(a)"),
        (lambda flow, task: flow.run(A, task + "!"), "calls run(a) with other input"),
        (lambda flow, task: asyncio.gather(flow.run(A, task), flow.run(B, task)), "calls run(b), which it had not"),
        (raises, "raises KeyError('new bug') instead of calling run(a)"),
    ],
)
async def test_changed_code_blocks_the_run_and_names_the_call_until_fitting_code_is_back(redis_runtime, changed, how):
    client = Client(await redis_runtime(), "test")
    await App("test", [version(original)]).host(first := await redis_runtime())
    run = await client.submit("s", "x")
    await reaches(run, "waiting")
    await first.close()
    await App("test", [version(changed)]).host(second := await redis_runtime())
    await run.signal("go", 1)
    assert how in (await reaches(run, "blocked")).waiting_for
    await second.close()
    await App("test", [version(original)]).host(await redis_runtime())
    assert await run.get(timeout=60) == ["x+a", 1]


async def test_coordinators_share_a_long_run_and_each_starts_its_function_once(redis_runtime):
    starts = []

    @workflow(members=[A])
    async def long(flow, task):
        starts.append(1)
        return sum([len((await flow.run(A, str(n))).content) for n in range(100)])

    app = App("test", [long])
    await app.host_agents(runtime := await redis_runtime())
    for _ in range(2):
        await app.host_managers(await redis_runtime())
    assert await (await Client(runtime).submit("long", "x")).get(timeout=60) == 10 * 3 + 90 * 4
    assert len(starts) <= 2


async def test_time_random_values_and_events_are_the_same_in_every_replay():
    seen = []

    @workflow(members=[A])
    async def chancy(flow, task):
        began, number = flow.now(), flow.random.random()
        seen.append((began, number))
        flow.emit("Begun.", number=1)
        await flow.run(A, str(number))
        await flow.sleep(timedelta(days=30))
        await asyncio.sleep(86400)
        return (flow.now() - began).days

    async with ReplayRuntime() as runtime:
        run = await chancy.invoke("x", runtime)
        assert await run.get(timeout=60) == 31
        assert [event.text async for event in run.events() if event.type == "progress"] == ["Begun."]
    assert (len(seen), len(set(seen))) == (4, 1)


async def test_a_users_test_finds_a_function_that_is_not_deterministic():
    numbers = itertools.count()

    @workflow(members=[A])
    async def careless(flow, task):
        return await flow.run(A, str(next(numbers)))

    async with ReplayRuntime() as runtime:
        with pytest.raises(RunFailed, match=r"calls run\(a\) with other input"):
            await (await careless.invoke("x", runtime)).get(timeout=60)


async def test_a_test_chooses_between_a_signal_and_its_timeout():
    @workflow
    async def patient(flow, task):
        try:
            return await flow.wait("paid", timeout=86400)
        except TimeoutError:
            return "too late"

    async with ReplayRuntime() as runtime:
        paid, unpaid = await patient.invoke("x", runtime), await patient.invoke("y", runtime)
        await runtime.time_out(unpaid)
        await paid.signal("paid", 40)
        assert [await run.get(timeout=60) for run in (paid, unpaid)] == [40, "too late"]
        with pytest.raises(AssertionError, match="completed"):
            await runtime.time_out(paid)


@pytest.mark.parametrize("shape", ["alone", "nested team", "among others"])
async def test_a_retry_gives_the_failed_member_its_turn_again_and_repeats_nothing_else(host, shape):
    till, spoke = Till(requires_approval=False), []
    clerk, other = till.clerk(call("refund", order="1"), ModelError("401")), adds("other", spoke)
    member = chain(clerk, name="inner") if shape == "nested team" else clerk

    @workflow(members=[member, other])
    async def refunding(flow, task):
        await flow.run(other, task)
        async with asyncio.TaskGroup() as group:
            paying = group.create_task(flow.run(member, task))
            if shape == "among others":
                group.create_task(flow.wait("go"))
        return paying.result().content

    run = await start(host, refunding)
    with pytest.raises(RunFailed, match=r"^clerk failed: 401"):
        await run.get(timeout=60)
    await run.signal("go")
    retry = await run.retry()
    assert (await retry.get(timeout=60), till.orders, spoke) == ("paid 1", ["1"], ["other"])
    assert (await retry.status()).usage.model_calls == 2


async def test_a_retry_calls_a_failed_tool_again_with_the_same_key(host):
    keys = []

    @tool
    def flaky(ctx: ToolContext):
        keys.append(ctx.idempotency_key)
        return 1 / (len(keys) - 1)

    @workflow(tools=[flaky])
    async def calling(flow, task):
        return await flow.call(flaky)

    run = await start(host, calling)
    with pytest.raises(RunFailed, match=r"calling\.flaky failed: ZeroDivisionError"):
        await run.get(timeout=60)
    assert (await (await run.retry()).get(timeout=60), len(keys), len(set(keys))) == (1, 2, 1)


async def test_a_fork_goes_on_from_any_turn_with_its_own_timers_and_requests(host):
    spoke = []
    a = adds("a", spoke)

    @workflow(members=[a])
    async def three(flow, task):
        parts = await flow.map(a, [task, "2", "3"], limit=1)
        await asyncio.gather(flow.sleep(0.01), flow.ask("Fine?", kind="review"))
        return "".join(part.content for part in parts)

    run = await start(host, three, human_response_function=lambda request: True)
    assert await run.get(timeout=60) == "x+a2+a3+a"
    for turn in range(4):
        spoke.clear()
        assert (await (await run.fork(turn)).get(timeout=60), len(spoke)) == ("x+a2+a3+a", 3 - turn)
    assert await (await run.fork(0, message="y")).get(timeout=60) == "y+a2+a3+a"


async def test_a_cancel_stops_every_step_and_a_budget_counts_them(host):
    hang = Hang()
    slow, quick = ChatAgent("slow", model=ScriptedModel(hang)), ChatAgent("quick", model=ScriptedModel(default="Yes."))

    @workflow(members=[slow, quick])
    async def busy(flow, task):
        if task == "spend":
            return len(await flow.map(quick, ["One.", "Two."], limit=1))
        await asyncio.gather(flow.run(slow, task), flow.ask("Well?"), flow.sleep(3600))

    client = await host(busy)
    run = await client.submit("busy", "x")
    await asyncio.gather(hang.started.wait(), next_event(run, "request"))
    await run.cancel()
    await hang.stopped.wait()
    with pytest.raises(RunCancelled):
        await run.get(timeout=60)
    assert ((await client.requests()).items, (await run.status()).waits) == ([], [])

    run = await client.submit("busy", "spend", budget=Budget(tokens=1))
    with pytest.raises(RunFailed, match="token budget"):
        await run.get(timeout=60)
    assert (await (await run.retry(budget=Budget())).get(timeout=60), len(quick.model.requests)) == (2, 2)


async def test_a_function_that_is_dropped_in_mid_run_does_nothing_more(host):
    called, closed = [], asyncio.Event()
    undo = FunctionAgent("undo", lambda messages: called.append(1) or "Undone.")

    @workflow(members=[undo])
    async def careful(flow, task):
        try:
            await flow.wait("never")
        finally:
            try:
                await flow.run(undo, task)
            finally:
                loop.call_soon(closed.set)

    loop, run = asyncio.get_running_loop(), await start(host, careful)
    await reaches(run, "waiting")
    await run.cancel()
    await closed.wait()
    assert called == []


async def test_a_function_that_leaves_a_coordinators_cache_is_ended_and_its_run_goes_on(host, monkeypatch):
    monkeypatch.setattr(work_log, "_CACHED_RUNS", 1)
    ended = []

    @workflow(name="s")
    async def waits(flow, task):
        try:
            return await flow.wait("go")
        finally:
            ended.append(task)

    client = await host(waits)
    await reaches(first := await client.submit("s", "first"), "waiting")
    await reaches(await client.submit("s", "second"), "waiting")

    def collected():
        gc.collect()
        return ended

    assert await eventually(collected) == ["first"]
    await first.signal("go", 7)
    assert await first.get(timeout=60) == 7


async def test_a_new_function_is_not_compared_with_those_that_are_in_memory(host, monkeypatch):
    """In asyncio's set of all tasks, where thousands of equal hashes would hold up a coordinator for seconds."""
    compared = []
    monkeypatch.setattr(loop._Task, "__eq__", lambda task, other: compared.append(other) or task is other)
    client = await host(version(original))
    for _ in range(3):
        await reaches(await client.submit("s", "x"), "waiting")

    assert compared == []


class Note(BaseModel):
    to: set[int] = Field(serialization_alias="recipients")
    file: File | None = None


@pytest.mark.parametrize(
    "wrap",
    [
        lambda numbers: numbers,
        lambda numbers: {"groups": [(frozenset(numbers), 1)]},
        lambda numbers: RootModel[set[int]](numbers),
        lambda numbers: Note(to=numbers),
        lambda numbers: Note(to=numbers, file=File(data=b"x", media_type="text/plain")),
    ],
    ids=["alone", "nested", "root model", "model", "beside a file"],
)
async def test_a_set_in_another_order_is_the_same_input(wrap):
    orders, replays = itertools.cycle([{0, 8}, {8, 0}]), []  # as two processes would have it

    def count(numbers: Any) -> int:
        return 2

    @workflow(members=[A], tools=[count])
    async def passes(flow, task):
        replays.append([*(numbers := next(orders))])
        await flow.run(A, wrap(numbers))
        return await flow.call(count, numbers=wrap(numbers))

    async with ReplayRuntime() as runtime:
        assert await (await passes.invoke("x", runtime)).get(timeout=60) == 2
    assert [0, 8] in replays and [8, 0] in replays
