import asyncio

import pytest

from orchestrations import ChatAgent, FunctionAgent, ModelError, RunConflict, RunFailed
from orchestrations.testing import ScriptedModel, call
from tests.runs.cast import Hang, Judged, Till, adds, asked, chain, echo, panel, start, text

REFUSED = ModelError("401")


async def failed(run):
    with pytest.raises(RunFailed):
        await run.get(timeout=60)
    return run


async def test_retries_repeat_no_finished_turn_or_tool_and_leave_the_original(host):
    till, spoke = Till(requires_approval=False), []
    clerk = till.clerk(call("refund", order="1"), REFUSED, call("refund", order="2"), REFUSED)
    run = await failed(await start(host, chain(adds("a", spoke), clerk)))
    before = await run.status(), await run.transcript()
    second = await failed(await run.retry())
    third = await second.retry()
    assert await text(third) == "paid 2"
    assert (spoke, till.orders) == (["a"], ["1", "2"])
    status = await third.status()
    assert (status.usage.model_calls, status.turns, status.retry_of) == (3, 2, second.run_id)
    assert (await run.status(), await run.transcript()) == before


async def test_a_retry_after_the_managers_failure_repeats_none_of_its_calls(host):
    member, judge = ScriptedModel("draft"), ScriptedModel("first", REFUSED, REFUSED, "second")
    run = await failed(await start(host, Judged(ChatAgent("a", model=member), judge)))
    assert (await run.status()).usage.model_calls == 2
    retry = await (await failed(await run.retry())).retry()
    assert await text(retry) == "second"
    assert (len(member.requests), len(judge.requests), (await retry.status()).usage.model_calls) == (1, 4, 3)


async def test_an_interrupted_sibling_keeps_its_finished_steps(host):
    till, hang = Till(requires_approval=False), Hang()

    async def refuse(request):
        await hang.started.wait()
        return REFUSED

    bad = ChatAgent("bad", model=ScriptedModel(refuse, "fine"))
    run = await failed(await start(host, panel(till.clerk(call("refund", order="1"), hang), bad)))
    await hang.stopped.wait()
    retry = await run.retry()
    assert [reply.content for reply in await retry.get()] == ["paid 1", "fine"]
    assert (till.orders, (await retry.status()).usage.model_calls) == (["1"], 3)


async def test_one_retry_is_enough_when_all_branches_failed(host):
    together = asyncio.Barrier(3)

    async def refuse(request):
        await together.wait()
        return REFUSED

    run = await start(host, panel(*(ChatAgent(name, model=ScriptedModel(refuse, name)) for name in "abc")))
    retry = await (await failed(run)).retry()
    assert [reply.content for reply in await retry.get()] == ["a", "b", "c"]


async def test_a_retry_opens_the_failed_runs_requests_again(host):
    till, fails = Till(), asyncio.Event()

    async def once(messages):
        if not fails.is_set():
            await fails.wait()
            raise ValueError("broken")
        return "fine"

    run = await start(host, panel(till.clerk(), FunctionAgent("bad", once)))
    [request] = await asked(run)
    fails.set()
    assert (await (await failed(run)).status()).requests == []
    retry = await run.retry()
    assert [each.id for each in await asked(retry)] == [request.id]
    await retry.answer(request.id, approve=True)
    await retry.get()
    assert till.orders == ["17"]


async def test_only_the_latest_failed_run_is_retried_and_only_once(host):
    run = await failed(await start(host, chain(ChatAgent("a", model=ScriptedModel(REFUSED, echo)))))
    retry = await run.retry(run_id="again")
    assert await text(await run.retry(run_id="again")) == "x"
    with pytest.raises(RunConflict, match="moved on"):
        await run.retry()
    with pytest.raises(RunConflict, match="only a failed run"):
        await retry.retry()


async def test_a_nested_managers_failure_is_one_error_among_partial_results(host):
    class Stillborn(Judged):
        def on_start(self, state, team):
            raise ValueError("no start")

    late = Judged(adds("a"), ScriptedModel(REFUSED), name="late")
    early = panel(Stillborn(adds("b"), None, name="stillborn"), adds("c"), name="early")
    run = await start(host, panel(late, early, adds("d"), fail_fast=False))
    assert [reply.error or reply.content for reply in await run.get()] == [
        "late failed: 401",
        "stillborn failed: ValueError: no start",
        "x+d",
    ]
