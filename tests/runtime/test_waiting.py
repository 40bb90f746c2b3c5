"""Turns that say what they are doing, and the slots of those that wait."""

import asyncio
import sys
from collections import Counter
from contextlib import nullcontext

import pytest

from runtime_core import AgentId, BaseAgent, HandlerFailed, Limits
from runtime_core.internal import doing, running, this_process, waiting_for_provider, waiting_without_slot
from tests.support.waiting import eventually

WAYS = {
    "handler": nullcontext,
    "tool": lambda: running("the tool 'fetch'"),
    "model": lambda: waiting_for_provider("the model 'small'"),
    "limit": lambda: waiting_without_slot("the rate limit 'small'"),
}


class Desk:
    """Hosts actors that wait, in the way that their message names, until `go` is set."""

    def __init__(self):
        self.go, self.began = asyncio.Event(), Counter()

    async def host(self, runtime, *types):
        desk = self

        class Waiter(BaseAgent):
            async def on_message_impl(self, way, ctx):
                desk.began[self.type] += 1
                if way in WAYS:
                    async with WAYS[way]():
                        await desk.go.wait()
                return "done"

        for type in types:
            await runtime.register_factory(type, Waiter)
        return self


def call_many(runtime, way, type, count):
    return asyncio.gather(*(runtime.send_message(way, AgentId(type, str(number))) for number in range(count)))


async def reported(runtime, actor):
    return (await doing(runtime, actor))[1]


@pytest.mark.parametrize(
    ("way", "text"),
    [
        ("handler", "been in the handler of 'slow'"),
        ("tool", "been in the tool 'fetch'"),
        ("model", "waited for the model 'small'"),
        ("limit", "waited for the rate limit 'small'"),
    ],
)
async def test_what_lasts_can_be_read_until_it_ends(make_runtime, way, text):
    runtime = await make_runtime(limits=Limits(stuck=0.1))
    desk, actor = await Desk().host(runtime, "slow"), AgentId("slow", "0")
    calls = call_many(runtime, way, "slow", 1)

    lasting = await eventually(lambda: reported(runtime, actor))
    assert (lasting.doing, lasting.seconds >= 0.1) == (text, True)
    assert bool(this_process(runtime).stuck) == text.startswith("been in")

    desk.go.set()
    await calls
    assert await doing(runtime, actor) == ("", None)
    await eventually(lambda: not this_process(runtime).stuck)


async def test_a_slow_provider_leaves_room_for_other_types_within_a_bound(make_runtime):
    runtime = await make_runtime(concurrency=4)
    desk = await Desk().host(runtime, "slow", "other")
    slow = call_many(runtime, "model", "slow", 20)
    await eventually(lambda: desk.began["slow"] == 4)

    assert await call_many(runtime, "at once", "other", 10) == ["done"] * 10
    held = call_many(runtime, "model", "other", 10)
    await eventually(lambda: desk.began["other"] == 12)
    await eventually(lambda: runtime._engine._slots.lendable == 6)
    assert desk.began == {"slow": 4, "other": 12}

    desk.go.set()
    assert await slow + await held == ["done"] * 30


async def test_turns_that_wait_without_a_slot_starve_nobody_and_leave_their_queue_to_others(make_runtime):
    runtime = await make_runtime(concurrency=3)
    desk = await Desk().host(runtime, "limited", "other")
    limited = call_many(runtime, "limit", "limited", 30)
    await eventually(lambda: desk.began["limited"] >= 3 and not this_process(runtime).busy)

    held = call_many(runtime, "tool", "other", 5)
    await eventually(lambda: desk.began["other"] == 3)
    assert desk.began["limited"] < 6

    desk.go.set()
    assert await limited + await held == ["done"] * 35
    await eventually(lambda: not this_process(runtime).busy)


async def test_outside_a_turn_saying_what_one_does_changes_nothing(runtime):
    async with running("a script"), waiting_without_slot("nothing"):
        assert this_process(runtime).busy == 0


async def test_an_exit_in_a_child_task_fails_that_task_alone(runtime):
    async def leave():
        sys.exit(3)

    async def nested():
        await asyncio.gather(leave())

    class Parent(BaseAgent):
        async def on_message_impl(self, message, ctx):
            asyncio.create_task(leave()).cancel()
            await asyncio.create_task(nested())

    await runtime.register_factory("parent", Parent)
    with pytest.raises(HandlerFailed, match="A task exited with 3"):
        await runtime.send_message("Go.", AgentId("parent", "a"))
