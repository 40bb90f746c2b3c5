"""However a run ends, its tool calls are on record, and a follow-up does not make them again."""

import asyncio
from contextlib import suppress

import pytest

from orchestrations import (
    App,
    ChatAgent,
    Client,
    FunctionAgent,
    HandoffOrchestration,
    ModelError,
    RunCancelled,
    RunConflict,
    RunFailed,
    ToolContext,
)
from orchestrations.testing import ScriptedModel, call
from tests.runs.cast import Hang, Judged, Till, adds, asked, chain, panel, start, text
from tests.support.waiting import next_event

REFUSED = ModelError("401")


def knows(request):
    return any("paid 17" in message.content for message in request.messages)


def careful(*then):
    """A model that refunds unless it has heard of the refund. Then it gives these replies, and at last says so."""
    replies = list(then)

    async def reply(request):
        if not knows(request):
            return call("refund", order="17")
        given = replies.pop(0) if replies else "Refunded."
        return await given(request) if callable(given) else given

    return reply


async def ended(run):
    with suppress(RunFailed, RunCancelled):
        await run.get(timeout=60)
    return run


def results(messages):
    return [message.content for message in messages if message.role == "tool"]


async def exported_results(client, run):
    export = await client.export_conversation(run.conversation_id)
    return [message["content"] for message in export["transcript"] if message["role"] == "tool"]


def boss(clerk):
    def reply(request):
        return "Refunded." if knows(request) or request.messages[-1].role == "tool" else call("ask_clerk", task="Pay.")

    return ChatAgent("boss", model=ScriptedModel(default=reply), tools=[clerk.as_tool()])


PLACES = {
    "member": chain,
    "nested": lambda clerk: chain(chain(clerk, name="inner")),
    "concurrent": lambda clerk: panel(clerk, adds("a")),
    "handoff": lambda clerk: HandoffOrchestration([clerk, adds("a")], name="s", history_filter="tools"),
    "used as a tool": lambda clerk: chain(boss(clerk)),
}


@pytest.mark.parametrize("ending", ["cancel", "fail"])
@pytest.mark.parametrize("place", PLACES)
async def test_a_follow_up_knows_of_a_refund_whose_turn_never_ended(host, place, ending):
    till, hang = Till(requires_approval=False), Hang()
    client = await host(PLACES[place](till.clerk(default=careful(hang if ending == "cancel" else REFUSED, REFUSED))))
    run = await client.submit("s", "x")
    if ending == "cancel":
        await hang.started.wait()
        await run.cancel()
    assert (await exported_results(client, await ended(run))).count("paid 17") == 1
    before = await run.transcript()

    for _ in range(2):
        await ended(await client.submit("s", "Any news?", conversation_id=run.conversation_id))

    assert till.orders == ["17"]
    assert (await exported_results(client, run)).count("paid 17") == 1
    assert await run.transcript() == before


@pytest.mark.parametrize("shape", ["beside a member at work", "in a team at work", "under review"])
async def test_a_finished_turn_that_had_not_joined_the_history_is_not_forgotten(host, shape):
    till, hang = Till(requires_approval=False), Hang()
    clerk, slow = till.clerk(default=careful()), ChatAgent("slow", model=ScriptedModel(hang, default="Done."))
    team = {
        "beside a member at work": panel(clerk, slow),
        "in a team at work": chain(chain(clerk, slow, name="inner")),
        "under review": chain(clerk, review=[clerk]),
    }[shape]
    client = await host(team)
    run = await client.submit("s", "x")
    await (
        asked(run)
        if shape == "under review"
        else asyncio.gather(hang.started.wait(), next_event(run, "message", agent="clerk"))
    )
    await run.cancel()
    again = await client.submit("s", "y", conversation_id=run.conversation_id, human_response_function=lambda _: True)
    await again.get(timeout=60)
    assert (till.orders, await exported_results(client, run)) == (["17"], ["paid 17"])


async def test_an_interrupted_call_is_there_as_of_unknown_outcome_and_one_that_never_began_is_not(host):
    till, hang = Till(), Hang()

    async def wire(ctx: ToolContext) -> str:
        return await hang(ctx)

    model = ScriptedModel([call("wire"), call("refund", order="17")])
    run = await start(host, chain(ChatAgent("clerk", model=model, tools=[wire, till.refund])))
    await hang.started.wait()
    await run.cancel()
    _, calling, result, note = await (await ended(run)).transcript()
    assert [each.name for each in calling.tool_calls] == ["wire"]
    assert (result.tool_call_id, result.metadata["interrupted"]) == (calling.tool_calls[0].id, True)
    assert "unknown" in result.content and "wire with {}" in note.content


async def test_a_retry_finishes_the_turn_so_its_calls_are_there_once(host):
    till = Till(requires_approval=False)
    first = await ended(await start(host, chain(till.clerk(default=careful(REFUSED, REFUSED)))))
    second = await ended(await first.retry())
    third = await ended(await second.retry())
    assert [results(await run.transcript()) for run in (first, second, third)] == [["paid 17"]] * 3
    assert (await third.transcript())[-1].content == "Refunded."


async def test_a_completed_run_has_the_calls_of_a_failed_member_a_subagent_a_rejected_draft_and_an_advisor(host):
    tills = [Till(requires_approval=False) for _ in range(4)]
    answers = iter(["Again.", True])
    failing = tills[0].clerk(call("refund", order="1"), REFUSED, name="failing")
    helper = boss(tills[1].clerk(call("refund", order="2")))
    reviewed = tills[2].clerk(call("refund", order="3"), "Draft.", "Final.", name="reviewed")
    advisor = tills[3].clerk(call("refund", order="4"), "Advice.", "More advice.", name="advisor")
    team = panel(failing, helper, reviewed, Judged(adds("a"), advisor, "judged"), fail_fast=False, review=[reviewed])
    client = await host(team)
    run = await client.submit("s", "x", human_response_function=lambda request: next(answers))
    await run.get(timeout=60)
    # The boss's own call has its helper's words as its result.
    assert sorted(await exported_results(client, run)) == ["paid 1", "paid 2", "paid 2", "paid 3", "paid 4"]


async def test_the_record_outlives_a_follow_up_that_is_cancelled_before_it_begins(redis_runtime):
    till, runtime = Till(requires_approval=False), await redis_runtime()
    app = App("test", [chain(till.clerk(default=careful(REFUSED)))])
    await app.host(first := await redis_runtime())
    client = Client(runtime, "test")
    run = await ended(await client.submit("s", "x"))
    await first.close()
    unbegun = await client.submit("s", "y", conversation_id=run.conversation_id)
    assert await exported_results(client, run) == ["paid 17"]
    await unbegun.cancel()
    last = await client.submit("s", "z", conversation_id=run.conversation_id)
    await app.host(runtime)
    assert (await text(last), till.orders, await exported_results(client, run)) == ("Refunded.", ["17"], ["paid 17"])


async def test_a_conversation_takes_a_new_run_as_soon_as_cancel_has_returned(host):
    gate = asyncio.Event()

    async def waits(messages):
        await gate.wait()
        return messages[-1].content

    client, runs = await host(chain(FunctionAgent("a", waits))), []
    for number in range(20):
        if runs:
            assert await runs[-1].cancel()
        runs.append(await client.submit("s", str(number), conversation_id="c"))
    await ended(runs[-2])
    with pytest.raises(RunConflict, match=f"busy with the run '{runs[-1].run_id}'"):
        await client.submit("s", "too soon", conversation_id="c")
    gate.set()
    assert await text(runs[-1]) == "19"
    assert {(await run.status()).state for run in runs[:-1]} == {"cancelled"}
    with pytest.raises(RunConflict, match=f"exists, with the run '{runs[-1].run_id}'"):
        await client.submit("s", "x", run_id="c")


async def test_a_fork_of_a_completed_run_knows_what_a_failed_member_had_paid(host):
    clerk = Till(requires_approval=False).clerk(call("refund", order="17"), ModelError("down"), default="Hello.")
    run = await start(host, panel(clerk, adds("a"), fail_fast=False))
    await run.get(timeout=60)
    fork = await run.fork(message="Was it paid?")
    await fork.get(timeout=60)
    said = [message.content for message in await fork.transcript()]
    assert said.count("paid 17") == 1
    assert said.index("paid 17") < said.index("Was it paid?")
