"""A rate limit through kills, cancels and deploys: four processes with slow connections, on a virtual clock."""

import asyncio
from collections import Counter

import pytest

from orchestrations import ChatMessage, ModelRequest, RateLimit
from orchestrations._models.limits import Reservation
from orchestrations._tenants import Lane
from tests.runtime.simulation import World, simulate

ANYONE = Lane()
REQUEST = ModelRequest(messages=[ChatMessage(content="x" * 1000)], agent="a")


class Callers:
    """Keeps 250 calls waiting on each of four processes. `started` has each call's time, tokens and lane."""

    def __init__(self, limit, lanes=(ANYONE,)):
        self.world, self.limit, self.lanes = World(0), limit, lanes
        self.started, self.calls, self.asks = [], {}, 0
        for _ in range(4):
            self.add_process()

    def add_process(self):
        runtime = self.world.runtime()
        ask = runtime._broker.ask_quota

        def counted(*arguments):
            self.asks += 1
            return ask(*arguments)

        runtime._broker.ask_quota = counted
        self.calls[runtime] = [self.add_caller(runtime, self.lanes[n % len(self.lanes)]) for n in range(250)]

    def add_caller(self, runtime, lane=ANYONE):
        async def call_for_ever():
            while True:
                reservation, tokens = Reservation(runtime, self.limit, None, REQUEST, lane), self.tokens(lane)
                await reservation.wait()
                self.started.append((asyncio.get_running_loop().time(), tokens, lane))
                await asyncio.sleep(0.1)
                await reservation.settle(tokens)

        return self.world.background(call_for_ever())

    def tokens(self, lane):
        return self.world.random.randint(100, 500)

    async def kill(self):
        runtime = next(iter(self.calls))
        runtime._broker.freeze()
        del self.calls[runtime]
        self.add_process()

    async def deploy(self):
        for runtime in list(self.calls):
            for call in self.calls.pop(runtime):
                call.cancel()
            await runtime.stop()
            self.add_process()

    async def cancel(self):
        for runtime, calls in self.calls.items():
            for number in self.world.random.sample(range(250), 125):
                calls[number].cancel()
                calls[number] = self.add_caller(runtime)

    async def freeze(self):
        broker = next(iter(self.calls))._broker
        broker.freeze()
        await asyncio.sleep(3)
        broker.thaw([])


def largest_excess(calls, rate):
    """By how much the worst span between two calls exceeds rate × time."""
    level = excess = previous = 0
    for time, amount in calls:
        level = max(0, level - rate * (time - previous)) + amount
        excess, previous = max(excess, level), time
    return excess


@pytest.mark.parametrize(("per_minute", "seconds"), [(6, 120), (12_000, 12)])
@pytest.mark.parametrize("fault", ["kill", "cancel", "deploy", "freeze"])
def test_a_limit_is_kept_and_used_through_faults(fault, per_minute, seconds):
    async def scenario():
        callers = Callers(RateLimit(requests_per_minute=per_minute))
        for _ in range(3):
            await asyncio.sleep(seconds / 4)
            await getattr(callers, fault)()
        await asyncio.sleep(seconds / 4)
        return [(time, 1) for time, *_ in callers.started], asyncio.get_running_loop().time(), callers.asks

    (calls, elapsed, asks), rate = simulate(scenario()), per_minute / 60
    on_the_way = 0.01 * rate  # the longest that an answer travels
    assert largest_excess(calls, rate) <= rate + 1 + on_the_way
    assert len(calls) - rate - 1 >= 0.9 * rate * elapsed
    assert asks <= 50 * elapsed + len(calls)


@pytest.mark.parametrize("per_minute", [6 * 300, 6000 * 300])
def test_a_token_limit_is_used_although_calls_cost_less_than_their_estimates(per_minute):
    rate, seconds = per_minute / 60, 200 if per_minute < 10_000 else 12

    async def scenario():
        callers = Callers(RateLimit(tokens_per_minute=per_minute, requests_per_minute=100_000))
        await asyncio.sleep(seconds / 2)
        await callers.kill()
        await asyncio.sleep(seconds / 2)
        return callers.started

    used = 0
    for time, tokens, _ in simulate(scenario()):
        assert used <= rate * (time + 1)
        used += tokens
    assert used - rate >= 0.9 * rate * seconds


def test_tenants_get_equal_tokens_whatever_their_calls_really_cost():
    async def scenario():
        callers = Callers(RateLimit(tokens_per_minute=600_000), [Lane("brief"), Lane("wordy")])
        callers.tokens = lambda lane: 100 if lane.tenant == "brief" else 2000
        await asyncio.sleep(30)
        return callers.started

    used = Counter()
    for _, tokens, lane in simulate(scenario()):
        used[lane.tenant] += tokens
    assert used["brief"] == pytest.approx(used["wordy"], rel=0.1)


def test_a_429_stops_every_process_and_they_resume_at_the_limits_pace():
    async def scenario():
        callers = Callers(limit := RateLimit(requests_per_minute=600))
        await asyncio.sleep(2)
        await Reservation(callers.world.runtime(), limit, None, REQUEST, ANYONE).pause(5)
        paused = asyncio.get_running_loop().time()
        await asyncio.sleep(10)
        return [time - paused for time, *_ in callers.started if time > paused + 0.01]

    times = simulate(scenario())
    assert len(times) >= 45
    assert all(number <= 10 * (time - 4.99) + 3 and time >= 4.99 for number, time in enumerate(times, 1))
