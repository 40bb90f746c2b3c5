"""Ten times the width or the length writes about ten times as much, and nested managers do not wait for each other."""

import asyncio

import msgpack
import pytest

from orchestrations import (
    App,
    ChatAgent,
    Client,
    Finish,
    FunctionAgent,
    GroupChatOrchestration,
    MagenticOrchestration,
    ModelError,
    ModelGroupChatManager,
    RunFailed,
    StandardMagenticManager,
    workflow,
)
from orchestrations.testing import ScriptedModel
from runtime_core import InProcessRuntime
from tests.patterns.cast import ledger, prompt_text
from tests.runs.cast import Hang, Judged, adds, chain, panel, start

A = adds("a")


@workflow(members=[A])
async def gathered(flow, task):
    return len(await asyncio.gather(*(flow.run(A, str(number)) for number in range(int(task)))))


@workflow(members=[A])
async def long(flow, task):
    return len([await flow.run(A, str(number)) for number in range(int(task))])


async def bytes_written(team, size):
    runtime, written = InProcessRuntime(), []
    commit = runtime._broker.commit

    def measured(lease, state, writes):
        written.append(len(msgpack.packb([state, writes])))
        return commit(lease, state, writes)

    runtime._broker.commit = measured
    async with runtime:
        await App("test", [team]).host(runtime)
        result = await (await Client(runtime).submit(team.name, str(size))).get(timeout=120)
    assert (result if isinstance(result, int) else len(result)) == size
    return sum(written)


@pytest.mark.parametrize("team", [gathered, long])
async def test_what_a_workflow_writes_grows_in_proportion(team):
    assert await bytes_written(team, 600) <= 12 * await bytes_written(team, 60)


async def test_what_a_concurrent_team_writes_grows_in_proportion():
    small, large = [await bytes_written(panel(*(adds(f"m{n}") for n in range(size))), size) for size in (210, 840)]
    assert large <= 1.2 * 4 * small


async def test_a_wide_team_that_fails_is_retried_without_repeating_a_finished_member(host):
    spoke, hang, gate = [], Hang(), asyncio.Event()

    async def once(messages):
        if not gate.is_set():
            await hang.started.wait()
            gate.set()
            raise ValueError
        return "fine"

    slow = ChatAgent("slow", model=ScriptedModel(hang, "late"))
    run = await start(host, panel(*(adds(f"m{n}", spoke) for n in range(40)), slow, FunctionAgent("bad", once)))
    with pytest.raises(RunFailed):
        await run.get(timeout=60)
    replies = await (await run.retry()).get(timeout=60)
    assert [reply.content for reply in replies] == [*(f"x+m{n}" for n in range(40)), "late", "fine"]
    finished = {event.agent async for event in run.events() if event.type == "message"}
    assert all(spoke.count(name) == 1 for name in finished - {None})


async def test_the_model_calls_of_nested_managers_run_in_parallel(host):
    together = asyncio.Barrier(4)

    async def select(request):
        await together.wait()
        return {"terminate": "+a" in prompt_text(request), "next_speaker": "a"}

    chats = [
        GroupChatOrchestration([A], ModelGroupChatManager(ScriptedModel(default=select)), name=f"chat{number}")
        for number in range(4)
    ]
    run = await start(host, panel(*chats))
    assert [reply.content for reply in await run.get(timeout=60)] == ["x+a"] * 4
    assert {name: usage.model_calls for name, usage in (await run.status()).usage_by_agent.items()} == {
        chat.name: 2 for chat in chats
    }


async def test_a_manager_that_works_apart_has_the_same_history_events_and_questions(host):
    def magentic(name):
        def lead(request):
            text = prompt_text(request)
            if not request.output_type:
                return "Second thoughts." if "+b" in text else "First thoughts."
            return ledger("a", done="+a" in text) if "Second" in text else ledger("b", progress="+b" not in text)

        manager = StandardMagenticManager(ScriptedModel(default=lead), max_stall_count=0)
        return MagenticOrchestration([A, b], manager, plan_review=True, name=name)

    b = adds("b")
    client, seen = await host(panel(apart := magentic("team"), name="beside"), chain(apart)), []
    for name in ("beside", "s"):
        run = await client.submit(name, "x", human_response_function=lambda request: True)
        await run.get(timeout=60)
        events = [(event.type, event.text) async for event in run.events() if event.team == "team"]
        seen.append((events, await run.transcript(nested=True), (await run.status()).usage))
    assert seen[0] == seen[1]


async def test_a_retry_repeats_no_call_of_a_manager_that_failed_apart(host):
    judge = ScriptedModel("first", ModelError("401"), "second")
    run = await start(host, panel(Judged(A, judge, name="judged")))
    with pytest.raises(RunFailed, match="judged failed: 401"):
        await run.get(timeout=60)
    retry = await run.retry()
    assert ([reply.content for reply in await retry.get(timeout=60)], len(judge.requests)) == (["second"], 3)


async def in_a_gather(votes):
    return await asyncio.gather(*votes, return_exceptions=True)


async def in_a_task_group(votes):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(vote) for vote in votes]
    return [task.result() for task in tasks]


@pytest.mark.parametrize("together", [in_a_gather, in_a_task_group])
async def test_a_nested_manager_may_ask_several_models_at_once(host, together):
    class Jury(Judged):
        async def on_reply(self, state, reply, team):
            return Finish(" ".join(map(str, await together([team.consult(self.judge, [reply]) for _ in range(3)]))))

    run = await start(host, panel(Jury(A, ScriptedModel(default="yes"), name="jury"), adds("b")))
    assert [reply.content for reply in await run.get(timeout=60)] == ["yes yes yes", "x+b"]
