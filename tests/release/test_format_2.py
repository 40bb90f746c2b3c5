"""Today's code carries on from each kind of record that is new in format 2. write_shop.py made them."""

from itertools import product
from types import SimpleNamespace

import pytest
import pytest_asyncio

from broker_redis import LocalRedis, RedisRuntime
from orchestrations import Client, RequestClosed, RunCancelled, RunConflict
from orchestrations._runs.client.schedules import list_schedules
from runtime_core import AgentId
from runtime_core._envelope import FORMAT
from runtime_core.internal import read_counters
from tests.protocols.stock_agent import StockAgent
from tests.support.shards import name_on
from tests.support.waiting import eventually, next_event

from . import snapshot
from .format_app import WIDTH, Deposit, World, make_app
from .opening import WAYS, fixture_of, opened
from .shop_app import BILL, HISTORY, LARGE, LONG_TASK, make_depot, make_shop

pytestmark = pytest.mark.asyncio(loop_scope="module")

FORMATS = range(2, FORMAT + 1)


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=product(FORMATS, WAYS), ids=str)
async def shop(request, redis_url):
    (format, way), world = request.param, World(broken=False)
    async with StockAgent(None) as remote, opened(redis_url, fixture_of(format), way) as (runtime, namespace):
        await make_app(world).host(runtime)
        await make_shop(world, remote.url).host(runtime)
        client = Client(runtime)

        async def result(run_id):
            result = await (await client.run(run_id)).get(timeout=60)
            return getattr(result, "content", result)

        def calls(run_id):
            return sorted(call for id, call in world.calls if id == run_id)

        yield SimpleNamespace(
            runtime=runtime, namespace=namespace, client=client, remote=remote, result=result, calls=calls
        )


async def approve(run):
    [request] = (await run.status()).requests
    await run.answer(request.id, approve=True)


async def test_a_packed_conversation_has_its_file_metadata_prompts_and_fork(shop):
    run = await shop.client.run("remembered")
    said, status = await run.transcript(), await run.status()
    assert said[0].content == LONG_TASK and [file.id for file in said[0].files] == [BILL.id]
    assert (status.tenant, status.tags, status.metadata) == ("acme", {"customer": "c17"}, LARGE)
    assert status.usage.model_calls == len(await run.prompts()) == 2
    assert [await shop.result(id) for id in ("remembered", "forked", "followed-up")] == ["Turn 1."] * 2 + ["Turn 2."]
    events = [event.type async for event in (await shop.client.run("followed-up")).events()]
    assert (events[0], events[-1]) == ("run_started", "run_ended")
    found = await shop.client.runs(tenant="acme", tags={"customer": "c17"}, text="teapot")
    assert [each.run_id for each in found.items] == ["forked", "remembered"]
    assert (await shop.client.usage(tenant="acme")).model_calls == 5

    again = await shop.client.submit("counting", "Please remember.", conversation_id="remembered")
    assert (await again.get()).content == "Turn 3."
    reply = (await again.transcript())[-2].content
    assert "[2, 2]" in reply and BILL.data.decode() in reply
    assert await shop.client.delete_conversations(tenant="acme") == 2
    for kind, of_others in {"retinue.file": 0, "retinue.memory": 1, "retinue.run-part": 1}.items():
        assert len((await shop.runtime.store.documents(kind)).items) == of_others  # of "booking" and "wordy"


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("way", WAYS)
async def test_a_customers_memory_goes_with_their_tag(redis_url, format, way):
    """In an opening of its own, as a write would give the memory today's tags."""
    async with opened(redis_url, fixture_of(format), way) as (runtime, _):

        async def shared_values():
            return [each.body for each in (await runtime.store.documents("retinue.memory", {"app": "shop"})).items]

        assert await shared_values() == [["visits", "1"]]
        assert await Client(runtime).delete_conversations(tags={"customer": "c17"}) == 2
        assert await shared_values() == []


async def test_a_large_result_is_read_from_its_own_document(shop):
    assert await shop.result("wordy") == LARGE


async def test_a_follow_up_finds_the_stored_summary(shop):
    run = await shop.client.submit("brief", "And?", conversation_id="summarised")
    assert "Old notes." in (await run.get()).content
    assert (await run.status()).usage.model_calls == 1


async def test_a_half_copied_fork_goes_on_and_one_whose_time_is_up_is_deleted(shop):
    async def copied(run_id):
        return await shop.runtime.store.read_log(f"~{run_id}", "transcript")

    async def is_deleted():
        return not await copied("given-up")

    assert len(await copied("half-copied")) == 256
    fork = await (await shop.client.run("original")).fork(message="Again.", run_id="half-copied")
    await fork.get()
    said = await fork.transcript()
    assert said[:-4] == HISTORY and [each.content for each in said[-4::2]] == ["Hello.", "Again."]
    await eventually(is_deleted)


async def test_a_parked_tool_keeps_its_step_its_write_and_its_signal_and_its_agent_what_it_heard(shop):
    await (await shop.client.run("booking")).signal("room", "quiet")
    assert await shop.result("booking") == "Please pay. paid Please book. booking 1 single quiet"
    assert not {"pay", "judged", "hold"} & {*shop.calls("booking")}


async def test_a_tool_that_is_not_repeatable_and_whose_host_died_waits_for_a_person(shop):
    request = (await next_event(await shop.client.run("wiring"), "request")).request
    assert "was interrupted" in request.prompt and "wire" not in shop.calls("wiring")


async def test_a_workflow_that_waits_inside_a_wide_map_goes_on_and_repeats_nothing(shop):
    run = await shop.client.run("waiting-workflow")
    assert [wait.signal for wait in (await run.status()).waits] == ["extra"] * (WIDTH // 2)
    await run.signal("early", "a repeat", id="first")
    for _ in range(WIDTH // 2):
        await run.signal("extra", 100)
    assert await run.get() == ["found", sum(range(WIDTH)) + 100 * (WIDTH // 2), "kept"]
    assert [event.text async for event in run.events() if event.type == "signal"].count("early") == 1
    assert shop.calls(run.run_id) == []


async def test_a_graph_goes_on_from_its_branches(shop):
    await approve(await shop.client.run("graph"))
    assert (await shop.result("graph")).endswith("paid + Here.")


async def test_a_turn_of_a_dead_host_goes_on_and_gives_way_to_those_that_wait_for_its_seat_and_conversation(shop):
    assert await shop.result("seatless") == "Hello."
    reply = await shop.result("in-line")
    assert reply.count("First word.") == 1 and reply.endswith("Next.")
    seated = await shop.client.run("seated")
    await seated.send("First word.", id="first")  # its receipt says that it was taken
    assert "found" in await shop.result("seated") and "look" not in shop.calls("seated")


@pytest.mark.parametrize(
    ("run_id", "result"),
    [
        ("delayed", "Later."),
        ("low", "Here."),
        ("high", "Here."),
        ("unbegun", "Please look. found"),
        ("reported", "Please look. found"),
        ("continued", list("abcde")),
        ("early", "Hello."),
        ("late", "Hello."),
        ("answered", "Please pay. paid"),
        ("retried", ["fail"]),
    ],
)
async def test_a_run_ends_by_what_was_in_a_timer_a_lane_or_a_mailbox(shop, run_id, result):
    assert await shop.result(run_id) == result
    assert shop.calls(run_id).count("look") == (run_id == "unbegun")


async def test_a_hook_that_was_handed_to_an_actor_of_its_own_decides(shop):
    assert (await shop.result("deliberating"))[0].content == "Planned."


@pytest.mark.parametrize(("run_id", "reason"), [("stopped", "cancelled"), ("abandoned", "abandoned")])
async def test_a_cancel_lands(shop, run_id, reason):
    with pytest.raises(RunCancelled):
        await shop.result(run_id)
    assert (await (await shop.client.run(run_id)).status()).stop_reason == reason


async def test_a_workflow_gets_its_timer_signal_answer_and_approval(shop):
    run = await shop.client.run("steps")
    for request in (await run.status()).requests:
        await run.answer(request.id, **({"approve": True} if request.kind == "approval" else {"text": "This."}))
    assert await shop.result("steps") == ["signalled", "This.", "paid"]


async def test_an_answer_is_remembered_and_notices_and_ends_are_delivered(shop):
    run = await shop.client.run("answered")
    with pytest.raises(RequestClosed, match="ada"):
        await run.answer((await next_event(run, "request")).request.id, approve=False)
    await eventually(lambda: "published" in shop.calls("failing") and "ended" in shop.calls("answered"))


async def test_a_cancel_reaches_the_task_that_a_remote_agent_has_open(shop):
    assert await (await shop.client.run("remote")).cancel()
    await eventually(lambda: "CancelTask" in shop.remote.methods)


async def test_runs_stay_on_their_versions_and_shares_hold(shop, redis_url):
    old, new = (RedisRuntime(redis_url, namespace=shop.namespace) for _ in range(2))
    async with old, new:
        await make_depot("1").host(old)
        await make_depot("2").host(new)
        await Client(new, "depot").submit("pack", "Go.", run_id="fresh")
        for run_id, version in {"pinned": "1", "moved": "2", "fresh": "1"}.items():
            assert [each.content for each in await shop.result(run_id)] == [version] * 2


async def test_a_schedule_knows_its_open_run_and_goes_on_after_it(shop):
    async def latest():
        return (await list_schedules(shop.runtime, "shop"))[0].run_id

    async def has_ticked():
        return await latest() != first

    run = await shop.client.run(first := await latest())
    await approve(run)
    assert await shop.result(first) == "Please pay. paid" and "asked" not in shop.calls(first)
    await eventually(has_ticked)


async def test_resting_actors_timers_and_chores_come_to_their_end(shop, redis_url):
    store = shop.runtime.store
    await eventually(lambda: all(shop.calls(key) == ["deposit"] for key in ("blocked", "jammed", "broadcast")))
    await eventually(lambda: store.read_log("chores", "log"))
    assert [(each.id, each.body) for each in (await store.documents("memo")).items] == [("new", "kept")]
    assert await read_counters(store, "chores", "counts") == {"key": {"n": 1}}
    expired = [f"{shop.namespace}:*:{key}*" for key in ("c:erased/", "d:retinue.note/", "d:retinue.chat/")]
    with snapshot.connect(redis_url) as redis:
        await eventually(lambda: not any(map(redis.keys, expired)))


@pytest.mark.parametrize("format", FORMATS)
async def test_several_shards_find_their_runs_and_deliver_what_was_in_their_outboxes(format):
    async with LocalRedis() as server:
        snapshot.load(server.url, "retinue", fixture_of(format, "-shards"))
        async with RedisRuntime(server.url) as runtime:
            await make_app(World(broken=False)).host(runtime)
            client = Client(runtime, "office")
            waiting, cancelled, deleted = (name_on(0, 2, stem) for stem in ("waiting", "cancelled", "deleted"))
            await approve(run := await client.run(waiting))
            assert (await run.get()).content == "Settled."
            with pytest.raises(RunConflict):
                await client.submit("sequential", "Another task.", run_id=waiting)
            with pytest.raises(RunCancelled):
                await (await client.run(cancelled)).get()

            async def is_paid():
                return await runtime.send_message(Deposit(0), AgentId("account", name_on(1, 2))) == 7

            await eventually(is_paid)
            with snapshot.connect(server.url) as redis:
                await eventually(lambda: not redis.keys(f"*:d:retinue.id-pointer/*/{deleted}"))
            await (await client.submit("sequential", "Please look.", run_id=deleted)).get()
