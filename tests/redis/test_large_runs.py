"""What it costs to list, read and fork runs does not grow with what the caller did not ask for."""

import asyncio
import gc
import tracemalloc

import pytest

from orchestrations import App, ChatMessage, Client, FunctionAgent, NotFound, SequentialOrchestration
from orchestrations._runs.client import listing
from orchestrations._runs.stored.transcript import Entry, TranscriptEnd, Transcripts
from runtime_core import CodeMissing
from tests.redis.meter import MIB, MOST_COMMANDS
from tests.support.waiting import eventually

LARGE = "x" * 300_000


async def echo(messages):
    if messages[-1].content == "block":
        raise CodeMissing("It is too old.")
    return messages[-1].content


@pytest.fixture
async def runtime(server, connect, meter):
    return await connect(server.url)


@pytest.fixture
async def client(runtime):
    await App("test", [SequentialOrchestration([FunctionAgent("echo", echo)], name="s")]).host(runtime)
    return Client(runtime, "test")


async def test_a_list_of_runs_moves_neither_their_results_nor_their_metadata(client, meter):
    runs = [await client.submit("s", f"{number}{LARGE}", metadata={"notes": LARGE}) for number in range(10)]
    assert [(await run.get()).content for run in runs] == [f"{number}{LARGE}" for number in range(10)]
    meter.reset()

    assert [status.state for status in (await client.runs(limit=200)).items] == ["completed"] * 10
    assert meter.received() < 50_000


@pytest.mark.parametrize("most_look_ups", [500, 1])
async def test_blocked_runs_are_found_without_a_look_at_each_queued_one(
    runtime, client, meter, server, connect, monkeypatch, most_look_ups
):
    monkeypatch.setattr(listing, "_MOST_LOOK_UPS", most_look_ups)
    idle = App("idle", [SequentialOrchestration([FunctionAgent("echo", echo)], name="s")])
    await idle.host_agents(runtime)
    blocked = [await client.submit("s", "block", run_id=f"50%/{number}") for number in range(3)]
    queuing = Client(runtime, "idle")
    await asyncio.gather(*(queuing.submit("s", "Wait.") for _ in range(1000)))
    for run in blocked:
        await eventually(lambda run=run: is_blocked(run))
    meter.reset()

    first = await Client(runtime).runs(state="blocked", limit=2)
    second = await Client(runtime).runs(state="blocked", after=first.next)

    assert [status.run_id for status in (*first.items, *second.items)] == ["50%/2", "50%/1", "50%/0"]
    assert second.next is None
    assert meter.commands("zrevrangebylex", "zrangebylex") < (50 if most_look_ups == 500 else 1000)
    assert most_look_ups == 1 or meter.received() < 50_000
    assert (await queuing.runs(state="blocked")).items == []


async def test_a_flood_of_submissions_is_spread_over_scripts(runtime, meter):
    await App("idle", [SequentialOrchestration([FunctionAgent("echo", echo)], name="s")]).host_agents(runtime)
    client = Client(runtime, "idle")
    await client.submit("s", "First.")

    await asyncio.gather(*(client.submit("s", "Wait.") for _ in range(500)))

    assert meter.most_commands() < MOST_COMMANDS


async def is_blocked(run):
    return (await run.status()).state == "blocked"


async def test_a_large_conversation_is_read_and_forked_a_piece_at_a_time(client, meter):
    history = [ChatMessage(content=f"{number}{LARGE}") for number in range(20)]
    run = await client.submit("s", "Look.", history=[*history, *[ChatMessage(content="Hm.")] * 4000])
    await run.get()
    meter.reset()

    fork = await run.fork(message="Again.")

    assert (await fork.get()).content == "Again."
    assert (await fork.transcript())[:-2] == await run.transcript()
    assert len((await client.export_conversation(fork.run_id))["transcript"]) == 4024
    assert meter.most_bytes() < 2 * MIB
    assert meter.most_commands() < MOST_COMMANDS


async def test_a_transcript_that_is_deleted_between_two_reads_is_not_shown_in_part(runtime, client, monkeypatch):
    run = await client.submit("s", "Look.", history=[ChatMessage(content=LARGE)] * 5)
    await run.get()
    read_log = runtime._broker.read_log

    async def read_and_delete(scope, log, after, limit, wait):
        entries = await read_log(scope, log, after, limit, wait)
        if entries:
            await client.delete_conversation(run.conversation_id)
        return entries

    monkeypatch.setattr(runtime._broker, "read_log", read_and_delete)
    with pytest.raises(NotFound):
        await run.transcript()


async def test_a_process_holds_one_copy_of_a_transcript_however_many_turns_load_it(runtime):
    for _ in range(100):
        effects = runtime.effects()
        effects.append("a", "transcript", Entry("", None, "writer", ChatMessage(content=LARGE)).stored())
        await runtime.apply(effects)
    transcripts = Transcripts(runtime)

    tracemalloc.start()
    try:
        loaded = await asyncio.gather(*(transcripts.load("a", TranscriptEnd(100, "writer")) for _ in range(3)))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert [len(entries) for entries in loaded] == [100] * 3
    assert peak < 1.25 * 100 * len(LARGE)


async def test_finished_turns_free_their_messages_without_a_garbage_collection(client):
    gc.disable()
    tracemalloc.start()
    try:
        for _ in range(20):
            await (await client.submit("s", LARGE)).get()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()

    assert held < 30 * len(LARGE)  # the member's cache has each task once
