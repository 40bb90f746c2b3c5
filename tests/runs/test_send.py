"""A message to a run that is at work."""

import asyncio
import json

import pytest
from pydantic import BaseModel

from orchestrations import App, ChatAgent, Client, HandoffOrchestration, RunConflict, workflow
from orchestrations.testing import ScriptedModel, call
from tests.runs.cast import Hang, Till, adds, asked, chain, panel, reaches, start, text

MORE = "Use the new address."


def heard(request):
    return str(sum(message.content == MORE for message in request.messages))


class Held:
    """A model's reply, or a tool's result, that comes when the test says."""

    def __init__(self, reply):
        self.reply, self.started, self.go = reply, asyncio.Event(), asyncio.Event()

    async def wait(self, request=None):
        self.started.set()
        await self.go.wait()
        return self.reply


async def said(run):
    return [message.content for message in await run.transcript(nested=True)]


async def test_the_agent_at_work_and_the_next_one_each_hear_it_once_and_an_id_makes_a_repeat_harmless(host):
    held = Held(call("refund", order="17"))
    model = ScriptedModel(held.wait, default=heard)
    first = ChatAgent("first", model=model, tools=[Till(requires_approval=False).refund])
    run = await start(host, chain(first, ChatAgent("second", model=ScriptedModel(default=heard)), context="all"))
    await held.started.wait()
    await asyncio.gather(*(run.send(MORE, id="m1") for _ in range(3)))
    held.go.set()
    assert (await text(run), len(model.requests), model.requests[1].messages[-1].content) == ("1", 2, MORE)
    assert (await said(run)).count(MORE) == 1
    await run.send(MORE, id="m1")
    with pytest.raises(RunConflict, match="has ended"):
        await run.send(MORE)


def in_a_workflow(agent):
    @workflow(members=[agent], name="s")
    async def function(flow, task):
        return await flow.run(agent, task)

    return function


@pytest.mark.parametrize("team", [chain, lambda agent: chain(panel(agent, name="inner")), in_a_workflow])
async def test_a_reply_that_crosses_the_message_is_made_again_and_no_tool_is(host, team):
    held, till = Held("Sent to the old address."), Till(requires_approval=False)
    run = await start(host, team(till.clerk(call("refund", order="17"), held.wait, default=heard)))
    await held.started.wait()
    await run.send(MORE)
    held.go.set()
    assert ((await text(run))[-1], till.orders) == ("1", ["17"])
    assert [(await said(run)).count(each) for each in (MORE, "paid 17", held.reply)] == [1, 1, 0]


async def test_it_is_heard_once_and_in_the_same_place_through_an_approval_a_crash_and_a_retry(redis_runtime):
    till, hang = Till(), Hang()
    model = ScriptedModel(call("refund", order="1"), call("refund", order="2"), hang, ValueError("down"), default=heard)
    app = App("test", [chain(ChatAgent("clerk", model=model, tools=[till.refund]))])
    await app.host(first := await redis_runtime())
    run = await Client(other := await redis_runtime()).submit("s", "x", human_response_function=lambda request: True)
    await asked(run)
    await run.send(MORE)
    getting = asyncio.create_task(run.get(timeout=60))
    await hang.started.wait()
    await first.close(timeout=0)
    await app.host(other)
    await asyncio.gather(getting, return_exceptions=True)
    assert (await text(await run.retry()), till.orders) == ("1", ["1", "2"])
    assert {[message.content for message in each.messages].index(MORE) for each in model.requests[1:]} == {3}


async def test_a_run_in_which_no_agent_would_hear_it_refuses_it(host):
    @workflow
    async def sleeps(flow, task):
        await flow.sleep(600)

    client = await host(sleeps, chain(ChatAgent("a", model=ScriptedModel("Draft.")), adds("b"), review=["a"]))
    for team, why in (("sleeps", "none of its chat agents"), ("s", "answer its request")):
        await reaches(run := await client.submit(team, "x"), "waiting")
        with pytest.raises(RunConflict, match=why):
            await run.send(MORE)
        assert MORE not in await said(run)


async def test_a_message_that_races_the_end_is_heard_or_refused(host):
    client = await host(chain(ChatAgent("a", model=ScriptedModel(default=heard))))

    async def race(head_start):
        run = await client.submit("s", "x")
        await asyncio.sleep(head_start)
        [refused] = await asyncio.gather(run.send(MORE), return_exceptions=True)
        assert refused is None or isinstance(refused, RunConflict)
        return await text(run), "0" if refused else "1"

    for result, expected in await asyncio.gather(*(race(number / 500) for number in range(40))):
        assert result == expected


async def test_a_crossed_handoff_is_undone_and_its_agent_remembers_its_refund_though_tools_are_filtered(host):
    held, till = Held(call("transfer_to_b")), Till(requires_approval=False)
    clerk = till.clerk(call("refund", order="17"), held.wait, default=lambda request: str(request.messages[2:]))
    run = await start(host, HandoffOrchestration([clerk, adds("b")], name="s", history_filter="tools"))
    await held.started.wait()
    await run.send(MORE)
    held.go.set()
    assert "paid 17" in await text(run)
    assert "Done." not in await said(run)


async def test_a_retry_that_makes_model_calls_anew_hears_each_message_once(host):
    class Count(BaseModel):
        heard: list[str]

    def counts(request):
        return json.dumps({"heard": [each.content for each in request.messages if each.content in (MORE, "And this.")]})

    first, second = Held("No JSON."), Held("No JSON again.")
    model = ScriptedModel(first.wait, "None.", "Still none.", second.wait, default=counts)
    run = await start(host, chain(ChatAgent("a", model=model, output_type=Count)))
    await first.started.wait()
    await run.send(MORE)
    first.go.set()
    await reaches(run, "failed")
    retry = await run.retry()
    await second.started.wait()
    await retry.send("And this.")
    second.go.set()
    assert (await retry.get(timeout=60, as_type=Count)).heard == [MORE, "And this."]
