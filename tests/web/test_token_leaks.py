"""What a limited token must not learn or spoil by a side road: cursors, diagnoses, receipts and slow requests."""

import asyncio
import itertools
import json
import time
from base64 import b64encode

import pytest

from orchestrations import App, ChatAgent, Client, File, FunctionAgent, TenantLimits, workflow
from orchestrations.testing import ScriptedModel
from tests.runs.cast import chain
from tests.runs.test_send import Held
from tests.web.teams import PacedModel, desk, problem, solo
from tests.web.tenants import API_TOKEN, bearing, user, waiting_run
from worker.gateway.grants import Grant, Signer

TASK = {"orchestration": "solo", "task": "Write."}
KEY = {"Idempotency-Key": "1"}


async def test_a_short_api_token_still_admits_but_neither_signs_nor_vouches(gateway, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("worker.gateway.grants._SHORTEST_API_TOKEN", 0)
        signed = Signer("secret", "").sign(Grant(subject="ann", tenant="acme"), int(time.time()) + 600)
    backend = bearing(http := await gateway(solo(), token="secret"), "secret")
    assert (await backend.post("/v1/runs", json=TASK)).status_code == 202
    refused = await backend.post("/v1/tokens", json={"subject": "ann", "tenant": "acme"})
    assert problem(refused) == (409, "conflict") and "32 characters" in refused.text
    assert problem(await bearing(http, signed).get("/v1/runs")) == (401, "unauthorized")


async def test_a_pages_cursor_names_no_run_out_of_reach(runtime, serve):
    """Redis goes through the smallest index that fits, here the app's, and its cursor is the last entry passed."""
    for name in ("shop", "other"):
        await App(name, [desk([])]).host(runtime)
    theirs = []
    for number in range(7):
        await waiting_run(runtime, f"elsewhere-{number}", "other.support", tenant="acme")
    for number in range(3):
        await waiting_run(runtime, f"mine-{number}", "shop.support", tenant="acme")
        run, request = await waiting_run(runtime, f"theirs-{number}", "shop.support", tenant="globex")
        theirs += [run.run_id, request.id]
    ann = await user(await serve(runtime, API_TOKEN), tenant="acme")
    for (path, order), more in itertools.product((("runs", "210"), ("requests", "012")), ({}, {"text": "teapot"})):
        found, query = [], {"app": "shop", "limit": 1, **more}
        while query.get("after", "") is not None:
            response = await ann.get(f"/v1/{path}", params=query)
            assert not any(id in response.text for id in theirs), response.text
            found += [each["run_id"] for each in response.json()["items"]]
            query["after"] = response.json()["next"]
        assert found == [f"mine-{number}" for number in order]


async def test_why_a_run_waits_names_no_other_customers_run(memory, serve):
    model = PacedModel(["Busy.", asyncio.Event()])
    await App("shop", [solo(model)], tenant_limits=TenantLimits(runs=1)).host(memory)
    first = await Client(memory).submit("solo", "Write.", run_id="bobs-divorce", tenant="acme")
    await anext(event async for event in first.events() if event.type == "delta")
    ann = await user(http := await serve(memory, API_TOKEN), tenant="acme", conversation_id="talk")
    run = await Client(memory).run((await ann.post("/v1/runs", json=TASK, headers=KEY)).json()["run_id"])
    async with asyncio.timeout(60):
        while not (await run.status()).waiting_for:
            await asyncio.sleep(0.01)
    assert "bobs" in (await bearing(http, API_TOKEN).get(f"/v1/runs/{run.run_id}")).text
    answers = [await ann.get(f"/v1/{path}") for path in (f"runs/{run.run_id}", "runs", "conversations/talk")]
    for response in (*answers, await ann.post("/v1/runs", json=TASK, headers=KEY)):
        assert '"waiting_for":"' in response.text and "bobs" not in response.text


@pytest.mark.parametrize("path", ["/v1/runs/r/events", "/dashboard/runs/r/events"])
async def test_events_name_no_worker(gateway, memory, path):
    http = await gateway(solo(), token=API_TOKEN)
    await (await Client(memory).submit("solo", "Write.", run_id="r", tenant="acme")).get(timeout=60)
    assert memory.name in (await bearing(http, API_TOKEN).get(path)).text
    events = (await (await user(http, tenant="acme")).get(path)).text
    assert '"data":{"tries":1}' in events and memory.name not in events


async def test_a_token_that_may_not_read_learns_nothing_from_a_fork_or_a_follow_up(gateway, memory):
    http = await gateway(desk([]), token=API_TOKEN)
    await waiting_run(memory, "r", tenant="acme", tags={"customer": "cust-17"}, metadata={"card": "visa-4242"})
    blind = await user(http, tenant="acme", allow=["submit"])
    more = {"orchestration": "support", "task": "More.", "conversation_id": "r", "if_busy": "queue"}
    for response in (await blind.post("/v1/runs/r/fork"), await blind.post("/v1/runs", json=more)):
        assert response.status_code == 202 and await Client(memory).run(response.json()["run_id"])
        assert not any(secret in response.text for secret in ("teapot", "cust-17", "visa-4242"))


async def senders(http):
    """Each with what it sends twice. No two of these are the same message or signal."""
    ann, bob = [await user(http, subject, tenant="acme") for subject in ("ann", "bob")]
    backend = bearing(http, API_TOKEN)
    customer = await user(http, tenant="acme", conversation_id="r", allow=["submit", "answer"])
    by_key = [(each, {}, KEY) for each in (ann, bob)]
    return [*by_key, *((each, {"id": "1"}, {}) for each in (customer, ann, backend))]


async def test_nobodys_id_or_key_swallows_anothers_message(gateway, memory):
    held = Held("Too soon.")
    http = await gateway(chain(ChatAgent("a", model=ScriptedModel(held.wait, default="Done."))), token=API_TOKEN)
    run = await Client(memory).submit("s", "Go.", run_id="r", tenant="acme")
    await held.started.wait()
    for number, (caller, id, key) in [*enumerate(await senders(http))] * 2:
        assert (await caller.post("/v1/runs/r/messages", json={"message": f"{number}", **id}, headers=key)).is_success
    ann = await user(http, tenant="acme")
    assert problem(await ann.post("/v1/runs/r/messages", json={"message": "x", "id": ""})) == (400, "invalid_request")
    held.go.set()
    await run.get(timeout=60)
    assert [each.content for each in await run.transcript() if each.role == "user"] == ["Go.", *"01234"]


async def test_nobodys_id_or_key_swallows_anothers_signal(gateway, memory):
    @workflow(members=[])
    async def collect(flow, task: str) -> list:
        values = []
        while (value := await flow.wait("paid")) is not None:
            values.append(value)
        return values

    http = await gateway(collect, token=API_TOKEN)
    run = await Client(memory).submit("collect", "Go.", run_id="r", tenant="acme")
    for number, (caller, id, key) in [*enumerate(await senders(http))] * 2:
        assert (await caller.post("/v1/runs/r/signals/paid", json={"value": number, **id}, headers=key)).is_success
    await run.signal("paid")
    assert await run.get(timeout=60) == [0, 1, 2, 3, 4]


async def test_a_backends_key_is_the_tenants_own_where_the_conversation_supplies_the_tenant(gateway, memory):
    backend = bearing(await gateway(solo(), token=API_TOKEN), API_TOKEN)

    async def follow_up(conversation, key=KEY):
        response = await backend.post("/v1/runs", json=TASK | {"conversation_id": conversation}, headers=key)
        assert response.status_code == 202, response.text
        return (await backend.get(f"{response.headers['location']}?wait=60")).json()["run_id"]

    await follow_up("acme", {"Idempotency-Key": "0"})  # before it has a tenant
    for tenant in ("acme", "globex"):
        await (await Client(memory).submit("solo", "Write.", conversation_id=tenant, tenant=tenant)).get(timeout=60)
    ids = [await follow_up(conversation) for conversation in ("acme", "globex") * 2]
    assert ids[:2] == ids[2:] and ids[0] != ids[1]
    await backend.post("/v1/runs", json=TASK | {"conversation_id": "acme"}, headers={"Idempotency-Key": "0"})
    assert len((await Client(memory).runs(conversation_id="acme")).items) == 3


async def test_a_request_whose_body_ends_after_its_token_has_no_effect(gateway, memory):
    http = await gateway(desk([]), token=API_TOKEN)
    run, request = await waiting_run(memory, "r", tenant="acme")
    ann = await user(http, tenant="acme", expires_in=1)

    async def slowly():
        yield b'{"approve":'
        while (await ann.get("/v1/models")).is_success:
            await asyncio.sleep(0.1)
        yield b"true}"

    path, headers = f"/v1/runs/r/requests/{request.id}/answer", {"Content-Type": "application/json"}
    assert problem(await ann.post(path, content=slowly(), headers=headers)) == (401, "token_expired")
    assert (await run.status()).requests == [request]


async def test_the_id_of_another_conversations_file_gives_no_data(gateway):
    file = File(data=b"payroll", media_type="text/plain")
    reference, data = file.model_dump(mode="json", exclude={"data"}), b64encode(file.data).decode()
    reader = FunctionAgent("reader", lambda messages: repr([each.data for each in messages[-1].files]))

    @workflow(members=[])
    async def typed(flow, task: File) -> File:
        return task

    http = await gateway(chain(reader), typed, token=API_TOKEN)
    gus, ann = await user(http, tenant="globex"), await user(http, tenant="acme")

    async def outcome(caller, orchestration, task):
        response = await caller.post("/v1/runs", json={"orchestration": orchestration, "task": task})
        if not response.is_success:
            return problem(response)
        paths = [f"{response.headers['location']}{rest}" for rest in ("?wait=60", "/transcript", "/events")]
        return " ".join([(await caller.get(path)).text for path in paths])

    assert data in await outcome(gus, "s", [{"files": [{"data": data, "media_type": "text/plain"}]}])
    assert await outcome(ann, "s", [{"files": [reference]}]) == (400, "invalid_request")
    for seen in (await outcome(ann, "typed", reference), await outcome(ann, "s", json.dumps(reference))):
        assert data not in seen and "payroll" not in seen


@pytest.mark.parametrize(
    "fields",
    [
        '"metadata": {"a": "\\ud800"}',
        '"metadata": {"a": NaN}',
        '"tags": {"a": "\\ud800"}',
        '"budget": {"time": 1e99}',
        '"budget": {"cost": Infinity}',
        '"budget": {"token": 5}',
    ],
)
async def test_a_token_that_would_not_hold_what_was_asked_is_not_made(gateway, fields):
    backend = bearing(await gateway(solo(), token=API_TOKEN), API_TOKEN)
    body, headers = f'{{"subject": "ann", "tenant": "acme", {fields}}}', {"Content-Type": "application/json"}
    assert problem(await backend.post("/v1/tokens", content=body, headers=headers)) == (400, "invalid_request")
