"""Follow-ups, handles, events, listing and retention."""

import asyncio
import gc
import json
import weakref

import pytest
from redis.asyncio import Redis

from orchestrations import (
    App,
    Budget,
    ChatAgent,
    ChatMessage,
    Client,
    Deadline,
    FunctionAgent,
    ModelError,
    NotFound,
    RequestClosed,
    RunConflict,
    RunEnded,
    RunFailed,
)
from orchestrations._runs.stored import events
from orchestrations.testing import ScriptedModel
from runtime_core import ConfigurationError, InProcessRuntime, MessageContext, RoutedAgent, message_handler
from tests.runs.cast import Till, adds, asked, chain, panel, start, text
from tests.support.waiting import eventually

JOINS = FunctionAgent("joins", lambda messages: "|".join(message.content for message in messages))


async def test_a_follow_up_continues_a_given_history_and_leaves_the_earlier_run(host):
    client = await host(chain(JOINS))
    first = await client.submit("s", "x", conversation_id="c", history=[ChatMessage(content="old")])
    assert await text(first) == "old|x"
    for _ in range(2):
        assert await text(await client.submit("s", "y", conversation_id="c", run_id="r")) == "old|x|old|x|y"
    assert len(await first.transcript()) == 3
    exported = json.loads(json.dumps(await client.export_conversation("c")))
    assert ([run["run_id"] for run in exported["runs"]], len(exported["transcript"])) == ([first.run_id, "r"], 5)


async def test_a_conversation_has_one_run_at_a_time_and_goes_on_after_a_failure(host):
    client = await host(chain(Till().clerk(ModelError("401"))))
    with pytest.raises(RunFailed):
        await (await client.submit("s", "x", conversation_id="c")).get()
    await asked(await client.submit("s", "y", conversation_id="c"))
    with pytest.raises(RunConflict, match="has not ended"):
        await client.submit("s", "z", conversation_id="c")


@pytest.mark.parametrize("odd", ["a/b%2F:{c} *", "Zoë 名前 🙂", "~'\"\\$(x)"])
async def test_names_and_ids_are_plain_text(host, odd):
    client = await host(panel(adds(odd), chain(adds("b"), name=f"{odd}.1", review=["b"]), name=f"{odd}!"))
    run = await client.submit(f"{odd}!", "x", run_id=odd, human_response_function=lambda request: True)
    assert [reply.content for reply in await run.get()] == [f"x+{odd}", "x+b"]
    assert [status.run_id for status in (await client.runs(conversation_id=odd)).items] == [odd]
    await client.delete_conversation(odd)
    assert (await client.runs()).items == []


async def test_ids_that_are_not_text_are_refused(host):
    client = await host(chain(adds("a")))
    for id in ("", "a\nb", "\ud800", "x" * 600, 17):
        with pytest.raises(ConfigurationError):
            await client.submit("s", "x", conversation_id=id)
        with pytest.raises(NotFound):
            await client.run(id)


async def test_the_handle_of_a_deleted_run_cannot_touch_a_new_run_with_its_id(host):
    client = await host(chain(Till().clerk()))
    old = await client.submit("s", "x", run_id="r")
    await asked(old)
    waiting = asyncio.create_task(old.get())
    await client.delete_conversation("r")
    with pytest.raises(NotFound):
        await waiting
    new = await client.submit("s", "x", run_id="r")
    [request] = await asked(new)
    assert not await old.cancel()
    with pytest.raises(RequestClosed):
        await old.answer(request.id, approve=True)
    with pytest.raises(NotFound):
        await anext(old.events())
    await new.answer(request.id, approve=True)
    assert await text(new) == "paid 17"


async def test_events_are_rejoined_at_every_cursor_also_once_deltas_are_swept(host, monkeypatch):
    monkeypatch.setattr(events, "KEEP_DELTAS", 0.05)
    run = await start(host, chain(ChatAgent("a", model=ScriptedModel("one two three"))))
    await run.get()

    async def swept():
        seen = [event async for event in run.events()]
        return None if any(event.type == "delta" for event in seen) else seen

    seen = await eventually(swept)
    assert seen[-2].text == "one two three"
    for index, event in enumerate(seen):
        assert [later async for later in run.events(after=event.cursor)] == seen[index + 1 :]
    assert [event async for event in run.events(after="9999")] == []
    with pytest.raises(ConfigurationError, match="cursor"):
        await anext(run.events(after="-1"))


async def test_runs_are_listed_by_state_in_pages(host):
    client = await host(chain(adds("a"), name="quick"), chain(Till().clerk(), name="slow"))
    for number in range(3):
        await (await client.submit("quick", "x")).get()
        await asked(await client.submit("slow", "x", run_id=f"w{number}"))
    first = await client.runs(state="waiting", limit=2)
    second = await client.runs(state="waiting", limit=2, after=first.next)
    assert ([status.run_id for status in (*first.items, *second.items)], second.next) == (["w2", "w1", "w0"], None)
    assert (await client.runs(state="blocked", limit=1)).items == []
    with pytest.raises(ConfigurationError, match="one of queued"):
        await client.runs(state="done")


async def test_an_apps_own_actor_hears_of_ended_runs(host):
    heard = asyncio.Queue()

    class Audit(RoutedAgent):
        @message_handler
        async def on_ended(self, message: RunEnded, ctx: MessageContext) -> None:
            heard.put_nowait((message.run_id, message.state))

    subscriptions = [RunEnded.subscription("test", "audit")]
    client = await host(chain(Till().clerk("Done.")), actors={"audit": Audit}, subscriptions=subscriptions)
    await client.submit("s", "x", run_id="one")
    assert await heard.get() == ("one", "completed")
    await (await client.submit("s", "x", run_id="two")).cancel()
    assert await heard.get() == ("two", "cancelled")


async def test_finished_conversations_expire_and_waiting_ones_do_not(host):
    client = await host(chain(Till().clerk()), chain(adds("a"), name="quick"), retention=0.05)
    waiting = await client.submit("s", "x")
    [request] = await asked(waiting)
    await client.submit("quick", "x")

    async def only_one_is_left():
        return [status.requests for status in (await client.runs()).items] == [[request]]

    await eventually(only_one_is_left)


async def test_an_expired_conversation_leaves_no_key(redis_runtime, redis_url, namespace):
    runtime, far = await redis_runtime(), Deadline(seconds=3600)
    till = Till(deadline=far)
    team = chain(panel(till.clerk(), adds("a"), name="inner"), ChatAgent("b", model=ScriptedModel(ModelError("401"))))
    await App("test", [team], retention=0.05).host(runtime)
    client = Client(runtime)
    for name in ("leak-failed", "leak-cancelled"):
        run = await client.submit("s", "x", run_id=name, budget=Budget(time=3600))
        [request] = await asked(run)
        await (run.cancel() if "cancelled" in name else run.answer(request.id, approve=True))

    async def expired():
        return not (await client.runs()).items

    await eventually(expired)
    async with Redis.from_url(redis_url) as redis:
        # What expires by itself does not count; and a tombstone, which keeps late mail out, goes after a day.
        kept = [key async for key in redis.scan_iter(f"{namespace}:*", 1000) if await redis.pttl(key) == -1]
        assert [key for key in kept if b"leak" in key or b"retinue.run" in key or b"retinue.request" in key] == []
        timers = [await redis.zrange(key, 0, -1) for key in kept if key.endswith(b":timers")]
        assert b"leak" not in repr(timers).encode()


async def test_a_team_does_not_keep_a_closed_runtime_alive():
    team = chain(adds("a"))
    async with InProcessRuntime() as runtime:
        await (await team.invoke("x", runtime)).get()
    gone = weakref.ref(runtime)
    del runtime
    await asyncio.sleep(0)
    gc.collect()
    assert gone() is None
