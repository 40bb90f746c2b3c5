import pytest

from orchestrations import (
    Budget,
    ChatAgent,
    HandoffOrchestration,
    ModelError,
    RunConflict,
    RunFailed,
)
from orchestrations.testing import ScriptedModel, call
from runtime_core import ConfigurationError
from tests.runs.cast import Till, adds, asked, chain, echo, panel, start, text
from tests.support.waiting import next_event


async def test_a_fork_repeats_no_earlier_turn_even_inside_a_nested_team(host):
    spoke = []
    run = await start(host, chain(adds("a", spoke), chain(adds("b", spoke), adds("c", spoke), name="inner")))
    await run.get()
    before = await run.status(), await run.transcript(nested=True)
    fork = await run.fork(2, message="y")
    assert (await text(fork), spoke) == ("y+c", ["a", "b", "c", "c"])
    assert (await run.status(), await run.transcript(nested=True)) == before
    assert (await fork.status()).fork_of == run.run_id != fork.conversation_id


async def test_a_fork_at_the_end_needs_a_message(host):
    run = await start(host, chain(adds("a")))
    await run.get()
    with pytest.raises(RunConflict, match="give a message"):
        await run.fork()
    with pytest.raises(RunConflict, match="turns 0 to 1"):
        await run.fork(2)
    with pytest.raises(ConfigurationError, match="empty"):
        await run.fork(message=" ")
    fork = await run.fork(message="y")
    await fork.get()
    assert [message.content for message in await fork.transcript()] == ["x", "x+a", "y", "y+a"]


async def test_a_message_at_turn_zero_replaces_the_task_of_a_follow_up_and_of_its_forks(host):
    client = await host(chain(adds("a")))
    await (await client.submit("s", "x", conversation_id="c")).get()
    run = await client.submit("s", "y", conversation_id="c")
    await run.get()
    again = await run.fork(0)
    await again.get()
    for source in (run, again):
        fork = await source.fork(0, message="z")
        await fork.get()
        assert [message.content for message in await fork.transcript()] == ["x", "x+a", "z", "z+a"]


async def test_a_retry_is_forked_at_a_turn_of_the_run_before_it(host):
    run = await start(host, chain(adds("a"), ChatAgent("b", model=ScriptedModel(ModelError("401"), default=echo))))
    with pytest.raises(RunFailed):
        await run.get()
    retry = await run.retry()
    await retry.get()
    assert "z+a" in await text(await retry.fork(0, message="z"))


async def test_an_approval_in_the_original_does_not_cover_the_fork(host):
    till = Till()
    clerk = till.clerk(default=lambda request: echo(request) if len(request.messages) > 2 else twice)
    twice = [call("refund", order="1"), call("refund", order="2")]
    run = await start(host, panel(clerk, Till().clerk(name="other")))
    by_order = {request.arguments["order"]: request for request in await asked(run, 3)}
    await run.answer(by_order["1"].id, approve=True)
    await run.answer(by_order["17"].id, approve=True)
    await next_event(run, "message", agent="other")
    fork = await run.fork(1)
    requests = await asked(fork, 2)
    for request in requests:
        await fork.answer(request.id, approve=True)
    await fork.get()
    assert await asked(run) == [by_order["2"]]
    await run.answer(by_order["2"].id, approve=True)
    await run.get()
    assert len(set(till.keys)) == len(till.keys) == 4


async def test_a_fork_has_reviews_of_its_own(host):
    run = await start(host, chain(adds("a"), review=["a"]))
    [original] = await asked(run)
    fork = await run.fork()
    [copy] = await asked(fork)
    await fork.answer(copy.id, approve=True)
    assert await text(fork) == "x+a"
    assert await asked(run) == [original]


async def test_a_forks_message_is_the_input_that_the_run_waited_for(host):
    run = await start(host, HandoffOrchestration([adds("a")], interactive=True))
    await asked(run)
    fork = await run.fork(message="y")
    assert (await next_event(fork, "message", agent="a")).text == "y+a"


async def test_a_forks_budget_counts_its_own_turns(host):
    run = await start(host, chain(*map(adds, "abc")))
    await run.get()
    assert await text(await run.fork(2, budget=Budget(turns=1))) == "x+a+b+c"
    with pytest.raises(RunFailed, match="turn budget"):
        await (await run.fork(1, budget=Budget(turns=1))).get()


async def test_a_fork_of_a_run_that_ended_with_a_review_is_a_follow_up(host):
    run = await start(host, chain(adds("a"), review=["a"]), human_response_function=lambda request: True)
    await run.get()
    with pytest.raises(RunConflict, match="give a message"):
        await run.fork()
    assert await text(await run.fork(message="more")) == "more+a"


async def test_a_forks_message_is_the_input_that_was_asked_for_after_a_review(host):
    run = await start(host, HandoffOrchestration([adds("a"), adds("b")], interactive=True, review=["a"]))
    await run.answer((await asked(run))[0].id, approve=True)
    await next_event(run, "request", after=(await next_event(run, "answer")).cursor)
    [request] = await asked(await run.fork(message="more"))
    assert (request.kind, request.prompt) == ("review", "more+a")


async def test_a_wide_team_keeps_few_checkpoints_and_can_be_forked_at_any_turn(host, runtime):
    spoke = []
    run = await start(host, panel(*(adds(f"m{number}", spoke) for number in range(40))))
    replies = await run.get()
    kept = await runtime.store.read_log(f"~{run.run_id}", f"checkpoints:{run.run_id}")
    assert [checkpoint.get("turns", 0) for _, checkpoint in kept] == [0, 8, 24, 32, 36, 38, 39, 40]
    spoke.clear()
    assert await (await run.fork(30)).get() == replies
    assert len(spoke) == 40 - 24
