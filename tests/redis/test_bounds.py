"""No script's work grows with what is stored. These count commands and bytes; benchmarks/blocking.py takes times."""

import asyncio

import pytest

from runtime_core import AgentId, CodeMissing, MessageContext, RoutedAgent, message_handler
from runtime_core._codec import pack
from runtime_core._writes import Append, SetState
from tests.redis.actors import Add, host_counters
from tests.redis.meter import MIB, MOST_COMMANDS
from tests.redis.servers import ask
from tests.support.waiting import eventually

LARGE = "x" * 300_000
MOST_BYTES = 2 * MIB


@pytest.fixture
async def runtime(server, connect, meter):
    return await connect(server.url)


async def apply_each(runtime, count, add):
    effects = runtime.effects()
    for number in range(count):
        add(effects, number)
    await runtime.apply(effects)


async def test_a_batch_of_readers_gets_a_log_of_large_entries_a_few_at_a_time(runtime, meter):
    entries = ["small"] * 300 + [f"{number}{LARGE}" for number in range(20)]
    await apply_each(runtime, len(entries), lambda effects, number: effects.append("a", "log", entries[number]))
    meter.reset()

    read = await asyncio.gather(*(runtime.store.read_log("a", "log") for _ in range(10)))

    assert all(each == list(enumerate(entries, 1)) for each in read)
    assert meter.most_bytes() < MOST_BYTES


async def test_a_batch_of_readers_gets_small_entries_a_few_thousand_at_a_time(runtime, meter):
    await apply_each(runtime, 300, lambda effects, number: effects.append("a", "log", number))
    meter.reset()

    read = await asyncio.gather(*(runtime.store.read_log("a", "log") for _ in range(100)))

    assert {len(each) for each in read} == {300}
    assert meter.most_commands() < MOST_COMMANDS


async def test_a_follower_of_large_entries_repeats_none_after_a_reconnection(runtime):
    await apply_each(runtime, 6, lambda effects, number: effects.append("a", "log", LARGE))
    following = runtime.store.follow_log("a", "log")
    assert [(await anext(following))[0] for _ in range(6)] == [1, 2, 3, 4, 5, 6]
    runtime._broker.connections += 1
    await apply_each(runtime, 1, lambda effects, number: effects.append("a", "log", "last"))
    assert await anext(following) == (7, "last")
    await following.aclose()


async def test_large_documents_are_read_a_few_at_a_time(runtime, meter):
    def put(effects, number):
        effects.put_document("note", str(number), LARGE, tags={"_odd": str(number % 2)})

    await apply_each(runtime, 40, put)
    meter.reset()

    page = await runtime.store.documents("note", {"_odd": "1"}, limit=1000)
    assert ([each.id for each in page.items], page.next) == ([str(number) for number in range(1, 40, 2)], None)
    assert all(await asyncio.gather(*(runtime.store.document("note", str(number)) for number in range(40))))
    assert meter.most_bytes() < MOST_BYTES


async def test_a_batch_of_searches_that_find_little_is_spread_over_scripts(runtime, meter):
    await apply_each(runtime, 2500, lambda effects, n: effects.put_document("note", str(n), n, tags={"_n": str(n)}))
    meter.reset()

    pages = await asyncio.gather(*(runtime.store.documents("note", {"_n": str(n)}) for n in range(2495, 2500)))

    assert [[each.body for each in page.items] for page in pages] == [[n] for n in range(2495, 2500)]
    assert meter.most_commands() < MOST_COMMANDS


async def test_many_long_lists_of_writes_do_not_share_one_script(runtime, meter):
    await asyncio.gather(*(apply_each(runtime, 200, lambda e, n: e.append("a", "log", n)) for _ in range(50)))

    assert meter.most_commands() < MOST_COMMANDS
    assert [entry for _, entry in await runtime.store.read_log("a", "log")] == [*range(200)] * 50


async def test_states_are_read_a_few_at_a_time_however_many_a_scope_has(runtime, meter):
    states = {f"counter/a/{number}": {"text": LARGE if number < 20 else ""} for number in range(4000)}
    await runtime._write(*(SetState(actor, pack(state, "a state")) for actor, state in states.items()))
    meter.reset()

    assert (await runtime.save_state())["agents"] == states
    assert meter.most_bytes() < MOST_BYTES
    assert meter.most_commands() < MOST_COMMANDS


async def test_large_messages_are_claimed_a_few_at_a_time_and_keep_their_places(runtime, meter):
    await apply_each(runtime, 30, lambda effects, n: effects.tell(Add(padding=LARGE), AgentId("counter", str(n))))
    meter.reset()

    await host_counters(runtime)
    await runtime.stop_when_idle()

    assert meter.commands("xadd") == 0
    assert meter.most_bytes() < MOST_BYTES


async def test_a_sweep_reads_only_what_it_deletes_and_leaves_the_rest_to_later_scripts(runtime, meter, server, keys):
    def entries(count, keep):
        return [Append("a", "log", pack("delta", "an entry"), keep)] * count

    await runtime._write(*entries(5000, 1), *entries(1000, 3_600_000))
    del meter.scripts[: 1 + next(at for at, script in enumerate(meter.scripts) if script.commands["xadd"])]

    async def swept():
        return await ask(server.url, "XLEN", keys["LOG"] + "a/log") == 1000

    await eventually(swept)
    await runtime.store.processes()
    assert meter.most_commands() < MOST_COMMANDS
    assert 5000 <= meter.commands("xrange") < 5010
    assert meter.commands("xdel") < 20


async def test_entries_that_expire_one_by_one_are_swept_together(runtime, meter):
    await runtime._write(*(Append("a", "log", pack(number, "an entry"), 1 + 4 * number) for number in range(200)))

    async def swept():
        return not await runtime.store.read_log("a", "log")

    await eventually(swept)
    assert meter.commands("xdel") <= 2


async def test_timers_that_fall_due_together_are_spread_over_scripts(runtime, meter):
    def schedule(effects, number):
        timer = effects.later("a", 0)
        for _ in range(50):
            timer.append("a", "log", number)

    await apply_each(runtime, 200, schedule)

    assert await eventually(lambda: runtime.store.read_log("a", "log", after=9999)) == [(10_000, 199)]
    assert meter.most_commands() < MOST_COMMANDS


class Outdated(RoutedAgent):
    @message_handler
    async def add(self, message: Add, ctx: MessageContext) -> None:
        raise CodeMissing("It is too old.")


@pytest.fixture
async def crowd(runtime):
    """A thousand blocked actors."""
    await apply_each(runtime, 1000, lambda effects, n: effects.tell(Add(), AgentId("counter", str(n)), mark=f"{n}/job"))
    await Outdated.register(runtime, "counter", lambda: Outdated("Outdated."))
    await eventually(lambda: has_blocked(runtime, 1000))


async def has_blocked(runtime, count):
    return sum(backlog.blocked for backlog in await runtime.store.backlog()) == count


async def test_a_crowd_of_blocked_actors_is_counted_at_once_and_tries_seldom(crowd, runtime, meter, server, keys):
    meter.reset()
    assert await has_blocked(runtime, 1000)
    assert meter.commands("hvals") == 1  # of the hosts
    seconds, _ = await ask(server.url, "TIME")
    timers = await ask(server.url, "ZRANGE", keys["TIMERS"], 0, -1, "WITHSCORES")
    waits = sorted(float(due) / 1000 - int(seconds) for due in timers[1::2])
    assert waits[-1] > 10  # where one alone waits for a second at most


async def test_a_new_host_gets_all_blocked_actors_without_their_wait(crowd, runtime, meter, server, connect, keys):
    await runtime.close()
    members = [word for number in range(1000) for word in (2**50, f"wcounter/{number}")]
    await ask(server.url, "ZADD", keys["TIMERS"], "XX", *members)
    meter.reset()

    await host_counters(new := await connect(server.url))

    await eventually(lambda: has_blocked(new, 0))
    assert meter.most_commands() < MOST_COMMANDS


async def test_mail_ends_the_long_wait_of_a_blocked_actor_whose_message_was_cancelled(crowd, runtime, server, keys):
    await ask(server.url, "ZADD", keys["TIMERS"], "XX", 2**50, "wcounter/999")
    effects = runtime.effects()
    effects.cancel("999/job")
    effects.tell(Add(), AgentId("counter", "999"), mark="999/job")
    await runtime.apply(effects)

    await eventually(lambda: has_blocked(runtime, 999))
