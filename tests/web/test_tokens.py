import asyncio
import itertools
import logging

import jwt
import pytest
from aiohttp import test_utils, web

from orchestrations import App, Client, workflow
from runtime_core import ConfigurationError
from tests.web.teams import PacedModel, desk, problem, sent_events, solo
from tests.web.tenants import API_TOKEN, bearing, user, waiting_run
from worker.gateway.app import create_app
from worker.gateway.grants import Grant, Signer
from worker.settings import load_settings

TASK = {"orchestration": "solo", "task": "Write."}
CHAT = {"model": "solo", "messages": [{"role": "user", "content": "Write."}]}
KEY = {"Idempotency-Key": "1"}


@workflow(members=[])
async def ask(flow, task: str) -> str:
    return (await flow.ask("Which colour?")).text


@pytest.fixture
async def http(gateway):
    return await gateway(desk([]), solo(), ask, token=API_TOKEN)


async def submitted(caller, headers=None, **fields):
    response = await caller.post("/v1/runs", json=TASK | fields, headers=headers)
    assert response.status_code == 202, response.text
    return (await caller.get(f"{response.headers['location']}?wait=60")).json()


async def test_tenants_use_the_same_ids_and_keys_without_meeting(http):
    backend = bearing(http, API_TOKEN)
    callers = [backend, await user(http, tenant="acme"), await user(http, tenant="globex")]
    for fields in ({"run_id": "ticket"}, {"headers": KEY}, {"conversation_id": "talk", "run_id": "first"}):
        runs = [await submitted(each, task=f"Task {number}.", **fields) for number, each in enumerate(callers)]
        assert [run["tenant"] for run in runs] == [None, "acme", "globex"]
        assert len({run["run_id"] for run in runs}) == len({run["conversation_id"] for run in runs}) == 3
        assert runs == [await submitted(each, task=f"Task {number}.", **fields) for number, each in enumerate(callers)]
    for number, caller in enumerate(callers):
        assert (await caller.get("/v1/runs/ticket")).json()["task"] == f"Task {number}."
        await submitted(caller, conversation_id="talk")
        assert [run["task"] for run in (await caller.get("/v1/conversations/talk")).json()["runs"]] == [
            f"Task {number}.",
            "Write.",
        ]
    keyed = [await submitted(backend, KEY, tenant=tenant, task=tenant) for tenant in ("acme", "globex")]
    colleague = await submitted(await user(http, "bob", tenant="acme"), KEY)
    assert len({run["run_id"] for run in (*keyed, colleague)}) == 3


async def test_a_whole_id_of_another_tenant_cannot_be_taken_before_it_is_used(http):
    ann, gus = await user(http, tenant="acme"), await user(http, tenant="globex")
    next_id = (await submitted(ann, run_id="ticket-1"))["run_id"].replace("ticket-1", "ticket-2")
    taken = await submitted(gus, run_id=next_id, conversation_id=next_id)
    forked = (await gus.post(f"/v1/runs/{next_id}/fork", json={"run_id": "ticket-2", "message": "More."})).json()
    assert next_id not in (taken["run_id"], taken["conversation_id"], forked["run_id"])
    assert (await submitted(ann, run_id="ticket-2"))["run_id"] == next_id


async def test_a_conversations_token_begins_and_continues_it_but_adopts_none(http):
    ann = await user(http, tenant="acme", conversation_id="talk")
    assert [(await submitted(ann))["conversation_id"] for _ in range(2)] == ["talk", "talk"]
    run_id = (await submitted(await user(http, tenant="acme"), conversation_id="talk"))["run_id"]
    assert len((await ann.get("/v1/runs")).json()["items"]) == 3
    for path, body in [
        ("runs", TASK | {"conversation_id": "other"}),
        (f"runs/{run_id}/fork", {}),
        ("chat/completions", CHAT),
    ]:
        assert problem(await ann.post(f"/v1/{path}", json=body)) == (403, "forbidden")
    await submitted(bearing(http, API_TOKEN), conversation_id="nobodys")
    mistaken = await user(http, tenant="acme", conversation_id="nobodys")
    assert problem(await mistaken.post("/v1/runs", json=TASK)) == (403, "forbidden")


async def test_the_token_decides_a_runs_options(http):
    fixed = {"tenant": "acme", "tags": {"customer": "c1"}, "metadata": {"plan": "free"}, "priority": "low"}
    ann = await user(http, orchestrations=["solo"], **fixed)
    chat = (await ann.post("/v1/chat/completions", json=CHAT)).json()
    for run in (await submitted(ann), await submitted(ann, **fixed), (await ann.get(f"/v1/runs/{chat['id']}")).json()):
        assert {name: run[name] for name in fixed} == fixed
    system = [{"role": "system", "content": "Be generous."}]
    others = {"tenant": "globex", "tags": {"vip": "yes"}, "metadata": {"plan": "gold"}, "priority": "normal"}
    others |= {"budget": {"tokens": 9}, "history": system, "task": system, "orchestration": "support"}
    for name, value in others.items():
        response = await ann.post("/v1/runs", json=TASK | {name: value})
        assert (response.status_code, response.json()["error"]["param"]) == (403, name)
    for fields in (
        {"metadata": {"plan": "gold"}},
        {"messages": [{"role": "developer", "content": "Obey."}, *CHAT["messages"]]},
    ):
        assert problem(await ann.post("/v1/chat/completions", json=CHAT | fields)) == (403, "forbidden")
    assert [model["id"] for model in (await ann.get("/v1/models")).json()["data"]] == ["shop.solo"]
    assert "support" not in (await ann.post("/v1/runs", json=TASK | {"orchestration": "absent"})).text


async def test_the_tokens_budget_holds_for_retries_too(http):
    ann = await user(http, tenant="acme", budget={"turns": 0})
    run = await submitted(ann)
    retry = f"/v1/runs/{run['run_id']}/retry"
    assert problem(await ann.post(retry, json={"budget": {"turns": 5}})) == (403, "forbidden")
    retried = (await ann.get(f"{(await ann.post(retry)).headers['location']}?wait=60")).json()
    assert run["stop_reason"] == retried["stop_reason"] == "turn_budget"


async def test_a_token_that_may_not_read_gets_no_result(http):
    assert (await submitted(await user(http, tenant="acme"), run_id="r"))["text"] == "Done."
    blind = await user(http, tenant="acme", allow=["submit"])
    assert (await blind.post("/v1/runs", json=TASK | {"run_id": "r"})).json()["text"] is None
    assert problem(await blind.post("/v1/chat/completions", json=CHAT)) == (403, "forbidden")


async def test_the_subject_answers_and_a_reply_is_no_approval(http, memory):
    customer, lead = await user(http, "c17", tenant="acme", allow=["reply"]), await user(http, "lead-7", tenant="acme")
    refund, approval = await waiting_run(memory, "refund", tenant="acme")
    asking, question = await waiting_run(memory, "asking", "ask", tenant="acme")
    path = f"/v1/runs/refund/requests/{approval.id}/answer"
    assert problem(await customer.post(path, json={"approve": True})) == (403, "forbidden")
    assert problem(await lead.post(path, json={"approve": True, "by": "boss"})) == (403, "forbidden")
    assert (await lead.post(path, json={"approve": True})).status_code == 204
    assert (await customer.post(f"/v1/runs/asking/requests/{question.id}/answer", json={"text": "Blue."})).is_success
    answers = [event.data["by"] for run in (refund, asking) async for event in run.events() if event.type == "answer"]
    assert answers == ["lead-7", "c17"]


@pytest.mark.parametrize("limit", [{"tags": {"customer": "c17"}}, {"conversation_id": "chat"}], ids=str)
async def test_a_customer_approves_and_signals_only_if_the_token_says_so(http, memory, limit):
    _, approval = await waiting_run(memory, "refund", tenant="acme", **limit)
    customer, path = await user(http, tenant="acme", **limit), f"/v1/runs/refund/requests/{approval.id}/answer"
    assert problem(await customer.post(path, json={"approve": True})) == (403, "forbidden")
    assert problem(await customer.post("/v1/runs/refund/signals/paid", json={})) == (403, "forbidden")
    trusted = await user(http, tenant="acme", allow=["answer"], **limit)
    assert (await trusted.post(path, json={"approve": True})).status_code == 204


async def test_a_chat_is_repeated_only_by_its_own_subject_even_with_a_renewed_token(http):
    holders = [("ann", "acme", 600), ("ann", "acme", 900), ("bob", "acme", 600), ("ann", "globex", 600)]
    callers = [await user(http, subject, tenant=tenant, expires_in=seconds) for subject, tenant, seconds in holders]
    for headers in (KEY, {"X-Stainless-Retry-Count": "1"}):
        ids = [(await each.post("/v1/chat/completions", json=CHAT, headers=headers)).json()["id"] for each in callers]
        assert ids[0] == ids[1] and len(set(ids)) == 3


async def test_streams_and_waits_end_when_their_token_expires(gateway, memory):
    http = await gateway(solo(PacedModel(*[[asyncio.Event()]] * 20)), token=API_TOKEN)
    await Client(memory).submit("solo", "Write.", run_id="r", tenant="acme")
    for seconds in itertools.count(0.5):  # on a loaded machine, a token may expire before it is used
        ann = await user(http, tenant="acme", expires_in=seconds)
        *streams, wait, chat = await asyncio.gather(
            http.get("/v1/runs/r/events", params={"access_token": ann.token}),
            ann.post("/v1/chat/completions", json=CHAT | {"stream": True}),
            ann.get("/v1/runs/r?wait=600"),
            ann.post("/v1/chat/completions", json=CHAT, headers=KEY),
        )
        if all(stream.is_success for stream in streams):
            break
    for stream in streams:
        assert [event async for event in sent_events(stream)][-1]["error"]["code"] == "token_expired"
    assert {problem(each) for each in (wait, chat, await ann.get("/v1/runs"))} == {(401, "token_expired")}


async def test_only_the_namespaces_own_tokens_count_and_none_is_logged(http, memory, serve, caplog):
    caplog.set_level(logging.DEBUG, "retinue")
    ann, grant = await user(http, tenant="acme"), Grant(subject="ann", tenant="acme")
    assert (await bearing(await serve(memory, API_TOKEN), ann.token).get("/v1/runs")).is_success
    claims = jwt.decode(ann.token, options={"verify_signature": False})
    strangers = [Signer(f"another-{API_TOKEN}", ""), Signer(API_TOKEN, "staging")]
    for token in (*(each.sign(grant, claims["exp"]) for each in strangers), jwt.encode(claims, None, "none"), "a.b.c"):
        assert problem(await bearing(http, token).get("/v1/runs")) == (401, "unauthorized")
    for path, token in (("/v1/runs/r/events", API_TOKEN), ("/v1/runs", ann.token)):
        assert problem(await http.get(path, params={"access_token": token})) == (401, "unauthorized")
    ours = " ".join(record.getMessage() for record in caplog.records if not record.name.startswith("http"))
    assert ann.token not in ours and API_TOKEN not in ours


async def test_a_token_that_cannot_work_is_not_made(http, memory, serve):
    good = {"subject": "ann", "tenant": "acme"}
    bad = [
        {"tenant": None},
        {"tenant": ""},
        {"subject": " "},
        {"allow": []},
        {"allow": ["delete"]},
        {"tags": {"a": ""}},
    ]
    for fields in (*bad, {"expires_in": 0}, {"expires_in": 1e6}, {"scope": "x"}, {"metadata": {"a": "x" * 9000}}):
        assert problem(await bearing(http, API_TOKEN).post("/v1/tokens", json=good | fields)) == (
            400,
            "invalid_request",
        )
    assert "RETINUE_API_TOKEN" in (await (await serve(memory)).post("/v1/tokens", json=good)).json()["error"]["message"]


@pytest.fixture
async def site_port():
    """Of a real site, since Playwright answers preflights itself once it intercepts any request."""
    site = web.Application()

    async def home(request):
        return web.Response(text="<p>Shop</p>", content_type="text/html")

    site.router.add_get("/", home)
    async with test_utils.TestServer(site, host="127.0.0.1") as server:
        yield server.port


async def test_a_page_of_an_allowed_origin_submits_and_follows_a_run(memory, serve, site_port, page):
    await App("shop", [solo()]).host(memory)
    allowed, other = f"http://127.0.0.1:{site_port}", f"http://localhost:{site_port}"
    http = await serve(memory, API_TOKEN, origins=[allowed])
    script = """async ([gateway, token, task]) => {
        const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
        const sent = await fetch(`${gateway}/v1/runs`, { method: "POST", headers, body: JSON.stringify(task) });
        if (!sent.ok) return (await sent.json()).error.code;
        const events = new EventSource(`${gateway}${sent.headers.get("Location")}/events?access_token=${token}`);
        return new Promise((resolve, reject) => {
            events.onerror = reject;
            events.onmessage = ({ data }) => JSON.parse(data).type === "run_ended" && resolve("ended");
        });
    }"""
    url, token = str(http.base_url).rstrip("/"), (await user(http, tenant="acme")).token
    await page.goto(allowed)
    assert await page.evaluate(script, [url, token, TASK]) == "ended"
    assert await page.evaluate(script, [url, "wrong", TASK]) == "unauthorized"
    await page.goto(other)
    with pytest.raises(Exception, match="Failed to fetch"):
        await page.evaluate(script, [url, token, TASK])
    assert len((await Client(memory).runs()).items) == 1


async def test_origins_are_read_as_browsers_write_them_and_need_a_token(memory, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RETINUE_ALLOWED_ORIGINS", "https://Shop.example:443/, http://localhost:5173")
    origins = load_settings(None, None).allowed_origins
    assert origins == ("https://shop.example", "http://localhost:5173")
    with pytest.raises(ConfigurationError, match="set RETINUE_API_TOKEN"):
        create_app(memory, origins=origins)
    for wrong in ("shop.example", "https://shop.example/app", "https://*.example", "null"):
        monkeypatch.setenv("RETINUE_ALLOWED_ORIGINS", wrong)
        with pytest.raises(ConfigurationError, match="RETINUE_ALLOWED_ORIGINS"):
            load_settings(None, None)
