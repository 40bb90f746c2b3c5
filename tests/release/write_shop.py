"""Brings the apps of shop_app.py to a point at which Redis has every kind of record that is new in format 2."""

import asyncio
from collections import defaultdict
from contextlib import suppress

from broker_redis._keys import Keys
from orchestrations import ChatMessage, Client, RunFailed
from orchestrations._runs.client import copying
from orchestrations._runs.client.abandoning import abandon_after
from orchestrations._runs.client.rollout import move_runs, set_shares
from orchestrations._runs.client.schedules import list_schedules
from orchestrations._runs.manager import dispatch
from orchestrations._runs.stored import events, schedules
from runtime_core import AgentId, BaseAgent, TopicId, TypeSubscription
from runtime_core.internal import add_to_counters, route
from tests.redis.meter import change_script
from tests.support.shards import pack_everything
from tests.support.waiting import eventually, next_event
from worker.gateway.notes import Note
from worker.gateway.repeats import ChatNote

from .format_app import CENTURY, Deposit
from .shop_app import BILL, HISTORY, HOUR, LARGE, LONG_TASK, make_depot


class Holds:
    """Most messages are in Redis only for a moment. One that is held stays there, since its turn never ends."""

    def __init__(self, patch):
        self._reached = defaultdict(asyncio.Event)
        handle = BaseAgent.on_message

        async def handle_unless_held(agent, message, ctx):
            if reached := self._reached.get((type(message).__name__, agent.id.scope)):
                reached.set()
                await asyncio.Future()
            return await handle(agent, message, ctx)

        patch.setattr(BaseAgent, "on_message", handle_unless_held)

    def __call__(self, message, scope):
        self._reached[message, scope].clear()

    async def all_reached(self):
        with suppress(TimeoutError):
            await eventually(lambda: all(each.is_set() for each in self._reached.values()), timeout=20)
        missing = [held for held, reached in self._reached.items() if not reached.is_set()]
        assert not missing, f"These messages never came: {missing}"


def stretch_chores(patch):
    """Has long chores take several steps with little data, and leaves them after the first. Rests do not end either."""
    change_script(
        patch,
        ("  if action then\n", "  if action and not string.find('wpbm', string.sub(timer, 1, 1)) then\n"),
        ("local PIECE, COMMANDS_TO_MOVE = 50,", "local PIECE, COMMANDS_TO_MOVE = 1,"),
    )
    patch.setattr(dispatch, "_AT_ONCE", 4)


async def asked(run):
    return (await next_event(run, "request")).request.id


async def write_quiet_runs(runtime, url, patch):
    """These are packed, as is all that was stored before them. One then has entries after its pack."""
    client, whose = Client(runtime, "shop"), {"tenant": "acme", "tags": {"customer": "c17"}, "metadata": LARGE}
    task = ChatMessage(content=LONG_TASK, files=[BILL])
    await (run := await client.submit("counting", task, run_id="remembered", **whose)).get()
    await (await run.fork(0, run_id="forked", reuse_tools=True)).get()
    await (await client.submit("wordy", "Go.", run_id="wordy")).get()
    await (await client.submit("desk", "Hello.", run_id="original", history=HISTORY)).get()
    long_talk = [ChatMessage(content=f"{number}: {LONG_TASK}") for number in range(30)]
    await (await client.submit("brief", "Well?", run_id="summarised", history=long_talk)).get()
    await pack_everything(url, Keys("retinue"))
    patch.setattr(events, "KEEP_DELTAS", CENTURY)
    await (await client.submit("counting", "Again.", run_id="followed-up", conversation_id="remembered")).get()
    await runtime._broker._sessions[0].request("unpacked", "~remembered")  # as if a host died while it packed


async def write_half_copied_forks(runtime, patch):
    """The caller of each fork dies after the first piece. When the fixture is opened, one's time is up."""
    run, read = await Client(runtime, "shop").run("original"), copying.log_piece

    async def read_first(runtime, scope, log, after, limit):
        if after:
            raise InterruptedError
        return await read(runtime, scope, log, after, limit)

    with patch.context() as patch:
        patch.setattr(copying, "log_piece", read_first)
        for run_id, patience in {"half-copied": CENTURY, "given-up": HOUR}.items():
            patch.setattr(copying, "ABANDONED_AFTER", patience)
            with suppress(InterruptedError):
                await run.fork(message="Again.", run_id=run_id)


async def write_parked_tool(runtime):
    """Its agent has heard a message in mid-turn. The tool has a step, a write to a memory and one of two signals."""
    run = await Client(runtime, "shop").submit("desk", "Please pay.", run_id="booking")
    request = await asked(run)
    await run.send("Please book.")
    await run.signal("room", "single")
    await run.answer(request, approve=True)

    async def waits_again():
        return (await run.status()).waits

    await eventually(waits_again)


async def write_waiting_runs(runtime, world, hold):
    client = Client(runtime, "shop")
    seated = await client.submit("desk", "Please look, and hang.", run_id="seated", tenant="full")
    await world.hanging.wait()
    await seated.send("First word.", id="first")
    await client.submit("desk", "Hello.", run_id="seatless", tenant="full", priority="high")
    hold("Sent", "~seated")
    sending = asyncio.create_task(seated.send("Second word.", id="second"))
    await hold.all_reached()
    sending.cancel()
    await client.submit("desk", "Next.", run_id="in-line", conversation_id="seated", if_busy="queue")
    await client.submit("desk", "Please wire.", run_id="wiring")
    await eventually(lambda: ("wiring", "wire") in world.calls)
    await client.submit("desk", "Later.", run_id="delayed", delay=HOUR)
    for priority in ("low", "high"):
        await client.submit("unstaffed", "Hello.", run_id=priority, tenant="busy", priority=priority)
    await asked(await client.submit("graph", "Please pay.", run_id="graph"))
    await asked(await client.submit("remote", "Hello.", run_id="remote"))
    await asked(abandoned := await client.submit("desk", "Please pay.", run_id="abandoned"))
    await abandon_after(abandoned, HOUR)
    await eventually(lambda: list_schedules(runtime, "shop"))

    async def has_skipped():
        return (await list_schedules(runtime, "shop"))[0].skipped

    await eventually(has_skipped)


async def write_messages_under_way(runtime, hold):
    client = Client(runtime, "shop")
    for message, team, id in [("Start", "desk", "unbegun"), ("Outcome", "desk", "reported")]:
        hold(message, f"~{id}")
        await client.submit(team, "Please look.", run_id=id)
    for message, team, id in [("Continue", "mapped", "continued"), ("Deliberate", "beside", "deliberating")]:
        hold(message, f"~{id}")
        await client.submit(team, "a b c d e", run_id=id)
    for message, scope, tenant in [("FillSeats", "$shop:early:", "early"), ("Seated", "~late", "late")]:
        hold(message, scope)
        await client.submit("desk", "Hello.", run_id=tenant, tenant=tenant)
    for message, scope in [("Notice", "~answered"), ("Answered", "~answered"), ("RunEnded", "shop")]:
        hold(message, scope)
    answered = await client.submit("desk", "Please pay.", run_id="answered")
    await answered.answer(await asked(answered), approve=True, by="ada")
    await asked(stopped := await client.submit("desk", "Please pay.", run_id="stopped"))
    hold("Stop", "~stopped")
    await stopped.cancel()
    steps = await client.submit("steps", "Go.", run_id="steps")

    async def has_asked_twice():
        return len((await steps.status()).requests) == 2

    await eventually(has_asked_twice)
    hold("Signalled", "~steps")
    await steps.signal("go", "signalled", id="once")
    failed = await client.submit("mapped", "fail", run_id="failing")
    with suppress(RunFailed):
        await failed.get()
    hold("MemberOutcome", "~failing")
    await failed.retry(run_id="retried")


async def write_versions(connect, hold):
    """Neither version has a worker, so their prompts wait."""
    old, new = await connect(), await connect()
    await make_depot("1").host_managers(old)
    await make_depot("2").host_managers(new)
    await set_shares(old, "depot", {"1": 100})
    client = Client(old, "depot")
    await next_event(await client.submit("pack", "Go.", run_id="moved"), "run_started")
    hold("Moved", "~moved")
    assert await move_runs(old, "depot", "1", "2") == (1, 0)
    await next_event(await client.submit("pack", "Go.", run_id="pinned"), "run_started")


async def write_lost_timetable(runtime, hold):
    clock, effects = schedules.clock("shop"), runtime.effects()
    hold("Restore", clock.scope)
    [timetable] = (await runtime.store.documents(schedules.TIMETABLE, {"app": "shop"})).items
    effects.delete_document(schedules.TIMETABLE, timetable.id)
    await runtime.apply(effects)


async def write_plain_records(runtime):
    """Resting actors, a timer with each kind of write, a scope that is half erased, and the gateway's notes."""
    for key in ("blocked", "jammed"):
        await runtime.tell(Deposit(1), AgentId("till", key))
    await runtime.add_subscription(TypeSubscription("deposits", "till"))
    await Note(runtime, "a call").write(["its run"])
    effects = ChatNote(runtime, "a-request", "its-run")._put(runtime.effects(), answered=False)
    for number in range(101):
        add_to_counters(effects, "erased", str(number), "key", {"n": 1})
    effects.delete_scope("erased")
    effects.put_document("memo", "old", None, scope="chores")
    later = effects.later("chores", HOUR)
    later.open_scope("chores")
    route(later, "chores", lane="slow", weight=1, version=None, family="")
    later.tell(Deposit(1), TopicId("deposits", "broadcast"))
    add_to_counters(later, "chores", "counts", "key", {"n": 1})
    later.cancel("chores/mark")
    later.delete_document("memo", "old", scope="chores")
    later.put_document("memo", "new", "kept", scope="chores")
    later.later("chores", 0.01).append("chores", "log", "done")
    await runtime.apply(effects)

    async def both_rest():
        return [each for each in await runtime.store.backlog() if each.blocked and each.retrying]

    await eventually(both_rest)
