import asyncio

import pytest

from orchestrations import (
    Answer,
    ChatAgent,
    Deadline,
    FunctionAgent,
    GroupChatOrchestration,
    HandoffOrchestration,
    InvalidAnswer,
    RequestClosed,
    RoundRobinGroupChatManager,
    RunFailed,
)
from orchestrations.testing import ScriptedModel, call
from tests.runs.cast import Hang, Till, adds, asked, chain, echo, panel, start, text
from tests.support.waiting import next_event


async def test_three_approvals_are_answered_in_reverse_and_one_is_denied(host):
    till = Till()
    clerk = till.clerk([call("refund", order=order) for order in "123"], "Done.")
    run = await start(host, chain(clerk))
    one, two, three = sorted(await asked(run, 3), key=lambda request: request.arguments["order"])
    await run.answer(three.id, approve=True)
    await run.answer(two.id, approve=False, text="Too old.")
    await run.answer(one.id, approve=True, arguments={"order": "9"})
    assert await text(run) == "Done."
    assert sorted(till.orders) == ["3", "9"]
    results = [message.content for message in clerk.model.requests[-1].messages if message.role == "tool"]
    assert "paid 9" in results[0]
    assert "Too old." in results[1]


async def test_a_finished_tool_does_not_run_again_when_another_pauses(host):
    till = Till(requires_approval=lambda arguments: arguments["order"] == "big")
    run = await start(host, chain(till.clerk([call("refund", order="small"), call("refund", order="big")])))
    [request] = await asked(run)
    assert (request.arguments, till.orders) == ({"order": "big"}, ["small"])
    await run.answer(request.id, approve=True)
    await run.get()
    assert till.orders == ["small", "big"]


async def test_of_many_answers_at_once_exactly_one_wins(host):
    till = Till()
    run = await start(host, chain(till.clerk()))
    [request] = await asked(run)
    outcomes = await asyncio.gather(*(run.answer(request.id, approve=True) for _ in range(5)), return_exceptions=True)
    assert sorted(type(outcome).__name__ for outcome in outcomes) == ["NoneType", *["RequestClosed"] * 4]
    await run.get()
    assert till.orders == ["17"]


async def test_pauses_leave_no_trace_in_what_the_model_is_sent(host):
    paused, plain = (
        till.clerk(*(call("refund", order=order) for order in "123"), name=name)
        for name, till in (("a", Till()), ("b", Till(requires_approval=False)))
    )
    client = await host(chain(paused, name="paused"), chain(plain, name="plain"))
    runs = [
        await client.submit(name, "x", human_response_function=lambda request: True) for name in ("paused", "plain")
    ]
    assert [await text(run) for run in runs] == ["paid 3", "paid 3"]
    first, second = (
        [[message.model_dump(exclude={"name"}) for message in request.messages] for request in agent.model.requests]
        for agent in (paused, plain)
    )
    assert first == second
    assert (await runs[0].status()).usage == (await runs[1].status()).usage


async def test_a_wrong_answer_leaves_the_request_open(host):
    run = await start(host, chain(Till().clerk()))
    [request] = await asked(run)
    for wrong in ({}, {"text": "yes"}, {"approve": False, "arguments": {}}, {"approve": "perhaps"}, {"text": 3}):
        with pytest.raises(InvalidAnswer):
            await run.answer(request.id, **wrong)
    with pytest.raises(RequestClosed):
        await run.answer("\ud800", approve=True)
    assert await asked(run) == [request]


async def test_requests_surface_through_nested_teams_and_agents_used_as_tools(host):
    till = Till()
    office = chain(till.clerk(), name="office")
    boss = ChatAgent("boss", model=ScriptedModel(call("ask_office", task="Go."), echo), tools=[office.as_tool()])
    run = await start(host, chain(panel(boss, adds("a"), name="panel")))
    [request] = await asked(run)
    assert (request.run_id, request.team, request.agent) == (run.run_id, "office", "clerk")
    await run.answer(request.id, approve=True)
    assert await text(run) == "boss: paid 17\n\na: x+a"
    usage = (await run.status()).usage_by_agent
    assert {name: each.model_calls for name, each in usage.items()} == {"boss": 2, "clerk": 2}


async def test_a_failed_branch_withdraws_the_requests_and_stops_the_work_inside_it(host):
    fails, hang = asyncio.Event(), Hang()

    async def fail(messages):
        await fails.wait()
        raise ValueError("broken")

    helpers = [chain(Till().clerk(), name="office"), ChatAgent("slow", model=ScriptedModel(hang))]
    model = ScriptedModel([call("ask_office", task="Go."), call("ask_slow", task="Go.")])
    boss = ChatAgent("boss", model=model, tools=[helper.as_tool() for helper in helpers])
    branch = panel(boss, FunctionAgent("bad", fail), name="branch")
    run = await start(host, panel(branch, adds("a"), fail_fast=False, review=["a"]))
    review = next(request for request in await asked(run, 2) if request.kind == "review")
    await hang.started.wait()
    fails.set()
    await hang.stopped.wait()
    assert await asked(run) == [review]
    await run.answer(review.id, approve=True)
    failed, fine = await run.get()
    assert ("broken" in failed.error, fine.content) == (True, "x+a")


@pytest.mark.parametrize("shape", ["sequential", "concurrent", "group chat", "nested", "whole team"])
async def test_a_review_has_a_reply_redone_until_it_is_accepted(host, shape):
    writer, rounds = adds("w"), RoundRobinGroupChatManager(max_rounds=1)
    team = {
        "sequential": lambda: chain(writer, review=["w"]),
        "concurrent": lambda: panel(writer, adds("other"), review=["w"]),
        "group chat": lambda: GroupChatOrchestration([writer, adds("other")], manager=rounds, review=["w"]),
        "nested": lambda: chain(panel(writer, adds("other"), name="inner", review=["w"])),
        "whole team": lambda: chain(chain(writer, name="inner"), review=["inner"]),
    }[shape]()
    run = await start(host, team)
    [draft] = await asked(run)
    assert (draft.kind, draft.prompt) == ("review", "x+w")
    await run.answer(draft.id, text="shorter")
    [redone] = await asked(run)
    assert redone.prompt == "shorter+w"
    await run.answer(redone.id, approve=True)
    await run.get()
    said = " ".join(message.content for message in await run.transcript())
    assert "shorter+w" in said
    assert "x+w" not in said


@pytest.mark.parametrize(("default", "paid"), [(None, []), (Answer(approve=True), ["17"])])
async def test_an_approval_gets_its_default_at_its_deadline(host, default, paid):
    till = Till(deadline=Deadline(seconds=0.05, default=default))
    run = await start(host, chain(till.clerk()))
    await run.get()
    answer = await next_event(run, "answer")
    assert (till.orders, answer.data["expired"]) == (paid, True)
    with pytest.raises(RequestClosed):
        await run.answer(answer.data["request_id"], approve=True)


async def test_an_unanswered_review_fails_the_run_and_a_retry_asks_again(host):
    spoke = []
    run = await start(host, chain(adds("w", spoke), review=["w"], deadline=Deadline(seconds=0.05)))
    with pytest.raises(RunFailed) as failure:
        await run.get()
    assert failure.value.stop_reason == "unanswered"
    assert (await next_event(await run.retry(), "request")).text == "x+w"
    assert spoke == ["w"]


async def test_a_person_who_does_not_answer_does_not_hold_up_the_result(host):
    person = Hang()
    client = await host(chain(Till().clerk()))
    run = await client.submit("s", "x", human_response_function=person.__call__)
    result = asyncio.create_task(text(run))
    await person.started.wait()
    await (await client.run(run.run_id)).answer((await asked(run))[0].id, approve=True)
    assert await result == "paid 17"
    assert person.stopped.is_set()


async def test_requests_are_listed_across_runs_in_pages(host):
    client = await host(HandoffOrchestration([adds("a")], name="s", interactive=True))
    expected = [(await asked(await client.submit("s", task)))[0] for task in "xyz"]
    first = await client.requests(limit=2)
    second = await client.requests(limit=2, after=first.next)
    assert ([*first.items, *second.items], second.next) == (expected, None)
    with pytest.raises(RequestClosed):
        await (await client.run(expected[0].run_id)).answer(expected[1].id, text="Not yours.")
