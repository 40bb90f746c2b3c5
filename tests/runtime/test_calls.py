"""Calls, steps and cancellation inside handlers, and what a turn run again makes of them."""

import asyncio
from contextlib import suppress
from datetime import date

import pytest

from runtime_core import AgentId, CallCycle, CallTimeout, CancellationToken, HandlerFailed, TopicId
from tests.runtime.actors import QUICK, Add, Inbox, Total, actor, counter, forever, giving, inbox
from tests.support.waiting import eventually


@pytest.fixture
async def runtime(make_runtime):
    return await make_runtime(limits=QUICK)


async def outcome_of(runtime, handler, message="go"):
    box = await inbox(runtime, "outcomes")
    await runtime.tell(message, await actor(runtime, handler), reply_to=box.id)
    return await box.next()


async def test_a_turn_run_again_repeats_no_call_and_no_earlier_tell(runtime):
    id, box = await counter(runtime), await inbox(runtime)

    async def caller(self, message, ctx):
        ctx.tell("before", box.id)
        totals = [(await self.send_message(Add(), id)).value for _ in range(2)]
        ctx.tell("after", box.id)
        if ctx.attempt < 3:
            raise OSError
        return totals

    assert (await outcome_of(runtime, caller)).value == [1, 2]
    assert await runtime.agent_save_state(id) == {"total": 2}
    assert await box.rest() == ["before", "after"]


async def test_a_tell_leaves_ahead_of_a_later_call(runtime):
    id = await counter(runtime)

    async def caller(self, message, ctx):
        ctx.tell(Add(amount=10), id)
        return await self.send_message(Add(), id)

    assert await runtime.send_message("go", await actor(runtime, caller)) == Total(11)


async def test_a_waiting_handler_gives_up_its_slot(make_runtime):
    runtime = await make_runtime(concurrency=1)

    async def countdown(self, message, ctx):
        return message and 1 + await self.send_message(message - 1, AgentId("countdown", str(message)))

    assert await runtime.send_message(5, await actor(runtime, countdown)) == 5


async def test_a_process_takes_as_many_turns_as_it_has_slots(make_runtime):
    runtime = await make_runtime(concurrency=3)
    together, running, peaks = asyncio.Barrier(3), set(), []

    async def meet(self, message, ctx):
        running.add(self.id)
        await together.wait()
        peaks.append(len(running))
        running.remove(self.id)

    await actor(runtime, meet)
    await asyncio.gather(*(runtime.send_message("go", AgentId("meet", str(n))) for n in range(12)))
    assert max(peaks) == 3


async def test_a_call_cycle_fails_at_once_and_is_named(runtime):
    async def ring(self, message, ctx):
        return await self.send_message(message[1:], AgentId("ring", message[0]))

    with pytest.raises(CallCycle, match="ring/b -> ring/c -> ring/b"):
        await runtime.send_message("bcb", await actor(runtime, ring))


async def test_a_failed_call_is_made_again_by_the_next_try(runtime):
    answers = iter([ValueError("not yet"), "yes"])

    async def moody(self, message, ctx):
        if isinstance(answer := next(answers), Exception):
            raise answer
        return answer

    async def caller(self, message, ctx):
        return await self.send_message("well?", id)

    id = await actor(runtime, moody)
    assert (await outcome_of(runtime, caller)).value == "yes"


async def test_after_a_timeout_the_next_try_waits_for_the_same_call(runtime):
    gate, calls = asyncio.Event(), []

    async def slow(self, message, ctx):
        calls.append(message)
        await gate.wait()
        return "late"

    async def caller(self, message, ctx):
        if ctx.attempt > 1:
            gate.set()
        return await self.send_message("well?", id, timeout=60 if ctx.attempt > 1 else 0.01)

    id = await actor(runtime, slow)
    assert (await outcome_of(runtime, caller)).value == "late"
    assert calls == ["well?"]


async def test_a_replay_sees_the_errors_and_timeouts_that_the_handler_acted_on(process):
    first, other, seen = await process(), await process(), Inbox()
    id = await counter(other)

    async def caller(self, message, ctx):
        errors = []
        for amount, callee, timeout in (-1, id, 60), (1, AgentId("inbox", "a"), 0.01):
            try:
                await self.send_message(Add(amount=amount), callee, timeout=timeout)
            except (HandlerFailed, CallTimeout) as error:
                errors.append(type(error))
        seen.put_nowait(errors)
        await forever()

    await first.tell("go", await actor(first, caller))
    assert await seen.next() == [HandlerFailed, CallTimeout]
    box = await inbox(other)
    assert await box.rest() == [Add()]  # so the late reply has landed
    await first.stop(timeout=0)
    await actor(other, caller)
    assert await seen.next() == [HandlerFailed, CallTimeout]
    assert await box.rest() == []


async def test_a_call_that_nobody_answers_times_out_with_advice(process):
    with pytest.raises(CallTimeout, match="hosts 'nobody'"):
        await (await process()).send_message("hello", AgentId("nobody"), timeout=0.01)


async def test_recorded_steps_never_run_again_and_match_by_name(runtime):
    ran = []

    async def stepper(self, message, ctx):
        names = ["a", "b"] if ctx.attempt == 1 else ["b", "a"]
        results = await asyncio.gather(*(ctx.step(name, giving(name, ran)) for name in names))
        day = await ctx.step("day", giving(date(2030, 1, ctx.attempt)), returns=date)
        nothing = await ctx.step("nothing", giving(None, ran))
        if ctx.attempt == 1:
            raise OSError
        return [*results, day.day, nothing]

    assert (await outcome_of(runtime, stepper)).value == ["b", "a", 1, None]
    assert ran == ["a", "b", None]


async def test_a_step_that_raised_or_timed_out_can_run_again(runtime):
    async def fail():
        raise OSError

    async def stepper(self, message, ctx):
        with suppress(OSError):
            await ctx.step("try", fail)
        with suppress(TimeoutError):
            await asyncio.wait_for(ctx.step("try", forever), 0.001)
        return await ctx.step("try", giving("done"))

    assert await runtime.send_message("go", await actor(runtime, stepper)) == "done"


async def test_a_step_name_serves_once_in_a_turn(runtime):
    async def stepper(self, message, ctx):
        await ctx.step("same", giving(1))
        await ctx.step("same", giving(2))

    with pytest.raises(HandlerFailed, match="used twice"):
        await runtime.send_message("go", await actor(runtime, stepper))


async def test_what_a_step_tells_and_writes_lands_once_with_its_record(runtime):
    id, box = await counter(runtime), await inbox(runtime)

    async def stepper(self, message, ctx):
        async def work():
            await self.send_message(Add(), id)
            ctx.tell("inside", box.id)
            ctx.effects.append("a", "log", "inside")
            ctx.effects.later("a", 0).append("a", "timed", "inside")

        ctx.tell("before", box.id)
        await ctx.step("work", work)
        if ctx.attempt == 1:
            raise OSError
        ctx.tell("after", box.id)

    await outcome_of(runtime, stepper)
    assert await box.rest() == ["before", "inside", "after"]
    assert await runtime.store.read_log("a", "log") == [(1, "inside")]
    assert await anext(runtime.store.follow_log("a", "timed")) == (1, "inside")


async def test_a_failed_turns_steps_can_be_handed_to_another(runtime):
    box, ran = await inbox(runtime), []

    async def stepper(self, message, ctx):
        value = await ctx.step("work", giving(message, ran))
        return value if message == "second" else 1 / 0

    failed = await outcome_of(runtime, stepper, "first")
    effects = runtime.effects()
    effects.tell("second", AgentId("stepper", "b"), steps=failed.steps, reply_to=box.id)
    await runtime.apply(effects)
    assert (await box.next()).value == "first"
    assert ran == ["first"]


async def sleeper(runtime):
    """An actor that never finishes. Its inbox gets "started", then whether its token was cancelled."""
    seen = Inbox()

    async def sleep(self, message, ctx):
        if message == "ping":
            return
        seen.put_nowait("started")
        try:
            await forever()
        finally:
            seen.put_nowait(ctx.cancellation_token.is_cancelled())

    return await actor(runtime, sleep), seen


async def test_a_token_cancels_the_call_and_its_child_work_in_other_processes(process):
    client, middle = await process(), await process()
    id, seen = await sleeper(await process())

    async def relay(self, message, ctx):
        await self.send_message(message, id)

    token = CancellationToken()
    token.add_callback(lambda: 1 / 0)
    call = asyncio.create_task(client.send_message("go", await actor(middle, relay), cancellation_token=token))
    assert await seen.next() == "started"
    token.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    assert await seen.next() is True
    with pytest.raises(asyncio.CancelledError):
        await client.send_message("go", id, cancellation_token=token)
    await client.send_message("ping", id)
    assert seen.empty()


async def test_a_token_cancels_a_publish(runtime):
    (_, seen), box, token = await sleeper(runtime), await inbox(runtime), CancellationToken()
    await runtime.publish_message("go", TopicId("sleep:x", "a"), cancellation_token=token, reply_to=box.id)
    await seen.next()
    token.cancel()
    assert (await box.next()).status == "cancelled"


async def test_a_replay_can_cancel_the_call_of_an_earlier_try(runtime):
    id, seen = await sleeper(runtime)

    async def caller(self, message, ctx):
        token = CancellationToken()
        if ctx.attempt > 1:
            await seen.next()
            asyncio.get_running_loop().call_soon(token.cancel)
        with suppress(asyncio.CancelledError):
            await self.send_message("go", id, cancellation_token=token, timeout=60 if ctx.attempt > 1 else 0.01)
        return "gave up"

    assert (await outcome_of(runtime, caller)).value == "gave up"
    assert await seen.next() is True


@pytest.mark.parametrize("swallows", [False, True])
async def test_cancelled_work_changes_nothing_and_has_one_outcome_each(runtime, swallows):
    box, started, ran = await inbox(runtime), Inbox(), []

    async def stubborn(self, message, ctx):
        ctx.effects.append("a", "log", message)
        await ctx.step("first", giving(1))
        started.put_nowait(message)
        with suppress(asyncio.CancelledError if swallows else OSError):
            await forever()
        with suppress(asyncio.CancelledError):
            await ctx.step("second", giving(2, ran))
        return "finished"

    id, work, stop = await actor(runtime, stubborn), runtime.effects(), runtime.effects()
    ids = [work.tell(name, id, mark="a/job", reply_to=box.id) for name in ("running", "queued")]
    await runtime.apply(work)
    await started.next()
    stop.cancel("a/job")
    await runtime.apply(stop)

    outcomes = [await box.next(), await box.next()]
    assert [(each.message_id, each.status, list(each.steps)) for each in outcomes] == [
        (ids[0], "cancelled", ["first"]),
        (ids[1], "cancelled", []),
    ]
    assert (await box.rest(), await runtime.store.read_log("a", "log"), ran, started.qsize()) == ([], [], [], 0)


async def test_detached_work_outlives_its_parents_cancellation(runtime):
    box = await inbox(runtime)

    async def parent(self, message, ctx):
        timer = ctx.effects.later("a", 0)
        timer.cancel("a/job")
        timer.tell("inherited", box.id)
        timer.tell("detached", box.id, detached=True)

    work = runtime.effects()
    work.tell("go", await actor(runtime, parent), mark="a/job")
    await runtime.apply(work)
    assert await box.next() == "detached"


async def test_a_task_left_behind_by_a_failed_turn_sends_nothing(runtime):
    box, gate, tasks = await inbox(runtime), asyncio.Event(), []

    async def careless(self, message, ctx):
        async def late():
            await gate.wait()
            await self.publish_message(message, TopicId("inbox:x", "a"))

        tasks.append(asyncio.create_task(late()))
        assert message == "committed"

    id = await actor(runtime, careless)
    with pytest.raises(HandlerFailed):
        await runtime.send_message("failed", id)
    await runtime.send_message("committed", id)
    gate.set()
    await asyncio.wait(tasks)
    assert await box.rest() == ["committed"]


async def test_a_late_reply_does_not_answer_a_later_turn_for_a_message_with_the_same_id(runtime):
    gate = asyncio.Event()

    async def echo(self, message, ctx):
        await gate.wait()
        return message

    async def relay(self, message, ctx):
        return await self.runtime.send_message(message, callee, timeout=0.01 if message == "first" else 60)

    callee, id = await actor(runtime, echo), await actor(runtime, relay)
    with pytest.raises(HandlerFailed, match="CallTimeout"):
        await runtime.send_message("first", id, message_id="same")
    second = asyncio.create_task(runtime.send_message("second", id, message_id="same"))
    await eventually(lambda: any(turn.callees for turn in runtime._engine.turns.values()))
    gate.set()

    assert await second == "second"


async def test_two_calls_in_flight_cannot_share_an_id(runtime):
    id = await counter(runtime)

    async def careless(self, message, ctx):
        calls = (self.runtime.send_message(Add(), id, message_id="same", timeout=5) for _ in range(2))
        return [str(result) for result in await asyncio.gather(*calls, return_exceptions=True)]

    first, second = await runtime.send_message("go", await actor(runtime, careless))
    assert first == "Total(value=1)"
    assert "its own message_id" in second
