"""Tags and metadata, searches, totals and deletions, and who answered."""

from datetime import UTC, datetime, timedelta

import pytest

from orchestrations import ChatAgent, Deadline, RequestClosed, ToolContext, tool
from orchestrations._runs.client import listing
from orchestrations.testing import ScriptedModel
from runtime_core import ConfigurationError
from tests.runs.cast import Till, adds, asked, chain, reaches, refunds, text
from tests.support.waiting import next_event


async def ids(page):
    return [each.run_id for each in (await page).items]


@pytest.mark.parametrize("note", ["short", "long " * 2000])
async def test_follow_ups_retries_and_forks_inherit_tags_and_metadata(host, note):
    client = await host(chain(ChatAgent("a", model=ScriptedModel("Hello.", ValueError("down"), default="Again."))))
    first = await client.submit("s", "x", tags={"customer": "c17", "topic": "tea"}, metadata={"note": note, "n": 1})
    assert (await first.status()).metadata == {"note": note, "n": 1}
    await first.get(timeout=60)
    second = await client.submit("s", "y", conversation_id=first.run_id, tags={"topic": "pots"}, metadata={"n": 2})
    await reaches(second, "failed")
    for run in (second, await second.retry(), await second.fork(0)):
        status = await run.status()
        assert (status.tags, status.metadata) == ({"customer": "c17", "topic": "pots"}, {"note": note, "n": 2})
    [listed] = (await client.runs(tags={"customer": "c17", "topic": "tea"})).items
    assert (listed.run_id, listed.metadata) == (first.run_id, {"note": note, "n": 1} if note == "short" else None)


async def test_runs_and_requests_are_found_by_tenant_tags_and_words_anywhere_in_the_task(host):
    client = await host(chain(Till().clerk()))
    tasks = {
        "a": "The TEAPOT came broken.",
        "b": "filler " * 500 + "a broken Teapot!",
        "c": "A broken cup.",
        "d": "茶壶坏了",
    }
    for id, task in tasks.items():
        run = await client.submit(
            "s", task, run_id=id, tenant="acme" if id < "c" else "bolt", tags={"id": id}, metadata={"m": id}
        )
        [request] = await asked(run)
        assert (request.conversation_id, request.tags, request.metadata) == (id, {"id": id}, {"m": id})
    for find in (client.runs, client.requests):
        assert sorted(await ids(find(text="broken teapot"))) == ["a", "b"]
        assert await ids(find(text="茶壶")) == ["d"]
        assert await ids(find(tenant="bolt", text="BROKEN")) == ["c"]
        assert await ids(find(tenant="acme", tags={"id": "b"})) == ["b"]
        assert await ids(find(tenant="acme", tags={"id": "c"})) == []
    fork = await (await client.run("b")).fork(0)
    assert await ids(client.runs(text="teapot filler")) == [fork.run_id, "b"]


@pytest.mark.parametrize("limit", [1, 50])
async def test_a_search_goes_through_its_pages_without_a_gap_or_a_repeat(host, monkeypatch, limit):
    monkeypatch.setattr(listing, "LOOKED_AT", 4)
    client = await host(chain(adds("a")))
    for number in range(14):
        await client.submit("s", "hay" if 3 < number < 12 else "needle", run_id=str(number))
    pages = [await client.runs(text="needle", limit=limit)]
    while pages[-1].next:
        pages.append(await client.runs(text="needle", limit=limit, after=pages[-1].next))
    assert [each.run_id for page in pages for each in page.items] == ["13", "12", "3", "2", "1", "0"]
    assert len(pages) >= 4


async def test_deleting_a_customer_takes_its_forks_and_leaves_the_others_and_the_tenants_usage(host):
    client = await host(chain(ChatAgent("a", model=ScriptedModel(default="Fine."))))
    owners = [("acme", "c17"), ("acme", "c18"), ("bolt", "c17")]
    runs = [await client.submit("s", "x", tenant=tenant, tags={"customer": id}) for tenant, id in owners]
    for run in runs:
        await run.get(timeout=60)
    await (await runs[0].fork(0)).get(timeout=60)
    with pytest.raises(ConfigurationError, match="whose conversations"):
        await client.delete_conversations(tags={})
    assert await client.delete_conversations(tenant="acme", tags={"customer": "c17"}) == 2
    assert await ids(client.runs()) == [runs[2].run_id, runs[1].run_id]
    yesterday = datetime.now(UTC).date() - timedelta(days=1)
    assert (await client.usage(tenant="acme", since=yesterday)).model_calls == 3
    assert (await client.usage(tenant="acme", until=yesterday)).model_calls == 0
    assert await client.usage(tenant="bolt") == (await runs[2].status()).usage


@pytest.mark.parametrize("tags", [{"n": 1}, {"": "x"}, ["a"], {str(n): "x" for n in range(21)}])
async def test_bad_tags_are_refused(host, tags):
    with pytest.raises(ConfigurationError, match="Tags are"):
        await (await host(chain(adds("a")))).submit("s", "x", tags=tags)


async def test_who_approved_reaches_the_tool_the_event_the_export_and_whoever_comes_too_late(host):
    @tool(requires_approval=True)
    def refund(order: str, ctx: ToolContext) -> str:
        return f"approved by {ctx.approved_by}"

    client = await host(chain(ChatAgent("a", model=ScriptedModel(default=refunds), tools=[refund])))
    [request] = await asked(run := await client.submit("s", "x"))
    await run.answer(request.id, approve=True, by="lead-7")
    with pytest.raises(RequestClosed, match="answered by 'lead-7'") as closed:
        await run.answer(request.id, approve=False, by="lead-8")
    assert (closed.value.how, closed.value.by, await text(run)) == ("answered", "lead-7", "approved by lead-7")
    assert [event.data["by"] async for event in run.events() if event.type == "answer"] == ["lead-7"]
    [answer] = (await client.export_conversation(run.conversation_id))["answers"]
    assert (answer["by"], answer["approve"], answer["request"]["tool"]) == ("lead-7", True, "refund")


@pytest.mark.parametrize(("how", "seconds"), [("expired", 0.01), ("withdrawn", 600)])
async def test_a_closed_request_says_how(host, how, seconds):
    run = await (await host(chain(Till(deadline=Deadline(seconds=seconds)).clerk()))).submit("s", "x")
    request = await next_event(run, "request")
    await (run.get(timeout=60) if how == "expired" else run.cancel())
    with pytest.raises(RequestClosed, match=how) as closed:
        await run.answer(request.request.id, approve=True)
    assert (closed.value.how, closed.value.by) == (how, None)


async def test_forks_go_with_a_conversation_that_was_tagged_later_but_not_with_a_namesake(host):
    client = await host(chain(adds("a")))

    async def done(starting):
        await (run := await starting).get(timeout=60)
        return run

    original = await done(client.submit("s", "filler " * 50 + "teapot", run_id="r", tenant="acme"))
    kept = await done((await done(original.fork(0))).fork(0))
    await client.delete_conversation("r")
    namesake = await done(client.submit("s", "filler " * 50 + "secret", run_id="r", tenant="bolt"))
    await done((await done(namesake.fork(0))).fork(0))
    assert await ids(client.runs(tenant="acme", text="secret")) == []
    await done(client.submit("s", "More.", conversation_id="r", tags={"customer": "c1"}))
    assert await client.delete_conversations(tags={"customer": "c1"}) == 3
    assert await ids(client.runs(text="teapot")) == [kept.run_id, (await kept.status()).fork_of]
