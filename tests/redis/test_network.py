"""Lost replies, cut connections, partitions and outages."""

import asyncio

import pytest

from broker_redis import _batches
from broker_redis._claims import Claims
from orchestrations import App, ChatAgent, Client, File, SequentialOrchestration, ToolContext
from orchestrations.testing import ScriptedModel, call
from runtime_core import AgentId, BrokerUnavailable, Limits
from tests.redis.actors import COUNTER, Add, Hold, Pad, add, host_counters
from tests.redis.servers import DAY, ask, info, pending
from tests.runs.cast import chain
from tests.runs.fed import WORDS, Fed
from tests.support.waiting import eventually


async def test_write_whose_reply_is_lost_has_its_effect_once(redis_url, connect, proxy_to):
    proxy = await proxy_to(redis_url)
    await host_counters(await connect(redis_url))
    caller = await connect(proxy.url)
    dropped = proxy.drop_reply(b"\xa4mail")

    await caller.tell(Add(), COUNTER)

    assert dropped.done()
    assert await add(caller, amount=0) == 1


async def test_commit_whose_reply_is_lost_has_its_effect_once(redis_url, connect, proxy_to, caplog):
    proxy = await proxy_to(redis_url)
    gate = await host_counters(await connect(proxy.url), opened=True)
    caller = await connect(redis_url)
    dropped = proxy.drop_reply(b"\xa6commit")

    await asyncio.gather(*(caller.send_message(Hold(), COUNTER) for _ in range(3)))

    assert dropped.done()
    assert await add(caller, amount=0) == len(gate.began) == 3
    assert "lost its lease" not in caplog.text


async def test_claim_whose_reply_is_lost_runs_once_also_beside_a_reconciliation(server, connect, proxy_to, monkeypatch):
    closing = Claims.closing_operations

    def as_after_a_reconnection(claims, has_others):
        if has_others:
            claims.reconcile()
        return closing(claims, has_others)

    monkeypatch.setattr(Claims, "closing_operations", as_after_a_reconnection)
    proxy = await proxy_to(server.url)
    gate = await host_counters(runtime := await connect(proxy.url))
    effects = runtime.effects()
    effects.tell(Hold(), COUNTER)
    dropped = proxy.drop_reply(b"\xa4mail")

    await runtime.apply(effects, new_work=False)  # so the same batch claims it
    await eventually(lambda: gate.began)
    gate.opened.set()

    assert dropped.done()
    assert await add(runtime, amount=0) == 1
    assert gate.began == ["a"]


async def test_reply_sent_while_the_caller_is_cut_off_arrives(redis_url, connect, proxy_to):
    proxy = await proxy_to(redis_url)
    host, caller = await connect(redis_url), await connect(proxy.url)
    gate = await host_counters(host)
    call = asyncio.create_task(caller.send_message(Hold(), COUNTER))
    await eventually(lambda: gate.began)
    proxy.refuse()
    gate.opened.set()
    assert await add(host, amount=0) == 1
    proxy.heal()

    assert (await call).value == 1


async def test_counts_stay_exact_while_connections_are_cut(server, connect, proxy_to):
    proxy = await proxy_to(server.url)
    await host_counters(await connect(proxy.url))
    caller = await connect(proxy.url)
    totals = []
    for _ in range(5):
        calls = asyncio.gather(*(add(caller) for _ in range(20)))
        await proxy.drop_reply()
        proxy.cut()
        totals += await calls

    assert totals == list(range(1, 101))


async def test_outage_longer_than_the_lease_steals_no_turn(server, connect):
    lease = 4
    hosts = [await connect(server.url, lease=lease, concurrency=10) for _ in range(3)]
    gates = [await host_counters(host) for host in hosts]
    actors = [AgentId("counter", str(number)) for number in range(25)]
    calls = asyncio.gather(*(hosts[0].send_message(Hold(), actor) for actor in actors))
    await eventually(lambda: sum(len(gate.began) for gate in gates) == 25)

    await server.stop()
    await asyncio.sleep(lease + 0.5)
    await server.start()

    async def all_are_back():
        return len(await hosts[0].store.processes()) == 3

    await eventually(all_are_back)
    for gate in gates:
        gate.opened.set()
    assert [total.value for total in await calls] == [1] * 25
    assert sum(len(gate.began) for gate in gates) == 25


async def test_first_host_back_from_an_outage_leaves_the_others_a_lease_to_return(server, connect, proxy_to, keys):
    proxy = await proxy_to(server.url)
    late = await host_counters(await connect(proxy.url))
    first = await connect(server.url)
    await first.tell(Hold(), COUNTER)
    await eventually(lambda: late.began)
    early = await host_counters(first)
    proxy.partition()

    # What two days without any batch leave behind.
    age = """
        local before = redis.call('TIME')[1] * 1000 - ARGV[1]
        redis.call('HSET', KEYS[1], 'pulse', string.format('%d', before))
        for _, host in ipairs(redis.call('ZRANGE', KEYS[2], 0, -1)) do redis.call('ZADD', KEYS[2], before, host) end
    """
    await ask(server.url, "EVAL", age, 2, keys["META"], keys["BEATS"], int(2 * DAY * 1000))
    await eventually(first.store.processes)
    assert await add(first, AgentId("counter", "b")) == 1
    assert early.began == []

    proxy.heal()
    late.opened.set()
    assert await add(first, amount=0) == 1


async def test_a_host_that_is_far_behind_with_redis_keeps_its_turns(server, connect, proxy_to, monkeypatch, caplog):
    monkeypatch.setattr(_batches, "_MAX_OPERATIONS", 2)
    proxy = await proxy_to(server.url)
    behind = await connect(proxy.url, lease=3)
    gate = await host_counters(behind)
    caller = await connect(server.url)
    call = asyncio.create_task(caller.send_message(Hold(), COUNTER))
    await eventually(lambda: gate.began)
    rival = await host_counters(caller, opened=True)

    proxy.delay = 0.05
    await asyncio.gather(*(behind.store.document("note", str(number)) for number in range(100)))  # for over 5 s
    gate.opened.set()

    assert (await call).value == 1
    assert (len(gate.began), rival.began) == (1, [])
    assert "lost its lease" not in caplog.text


@pytest.fixture
async def held_up(redis_url, connect, monkeypatch):
    """A host in mid-turn whose batches stand still, as in a very busy event loop, though that is never blocked."""
    evaluate, its_batches, flowing = _batches.Batches._evaluate, set(), asyncio.Event()

    async def noted(batches, *arguments):
        its_batches.add(batches)
        return await evaluate(batches, *arguments)

    async def held(batches, *arguments):
        if batches in its_batches:
            await flowing.wait()
        return await evaluate(batches, *arguments)

    async def start(**options):
        monkeypatch.setattr(_batches.Batches, "_evaluate", noted)
        gate = await host_counters(host := await connect(redis_url, lease=3, **options))
        await host.tell(Hold(), COUNTER)
        await eventually(lambda: gate.began)
        monkeypatch.setattr(_batches.Batches, "_evaluate", held)
        return gate, flowing

    yield start
    flowing.set()


async def test_a_host_whose_heartbeat_is_held_up_keeps_its_turns(held_up, redis_url, connect, monkeypatch, caplog):
    monkeypatch.setattr(_batches, "_ROUND_TRIP", DAY)
    gate, flowing = await held_up()
    rival = await host_counters(other := await connect(redis_url), opened=True)

    await add(other, AgentId("counter", "clock"), seconds=5)  # longer than the lease
    flowing.set()
    gate.opened.set()

    assert await add(other, amount=0) == 1
    assert (gate.began, rival.began) == (["a"], [])
    assert "lost its lease" not in caplog.text


async def test_a_host_whose_batches_never_get_through_loses_its_turns(held_up, redis_url, connect):
    await held_up(limits=Limits(stall=2))
    rival = await host_counters(await connect(redis_url), opened=True)

    assert await eventually(lambda: rival.began) == ["a"]


async def test_partitioned_host_loses_its_turn_and_cannot_commit_it(server, connect, proxy_to):
    proxy = await proxy_to(server.url)
    cut_off = await connect(proxy.url, lease=1)
    old = await host_counters(cut_off)
    caller = await connect(server.url)
    call = asyncio.create_task(caller.send_message(Hold(), COUNTER))
    await eventually(lambda: old.began)
    proxy.partition()
    new = await host_counters(caller)
    await eventually(lambda: new.began)

    old.opened.set()
    proxy.heal()
    await eventually(lambda: not cut_off._engine.turns)
    assert await caller.agent_save_state(COUNTER) == {"total": 0}

    new.opened.set()
    assert (await call).value == 1
    assert await add(cut_off, amount=0) == 1


async def test_turn_that_was_taken_over_is_interrupted_when_its_host_returns(server, connect, proxy_to, caplog):
    proxy = await proxy_to(server.url)
    old = await host_counters(await connect(proxy.url, lease=1))
    other = await connect(server.url)
    await other.tell(Hold(), COUNTER)
    await eventually(lambda: old.began)
    proxy.partition()
    new = await host_counters(other)
    await eventually(lambda: new.began)
    proxy.heal()

    assert await eventually(lambda: old.interrupted)
    assert not new.interrupted
    await eventually(lambda: f"{COUNTER} lost its lease" in caplog.text)


async def test_reconnecting_host_is_not_taken_for_dead(server, connect):
    busy = await host_counters(await connect(server.url))
    other = await connect(server.url)
    await other.tell(Hold(), COUNTER)
    await eventually(lambda: busy.began)
    idle = await host_counters(other)
    for _ in range(8):
        await ask(server.url, "CLIENT", "KILL", "TYPE", "pubsub")
        await asyncio.sleep(0.2)
    busy.opened.set()
    idle.opened.set()

    assert await add(other, amount=0) == 1
    assert (busy.began, idle.began) == (["a"], [])


async def test_client_gives_up_on_a_long_outage_and_works_after_it(server, connect, caplog):
    runtime = await connect(server.url, outage_timeout=0.2)
    await host_counters(runtime)
    await server.stop()
    with pytest.raises(BrokerUnavailable, match="Cannot use Redis at unix://"):
        await runtime.store.backlog()

    await server.start()
    await eventually(lambda: "is back" in caplog.text)
    assert await add(runtime) == 1


@pytest.mark.parametrize("needs", ["memory", "file"])
async def test_tool_waits_out_an_outage_on_which_clients_give_up(redis_url, connect, proxy_to, needs):
    proxy = await proxy_to(redis_url)
    worker, calls = await connect(proxy.url, outage_timeout=0.05), []

    async def work(ctx: ToolContext):
        calls.append(needs)
        if len(calls) == 1:
            proxy.refuse()
        if needs == "memory":
            return await ctx.memory().update("count", lambda count: count + 1, 0)
        return File(data=b"1", media_type="text/plain")

    model = ScriptedModel(call("work"), "Done.")
    await App("test", [SequentialOrchestration([ChatAgent("a", model=model, tools=[work])], name="s")]).host(worker)
    run = await Client(await connect(redis_url), "test").submit("s", "Go.")
    await eventually(lambda: calls)
    with pytest.raises(BrokerUnavailable):
        await worker.store.backlog()
    proxy.heal()

    assert (await run.get()).content == "Done."
    assert calls == [needs]
    result = model.requests[-1].messages[-1]
    assert (result.content if needs == "memory" else result.files[0].data.decode()) == "1"


async def test_request_waits_out_a_short_outage(server, connect):
    runtime = await connect(server.url, outage_timeout=600)
    await host_counters(runtime)
    await server.stop()
    total = await pending(add(runtime))
    await server.start()

    assert await total == 1


async def test_many_waiting_callers_share_two_connections(server, connect):
    runtime = await connect(server.url)
    gate = await host_counters(runtime)
    calls = asyncio.gather(*(runtime.send_message(Hold(), AgentId("counter", str(n % 50))) for n in range(1000)))
    readers = [asyncio.create_task(runtime.store.read_log("scope", str(n), wait=True)) for n in range(1000)]
    await eventually(lambda: len(gate.began) == 50)

    assert (await info(server.url, "clients"))["connected_clients"] == 2 + 1  # and the one that asks
    gate.opened.set()
    assert len(await calls) == 1000
    for reader in readers:
        reader.cancel()


async def test_large_replies_do_not_overflow_the_subscriber(start_server, connect):
    server = await start_server()
    await ask(server.url, "CONFIG", "SET", "client-output-buffer-limit", "pubsub 1mb 1mb 1")
    runtime = await connect(server.url)
    await host_counters(runtime)
    before = (await info(server.url, "stats"))["total_connections_received"]

    calls = (runtime.send_message(Pad(size), AgentId("counter", str(size))) for size in (3_000_000, 5, 3_000_001))

    assert [len(total.padding) for total in await asyncio.gather(*calls)] == [3_000_000, 5, 3_000_001]
    assert (await info(server.url, "stats"))["total_connections_received"] == before + 1  # the one that asks


async def test_text_that_is_streamed_during_an_outage_is_joined(server, connect, proxy_to):
    proxy = await proxy_to(server.url)
    await App("test", [chain(ChatAgent("a", model=(model := Fed())))]).host(await connect(proxy.url))
    run = await Client(await connect(server.url)).submit("s", "x")
    stream = (each.text async for each in run.events() if each.type == "delta")
    for word in WORDS[:3]:  # so that the worker knows of the watcher
        await model.say(word)
        assert await anext(stream) == word

    proxy.partition()
    for word in WORDS[3:]:
        await model.say(word)
        await asyncio.sleep(0.02)  # a model's pace, at which each word would be an event
    proxy.heal()
    model.words.put_nowait(None)

    pieces = [each async for each in stream]
    assert "".join(pieces) == "".join(WORDS[3:]) and len(pieces) <= 2
