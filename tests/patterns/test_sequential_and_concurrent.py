import asyncio

import pytest

from orchestrations import (
    ChatAgent,
    ConcurrentOrchestration,
    FunctionAgent,
    ModelError,
    OpenAIModel,
    RunFailed,
    SequentialOrchestration,
)
from tests.patterns.cast import ODD_NAMES, events, finish, prompt_text, says, scripted, stop_reason
from tests.support.model_server import ModelServer

BUSY = ModelError("Status 503.", retryable=True, retry_after=0.001)


async def test_a_401_fails_the_run_at_once_naming_the_agent(host):
    async with ModelServer(lambda body: 401) as server:
        writer = ChatAgent("writer", model=OpenAIModel("m", base_url=server.url))
        with pytest.raises(RunFailed, match=r"writer.*401"):
            await finish(host, SequentialOrchestration([writer, says("b")]))
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("context", "seen"),
    [
        ("all", ["The task.", "a: a speaks", "b: b speaks"]),
        ("previous", ["b: b speaks"]),
        (lambda history: history[:2], ["The task.", "a: a speaks"]),
    ],
)
async def test_a_member_gets_what_context_says_as_labelled_user_turns(host, context, seen):
    last = scripted("c", "Fine.")
    await finish(host, SequentialOrchestration([says("a"), says("b"), last], context=context))
    assert [(each.role, each.content) for each in last.model.requests[0].messages] == [("user", text) for text in seen]


async def test_an_empty_reply_is_reported(host):
    reviewer = scripted("reviewer", "Nothing to review.")
    run, _ = await finish(host, SequentialOrchestration([says("writer", ""), reviewer]))
    assert [event.text for event in await events(run, "warning")] == ["writer gave an empty reply."]
    assert "writer: (said nothing)" in prompt_text(reviewer.model.requests[0])


async def test_only_the_branch_that_failed_retries(host):
    members = [scripted("a", "A."), scripted("b", BUSY, BUSY, "B."), scripted("c", "C.")]
    _, results = await finish(host, ConcurrentOrchestration(members))
    assert [each.content for each in results] == ["A.", "B.", "C."]
    assert [len(each.model.requests) for each in members] == [1, 3, 1]


async def test_a_branch_that_fails_for_ever_fails_the_run(host):
    with pytest.raises(RunFailed, match=r"b failed.*503"):
        await finish(host, ConcurrentOrchestration([says("a"), scripted("b", default=BUSY)]))


async def test_partial_results_carry_an_error_per_member(host):
    run, (a, b) = await finish(host, ConcurrentOrchestration([says("a"), scripted("b", default=BUSY)], fail_fast=False))
    assert (a.content, a.error, "503" in b.error, await stop_reason(run)) == ("a speaks", None, True, "partial")


async def test_eight_members_of_any_name_are_in_flight_at_once_and_answer_in_order(host):
    everyone = asyncio.Barrier(8)

    async def meet(messages):
        return str(await everyone.wait())

    _, results = await finish(host, ConcurrentOrchestration([FunctionAgent(name, meet) for name in ODD_NAMES]))
    assert [each.name for each in results] == ODD_NAMES


@pytest.mark.parametrize(
    "aggregator",
    [lambda replies: "+".join(each.name for each in replies), FunctionAgent("sum", lambda seen: f"{seen[1].name}+b")],
)
async def test_an_aggregator_is_a_function_or_an_agent(host, aggregator):
    _, result = await finish(host, ConcurrentOrchestration([says("a"), says("b")], aggregator=aggregator))
    assert str(result) == "a+b"
