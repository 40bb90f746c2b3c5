"""A second message for a busy conversation, and runs that begin later."""

import asyncio
import time

import pytest

from orchestrations import App, Budget, Client, FunctionAgent, RunCancelled, RunConflict, workflow
from runtime_core import ConfigurationError
from tests.runs.cast import Till, asked, chain, reaches, text
from tests.support.waiting import next_event


def hears(messages):
    if messages[-1].content == "fail":
        raise ValueError("as asked")
    return " ".join(message.content for message in messages if message.role == "user")


TEAMS = chain(Till().clerk(), name="asks"), chain(FunctionAgent("hears", hears))


async def busy(client):
    [request] = await asked(run := await client.submit("asks", "0", conversation_id="c"))
    return run, request


def later(client, task, if_busy="queue", **options):
    return client.submit("s", task, conversation_id="c", if_busy=if_busy, **options)


@pytest.mark.parametrize("end", ["answer", "cancel"])
async def test_runs_in_line_begin_in_order_however_those_before_them_end(host, end):
    client = await host(*TEAMS)
    first, request = await busy(client)
    line = [await later(client, task, run_id=f"run {task}") for task in ("1", "fail", "never", "2")]
    assert (await later(client, "1", run_id="run 1")).run_id == "run 1"
    assert "in line" in (await line[0].status()).waiting_for
    with pytest.raises(RunConflict, match="in line"):
        await line[0].signal("early")
    assert [await line[2].cancel(), await line[2].cancel()] == [True, False]
    await reaches(line[2], "cancelled")
    assert (await first.status()).state == "waiting"
    assert (await client.export_conversation("c"))["transcript"][0]["content"] == "0"
    await (first.answer(request.id, approve=True) if end == "answer" else first.cancel())
    assert await text(line[3]) == "0 1 fail 2"
    assert [(await run.status()).state for run in line] == ["completed", "failed", "cancelled", "completed"]


async def test_a_crowd_that_queues_for_a_new_conversation_is_served_one_by_one(host):
    client = await host(*TEAMS)
    runs = await asyncio.gather(*(later(client, str(number)) for number in range(20)))
    assert sorted([len((await text(run)).split()) for run in runs]) == [*range(1, 21)]


async def test_an_interruption_cancels_the_run_once_and_goes_before_the_line(host):
    client = await host(*TEAMS)
    first, _ = await busy(client)
    waiting = await later(client, "queued")
    urgent, repeated = [await later(client, "urgent", "interrupt", run_id="u") for _ in range(2)]
    assert [await text(run) for run in (urgent, repeated, waiting)] == ["0 urgent", "0 urgent", "0 urgent queued"]
    assert ((await first.status()).stop_reason, (await client.requests()).items) == ("interrupted", [])


async def test_a_line_outlives_every_process_and_its_version(redis_runtime):
    await App("test", TEAMS, version="1").host(old := await redis_runtime())
    client = Client(await redis_runtime())
    first, _ = await busy(client)
    await old.close()
    waiting = await later(client, "1")
    await first.cancel()
    await App("test", TEAMS, version="2").host(await redis_runtime())
    assert (await text(waiting), (await waiting.status()).version) == ("0 1", "2")


async def test_a_delayed_run_begins_late_keeps_early_signals_and_has_its_whole_time(host):
    @workflow
    async def stamped(flow, task):
        return [flow.now().timestamp(), await flow.wait("early")]

    client, before = await host(stamped), time.time()
    run = await client.submit("stamped", "x", delay=0.3, budget=Budget(time=60))
    await run.signal("early", 1)
    began, signal = await run.get(timeout=60)
    assert (began >= before + 0.29, signal) == (True, 1)


async def test_a_delayed_run_says_when_it_begins_and_can_be_cancelled(host):
    client = await host(*TEAMS)
    run = await later(client, "never", delay=3600, budget=Budget(time=0.001))
    await next_event(run, "run_started")
    status = await run.status()
    assert (status.state, round(status.waits[0].until - status.created)) == ("queued", 3600)
    await run.cancel()
    with pytest.raises(RunCancelled, match="was cancelled"):
        await run.get(timeout=60)


@pytest.mark.parametrize("options", [{"delay": -1}, {"delay": "5"}, {"delay": float("nan")}, {"if_busy": "wait"}])
async def test_a_bad_delay_or_rule_is_refused(host, options):
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        await (await host(*TEAMS)).submit("s", "x", **options)


async def test_a_run_in_line_inherits_from_the_one_before_it_and_cannot_give_the_conversation_a_tenant(host):
    client = await host(*TEAMS)
    await busy(client)
    with pytest.raises(RunConflict, match="only while it is free"):
        await later(client, "theirs", tenant="acme")
    await later(client, "1", tags={"topic": "tea"}, metadata={"n": 1})
    last = await later(client, "2")
    await later(client, "urgent", "interrupt", tenant="acme", tags={"topic": "pots"})
    await last.get(timeout=60)
    status = await last.status()
    assert (status.tenant, status.tags, status.metadata) == ("acme", {"topic": "tea"}, {"n": 1})
    with pytest.raises(RunConflict, match="another tenant"):
        await later(client, "x", tenant="bolt")


async def test_a_run_that_is_queued_for_a_free_conversation_keeps_it_from_expiring(redis_runtime):
    await App("test", TEAMS).host(host := await redis_runtime())
    client = Client(runtime := await redis_runtime())
    await text(await later(client, "1"))
    await host.close()
    run = await later(client, "2")
    assert (await runtime.store.document("retinue.conversation", "c")).tags["_run"] == run.run_id
