import asyncio
import sys

import pytest
from pydantic import create_model

from runtime_core import (
    AgentId,
    CodeMissing,
    ConfigurationError,
    HandlerFailed,
    LimitExceeded,
    Limits,
    SerializationError,
    TopicId,
)
from runtime_core._envelope import FORMAT, Envelope
from runtime_core._writes import Mail
from tests.runtime.actors import QUICK, Add, Counter, Inbox, Total, actor, counter, giving, inbox
from tests.support.waiting import eventually


@pytest.fixture
async def runtime(make_runtime):
    return await make_runtime(limits=QUICK)


async def dead_letters(runtime):
    return (await runtime.store.dead_letters()).items


async def test_an_exception_reaches_the_caller_and_half_changed_state_is_never_seen(runtime):
    id = await counter(runtime)
    await runtime.send_message(Add(), id)
    with pytest.raises(HandlerFailed, match="counter/a raised ValueError: no refunds") as caught:
        await runtime.send_message(Add(amount=-5), id)
    assert caught.value.error_type == "ValueError"
    assert await runtime.send_message(Add(), id) == Total(2)
    assert not await dead_letters(runtime)


async def test_a_failing_tell_keeps_its_place_then_is_a_dead_letter_that_can_be_redriven(runtime):
    box, tries, ran, broken = await inbox(runtime), [], [], {"bad"}

    async def flaky(self, message, ctx):
        tries.append((message, ctx.attempt))
        await ctx.step("work", giving(message, ran))
        ctx.effects.append("a", "log", message)
        assert message not in broken, "out of order"

    id = await actor(runtime, flaky)
    await runtime.tell("bad", id, reply_to=box.id)
    await runtime.send_message("good", id)
    assert tries == [("bad", 1), ("bad", 2), ("bad", 3), ("good", 1)]
    [letter] = await dead_letters(runtime)
    assert (letter.actor, letter.message, letter.failures, letter.crashes) == (id, "bad", 3, 0)
    assert "out of order" in letter.error
    assert await runtime.store.dead_letter(letter.id) == letter
    assert not (await runtime.store.dead_letters(type="other")).items

    broken.clear()
    assert sorted(await asyncio.gather(*(runtime.store.redrive(letter.id) for _ in range(2)))) == [False, True]
    await runtime.send_message("last", id)
    assert [entry for _, entry in await runtime.store.read_log("a", "log")] == ["good", "bad", "last"]
    assert ran == ["bad", "good", "last"]
    assert [outcome.status for outcome in await box.rest()] == ["failed"]
    assert not await dead_letters(runtime)


async def test_a_message_that_backs_off_holds_no_slot(make_runtime):
    runtime = await make_runtime(concurrency=1, limits=Limits(retry_delay=60))
    await runtime.tell(Add(amount=-1), await counter(runtime))
    assert await runtime.send_message(Add(), AgentId("counter", "b")) == Total(1)
    [backlog] = await runtime.store.backlog()
    assert (backlog.type, backlog.ready, backlog.retrying, backlog.blocked) == ("counter", 0, 1, 0)


class Unprintable(Exception):
    def __str__(self):
        raise TypeError


async def exits(self, message, ctx):
    sys.exit(1)


async def raises_cancelled(self, message, ctx):
    raise asyncio.CancelledError


async def cancels_itself(self, message, ctx):
    asyncio.current_task().cancel()
    await asyncio.sleep(0)


async def raises_unprintable(self, message, ctx):
    raise Unprintable


async def raises_half_a_character(self, message, ctx):
    raise ValueError("\ud83d" * 10_000)


async def returns_an_object(self, message, ctx):
    return object()


@pytest.mark.parametrize(
    "handler", [exits, raises_cancelled, cancels_itself, raises_unprintable, raises_half_a_character, returns_an_object]
)
async def test_however_a_handler_ends_its_message_is_settled(runtime, handler, caplog):
    caplog.set_level("CRITICAL", "retinue")  # xdist cannot pass on a log that holds half a character
    box = await inbox(runtime)
    await runtime.tell("go", await actor(runtime, handler), reply_to=box.id)
    assert (await box.next()).status == "failed"
    assert len(await dead_letters(runtime)) == 1


async def test_a_message_whose_answer_cannot_be_written_still_becomes_a_dead_letter(runtime, monkeypatch):
    id = await counter(runtime)
    monkeypatch.setattr(runtime._encoder, "answer", lambda *args, **options: 1 / 0)
    await runtime.tell(Add(), id)
    [letter] = await eventually(lambda: dead_letters(runtime))
    assert (letter.message, "could not be settled" in letter.error) == ({"amount": 1}, True)


GOOD = Envelope(FORMAT, "id", "send", "Add", {})


@pytest.mark.parametrize(
    "data",
    [
        b"\xc1",
        b"\x91" * 5000,
        GOOD.encode()[:-3],
        GOOD._replace(sender=5).encode(),
        GOOD._replace(kind="x").encode(),
        GOOD._replace(reply_to="nowhere").encode(),
        GOOD._replace(steps={1: 2}).encode(),
    ],
    ids=["noise", "deep", "cut", "sender", "kind", "reply_to", "steps"],
)
async def test_a_corrupt_envelope_is_a_dead_letter(runtime, data):
    id = await counter(runtime)
    await runtime._write(Mail(str(id), data))
    assert await runtime.send_message(Add(), id) == Total(1)
    [letter] = await dead_letters(runtime)
    assert letter.message is None
    with pytest.raises(SerializationError, match="only be dropped"):
        await runtime.store.redrive(letter.id)
    assert [await runtime.store.drop_dead_letter(letter.id) for _ in range(2)] == [True, False]


async def test_a_message_that_no_longer_fits_its_type_is_a_dead_letter_and_unknown_fields_are_tolerated(process):
    host, client = await process(), await process()
    id, newer = await counter(host), create_model("Add", amount=object, note=(str, "new"))
    await client.tell(newer(amount="many"), id)
    client.add_message_types(Total)
    assert await client.send_message(newer(amount=2), id) == Total(2)
    assert "does not fit Add: amount" in (await dead_letters(host))[0].error


async def test_a_message_waits_visibly_for_a_process_that_has_its_code(process, monkeypatch, caplog):
    monkeypatch.setattr("runtime_core._turn.CODE_POLL", 0.01)
    old, new, polls = await process(limits=QUICK), await process(), Inbox()

    async def feature(self, message, ctx):
        polls.put_nowait(ctx.attempt)
        if self.runtime is old:
            raise CodeMissing("The feature is new.")

    id = await actor(old, feature)
    await new.tell("go", id)
    assert [await polls.next() for _ in range(5)] == [1] * 5
    assert await new.store.blocked(id) == "The feature is new."
    assert caplog.text.count("The feature is new.") == 1
    await actor(new, feature)
    await old.stop()
    await new.send_message("again", id)
    assert await new.store.blocked(id) is None
    assert not await dead_letters(new)


async def test_an_unknown_type_or_a_newer_format_waits(process):
    host, client = await process(), await process()
    box = await inbox(host)
    await client.tell(Add(), box.id)
    await client._write(Mail("inbox/b", GOOD._replace(format=FORMAT + 1).encode()))
    assert "add_message_types" in await eventually(lambda: client.store.blocked(box.id))
    assert "upgrade" in await eventually(lambda: client.store.blocked(AgentId("inbox", "b")))
    host.add_message_types(Add)
    assert await box.next() == Add()


async def test_state_that_cannot_be_stored_fails_the_turn_and_keeps_the_old_state(make_runtime):
    runtime = await make_runtime(limits=Limits(state_size=100))

    class Hoarder(Counter):
        async def save_state(self):
            return {"total": self.total, "hoard": {3: object(), 4: "x" * 100}.get(self.total)}

    await Hoarder.register(runtime, "hoarder", Hoarder)
    id = AgentId("hoarder")
    await runtime.send_message(Add(), id)
    with pytest.raises(SerializationError, match="the state of hoarder/default: it holds a value of type object"):
        await runtime.send_message(Add(amount=2), id)
    with pytest.raises(HandlerFailed, match=r"Limits\.state_size"):
        await runtime.send_message(Add(amount=3), id)
    with pytest.raises(LimitExceeded, match=r"Limits\.state_size"):
        await runtime.agent_load_state(id, {"total": "x" * 100})
    assert await runtime.send_message(Add(), id) == Total(2)


async def test_whatever_is_too_large_is_refused_and_names_its_limit(make_runtime):
    runtime, large = await make_runtime(limits=Limits(message_size=500)), "x" * 501

    async def bulky(self, message, ctx):
        match message:
            case "step":
                await ctx.step("large", giving(large))
            case "log":
                ctx.effects.append("a", "log", large)
            case "document":
                ctx.effects.put_document("note", "a", large)
            case "reply":
                return large

    id = await actor(runtime, bulky)
    with pytest.raises(LimitExceeded, match=r"Limits\.message_size"):
        await runtime.tell(large, id)
    for what in ("step", "log", "document", "reply"):
        with pytest.raises(HandlerFailed, match=r"Limits\.message_size"):
            await runtime.send_message(what, id)


def nested(depth):
    value = "core"
    for level in range(depth):
        value = [value] if level % 2 else {"in": value}
    return value


async def test_nesting_is_limited_and_width_is_not(make_runtime):
    runtime = await make_runtime()
    box = await inbox(runtime)
    for message in (nested(200), [[n] for n in range(1000)], "é" * 1000):
        await runtime.tell(message, box.id)
        assert await box.next() == message
    with pytest.raises(LimitExceeded, match=r"Limits\.nesting"):
        await runtime.tell(nested(201), box.id)
    (loop := []).append(loop)
    for message in (loop, nested(100_000)):
        with pytest.raises(SerializationError, match="recursion"):
            await runtime.tell(message, box.id)


async def test_a_full_backlog_refuses_new_work_and_accepted_work_finishes(make_runtime):
    runtime, gate = await make_runtime(limits=Limits(backlog=3)), asyncio.Event()
    box = await inbox(runtime)

    async def slow(self, message, ctx):
        await gate.wait()
        for _ in range(5):
            ctx.tell(message, box.id)

    id = await actor(runtime, slow)
    for n in range(3):
        await runtime.tell(n, id)
    for refused in runtime.tell(3, id), runtime.send_message(3, id), runtime.publish_message(3, TopicId("slow:x", "a")):
        with pytest.raises(LimitExceeded, match=r"Limits\.backlog"):
            await refused
    gate.set()
    assert [await box.next() for _ in range(15)] == sorted([0, 1, 2] * 5)


@pytest.mark.parametrize(
    "call",
    [
        lambda runtime, id: runtime.send_message(Add(), id, message_id=7),
        lambda runtime, id: runtime.send_message(Add(), id, timeout=float("nan")),
        lambda runtime, id: runtime.send_message(Add(), "counter/a"),
        lambda runtime, id: runtime.tell(Add(), id, reply_to="inbox"),
        lambda runtime, id: runtime.tell(Add(), id, delay=-1),
        lambda runtime, id: runtime.publish_message(Add(), id),
        lambda runtime, id: runtime.effects().put_document("note", 7, {}),
        lambda runtime, id: runtime.effects().append("a", None, {}),
        lambda runtime, id: runtime.effects().cancel(None),
        lambda runtime, id: runtime.load_state({}),
        lambda runtime, id: Limits(tries=0),
    ],
)
async def test_a_wrong_argument_is_refused_before_anything_is_stored(runtime, call):
    id = await counter(runtime)
    with pytest.raises(ConfigurationError):
        await call(runtime, id)
    assert await runtime.send_message(Add(), id) == Total(1)


async def test_an_entry_emitted_just_before_a_failure_lands(runtime):
    async def doomed(self, message, ctx):
        ctx.emit("a", "events", "last words")
        raise ValueError("no")

    with pytest.raises(HandlerFailed):
        await runtime.send_message("go", await actor(runtime, doomed))
    assert await runtime.store.read_log("a", "events") == [(1, "last words")]


async def test_a_step_that_is_tried_again_in_its_turn_tells_once(runtime):
    box = await inbox(runtime)

    async def persistent(self, message, ctx):
        async def work(attempt):
            ctx.tell(attempt, box.id)
            assert attempt == "second"

        ctx.tell("before", box.id)
        with pytest.raises(AssertionError):
            await ctx.step("work", lambda: work("first"))
        await ctx.step("work", lambda: work("second"))

    await runtime.send_message("go", await actor(runtime, persistent))
    assert await box.rest() == ["before", "second"]
