"""Cancelling, budgets, and what cannot be stored."""

import pytest

from orchestrations import (
    App,
    Budget,
    ChatAgent,
    ChatMessage,
    Client,
    FunctionAgent,
    HandoffOrchestration,
    ModelResponse,
    RequestClosed,
    RunCancelled,
    RunFailed,
    Usage,
)
from orchestrations.testing import ScriptedModel, call
from runtime_core import ConfigurationError, InProcessRuntime, Limits
from tests.runs.cast import Hang, Judged, Till, adds, asked, chain, panel, start, text

PRICED = ModelResponse(
    message=ChatMessage(role="assistant", content="ok"), usage=Usage(model_calls=1, output_tokens=10, cost=1.0)
)


@pytest.mark.parametrize("where", ["after a handoff", "nested", "used as a tool", "manager"])
async def test_cancel_aborts_the_model_call_and_nothing_starts_afterwards(host, where):
    hang, spoke = Hang(), []
    slow = ChatAgent("slow", model=ScriptedModel(hang))
    triage = ChatAgent("triage", model=ScriptedModel(call("transfer_to_slow")))
    inner = {
        "after a handoff": HandoffOrchestration([triage, slow]),
        "nested": panel(chain(slow, name="deep"), name="inner"),
        "used as a tool": ChatAgent("boss", model=ScriptedModel(call("ask_slow", task="x")), tools=[slow.as_tool()]),
        "manager": Judged(adds("a"), slow.model, name="inner"),
    }[where]
    run = await start(host, chain(inner, adds("last", spoke)))
    await hang.started.wait()
    assert await run.cancel()
    await hang.stopped.wait()
    with pytest.raises(RunCancelled):
        await run.get()
    assert not await run.cancel()
    assert (spoke, len(slow.model.requests)) == ([], 1)
    assert [event.type async for event in run.events()][-1] == "run_ended"


async def test_a_late_reply_of_a_model_that_ignores_the_cancel_starts_no_tool(host):
    till, hang = Till(requires_approval=False), Hang()

    async def stubborn(request):
        try:
            await hang(request)
        except BaseException:
            return call("refund", order="17")

    client = await host(chain(till.clerk(stubborn, "later")))
    run = await client.submit("s", "x")
    await hang.started.wait()
    await run.cancel()
    with pytest.raises(RunCancelled):
        await run.get()
    assert await text(await client.submit("s", "y", conversation_id=run.conversation_id)) == "later"
    assert till.orders == []


async def test_a_cancelled_run_takes_no_approval(host):
    till = Till()
    client = await host(chain(till.clerk()))
    run = await client.submit("s", "x")
    [request] = await asked(run)
    await run.cancel()
    with pytest.raises(RequestClosed):
        await run.answer(request.id, approve=True)
    with pytest.raises(RunCancelled):
        await run.get()
    assert (till.orders, (await client.requests()).items) == ([], [])


async def test_a_run_out_of_time_is_cancelled_even_while_it_waits(host):
    run = await start(host, chain(Till().clerk()), budget=Budget(time=0.2))
    with pytest.raises(RunCancelled) as cancelled:
        await run.get()
    assert cancelled.value.stop_reason == "deadline"


@pytest.mark.parametrize(
    ("budget", "reason", "calls"),
    [(Budget(tokens=20), "token_budget", 2), (Budget(cost=3), "cost_budget", 3), (Budget(turns=1), "turn_budget", 3)],
)
async def test_a_budget_counts_managers_and_nested_teams_and_a_retry_goes_on_with_more(host, budget, reason, calls):
    model = ScriptedModel(default=PRICED)
    inner = Judged(ChatAgent("a", model=model), model, name="inner")
    run = await start(host, chain(inner, ChatAgent("b", model=model)), budget=budget)
    with pytest.raises(RunFailed) as failure:
        await run.get()
    assert (failure.value.stop_reason, len(model.requests)) == (reason, calls)
    with pytest.raises(RunFailed):
        await (run := await run.retry()).get()
    retry = await run.retry(budget=Budget())
    await retry.get()
    status = await retry.status()
    assert {name: usage.cost for name, usage in status.usage_by_agent.items()} == {"a": 1, "inner": 2, "b": 1}
    assert (status.usage.total_tokens, len(model.requests)) == (40, 4)


@pytest.mark.parametrize("result", [object(), "\ud800"], ids=["object", "half a character"])
async def test_a_result_that_cannot_be_stored_fails_the_run_and_a_retry_can_mend_it(host, result):
    spoke, results = [], [result]
    run = await start(host, panel(adds("a", spoke), aggregator=lambda replies: results[-1]))
    with pytest.raises(RunFailed):
        await run.get(timeout=60)
    results.append("fine")
    assert (await (await run.retry()).get(), spoke) == ("fine", ["a"])


async def test_a_run_that_outgrows_the_size_limit_fails_and_says_so(make_runtime):
    runtime = await make_runtime(limits=Limits(message_size=50_000, retry_delay=0.01))
    await App("test", [panel(*(FunctionAgent(name, lambda messages: "x" * 20_000) for name in "abc"))]).host(runtime)
    run = await Client(runtime).submit("s", "x")
    with pytest.raises(RunFailed, match="limit is 50,000"):
        await run.get(timeout=60)
    with pytest.raises(RunFailed, match="fork it"):
        await (await run.retry()).get(timeout=60)


async def test_a_reply_that_cannot_be_stored_fails_the_run(host):
    run = await start(host, chain(FunctionAgent("a", lambda messages: "\ud800")))
    with pytest.raises(RunFailed, match="a failed"):
        await run.get(timeout=60)


async def test_a_transcript_may_be_larger_than_any_one_message(make_runtime):
    runtime = await make_runtime(limits=Limits(message_size=50_000))
    counts = FunctionAgent("a", lambda messages: str(len(messages)).ljust(20_000))
    await App("test", [chain(*[counts] * 6)]).host(runtime)
    run = await Client(runtime).submit("s", "x", history=[ChatMessage(content="old")] * 300)
    assert int(await text(run)) == int(await text(await run.fork(5))) == 306


async def test_a_run_that_outgrows_the_state_limit_fails_and_its_conversation_goes_on(make_runtime):
    runtime = await make_runtime(limits=Limits(state_size=30_000, retry_delay=0.01))
    wordy = panel(*(FunctionAgent(name, lambda messages: "x" * 20_000) for name in "abcd"))
    await App("test", [wordy, chain(adds("z"), name="brief")]).host(runtime)
    run = await Client(runtime).submit("s", "x")
    with pytest.raises(RunFailed, match=r"Limits\.state_size"):
        await run.get(timeout=60)
    assert await text(await Client(runtime).submit("brief", "y", conversation_id=run.conversation_id)) == "y+z"
    assert (await runtime.store.dead_letters()).items == []


async def test_arguments_of_the_wrong_type_are_named(host):
    client = await host(chain(adds("a")))
    with pytest.raises(ConfigurationError, match="history"):
        await client.submit("s", "x", history=[{"role": "user", "content": "old"}])
    with pytest.raises(ConfigurationError, match="metadata"):
        await client.submit("s", "x", metadata="vip")
    run = await client.submit("s", "x", budget=Budget(turns=0))
    with pytest.raises(RunFailed):
        await run.get()
    for branch in (run.retry, run.fork):
        with pytest.raises(ConfigurationError, match="budget"):
            await branch(budget=5)


async def test_every_app_is_found_however_many_there_are():
    async with InProcessRuntime() as runtime:
        for number in range(1000):
            await App(f"idle{number}").host_agents(runtime)
        assert await text(await chain(adds("a")).invoke("x", runtime)) == "x+a"
        assert len(await Client(runtime).apps()) == 1001
