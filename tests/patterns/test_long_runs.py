"""Runs that outgrow a context window, or outlive the code that began them."""

import threading

import pytest

from orchestrations import (
    App,
    Client,
    GroupChatOrchestration,
    HandoffOrchestration,
    MagenticOrchestration,
    ModelGroupChatManager,
    OrchestrationHandoffs,
    RoundRobinGroupChatManager,
    StandardMagenticManager,
)
from orchestrations.testing import call
from tests.patterns.cast import finish, ledger, prompt_text, says, scripted, speakers
from tests.support.waiting import next_event


@pytest.mark.parametrize("pattern", ["group chat", "magentic"])
async def test_a_managers_prompt_keeps_the_task_and_the_question_when_the_history_is_too_long(host, pattern):
    members = [says("a", "word " * 300)]
    if pattern == "magentic":
        lead = scripted("lead", "Facts.", "Plan.", *[ledger("a")] * 8, ledger(done=True), "End.", context_tokens=2000)
        team = MagenticOrchestration(members, manager=StandardMagenticManager(lead))
    else:
        lead = scripted("lead", *[{"next_speaker": "a"}] * 8, {"terminate": True}, context_tokens=2000)
        team = GroupChatOrchestration(members, manager=ModelGroupChatManager(lead))
    await finish(host, team)
    last = prompt_text([request for request in lead.model.requests if request.output_type][-1])
    assert "The task." in last
    assert 'one of ["a"]' in last
    assert 0 < last.count("a: word") < 8


async def redeployed(redis_runtime, old, new):
    """A run that waits under the old team, and is answered under the new one."""
    first = await redis_runtime()
    await App("test", [old]).host(first)
    run = await Client(await redis_runtime(), "test").submit(old.name, "Help.")
    request = (await next_event(run, "request")).request
    await first.close()
    await App("test", [new]).host(await redis_runtime())
    await run.answer(request.id, text="17")
    await run.get(timeout=120)
    return run


async def test_after_a_deploy_the_specialist_gets_the_reply_with_new_prompts_and_the_old_routes(redis_runtime):
    members = [scripted("a", call("transfer_to_b")), scripted("b", "Which?")]
    old = HandoffOrchestration(members, handoffs=OrchestrationHandoffs().add("a", "b").add("b", "a"), interactive=True)
    b = scripted("b", ["Done.", call("complete_task")], instructions="New prompt.")
    await redeployed(redis_runtime, old, HandoffOrchestration([says("c"), says("a"), b]))
    [request] = b.model.requests
    assert [tool.name for tool in request.tools] == ["transfer_to_a", "complete_task"]
    assert "New prompt." in prompt_text(request)


async def test_after_a_deploy_a_chat_keeps_its_place_roster_and_limit(redis_runtime):
    class Locking(RoundRobinGroupChatManager):
        lock: object

    old = GroupChatOrchestration(map(says, "ab"), manager=RoundRobinGroupChatManager(max_rounds=2), interactive=True)
    with pytest.warns(UserWarning, match="all runs share it"):
        new = GroupChatOrchestration(map(says, "acb"), manager=Locking(max_rounds=9, lock=threading.Lock()))
    assert await speakers(await redeployed(redis_runtime, old, new)) == ["a", "b"]
