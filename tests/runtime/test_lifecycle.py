import asyncio

import pytest

from runtime_core import (
    AgentId,
    BrokerUnavailable,
    CantHandleException,
    HandlerFailed,
    InProcessRuntime,
    TopicId,
    TypeSubscription,
)
from tests.runtime.actors import QUICK, Add, Counter, Inbox, Total, actor, counter, forever, giving, inbox
from tests.support.waiting import eventually


async def test_saved_state_and_subscriptions_load_into_another_runtime(runtime):
    async with InProcessRuntime() as source:
        id = await counter(source)
        await source.add_subscription(TypeSubscription("news", "counter"))
        await source.send_message(Add(amount=5), id)
    saved = await source.save_state()

    await counter(runtime)
    await runtime.send_message(Add(amount=100), id)
    await runtime.load_state(saved)
    assert await runtime.save_state() == saved
    await runtime.publish_message(Add(), TopicId("news", "a"))
    assert await runtime.send_message(Add(), id) == Total(7)
    assert await runtime.agent_save_state(AgentId("counter", "new")) == {"total": 0}


async def test_loading_state_restarts_the_turn_in_flight(runtime):
    started = asyncio.Event()

    class Slow(Counter):
        async def on_message_impl(self, message, ctx):
            if not self.total:
                started.set()
                await forever()
            return await super().on_message_impl(message, ctx)

    await Slow.register(runtime, "slow", Slow)
    call = asyncio.create_task(runtime.send_message(Add(), AgentId("slow")))
    await started.wait()
    await runtime.agent_load_state(AgentId("slow"), {"total": 10})
    assert await call == Total(11)


async def test_a_kept_object_is_not_used_after_another_process_had_its_turn(process):
    first, second = await process(), await process()
    id = await counter(first)
    assert await first.send_message(Add(), id) == Total(1)
    await first.stop()
    await counter(second)
    assert await second.send_message(Add(), id) == Total(2)
    await second.stop()
    await first.start()
    assert await first.send_message(Add(), id) == Total(3)


async def test_every_object_is_closed_once(runtime):
    made, closed = [], []

    class Tidy(Counter):
        def __init__(self):
            super().__init__()
            made.append(self)

        async def close(self):
            closed.append(self)

    await Tidy.register(runtime, "tidy", Tidy)
    await runtime.send_message(Add(), AgentId("tidy"))
    await runtime.agent_load_state(AgentId("tidy", "spoilt"), {})
    for amount, key in (-1, "default"), (1, "spoilt"):
        with pytest.raises(HandlerFailed):
            await runtime.send_message(Add(amount=amount), AgentId("tidy", key))
    await runtime.send_message(Add(), AgentId("tidy"))
    await runtime.close()
    assert closed == made and len(made) == 3


async def test_stop_when_idle_waits_for_chains_and_retries_but_not_for_timers(make_runtime):
    runtime, done = await make_runtime(limits=QUICK), []

    async def chain(self, message, ctx):
        assert ctx.attempt > 1
        done.append(message)
        ctx.tell(message + 1, AgentId("chain", str(message)), delay=0 if message < 3 else 3600)

    await runtime.tell(0, await actor(runtime, chain))
    await runtime.stop_when_idle()
    assert done == [0, 1, 2, 3]


async def test_stop_finishes_the_turn_in_flight_and_start_takes_up_the_rest(runtime):
    gate, seen = asyncio.Event(), Inbox()

    async def slow(self, message, ctx):
        seen.put_nowait(message)
        await gate.wait()
        ctx.effects.append("a", "log", message)

    id = await actor(runtime, slow)
    for n in range(3):
        await runtime.tell(n, id)
    await seen.next()
    asyncio.get_running_loop().call_soon(gate.set)
    await runtime.stop()
    assert await runtime.store.read_log("a", "log") == [(1, 0)]
    assert await runtime.store.processes() == []
    await runtime.tell(3, id)
    runtime.start()
    await runtime.stop_when(lambda: seen.qsize() == 3)
    assert [entry for _, entry in await runtime.store.read_log("a", "log")] == [0, 1, 2, 3]


async def test_a_drained_turn_moves_with_its_journal_and_counts_as_no_try(process):
    old, new, started, ran = await process(), await process(), asyncio.Event(), []

    async def long(self, message, ctx):
        await ctx.step("work", giving(1, ran))
        if self.runtime is old:
            started.set()
            await forever()
        return ctx.attempt

    call = asyncio.create_task(new.send_message("go", await actor(old, long)))
    await started.wait()
    await old.stop(timeout=0)
    await actor(new, long)
    assert (await call, ran) == (1, [1])


async def test_a_turn_that_waits_for_a_call_does_not_hold_up_a_stop(process):
    old, new, started = await process(), await process(), asyncio.Event()

    async def caller(self, message, ctx):
        started.set()
        return await self.send_message(Add(), AgentId("counter"), cancellation_token=ctx.cancellation_token)

    call = asyncio.create_task(new.send_message("go", await actor(old, caller)))
    await started.wait()
    await old.stop()
    await counter(new)
    await actor(new, caller)
    assert await call == Total(1)


async def test_a_caller_hears_that_its_runtime_stopped(runtime):
    started = asyncio.Event()

    async def endless(self, message, ctx):
        started.set()
        await forever()

    call = asyncio.create_task(runtime.send_message("go", await actor(runtime, endless)))
    await started.wait()
    await runtime.stop(timeout=0)
    with pytest.raises(BrokerUnavailable, match="stopped"):
        await call


async def test_a_stop_delivers_the_replies_of_the_turns_that_it_finished(runtime):
    gate, started = asyncio.Event(), asyncio.Event()

    async def slow(self, message, ctx):
        started.set()
        await gate.wait()
        return "x" * 1_000_000

    call = asyncio.create_task(runtime.send_message("go", await actor(runtime, slow)))
    await started.wait()
    asyncio.get_running_loop().call_soon(gate.set)
    await runtime.stop()
    assert len(await call) == 1_000_000


async def test_a_handler_cannot_wait_for_its_own_runtime_to_stop(runtime):
    async def quitter(self, message, ctx):
        await self.runtime.stop()

    with pytest.raises(HandlerFailed, match="from another task"):
        await runtime.send_message("go", await actor(runtime, quitter))


async def test_a_call_before_start_waits_and_says_why(caplog):
    runtime = InProcessRuntime()
    call = asyncio.create_task(runtime.send_message(Add(), await counter(runtime)))
    await eventually(lambda: "call start()" in caplog.text)
    async with runtime:
        assert await call == Total(1)
        with pytest.raises(CantHandleException, match="No actor type 'nobody'"):
            await runtime.send_message(Add(), AgentId("nobody"))


async def test_in_one_process_deleting_a_scope_lets_its_objects_go():
    async with InProcessRuntime() as runtime:
        box, effects = await inbox(runtime), runtime.effects()
        await box.rest()
        before = await runtime.try_get_underlying_agent_instance(box.id)
        effects.delete_scope("a")
        effects.open_scope("a")
        await runtime.apply(effects)
        await box.rest()
        assert await runtime.try_get_underlying_agent_instance(box.id) is not before


async def test_an_object_can_send_while_it_is_closed_after_a_failure(runtime):
    box = await inbox(runtime)

    class Polite(Counter):
        async def close(self):
            await self.runtime.tell("goodbye", box.id)

    await Polite.register(runtime, "polite", Polite)
    with pytest.raises(HandlerFailed, match="no refunds"):
        await runtime.send_message(Add(amount=-1), AgentId("polite"))
    assert await box.rest() == ["goodbye"]


async def test_a_stop_serves_the_calls_that_a_step_in_flight_needs_and_no_other_mail(runtime):
    gate, ran, id = asyncio.Event(), Inbox(), await counter(runtime)

    async def relay(self, message, ctx):
        return (await self.send_message(Add(), id)).value

    async def caller(self, message, ctx):
        async def work():
            ran.put_nowait("work")
            await gate.wait()
            return await self.send_message("go", AgentId("relay"))

        return await ctx.step("work", work)

    await actor(runtime, relay)
    call = asyncio.create_task(runtime.send_message("go", await actor(runtime, caller)))
    await ran.next()
    stopping = asyncio.create_task(runtime.stop())
    await eventually(lambda: not runtime._engine.claiming)
    await runtime.tell(Add(), AgentId("counter", "other"))
    gate.set()

    await asyncio.wait_for(stopping, 60)
    assert (await call, ran.empty()) == (1, True)
    assert (await runtime.save_state())["agents"] == {"counter/a": {"total": 1}}


async def test_a_stop_hands_over_a_waiting_turn_once_its_parallel_step_has_ended(process):
    old, new, gate, ran = await process(), await process(), asyncio.Event(), Inbox()

    async def caller(self, message, ctx):
        async def work():
            ran.put_nowait("work")
            await gate.wait()

        return (await asyncio.gather(self.send_message(Add(), AgentId("counter")), ctx.step("work", work)))[0]

    call = asyncio.create_task(new.send_message("go", await actor(old, caller)))
    await ran.next()
    await eventually(lambda: any(turn.callees for turn in old._engine.turns.values()))
    asyncio.get_running_loop().call_later(0.01, gate.set)
    async with asyncio.timeout(60):
        await old.stop()

    await counter(new)
    await actor(new, caller)
    assert (await call, ran.empty()) == (Total(1), True)


async def test_an_interruption_does_not_cut_short_the_closing_of_a_failed_object(runtime):
    gate, events = asyncio.Event(), Inbox()

    class Slow(Counter):
        async def close(self):
            events.put_nowait("closing")
            await gate.wait()
            events.put_nowait("closed")

    await Slow.register(runtime, "slow", Slow)
    call = asyncio.create_task(runtime.send_message(Add(amount=-1), AgentId("slow")))
    await events.next()
    [turn] = runtime._engine.turns.values()
    turn.interrupt("drained")
    gate.set()

    with pytest.raises(HandlerFailed, match="no refunds"):
        await call
    assert events.get_nowait() == "closed"
