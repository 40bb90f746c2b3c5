import pytest

from runtime_core._broker import PENDING, HandBack
from runtime_core._errors import LeaseLost, WorkCancelled
from runtime_core._writes import NUDGE, Append, CallReply, Cancel, DeleteScope, Mail, OpenScope, Put, SetState

CART, TILL = "cart/a", "till/b"
WRITES = [Append("b", "log", b"entry"), Put("note", "a", "", {}, b"body"), Mail(TILL, b"told")]


async def written(rig):
    """How many of a state and the three `WRITES` can be seen."""
    broker = rig.broker
    mail = [each.ready for each in await broker.backlog() if each.type == "till" and each.ready]
    log = await broker.read_log("b", "log", 0, 10, False)
    return len(log) + len(mail) + bool(await broker.document("note", "a", {})) + bool(await broker.state(CART))


async def assert_cannot_write(rig, old):
    for attempt in (
        lambda: rig.broker.commit(old.lease, b"stale", WRITES),
        lambda: rig.broker.progress(old.lease, {"s:stale": b"1"}, WRITES),
        lambda: rig.broker.release(old.lease, HandBack(failed=True)),
    ):
        with pytest.raises(LeaseLost):
            await attempt()
    assert await written(rig) == 0
    assert "s:stale" not in await rig.broker.journal(CART)


async def test_a_commit_has_all_its_effects_once(rig):
    claim = await rig.claim(CART, b"first")
    await rig.write(Mail(CART, b"second"))
    await rig.broker.progress(claim.lease, {"s:work": b"1"}, [])
    await rig.broker.commit(claim.lease, b"state", WRITES)
    with pytest.raises(LeaseLost):
        await rig.broker.commit(claim.lease, b"again", WRITES)

    assert await written(rig) == 4
    found = {(each.envelope, each.state, len(each.journal)) for each in await rig.claim_all(2)}
    assert found == {(b"second", b"state", 0), (b"told", None, 0)}


async def test_a_replaced_owner_can_write_nothing(pair):
    rig, other = pair
    old = await rig.claim(CART, b"mail")
    await rig.let_lapse(old)
    await assert_cannot_write(rig, old)
    new = await other.claim()
    await assert_cannot_write(rig, old)
    await other.broker.commit(new.lease, b"state", [])
    assert await rig.broker.state(CART) == b"state"


async def test_a_stale_owner_cannot_bring_a_deleted_scope_back_or_write_to_its_successor(pair):
    rig, other = pair
    old = await rig.claim(CART, b"old")
    await other.write(DeleteScope("a"))
    assert await rig.signal() == ("lost", old.lease.token)
    await assert_cannot_write(rig, old)
    await other.write(OpenScope("a"))
    assert (await rig.claim(CART, b"new")).envelope == b"new"
    await assert_cannot_write(rig, old)


async def test_leases_granted_together_have_different_tokens(rig):
    await rig.write(*(Mail(f"{type}/{n}", b"mail") for n in range(20) for type in rig.types))
    assert len({claim.lease.token for claim in await rig.claim_all(40)}) == 40


async def test_a_cancelled_turn_is_signalled_and_cannot_commit(pair):
    rig, other = pair
    claim = await rig.claim(CART, b"mail", ["c/job"])
    await other.write(Cancel("c/job"))
    assert await rig.signal() == ("cancel", "c/job")
    assert not await rig.broker.progress(claim.lease, {}, [])
    with pytest.raises(WorkCancelled):
        await rig.broker.commit(claim.lease, b"state", WRITES)
    assert await written(rig) == 0
    await rig.let_lapse(claim)
    assert (await other.claim()).cancelled


async def test_a_reply_lands_once_and_only_in_the_journal_that_awaits_it(pair):
    rig, other = pair
    claim = await rig.claim(CART, b"mail")
    await rig.broker.progress(claim.lease, {"c:1": PENDING}, [])
    await other.write(
        CallReply("", CART, "c:2", b"stray"), CallReply("", CART, "c:1", b"one"), CallReply("", CART, "c:1", b"two")
    )
    assert await rig.signal() == ("reply", "c:1", b"one")
    assert await rig.broker.journal(CART) == {"c:1": b"one"}


async def test_a_process_that_leaves_hands_back_its_leases_with_their_journals(pair):
    rig, other = pair
    claim = await rig.claim(CART, b"mail")
    await rig.broker.progress(claim.lease, {"s:work": b"1"}, [])
    await rig.broker.close()
    again = await other.claim()
    assert (again.journal, again.failures, again.crashes) == ({"s:work": b"1"}, 0, 0)
    await rig.broker.open(rig)
    await assert_cannot_write(rig, claim)


async def test_setting_state_ends_the_lease(rig):
    old = await rig.claim(CART, b"mail")
    await rig.write(SetState(CART, b"loaded"))
    with pytest.raises(LeaseLost):
        await rig.broker.commit(old.lease, b"stale", [])
    assert (await rig.claim()).state == b"loaded"


async def test_a_busy_actor_goes_to_the_end_of_the_queue(rig):
    await rig.write(Mail(CART, b"1"), Mail(CART, b"2"), Mail("cart/quiet", b"3"))
    order = []
    for _ in range(3):
        claim = await rig.claim()
        order.append(claim.envelope)
        await rig.broker.commit(claim.lease, None, [])
    assert order == [b"1", b"3", b"2"]


async def test_a_nudge_is_dropped_only_beside_a_message_whose_turn_has_yet_to_begin(rig):
    await rig.write(Mail(CART, b"0", dedupe=NUDGE))
    order = []
    for round in (b"a", b"b", None):
        claim = await rig.claim()
        order.append(claim.envelope)
        for number in (b"1", b"2") if round else ():
            await rig.write(Mail(CART, round + number, dedupe=NUDGE))
        await rig.broker.commit(claim.lease, None, [])
    assert order == [b"0", b"a1", b"b1"]
    assert sum(each.ready for each in await rig.broker.backlog()) == 0


async def test_progress_reports_the_marks_as_they_were_before_its_own_writes(rig):
    claim = await rig.claim("cart/a", b"1", ["a/job"])
    assert await rig.broker.progress(claim.lease, {}, [Cancel("a/job")])
    assert not await rig.broker.progress(claim.lease, {}, [])
