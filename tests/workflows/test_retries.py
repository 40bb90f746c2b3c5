"""What a retry does after each kind of failure."""

import pytest

from orchestrations import App, Client, FunctionAgent, RunFailed, workflow
from tests.runs.cast import adds, chain, reaches, start
from tests.support.waiting import eventually


def fails_once():
    calls = []

    def answer(messages):
        calls.append(None)
        if len(calls) == 1:
            raise OSError("down")
        return "up"

    return FunctionAgent("shaky", answer)


async def waits(messages, ctx):
    return await ctx.wait("paid", timeout=0.01)


WAITER = FunctionAgent("waiter", waits)


@workflow
async def waits_itself(flow, task):
    return await flow.wait("paid", timeout=0.01)


@workflow(members=[WAITER])
async def has_a_member_wait(flow, task):
    return await flow.run(WAITER, task)


@workflow(members=[waits_itself])
async def has_a_child_wait(flow, task):
    return await flow.run(waits_itself, task)


@pytest.mark.parametrize(
    "team", [waits_itself, has_a_member_wait, has_a_child_wait, chain(WAITER), chain(waits_itself)]
)
async def test_a_wait_whose_timeout_failed_the_run_begins_again_and_gets_a_late_signal(host, team):
    run = await start(host, team)
    for _ in range(2):
        with pytest.raises(RunFailed, match="did not come in time"):
            await run.get(timeout=60)
        failed, run = run, await run.retry()
    await reaches(run, "failed")
    await run.signal("paid", "late")
    assert str(await (await run.retry()).get(timeout=60)) == "late"
    assert "fork" not in (await failed.status()).error


async def test_a_failure_that_the_function_went_on_from_points_to_a_fork_which_mends_it(host):
    shaky, sweeper = fails_once(), adds("sweeper")

    @workflow(members=[shaky, sweeper])
    async def tidy(flow, task):
        try:
            return await flow.run(shaky, task)
        finally:
            await flow.run(sweeper, task)

    run = await start(host, tidy)
    with pytest.raises(RunFailed, match=r"down.*fork the run"):
        await run.get(timeout=60)
    assert str(await (await run.fork(0)).get(timeout=60)) == "up"


async def test_a_signal_to_a_retry_does_not_overtake_one_that_the_failed_run_holds(redis_runtime):
    shaky = fails_once()

    @workflow(members=[shaky])
    async def ordered(flow, task):
        await flow.run(shaky, task)
        return [await flow.wait("item"), await flow.wait("item")]

    app, client = App("test", [ordered]), Client(runtime := await redis_runtime(), "test")
    await app.host(first := await redis_runtime())
    run = await client.submit("ordered", "x")
    await reaches(run, "failed")
    await run.signal("item", 1)

    async def is_held():
        return not any(each.ready for each in await runtime.store.backlog())

    await eventually(is_held)
    await first.close()
    retry = await run.retry()
    await retry.signal("item", 2)
    await app.host(await redis_runtime())
    assert await retry.get(timeout=60) == [1, 2]
