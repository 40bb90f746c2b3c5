"""A fork whose transcript takes several writes to copy is whole, or is not there."""

import asyncio

import pytest

from orchestrations import ChatAgent, ChatMessage, NotFound, RunConflict, ToolContext, workflow
from orchestrations._runs.client import copying
from orchestrations.testing import ScriptedModel, call
from tests.runs.cast import adds, chain
from tests.support.waiting import eventually

HISTORY = [ChatMessage(content=str(number)) for number in range(1000)]


class Crash(Exception):
    pass


@pytest.fixture
async def client(host):
    return await host(chain(adds("a")))


@pytest.fixture
async def run(client):
    run = await client.submit("s", "x", history=HISTORY)
    await run.get()
    return run


@pytest.fixture
def halfway(monkeypatch):
    """Has something done once, when a copy has stored more than `entries` of that log."""

    def arrange(action, name="transcript", entries=500):
        read, actions = copying.log_piece, [action]

        async def read_later(runtime, scope, log, after, limit):
            if log.startswith(name) and after > entries and actions:
                await actions.pop()()
            return await read(runtime, scope, log, after, limit)

        monkeypatch.setattr(copying, "log_piece", read_later)

    return arrange


async def crash():
    raise Crash


async def assert_whole(fork):
    await fork.get()
    assert (await fork.transcript())[:-4] == HISTORY


async def test_the_same_fork_can_be_asked_for_many_times_at_once(run):
    for fork in await asyncio.gather(*(run.fork(message="y", run_id="f") for _ in range(4))):
        await assert_whole(fork)


async def test_a_copy_that_was_cut_off_is_not_seen_keeps_others_out_and_goes_on_when_asked_again(client, run, halfway):
    halfway(crash)
    with pytest.raises(Crash):
        await run.fork(message="y", run_id="f")

    with pytest.raises(NotFound):
        await client.run("f")
    with pytest.raises(RunConflict, match="busy"):
        await client.submit("s", "z", conversation_id="f")
    with pytest.raises(RunConflict, match="exists"):
        await run.fork(message="another", run_id="f")
    await assert_whole(await run.fork(message="y", run_id="f"))


async def test_a_copy_that_nobody_finishes_is_deleted(runtime, client, run, halfway, monkeypatch):
    note_progress = copying.ForkCopy._note_progress

    def with_short_wait_for_the_second_piece(copy, effects, copied):
        monkeypatch.setattr(copying, "ABANDONED_AFTER", 0 if copied > 500 else 600)
        note_progress(copy, effects, copied)

    monkeypatch.setattr(copying.ForkCopy, "_note_progress", with_short_wait_for_the_second_piece)
    halfway(crash)
    with pytest.raises(Crash):
        await run.fork(message="y", run_id="f")

    async def is_gone():
        return not await runtime.store.read_log("~f", "transcript", limit=1)

    await eventually(is_gone)
    other = await client.submit("s", "z", run_id="f")
    await other.get()
    assert len(await other.transcript()) == 2


async def test_a_copy_of_a_conversation_that_is_deleted_meanwhile_is_dropped(runtime, client, run, halfway):
    halfway(lambda: client.delete_conversation(run.conversation_id))
    with pytest.raises(RunConflict, match="deleted"):
        await run.fork(message="y", run_id="f")
    assert await runtime.store.read_log("~f", "transcript") == []


async def test_a_repeated_fork_of_a_workflow_goes_on_in_the_middle_of_its_work_log(host, halfway):
    spoke = []
    a = adds("a", spoke)

    @workflow(members=[a])
    async def long(flow, task):
        await flow.map(a, ["x" * 200_000] * 4, limit=1)
        return "".join(part.content for part in await flow.map(a, ["1", "2"], limit=1))

    run = await (await host(long)).submit("long", "x")
    await run.get()
    halfway(crash, "work", entries=0)
    with pytest.raises(Crash):
        await run.fork(5, run_id="f")
    spoke.clear()

    assert (await (await run.fork(5, run_id="f")).get(), len(spoke)) == ("1+a2+a", 1)


async def test_a_fork_has_the_large_metadata_of_its_original(host):
    async def look(ctx: ToolContext) -> str:
        return str(len(ctx.metadata["notes"]))

    def reply(request):
        return request.messages[-1].content if request.messages[-1].role == "tool" else call("look")

    client = await host(chain(ChatAgent("a", model=ScriptedModel(default=reply), tools=[look])))
    run = await client.submit("s", "x", metadata={"notes": "n" * 10_000})
    await run.get()
    assert (await (await run.fork(0)).get()).content == "10000"
