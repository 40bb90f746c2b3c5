"""Who gets a quota's next permit, on both brokers. A call costs hours, so only the test's refunds let one through."""

import asyncio
from collections import Counter

import pytest
from redis.asyncio import Redis

from broker_redis._keys import Keys
from runtime_core import BrokerUnavailable, _quotas
from runtime_core._tickets import LONGEST_STANDSTILL, MICROS, Ask, Ticket
from runtime_core.internal import Quota, quotas
from tests.redis.servers import ask
from tests.support.waiting import eventually

QUOTA = Quota("api", ("api/calls",), "api/pause")
COST = 10_000
NEVER = 86_400 * MICROS
WEIGHTS = {"high": 8.0, "low": 1 / 8}


class Seat:
    """A process, at the level of the broker's protocol."""

    def __init__(self, runtime, name):
        self.runtime, self.name, self.asks, self.joined, self.tickets = runtime, name, 0, 0, {}

    async def ask(self, *lanes, size=1, leave=()):
        """Queues a call in each of the lanes. Returns the lanes of the calls that may start."""
        costs = [size * COST * MICROS]
        joining = [Ticket(self.joined + n, lane, WEIGHTS.get(lane, 1.0), costs) for n, lane in enumerate(lanes)]
        leaving = [self.tickets.pop(number) for number in leave]
        self.joined += len(joining)
        waiting = len(self.tickets) + len(joining)
        question = Ask(QUOTA.throttles, QUOTA.pause, self.name, self.asks, joining, leaving, waiting, NEVER)
        self.answer = await self.runtime._broker.ask_quota(QUOTA.name, question)
        self.asks += 1
        self.tickets |= {ticket.number: ticket._replace(since=self.answer.now) for ticket in joining}
        return [self.tickets.pop(number).lane for number in self.answer.permits]

    async def serve(self, permits):
        served = []
        while len(served) < permits:
            await allow_one(self.runtime)
            served += await self.ask()
        return served


async def owe(runtime, seconds):
    return await runtime.store.throttle("api/calls", rate=1, burst=0, amount=seconds)


async def allow_one(runtime):
    await owe(runtime, -await owe(runtime, 0))


@pytest.fixture
async def spent(process, monkeypatch):
    """A runtime whose quota is used up. No seat lapses, however slow the machine is."""
    monkeypatch.setattr(_quotas, "_LAPSE", NEVER)
    await owe(runtime := await process(), COST)
    return runtime


def waiter(runtime, lane=""):
    return asyncio.create_task(quotas(runtime).wait(QUOTA, lane, WEIGHTS.get(lane, 1.0), {"api/calls": COST}))


async def queued(runtime, count):
    def is_known():
        line = quotas(runtime)._lines.get(QUOTA.name)
        return line and sum(ticket.since > 0 for ticket in line._queued.values()) == count

    await eventually(is_known)


@pytest.mark.parametrize("lane", ["other", "high", "low"])
async def test_a_call_of_another_lane_and_process_gets_the_next_permit(spent, process, lane):
    flood, elsewhere = [waiter(spent, "busy") for _ in range(2000)], await process()
    await queued(spent, 2000)
    for call in flood[:3]:
        await allow_one(spent)
        await call
    late = waiter(elsewhere, lane)
    await queued(elsewhere, 1)
    await allow_one(spent)
    await late
    assert sum(call.done() for call in flood) == 3
    for call in flood:
        call.cancel()


async def test_lanes_share_by_weight(spent):
    await (seat := Seat(spent, "a")).ask(*["high"] * 140, *["normal"] * 20, *["low"] * 5)
    assert Counter(await seat.serve(146)) == {"high": 128, "normal": 16, "low": 2}


async def test_lanes_share_by_cost_so_a_large_call_is_not_starved(spent):
    await (seat := Seat(spent, "a")).ask(*["small"] * 30)
    await seat.ask("large", "large", size=10)
    assert await seat.serve(13) == ["small", "large", *["small"] * 9, "large", "small"]


async def test_a_lane_is_served_in_order_of_arrival_across_processes(spent):
    first, second = Seat(spent, "a"), Seat(spent, "b")
    await first.ask("", size=50)
    await second.ask("", "")
    await allow_one(spent)
    assert (await second.ask(), await second.ask(), await first.ask()) == ([], [], [""])


async def test_a_lane_gains_nothing_by_sending_one_call_at_a_time(spent):
    await (seat := Seat(spent, "a")).ask(*["busy"] * 40, "low")
    served = []
    for _ in range(27):
        served += await seat.serve(1)
        if served[-1] == "low":
            await seat.ask("low")
    assert served.count("low") == 3


async def test_high_priority_goes_before_a_crowd_of_tenants(spent):
    await (seat := Seat(spent, "a")).ask(*map(str, range(100)))
    assert await seat.serve(3) == ["0", "1", "2"]
    await seat.ask("high")
    assert await seat.serve(2) == ["high", "3"]


async def test_a_stream_of_new_tenants_starves_nobody(spent):
    await (seat := Seat(spent, "a")).ask("low", "low", "low")
    await seat.serve(1)
    served = []
    for tenant in range(2 * LONGEST_STANDSTILL + 2):
        await seat.ask(str(tenant))
        served += await seat.serve(1)
    assert served.count("low") == 2


async def test_a_lane_pays_for_what_its_calls_really_used(spent):
    await (seat := Seat(spent, "a")).ask(*["wordy", "brief"] * 10)
    await seat.serve(2)
    await quotas(spent).correct(QUOTA, "wordy", 1.0, 3.5 * COST)
    assert await seat.serve(5) == [*["brief"] * 4, "wordy"]


async def test_a_cancelled_call_neither_spends_nor_frees_anything(spent):
    one, other = Seat(spent, "a"), Seat(spent, "b")
    await one.ask(*[""] * 50)
    await other.ask("", "")
    assert await one.ask(leave=range(1, 49)) == await other.ask() == []
    await allow_one(spent)
    assert await other.ask() == []  # which sets the permit aside for the first process
    assert await one.ask(leave=[0]) == [""]
    assert await other.ask() == []
    assert await other.serve(1) == [""]


async def test_the_permit_of_a_silent_process_goes_to_another(spent, monkeypatch):
    monkeypatch.setattr(_quotas, "_LAPSE", MICROS // 2)
    await Seat(spent, "dead").ask(*[""] * 250)
    call = waiter(spent)
    await queued(spent, 1)
    await allow_one(spent)
    await call
    assert COST / 2 < await owe(spent, 0) <= COST


async def test_a_pause_holds_back_even_a_permit_that_was_set_aside(spent):
    one, other = Seat(spent, "a"), Seat(spent, "b")
    await one.ask("")
    await allow_one(spent)
    await other.ask("")
    await spent.store.throttle(QUOTA.pause, rate=1, burst=1, amount=0, pause=COST)
    assert await one.ask() == []


async def test_a_seat_ends_if_the_broker_has_lost_one_of_its_asks(spent):
    await (seat := Seat(spent, "a")).ask("")
    seat.asks += 1
    await allow_one(spent)
    assert (await seat.ask(), seat.answer.seated) == ([], False)


async def test_calls_keep_their_places_when_their_process_loses_its_seat(spent, process):
    early, other = waiter(spent), await process()
    await queued(spent, 1)
    late = waiter(other)
    await queued(other, 1)
    line = quotas(spent)._lines[QUOTA.name]
    seat, line._asks = line._seat, line._asks + 5
    await eventually(lambda: line._seat != seat and line._asks)
    await allow_one(spent)
    await early
    assert not late.done()
    late.cancel()


async def test_a_call_that_still_waits_hears_that_its_runtime_stopped(spent):
    call = waiter(spent)
    await queued(spent, 1)
    await spent.stop()
    with pytest.raises(BrokerUnavailable, match="stopped while a call waited for 'api'"):
        await call


async def test_the_keys_of_a_queue_expire_and_go_with_its_last_call(redis_runtime, redis_url, namespace):
    await owe(runtime := await redis_runtime(), COST)
    await (seat := Seat(runtime, "a")).ask("x", "y", "y")
    await seat.serve(1)
    keys = await ask(redis_url, "KEYS", Keys(namespace)["QUOTA"] + "*")
    assert [await ask(redis_url, "TTL", key) > 0 for key in keys] == [True] * 6
    await seat.ask(leave=list(seat.tickets))
    assert await ask(redis_url, "EXISTS", *keys) == 0


async def test_a_permit_takes_no_more_commands_among_ten_thousand_tenants_than_among_ten(
    redis_runtime, redis_url, namespace
):
    async def commands_for_nine_permits(seat, tenants):
        await owe(runtime, COST)
        for first in range(0, tenants, 100):
            await seat.ask(*map(str, range(first, min(first + 100, tenants))))
        async with Redis.from_url(redis_url) as redis, redis.monitor() as monitor:
            await seat.serve(9)
            await redis.echo(end := f"end of {namespace}")
            count = 0
            while end not in (command := (await monitor.next_command())["command"]):
                count += Keys(namespace)["QUOTA"] in command
        await seat.ask(leave=list(seat.tickets))
        return count

    runtime = await redis_runtime()
    few = await commands_for_nine_permits(Seat(runtime, "a"), 10)
    assert await commands_for_nine_permits(Seat(runtime, "b"), 10_000) == few > 0
